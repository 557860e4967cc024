"""One engine per cluster, fed with raw messages on a thread of their own."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

import orjson
from msgspec import Struct

from predictors.engine import Engine
from predictors.records import Event, Forecast, Outcome, RecordError, Status, decode
from streams.config import Config

log = logging.getLogger(__name__)

MAX_CLUSTERS = 100
"""Bounds memory and metric labels against a producer that invents names."""
MAX_EVENT_BYTES = 256 * 1024
"""An outcome repeats its job, and must still fit in a Kafka message."""
MAX_SECONDS_AHEAD = 86_400
"""One event from the far future would expire every open job. A day allows for a wrong time zone."""

_REJECTIONS_LOGGED = 20
_EXCERPT_LENGTH = 1000


class Rejection(Struct, frozen=True, kw_only=True):
    """An event that was not applied. `origin` says where it lies in the log, and `text` is how it begins."""

    schema: Literal[1] = 1
    origin: str
    reason: str
    text: str


Output = Forecast | Outcome | Rejection


class Clusters:
    """The engines. What comes out depends only on the messages and their recorded arrivals, so a replay repeats it."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._engines: dict[str, Engine] = {}
        self._partitions: dict[str, int] = {}
        self._assigned: set[int] | None = None
        self.rejected = 0

    def apply(self, message: bytes, arrived_at: float | None, origin: str, partition: int = 0) -> list[Output]:
        """Apply one JSON event, or several lines of them. A bad one is rejected, and the rest go on."""
        outputs: list[Output] = []
        for number, line in _events(message):
            try:
                records = self._apply(line, arrived_at, partition)
            except RecordError as error:
                outputs.append(self._reject(line, f"{origin}, line {number}", str(error)))
            except Exception as error:
                # Stopping would not help: every restart would meet the same event again.
                outputs.append(self._reject(line, f"{origin}, line {number}", f"the engine failed on it: {error!r}"))
            else:
                outputs += [record for record in records if not (record.retrospective and self._config.skip_history)]
        return outputs

    def _apply(self, line: bytes, arrived_at: float | None, partition: int) -> list[Forecast | Outcome]:
        if len(line) > MAX_EVENT_BYTES:
            raise RecordError(f"the event has {len(line):,} bytes, and the limit is {MAX_EVENT_BYTES:,}")
        event = decode(line, Event)
        if arrived_at is not None and event.time > arrived_at + MAX_SECONDS_AHEAD:
            raise RecordError(f"its time, {event.time}, is more than a day after its arrival at {arrived_at:.0f}")
        engine = self._engines.get(event.cluster)
        if engine is None:
            if len(self._engines) >= MAX_CLUSTERS:
                raise RecordError(f"there are already {MAX_CLUSTERS} clusters, which is the limit")
            engine = Engine(event.cluster, self._config.settings)
        records = engine.apply(event)
        self._engines[event.cluster] = engine  # only now, so that a rejected event founds no cluster
        self._partitions[event.cluster] = partition
        return records

    def _reject(self, line: bytes, origin: str, reason: str) -> Rejection:
        self.rejected += 1
        rejection = Rejection(
            origin=origin, reason=reason[:_EXCERPT_LENGTH], text=line[:_EXCERPT_LENGTH].decode(errors="replace")
        )
        if self.rejected <= _REJECTIONS_LOGGED:
            log.warning("%s: rejected: %s", origin, rejection.reason)
        elif self.rejected == _REJECTIONS_LOGGED + 1:
            log.warning("further rejected events are counted, but not shown")
        return rejection

    def served(self) -> dict[str, Engine]:
        """The engines that may answer questions, by cluster."""
        return {
            name: self._engines[name]
            for name in sorted(self._engines)
            if self._assigned is None or self._partitions[name] in self._assigned
        }

    def statuses(self) -> list[Status]:
        return [engine.status() for engine in self.served().values()]

    def assign(self, partitions: set[int]) -> None:
        """Answer only for clusters on these partitions. The others go stale, and are kept in case they come back."""
        self._assigned = partitions

    def snapshot(self) -> dict[str, Any]:
        return {
            "partitions": self._partitions,
            "engines": {name: engine.snapshot() for name, engine in self._engines.items()},
        }

    def restore(self, data: dict[str, Any]) -> None:
        self._engines = {name: Engine.restore(engine) for name, engine in data["engines"].items()}
        self._partitions = data["partitions"]
        for name, engine in self._engines.items():
            if engine.settings != self._config.settings:
                members = ",".join(engine.settings.members)
                log.warning("%s keeps its saved members, %s. To change them, use a new state folder.", name, members)


def _events(message: bytes) -> list[tuple[int, bytes]]:
    """Each event's line number and text. An empty message counts as one event, so that it is reported."""
    lines = [(number, line) for number, line in enumerate(message.split(b"\n"), 1) if line.strip()]
    if len(lines) > 1:
        try:
            orjson.loads(message)  # a single event may be indented over several lines
        except orjson.JSONDecodeError:
            return lines
    return [(1, message)]


P = ParamSpec("P")
T = TypeVar("T")


class EngineThread:
    """The only way to the engines. They are not thread-safe, and too slow for an event loop.

    Work runs in the order asked, so a question waits for the message being applied, not for the backlog.
    """

    def __init__(self, config: Config) -> None:
        self._clusters = Clusters(config)
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="engine")

    async def call(self, work: Callable[Concatenate[Clusters, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `work(clusters, ...)` on the thread."""
        return await asyncio.wrap_future(self._executor.submit(work, self._clusters, *args, **kwargs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(cancel_futures=True)
