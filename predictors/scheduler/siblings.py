"""What the jobs of a batch that have ended say of the others' runtimes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec import Struct

from predictors.targets import RUNTIME

MEMORY = 200
"""About so many of the latest runtimes count."""

Running = Sequence[tuple[int, float]]
"""The batch's jobs that still run: so many, at each age."""


class Siblings(Struct):
    """`mean` and `squares` are of the log runtimes, and `seconds` is the mean of the runtimes themselves."""

    ended: int = 0
    mean: float = 0.0
    squares: float = 0.0
    seconds: float = 0.0

    @property
    def count(self) -> int:
        return min(self.ended, MEMORY)

    @property
    def spread(self) -> float:
        return math.sqrt((self.squares + 0.05) / (self.count + 1))

    def weight(self, running: Running, prior: float) -> float:
        """Beside a forecast that counts as `prior` jobs. Short jobs end first, so it is less while others run on."""
        return self.ended / (self.ended + prior + self.outlived_by(running, 0) + 2 * self.outlived_by(running, 2))

    def outlived_by(self, running: Running, spreads: float) -> int:
        """How many have run for as long as the usual one that ended, and so many spreads more."""
        seconds = RUNTIME.value(self.mean + spreads * self.spread)
        return sum(jobs for jobs, age in running if age >= seconds)

    def log_mean(self, running: Running, forecast: float, prior: float) -> tuple[float, float]:
        """The log of the batch's mean runtime, and a spread that is as wide as the log `forecast` disagrees."""
        if not self.ended:
            return forecast, 0.0
        count, total, share_left = self.ended, self.ended * self.seconds, min(self.spread, 1)
        for jobs, age in running:
            count, total = count + jobs, total + jobs * max(self.seconds, age + share_left * max(age, self.seconds))
        # A few runtimes seldom include the rare long ones.
        gap = RUNTIME.log(total / count * math.exp(min(self.spread**2 / self.count, 1))) - forecast
        weight = self.weight(running if gap < 0 else (), prior)  # jobs that run on can only raise it
        return forecast + weight * gap, abs(gap) * math.sqrt(weight * (1 - weight))

    def add(self, runtime: float) -> None:
        self.ended += 1
        log, count = RUNTIME.log(runtime), self.count
        error = log - self.mean
        self.mean += error / count
        self.squares = self.squares * (1 - (count == MEMORY) / MEMORY) + error * (log - self.mean)
        self.seconds += (runtime - self.seconds) / count
