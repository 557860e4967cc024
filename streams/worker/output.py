"""What a worker publishes, and which of it Kafka has yet to confirm."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from connectors.kafka.topics import Topics
from erelong_protocol.codec import encode
from erelong_protocol.records import Forecast, Outcome, Rejection
from streams.host.clusters import Output
from streams.kafka.chunks import CHUNK_BYTES

_MAX_UNCONFIRMED = 5000

ProducerRecord = tuple[str, bytes, bytes]
"""A topic, a key and a value."""


class Unsent:
    """The output of the events of a message that is being applied.

    A forecast should not wait for the rest of its message. Sending has a cost too, so the events that are done must
    double between two sends, and a backlog's large message has only a few.
    """

    def __init__(self) -> None:
        self._outputs: list[Output] = []
        self._events, self._sent_at, self._has_forecast = 0, 0, False

    def add(self, outputs: Sequence[Output]) -> None:
        """Take one event's output."""
        self._outputs += outputs
        self._events += 1
        self._has_forecast = self._has_forecast or any(isinstance(one, Forecast) for one in outputs)

    @property
    def is_due(self) -> bool:
        return self._has_forecast and self._events >= 2 * self._sent_at

    def take(self) -> list[Output]:
        outputs, self._outputs, self._sent_at, self._has_forecast = self._outputs, [], self._events, False
        return outputs


def to_producer_records(
    outputs: Iterable[Output], topics: Topics, reject: Callable[[str], Rejection]
) -> list[ProducerRecord]:
    """Each output with its topic and key. One that is too large for a broker becomes a rejection."""
    records = []
    for output in outputs:
        value = encode(output)
        if isinstance(output, Forecast):
            topic, key = topics.forecasts, f"{output.cluster}/{output.job_id}"
        elif isinstance(output, Outcome):
            topic, key = topics.outcomes, f"{output.cluster}/{output.job.job_id}"
        else:
            topic, key = topics.rejected, output.origin
        if len(value) > CHUNK_BYTES:
            rejection = reject(f"it was applied, but its record for {topic} is too large: {len(value):,} bytes")
            topic, key, value = topics.rejected, rejection.origin, encode(rejection)
        records.append((topic, key.encode(), value))
    return records


class OutputProducer:
    """Sends records, and tracks their confirmations. `send_one` queues a record, and returns its confirmation.

    `on_failure` gets the reason why a record was not delivered. No checkpoint may be written after that.
    """

    def __init__(
        self, send_one: Callable[[str, bytes, bytes], Awaitable[asyncio.Future[Any]]], on_failure: Callable[[str], None]
    ) -> None:
        self._send_one, self._on_failure = send_one, on_failure
        self._unconfirmed: set[asyncio.Future[Any]] = set()

    async def send(self, records: Iterable[ProducerRecord]) -> None:
        """Queue records. It waits while too many are unconfirmed, which holds back the reading of events."""
        for record in records:
            confirmation = await self._send_one(*record)
            self._unconfirmed.add(confirmation)
            confirmation.add_done_callback(self._on_done)
        if len(self._unconfirmed) > _MAX_UNCONFIRMED:
            await self.flush()

    async def send_and_wait(self, records: Iterable[ProducerRecord]) -> None:
        """Return once Kafka has confirmed the records. A failure is raised, and does not go to `on_failure`."""
        await asyncio.shield(asyncio.gather(*[await self._send_one(*record) for record in records]))

    async def flush(self) -> None:
        """Wait until all records so far are confirmed or have failed. Faust's own flush gives up after 0.1 s."""
        if self._unconfirmed:
            await asyncio.wait(self._unconfirmed)

    def _on_done(self, confirmation: asyncio.Future[Any]) -> None:
        self._unconfirmed.discard(confirmation)
        if error := "cancelled" if confirmation.cancelled() else confirmation.exception():
            self._on_failure(str(error))
