"""One run of a backfill scheduler, forward from now, over the jobs that are open.

Jobs are tried in order of priority. The first that lacks hardware has a start reserved for it, by the running jobs'
limits, and on modelled nodes so do the next few. A later job starts only if it delays none of them. From Lifka, "The
ANL/IBM SP scheduling system". Ends are rounded to the grid at random, so that on average no work is gained or lost.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from predictors.kernel import routine
from predictors.scheduler.layout import NODE_RESOURCES, SLOTS, TIMES, TYPED_GPUS, Records, place_on_grid, slot_after
from predictors.scheduler.problem import SLACK, Problem, counter_of, open_bins
from predictors.scheduler.runtimes import draw, mean_runtime, uniform
from predictors.state.arrays import Floats, Indices

KNOTS = 17
"""A row of like jobs reports the start of this many of them. The others lie in between."""
MAX_RESERVATIONS = 12
"""How many starts one round reserves at most."""
FEW_ROUNDS, MANY_JOBS = 8, 500
"""See `_goes_by_mean`."""
BY_LIMITS = -1
"""The run in which every job uses all of its limit."""

TASKS = np.dtype(
    [
        ("started", "i8"),
        ("knot", "i8"),
        ("prerequisites", "i8"),  # how many of the items that it depends on have yet to start
        ("ready", "f8"),
        ("ready_slot", "i8"),
        ("end", "f8"),  # of the latest to end so far
    ]
)
ACTIVE = np.dtype([("index", "u4"), ("lacking", "u4"), ("needs", "f8")])
"""An item, which is passed over while a counter has less than it `needs`. That is infinite once all have started."""
RELEASE = np.dtype([("counter", "i8"), ("amount", "f8"), ("slot", "i8"), ("next", "i8"), ("next_by_limit", "i8")])
SECONDS, END_SLOT, LIMIT_SLOT = range(3)
_END, _LIMIT, _WAKE = range(3)


class Run(NamedTuple):
    """A run's state. In each slot, `calendar` heads the linked lists of `releases` by end and by limit.

    `active` lists the items that have jobs yet to start, and a few that no longer have.
    """

    waiting: Records
    items: Records
    bins: Records
    windows: Records
    counters: Records
    tasks: Records
    calendar: Indices
    active: Records


@routine
def knot_position(knot: int, count: int) -> int:
    """Which of a row's jobs a knot stands for. They are densest at the front, where a wait is shortest."""
    if count <= KNOTS:
        return min(knot, count - 1)
    return min(max(knot, math.ceil((count - 1) * (knot / (KNOTS - 1)) ** 2)), count - 1)


@routine
def simulate(
    problem: Problem, state: Run, releases: Records, ends: Floats, number: int, runs: int, target: int, starts: Floats
) -> bool:
    """Write each item's knots to `starts`, in seconds from now. `ends` is as in `_begin`.

    Its last column gets when the item's last job ends. It stops once the item `target` has started, if there is one.
    Returns whether there were enough `releases`.
    """
    items, tasks, calendar = state.items, state.tasks, state.calendar
    active, counters, count = state.active, state.counters, len(problem.holdings)
    remaining = length = len(items)
    _begin(problem, state, releases, ends, starts)
    for slot in range(SLOTS):
        if slot and calendar[slot, _END] < 0 and calendar[slot, _WAKE] < 0:
            continue
        at = calendar[slot, _END]
        while at >= 0:
            state.counters[releases[at]["counter"]]["free"] += releases[at]["amount"]
            at = releases[at]["next"]
        listed = planned = 0
        for place in range(length):
            if counters[active[place]["lacking"]]["free"] < active[place]["needs"]:
                continue
            index = int(active[place]["index"])
            item, own = items[index], tasks[index]
            while _is_ready(own, slot) and _has_free(state, item, active[place], slot):
                # Starts are reserved only now that a job could delay them, which most rounds never come to.
                while listed < place and planned < MAX_RESERVATIONS:
                    other, listed = int(active[listed]["index"]), listed + 1
                    if _is_ready(tasks[other], slot) and tasks[other]["started"] < items[other]["count"]:
                        planned += _reserve(state, releases, other, slot)
                room = _room(state, item, TIMES[slot], _SPARE)
                if not room:
                    break
                if count + (TYPED_GPUS + 1) * len(state.bins) + item["needed"] > len(releases):
                    return False
                count = _start(state, releases, count, index, room, slot, number, runs, starts[index])
                if own["started"] == item["count"]:
                    if index == target:
                        return True
                    _release_dependents(problem.edges, state, index, slot)
                    active[place]["needs"], remaining = math.inf, remaining - 1
                    break
        for k in range(len(counters) if planned else 0):
            counters[k]["reserved_at"] = math.inf
        if not remaining:
            break
        if length > remaining + 4:
            length = _drop_started(active[:length])
    return True


@routine
def _is_ready(own: Any, slot: int) -> bool:
    return bool(own["ready_slot"] <= slot and not own["prerequisites"])


@routine
def _has_free(state: Run, item: Any, active: Any, slot: int) -> bool:
    """Whether one of an item's jobs has room. If a pool is short, the item is passed over until that has changed."""
    for k in range(item["needed"]):
        if state.counters[item["counters"][k]]["free"] + SLACK < item["amounts"][k]:
            active["lacking"], active["needs"] = item["counters"][k], item["amounts"][k] - SLACK
            return False
    return not item["pieces"] or _room(state, item, TIMES[slot], _FREE) > 0


@routine
def _drop_started(active: Records) -> int:
    kept = 0
    for place in range(len(active)):
        active[kept] = active[place]
        kept += active[place]["needs"] < math.inf
    return kept


@routine
def _begin(problem: Problem, state: Run, releases: Records, ends: Floats, starts: Floats) -> None:
    """Reset the state to now. For each running job, `ends` has its seconds left, its end's slot and its limit's."""
    state.calendar.fill(-1)
    starts.fill(math.inf)
    for k in range(len(state.counters)):
        state.counters[k] = problem.counters[k]
    for count in range(len(problem.holdings)):
        holding = problem.holdings[count]
        end, limit = int(ends[holding["job"], END_SLOT]), int(ends[holding["job"], LIMIT_SLOT])
        _add_release(state.calendar, releases, count, holding["counter"], holding["amount"], end, max(limit, end))
    for index in range(len(state.items)):
        own, active = state.tasks[index], state.active[index]
        active["index"], active["lacking"], active["needs"] = index, 0, -math.inf
        own["started"] = own["knot"] = own["prerequisites"] = 0
        own["end"] = own["ready"] = 0.0
        own["ready_slot"] = 0
        if state.items[index]["ready"]:
            _delay(state, index, state.items[index]["ready"], slot_after(state.items[index]["ready"]))
    for edge in range(len(problem.edges)):
        index, other = problem.edges[edge, 0], problem.edges[edge, 1]
        if other < 0:
            _delay(state, index, ends[~other, SECONDS], 1)
        else:
            state.tasks[index]["prerequisites"] += 1
    for window in state.windows:
        state.calendar[slot_after(window["end"]), _WAKE] = 0


@routine
def _delay(state: Run, index: int, seconds: float, first_slot: int) -> None:
    own = state.tasks[index]
    own["ready"] = max(own["ready"], seconds)
    own["ready_slot"] = max(round(place_on_grid(own["ready"])), first_slot)
    state.calendar[own["ready_slot"], _WAKE] = 0


@routine
def _release_dependents(edges: Indices, state: Run, index: int, slot: int) -> None:
    for edge in range(len(edges)):
        if edges[edge, 1] == index:
            state.tasks[edges[edge, 0]]["prerequisites"] -= 1
            _delay(state, edges[edge, 0], state.tasks[index]["end"], slot + 1)


_FREE, _SPARE, _FUTURE = range(3)
"""Whether room is what is free, what is free and delays no reserved start, or what will be free and is not reserved."""


@routine
def _available(counter: Any, end: float, view: int) -> float:
    if view == _FUTURE:
        return float(counter["future"] if counter["reserved_at"] == math.inf else 0.0)
    is_late = view == _SPARE and end > counter["reserved_at"]
    return float(min(counter["free"], counter["spare"]) if is_late else counter["free"])


@routine
def fits_now(state: Run, item: Any) -> bool:
    return _room(state, item, 0.0, _FREE) > 0


@routine
def _room(state: Run, item: Any, time: float, view: int) -> int:
    """How many of an item's jobs could start at `time`."""
    room, end = item["count"], time + item["limit"]
    for k in range(item["needed"]):
        counter = state.counters[item["counters"][k]]
        if view == _FUTURE and not counter["hardware"]:
            continue
        free = counter["future"] if view == _FUTURE else _available(counter, end, view)
        if free + SLACK < item["amounts"][k]:
            return 0
        if room > 1:
            room = min(room, int(free / item["amounts"][k] + SLACK))
    if item["pieces"]:
        job, pieces = state.waiting[item["row"]], 0
        mask = open_bins(job, state.windows, time)
        for bin in range(len(state.bins)):
            if mask >> bin & 1:
                pieces += _pieces_in(state, job, bin, end, view)
        room = min(room, pieces // item["pieces"])
    return max(int(room), 0)


@routine
def _pieces_in(state: Run, job: Any, bin: int, end: float, view: int) -> int:
    """The pieces of one job each need a node of their own."""
    counters, pieces = state.counters, float(state.bins[bin]["nodes"]) if job["pieces"] > 1 else 1e9
    for resource in range(TYPED_GPUS + 1):
        need = job["needs"][resource]
        if need:
            pieces = min(pieces, _available(counters[counter_of(job, bin, resource)], end, view) / need + SLACK)
            if pieces < 1:
                return 0
    return int(pieces)


@routine
def _is_capped(counters: Records, item: Any) -> bool:
    for k in range(item["needed"]):
        counter = counters[item["counters"][k]]
        if not counter["hardware"] and counter["free"] + SLACK < item["amounts"][k]:
            return True
    return False


@routine
def _reserve(state: Run, releases: Records, index: int, now: int) -> bool:
    """Reserve the earliest start for an item, unless it is behind another's reservation for the same pool.

    Returns whether it had its turn, which one that waits for a cap does not.
    """
    item, counters = state.items[index], state.counters
    if _is_capped(counters, item):
        return False
    for k in range(item["needed"]):
        counter = counters[item["counters"][k]]
        if counter["reserved_at"] < math.inf and min(counter["free"], counter["spare"]) < item["amounts"][k]:
            return True
    for counter in counters:
        counter["future"] = counter["free"]
    wanted = min(item["count"] - state.tasks[index]["started"], MAX_RESERVATIONS) if item["pieces"] else 1
    for slot in range(now + 1, SLOTS):
        at = state.calendar[slot, _LIMIT]
        if at < 0:
            continue
        while at >= 0:
            if releases[at]["slot"] > now:
                counters[releases[at]["counter"]]["future"] += releases[at]["amount"]
            at = releases[at]["next_by_limit"]
        jobs = min(_room(state, item, TIMES[slot], _FUTURE), wanted)
        if jobs:
            _mark_reserved(state, item, jobs, TIMES[slot])
            wanted -= jobs
            if not wanted:
                break
    return True


@routine
def _mark_reserved(state: Run, item: Any, jobs: int, time: float) -> None:
    for k in range(item["needed"]):
        counter = state.counters[item["counters"][k]]
        if counter["hardware"] and counter["reserved_at"] == math.inf:
            counter["reserved_at"], counter["spare"] = time, counter["future"] - jobs * item["amounts"][k]
    job, left = state.waiting[item["row"]], jobs * item["pieces"]
    mask = open_bins(job, state.windows, time)
    for bin in range(len(state.bins)):
        pieces = min(_pieces_in(state, job, bin, 0.0, _FUTURE), left) if mask >> bin & 1 else 0
        if pieces:
            left -= pieces
            # Slurm reserves whole nodes.
            unreserved = max(1 - pieces / state.bins[bin]["nodes"], 0.0)
            for counter in state.counters[bin * NODE_RESOURCES : (bin + 1) * NODE_RESOURCES]:
                counter["reserved_at"] = time
                counter["spare"] = counter["future"] - counter["size"] * (1 - unreserved)


@routine
def _start(
    state: Run, releases: Records, count: int, index: int, room: int, slot: int, number: int, runs: int, starts: Floats
) -> int:
    """Start up to `room` of an item's jobs. Returns the new number of releases."""
    item, own, time = state.items[index], state.tasks[index], TIMES[slot]
    job, left = state.waiting[item["row"]], item["count"] - own["started"]
    salt, step = job["unit"] + own["started"], TIMES[slot + 1] - time
    if number == BY_LIMITS:
        runtime = job["limit"]
    elif _goes_by_mean(job, left, room, step):
        runtime = mean_runtime(job, number, runs)
    else:
        runtime = draw(job, 0.0, number, runs, salt, 1)
    # Where a step is longer than a job, several rounds of jobs follow each other within it.
    room = min(room, left, max(item["count"] // 8, 1))
    rounds = min(max(int(step / runtime), 1), (left + room - 1) // room) if left > room else 1
    begins = own["ready"] if slot == own["ready_slot"] else time
    first, own["started"] = own["started"], min(own["started"] + room * rounds, item["count"])
    for knot in range(own["knot"], KNOTS):
        position = knot_position(knot, item["count"])
        if position >= own["started"]:
            break
        starts[knot], own["knot"] = begins + (position - first) // room * runtime if rounds > 1 else begins, knot + 1
    slowest = runtime if number == BY_LIMITS or room == 1 else draw(job, 0.0, number, runs, salt, room)
    starts[KNOTS] = own["end"] = max(own["end"], begins + (rounds - 1) * runtime + slowest)
    end = min(int(place_on_grid(time + rounds * runtime) + uniform(salt, ~number)), SLOTS)
    if end <= slot:
        return count
    until = time + item["limit"]
    limit = max(slot_after(until), end)
    for k in range(item["needed"]):
        count = _take(state, releases, count, item["counters"][k], room * item["amounts"][k], until, end, limit)
    left, mask = room * item["pieces"], open_bins(job, state.windows, time)
    for bin in range(len(state.bins)):
        if left and mask >> bin & 1:
            pieces = min(_pieces_in(state, job, bin, until, _SPARE), left)
            left -= pieces
            for resource in range(TYPED_GPUS + 1):
                amount = pieces * job["needs"][resource]
                if amount:
                    count = _take(state, releases, count, counter_of(job, bin, resource), amount, until, end, limit)
    return count


@routine
def _goes_by_mean(job: Any, left: int, room: int, step: float) -> bool:
    """Whether more than a few rounds of like jobs go by their mean runtime, in place of a draw for each step.

    A short draw fits more rounds into its step than a long one, so draws end many jobs too soon. They are kept for a
    short row that nothing has `informed`, where they stand for the chance that it all fails at once.
    """
    return bool(left > FEW_ROUNDS * room and (left > MANY_JOBS or step > 2 * job["expected"] or job["informed"]))


@routine
def _take(
    state: Run, releases: Records, count: int, index: int, amount: float, until: float, end: int, limit: int
) -> int:
    counter = state.counters[index]
    counter["free"] -= amount
    if until > counter["reserved_at"]:
        counter["spare"] -= amount
    _add_release(state.calendar, releases, count, index, amount, end, limit)
    return count + 1


@routine
def _add_release(
    calendar: Indices, releases: Records, at: int, counter: int, amount: float, end: int, limit: int
) -> None:
    release = releases[at]
    release["counter"], release["amount"], release["slot"] = counter, amount, end
    release["next"], release["next_by_limit"] = calendar[end, _END], calendar[limit, _LIMIT]
    calendar[end, _END] = calendar[limit, _LIMIT] = at
