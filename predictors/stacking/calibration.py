"""Calibration of quantiles: adaptive conformal levels, and a learned ceiling."""

from __future__ import annotations

import math
from bisect import bisect

import numpy as np
from msgspec import Struct, field

from predictors.distribution import LEVELS, LOGITS, MEDIAN, P10, P90, PUBLISHED
from predictors.kernel import kernel
from predictors.state.arrays import Floats

MARGIN = 0.8
"""The share of its allowed misses that a quantile aims for.

Misses come in runs, since a burst of jobs is forecast before any of them reports. A p90 that missed one job
in ten on average would fall well short for weeks at a time.
"""
LOWER_MARGIN = 0.9
"""The same for p10. An early outcome does less harm than a late one."""
RATE = 0.004
YOUNG = 10
MAX_SHIFT = 3.0
BURST_SIZES = (8, 64)
"""Jobs are calibrated in groups, by how many jobs their user has queued or just submitted."""

_HALF_A_SECOND = 0.008
"""On the log scale, for the shortest times. Less than that is lost in rounding."""


class Conformal(Struct):
    """Asks the network for levels further out while its quantiles miss too often, and for its own otherwise.

    Each miss of a quantile as it was issued moves that level out, in log odds, and each hit moves it a little back.
    From Gibbs and Candès, "Adaptive conformal inference under distribution shift".
    """

    levels: Floats = field(default_factory=LEVELS.copy)
    shifts: Floats = field(default_factory=lambda: np.zeros(len(PUBLISHED)))
    count: int = 0

    def learn(self, issued: Floats, log: float) -> None:
        self.count += 1
        _adapt(self.shifts, self.levels, issued, log, max(RATE, 1 / (self.count + 10)))


class Calibration(Struct):
    """Conformal levels for each burst size. They correct for the site's bursts, so they outlive a network's refit."""

    groups: list[Conformal] = []

    def __post_init__(self) -> None:
        if len(self.groups) != len(BURST_SIZES) + 1:
            self.groups = [Conformal() for _ in range(len(BURST_SIZES) + 1)]

    @property
    def levels(self) -> tuple[Floats, ...]:
        """By group. They change in place."""
        return tuple(group.levels for group in self.groups)

    def learn(self, burst_size: float, issued: Floats, log: float) -> None:
        self.groups[bisect(BURST_SIZES, burst_size)].learn(issued, log)

    def hasten(self) -> None:
        """After a drift, adapt as quickly as when young."""
        for group in self.groups:
            group.count = min(group.count, YOUNG)


@kernel
def _adapt(shifts: Floats, levels: Floats, issued: Floats, log: float, rate: float) -> None:
    """Move the shifts of the published levels but the median. The levels in between follow them."""
    allowed, missed = LOWER_MARGIN * LEVELS[P10], log < issued[P10] - _HALF_A_SECOND
    shifts[0] = min(max(shifts[0] + rate * (missed - allowed) / math.sqrt(allowed), 0.0), MAX_SHIFT)
    for j in range(MEDIAN):
        levels[j] = 1 / (1 + math.exp(shifts[0] * min(LOGITS[j] / LOGITS[P10], 1.0) - LOGITS[j]))
    for k in range(2, len(PUBLISHED)):
        below, at = PUBLISHED[k - 1], PUBLISHED[k]
        allowed, missed = MARGIN * (1 - LEVELS[at]), log > issued[at] + 1e-3
        shifts[k] = min(max(shifts[k] + rate * (missed - allowed) / math.sqrt(allowed), 0.0), MAX_SHIFT)
        for j in range(below + 1, at + 1 if k + 1 < len(PUBLISHED) else len(LEVELS)):
            share = min((LOGITS[j] - LOGITS[below]) / (LOGITS[at] - LOGITS[below]), 1.0)
            odds = LOGITS[j] + shifts[k - 1] + share * (shifts[k] - shifts[k - 1])
            levels[j] = max(1 / (1 + math.exp(-odds)), levels[j - 1])


class Overrun(Struct):
    """How far past their limits jobs get to run here. Sites differ: a grace period, or no enforcement at all.

    `seconds` has, for each of `LEVELS`, the most by which that quantile of a runtime may lie beyond the limit.
    """

    WINDOW = 2000
    MIN_GRACE = 60.0
    MAX_GRACE = 600.0
    """Up to this much is a grace period, which any job that times out may get, however few do."""
    SHARES = np.maximum((1 - LEVELS) / 2 - 0.003, 0.002)
    """The share of recent jobs that overran by more: under half a level's own misses, since overruns come in runs."""
    MIN_JOBS = 500
    """Most sites enforce limits, so until this many jobs have ended, the missing ones count as having kept theirs."""

    seconds: Floats = field(default_factory=lambda: np.full(len(LEVELS), Overrun.MIN_GRACE))
    overruns: list[float] = []
    count: int = 0

    def learn(self, overrun: float) -> None:
        self.overruns.append(float(overrun))
        del self.overruns[: -self.WINDOW]
        self.count += 1
        if overrun > self.seconds.item(P90) or self.count % 256 == 0:
            worst_first = np.sort(np.pad(self.overruns, (0, max(self.MIN_JOBS - len(self.overruns), 0))))[::-1]
            overruns = worst_first[(self.SHARES * len(worst_first)).astype(int)]
            grace = min(max(overruns[-1], self.MIN_GRACE), self.MAX_GRACE)
            self.seconds = np.maximum(overruns, grace, dtype=float)
