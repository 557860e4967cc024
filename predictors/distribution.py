"""The one distribution type. Quantiles, wait classes, chances and remaining time are all read from it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from predictors.kernel import kernel
from predictors.plain import Floats
from predictors.records import Quantiles
from predictors.targets import LARGEST, Target

LEVELS = np.array(
    [0.001, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99, 0.999],
)
PUBLISHED = np.searchsorted(LEVELS, [0.1, 0.5, 0.9, 0.95, 0.99])
MEDIAN, P90 = PUBLISHED[1:3].tolist()

TAIL = 0.5
"""Past the last level, the chance of going on falls by a factor of e for each step of this size in the log."""

_HAZARDS = -np.log1p(-LEVELS)


class Distribution(NamedTuple):
    """A target's quantiles at `LEVELS`, on its log scale. `ceiling` is a log value that it is not expected to pass.

    Between levels, and beyond the last, the cumulative hazard is linear. That makes "given that it has lasted
    this long" a plain shift.
    """

    target: Target
    logs: Floats
    ceiling: float = math.inf

    def at(self, level: int) -> float:
        """The quantile at one index of `LEVELS`."""
        return self.target.value(self.logs.item(level))

    def quantiles(self, offset: float = 0) -> Quantiles:
        """The published range, moved by `offset` but never below zero."""
        parts = self.target.parts
        counts = _counts(self.logs, float(self.target.floor), float(offset), parts)
        return Quantiles(*counts) if parts == 1 else Quantiles(*[count / parts for count in counts])

    def chance_below(self, value: float) -> float:
        return 0.0 if value <= 0 else -math.expm1(-_hazard(self.logs, self.target.log(value)))

    def beyond(self, value: float) -> Distribution:
        """The distribution given that the outcome is at least `value`."""
        if value <= 0:
            return self
        log = self.target.log(value)
        ceiling = self.ceiling if log < self.ceiling else math.inf
        return Distribution(self.target, _beyond(self.logs, log, ceiling), ceiling)


@kernel
def _counts(logs: Floats, floor: float, offset: float, parts: int) -> tuple[int, int, int, int, int]:
    values = np.empty(5, np.int64)
    for k in range(5):
        value = max(math.exp(logs[PUBLISHED[k]]) - floor, 0.0) + offset
        values[k] = round(min(max(value * parts, 0.0), LARGEST))
    return values[0], values[1], values[2], values[3], values[4]


@kernel
def _hazard(logs: Floats, log: float) -> float:
    if log <= logs[0]:
        return float(_HAZARDS[0] * math.exp(log - logs[0]))
    for k in range(1, len(logs)):
        if log <= logs[k]:
            share = (log - logs[k - 1]) / (logs[k] - logs[k - 1])
            return float(_HAZARDS[k - 1] + share * (_HAZARDS[k] - _HAZARDS[k - 1]))
    return float(_HAZARDS[-1] + (log - logs[-1]) / TAIL)


@kernel
def _beyond(logs: Floats, log: float, ceiling: float) -> Floats:
    spent, out, k = _hazard(logs, log), np.empty(len(logs)), 1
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
    return out
