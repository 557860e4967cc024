"""What the `sacct` and `squeue` pollers share: rounds, backing off, and reading rows as stories."""

from __future__ import annotations

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from connectors.errors import InputError, Rejected
from connectors.formats import FORMATS
from connectors.ledger import Ledger
from connectors.options import ReadOptions
from connectors.slurm.commands import CommandError, Commands, Steps
from connectors.slurm.nodes import usable_cpus
from connectors.slurm.settings import Polling
from connectors.source import Sighting
from connectors.story import Story

log = logging.getLogger(__name__)

DELIVERY = 1000
"""The most sightings handed over at once."""
LONGEST_BACK_OFF = 120
OUTAGE_SECONDS = 60
"""What is found after a longer silence than this is retrospective."""
_LAG_SECONDS = 10


@dataclass(frozen=True)
class Context:
    """What a poller is given by its command line and its feed."""

    polling: Polling
    options: ReadOptions
    follow: bool
    clock: Callable[[], float]


class SlurmPoller(ABC):
    name: str
    columns: Sequence[str]
    """Of the rows that are given to `_stories`, by sacct's names."""
    usual_seconds: float

    def __init__(
        self, context: Context, ledger: Ledger, on_reject: Callable[[Rejected], None], saved: dict[str, Any]
    ) -> None:
        if shutil.which(self.name) is None:
            raise InputError(
                f"{self.name} is not on the PATH. Run erelong where Slurm's commands work, "
                f"or give the full path of a log that has this name."
            )
        self.caught_up = False
        self.heard_at: float | None = None
        self._polling, self._follow, self._clock, self._ledger = context.polling, context.follow, context.clock, ledger
        self.capacities: dict[str, int] = {}
        if self._polling.capacity_seconds and self.name in saved:
            self.capacities = dict(saved[self.name]["capacities"])
        self._live_since = self._clock()
        self._commands = Commands(self._clock)
        self._lines = count(1)
        options = replace(context.options, format=None, fields=None)
        self._parser = FORMATS["sacct"].parser(options, lambda *fault: on_reject(Rejected(self.name, *fault)), None)
        self._parser.feed("\x1f".join(self.columns), 0)
        self._restore(saved.get(self.name))
        self._jobs, self._nodes = self._watch_jobs(), self._watch_nodes()

    @property
    def history_from(self) -> float | None:
        return None

    def poll(self) -> Sequence[Sighting]:
        if self.heard_at is not None:
            next(self._nodes, None)
        return next(self._jobs, ())

    def snapshot(self) -> Any:
        return {"capacities": self.capacities}

    def close(self) -> None:
        self._jobs.close()
        self._nodes.close()

    @abstractmethod
    def _restore(self, saved: Any) -> None:
        """Set up what the rounds need, from a snapshot or from `None`."""

    @abstractmethod
    def _round(self) -> Steps[None]:
        """Ask once for what is new."""

    def _stories(self, rows: Sequence[Sequence[str]]) -> list[Story]:
        """From the row of one job or array range, and those of its steps."""
        stories: list[Any] = []
        for row in rows:
            stories += self._parser.feed("\x1f".join(row), next(self._lines))
        stories += self._parser.flush(final=True)
        return stories

    def _sighting(self, story: Story) -> Sighting:
        job = story.job
        eligible = job.eligible_time if (job.eligible_time or 0) <= self._clock() else None
        latest = job.end_time or job.start_time or eligible or job.submit_time or 0
        return Sighting(story, retrospective=latest < self._live_since - _LAG_SECONDS)

    def _watch_jobs(self) -> Steps[None]:
        interval, failures, finished = self._polling.seconds or self.usual_seconds, 0, self._clock()
        while True:
            began = self._clock()
            if began - finished > interval + OUTAGE_SECONDS:
                self._live_since = began
            try:
                yield from self._round()
            except CommandError as error:
                if not self._follow:
                    raise InputError(f"{error}. Check that it works for this user.") from None
                self.heard_at, failures = None, failures + 1
                pause = min(max(interval, 1) * 2 ** min(failures, 10), max(LONGEST_BACK_OFF, interval))
                log.error("%s. Nothing is concluded from that; asking again in %.0f s.", error, pause)
                yield from self._commands.rest(pause)
                continue
            if failures:
                log.warning("%s answers again.", self.name)
            self.heard_at, failures, finished = began, 0, self._clock()
            if not self._follow:
                yield from self._nodes
                self.caught_up = True
                return
            self.caught_up = True
            yield ()
            yield from self._commands.rest(interval - (self._clock() - began))

    def _watch_nodes(self) -> Steps[None]:
        """Apart from the jobs, so that a controller that hangs does not hold them up."""
        commands, failing = Commands(self._clock), False
        while self._polling.capacity_seconds:
            try:
                self.capacities, failing = (yield from usable_cpus(commands)), False
            except CommandError as error:
                if not failing:
                    log.warning("%s. Capacity is not being updated; --capacity-every 0 stops asking.", error)
                failing = True
            if not self._follow:
                return
            yield from commands.rest(self._polling.capacity_seconds)
