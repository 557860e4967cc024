"""The measures of accuracy, over one target's scored jobs. docs/accuracy.md defines each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from predictors.targets import WAIT_CLASS_EDGES, Target

Column = NDArray[np.float64]
Indices = NDArray[np.intp]

LEVELS = {"p10": 0.1, "p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99}
PINBALL_LEVELS = (0.1, 0.5, 0.9)
MIN_JOBS = 500
"""With fewer scored jobs, the figures are given but nothing is concluded from them."""
SITE_BASELINES = ("limit", "scheduler")
"""What a site has without erelong: its users' requests, and a stand-in for its scheduler's estimates."""
CLASSES = len(WAIT_CLASS_EDGES) + 1


@dataclass(frozen=True)
class Figures:
    """One predictor's errors on one target. `answered` is the share of jobs for which it made a prediction."""

    log_error: float
    vs_last2: float | None
    mean_absolute_error: float
    within_20_percent: float
    answered: float


@dataclass(frozen=True)
class Sheet:
    """One target's scored jobs as columns, in order of submission.

    `later` marks the later half of all jobs that ran. `quantiles` are erelong's, at `LEVELS`, and `recent_quantiles`
    those of the user's recent outcomes, at `PINBALL_LEVELS`. `predictions` are point forecasts, by predictor.
    Every predictor is scored on the same jobs: last-2 fills in where one made no prediction.
    """

    target: Target
    submitted: Column
    later: NDArray[np.bool_]
    partition: Column
    cpus: Column
    gpus: Column
    in_array: Column
    actual: Column
    quantiles: Column
    recent_quantiles: Column
    predictions: dict[str, Column]

    def __len__(self) -> int:
        return len(self.actual)

    def part(self, rows: slice | NDArray[np.bool_] | Indices | list[int]) -> Sheet:
        """The jobs picked by a mask, a slice or a list of rows."""
        columns = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return Sheet(self.target, predictions={name: one[rows] for name, one in self.predictions.items()}, **columns)

    def later_half(self) -> Sheet:
        """The jobs after the models' warm-up. The published figures are for these."""
        return self.part(self.later)

    def answered_by(self, name: str) -> Sheet:
        return self.part(~np.isnan(self.predictions[name]) if name in self.predictions else slice(0))

    def error_against(self, name: str) -> float | None:
        """erelong's log error over that of another predictor, on the jobs for which that made a prediction."""
        both = self.answered_by(name)
        theirs = float(both.errors(name).sum()) if both else 0
        return float(both.errors("erelong").sum()) / theirs if theirs else None

    def points(self, name: str) -> Column:
        return np.where(np.isnan(self.predictions[name]), self.predictions["last2"], self.predictions[name])

    def errors(self, name: str) -> Column:
        return np.abs(np.log((self.points(name) + self.target.floor) / (self.actual + self.target.floor)))

    def within(self, name: str, share: float) -> float:
        """The share of jobs whose forecast was off by no more than this share of the outcome."""
        return float((np.abs(self.points(name) - self.actual) <= share * self.actual).mean())

    def figures(self, name: str) -> Figures:
        error, baseline = float(self.errors(name).mean()), float(self.errors("last2").mean())
        return Figures(
            log_error=error,
            vs_last2=error / baseline if baseline else None,
            mean_absolute_error=float(np.abs(self.points(name) - self.actual).mean()),
            within_20_percent=self.within(name, 0.2),
            answered=float(1 - np.isnan(self.predictions[name]).mean()),
        )

    def quantile(self, name: str) -> Column:
        return self.quantiles[:, list(LEVELS).index(name)]

    def coverage(self) -> dict[str, float]:
        """For each published quantile, the share of outcomes at or under it."""
        return {name: float((self.actual <= self.quantile(name)).mean()) for name in LEVELS}

    def below_p10(self) -> float:
        """The share of outcomes strictly under p10. One that equals it, as a wait of zero may, is within its range."""
        return float(self.misses("p10").mean())

    def misses(self, name: str) -> NDArray[np.bool_]:
        """Which outcomes lie beyond a quantile: under p10, or over any other."""
        return self.actual < self.quantile(name) if name == "p10" else self.actual > self.quantile(name)

    def worst_tenth(self, name: str) -> float | None:
        """The highest share of `misses` in ten runs of consecutive jobs, or `None` with too few jobs."""
        if len(self) < MIN_JOBS:
            return None
        return max(float(run.mean()) for run in np.array_split(self.misses(name), 10))

    def pinball_vs_recent(self) -> float | None:
        """erelong's pinball loss on the log scale, over that of the quantiles of the user's recent outcomes."""
        levels, floor = np.array(PINBALL_LEVELS), self.target.floor

        def loss(quantiles: Column) -> float:
            excess = np.log((self.actual[:, None] + floor) / (quantiles + floor))
            return float((excess * (levels - (excess < 0))).mean())

        baseline = loss(self.recent_quantiles)
        return loss(self.quantiles[:, : len(levels)]) / baseline if baseline else None


@dataclass(frozen=True)
class WaitClasses:
    """Each job's true wait class, the class of last-2's forecast, and erelong's probability for each class."""

    actual: Indices
    last2: Indices
    probabilities: Column

    @property
    def likeliest(self) -> Indices:
        return np.asarray(self.probabilities.argmax(axis=1))

    def confusion(self, picked: Indices) -> Indices:
        """Counts of jobs, with a row for each true class and a column for each picked one."""
        return np.bincount(self.actual * CLASSES + picked, minlength=CLASSES**2).reshape(CLASSES, CLASSES)

    def mean_recall(self, picked: Indices) -> float:
        return _mean_recall(self.actual, picked)

    def balanced_accuracy(self) -> float | None:
        """The mean recall on the last tenth of the jobs, or `None` with too few jobs.

        The likeliest class favours common classes. So each probability is first divided by its class's frequency,
        which is taken from the first 80% of the jobs so that the scored ones have no part in it.
        """
        jobs = len(self.actual)
        if jobs < MIN_JOBS:
            return None
        frequencies = 1 + np.bincount(self.actual[: jobs * 8 // 10], minlength=CLASSES)
        last = slice(jobs - jobs // 10, None)
        return _mean_recall(self.actual[last], (self.probabilities[last] / frequencies).argmax(axis=1))


def _mean_recall(actual: Indices, picked: Indices) -> float:
    """The share of each class's jobs that were put in it, averaged over the classes that occur."""
    return float(np.mean([(picked[actual == k] == k).mean() for k in np.unique(actual)]))
