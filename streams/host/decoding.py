"""From a message's bytes to events that are safe to apply, and back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from erelong_protocol.codec import decode, encode
from erelong_protocol.records import Event, RecordError
from erelong_protocol.texts import attach, detach
from predictors.engine.sharing import is_next_task

MAX_EVENT_BYTES = 256 * 1024
"""An outcome repeats its job, and must still fit in a Kafka message."""

MAX_ROW = 250
"""The most tasks that an engine is given at once, since a question waits for them all."""

MAX_DRIFT_SECONDS = 86_400
"""How far ahead of the real time a cluster's clock may get in small steps, as a simulation's does."""

# Also where a word may be hidden by JSON's escapes, or by an encoding with zero bytes between its letters.
_MAY_HOLD_SCRIPT = re.compile(
    rb'(?<![a-z])(?:script|deck)(?!"\s*:\s*null|_sha256")|\\u00[67]|s\0+c\0+r|d\0+e\0+c\0+k', re.IGNORECASE
)
_TEXT_HASH = re.compile(rb'"(?:script|deck)_sha256"\s*:\s*"([0-9a-f]{64})"')


def lines_of(message: bytes) -> list[tuple[int, bytes]]:
    """Each event's line number and text. An empty message counts as one event, so that it is reported."""
    lines = [(number, line) for number, line in enumerate(message.split(b"\n"), 1) if line.strip()]
    if len(lines) > 1:
        try:
            msgspec.json.decode(message, type=msgspec.Raw)  # a single event may be indented over several lines
        except (msgspec.DecodeError, RecursionError):
            return lines
    return [(1, message)]


class Row(NamedTuple):
    """One event, or the submits of like tasks, with their lines. A bad line has an `error` and no event."""

    lines: list[tuple[int, bytes]]
    events: list[Event]
    error: Exception | None = None


def rows_of(message: bytes, arrived_at: float | None, texts: Mapping[str, str]) -> Iterator[Row]:
    """A message's events, with those of their `texts` that are at hand."""
    row = None
    for line in lines_of(message):
        try:
            event = attach(read_event(line[1], arrived_at), texts)
        except Exception as error:  # whatever it is, every restart would meet this line again
            following = Row([line], [], error)
        else:
            if row and 0 < len(row.events) < MAX_ROW and is_next_task(row.events[-1], event):
                row.lines.append(line)
                row.events.append(event)
                continue
            following = Row([line], [event])
        if row:
            yield row
        row = following
    if row:
        yield row


def read_event(line: bytes, arrived_at: float | None) -> Event:
    """The event, or a `RecordError`."""
    if len(line) > MAX_EVENT_BYTES:
        raise RecordError(f"the event has {len(line):,} bytes, and the limit is {MAX_EVENT_BYTES:,}")
    event = decode(line, Event)
    if arrived_at is not None:
        if event.kind == "load" and event.time > arrived_at:
            event = replace(event, time=int(arrived_at))  # a node's clock is wrong, and its sample is still good
        refuse_after(arrived_at + MAX_DRIFT_SECONDS, event, arrived_at)
    return event


def refuse_after(latest: float, event: Event, arrived_at: float) -> None:
    """Raise `RecordError` if an event reports a time after `latest`."""
    job = event.job
    if event.time <= latest and not (
        job and ((job.submit_time or 0) > latest or (job.start_time or 0) > latest or (job.end_time or 0) > latest)
    ):
        return
    for name, moment in _past_times(event):
        if moment is not None and moment > latest:
            raise RecordError(
                f"its {name}, {moment}, is {(moment - arrived_at) / 60:,.0f} minutes after its arrival. "
                "Check --timezone, and the clocks of this machine and the scheduler's."
            )


def write_event(event: Event) -> bytes:
    """An event's line in a log. Its script and its deck may hold secrets, so the line has only their hashes."""
    return encode(detach(event)[0])


def texts_of(events: Iterable[Event]) -> dict[str, str]:
    """What `write_event` leaves out, by hash. It must be stored before the events are."""
    return {sha256: text for event in events for sha256, text in detach(event)[1].items()}


def texts_in(message: bytes) -> set[str]:
    """The hashes of the scripts and decks that a message refers to."""
    return {sha256.decode() for sha256 in _TEXT_HASH.findall(message)} if b"_sha256" in message else set()


def may_hold_script(message: bytes) -> bool:
    """Whether quoting any part of a message could leak a script or a deck. A malformed one may span many lines."""
    # What names no cluster is no event, and may be a text that was meant for the scripts topic.
    return b'"cluster"' not in message or _MAY_HOLD_SCRIPT.search(message) is not None


def releases_in(message: bytes) -> set[tuple[str, str]]:
    """The cluster and the hash of all weights that a message releases."""
    found = set()
    for _, line in lines_of(message) if b'"sha256"' in message else ():
        with suppress(RecordError):
            event = read_event(line, None)
            if event.kind == "release" and event.release and event.release.sha256:
                found.add((event.cluster, event.release.sha256))
    return found


def _past_times(event: Event) -> Iterator[tuple[str, float | None]]:
    """The times that an event reports as past. A waiting job's eligible time or planned start may lie far ahead."""
    yield "time", event.time
    if (job := event.job) and event.kind != "withdrawn":  # a wrong date may be just why it is withdrawn
        yield "job's submit_time", job.submit_time
        if event.kind in ("started", "ended"):
            yield "job's start_time", job.start_time
        if event.kind == "ended":
            yield "job's end_time", job.end_time
