"""Where a job stands among the other open jobs of its partition: plain counts and times, with no simulation."""

from __future__ import annotations

import math

import numpy as np

from predictors.kernel import allocating_routine, routine
from predictors.scheduler.layout import Records
from predictors.state.arrays import Floats

_TIMES = (
    "backfill.room_expected",  # until running jobs leave room, by their forecasts
    "backfill.room_limits",  # the same, by their limits
    "backfill.own_start",  # until its turn among the user's own jobs, on the most CPUs that the user has had
    "backfill.own_next_end",  # until the first of the user's running jobs is expected to end
    "backfill.hole",  # until a wider job ahead has room by the limits, and may need the CPUs that are free now
    "backfill.smaller_oldest",  # the age of the oldest waiting job that asks for no more CPUs and no more time
    "backfill.shortest_fitting",  # the lowest limit of a waiting job that would fit in the free CPUs
    "backfill.shorter_work",  # the expected work ahead that asks for no more time, over the capacity
    "standing.drained",  # until the running jobs and all the work ahead are done
    "standing.age",
    "standing.still",  # since one of its like jobs came or left
    "standing.next_end",  # until any running job is expected to end
    "standing.own_work",  # the user's work ahead, on the CPUs that the user has now
    "standing.own_started",  # since the user's latest start
    "standing.own_front",  # how much older than this job the one is that the user started last
    "standing.own_smaller_oldest",  # the age of the user's oldest waiting job that asks for no more
    "standing.own_smaller_work",  # the expected runtimes of those jobs
    "standing.own_smaller_next_end",  # until the last of the user's running jobs that asked for no more ends
    "standing.like_wait",  # the longest that a running job of no greater size waited
)
_COUNTS = (
    *(f"backfill.{name}_waiting" for name in ("smaller", "narrower", "fitting", "widest", "narrowest")),
    *(f"standing.{name}" for name in ("position", "ahead", "own_ahead", "behind")),
    *(f"standing.{name}" for name in ("overtakers", "larger_overtakers", "own_overtakers")),
    *(f"standing.own_smaller_{name}" for name in ("waiting", "running")),
)
NAMES = (*_TIMES, *_COUNTS)
MAX_COMPARED = 400

_FIRST_COUNT = len(_TIMES)
_BY_FORECASTS, _BY_LIMITS, _OWN = range(3)
_GROWTH = 1.35
_EDGES = np.concatenate((np.zeros(1), 20 * _GROWTH ** np.arange(39)))
_SLOTS = len(_EDGES) - 1


@allocating_routine
def describe_standing(
    waiting: Records, running: Records, row: int, position: int, now: float, sizes: tuple[float, float], out: Floats
) -> None:
    """Write the features in `NAMES` for the job at `position` in a `row` of `waiting`.

    `sizes` holds the most CPUs that its partition and its owner have had.
    """
    job = waiting[row]
    cpus, limit, owner = job["cpus"], job["limit"], job["owner"]
    capacity, share = max(sizes[0], cpus), max(sizes[1], cpus)
    free = np.zeros((3, _SLOTS + 1))
    next_end = own_next_end = own_started = own_front = like_wait = math.nan
    work = own_cpus = overtakers = larger_overtakers = own_overtakers = 0.0
    own_smaller = own_smaller_running = own_smaller_oldest = own_smaller_work = own_smaller_end = 0.0
    for other in running:
        if not other["count"] or other["partition"] != job["partition"]:
            continue
        age, overtook = now - other["since"], other["queued"] > job["queued"]
        allowed = max(other["limit"] - age, 1.0)
        # A job that has outlived its forecast tends to go on for as long again.
        left = min(other["expected"] - age if age < other["expected"] else age + 1, allowed)
        held = other["count"] * other["cpus"]
        free[_BY_FORECASTS, _slot(left)] += held
        free[_BY_LIMITS, _slot(allowed)] += held
        work, next_end, overtakers = work + held * left, np.fmin(next_end, left), overtakers + overtook
        larger_overtakers += overtook and other["cpus"] >= cpus and other["limit"] >= limit
        if other["cpus"] <= cpus and other["limit"] <= limit:
            like_wait = np.fmax(like_wait, other["since"] - other["queued"])
        if other["owner"] == owner:
            free[_OWN, _slot(left)] += held
            own_next_end, own_cpus = np.fmin(own_next_end, left), own_cpus + held
            own_started, own_front = age, job["queued"] - other["queued"]
            own_overtakers += overtook
            if other["cpus"] <= cpus and other["limit"] <= limit:
                own_smaller_running, own_smaller_end = own_smaller_running + other["count"], max(own_smaller_end, left)
    for plan in range(len(free)):
        free[plan, 0] = (share if plan == _OWN else capacity) - free[plan].sum()
        for slot in range(1, _SLOTS):
            free[plan, slot] += free[plan, slot - 1]

    idle, hole, narrowest, shortest_fitting = free[_BY_FORECASTS, 0], _EDGES[_SLOTS], capacity, _EDGES[_SLOTS]
    smaller = narrower = fitting = widest = smaller_oldest = shorter_work = 0.0
    ahead = own_ahead = behind = own_work = unplaced = 0.0
    for index in range(len(waiting)):
        other = waiting[index]
        count = position if index == row else other["count"]
        if not count or other["partition"] != job["partition"] or other["not_before"] > now:
            continue
        if other["priority"] < job["priority"] or (other["priority"] == job["priority"] and index > row):
            behind += count
            continue
        width = min(other["cpus"], capacity)
        area = count * width * other["expected"]
        ahead, work = ahead + count, work + area
        if other["owner"] == owner:
            if own_ahead + count <= MAX_COMPARED:
                for _ in range(count):
                    _place(free[_OWN], min(width, share), other["expected"])
            else:
                unplaced += area
            own_ahead, own_work = own_ahead + count, own_work + area
        if other["limit"] <= limit:
            shorter_work += area / capacity
            if width <= cpus:
                smaller, smaller_oldest = smaller + count, max(smaller_oldest, now - other["since"])
                if other["owner"] == owner:
                    own_smaller, own_smaller_work = own_smaller + count, own_smaller_work + count * other["expected"]
                    own_smaller_oldest = max(own_smaller_oldest, now - other["since"])
        if width <= idle:
            fitting, shortest_fitting = fitting + count, min(shortest_fitting, other["limit"])
        elif hole == _EDGES[_SLOTS]:
            hole = _first(free[_BY_LIMITS], width)
        narrower, widest, narrowest = narrower + count * (width <= cpus), max(widest, width), min(narrowest, width)
    times = (
        _first(free[_BY_FORECASTS], cpus),
        _first(free[_BY_LIMITS], cpus),
        _place(free[_OWN], cpus, job["expected"]) + unplaced / share,
        own_next_end,
        hole if idle >= cpus else 0.0,
        smaller_oldest,
        shortest_fitting,
        shorter_work,
        work / capacity,
        now - job["since"],
        now - job["moved_at"],
        next_end,
        own_work / max(own_cpus, cpus),
        own_started,
        own_front,
        own_smaller_oldest,
        own_smaller_work,
        own_smaller_end,
        like_wait,
    )
    counts = (
        smaller,
        narrower,
        fitting,
        widest,
        narrowest,
        float(position),
        ahead,
        own_ahead,
        behind,
        overtakers,
        larger_overtakers,
        own_overtakers,
        own_smaller,
        own_smaller_running,
    )
    for k, seconds in enumerate(times):
        out[k] = seconds if math.isnan(seconds) else math.log(max(seconds, 0.0) + 60)
    for k, number in enumerate(counts):
        out[_FIRST_COUNT + k] = math.log(max(number, 0.0) + 1)


@routine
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


@routine
def _slot(seconds: float) -> int:
    """The first slot that begins after this many seconds."""
    return min(max(math.ceil(math.log(seconds / _EDGES[1]) / math.log(_GROWTH)), 0) + 1, _SLOTS)


@routine
def _first(free: Floats, cpus: float) -> float:
    """When a job of this width first fits."""
    for slot in range(_SLOTS):
        if free[slot] >= cpus:
            return float(_EDGES[slot])
    return float(_EDGES[_SLOTS])
