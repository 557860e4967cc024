"""Running statistics of each target's outcomes, for each scope."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from predictors.distribution import insert_sorted
from predictors.features.scopes import Scopes, places_of
from predictors.kernel import kernel, listed, routine
from predictors.state.arrays import Floats, Indices
from predictors.state.table import KEY, Table, TableArrays, claim_row, find_row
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
_WIDTH, _MAX_SCOPES = len(STATISTICS), len(Scopes._fields)
_TARGET, _PLACE, _WANTED = range(3)
"""A row of a plan has a target's number, a scope's place, and whether each of `STATISTICS` is wanted."""
_Tables = Sequence[tuple[float, TableArrays]]
"""Each target's floor and table."""

Ending = tuple[float, float, bool]
"""When a job's outcomes came, when it was submitted, and whether it failed."""


Request = tuple[float, bool]
"""What an outcome tends to be in proportion to, or 0 if that is unknown, and whether that counts CPUs.

A share of the one kind says nothing of the other.
"""


Statistics = dict[Target, dict[str, tuple[str, ...]]]
"""For each target and scope, the statistics that become features."""


def names_of(wanted: Statistics) -> list[str]:
    return [
        f"{target.short}.{scope}.{name}"
        for target, scopes in wanted.items()
        for scope, names in scopes.items()
        for name in STATISTICS
        if name in names
    ]


class Histories:
    """A table for each target. One compiled call reads them all, and one takes in all of an event's outcomes.

    `requests` and `outcomes` have an item for each target, in the order of `wanted`.
    """

    def __init__(self, wanted: Statistics, saved: dict[str, Table]) -> None:
        self.tables = {target: saved.get(target.name, Table(_RECENT + _KEPT)) for target in wanted}
        for table in self.tables.values():
            table.check_width(_RECENT + _KEPT)
        self._plan = np.array(
            [
                (number, Scopes._fields.index(scope), *(name in names for name in STATISTICS))
                for number, scopes in enumerate(wanted.values())
                for scope, names in scopes.items()
            ]
        )
        self._make_room()

    def describe(self, scopes: Scopes, now: float, requests: tuple[Request, ...], out: Floats) -> None:
        _describe(self._arrays, self._plan, scopes.keys, now, requests, out)

    def learn(self, scopes: Scopes, requests: tuple[Request, ...], outcomes: Floats, ending: Ending) -> None:
        """An outcome that is not known is NaN."""
        if _learn(self._arrays, self._plan, scopes.keys, requests, outcomes, ending, CAPACITY):
            self._make_room()

    def learn_older(
        self, target: Target, scopes: Scopes, requests: tuple[Request, ...], actual: float, ending: Ending
    ) -> bool:
        """Like `learn`, for the groups that have no outcome as new. It pushes no group out of the table."""
        table, plan = self.tables[target], self._plan[self._plan[:, _TARGET] == list(self.tables).index(target)]
        rows = [*map(table.find, scopes.keys[plan[:, _PLACE]].tolist())]
        plan = plan[table.cells[rows, _TIME] < ending[0]][: max(CAPACITY - len(table), 0)]
        if _learn(self._arrays, plan, scopes.keys, requests, np.full(len(requests), float(actual)), ending, CAPACITY):
            self._make_room()
        return Scopes._fields.index("family") in plan[:, _PLACE].tolist()

    def forget(self, target: Target, keys: Indices) -> None:
        """Give the older outcomes of some jobs' narrow groups no more weight. Each row is a job's `Scopes.keys`."""
        table = self.tables[target]
        rows = [row for key in np.unique(keys[:, _NARROW]).tolist() if (row := table.find(key))]
        table.cells[rows, _COUNT] = np.minimum(table.cells[rows, _COUNT], _AFTER_DRIFT)

    def rewind(self, time: float) -> None:
        for table in self.tables.values():
            table.limit([_TIME, _NEWEST_TIME], time)

    def rescale(self, target: Target, old_floor: float) -> None:
        """Convert to a changed floor. That is exact for single outcomes, and close for means, which soon forget."""
        table = self.tables[target]
        logs = table.rows()[:, None], [_FAST, _SLOW, _LOW, _HIGH, _NEWEST, *range(_RECENT, _RECENT + _KEPT)]
        table.cells[logs] = target.convert(table.cells[logs], old_floor)

    def _make_room(self) -> None:
        self._arrays = listed(
            (float(target.floor), table.with_room(_MAX_SCOPES, CAPACITY)) for target, table in self.tables.items()
        )


@kernel
def _learn(
    tables: _Tables,
    plan: Indices,
    keys: Indices,
    requests: tuple[Request, ...],
    outcomes: Floats,
    ending: Ending,
    capacity: int,
) -> bool:
    """Returns whether a table must grow before the next call."""
    is_tight = False
    for scope in range(len(plan)):
        target = plan[scope, _TARGET]
        if not math.isnan(outcomes[target]):
            floor, table = tables[target]
            _add(
                table[1][claim_row(table, keys[plan[scope, _PLACE]])], floor, requests[target], outcomes[target], ending
            )
            is_tight |= table[0][0, KEY] + _MAX_SCOPES >= len(table[0]) and len(table[0]) <= capacity
    return is_tight


@routine
def _add(row: Floats, floor: float, requested: Request, actual: float, ending: Ending) -> None:
    now, submitted, failed = ending
    y, (request, per_cpu) = math.log(actual + floor), requested
    share = math.log((actual + floor / 60) / request) if request > 0 else math.nan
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
    tables: _Tables, plan: Indices, keys: Indices, now: float, requests: tuple[Request, ...], out: Floats
) -> None:
    values, ranked, written = np.empty(_WIDTH), np.empty(_KEPT), 0
    target, (floor, (links, cells)) = 0, tables[0]
    for scope in range(len(plan)):
        if plan[scope, _TARGET] != target:
            target = plan[scope, _TARGET]
            floor, (links, cells) = tables[target]
        row, (request, per_cpu) = cells[find_row(links, keys[plan[scope, _PLACE]])], requests[target]
        count = int(row[_COUNT])
        values.fill(math.nan)
        values[9] = math.log(1 + count)
        if count:
            kept = min(count, _KEPT)
            for k in range(kept):
                insert_sorted(ranked, k, row[_RECENT + k])
            for k in range(min(count, 3)):
                values[k] = row[_RECENT + k]
            values[3] = (ranked[kept // 2] + ranked[(kept - 1) // 2]) / 2
            values[4], values[5], values[7], values[8] = row[_FAST], row[_SLOW], row[_LOW], row[_HIGH]
            values[6] = row[_SPREAD] if count > 1 else math.nan
            values[10] = math.log(1 + max(now - row[_TIME], 0.0))
            values[11], values[12] = row[_NEWEST], math.log(1 + max(now - row[_NEWEST_TIME], 0.0))
            if request > 0 and row[_PER_CPU] == per_cpu:
                values[13] = math.log(math.exp(row[_SHARE]) * request + floor * 59 / 60)
                values[14] = math.log(math.exp(row[_SHARE_MEAN]) * request + floor * 59 / 60)
            values[15], values[16] = row[_USED_UP], row[_FAILED]
        for k in range(_WIDTH):
            if plan[scope, _WANTED + k]:
                out[written] = values[k]
                written += 1
