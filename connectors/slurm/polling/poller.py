"""What the `sacct` and `squeue` pollers share: rounds, backoff, and turning rows into results."""

from __future__ import annotations

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any, TypeVar

from connectors.errors import InputError, Rejected
from connectors.feed.protocols import Fact, Gone, PollResult
from connectors.formats import FORMATS
from connectors.io.retry import Backoff
from connectors.io.subprocess import CommandError, Steps
from connectors.jobs.attempt import JobAttempt
from connectors.jobs.emitted import EmittedState
from connectors.parsing.options import ReadOptions
from connectors.slurm.commands import SlurmRunner
from connectors.slurm.config import AbsentError
from connectors.slurm.facts.watcher import FactWatcher
from connectors.slurm.formats.ranges import tasks_of
from connectors.slurm.polling.missing import GRACE_SECONDS, MissingJobs
from connectors.slurm.polling.order import ReorderBuffer
from connectors.slurm.polling.rights import HiddenJobsError
from connectors.slurm.polling.settings import PollSettings

log = logging.getLogger(__name__)

T = TypeVar("T")
PollSteps = Generator[Sequence[PollResult | Gone], None, T]
"""`Steps` that may also yield results for the feed."""

BATCH = 1000
"""The most results in one poll."""
MAX_BACKOFF_SECONDS = 120
OUTAGE_SECONDS = 60
"""What is found after a longer silence than this is retrospective."""
RIGHTS_SECONDS = 60
_RECENT_SECONDS = 10
"""What happened this shortly before polling began still counts as live."""


@dataclass(frozen=True)
class PollerContext:
    """A poller's settings."""

    polling: PollSettings
    options: ReadOptions
    follow: bool
    clock: Callable[[], float]


class SlurmPoller(ABC):
    """A `Poller` that runs one of Slurm's commands in rounds. Its work is generators, which `poll` advances."""

    name: str
    columns: Sequence[str]
    """The columns of the rows that are given to `_parse`, by sacct's names."""
    default_interval: float
    lag_seconds: float
    """How long after its submit a job may first be listed."""

    def __init__(
        self,
        context: PollerContext,
        emitted: EmittedState,
        on_reject: Callable[[Rejected], None],
        saved: dict[str, Any],
    ) -> None:
        if shutil.which(self.name) is None:
            raise InputError(
                f"{self.name} is not on the PATH. Run erelong where Slurm's commands work, "
                f"or give the full path of a log that has this name."
            )
        self.caught_up = False
        self.polled_at: float | None = None
        self.failures = 0
        self._polling, self._follow, self._clock = context.polling, context.follow, context.clock
        self._emitted = emitted
        self.facts = FactWatcher(self._clock)
        self._rounds = 0
        self._live_since = self._clock()
        self._commands = SlurmRunner(self._clock)
        self._buffer, self._missing = ReorderBuffer(emitted, self.lag_seconds), MissingJobs(emitted, self.name)
        self._rights_at: float | None = None
        self._lines = count(1)
        options = replace(context.options, format=None, fields=None)
        self._parser = FORMATS["sacct"].parser(options, lambda *fault: on_reject(Rejected(self.name, *fault)), None)
        self._parser.feed("\x1f".join(self.columns), 0)
        self._restore(saved.get(self.name))
        self._jobs, self._controller, self._queue = self._watch_jobs(), self._watch_controller(), self._watch_queue()

    @property
    def history_from(self) -> float | None:
        return None

    def poll(self) -> Sequence[PollResult | Gone]:
        if self.polled_at is not None:
            next(self._controller, None)
            next(self._queue, None)
        return next(self._jobs, ())

    def take_facts(self) -> list[Fact]:
        return self.facts.take()

    def snapshot(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        self._jobs.close()
        self._controller.close()
        self._queue.close()

    @abstractmethod
    def _restore(self, saved: dict[str, Any] | None) -> None:
        """Set up what the rounds need, from a snapshot or from `None`."""

    @abstractmethod
    def _require_rights(self) -> Steps[None]:
        """Raise `HiddenJobsError` if the command does not show this user every job."""

    @abstractmethod
    def _round(self) -> PollSteps[float]:
        """Query once for what is new. Returns when that began."""

    def _query_controller(self, commands: SlurmRunner) -> Steps[None]:
        return self.facts.read_resources(commands)

    def _check_rights(self, *, again: bool = False) -> Steps[None]:
        """Check this user's rights, if due. An earlier check stands while Slurm is down, except with `again`."""
        now, before = self._clock(), self._rights_at
        if not again and before is not None and 0 <= now - before < RIGHTS_SECONDS:
            return
        try:
            yield from self._require_rights()
        except AbsentError:
            pass  # only the one command is here, as a wrapper
        except CommandError as error:
            if isinstance(error, HiddenJobsError):
                self._rights_at = None
            if again or self._rights_at is None:
                raise
        self._rights_at = now

    def _digest(self, row: Sequence[str], eligible: str) -> int:
        """A hash that changes with the row, and also once its job's eligible time has come."""
        return hash((*row, eligible.isdecimal() and int(eligible) <= self._clock()))

    def _parse(self, rows: Sequence[Sequence[str]]) -> list[JobAttempt]:
        """The attempts in the row of one job or array range, and in those of its steps."""
        attempts: list[Any] = []
        for row in rows:
            attempts += self._parser.feed("\x1f".join(row), next(self._lines))
        attempts += self._parser.flush(final=True)
        return [task for attempt in attempts for task in tasks_of(attempt)]

    def _emit(self, attempts: Iterable[JobAttempt]) -> PollSteps[None]:
        """Send holds and edits at once, since they have no time. The rest is buffered until `_release`."""
        now = self._clock()
        yield from self._send_batches(PollResult(one) for one in attempts if not self._buffer.take(one, now))

    def _release(self, began: float) -> PollSteps[None]:
        now, live_since = self._clock(), self._live_since - _RECENT_SECONDS
        yield from self._send_batches(self._buffer.release(began, now, live_since, everything=not self._follow))

    def _send_batches(self, results: Iterable[PollResult]) -> PollSteps[None]:
        remaining = iter(results)
        while batch := list(islice(remaining, BATCH)):
            yield from self._send(batch)

    def _send(self, batch: list[PollResult]) -> PollSteps[None]:
        yield batch

    def _withdraw(self, keys: Sequence[str]) -> PollSteps[None]:
        for start in range(0, len(keys), BATCH):
            yield [Gone(key) for key in keys[start : start + BATCH] if key not in self._buffer]

    def _once(self) -> PollSteps[float]:
        """The only round, when not following. A job that is missing is looked for a second time."""
        began = yield from self._round()
        yield from self._controller
        yield from self._queue
        yield from self._check_all_open()
        if self._missing:
            yield from self._commands.pause(GRACE_SECONDS)
            began = yield from self._round()
        return began

    def _check_all_open(self) -> PollSteps[None]:
        """Ask for the open jobs that a round leaves to later ones."""
        yield from ()

    def _watch_jobs(self) -> PollSteps[None]:
        interval, finished = self._polling.seconds or self.default_interval, self._clock()
        backoff = Backoff(
            self.name,
            2 * max(interval, 1),
            max(MAX_BACKOFF_SECONDS, interval),
            self._clock,
            logging.ERROR,
            repeat=False,
        )
        while True:
            began, self._rounds = self._clock(), self._rounds + 1
            if began - finished > interval + OUTAGE_SECONDS:
                self._live_since = began
            try:
                yield from self._check_rights()
                asked_at = yield from (self._round() if self._follow else self._once())
            except CommandError as error:
                if not self._follow:
                    advice = "" if isinstance(error, HiddenJobsError) else ". Check that it works for this user."
                    raise InputError(f"{error}{advice}") from None
                self.polled_at, self.failures = None, self.failures + 1
                yield from self._commands.pause(backoff.failed(f"{error}. Nothing is concluded from that."))
                continue
            backoff.succeeded()
            # Ticks follow this, and must not overtake what is held back.
            self.polled_at, finished = asked_at - self.lag_seconds, self._clock()
            self.caught_up = True
            if not self._follow:
                return
            yield ()
            yield from self._commands.pause(interval - (self._clock() - began))

    def _watch_controller(self) -> Steps[None]:
        """Read the nodes and limits apart from the jobs, so that a controller that hangs does not delay them."""
        commands = SlurmRunner(self._clock)
        while self._polling.capacity_seconds:
            yield from self._query_controller(commands)
            if not self._follow:
                return
            yield from commands.pause(self._polling.capacity_seconds)

    def _watch_queue(self) -> Steps[None]:
        """List the queue as a round begins, so that a new job's row is mostly there by its first forecast."""
        commands = SlurmRunner(self._clock)
        while self._polling.capacity_seconds:
            seconds = yield from self.facts.read_queue(commands)
            if not self._follow:
                return
            yield from commands.pause(seconds)
            rounds = self._rounds
            while self._rounds == rounds:
                yield ()
