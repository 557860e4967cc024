"""When each waiting job starts, over several runs of the scheduler, and what holds it up now."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from predictors.distribution import insert_sorted
from predictors.kernel import allocating_routine, kernel, routine
from predictors.scheduler.backfill import (
    ACTIVE,
    BY_LIMITS,
    END_SLOT,
    KNOTS,
    LIMIT_SLOT,
    RELEASE,
    SECONDS,
    TASKS,
    Run,
    fits_now,
    knot_position,
    simulate,
)
from predictors.scheduler.backlog import AWAITED, START, STEP, fill_backlog
from predictors.scheduler.layout import (
    CPUS,
    GPUS,
    HARDWARE,
    MAX_POOLS,
    MEMORY,
    SLOTS,
    THROTTLE,
    TYPED_GPUS,
    WINDOW,
    Records,
    place_on_grid,
    slot_after,
)
from predictors.scheduler.peaks import USED, size_of
from predictors.scheduler.problem import COUNTER, SLACK, Problem, counter_of, open_bins, problem_of, ranked, selected
from predictors.scheduler.runtimes import draw, hazard_of, uniform
from predictors.state.arrays import Floats, Indices

CAUSES = (
    *("none", "cpus", "memory", "gpus", "queue", "cap", "throttle", "dependency", "begin_time", "reservation"),
    *("backlog", "unknown"),
)
"""What holds a job up. A `backlog` is beyond the simulated part of the queue. With `unknown`, it has had room."""
_NONE, _HARDWARE, _, _, _QUEUE, _CAP, _THROTTLE, _DEPENDENCY, _BEGIN_TIME, _RESERVATION, _BACKLOG, _UNKNOWN = range(12)

STUCK_SECONDS = 120
"""A job that has had room for this long waits for something that no fact shows."""
BACKLOG_SPREAD = 1.4


_HAZARD = LIMIT_SLOT + 1

Starts = tuple[Indices, Indices, Floats, Floats]
"""`items`, `causes`, `seconds` and `backlog`.

`items` has, for each row of waiting jobs, its index in `causes` and `seconds`, or -1 if it was not simulated. `seconds`
is by run, item and knot, and its first run is by the limits. `backlog` is by row, and empty if all were simulated.
"""


@kernel
def forecast_starts(
    waiting: Records,
    running: Records,
    bins: Records,
    reservations: Records,
    pools: Floats,
    now: float,
    runs: int,
    target: int,
) -> Starts:
    """Simulate until the row `target` has started, or with -1 until all have.

    A job that is stuck goes on waiting for about as long as it has.
    """
    order = ranked(waiting)
    rows, items = selected(waiting, order), np.empty(len(waiting), np.int64)
    items.fill(-1)
    for index in range(len(rows)):
        items[rows[index]] = index
    backlog = np.empty((len(waiting) * (len(rows) < len(order)), 3))
    if len(backlog):
        fill_backlog(backlog, waiting, order, items, running, pools, now)
    causes, seconds = np.empty(len(rows), np.int64), np.empty((runs + 1, len(rows), KNOTS + 1))
    if target >= 0 and items[target] < 0:
        return items, causes, seconds, backlog
    last = items[target] if target >= 0 else -1
    problem = problem_of(waiting, rows, running, bins, reservations, pools, now)
    state, ends = _new_run(problem, waiting, bins, reservations, now), np.empty((len(running), 4))
    for index in range(len(rows)):
        causes[index] = _cause(problem, state, index, pools, now) if last == -1 or last == index else _NONE
        if len(backlog) and backlog[rows[index], AWAITED] > problem.items[index]["ready"]:
            causes[index], problem.items[index]["ready"] = _DEPENDENCY, backlog[rows[index], AWAITED]
    releases, ages = np.empty(2 * len(problem.holdings) + 16 * len(rows) + 8 * len(bins), RELEASE), np.empty(len(rows))
    for run in range(BY_LIMITS, runs):
        _draw_ends(running, ends, run, runs, now)
        for index in range(0 if run == BY_LIMITS else len(rows)):
            if ages[index]:
                problem.items[index]["ready"] = -ages[index] * math.log1p(-uniform(waiting[rows[index]]["family"], run))
        while not simulate(problem, state, releases, ends, run, runs, last, seconds[run + 1]):
            releases = np.empty(4 * len(releases), RELEASE)
        if run == BY_LIMITS:
            _find_stuck(state, seconds[0], causes, ages, now)
            if last >= 0 and causes[last] == _NONE and seconds[0, last, KNOTS - 1] == 0:
                for other in range(runs):
                    seconds[other + 1, last].fill(0.0)
                break
    return items, causes, seconds, backlog


@allocating_routine
def _new_run(problem: Problem, waiting: Records, bins: Records, reservations: Records, now: float) -> Run:
    counters, windows = np.empty(len(problem.counters), COUNTER), np.empty(len(reservations), WINDOW)
    for k in range(len(counters)):
        counters[k] = problem.counters[k]
    for k in range(len(windows)):
        windows[k] = reservations[k]
        windows[k]["start"], windows[k]["end"] = windows[k]["start"] - now, windows[k]["end"] - now
    tasks, calendar = np.empty(len(problem.items), TASKS), np.empty((SLOTS + 1, 3), np.int64)
    return Run(waiting, problem.items, bins, windows, counters, tasks, calendar, np.empty(len(problem.items), ACTIVE))


@routine
def _draw_ends(running: Records, ends: Floats, run: int, runs: int, now: float) -> None:
    """When each running job ends in one run. That by the limits comes first, and leaves what the others need."""
    for row in range(len(running)):
        job, end = running[row], ends[row]
        if not job["count"]:
            continue
        if run == BY_LIMITS:
            end[SECONDS] = max(job["since"] + job["limit"] - now, 1.0)
            end[LIMIT_SLOT] = slot_after(end[SECONDS])
        else:
            end[_HAZARD] = end[_HAZARD] if run else hazard_of(job, max(now - job["since"], 0.0))
            runtime = draw(job, end[_HAZARD], run, runs, job["unit"] + int(job["since"]), 1)
            end[SECONDS] = max(job["since"] + runtime - now, 1.0)
        end[END_SLOT] = min(max(int(place_on_grid(end[SECONDS]) + uniform(job["unit"], run)), 1), SLOTS)


@routine
def _find_stuck(state: Run, seconds: Floats, causes: Indices, ages: Floats, now: float) -> None:
    """Write to `ages` for how long each item has had room and not started, or 0."""
    for index in range(len(ages)):
        job, ages[index] = state.waiting[state.items[index]["row"]], 0.0
        if seconds[index, 0] == 0 and causes[index] in (_NONE, _QUEUE):
            age = now - max(job["moved_at"], job["not_before"])
            ages[index] = age if age > STUCK_SECONDS else 0.0
            causes[index] = _UNKNOWN if ages[index] else _NONE


@allocating_routine
def summarise(
    starts: Starts, job: Any, row: int, position: int, offset: float
) -> tuple[int, float, float, float, float]:
    """A job's cause, and its start: early, median, late and by the limits. They count from `offset`."""
    items, causes, seconds, backlog = starts
    item = items[row]
    if item < 0:
        start = max(backlog[row, START] + position * backlog[row, STEP] - offset, 0.0)
        return _BACKLOG, start / BACKLOG_SPREAD, start, start * BACKLOG_SPREAD, start * job["limit"] / job["expected"]
    knot, times = 0, np.empty(len(seconds))
    while knot_position(knot, job["count"]) < position:
        knot += 1
    after, before = knot_position(knot, job["count"]), knot_position(max(knot - 1, 0), job["count"])
    for run in range(len(times)):
        time = seconds[run, item, knot]
        if after > position and time < math.inf:
            time -= (time - seconds[run, item, knot - 1]) * (after - position) / (after - before)
        insert_sorted(times[min(run, 1) :], max(run - 1, 0), max(time - offset, 0.0))  # that by the limits stays first
    runs, cause = len(times) - 1, causes[item]
    if cause in (_NONE, _UNKNOWN) and position and times[0] > 0:
        cause = _QUEUE
        for k in range(MAX_POOLS):
            cause = _THROTTLE if job["kinds"][k] == THROTTLE else cause
    return cause, times[1 + runs // 8], times[1 + runs // 2], times[runs - runs // 8], times[0]


@routine
def _cause(problem: Problem, state: Run, index: int, pools: Floats, now: float) -> int:
    item = state.items[index]
    job = state.waiting[item["row"]]
    for edge in range(len(problem.edges)):
        if problem.edges[edge, 0] == index:
            return _DEPENDENCY
    if item["ready"]:
        return _BEGIN_TIME if job["not_before"] > now else _RESERVATION
    cause = _QUEUE
    for k in range(MAX_POOLS):
        size = size_of(job, k, pools)
        amount = min(job["amounts"][k], size if k < job["inferred"] else math.inf)
        if amount and pools[job["pools"][k], USED] + amount > size + SLACK:
            if job["kinds"][k] != HARDWARE:
                cause = max(cause, _THROTTLE if job["kinds"][k] == THROTTLE else _CAP)
            elif cause <= _QUEUE and not job["pieces"]:
                # Memory is seldom short by itself, so it is named only if nothing else is.
                is_named = cause != _QUEUE and job["resources"][k] == MEMORY
                cause = cause if is_named else _HARDWARE + job["resources"][k]
    if cause != _QUEUE or fits_now(state, item):
        return cause
    for resource in (TYPED_GPUS, GPUS, CPUS, MEMORY):
        if job["needs"][resource] and _pieces_by(state, job, resource, job["bins"]) < job["pieces"]:
            return _HARDWARE + min(resource, GPUS)
    if open_bins(job, state.windows, 0.0) != job["bins"]:
        return _RESERVATION
    return _HARDWARE + (GPUS if job["needs"][GPUS] else CPUS)


@routine
def _pieces_by(state: Run, job: Any, resource: int, mask: int) -> int:
    """How many of a job's pieces would fit if only this resource counted."""
    pieces = 0
    for bin in range(len(state.bins)):
        if mask >> bin & 1:
            pieces += max(
                int(state.counters[counter_of(job, bin, resource)]["free"] / job["needs"][resource] + SLACK), 0
            )
    return pieces
