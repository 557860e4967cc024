"""State structs to plain JSON data and back. Saved state is never a pickle, which runs code and breaks on upgrades.

Besides what msgspec knows, a field may be a NumPy array, an `LruDict`, a `Counter`, a `deque` (whose `maxlen` is not
saved), a `Target`, or something that `SavesItself`. Only an array can hold
NaN or infinity.
"""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, Protocol, Self, TypeVar, cast, get_args, get_origin, runtime_checkable

import msgspec
import numpy as np
import zstandard

from erelong_protocol.lru import LruDict
from predictors.state.arrays import pack, unpack
from predictors.targets import LATER_TARGETS, TARGETS, Target

T = TypeVar("T")
_PART_ITEMS = 100

Number = int | float
"""For a number that reaches a published record. A `float` field would load 60 as 60.0, which prints differently."""


@runtime_checkable
class SavesItself(Protocol):
    def to_plain(self) -> Any: ...

    @classmethod
    def from_plain(cls, data: Any) -> Self: ...


def dump(state: object) -> Any:
    """A copy as plain data, which later changes to `state` leave alone."""
    return msgspec.to_builtins(state, enc_hook=_encode)


def load(data: object, kind: type[T]) -> T:
    """The inverse of `dump`. Data that does not fit `kind` is a `ValueError`."""
    try:
        return msgspec.convert(data, kind, dec_hook=_decode)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error


def json_parts(state: object) -> Iterator[bytes]:
    """`dump(state)` as JSON, in parts so small that a large state takes little more memory to save."""
    if isinstance(state, msgspec.Struct) and not state.__struct_config__.array_like:
        state = msgspec.structs.asdict(state)
    if isinstance(state, dict) and len(state) <= _PART_ITEMS and all(isinstance(key, str) for key in state):
        yield b"{"
        for number, (key, value) in enumerate(state.items()):
            yield b"%s%s:" % (b"," * (number > 0), _json.encode(key))
            yield from json_parts(value)
        yield b"}"
    elif isinstance(state, list) and len(state) > _PART_ITEMS:
        for start in range(0, len(state), _PART_ITEMS):
            yield (b"," if start else b"[") + _json.encode(state[start : start + _PART_ITEMS])[1:-1]
        yield b"]"
    else:
        yield _json.encode(state)


def to_bytes(state: object) -> bytes:
    """For a struct whose arrays have one dimension: compressed MessagePack."""
    # The compressor's result keeps all the room that it might have needed, and a copy does not.
    return bytes(memoryview(_zstd.compressor.compress(_packer.encode(state))))


def from_bytes(data: bytes, kind: type[T]) -> T:
    """The inverse of `to_bytes`. Data that does not fit `kind` is a `ValueError`."""
    try:
        return cast(T, _unpacker(kind).decode(_zstd.decompressor.decompress(data)))  # type: ignore[arg-type]
    except (msgspec.DecodeError, zstandard.ZstdError) as error:
        raise ValueError(str(error)) from error


def _pack(value: object) -> object:
    """An array's bytes are grouped by their significance, which compresses far better."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, np.frombuffer(value.tobytes(), np.uint8).reshape(-1, value.itemsize).tobytes("F")
    return _encode(value)


def _unpack(kind: Any, data: Any) -> object:
    if kind is Target:
        return _decode(kind, data)
    dtype = np.dtype(data[0])
    return np.frombuffer(np.frombuffer(data[1], np.uint8).reshape(dtype.itemsize, -1).tobytes("F"), dtype).copy()


def _encode(value: object) -> object:
    if isinstance(value, np.ndarray):
        return pack(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, deque):
        return list(value)
    if isinstance(value, Target):
        return value.name
    if isinstance(value, SavesItself):
        return value.to_plain()
    raise TypeError(f"a {type(value).__name__} can't be saved")


def _decode(kind: Any, data: Any) -> object:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is np.ndarray:
        return unpack(data)
    if origin is LruDict:
        return LruDict(load(data, dict[str, arguments[1]]))  # type: ignore[valid-type]
    if origin is Counter:
        return Counter(load(data, dict[str, int]))
    if origin is deque:
        return deque(load(data, list[arguments]))  # type: ignore[valid-type]
    if issubclass(origin, SavesItself):
        return origin.from_plain(data)
    if origin is Target:
        return LATER_TARGETS.get(data) or TARGETS[data]
    raise TypeError(f"a {kind} can't be loaded")


class _Zstd(threading.local):
    def __init__(self) -> None:
        self.compressor, self.decompressor = zstandard.ZstdCompressor(1), zstandard.ZstdDecompressor()


_zstd = _Zstd()
_packer = msgspec.msgpack.Encoder(enc_hook=_pack)
_unpacker = cache(partial(msgspec.msgpack.Decoder, dec_hook=_unpack))
_json = msgspec.json.Encoder(enc_hook=_encode)
