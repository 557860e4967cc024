"""Starts for the jobs of a long queue that are not simulated one by one."""

from __future__ import annotations

import math

import numpy as np

from predictors.kernel import allocating_routine, routine
from predictors.scheduler.layout import MAX_DEPENDENCIES, MAX_POOLS, Records
from predictors.scheduler.peaks import USED, size_of
from predictors.state.arrays import Floats, Indices

START, STEP, AWAITED = range(3)
"""A row's first start, how long each of its jobs adds, and when the unsimulated jobs that it depends on have ended."""


@allocating_routine
def fill_backlog(
    backlog: Floats, waiting: Records, order: Indices, items: Indices, running: Records, pools: Floats, now: float
) -> None:
    """Treat the queue as a fluid, which each pool drains at its full size. Unsimulated rows have `items` of -1."""
    work, asked = np.empty(len(pools)), np.empty(len(pools))
    backlog.fill(0.0)
    for pool in range(len(pools)):
        work[pool], asked[pool] = 0.0, pools[pool, USED]
    for job in running:
        for k in range(MAX_POOLS if job["count"] else 0):
            work[job["pools"][k]] += job["count"] * job["amounts"][k] * _left(job["since"] - now, job["expected"])
    for row in order:
        job = waiting[row]
        if job["not_before"] == math.inf:
            backlog[row, START] = math.inf
            continue
        for k in range(MAX_POOLS):
            pool, amount, size = job["pools"][k], job["amounts"][k], size_of(job, k, pools)
            asked[pool] += amount * job["count"]
            if amount and asked[pool] > size and work[pool] / size >= backlog[row, START]:
                backlog[row, START], backlog[row, STEP] = work[pool] / size, amount * job["expected"] / size
            work[pool] += amount * job["expected"] * job["count"]
    _add_dependencies(backlog, waiting, items, running, now)


@routine
def _left(began: float, expected: float) -> float:
    return max(began + expected, expected / 4)


@allocating_routine
def _add_dependencies(backlog: Floats, waiting: Records, items: Indices, running: Records, now: float) -> None:
    columns = np.empty((3, len(waiting)), np.int64)
    units, tasks, counts = columns[0], columns[1], columns[2]
    for row in range(len(waiting)):
        units[row], tasks[row], counts[row] = waiting[row]["unit"], waiting[row]["task"], waiting[row]["count"]
    for row in range(len(waiting)):
        for k in range(MAX_DEPENDENCIES if counts[row] else 0):
            unit = waiting[row]["after"][k]
            if not unit:
                break
            for job in running:
                if job["count"] and (job["unit"] == unit or job["task"] == unit):
                    backlog[row, START] = max(backlog[row, START], _left(job["since"] - now, job["expected"]))
            for other in range(len(waiting)):
                if (units[other] == unit or tasks[other] == unit) and counts[other] and other != row:
                    end = (
                        backlog[other, START] + (counts[other] - 1) * backlog[other, STEP] + waiting[other]["expected"]
                    )
                    backlog[row, START] = max(backlog[row, START], end)
                    backlog[row, AWAITED] = max(backlog[row, AWAITED], end if items[other] < 0 else 0.0)
