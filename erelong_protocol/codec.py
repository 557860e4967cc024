"""Encoding, decoding and validation of records."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import TypeVar, cast

import msgspec
from msgspec import Struct

from erelong_protocol.escaping import escape_json
from erelong_protocol.records import RecordError

R = TypeVar("R", bound=Struct)


_json_encoder = msgspec.json.Encoder()
_json_decoder = cache(msgspec.json.Decoder)


def encode(record: object) -> bytes:
    """One line of JSON, without the newline. What a program has built may need `as_plain` first."""
    return escape_json(_json_encoder.encode(record))


def encode_lines(records: Iterable[object]) -> bytes:
    """A line for each record, with its newline."""
    return escape_json(_json_encoder.encode_lines(records))


def decode(line: bytes | str, kind: type[R]) -> R:
    """Read one JSON record, or raise `RecordError`."""
    try:
        record: R = _json_decoder(kind).decode(line)
    except msgspec.ValidationError as error:
        raise RecordError(str(error)) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RecordError(f"not JSON: {error}") from None
    return record


def convert(data: object, kind: type[R]) -> R:
    """Build a record from plain data, or raise `RecordError`."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise RecordError(str(error)) from None


_encoder = msgspec.msgpack.Encoder()
_decoder = cache(msgspec.msgpack.Decoder)


def validate(record: R) -> R:
    """A record built in Python, held to the same bounds as one that came over the wire."""
    try:
        try:
            # Unlike JSON, MessagePack keeps a NaN for the bounds to catch.
            return cast(R, _decoder(type(record)).decode(_encoder.encode(record)))
        except (msgspec.MsgspecError, TypeError):
            return cast(R, _decoder(type(record)).decode(_encoder.encode(as_plain(record))))
    except (msgspec.MsgspecError, TypeError, OverflowError, UnicodeError) as error:
        raise RecordError(str(error)) from None


def as_plain(data: object) -> object:
    """Data with Python's own numbers in place of NumPy's, and of times and durations, such as pandas has."""
    if isinstance(data, Struct):
        data = msgspec.structs.asdict(data)
    if isinstance(data, Mapping):
        return {name: as_plain(value) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return [as_plain(value) for value in data]
    return data if data is None or type(data) in (str, bool, int, float, msgspec.Raw) else _number(data)


def _number(value: object) -> object:
    """A time with no zone is this machine's, as elsewhere in Python. pandas's marks for a missing value are `None`."""
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if isinstance(value, datetime):
        seconds = datetime.timestamp(value)
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif hasattr(value, "item") and hasattr(value, "dtype") and value.dtype.kind in "biufU":
        return value.item()
    else:
        raise TypeError(f"a {type(value).__name__} is neither a number, a text nor a time")
    return int(seconds) if seconds.is_integer() else seconds
