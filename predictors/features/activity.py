"""The activity of each scope: how often it submits and starts jobs, and how much it has had running."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct, field

from predictors.cluster.totals import CPUS, JOBS, RUNNING, SCOPES, Entries
from predictors.kernel import allocating_routine, kernel, routine
from predictors.state.arrays import Floats, Indices
from predictors.state.table import Table, TableArrays, claim_row, find_row

STATISTICS = ("since_submit", "submit_gap", "burst", "submit_rate", "start_rate", "daily_starts", "usage")
CAPACITY = 60_000
BURST_GAP = 120
"""Submissions at most this many seconds apart are one burst."""

_TIME, _SUBMIT_TIME, _GAP, _BURST, _SUBMITS, _STARTS, _DAILY_STARTS, _USAGE = range(8)
_PEAK_CPUS, _PEAK_JOBS, _RECENT_PEAK, _PEAK_TIME, _CPUS, _JOBS = range(8, 14)
_HOUR, _DAY = 3600.0, 86400.0
_USAGE_MEMORY, _PEAK_MEMORY, _RECENT_MEMORY = 5 * _DAY, 60 * _DAY, 4 * _DAY
_PEAK_HOLD = 30 * _DAY  # a peak stays exact this long, or a job that just fits would seem not to
_WIDTH = len(STATISTICS)


class Activity(Struct):
    """Decaying counts for each scope. Unlike the queue's totals, they outlive the scope's open jobs."""

    table: Table = field(default_factory=lambda: Table(_JOBS + 1))

    def __post_init__(self) -> None:
        self.table.check_width(_JOBS + 1)

    def submitted(self, keys: Indices, now: float, jobs: int = 1) -> None:
        _submitted(self.arrays, keys, now, jobs)

    @property
    def arrays(self) -> TableArrays:
        """With room for a job that leaves some scopes and enters others."""
        return self.table.with_room(2 * SCOPES, CAPACITY)

    def peak_cpus(self, key: int) -> float:
        cells, row = self.table.cells, self.table.find(key)
        return float(max(cells.item(row, _PEAK_CPUS), cells.item(row, _CPUS)))

    def rewind(self, time: float) -> None:
        self.table.limit([_TIME, _SUBMIT_TIME, _PEAK_TIME], time)


@routine
def _decay(row: Floats, now: float) -> None:
    elapsed = now - row[_TIME]
    if elapsed > 0:
        hourly = math.exp(-elapsed / _HOUR)
        row[_SUBMITS] *= hourly
        row[_STARTS] *= hourly
        row[_DAILY_STARTS] *= math.exp(-elapsed / _DAY)
        row[_USAGE] *= math.exp(-elapsed / _USAGE_MEMORY)
        row[_PEAK_CPUS] *= math.exp(-min(max(now - row[_PEAK_TIME] - _PEAK_HOLD, 0.0), elapsed) / _PEAK_MEMORY)
        # Only a level that lasted counts. Within one second, a job may start before the one that it replaces ends.
        if row[_CPUS] >= row[_PEAK_CPUS]:
            row[_PEAK_CPUS], row[_PEAK_TIME] = row[_CPUS], now
        row[_PEAK_JOBS] = max(row[_PEAK_JOBS] * math.exp(-elapsed / _PEAK_MEMORY), row[_JOBS])
        row[_RECENT_PEAK] = max(row[_RECENT_PEAK] * math.exp(-elapsed / _RECENT_MEMORY), row[_CPUS])
        row[_TIME] = now


@kernel
def _submitted(table: TableArrays, keys: Indices, now: float, jobs: int) -> None:
    for _ in range(jobs):
        for scope in range(SCOPES):
            row = table[1][claim_row(table, keys[scope])]
            _decay(row, now)
            row[_GAP] = now - row[_SUBMIT_TIME] if row[_BURST] else math.nan
            row[_BURST] = row[_BURST] + 1 if row[_GAP] <= BURST_GAP else 1
            row[_SUBMIT_TIME] = now
            row[_SUBMITS] += 1


@routine
def note_start(table: TableArrays, keys: Indices, now: float, totals: TableArrays) -> None:
    """The `totals` count the job as running already."""
    for scope in range(SCOPES):
        row, total = table[1][claim_row(table, keys[scope])], totals[1][find_row(totals[0], keys[scope])]
        _decay(row, now)
        row[_STARTS] += 1
        row[_DAILY_STARTS] += 1
        row[_CPUS], row[_JOBS] = total[RUNNING + CPUS], total[RUNNING + JOBS]


@routine
def note_exit(table: TableArrays, entries: Entries, place: int, now: float) -> None:
    """A job counts only if it was running."""
    entry = entries[place]
    for scope in range(SCOPES if entry["running"] else 0):
        row = table[1][claim_row(table, entry["keys"][scope])]
        _decay(row, now)
        row[_USAGE] += entry["cpus"] * max(now - entry["since"], 0.0)
        row[_CPUS] -= entry["cpus"]
        row[_JOBS] -= 1


@allocating_routine
def describe_activity(table: TableArrays, key: int, now: float, out: Floats) -> tuple[float, float, float]:
    """Write a scope's `STATISTICS`. Returns its peaks of running CPUs and jobs, and of CPUs lately."""
    row, index = np.empty(_JOBS + 1), find_row(table[0], key)
    for k in range(len(row)):
        row[k] = table[1][index, k]
    _decay(row, now)
    since = now - row[_SUBMIT_TIME] if row[_BURST] else math.nan
    out[0], out[1] = since, row[_GAP] if row[_BURST] else math.nan
    out[2] = row[_BURST] if since <= BURST_GAP else 0
    out[3], out[4], out[5], out[6] = row[_SUBMITS], row[_STARTS], row[_DAILY_STARTS], row[_USAGE]
    for k in range(_WIDTH):
        out[k] = math.log(1 + out[k])
    return row[_PEAK_CPUS], row[_PEAK_JOBS], row[_RECENT_PEAK]
