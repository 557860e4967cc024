"""Runtimes drawn from a job's own distribution, given how long it has run."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from predictors.distribution import TAIL
from predictors.kernel import kernel, routine
from predictors.scheduler.layout import MAX_POOLS, RUNTIME_LEVELS, SCALE_PER_SPREAD, Records
from predictors.targets import RUNTIME

OWN_SHARE = 0.3
"""The share of draws in which a job does not share its family's luck."""

_HAZARDS = -np.log1p(-RUNTIME_LEVELS)
_GAPS = np.diff(_HAZARDS)
_FLOOR = float(RUNTIME.floor)


@routine
def uniform(first: int, second: int) -> float:
    """A number in [0, 1) that depends on nothing but its arguments, so a simulation repeats exactly."""
    bits = (np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(32))) >> np.uint64(11)) / 2**53


@routine
def hazard_of(job: Any, age: float) -> float:
    """The cumulative hazard that a running job has survived."""
    logs, log = job["runtimes"], math.log(age + _FLOOR)
    if log <= logs[0]:
        return 0.0
    for k in range(1, len(_HAZARDS)):
        if log < logs[k]:
            return float(
                _HAZARDS[k - 1] + (_HAZARDS[k] - _HAZARDS[k - 1]) * (log - logs[k - 1]) / (logs[k] - logs[k - 1])
            )
    return float(_HAZARDS[-1] + (log - logs[-1]) / TAIL)


@routine
def draw(job: Any, hazard: float, run: int, runs: int, salt: int, jobs: int) -> float:
    """The whole runtime of the slowest of so many like `jobs`.

    Like jobs share most of their luck, so the odds of the slowest one's level grow only with the root of their number.
    """
    own, shared = uniform(salt, run), _luck(job, run, runs)
    level = own / OWN_SHARE if own < OWN_SHARE else (shared + (own - OWN_SHARE) / (1 - OWN_SHARE)) / runs
    return _runtime_at(job, hazard + math.log(1 + math.sqrt(jobs) * level / (1 - level)))


@routine
def mean_runtime(job: Any, run: int, runs: int) -> float:
    """Of very many like jobs, in one run. Only their family's luck is left in it."""
    level, median = (_luck(job, run, runs) + 0.5) / runs, _quantile(job, 0.5)
    if job["informed"]:  # with the floor, or a few seconds either way would be a large factor for short jobs
        factor = (_quantile(job, level) + _FLOOR) / (median + _FLOOR)
    else:
        own = 0.3 * _quantile(job, 0.1) + 0.4 * median + 0.3 * _quantile(job, 0.9)  # Swanson's rule for a mean
        factor = (OWN_SHARE * own + (1 - OWN_SHARE) * _quantile(job, level)) / median
    mean = job["expected"] * factor ** job["doubt"] * (level / (1 - level)) ** (SCALE_PER_SPREAD * job["mean_error"])
    return float(min(max(mean, 1.0), job["limit"]))


@routine
def _luck(job: Any, run: int, runs: int) -> int:
    """Over the `runs`, a prime number of them, each family goes once through its distribution, in its own order."""
    stride = 1 + _remainder(math.floor((job["family"] + 0.5) / runs), runs - 1)
    return _remainder(run * stride + job["family"], runs)


@routine
def _remainder(number: int, divisor: int) -> int:
    """Of a number below 2**50. A division of integers would take several times as long."""
    return number - divisor * math.floor((number + 0.5) / divisor)


@kernel
def first_end(running: Records, pool: int, now: float) -> float:
    """The earliest median end among the running jobs that draw on the pool in this row of the peaks."""
    end = math.inf
    for job in running:
        for k in range(MAX_POOLS if job["count"] else 0):
            if job["pools"][k] == pool:
                runtime = _runtime_at(job, hazard_of(job, max(now - job["since"], 0.0)) + math.log(2))
                end = min(end, max(job["since"] + runtime, now))
    return end


@routine
def _quantile(job: Any, level: float) -> float:
    return _runtime_at(job, -math.log(1 - level))


@routine
def _runtime_at(job: Any, hazard: float) -> float:
    logs = job["runtimes"]
    log = logs[0] + TAIL * max(hazard - _HAZARDS[-1], 0.0)
    for k in range(len(_GAPS)):  # with no branch, since which stretch it falls in is random
        log += (logs[k + 1] - logs[k]) * min(max((hazard - _HAZARDS[k]) / _GAPS[k], 0.0), 1.0)
    return float(min(max(math.exp(log) - _FLOOR, 1.0), job["limit"]))
