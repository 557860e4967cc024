"""Events from producers that have no way to Kafka."""

from __future__ import annotations

import asyncio
import logging
import time

import orjson
from aiohttp import web
from msgspec.structs import replace

from connectors.brokers import BrokerError
from predictors.records import Event, RecordError, decode, encode
from streams.clusters import MAX_EVENT_BYTES, MAX_SECONDS_AHEAD
from streams.errors import ServiceError
from streams.http.directory import Directory
from streams.http.replies import RequestError, read_body, reply, try_later

log = logging.getLogger(__name__)

MAX_BATCH_BYTES = 4 * 1024 * 1024
MAX_BATCH_EVENTS = 5000
_STORE_SECONDS = 30
_REASON_LENGTH = 300


async def ingest(request: web.Request, directory: Directory) -> web.Response:
    """Store one JSON event, or several with one a line. If any is bad, none is stored."""
    events = await asyncio.to_thread(_read, await read_body(request, MAX_BATCH_BYTES))
    try:
        async with asyncio.timeout(_STORE_SECONDS):
            await directory.runner.ingest(events)
    except (TimeoutError, BrokerError, ServiceError) as error:
        log.warning("Events sent over HTTP could not be stored: %s", str(error) or "timed out")
        raise try_later("the events may not have been stored") from None
    return reply({"accepted": len(events)})


def _read(body: bytes) -> list[Event]:
    lines = _lines(body.removeprefix(b"\xef\xbb\xbf"))
    if not lines:
        raise RequestError(400, "the body is empty. Send JSON events, one a line")
    if len(lines) > MAX_BATCH_EVENTS:
        raise RequestError(413, f"the batch has {len(lines):,} lines, and the limit is {MAX_BATCH_EVENTS:,}")
    events, rejected = [], []
    for number, line in lines:
        try:
            events.append(_event(line))
        except RecordError as error:
            rejected.append({"line": number, "reason": str(error)[:_REASON_LENGTH]})
    if rejected:
        # Were the rest stored, a mended line would come too late for its `sequence`, and be skipped as a repeat.
        message = f"{len(rejected):,} of {len(lines):,} events are bad, so none was stored"
        raise RequestError(400, message, rejected=rejected)
    return events


def _lines(body: bytes) -> list[tuple[int, bytes]]:
    try:
        orjson.loads(body)  # a single event may be indented over several lines
    except orjson.JSONDecodeError:
        return [(number, line) for number, line in enumerate(body.split(b"\n"), 1) if line.strip()]
    return [(1, body)]


def _event(line: bytes) -> Event:
    event = replace(decode(line, Event), script=None)
    if event.kind == "release" or event.release:
        raise RecordError("only a trainer may announce a `release`")
    if (size := len(encode(event))) > MAX_EVENT_BYTES:
        raise RecordError(f"the event has {size:,} bytes, and the limit is {MAX_EVENT_BYTES:,}")
    if event.time > time.time() + MAX_SECONDS_AHEAD:
        raise RecordError(f"its time, {event.time}, is more than a day ahead")
    return event
