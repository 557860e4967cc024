"""The distribution of one target. Quantiles, wait classes, probabilities and remaining time are all read from it."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from erelong_protocol.records import Quantiles
from predictors.kernel import kernel, routine
from predictors.state.arrays import Floats
from predictors.targets import LARGEST, Target

LEVELS = np.array([1, 5, 12, 25, 50, 75, *range(100, 901, 50), 875, 925, 950, 965, 975, 983, 990, 996, 999]) / 1000
LEVELS.sort()
PUBLISHED = np.searchsorted(LEVELS, [0.1, 0.5, 0.9, 0.95, 0.99])
P10, MEDIAN, P90, _, P99 = PUBLISHED.tolist()
LOGITS = np.log(LEVELS / (1 - LEVELS))
"""The quantiles of a standard logistic distribution."""

TAIL = 0.5
"""Past the last level, the survival probability falls by a factor of e for each step of this size in the log."""

NO_CEILING = sys.float_info.max
"""Not infinity, which JSON can't hold."""

_HAZARDS = -np.log1p(-LEVELS)
_SHARES = np.diff([0, *(LEVELS[1:] + LEVELS[:-1]) / 2, 1])


class Distribution(Struct, frozen=True, array_like=True, gc=False):
    """A target's quantiles at `LEVELS`, on its log scale. `ceiling` is a log value that it is not expected to pass.

    Between levels, and beyond the last, the cumulative hazard is linear. That makes "given that it has lasted
    this long" a plain shift.
    """

    target: Target
    logs: Floats
    ceiling: float = NO_CEILING

    def at(self, level: int) -> float:
        """The quantile at one index of `LEVELS`."""
        return self.target.value(self.logs.item(level))

    def quantiles(self, offset: float = 0) -> Quantiles:
        """The published range, moved by `offset` but never below zero."""
        parts = self.target.parts
        counts = _counts(self.logs, float(self.target.floor), float(offset), parts)
        return Quantiles(*counts) if parts == 1 else Quantiles(*[count / parts for count in counts])

    def exceeded_with(self, risk: float) -> float:
        """The value that is exceeded with this probability, from 0.001 to 0.999."""
        return self.target.value(float(np.interp(-math.log(risk), _HAZARDS, self.logs)))

    def mean(self) -> float:
        return self.target.value(math.log(_SHARES @ np.exp(self.logs)))

    def probability_below(self, value: float) -> float:
        return 0.0 if value <= 0 else _probability_below(self.logs, self.target.log(value))

    def less(self, value: float) -> Distribution:
        """The distribution of the outcome less `value`, which may be negative, and never below zero."""
        return Distribution(self.target, np.log(np.maximum(np.exp(self.logs) - value, self.target.floor)))

    def beyond(self, value: float) -> Distribution:
        """The distribution given that the outcome is at least `value`."""
        if value <= 0:
            return self
        log, logs = self.target.log(value), np.empty_like(self.logs)
        return Distribution(self.target, logs, _beyond(self.logs, log, self.ceiling, logs))


@routine
def insert_sorted(values: NDArray[Any], count: int, value: float) -> None:
    """Add a value to the first so many, which are in order. A general sort would take seconds to compile."""
    while count and values[count - 1] > value:
        values[count] = values[count - 1]
        count -= 1
    values[count] = value


@routine
def count_at(log: float, floor: float, offset: float, parts: int) -> int:
    """A quantile as it is published, in so many `parts` of a unit."""
    return round(min(max((max(math.exp(log) - floor, 0.0) + offset) * parts, 0.0), LARGEST))


@kernel
def _counts(logs: Floats, floor: float, offset: float, parts: int) -> tuple[int, int, int, int, int]:
    values = np.empty(5, np.int64)
    for k in range(5):
        values[k] = count_at(logs[PUBLISHED[k]], floor, offset, parts)
    return values[0], values[1], values[2], values[3], values[4]


@kernel
def _probability_below(logs: Floats, log: float) -> float:
    return -math.expm1(-hazard_at(logs, log))


@routine
def hazard_at(logs: Floats, log: float) -> float:
    if log <= logs[0]:
        return float(_HAZARDS[0] * math.exp(log - logs[0]))
    for k in range(1, len(logs)):
        if log <= logs[k]:
            share = (log - logs[k - 1]) / (logs[k] - logs[k - 1])
            return float(_HAZARDS[k - 1] + share * (_HAZARDS[k] - _HAZARDS[k - 1]))
    return float(_HAZARDS[-1] + (log - logs[-1]) / TAIL)


@kernel
def _beyond(logs: Floats, log: float, ceiling: float, out: Floats) -> float:
    return write_beyond(logs, log, ceiling, out)


@routine
def write_beyond(logs: Floats, log: float, ceiling: float, out: Floats) -> float:
    """The log quantiles given that the outcome is at least `log`. Returns their ceiling, which it may have passed."""
    spent, k, ceiling = hazard_at(logs, log), 1, ceiling if log < ceiling else NO_CEILING
    for level in range(len(logs)):
        hazard = spent + _HAZARDS[level]
        while k < len(logs) and _HAZARDS[k] < hazard:
            k += 1
        if k == len(logs):
            found = logs[-1] + TAIL * (hazard - _HAZARDS[-1])
        else:
            share = (hazard - _HAZARDS[k - 1]) / (_HAZARDS[k] - _HAZARDS[k - 1])
            found = logs[k - 1] + share * (logs[k] - logs[k - 1])
        out[level] = min(max(found, log), ceiling)
    return ceiling
