"""The activity of each scope: how often it submits and starts jobs, and how much it has had running."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec import Struct, field

from predictors.kernel import kernel, routine
from predictors.state.arrays import Floats, Indices
from predictors.state.table import Table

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

    def submitted(self, keys: Sequence[str], now: float) -> None:
        rows = self.table.claim(keys, CAPACITY)
        _submitted(self.table.cells, rows, now)

    def started(self, keys: Sequence[str], now: float, running: Floats) -> None:
        """`running` holds the CPUs and the jobs that each scope now has running."""
        rows = self.table.claim(keys, CAPACITY)
        _started(self.table.cells, rows, now, running)

    def ended(self, keys: Sequence[str], now: float, cpus: float, seconds: float) -> None:
        rows = self.table.claim(keys, CAPACITY)
        _ended(self.table.cells, rows, now, cpus, seconds)

    def peak_cpus(self, key: str) -> float:
        row = self.table.cells[self.table.find((key,)).item(0)]
        return max(float(row[_PEAK_CPUS]), float(row[_CPUS]))

    def rewind(self, time: float) -> None:
        self.table.limit([_TIME, _SUBMIT_TIME, _PEAK_TIME], time)

    def describe(self, keys: Sequence[str], now: float, out: Floats, peaks: Floats) -> None:
        """Write each scope's statistics to a row of `out`, and its three peaks to a row of `peaks`."""
        _describe(self.table.cells, self.table.find(keys), now, out, peaks)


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
def _submitted(cells: Floats, rows: Indices, now: float) -> None:
    for index in rows:
        row = cells[index]
        _decay(row, now)
        row[_GAP] = now - row[_SUBMIT_TIME] if row[_BURST] else math.nan
        row[_BURST] = row[_BURST] + 1 if row[_GAP] <= BURST_GAP else 1
        row[_SUBMIT_TIME] = now
        row[_SUBMITS] += 1


@kernel
def _started(cells: Floats, rows: Indices, now: float, running: Floats) -> None:
    for scope in range(len(rows)):
        row = cells[rows[scope]]
        _decay(row, now)
        row[_STARTS] += 1
        row[_DAILY_STARTS] += 1
        row[_CPUS], row[_JOBS] = running[scope, 0], running[scope, 1]


@kernel
def _ended(cells: Floats, rows: Indices, now: float, cpus: float, seconds: float) -> None:
    for index in rows:
        _decay(cells[index], now)
        cells[index, _USAGE] += cpus * seconds
        cells[index, _CPUS] -= cpus
        cells[index, _JOBS] -= 1


@kernel
def _describe(cells: Floats, rows: Indices, now: float, out: Floats, peaks: Floats) -> None:
    for scope in range(len(rows)):
        row = cells[rows[scope]].copy()
        _decay(row, now)
        since = now - row[_SUBMIT_TIME] if row[_BURST] else math.nan
        out[scope, 0], out[scope, 1] = since, row[_GAP] if row[_BURST] else math.nan
        out[scope, 2] = row[_BURST] if since <= BURST_GAP else 0
        out[scope, 3], out[scope, 4] = row[_SUBMITS], row[_STARTS]
        out[scope, 5], out[scope, 6] = row[_DAILY_STARTS], row[_USAGE]
        for k in range(_WIDTH):
            out[scope, k] = math.log1p(out[scope, k])
        peaks[scope, 0], peaks[scope, 1], peaks[scope, 2] = row[_PEAK_CPUS], row[_PEAK_JOBS], row[_RECENT_PEAK]
