"""The checkpoint format: a shard's whole state, with the position in the log that produced it.

It is JSON in a Zstandard frame, so `zstd -dc FILE | jq` reads it. In front is a frame that such tools skip, with the
SHA-256 of the rest. Loading one runs no code. Each engine's state has a format number and migrations of its own.
"""

from __future__ import annotations

import hashlib
import json
import logging
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import msgspec
import zstandard
from msgspec import Struct

from erelong_protocol.settings import Settings
from predictors.engine.engine import Engine
from predictors.state.codec import json_parts
from streams.errors import ServiceError
from streams.host.clusters import CONNECTOR_SOURCES
from streams.host.shard import Shard

log = logging.getLogger(__name__)

VERSION = 2

_SKIPPED_FRAME = struct.pack("<II", 0x184D2A50, 32)
_BODY = len(_SKIPPED_FRAME) + 32

K = TypeVar("K")


class DamagedError(Exception):
    """The bytes are not those that were written, so the checkpoint before should be tried."""


class Checkpoint(NamedTuple):
    """A shard at a `position`: a worker's next offset, or the last journal entry that `serve` has applied."""

    position: int
    shard: Shard


class Document(Struct, kw_only=True):
    """A checkpoint's JSON. `schedulers` lets `--start-from` choose an engine without restoring any."""

    version: int = VERSION
    position: int
    settings: dict[str, Any] | None = None
    rules_unknown: list[str] = []
    schedulers: dict[str, str | None] = {}
    engines: dict[str, Any]


def _from_version_1(old: dict[str, Any]) -> Document:
    """Version 1 had no privacy rules, so what a backtest or a connector filled may be from a private site.

    Its `history_until` is dropped, since an engine tells by its own clock which history it has learned.
    """
    rules_unknown = [
        name
        for name, engine in old["engines"].items()
        if old["position"] == 0 or any(source.startswith(CONNECTOR_SOURCES) for source in engine["sequences"])
    ]
    return Document(version=1, position=old["position"], rules_unknown=rules_unknown, engines=old["engines"])


def encode(checkpoint: Checkpoint) -> bytes:
    position, shard = checkpoint
    engines = sorted(shard.engines.items())
    document = Document(
        position=position,
        settings=msgspec.to_builtins(shard.settings),
        rules_unknown=sorted(shard.rules_unknown),
        schedulers={name: engine.scheduler for name, engine in engines},
        engines={name: engine.state() for name, engine in engines},
    )
    return pack(document)


def decode(data: bytes, name: str, settings: Settings | None = None) -> Checkpoint:
    """Restore a checkpoint's engines with `settings`, or else with those that they were saved with."""
    document = read_document(data, name)
    with _loading(name):
        engines = {cluster: Engine.restore(saved, settings) for cluster, saved in document.engines.items()}
    upgraded = document.version < VERSION or any(engine.refitted for engine in engines.values())
    shard = Shard(engines, rules_unknown=set(document.rules_unknown), upgraded=upgraded)
    with suppress(msgspec.ValidationError):  # they may name a member that this version no longer has
        shard.settings = msgspec.convert(document.settings, Settings | None)
    return Checkpoint(document.position, shard)


def decode_first_intact(candidates: Iterable[tuple[K, str, bytes]]) -> tuple[K | None, Checkpoint]:
    """Of some keys, names and bytes, the first intact checkpoint and its key, or else an empty shard and `None`."""
    found, checkpoint, damaged = None, Checkpoint(0, Shard()), 0
    for key, name, data in candidates:
        try:
            found, checkpoint = key, decode(data, name)
            break
        except DamagedError as error:
            log.warning("%s is damaged: %s. Falling back to the state before it.", name, error)
            damaged += 1
    checkpoint.shard.stats.damaged = damaged
    return found, checkpoint


def read_document(data: bytes, name: str) -> Document:
    plain = unpack(data)
    with _loading(name):
        if plain["version"] == 1:
            return _from_version_1(plain)
        if plain["version"] != VERSION:
            raise ValueError(f"it has version {plain['version']}, and this erelong reads up to version {VERSION}")
        return msgspec.convert(plain, Document)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """An intact checkpoint that can't be used stops the service, since falling back would discard what it holds."""
    try:
        yield
    except (LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise ServiceError(
            f"{name} cannot be loaded: {error}. Run the version of erelong that wrote it, or a later one."
        ) from None


def pack(document: object) -> bytes:
    """Encode as JSON, compress, and prepend the checksum."""
    compressor = zstandard.ZstdCompressor(level=1).compressobj()
    body, checksum = (
        [*filter(None, map(compressor.compress, json_parts(document))), compressor.flush()],
        hashlib.sha256(),
    )
    for part in body:
        checksum.update(part)
    return b"".join((_SKIPPED_FRAME, checksum.digest(), *body))


def unpack(data: bytes) -> Any:
    """The JSON data that `pack` was given, or a `DamagedError`."""
    body = memoryview(data)[_BODY:]
    if data[:_BODY] != _SKIPPED_FRAME + hashlib.sha256(body).digest():
        raise DamagedError("it is incomplete, or does not match its checksum")
    try:
        # A faster decoder would hold the GIL throughout. Each call of the hook lets the health routes answer.
        return json.loads(zstandard.ZstdDecompressor().decompressobj().decompress(body), object_hook=lambda one: one)
    except (zstandard.ZstdError, ValueError):
        raise DamagedError("it is not compressed JSON") from None
