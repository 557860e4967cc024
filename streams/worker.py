"""The Faust worker: events from Kafka, and forecasts, outcomes and rejections back to it.

Each event changes the engines once, because the offsets are saved with their state and reading resumes
from there. Output is confirmed before each checkpoint, so a crash may repeat some, but loses none.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from faust.types import TP, Message, StreamT
from msgspec import Struct, convert, to_builtins

from connectors.brokers import Brokers
from connectors.files import claim
from connectors.topics import Topics, ensure_topics
from predictors.records import Forecast, Outcome, encode
from streams.checkpoints import Checkpoints
from streams.clusters import Clusters, EngineThread, Output
from streams.config import Config
from streams.errors import ServiceError
from streams.faust_app import build_app
from streams.http import listening

log = logging.getLogger(__name__)

_MAX_UNCONFIRMED = 5000
_READY_SECONDS = 0.8  # probes commonly give up after one second
_WATCH_SECONDS = 10
_SHUTDOWN_SECONDS = 15
_POLL_SECONDS = 0.05


class Position(Struct):
    """The next offset to apply in each partition of `topic`."""

    topic: str
    offsets: dict[int, int] = {}


class Worker:
    """`erelong worker`. Build it inside the event loop that will run it."""

    unreadable = 0  # logs are read by `erelong connect`

    def __init__(self, config: Config, brokers: Brokers, topics: Topics) -> None:
        self._config = config
        self._brokers = brokers
        self._topics = topics
        self._engines = EngineThread(config)
        self._checkpoints = Checkpoints(config, self._engines, "worker")
        self._position = Position(topics.events)
        self._unsaved = False
        # Held while the engines and the position disagree, and while a checkpoint needs them to agree.
        self._turn = asyncio.Lock()
        self._unconfirmed: set[asyncio.Future[Any]] = set()
        self._assigned: set[TP] = set()
        self._end_offsets: asyncio.Future[dict[TP, int] | None] | None = None
        self._stopping = False
        self._failure: BaseException | None = None

        self._app = build_app(f"{topics.events}.workers", brokers, config.state / "faust", self._start_offsets)
        self._forecasts, self._outcomes, self._rejected = map(
            self._app.topic, (topics.forecasts, topics.outcomes, topics.rejected)
        )
        self._app.agent(self._app.topic(topics.events, allow_empty=True), name="forecaster")(self._consume)
        self._app.on_partitions_assigned.connect(self._on_assigned)  # type: ignore[arg-type]

    async def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set, and leave a checkpoint."""
        with claim(self._config.state), self._engines:
            await self._restore()
            async with listening(self._config.access, self._engines, self):
                await asyncio.to_thread(ensure_topics, self._brokers, self._topics)
                tasks = [asyncio.create_task(self._guarded(work)) for work in (self._work(), self._watch_broker())]
                try:
                    while not stop.is_set():
                        self._raise_failure()
                        await asyncio.sleep(_POLL_SECONDS)
                    self._stopping = True
                    await self._finish()
                finally:
                    self._stopping = True
                    for task in tasks:
                        task.cancel()
                    with suppress(Exception):
                        await asyncio.wait_for(self._app.stop(), _SHUTDOWN_SECONDS)

    async def ready(self) -> bool:
        """Whether all that was published before this question is applied, and its output confirmed."""
        if self._stopping or self._app.rebalancing or not self._app.tables.actives_ready:
            return False
        with suppress(TimeoutError):
            async with asyncio.timeout(_READY_SECONDS):
                ends = await asyncio.shield(self._ask_for_end_offsets())
                if ends is None:
                    return False
                while any(self._position.offsets.get(tp.partition, 0) < end for tp, end in ends.items()):
                    await asyncio.sleep(_POLL_SECONDS)
                await self._confirm()
                return self._failure is None
        return False

    async def _watch_broker(self) -> None:
        """Say when Kafka goes and returns. The client keeps trying meanwhile, in silence."""
        answered = True
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            done, _ = await asyncio.wait([self._ask_for_end_offsets()], timeout=_WATCH_SECONDS)
            answers = bool(done) and done.pop().result() is not None
            if answered and not answers:
                log.warning("Kafka at %s does not answer. Still trying.", self._brokers)
            elif answers and not answered:
                log.info("Kafka at %s answers again.", self._brokers)
            answered = answers

    def _ask_for_end_offsets(self) -> asyncio.Future[dict[TP, int] | None]:
        """Callers share one request, so that requests don't pile up while Kafka is away."""
        if self._end_offsets is None or self._end_offsets.done():
            self._end_offsets = asyncio.ensure_future(self._fetch_end_offsets())
        return self._end_offsets

    async def _fetch_end_offsets(self) -> dict[TP, int] | None:
        try:
            return dict(await self._app.consumer.highwaters(*self._assigned)) if self._assigned else {}
        except Exception:
            return None

    async def _restore(self) -> None:
        if saved := await self._checkpoints.restore():
            self._position = convert(saved, Position, str_keys=True)
        if self._position.topic != self._topics.events:
            raise ServiceError(
                f"{self._config.state} holds state for the topic {self._position.topic}, not {self._topics.events}. "
                "Give the same --topic-prefix as before, or another --state."
            )

    async def _work(self) -> None:
        await self._app.start()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self._checkpoints.due:
                await self._checkpoint()

    async def _on_assigned(self, _: object, assigned: set[TP], **__: object) -> None:
        self._assigned = set(assigned)
        await self._engines.call(Clusters.assign, {tp.partition for tp in assigned})

    async def _start_offsets(self, assigned: set[TP]) -> dict[TP, int]:
        earliest = await self._app.consumer.earliest_offsets(*assigned)
        ends = await self._app.consumer.highwaters(*assigned)
        offsets = self._position.offsets
        for tp in assigned:
            offset = offsets.get(tp.partition, earliest[tp])
            if offset > ends[tp]:
                self._failure = ServiceError(
                    f"the checkpoint in {self._config.state} is ahead of {tp.topic}, partition {tp.partition}: "
                    "the topic was made anew, or these are other brokers. Use a new --state."
                )
            elif offset < earliest[tp]:
                log.warning("%s, partition %d: %d messages expired unread", *tp, earliest[tp] - offset)
            offsets[tp.partition] = max(offset, earliest[tp])
        return {tp: offsets[tp.partition] for tp in assigned}

    async def _consume(self, stream: StreamT[bytes]) -> None:
        async for event in stream.events():
            async with self._turn:
                if not self._stopping and self._failure is None:
                    await self._guarded(self._apply(event.message))

    async def _apply(self, message: Message) -> None:
        if message.offset < self._position.offsets.get(message.partition, 0):
            return
        origin = f"{message.topic}, partition {message.partition}, offset {message.offset}"
        arrived_at = message.timestamp if message.timestamp and message.timestamp > 0 else None
        outputs = await self._engines.call(Clusters.apply, message.value or b"", arrived_at, origin, message.partition)
        for output in outputs:
            self._send(output)
        self._position.offsets[message.partition] = message.offset + 1
        self._unsaved = True
        if len(self._unconfirmed) > _MAX_UNCONFIRMED:
            await self._confirm()

    def _send(self, output: Output) -> None:
        if isinstance(output, Forecast):
            topic, key = self._forecasts, f"{output.cluster}/{output.job_id}"
        elif isinstance(output, Outcome):
            topic, key = self._outcomes, f"{output.cluster}/{output.job.job_id}"
        else:
            topic, key = self._rejected, output.origin
        sent = topic.send_soon(key=key.encode(), value=encode(output))
        self._unconfirmed.add(sent)
        sent.add_done_callback(self._on_sent)

    def _on_sent(self, sent: asyncio.Future[Any]) -> None:
        self._unconfirmed.discard(sent)
        if error := "cancelled" if sent.cancelled() else sent.exception():
            self._failure = self._failure or ServiceError(f"Kafka at {self._brokers} did not take a record: {error}")

    async def _confirm(self) -> None:
        """Wait for the broker to confirm all that was sent. Faust's own flush gives up silently after 0.1 s."""
        if self._unconfirmed:
            await asyncio.wait(self._unconfirmed)

    async def _checkpoint(self) -> None:
        async with self._turn:
            await self._confirm()
            self._raise_failure()
            if self._unsaved:
                await self._checkpoints.save(to_builtins(self._position, str_keys=True))
                self._unsaved = False

    async def _finish(self) -> None:
        try:
            await asyncio.wait_for(self._confirm(), _SHUTDOWN_SECONDS)
        except TimeoutError:
            raise ServiceError(
                f"Kafka at {self._brokers} did not confirm the last records. The next start will send them again."
            ) from None
        await self._checkpoint()

    async def _guarded(self, work: Coroutine[Any, Any, None]) -> None:
        """Hand a failure to `run`. Faust would only log it, and go on without the event."""
        try:
            await work
        except Exception as error:
            self._failure = self._failure or error

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure
        if self._app.crashed:
            raise ServiceError(f"the connection to Kafka at {self._brokers} failed: {self._app.crash_reason!r}")
