"""How each family's runtime and memory grow with its jobs' input, as a power law."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from msgspec import Struct, field

from erelong_protocol.families import SEPARATOR, text_of
from erelong_protocol.records import Job
from predictors.state.table import Table, key_of
from predictors.targets import Target

CAPACITY, MAX_SIZES, MEMORY_JOBS, MIN_JOBS = 20_000, 4, 50, 3
MAX_EXPONENT = 2.0

_IS_SIZE = re.compile(r"input|(size|bytes)$", re.I).search
_SMALL_SHARE = 1 / 60
"""Of a target's floor. A law is fitted nearer to zero than errors are judged, where it is still straight."""
_MIN_VARIANCE = 0.01


class InputSizes(Struct):
    """For each family, size and target: the count, the means of both logs, and their variances and covariance."""

    table: Table = field(default_factory=lambda: Table(6))

    def estimate(self, job: Job, family: str, target: Target) -> float:
        """The log outcome by the size that has explained the family's best, or NaN."""
        best = math.inf, math.nan
        for key, size in _sizes(job, family, target):
            count, x, y, xx, xy, yy = self.table.cells[self.table.find(key)].tolist()
            if count >= MIN_JOBS:
                exponent = min(max(xy / (xx + _MIN_VARIANCE), 0), MAX_EXPONENT)
                best = min(best, (yy - 2 * exponent * xy + exponent**2 * xx, y + exponent * (size - x)))
        return target.log(max(math.exp(best[1]) - _SMALL_SHARE * target.floor, 0)) if best[0] < math.inf else math.nan

    def learn(self, job: Job, family: str, target: Target, actual: float) -> None:
        log = math.log(actual + _SMALL_SHARE * target.floor)
        for key, size in _sizes(job, family, target):
            index = self.table.claim(key, CAPACITY)
            count, x, y, xx, xy, yy = self.table.cells[index].tolist()
            rate, dx, dy = 1 / min(count + 1, MEMORY_JOBS), size - x, log - y
            moments = ((1 - rate) * (old + rate * new) for old, new in ((xx, dx * dx), (xy, dx * dy), (yy, dy * dy)))
            self.table.cells[index] = count + 1, x + rate * dx, y + rate * dy, *moments


def _sizes(job: Job, family: str, target: Target) -> Iterator[tuple[int, float]]:
    """The keys and logs of a job's numeric attributes that are named like the size of an input."""
    numbers = [(name, value) for name, value in job.attributes.items() if isinstance(value, int | float) and value > 0]
    for name, value in sorted(pair for pair in numbers if _IS_SIZE(pair[0]))[:MAX_SIZES]:
        yield key_of(SEPARATOR.join((target.short, text_of(name), family))), math.log(value)
