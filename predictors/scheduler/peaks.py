"""The size of each pool, inferred from history: the most that was in use, trusted once jobs have queued against it.

A pool is anything that running jobs use up: a cluster's or a partition's CPUs, GPUs or memory, or a user's share.
"""

from __future__ import annotations

import math
from typing import Any

from predictors.kernel import kernel, routine
from predictors.scheduler.layout import CAP, HARDWARE, MAX_POOLS, Records
from predictors.state.arrays import Floats

USED, STATED, PEAK, TRUST, _TIME, _PEAK_TIME, _RELEASED_AT, _QUEUED_FOR = range(8)
"""A pool's row. `STATED` is its size if the scheduler says, else 0."""
WIDTH = 8
TIME_COLUMNS = [_TIME, _PEAK_TIME, _RELEASED_AT]

QUEUED_SECONDS = 60
"""A job that waits longer was not just waiting for the scheduler's next round."""
TRUSTED = 0.5

_HOLD, _MEMORY = 30 * 86400.0, 60 * 86400.0
"""A peak stays exact this long, or a job that just fits would seem not to. Then it fades."""
_FULL = 0.8
"""Hardware is seldom packed tighter than this share while jobs wait for it."""
_HANDOVER_SECONDS = 120


@routine
def inferred_size(pool: Floats) -> float:
    return max(pool[PEAK], pool[USED]) if pool[TRUST] > TRUSTED and pool[PEAK] > 0 else math.inf


@routine
def size_of(job: Any, k: int, pools: Floats) -> float:
    """The size of a job's pool. Something else may bind before a stated size does, and a trusted peak shows that."""
    pool = pools[job["pools"][k]]
    stated = pool[STATED] if pool[STATED] else math.inf
    return float(min(stated, inferred_size(pool)) if k < job["inferred"] and not job["pieces"] else stated)


@kernel
def take(pools: Floats, jobs: Records, row: int, now: float, waited: float) -> None:
    """Count a job that starts. If it has `waited`, that is evidence against each pool that it finds full."""
    job, has_room = jobs[row], True
    for k in range(job["inferred"]):
        pool, amount, kind = pools[job["pools"][k]], job["amounts"][k], job["kinds"][k]
        _settle(pool, now, kind)
        pool[USED] += amount
        # Hardware comes first. A user's share explains a wait only if the job took over from one of theirs.
        handed_over = has_room and now - pool[_RELEASED_AT] <= _HANDOVER_SECONDS
        if waited >= QUEUED_SECONDS and (kind == HARDWARE or handed_over):
            pool[_QUEUED_FOR] = max(pool[_QUEUED_FOR], amount)
        if kind == HARDWARE and pool[USED] + amount > inferred_size(pool):
            has_room = False
    for k in range(job["inferred"], MAX_POOLS):
        pools[job["pools"][k], USED] += job["amounts"][k]


@kernel
def give_back(pools: Floats, jobs: Records, row: int, now: float) -> None:
    job = jobs[row]
    for k in range(job["inferred"]):
        pool = pools[job["pools"][k]]
        _settle(pool, now, job["kinds"][k])
        pool[USED], pool[_RELEASED_AT] = max(pool[USED] - job["amounts"][k], 0.0), now
    for k in range(job["inferred"], MAX_POOLS):
        pools[job["pools"][k], USED] -= job["amounts"][k]


@kernel
def count_as_used(pools: Floats, jobs: Records, row: int, sign: int) -> None:
    """Add or take away what a row of running jobs holds, with no effect on the peaks."""
    job = jobs[row]
    for k in range(MAX_POOLS):
        if job["pools"][k]:
            pools[job["pools"][k], USED] += sign * job["count"] * job["amounts"][k]


@routine
def _settle(pool: Floats, now: float, kind: int) -> None:
    """Only a level that lasted counts. Within one second, a job may start before the one that it replaces ends."""
    elapsed, used = now - pool[_TIME], pool[USED]
    if elapsed <= 0:
        return
    pool[PEAK] *= math.exp(-min(max(now - pool[_PEAK_TIME] - _HOLD, 0.0), elapsed) / _MEMORY)
    if used > pool[PEAK]:
        pool[TRUST] *= (pool[PEAK] / used) ** 2 * (0.6 if kind == CAP else 1.0)
    elif pool[_QUEUED_FOR] and used + pool[_QUEUED_FOR] > pool[PEAK] * (1.0 if kind == CAP else _FULL):
        pool[TRUST] += (1 - pool[TRUST]) / 4
    if used >= pool[PEAK]:
        pool[PEAK], pool[_PEAK_TIME] = used, now
    pool[_TIME], pool[_QUEUED_FOR] = now, 0.0
