"""Running statistics of one target's outcomes, for each scope."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from predictors.distribution import insert_sorted
from predictors.features.scopes import Scopes, places_of
from predictors.kernel import kernel
from predictors.state.arrays import Floats, Indices
from predictors.state.table import Table, TableArrays, claim_row, find_row
from predictors.targets import Target

STATISTICS = (
    "last",  # the latest outcome, then the two before it
    "second",
    "third",
    "median",  # of the latest nine
    "fast",  # means that forget quickly and slowly
    "slow",
    "spread",
    "low",  # extremes that decay towards newer outcomes
    "high",
    "count",
    "age",  # of the latest outcome
    "newest",  # the outcome of the job that was submitted last
    "newest_age",
    "scaled",  # the latest outcome and the mean one, in proportion to this job's request
    "scaled_mean",
    "used_up",  # the share of jobs that used all that they asked for
    "failed",
)
BRIEF = ("last", "median", "slow", "spread", "count", "age", "scaled_mean")
CAPACITY = 60_000

_COUNT, _TIME, _FAST, _SLOW, _SPREAD, _LOW, _HIGH, _NEWEST, _NEWEST_TIME = range(9)
_SHARE, _SHARE_MEAN, _PER_CPU, _USED_UP, _FAILED, _RECENT = range(9, 15)
_KEPT, _AFTER_DRIFT = 9, 2
_NARROW = places_of(("exact", "user_limit", "family", "family_cpus", "twin"))
_WIDTH = len(STATISTICS)


Request = tuple[float, bool]
"""What an outcome tends to be in proportion to, or 0 if that is unknown, and whether that counts CPUs.

A share of the one kind says nothing of the other.
"""


class History:
    """Outcomes of one target. `scopes` gives, for each scope, the statistics that become features."""

    def __init__(self, target: Target, scopes: dict[str, tuple[str, ...]], table: Table | None = None) -> None:
        self.names = [
            f"{target.short}.{scope}.{name}" for scope in scopes for name in STATISTICS if name in scopes[scope]
        ]
        self.table = Table(_RECENT + _KEPT) if table is None else table
        self.table.check_width(_RECENT + _KEPT)
        self._target = target
        self.floor = float(target.floor)
        self.places = places_of(scopes)
        self.wanted = [[name in names for name in STATISTICS] for names in scopes.values()]

    def learn(
        self, scopes: Scopes, now: float, request: Request, actual: float, submitted: float, failed: bool
    ) -> None:
        table = self.table.with_room(len(self.places), CAPACITY)
        _learn(table, scopes.keys, self.places, now, request, self.floor, actual, submitted, failed)

    def learn_older(
        self, scopes: Scopes, time: float, request: Request, actual: float, submitted: float, failed: bool
    ) -> bool:
        """Like `learn`, for the groups that have no outcome as new. It pushes no group out of the table."""
        table = self.table
        older = [place for place in self.places if table.cells.item(table.find(scopes.keys[place]), _TIME) < time]
        if older := older[: max(CAPACITY - len(table), 0)]:
            arrays = table.with_room(len(older), CAPACITY)
            _learn(arrays, scopes.keys, np.array(older), time, request, self.floor, actual, submitted, failed)
        return Scopes._fields.index("family") in older

    def forget(self, keys: Indices) -> None:
        """Give the older outcomes of some jobs' narrow groups no more weight. Each row is a job's `Scopes.keys`."""
        rows = [row for key in np.unique(keys[:, _NARROW]).tolist() if (row := self.table.find(key))]
        self.table.cells[rows, _COUNT] = np.minimum(self.table.cells[rows, _COUNT], _AFTER_DRIFT)

    def rewind(self, time: float) -> None:
        self.table.limit([_TIME, _NEWEST_TIME], time)

    def rescale(self, old_floor: float) -> None:
        """Convert to a changed floor. That is exact for single outcomes, and close for means, which soon forget."""
        logs = self.table.rows()[:, None], [_FAST, _SLOW, _LOW, _HIGH, _NEWEST, *range(_RECENT, _RECENT + _KEPT)]
        self.table.cells[logs] = self._target.convert(self.table.cells[logs], old_floor)


class Describer:
    """Writes the features of several histories, one after the other, in one call."""

    def __init__(self, histories: Sequence[History]) -> None:
        self._tables = [history.table for history in histories]
        self._floors = tuple(history.floor for history in histories)
        self._plan = np.array(
            [
                (number, place, *wanted)
                for number, history in enumerate(histories)
                for place, wanted in zip(history.places, history.wanted, strict=True)
            ]
        )

    def describe(self, scopes: Scopes, now: float, requests: tuple[Request, ...], out: Floats) -> None:
        tables = tuple([table.arrays for table in self._tables])
        _describe(tables, self._floors, self._plan, scopes.keys, now, requests, out)


@kernel
def _learn(
    table: TableArrays,
    keys: Indices,
    places: Indices,
    now: float,
    requested: Request,
    floor: float,
    actual: float,
    submitted: float,
    failed: bool,
) -> None:
    y, (request, per_cpu) = math.log(actual + floor), requested
    share = math.log((actual + floor / 60) / request) if request > 0 else math.nan
    for place in places:
        row = table[1][claim_row(table, keys[place])]
        first = row[_COUNT] == 0
        row[_COUNT] += 1
        # Each mean is a plain one until it has enough outcomes to start forgetting.
        fast, medium, slow = max(0.4, 1 / row[_COUNT]), max(0.15, 1 / row[_COUNT]), max(0.05, 1 / row[_COUNT])
        if not first:
            row[_SPREAD] += max(0.15, 1 / (row[_COUNT] - 1)) * (abs(y - row[_FAST]) - row[_SPREAD])
        row[_FAST] += fast * (y - row[_FAST])
        row[_SLOW] += slow * (y - row[_SLOW])
        row[_LOW] = y if first else min(y, row[_LOW] + 0.05 * (y - row[_LOW]))
        row[_HIGH] = y if first else max(y, row[_HIGH] + 0.05 * (y - row[_HIGH]))
        if submitted >= row[_NEWEST_TIME]:
            row[_NEWEST], row[_NEWEST_TIME] = y, submitted
        if first or math.isnan(row[_SHARE_MEAN]) or row[_PER_CPU] != per_cpu:
            row[_SHARE_MEAN] = share
        elif request > 0:
            row[_SHARE_MEAN] += medium * (share - row[_SHARE_MEAN])
        row[_SHARE], row[_PER_CPU] = share, per_cpu
        row[_USED_UP] += medium * ((0 < 0.97 * request <= actual) - row[_USED_UP])
        row[_FAILED] += fast * (failed - row[_FAILED])
        row[_TIME] = now
        for k in range(_RECENT + _KEPT - 1, _RECENT, -1):
            row[k] = row[k - 1]
        row[_RECENT] = y


@kernel
def _describe(
    tables: tuple[TableArrays, ...],
    floors: tuple[float, ...],
    plan: Indices,
    keys: Indices,
    now: float,
    requests: tuple[Request, ...],
    out: Floats,
) -> None:
    """A row of the `plan` has a history's number, a scope's place, and whether each of `STATISTICS` is wanted."""
    values, ranked, written = np.empty(_WIDTH), np.empty(_KEPT), 0
    for scope in range(len(plan)):
        (links, cells), floor = tables[plan[scope, 0]], floors[plan[scope, 0]]
        row, (request, per_cpu) = cells[find_row(links, keys[plan[scope, 1]])], requests[plan[scope, 0]]
        count = int(row[_COUNT])
        values.fill(math.nan)
        values[9] = math.log1p(count)
        if count:
            kept = min(count, _KEPT)
            for k in range(kept):
                insert_sorted(ranked, k, row[_RECENT + k])
            for k in range(min(count, 3)):
                values[k] = row[_RECENT + k]
            values[3] = (ranked[kept // 2] + ranked[(kept - 1) // 2]) / 2
            values[4], values[5], values[7], values[8] = row[_FAST], row[_SLOW], row[_LOW], row[_HIGH]
            values[6] = row[_SPREAD] if count > 1 else math.nan
            values[10] = math.log1p(max(now - row[_TIME], 0.0))
            values[11], values[12] = row[_NEWEST], math.log1p(max(now - row[_NEWEST_TIME], 0.0))
            if request > 0 and row[_PER_CPU] == per_cpu:
                values[13] = math.log(math.exp(row[_SHARE]) * request + floor * 59 / 60)
                values[14] = math.log(math.exp(row[_SHARE_MEAN]) * request + floor * 59 / 60)
            values[15], values[16] = row[_USED_UP], row[_FAILED]
        for k in range(_WIDTH):
            if plan[scope, 2 + k]:
                out[written] = values[k]
                written += 1
