"""The whole service in one process: source, journal, engines, HTTP.

Each batch takes three steps: it is journalled with the source's position, applied, and its forecasts
are written. A restart loads the checkpoint and repeats the last two steps for the journal's rest.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Any

from connectors.files import claim
from connectors.source import Source
from predictors.records import Forecast, encode
from streams.checkpoints import Checkpoints
from streams.clusters import Clusters, EngineThread, Output
from streams.config import Config
from streams.forecast_file import ForecastFile
from streams.http import listening
from streams.journal import Journal

OpenSource = Callable[[dict[str, Any] | None], Source]
"""Builds a source from its saved position, or from the start."""

_POLL_SECONDS = 0.05


class Service:
    """`erelong serve`. With no source, it only answers from its saved state.

    A program that embeds it gets each batch's records in `on_output`, may ask `engines`, and finds `url` set
    once the service listens.
    """

    def __init__(
        self,
        config: Config,
        open_source: OpenSource | None,
        forecasts: Path | None = None,
        on_output: Callable[[list[Output]], None] = lambda _: None,
    ) -> None:
        self.url: str | None = None
        self.engines = EngineThread(config)
        self._config = config
        self._open_source = open_source
        self._forecasts_path = forecasts
        self._on_output = on_output
        self._checkpoints = Checkpoints(config, self.engines, "serve")
        self._source: Source | None = None
        self._forecasts: ForecastFile | None = None
        self._source_position: dict[str, Any] | None = None
        self._applied = self._checkpointed = 0
        self._caught_up = False

    @property
    def unreadable(self) -> int:
        return self._source.rejected if self._source else 0

    async def ready(self) -> bool:
        return self._caught_up

    async def run(self, stop: threading.Event) -> None:
        """Serve until `stop` is set, and leave a checkpoint."""
        async with AsyncExitStack() as stack:
            stack.enter_context(claim(self._config.state))
            stack.enter_context(self.engines)
            if position := await self._checkpoints.restore():
                self._applied = self._checkpointed = position["journal"]
            journal = stack.enter_context(closing(Journal(self._config.state / "journal.sqlite")))
            self._source_position = journal.position()
            if self._open_source:
                source = await asyncio.to_thread(self._open_source, self._source_position)
                self._source = stack.enter_context(closing(source))
            if self._forecasts_path:
                self._forecasts = stack.enter_context(closing(ForecastFile(self._forecasts_path)))
            self.url = await stack.enter_async_context(listening(self._config.access, self.engines, self))

            while not stop.is_set():
                if not await self._step(journal):
                    await asyncio.sleep(_POLL_SECONDS)
                if self._checkpoints.due:
                    await self._checkpoint(journal)
            self._caught_up = False
            await self._checkpoint(journal)

    async def _step(self, journal: Journal) -> bool:
        """Apply the journal's next entry, or else read the source into it. Returns whether more may be waiting."""
        entry = journal.after(self._applied)
        if entry is None:
            more = self._source is not None and await asyncio.to_thread(self._read, self._source, journal)
            # A live batch leaves the service ready, but a backlog must be applied first.
            self._caught_up = (self._source is None or self._source.caught_up) and (self._caught_up or not more)
            return more
        outputs = await self.engines.call(Clusters.apply, entry.body, entry.arrived_at, f"journal entry {entry.id}")
        if self._forecasts:
            await asyncio.to_thread(self._forecasts.append, [one for one in outputs if isinstance(one, Forecast)])
        self._applied = entry.id
        self._on_output(outputs)
        return True

    def _read(self, source: Source, journal: Journal) -> bool:
        events = source.next_batch()
        position = source.snapshot()
        moved = position != self._source_position
        if events or moved:
            journal.append(b"\n".join(map(encode, events)), time.time(), position)
            self._source_position = position
        return bool(events) or (moved and not source.caught_up)

    async def _checkpoint(self, journal: Journal) -> None:
        if self._applied == self._checkpointed:
            return
        if self._forecasts:
            await asyncio.to_thread(self._forecasts.sync)
        await self._checkpoints.save({"journal": self._applied})
        await asyncio.to_thread(journal.prune, self._applied)
        self._checkpointed = self._applied
