"""What one simulation starts from: the waiting jobs in the scheduler's order, and what the running ones hold.

Every limited resource becomes a numbered counter: first each bin's, and then each pool whose size is known.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from predictors.kernel import allocating_routine, routine
from predictors.scheduler.layout import (
    HARDWARE,
    MAX_DEPENDENCIES,
    MAX_POOLS,
    NODE_RESOURCES,
    TYPED_GPUS,
    Records,
)
from predictors.scheduler.peaks import size_of
from predictors.state.arrays import Floats, Indices

MAX_SIMULATED, MAX_OF_ONE_OWNER = 160, 40
"""How many rows of waiting jobs are scheduled one by one. Those behind them count as so much work."""
SLACK = 1e-6
"""Allows for rounding where a job's share of a node is a fraction."""

ITEM = np.dtype(
    [
        ("row", "i8"),
        ("count", "i8"),
        ("limit", "f8"),
        ("ready", "f8"),  # in seconds from now
        ("pieces", "i8"),
        ("needed", "i8"),  # how many counters it draws on, besides those of nodes
        ("counters", "i8", MAX_POOLS),
        ("amounts", "f8", MAX_POOLS),
    ]
)
COUNTER = np.dtype(
    [
        ("size", "f8"),
        ("free", "f8"),
        ("hardware", "?"),
        ("reserved_at", "f8"),  # when a waiting job is to have it
        ("spare", "f8"),  # what that job leaves for those that would still be running then
        ("future", "f8"),  # scratch, for finding that time
    ],
    align=True,
)
HOLDING = np.dtype([("job", "i8"), ("counter", "i8"), ("amount", "f8")])
"""What the running job in row `job` holds of a counter."""


class Problem(NamedTuple):
    """`edges` pairs each dependent item with an item that must end first, or with `~row` of a running job."""

    items: Records
    counters: Records
    holdings: Records
    edges: Indices


@allocating_routine
def ranked(waiting: Records) -> Indices:
    """The rows of the waiting jobs, the highest priority first."""
    rows, priorities, count = np.empty(len(waiting), np.int64), np.empty(len(waiting)), 0
    for row in range(len(waiting)):
        if waiting[row]["count"]:
            priority, at = waiting[row]["priority"], count
            while at and priorities[at - 1] < priority:
                rows[at], priorities[at] = rows[at - 1], priorities[at - 1]
                at -= 1
            rows[at], priorities[at] = row, priority
            count += 1
    return rows[:count]


@allocating_routine
def selected(waiting: Records, order: Indices) -> Indices:
    """The rows to simulate. In a long queue, one owner's jobs do not crowd out the others'."""
    if len(order) <= MAX_SIMULATED:
        return order
    rows, count, by_owner = np.empty(MAX_SIMULATED, np.int64), 0, np.empty(1024, np.int64)
    by_owner.fill(0)
    for row in order:
        owner = waiting[row]["owner"] % len(by_owner)
        if by_owner[owner] < MAX_OF_ONE_OWNER and waiting[row]["not_before"] < math.inf:
            by_owner[owner] += 1
            rows[count] = row
            count += 1
            if count == MAX_SIMULATED:
                break
    return rows[:count]


@allocating_routine
def problem_of(
    waiting: Records, rows: Indices, running: Records, bins: Records, windows: Records, pools: Floats, now: float
) -> Problem:
    """The problem for these `rows` of `waiting`."""
    numbered = np.empty(len(pools), np.int64)
    numbered.fill(0)
    counters, count = np.empty(len(bins) * NODE_RESOURCES + len(rows) * MAX_POOLS + 1, COUNTER), 0
    for one in bins:
        for total in one["totals"]:
            count = _add_counter(counters, count, total, True)
    items = np.empty(len(rows), ITEM)
    for number in range(len(rows)):
        job, item = waiting[rows[number]], items[number]
        item["row"], item["count"], item["limit"] = rows[number], job["count"], job["limit"]
        item["ready"], item["pieces"], item["needed"] = earliest_start(job, windows, now) - now, job["pieces"], 0
        for k in range(MAX_POOLS):
            pool, size = job["pools"][k], size_of(job, k, pools)
            if size < math.inf and job["amounts"][k] and not (job["pieces"] and job["kinds"][k] == HARDWARE):
                if not numbered[pool]:
                    count = numbered[pool] = _add_counter(counters, count, size, job["kinds"][k] == HARDWARE)
                # A job that is wider than was ever seen takes all that there is.
                item["counters"][item["needed"]] = numbered[pool] - 1
                item["amounts"][item["needed"]] = min(job["amounts"][k], size if k < job["inferred"] else math.inf)
                item["needed"] += 1
    counters = counters[: _add_counter(counters, count, 0.0, False)]  # an unused one, so that there always is a first
    holdings = _hold(running, counters, numbered, len(bins))
    edges = np.empty((_find_edges(waiting, rows, running, np.empty((0, 2), np.int64)), 2), np.int64)
    if len(edges):
        _find_edges(waiting, rows, running, edges)
    return Problem(items, counters, holdings, edges)


@routine
def open_bins(job: Any, windows: Records, time: float) -> int:
    """The bins where a job that starts at `time` is inside its own reservation, and meets no other by its limit."""
    mask = job["bins"]
    for window in windows:
        if window["reservation"] == job["reservation"]:
            mask &= window["bins"] * (window["start"] <= time < window["end"])
        elif window["start"] - job["limit"] < time < window["end"]:
            mask &= ~window["bins"]
    return int(mask)


@routine
def earliest_start(job: Any, windows: Records, now: float) -> float:
    """The first time that a job's begin time and the reservations allow."""
    time = max(job["not_before"], now)
    while job["pieces"] and not open_bins(job, windows, time):
        following = math.inf
        for window in windows:
            opens = window["start"] if window["reservation"] == job["reservation"] else window["end"]
            if opens > time:
                following = min(following, opens)
        if following == math.inf:
            break
        time = following
    return float(time)


@routine
def counter_of(job: Any, bin: int, resource: int) -> int:
    return int(bin * NODE_RESOURCES + resource + (job["gpu_type"] if resource == TYPED_GPUS else 0))


@routine
def _add_counter(counters: Records, count: int, size: float, hardware: bool) -> int:
    counter = counters[count]
    counter["size"] = counter["free"] = size
    counter["hardware"], counter["reserved_at"] = hardware, math.inf
    return count + 1


@allocating_routine
def _hold(running: Records, counters: Records, numbered: Indices, bins: int) -> Records:
    """Take what the running jobs hold. Those whose nodes are known come first, and the others go where they fit."""
    most = 0
    for job in running:
        most += (MAX_POOLS + (TYPED_GPUS + 1) * min(job["count"] * job["pieces"], bins)) * (job["count"] > 0)
    holdings, count = np.empty(most, HOLDING), 0
    for row in range(len(running)):
        job = running[row]
        for k in range(MAX_POOLS if job["count"] else 0):
            if numbered[job["pools"][k]]:
                counter, amount = numbered[job["pools"][k]] - 1, job["count"] * job["amounts"][k]
                count = _add_holding(holdings, count, counters, row, counter, amount)
    for known in (True, False):
        for row in range(len(running) if bins else 0):
            job = running[row]
            if job["count"] and (_bits(job["bins"]) <= job["pieces"]) == known:
                count = _hold_nodes(holdings, count, counters, row, job, bins, known)
    return holdings[:count]


@routine
def _hold_nodes(holdings: Records, count: int, counters: Records, row: int, job: Any, bins: int, known: bool) -> int:
    left, bins_left = int(job["count"] * job["pieces"]), _bits(job["bins"])
    for bin in range(bins):
        if left and job["bins"] >> bin & 1:
            pieces = left // bins_left if known else left
            bins_left -= 1
            for resource in range(TYPED_GPUS + 1):
                if job["needs"][resource] and bins_left and not known:
                    free = max(counters[counter_of(job, bin, resource)]["free"], 0.0)
                    pieces = min(pieces, int(free / job["needs"][resource] + SLACK))
            for resource in range(TYPED_GPUS + 1):
                amount = pieces * job["needs"][resource]
                if amount:
                    count = _add_holding(holdings, count, counters, row, counter_of(job, bin, resource), amount)
            left -= pieces
    return count


@routine
def _add_holding(holdings: Records, count: int, counters: Records, row: int, counter: int, amount: float) -> int:
    holding = holdings[count]
    holding["job"], holding["counter"], holding["amount"] = row, counter, amount
    counters[counter]["free"] -= amount
    return count + 1


@routine
def _bits(mask: int) -> int:
    count = 0
    while mask:
        mask &= mask - 1
        count += 1
    return count


@routine
def _find_edges(waiting: Records, rows: Indices, running: Records, edges: Indices) -> int:
    """Write as many as there is room for, and return how many there are."""
    count = 0
    for number in range(len(rows)):
        for k in range(MAX_DEPENDENCIES):
            unit = waiting[rows[number]]["after"][k]
            if not unit:
                break
            for other in range(-len(running), len(rows)):
                job = running[~other] if other < 0 else waiting[rows[other]]
                if job["count"] and (job["unit"] == unit or job["task"] == unit) and other != number:
                    if count < len(edges):
                        edges[count, 0], edges[count, 1] = number, other
                    count += 1
    return count
