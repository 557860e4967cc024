"""From a message's bytes to events that are safe to apply, and back."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

import orjson
from msgspec.structs import replace

from predictors.records import MOST_SECONDS_AHEAD, Event, RecordError, decode, encode

MAX_EVENT_BYTES = 256 * 1024
"""An outcome repeats its job, and must still fit in a Kafka message."""

# Also where the word may be hidden by JSON's escapes, or by an encoding with zero bytes between its letters.
_MAY_HOLD_SCRIPT = re.compile(rb'(?<![a-z])script(?!"\s*:\s*null)|\\u00[67]|s\0+c\0+r', re.IGNORECASE)


def lines_of(message: bytes) -> list[tuple[int, bytes]]:
    """Each event's line number and text. An empty message counts as one event, so that it is reported."""
    lines = [(number, line) for number, line in enumerate(message.split(b"\n"), 1) if line.strip()]
    if len(lines) > 1:
        try:
            orjson.loads(message)  # a single event may be indented over several lines
        except orjson.JSONDecodeError:
            return lines
    return [(1, message)]


def read_event(line: bytes, arrived_at: float | None) -> Event:
    """The event without its script, or a `RecordError`."""
    if len(line) > MAX_EVENT_BYTES:
        raise RecordError(f"the event has {len(line):,} bytes, and the limit is {MAX_EVENT_BYTES:,}")
    event = decode(line, Event)
    if arrived_at is not None:
        for name, moment in _moments(event):
            if moment is not None and moment > arrived_at + MOST_SECONDS_AHEAD:
                raise RecordError(f"its {name}, {moment}, is more than a day after its arrival at {arrived_at:.0f}")
    return _without_script(event)


def write_event(event: Event) -> bytes:
    """An event's line in a log. Its script may hold secrets, and is left out."""
    return encode(_without_script(event))


def may_hold_script(message: bytes) -> bool:
    """Whether quoting any part of a message could leak a script. A malformed one may spill over many lines."""
    return _MAY_HOLD_SCRIPT.search(message) is not None


def releases_in(message: bytes) -> set[tuple[str, str]]:
    """The cluster and the hash of all weights that a message releases."""
    found = set()
    for _, line in lines_of(message) if b"sha256" in message else ():
        with suppress(RecordError):
            event = read_event(line, None)
            if event.kind == "release" and event.release and event.release.sha256:
                found.add((event.cluster, event.release.sha256))
    return found


def _without_script(event: Event) -> Event:
    return event if event.script is None else replace(event, script=None)


def _moments(event: Event) -> Iterator[tuple[str, float | None]]:
    """The times that an event reports as past. A waiting job's eligible time or planned start may lie far ahead."""
    yield "time", event.time
    if job := event.job:
        yield "job's submit_time", job.submit_time
        if event.kind in ("started", "ended"):
            yield "job's start_time", job.start_time
        if event.kind == "ended":
            yield "job's end_time", job.end_time
