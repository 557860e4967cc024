"""The inputs that a target's models get from earlier forecasts for the same job."""

from __future__ import annotations

import math

from predictors.distribution import MEDIAN, P10, P90
from predictors.features.extractor import COLUMN
from predictors.kernel import routine
from predictors.state.arrays import Floats
from predictors.targets import RUNTIME

AS_GIVEN, FOR_WAIT, FOR_RESPONSE, FOR_REMAINING = range(4)

_FLOOR = RUNTIME.floor
_CPUS, _LIMIT = COLUMN["request.cpus"], COLUMN["request.limit"]
_WAITING, _RUNNING, _FREE = (COLUMN[f"queue.user.{name}_cpus"] for name in ("waiting", "running", "free"))


@routine
def derive(way: int, features: Floats, earlier: Floats, out: Floats) -> None:
    """`earlier` has the log quantiles of the runtime, and then those of the wait, or of what is left of it.

    With `AS_GIVEN`, its first row has the inputs themselves.
    """
    if way == AS_GIVEN:
        for k in range(len(out)):
            out[k] = earlier[0, k]
    elif way == FOR_RESPONSE:
        _write_sums(features, earlier[0], earlier[1], out)
    else:
        _write_turns(features, earlier[0], out[3 if way == FOR_REMAINING else 0 :])
    if way == FOR_REMAINING:
        out[0], out[1], out[2] = earlier[1, MEDIAN], earlier[1, P10], earlier[1, P90]


@routine
def _range(logs: Floats) -> tuple[float, float, float]:
    return math.exp(logs[P10]) - _FLOOR, math.exp(logs[MEDIAN]) - _FLOOR, math.exp(logs[P90]) - _FLOOR


@routine
def _write_turns(features: Floats, runtimes: Floats, out: Floats) -> None:
    """When this job's turn would come if the user's waiting jobs ran as long as it, on the user's usual CPUs."""
    cpus = math.expm1(features[_CPUS]) if features[_CPUS] > 0 else 1.0
    waiting, running = math.expm1(features[_WAITING]), math.expm1(features[_RUNNING])
    share = max(running + math.expm1(features[_FREE]), cpus)
    r10, r50, r90 = _range(runtimes)
    mean = 0.3 * r10 + 0.4 * r50 + 0.3 * r90
    ahead = max(waiting + running / 2 + cpus - share / 2, 0.0)
    turns = waiting * r50 / share, ahead * mean / share, waiting * r90 / share, waiting * mean / max(running, cpus)
    for k, seconds in enumerate((r10, r50, r90, *turns)):
        out[k] = math.log(max(seconds, 0.0) + _FLOOR)


@routine
def _write_sums(features: Floats, runtimes: Floats, waits: Floats, out: Floats) -> None:
    r10, r50, r90 = _range(runtimes)
    w10, w50, w90 = _range(waits)
    limit = math.exp(float(features[_LIMIT])) - _FLOOR
    sums = (r50 + w50, r10 + w10, r90 + w90, r90 + w10, r50 + w90, r10 + w50, r90 + w50, limit + w10)
    for k, seconds in enumerate((*sums, r10, r50, r90, w10, w50, w90)):
        out[k] = math.log(seconds + _FLOOR)
