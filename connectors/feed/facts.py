"""The scheduler's facts as they were last read, and which of them are due to be sent."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from typing import TypeVar

from connectors.feed.protocols import Fact
from connectors.io.subprocess import CommandError, Steps
from erelong_protocol.facts import MAX_QUEUE_ROWS, QueueRow, Resources

log = logging.getLogger(__name__)

T = TypeVar("T")

REPEAT_SECONDS = 600
"""Facts are sent again this often, since an engine drops those that nobody has confirmed for an hour."""
MIN_QUEUE_SECONDS, SECONDS_PER_ROW, BUSY_SHARE = 5, 0.003, 0.1
"""The pause after a listing of the queue grows with its rows, and with the time that it took."""


class FactOutbox:
    """`errors` has why each fact that is missing could not be read."""

    def __init__(self, scheduler: str, clock: Callable[[], float]) -> None:
        self._scheduler, self._clock = scheduler, clock
        self.errors: dict[str, CommandError] = {}
        self.resources: Resources | None = None
        self._unsent: list[Fact] = []
        self._rows: dict[str, QueueRow] = {}
        self._resources_at = self._rows_at = -math.inf

    def take(self) -> list[Fact]:
        """The facts that have changed, or are due again, since the last call."""
        facts, self._unsent = self._unsent, []
        return facts

    def put_resources(self, resources: Resources, now: float) -> None:
        if resources != self.resources or not 0 <= now - self._resources_at < REPEAT_SECONDS:
            self.resources, self._resources_at = resources, now
            self._unsent.append(resources)

    def put_queue(self, rows: dict[str, QueueRow], now: float) -> None:
        gone = [QueueRow(job_id=job_id, gone=True) for job_id in self._rows if job_id not in rows]
        if not 0 <= now - self._rows_at < REPEAT_SECONDS:
            self._rows, self._rows_at = {}, now
        changed = [row for job_id, row in rows.items() if self._rows.get(job_id) != row] + gone
        plain = tuple(row for row in changed if not row.steps)
        self._unsent += (plain[k : k + MAX_QUEUE_ROWS] for k in range(0, len(plain), MAX_QUEUE_ROWS))
        self._unsent += ((row,) for row in changed if row.steps)  # many of these would not fit in one event
        self._rows = rows

    def pause_after_queue(self, began: float, jobs: int = 0) -> float:
        """How many seconds to leave after a listing that `began` then, of these rows or of so many `jobs`."""
        return max(MIN_QUEUE_SECONDS, SECONDS_PER_ROW * (jobs or len(self._rows)), (self._clock() - began) / BUSY_SHARE)

    def read(self, fact: str, steps: Steps[T]) -> Steps[T | None]:
        """What the steps give, or `None` with one warning until they work again."""
        try:
            found = yield from steps
        except CommandError as error:
            if fact not in self.errors:
                advice = "--capacity-every 0 stops asking"
                log.warning("%s. Forecasts do without %s's %s; %s.", error, self._scheduler, fact, advice)
            self.errors[fact] = error
            return None
        if self.errors.pop(fact, None):
            log.info("%s's %s can be read again.", self._scheduler, fact)
        return found
