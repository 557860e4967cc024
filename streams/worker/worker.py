"""The Faust worker: events from Kafka, and forecasts, outcomes and rejections back to it.

This module is the process: its start and end, its place in the consumer group, and what the routes ask of it.
`streams.worker.partitions` ensures that each event is learned once. "Partition" here always means Kafka's.
"""

from __future__ import annotations

import asyncio
import logging
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from urllib.parse import urlsplit

from connectors.io.atomic import lock_state_dir
from connectors.kafka.config import BrokerError, Brokers
from connectors.kafka.topics import Topics, await_topics, partition_of, risky_settings
from erelong_protocol.records import Event
from predictors.engine.warmup import warm_up
from streams.config import Config
from streams.errors import ServiceError
from streams.host.clusters import Clusters
from streams.host.decoding import texts_of, write_event
from streams.host.engine_thread import EngineThread
from streams.http.router import open_router
from streams.http.server import listening
from streams.kafka.log import Record
from streams.worker.faust_adapter.app import SEND_ERRORS, FaustApp
from streams.worker.output import OutputProducer
from streams.worker.partitions import KafkaPartitions, StoppedError
from streams.worker.request_reply import answer_requests

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_READY_SECONDS = 0.8  # probes commonly give up after one second
_WATCH_SECONDS = 1
_STALL_SECONDS = 3
_REBALANCE_SECONDS = 5
_HANDOVER_SECONDS = 8
_TIMEOUT_SECONDS = 15
_LAST_CHECKPOINT_SECONDS = 120


class Worker:
    """`erelong worker`. Other workers reach it at `advertise`, or else at the address that it listens on."""

    feed = None  # logs are read by `erelong connect`

    def __init__(self, config: Config, brokers: Brokers, topics: Topics, advertise: str | None = None) -> None:
        self._config, self._brokers, self._topics = config, brokers, topics
        self._advertise = advertise
        self._engines = EngineThread(config)
        self._partitions = KafkaPartitions(config, brokers, topics, self._engines)
        self._app: FaustApp | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._ends_request: asyncio.Future[dict[int, int] | None] | None = None

    async def run(self, stop: threading.Event, on_leaving: Callable[[BaseException | None], None]) -> None:
        """Work until `stop` is set, and leave checkpoints.

        `on_leaving` is called, with any failure, once only Faust is left to stop. With Kafka away, that may never end.
        """
        with closing(self._partitions), lock_state_dir(self._config.state), self._engines:
            async with listening(self._config.access, self._engines, self) as url:
                if (count := await asyncio.to_thread(await_topics, self._brokers, self._topics, stop)) is None:
                    return
                self._partitions.count = count
                for risk in await asyncio.to_thread(risky_settings, self._brokers, self._topics):
                    log.warning("%s", risk)
                await self._engines.call(self._prepare)
                if stop.is_set():
                    return
                app = self._app = self._build(self._advertise or _reachable(url))
                self._spawn(self._run_app(app))
                self._spawn(self._watch())
                self._spawn(self._answer_requests())
                try:
                    while not stop.is_set():
                        self._raise_failure(app)
                        await asyncio.sleep(_POLL_SECONDS)
                    self._partitions.stopping = True
                    await self._finish(app)
                finally:
                    self._partitions.stopping = True
                    for task in self._tasks:
                        task.cancel()
                    on_leaving(sys.exception())
                    with suppress(Exception):
                        await app.stop()

    async def ready(self) -> bool:
        """Whether all that was published before this question is applied, and its output confirmed."""
        partitions = self._partitions
        with suppress(TimeoutError):
            async with asyncio.timeout(_READY_SECONDS):
                if not self._serving or (ends := await asyncio.shield(self._request_ends(fresh=True))) is None:
                    return False
                while any(
                    owned.offset < ends.get(number, 0) or owned.checkpointer.has_old_settings
                    for number, owned in partitions.owned.items()
                ):
                    await asyncio.sleep(_POLL_SECONDS / 5)
                await partitions.producer.flush()
                return self._serving and partitions.owned.keys() == ends.keys()
        return False

    async def owner(self, cluster: str) -> str | None:
        """The URL of the other worker that has this cluster, if one does. A short rebalance is waited out."""
        deadline = time.monotonic() + _REBALANCE_SECONDS
        while self._partitions.paused and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        partition = partition_of(cluster, self._partitions.count)
        if partition in self._partitions.owned:
            return None
        return next((url for url, numbers in self._others().items() if partition in numbers), None)

    async def peers(self) -> list[str]:
        """The other workers' URLs."""
        return sorted(self._others())

    async def ingest(self, events: list[Event]) -> None:
        """Return once Kafka has the events. After a `BrokerError` it may or may not have them."""
        if self._app is None:
            raise BrokerError("the worker is not connected to Kafka yet")
        texts = [(self._topics.scripts, sha256.encode(), text.encode()) for sha256, text in texts_of(events).items()]
        records = [(self._topics.events, event.cluster.encode(), write_event(event)) for event in events]
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await self._partitions.producer.send_and_wait(texts)  # first, so that whoever reads of a job finds them
                await self._partitions.producer.send_and_wait(records)
        except (TimeoutError, *SEND_ERRORS) as error:
            raise BrokerError(f"Kafka did not confirm the events ({type(error).__name__})") from None

    async def revoked(self) -> set[int]:
        """Save first, so that a next owner repeats nothing. If that takes too long, it starts further back."""
        self._partitions.paused = True
        saving, finding = self._spawn(self._partitions.save_all()), self._spawn(self._partitions.find_in_use())
        await asyncio.wait([saving, finding], timeout=_HANDOVER_SECONDS)
        return self._partitions.in_use

    async def assigned(self, partitions: set[int], generation: int) -> None:
        if max(partitions, default=0) >= self._partitions.count:
            self._partitions.fail(
                ServiceError(
                    f"{self._topics.events} has grown from {self._partitions.count} partitions. A changed count "
                    "would part clusters from their state. Start anew under another --topic-prefix."
                )
            )
        await self._guarded(self._partitions.assign(partitions, generation))

    def offsets(self) -> dict[int, int]:
        return {number: owned.offset for number, owned in self._partitions.owned.items()}

    async def received(self, partition: int, record: Record) -> None:
        await self._guarded(self._partitions.receive(partition, record))

    @property
    def _serving(self) -> bool:
        partitions = self._partitions
        in_group = self._app is not None and not self._app.rebalancing
        return in_group and not (partitions.paused or partitions.stopping or partitions.failure)

    def _others(self) -> dict[str, list[int]]:
        return self._app.other_workers() if self._app else {}

    def _prepare(self, clusters: Clusters) -> None:
        clusters.shard_id_of = partial(partition_of, partitions=self._partitions.count)
        warm_up(self._config.settings)

    def _build(self, url: str) -> FaustApp:
        def on_failure(cause: str) -> None:
            self._partitions.fail(ServiceError(f"Kafka at {self._brokers} did not take a record: {cause}"))

        app = FaustApp(self._topics.events, self._brokers, self._config.state / "faust", url, self)
        self._partitions.producer = OutputProducer(app.send, on_failure)
        return app

    async def _run_app(self, app: FaustApp) -> None:
        await app.start()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self._partitions.save_due()

    async def _answer_requests(self) -> None:
        while not self._serving:  # until then, it could only say "try again"
            await asyncio.sleep(_POLL_SECONDS)
        async with open_router(self._config.access, self._engines, self) as router:
            await answer_requests(self._brokers, self._topics, router)

    async def _watch(self) -> None:
        """Measure the lag, and log when Kafka goes and returns. Faust's client retries meanwhile, and logs nothing."""
        answered_at, silent = time.monotonic(), False
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            request = self._request_ends(fresh=False)
            await asyncio.wait([request], timeout=_TIMEOUT_SECONDS)
            if request.done() and request.result() is not None:
                if silent:
                    log.info("Kafka at %s answers again.", self._brokers)
                answered_at, silent = time.monotonic(), False
                await self._read_stalled()
            elif not silent and time.monotonic() - answered_at >= _TIMEOUT_SECONDS:
                log.warning("Kafka at %s does not answer. Still trying.", self._brokers)
                silent = True

    async def _read_stalled(self) -> None:
        """Read stalled partitions directly. The stream brings nothing if their last messages expired or were lost."""
        for owned in list(self._partitions.owned.values()):
            stalled = not owned.caught_up and time.monotonic() - owned.moved_at > _STALL_SECONDS
            if stalled and not self._partitions.busy:
                await self._partitions.read_up_to(owned.number, owned.end)

    def _request_ends(self, *, fresh: bool) -> asyncio.Future[dict[int, int] | None]:
        """The partitions' end offsets. Callers share one request, so that none pile up while Kafka is away.

        With `fresh`, it is one that was sent after this call.
        """
        if self._ends_request is None or self._ends_request.done():
            self._ends_request = asyncio.ensure_future(self._fetch_ends())
        elif fresh:
            return asyncio.ensure_future(self._request_ends_after(self._ends_request))
        return self._ends_request

    async def _request_ends_after(self, earlier: Awaitable[object]) -> dict[int, int] | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_READY_SECONDS):
                await asyncio.shield(earlier)
                return await asyncio.shield(self._request_ends(fresh=False))
        return None

    async def _fetch_ends(self) -> dict[int, int] | None:
        owned = dict(self._partitions.owned)
        if self._app is None or not owned:
            return {}
        try:
            ends = await self._app.end_offsets(owned)
        except Exception:
            return None
        for number, end in ends.items():
            owned[number].set_end(end)
        return ends

    async def _finish(self, app: FaustApp) -> None:
        saved = False
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_CHECKPOINT_SECONDS):
                await self._partitions.idle()
                await asyncio.wait_for(self._partitions.producer.flush(), _TIMEOUT_SECONDS)
                saved = await self._partitions.save_all()
        self._raise_failure(app)
        if not saved:
            raise ServiceError(
                f"the last checkpoint did not reach Kafka at {self._brokers}. Nothing is lost: the next owner will "
                "start from the one before, and repeat some output."
            )

    def _spawn(self, work: Awaitable[object]) -> asyncio.Task[None]:
        task = asyncio.create_task(self._guarded(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _guarded(self, work: Awaitable[object]) -> None:
        """Hand a failure to `run`. Faust would only log it, and go on without the event."""
        try:
            await work
        except StoppedError:
            pass
        except Exception as error:
            self._partitions.fail(error)

    def _raise_failure(self, app: FaustApp) -> None:
        if self._partitions.failure:
            raise self._partitions.failure
        if reason := app.crash_reason:
            raise ServiceError(f"the connection to Kafka at {self._brokers} failed: {reason}")


def _reachable(url: str) -> str:
    """The URL that is listened on, with this machine's name in place of "every address"."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{socket.getfqdn()}:{parts.port}" if parts.hostname in ("0.0.0.0", "::") else url
