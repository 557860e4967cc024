"""When a job would start if its partition ran plain backfill on the jobs that are open now.

Real schedulers add priorities, limits and reservations that no log shows, so the projection is evidence for
the models and not a forecast by itself. It works on a grid of time slots that widen with distance, which
bounds its cost however long the queue is.
"""

from __future__ import annotations

import math

import numpy as np

from predictors.kernel import kernel
from predictors.plain import Floats

NAMES = (
    "room_expected",  # until running jobs leave room, by their forecasts
    "room_limits",  # the same, by their limits
    "start_expected",  # until backfill starts the job behind those that wait, by forecasts
    "start_limits",
    "smaller_waiting",  # waiting jobs that ask for no more CPUs and no more time
    "smaller_oldest",
    "narrower_waiting",  # waiting jobs that ask for no more CPUs
    "shorter_work",  # the expected work of waiting jobs that ask for no more time
    "widest_waiting",
    "fitting_waiting",  # waiting jobs that would fit in the free CPUs, so something else holds them back
)
PLANNED = 200
"""How many waiting jobs are placed one by one. Those behind them count as so much work."""

_CPUS, _SINCE, _EXPECTED, _LIMIT = range(4)
_EDGES = np.concatenate((np.zeros(1), 20 * 1.35 ** np.arange(39)))
_SLOTS = len(_EDGES) - 1


class Roster:
    """Jobs in order of arrival, as rows of an array. A job that leaves is a gap until the next compaction."""

    def __init__(self) -> None:
        self._cells: Floats = np.zeros((16, 4))
        self._rows: dict[str, int] = {}
        self._first = self._end = 0

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def cells(self) -> Floats:
        return self._cells[self._first : self._end]

    def add(self, key: str, cpus: int, since: float, expected: int, limit: int) -> None:
        if self._end == len(self._cells) or self._end - self._first > 2 * len(self._rows) + 16:
            kept = self._cells[list(self._rows.values())]
            self._cells = np.zeros((2 * len(kept) + 64, 4))
            self._cells[: len(kept)] = kept
            self._rows = {key: row for row, key in enumerate(self._rows)}
            self._first, self._end = 0, len(kept)
        self._cells[self._end] = cpus, since, expected, limit
        self._rows[key] = self._end
        self._end += 1

    def remove(self, key: str) -> None:
        self._cells[self._rows.pop(key), _CPUS] = 0
        while self._first < self._end and self._cells[self._first, _CPUS] == 0:
            self._first += 1


@kernel
def _place(free: Floats, cpus: float, seconds: float) -> float:
    """Take the earliest room for a job out of `free`, and return when that is."""
    first = 0
    for slot in range(_SLOTS):
        if free[slot] < cpus:
            first = slot + 1
        elif _EDGES[slot + 1] >= _EDGES[first] + seconds:
            break
    end = _EDGES[first] + seconds
    for slot in range(first, _SLOTS):
        if _EDGES[slot] >= end:
            break
        free[slot] -= cpus * min(1.0, (end - _EDGES[slot]) / (_EDGES[slot + 1] - _EDGES[slot]))
    return float(_EDGES[first])


@kernel
def _free_cpus(running: Floats, now: float, capacity: float) -> Floats:
    """The free CPUs in each slot: one row by the running jobs' forecasts, and one by their limits."""
    free = np.zeros((2, _SLOTS + 1))
    for job in running:
        if job[_CPUS]:
            age = now - job[_SINCE]
            allowed = max(job[_LIMIT] - age, 1.0)
            # A job that has outlived its forecast tends to go on for as long again.
            expected = min(job[_EXPECTED] - age if age < job[_EXPECTED] else age + 1, allowed)
            free[0, min(np.searchsorted(_EDGES, expected), _SLOTS)] += job[_CPUS]
            free[1, min(np.searchsorted(_EDGES, allowed), _SLOTS)] += job[_CPUS]
    for row in free:
        row[0] += capacity - row.sum()
        for slot in range(1, _SLOTS):
            row[slot] += row[slot - 1]
    return free


@kernel
def project(
    running: Floats, waiting: Floats, now: float, capacity: float, queued_work: float, job: Floats, out: Floats
) -> None:
    """Write the features in `NAMES` for `job`, given as its CPUs, expected runtime and limit."""
    cpus, expected, limit = job[0], job[1], job[2]
    capacity = max(capacity, cpus)
    free = _free_cpus(running, now, capacity)
    idle = free[0, 0]
    out[:] = 0
    out[0], out[1] = _place(free[0].copy(), cpus, 1.0), _place(free[1].copy(), cpus, 1.0)
    planned = 0
    for other in waiting:
        if not other[_CPUS]:
            continue
        _place(free[0], min(other[_CPUS], capacity), other[_EXPECTED])
        _place(free[1], min(other[_CPUS], capacity), other[_LIMIT])
        queued_work -= other[_CPUS] * other[_EXPECTED]
        if other[_CPUS] <= cpus and other[_LIMIT] <= limit:
            out[4] += 1
            out[5] = max(out[5], now - other[_SINCE])
        out[6] += other[_CPUS] <= cpus
        out[7] += (other[_LIMIT] <= limit) * other[_CPUS] * other[_EXPECTED] / capacity
        out[8] = max(out[8], other[_CPUS])
        out[9] += other[_CPUS] <= idle
        planned += 1
        if planned == PLANNED:
            break
    behind = max(queued_work, 0.0) / capacity
    out[2], out[3] = _place(free[0], cpus, expected) + behind, _place(free[1], cpus, limit) + behind
    for k in range(len(out)):
        out[k] = math.log(out[k] + 60) if k in (0, 1, 2, 3, 5, 7) else math.log1p(out[k])
