"""What the jobs of a batch that have ended say of the others' runtimes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec import Struct, field

from predictors.targets import RUNTIME

MEMORY = 200
"""About so many of the latest runtimes count."""
MIN_TREND = 4.0
"""A smaller slope, in standard errors, may be chance."""
MAX_ERROR = 1.5
"""The widest log spread of an estimate."""

Running = Sequence[tuple[int, float]]
"""The batch's jobs that still run: so many, at each age."""


class Trend(Struct):
    """A line through the runtimes, by the order in which they ended: the means, variances and covariance of the two."""

    place: float = 0.0
    seconds: float = 0.0
    place_variance: float = 0.0
    variance: float = 0.0
    covariance: float = 0.0

    def add(self, place: int, seconds: float, rate: float) -> None:
        later, longer = place - self.place, seconds - self.seconds
        self.place, self.seconds = self.place + rate * later, self.seconds + rate * longer
        self.place_variance = (1 - rate) * (self.place_variance + rate * later * later)
        self.variance = (1 - rate) * (self.variance + rate * longer * longer)
        self.covariance = (1 - rate) * (self.covariance + rate * later * longer)

    def log_growth(self, place: float, count: int) -> float:
        """From the mean of `count` runtimes to the line's at `place`. It is 0 unless the slope is clear."""
        slope = self.covariance / self.place_variance if self.covariance else 0.0
        explained = slope * self.covariance
        noise = MIN_TREND**2 * (self.variance - explained) / count
        if explained <= max(noise, 0):
            return 0.0
        return math.log(max(1 + (1 - noise / explained) * slope * (place - self.place) / (self.seconds + 1), 0.25))


class Siblings(Struct):
    """`mean` and `squares` are of the log runtimes. A `prior` is how many jobs the batch's forecast counts as."""

    ended: int = 0
    mean: float = 0.0
    squares: float = 0.0
    trend: Trend = field(default_factory=Trend)

    @property
    def count(self) -> int:
        return min(self.ended, MEMORY)

    @property
    def spread(self) -> float:
        return math.sqrt((self.squares + 0.05) / (self.count + 1))

    @property
    def _due(self) -> float:
        """The runtime that nearly all of them stayed within."""
        return RUNTIME.value(self.mean + 2 * self.spread)

    @property
    def straggler_age(self) -> float:
        """The age past which a job is no longer like those that have ended. The slowest of many takes longer anyway."""
        spreads = 1 + math.sqrt(2 * math.log(self.ended + 1))
        return RUNTIME.value(self.mean + spreads * self.spread) if self.ended else math.inf

    @property
    def has_doubled(self) -> bool:
        """Whether 1, 2, 4, 8 and so on have ended."""
        return self.ended.bit_count() == 1

    def add(self, runtime: float) -> None:
        self.ended += 1
        log, count = RUNTIME.log(runtime), self.count
        error = log - self.mean
        self.mean += error / count
        self.squares = self.squares * (1 - (count == MEMORY) / MEMORY) + error * (log - self.mean)
        self.trend.add(self.ended, runtime, 1 / count)

    def weight(self, running: Running, prior: float) -> float:
        """How far they replace the forecast. Short jobs end first, so it is less while others run on."""
        return self.ended / (self.ended + prior + 3 * self.outlived_by(running))

    def outlived_by(self, running: Running) -> int:
        due = self._due
        return sum(jobs for jobs, age in running if age > due)

    def mean_seconds(self, running: Running, waiting: int, forecast: float, prior: float) -> tuple[float, float]:
        """The mean runtime of the jobs that are `waiting`, and the log spread of that estimate."""
        if not self.ended:
            return _before_any_end(running, forecast)
        mean, chance = self._mean_of_started(running, forecast)
        gap, imputed = (math.log((mean + 1) / (other + 1)) for other in (forecast, self.trend.seconds))
        # Jobs that run on can only raise the mean, and a few that agree closely outweigh any forecast.
        weight = self.weight(running if gap < 0 else (), prior * min(self.spread**2 + 1 / self.count, 1))
        # In the first rounds the short jobs come first, which looks like a trend.
        has_trend = self.ended > 2 * sum(jobs for jobs, _ in running) + 10
        growth = self.trend.log_growth(self.ended + waiting / 2, self.count) if has_trend else 0.0
        error = math.hypot(chance, gap * math.sqrt(weight * (1 - weight)), growth / 2, min(imputed, abs(gap)) / 2)
        return max((forecast + 1) * math.exp(weight * gap + growth) - 1, 1.0), min(error, MAX_ERROR)

    def _mean_of_started(self, running: Running, forecast: float) -> tuple[float, float]:
        """The mean runtime of the jobs that have started, and its relative standard error.

        A running job has longer to go the more that runtimes vary. One that has outlived the others runs on until its
        `forecast`, or past that for as long as it is overdue. In the first round, those that have ended may be its few
        crashes, so any that has run as long keeps its forecast, and younger ones say nothing.
        """
        seconds, variance, due = self.trend.seconds, self.trend.variance, self._due
        if is_first_round := self.ended <= sum(jobs for jobs, _ in running):
            running = [(jobs, age) for jobs, age in running if age >= seconds]
        variation, still = min(self.spread, math.sqrt(variance) / (seconds + 1), 1), sum(jobs for jobs, _ in running)
        total, squares = self.ended * seconds, self.ended * (variance + seconds * seconds)
        for jobs, age in running:
            left = max(seconds - age, variation * max(age, seconds), min(age - due, abs(forecast - age)))
            runtime = max(age + left, forecast * is_first_round)
            total, squares = total + jobs * runtime, squares + jobs * runtime * runtime
        mean, square = total / (self.ended + still), squares / (self.ended + still)
        error = math.sqrt(max(square - mean * mean, 0) / (self.count + still)) / (mean + 1)
        return mean * math.exp(variation**2 / self.count), error  # a few runtimes seldom include the rare long ones


def _before_any_end(running: Running, forecast: float) -> tuple[float, float]:
    """As `mean_seconds`. Jobs that are overdue run on for as long again."""
    count, overdue = sum(jobs for jobs, _ in running), sum(jobs * max(age - forecast, 0) for jobs, age in running)
    gap = math.log(1 + 2 * overdue / max(count, 1) / (forecast + 1)) * count / (count + 1)
    return forecast * math.exp(gap), min(gap / 2, MAX_ERROR)
