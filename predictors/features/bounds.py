"""Bounds on a job's wait, from the recent waits of requests that were no larger, and no smaller.

A request that was never made has no history of its own, and a network would read that as a short wait. These bounds
exist for every request, and never fall as it grows.
"""

from __future__ import annotations

import math

from msgspec import Struct, field

from erelong_protocol.records import Job
from predictors.kernel import kernel
from predictors.scheduler.nodes import hash_of
from predictors.state.arrays import Floats
from predictors.state.table import Table, TableArrays, claim_row
from predictors.targets import WAIT

FADING = {"fresh": 3 * 3600.0, "recent": 86400.0, "old": 10 * 86400.0}
"""A bound loosens by a factor of e in each such time."""
NAMES = tuple(
    f"bound.{whose}.{side}_{age}" for whose in ("all", "own") for side in ("lower", "upper") for age in FADING
)
CAPACITY = 400
"""How many kinds of request are kept."""

_OWNER, _PARTITION, _CPUS, _GPUS, _LIMIT, _TIME, _LAST, _MEAN = range(8)
_FADING = tuple(FADING.values())
_SHORTEST, _LONGEST = WAIT.log(0), WAIT.log(30 * 86400)
_MEAN_RATE = 0.3


class WaitBounds(Struct):
    """The latest wait, and the mean of the last few, for each kind of request."""

    table: Table = field(default_factory=lambda: Table(_MEAN + 1))

    def __post_init__(self) -> None:
        self.table.check_width(_MEAN + 1)

    def learn(self, kind: int, job: Job, wait: float, now: float) -> None:
        _learn(self.table.with_room(1, CAPACITY), kind, _request(job), WAIT.log(wait), now)

    def describe(self, job: Job, now: float, out: Floats) -> None:
        _describe(self.table.cells, _request(job), now, out)

    def rewind(self, time: float) -> None:
        self.table.limit([_TIME], time)


def _request(job: Job) -> tuple[float, ...]:
    cpus, gpus, limit = float(job.cpus or 1), float(job.gpus or 0), float(job.time_limit_seconds or 1e12)
    return float(hash_of(job.user)), float(hash_of(job.partition)), cpus, gpus, limit


@kernel
def _learn(table: TableArrays, kind: int, job: tuple[float, ...], log: float, now: float) -> None:
    row = table[1][claim_row(table, kind)]
    for k in range(len(job)):
        row[k] = job[k]
    row[_TIME], row[_LAST] = now, log
    row[_MEAN] += _MEAN_RATE * (log - row[_MEAN]) if row[_MEAN] else log


@kernel
def _describe(cells: Floats, job: tuple[float, ...], now: float, out: Floats) -> None:
    ages = len(_FADING)
    for k in range(len(out)):
        out[k] = _LONGEST if k // ages % 2 else _SHORTEST
    for index in range(len(cells)):
        row = cells[index]
        if not row[_MEAN] or row[_PARTITION] != job[_PARTITION] or (row[_GPUS] > 0) != (job[_GPUS] > 0):
            continue
        is_smaller = row[_CPUS] <= job[_CPUS] and row[_GPUS] <= job[_GPUS] and row[_LIMIT] <= job[_LIMIT]
        is_larger = row[_CPUS] >= job[_CPUS] and row[_GPUS] >= job[_GPUS] and row[_LIMIT] >= job[_LIMIT]
        for whose in range(1 + (row[_OWNER] == job[_OWNER]) if is_smaller or is_larger else 0):
            for k in range(ages):
                log, slack = row[_MEAN if k else _LAST], math.fabs(now - row[_TIME]) / _FADING[k]
                lower, upper = 2 * ages * whose + k, 2 * ages * whose + ages + k
                out[lower] = max(out[lower], log - slack) if is_smaller else out[lower]
                out[upper] = min(out[upper], log + slack) if is_larger else out[upper]
