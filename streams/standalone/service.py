"""The whole service in one process: source, journal, engines and HTTP.

Each batch is journalled with the source's position, then applied, and then its output is written. A restart loads
the checkpoint and repeats the last two steps for the rest of the journal. The step numbers are docs/guarantees.md's.
"""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from connectors.feed.protocols import Source
from connectors.feed.status import FeedStatus
from connectors.io.atomic import lock_state_dir
from erelong_protocol.records import Event, Forecast, RecordError, Rejection, Site
from predictors.engine.warmup import warm_up
from streams.checkpoints.checkpointer import Checkpointer
from streams.checkpoints.file_store import FileCheckpointStore
from streams.checkpoints.renaming import replay_renaming
from streams.checkpoints.warm_start import WarmStart
from streams.config import Config
from streams.errors import ServiceError
from streams.host.clusters import UNNAMED, Clusters, Output
from streams.host.decoding import texts_in, texts_of, write_event
from streams.host.engine_thread import EngineThread
from streams.host.script_store import TextStore
from streams.http.server import listening
from streams.standalone.journal import Entry, Journal
from streams.standalone.output_files import ForecastFile, append_rejections

log = logging.getLogger(__name__)

OpenSource = Callable[[dict[str, Any] | None], Source]
"""Builds a source from its saved position, or from the start."""

_POLL_SECONDS = 0.02
_LARGE_BYTES = 2**17
_MAX_WAITING = 16
"""How many journal entries may wait for the engines before `ingest` waits too."""


class Service:
    """`erelong serve`. With no source, it answers from its saved state and from the events that it is sent.

    A program that embeds it gets each batch's records in `on_output`, may ask `engines`, and finds `url` set
    once the service listens. `find_rules` is called once, for the clusters whose privacy rules are in neither the
    state nor the source's first events. With `override_rules`, its answer applies to all clusters.
    """

    _journal: Journal
    _texts: TextStore
    _checkpointer: Checkpointer
    _start_position: dict[str, Any] | None

    def __init__(
        self,
        config: Config,
        open_source: OpenSource | None,
        forecasts: Path | None = None,
        on_output: Callable[[list[Output]], None] = lambda _: None,
        *,
        find_rules: Callable[[], Site | None] = lambda: None,
        override_rules: bool = False,
    ) -> None:
        self.url: str | None = None
        self.engines = EngineThread(config)
        self._config = config
        self._open_source = open_source
        self._forecasts_path = forecasts
        self._on_output = on_output
        self._find_rules, self._override_rules = find_rules, override_rules
        self._restored = asyncio.Event()
        self._source: Source | None = None
        self._forecasts: ForecastFile | None = None
        self._source_position: dict[str, Any] | None = None
        self._caught_up = self._stopping = self._got_events = self._looked_for_rules = False

    @property
    def feed(self) -> FeedStatus | None:
        return self._source.status if self._source else None

    async def ready(self) -> bool:
        """Whether the backlog is cleared. What was journalled before this call gets a moment to be applied."""
        if not self._caught_up:
            return False
        last, deadline = self._journal.last, time.monotonic() + 0.5
        while self._checkpointer.position < last and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        return self._caught_up and self._checkpointer.position >= last and not self._stopping

    async def owner(self, cluster: str) -> str | None:
        """Every cluster is this process's own."""
        return None

    async def peers(self) -> list[str]:
        return []

    async def ingest(self, events: list[Event]) -> None:
        """Return once the events are in the journal."""
        await self._restored.wait()
        while self._journal.last - self._checkpointer.position >= _MAX_WAITING and not self._stopping:
            await asyncio.sleep(_POLL_SECONDS)
        if len(names := list(self._checkpointer.shard.engines)) == 1:  # a monitor with no --cluster must mean that one
            unnamed = ("load", UNNAMED)
            events = [replace(one, cluster=names[0]) if (one.kind, one.cluster) == unnamed else one for one in events]
        await asyncio.to_thread(self._append, events)

    async def run(self, stop: threading.Event) -> None:
        """Serve until `stop` is set, and leave a checkpoint."""
        config = self._config
        async with AsyncExitStack() as stack:
            stack.enter_context(lock_state_dir(config.state))
            stack.enter_context(self.engines)
            self._journal = stack.enter_context(closing(Journal(config.state / "journal.sqlite")))
            self._texts = stack.enter_context(closing(TextStore(config.state / "scripts.sqlite")))
            store = FileCheckpointStore(config.state, self._journal.prune)
            checkpointer = self._checkpointer = Checkpointer(
                config, self.engines, store, flush_output=self._sync_forecasts, find_texts=self._texts.find
            )
            self.url = await stack.enter_async_context(listening(config.access, self.engines, self))
            await checkpointer.restore(self._journal.last)
            self._journal.after(checkpointer.position)  # which fails if the journal does not continue from there
            warm_started = await self.engines.call(self._warm_start)
            await checkpointer.recall_texts()
            self._restored.set()
            self._start_position = self._source_position = self._journal.position()
            if self._open_source:
                source = await asyncio.to_thread(self._open_source, self._source_position)
                self._source = stack.enter_context(closing(source))
            if self._forecasts_path:
                self._forecasts = stack.enter_context(closing(ForecastFile(self._forecasts_path)))
            stack.push_async_callback(self._wind_down)
            await self.engines.call(lambda _: warm_up(config.settings))
            if warm_started:
                await checkpointer.save_now()

            while not stop.is_set():
                await checkpointer.sync_settings()
                if not await self._step():
                    await asyncio.sleep(_POLL_SECONDS)
                if checkpointer.due():
                    await checkpointer.begin()
            if (entry := self._journal.after(checkpointer.position)) and entry.id == self._journal.last:
                await self._process(entry)  # the batch that was read ahead, so that the checkpoint holds all
            self._stopping = True
            await checkpointer.wait()
            if checkpointer.schedule.unsaved:
                await checkpointer.save_now()

    def _warm_start(self, clusters: Clusters) -> bool:
        """Add engines from `--start-from`, and return whether there were any to add."""
        config, files = self._config, WarmStart(self._config.start_from)
        is_new = self._journal.last == 0 and not clusters.served()
        if files.unnamed:
            if is_new:
                return files.add_unnamed(clusters, config.followed or files.unnamed)
            log.info("%s has state of its own, so --start-from is not used.", config.state)
        elif is_new and files.names and config.followed not in (None, *files.names) and not config.access.ingest_token:
            raise ServiceError(
                f"--start-from holds only {', '.join(map(repr, files.names))}, so {config.followed!r} would start "
                "cold. Give the backtest and the service the same --cluster."
            )
        return files.add_named(clusters)

    async def _step(self) -> bool:
        """Apply the journal's next entry, or else read the source into it. Returns whether more may be waiting."""
        applied, shard = self._checkpointer.position, self._checkpointer.shard
        shard.stats.lag = self._journal.last - applied
        if entry := self._journal.after(applied):
            reading = asyncio.create_task(self._read_ahead(entry))
            try:
                await self._process(entry)
            finally:
                await reading
            return True
        if self._got_events or self._source is None or self._source.caught_up:
            if not self._looked_for_rules:
                self._looked_for_rules = True
                await asyncio.to_thread(
                    self._append_rules, shard.engines if self._override_rules else shard.rules_unknown
                )
                return True
            shard.behind = False  # a source's first events carry its privacy rules
        more = self._source is not None and await self._read(self._source)
        # A live batch leaves the service ready, but a backlog must be applied first.
        self._caught_up = (self._source is None or self._source.caught_up) and (self._caught_up or not more)
        return more

    async def _process(self, entry: Entry) -> None:
        (outputs, copies), cpu_seconds = await self.engines.timed(_apply, entry, self._texts)  # step 2
        if copies:
            await asyncio.to_thread(self._journal.append, copies, time.time())
        if outputs:
            await asyncio.to_thread(self._write, outputs)  # step 3
        self._checkpointer.advance(entry.id, cpu_seconds)
        self._on_output(outputs)

    async def _read_ahead(self, entry: Entry) -> None:
        """After a large batch more is likely to follow. The disk takes that while the engines work on `entry`."""
        source, is_last = self._source, entry.id == self._journal.last
        if source and is_last and len(entry.body) >= _LARGE_BYTES and not self._checkpointer.shard.behind:
            await self._read(source)

    def _append_rules(self, clusters: Collection[str]) -> None:
        if clusters and (rules := self._find_rules()):
            now = int(time.time())
            self._append([Event(cluster=name, time=now, kind="site", site=rules) for name in sorted(clusters)])

    async def _read(self, source: Source) -> bool:
        events, position = await asyncio.to_thread(lambda: (source.next_batch(), source.snapshot()))
        if events and not self._got_events:
            try:
                await self.engines.call(Clusters.check_scheduler, events[0])
            except RecordError:
                # Back to where it began, so that the source can be started again under another cluster's name.
                await asyncio.to_thread(self._append, [], self._start_position or {})
                raise
            self._got_events = True
        moved = position != self._source_position
        if events or moved:
            await asyncio.to_thread(self._append, events, position)  # step 1
            self._source_position = position
        return bool(events) or (moved and not source.caught_up)

    def _append(self, events: list[Event], position: dict[str, Any] | None = None) -> None:
        self._texts.keep(texts_of(events), time.time())
        self._journal.append(b"\n".join(map(write_event, events)), time.time(), position)

    def _write(self, outputs: list[Output]) -> None:
        if self._forecasts:
            self._forecasts.append([one for one in outputs if isinstance(one, Forecast)])
        if rejections := [one for one in outputs if isinstance(one, Rejection)]:
            append_rejections(self._config.state, rejections)

    async def _sync_forecasts(self) -> None:
        if self._forecasts:
            await asyncio.to_thread(self._forecasts.sync)

    async def _wind_down(self) -> None:
        """After a failure, a checkpoint may still be using the files that are about to be closed."""
        self._stopping = True
        await asyncio.gather(self._checkpointer.wait(), return_exceptions=True)


def _apply(clusters: Clusters, entry: Entry, store: TextStore) -> tuple[list[Output], bytes]:
    """An entry's output, and the events that copy its runs to other clusters."""
    if replay_renaming(clusters.shard(), entry.body):
        return [], b""
    texts = store.find(texts_in(entry.body))
    outputs = clusters.apply(entry.body, entry.arrived_at, f"journal entry {entry.id}", texts=texts)
    clusters.take_training_requests()  # dropped, since `serve` has no trainer
    return outputs, b"\n".join(message for _, message in clusters.copier.take("journal", entry.id))
