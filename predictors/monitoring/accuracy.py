"""How one target's forecasts have done lately."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct, field
from msgspec.structs import astuple

from erelong_protocol.records import Quantiles, Score
from erelong_protocol.settings import BASE_MEMBERS
from erelong_protocol.status import TargetStatus
from predictors.kernel import kernel
from predictors.members.ensemble import BASELINE
from predictors.monitoring.drift import DriftDetector
from predictors.state.arrays import Floats
from predictors.state.codec import Number
from predictors.state.columns import match_columns
from predictors.targets import Target

WINDOW = 500
"""The means forget like a window of this many outcomes."""
BATCH = 16
"""The means are brought up to date, and the members ranked, after so many outcomes."""
SCHEDULER, PAIRED = "scheduler", "paired"
"""The scheduler's own estimate of a start, and erelong's on just the questions that the scheduler answered too."""

_LEVELS = Quantiles.__struct_fields__
_COVERED, _MEDIAN = len(_LEVELS), _LEVELS.index("p50")


class Accuracy(Struct):
    """Discounted errors of the engine, the members and the baselines; coverage; and drift.

    `means` has each level's coverage, the engine's error, and then the error of each of `predictors`. `batch` has
    the scores that have yet to count: the floor, the outcome, the range, and what each of `predictors` said.
    """

    predictors: tuple[str, ...] = ()
    means: Floats = field(default_factory=lambda: np.full(_COVERED + 1, math.nan))
    ranking: list[str] = []
    batch: list[tuple[Number | None, ...]] = []
    scored: int = 0
    compared: int = 0
    drifts: int = 0
    last_drift_at: float | None = None
    detector: DriftDetector = field(default_factory=DriftDetector)

    def set_members(self, members: tuple[str, ...]) -> None:
        """Track these members. A new one has no error yet, and ranks last."""
        if (predictors := tuple(dict.fromkeys(("limit", BASELINE, *members)))) != self.predictors:
            self.means, self.batch = self._current(), []
        errors = match_columns(self.means[_COVERED + 1 :], self.predictors, predictors)
        self.predictors, self.means = predictors, np.append(self.means[: _COVERED + 1], errors)
        ranked = dict.fromkeys((*self.ranking, *BASE_MEMBERS))
        self.ranking = [name for name in ranked if name in BASE_MEMBERS and name in members]

    def best_of(self, members: dict[str, float]) -> float | None:
        """The prediction of the base member with the lowest discounted error."""
        for name in self.ranking:
            if name in members:
                return members[name]
        return None

    def discount(self, target: Target, score: Score) -> None:
        self.scored += 1
        given = map((score.members | score.baselines).get, self.predictors)
        self.batch.append((target.floor, score.actual, *astuple(score.forecast), *given))
        if self.scored % BATCH == 0:
            self.means, self.batch = self._current(), []
            errors = self._errors(self.means)
            self.ranking.sort(key=lambda name: errors.get(name, math.inf))

    def compare(self, own: float, scheduler: float) -> None:
        """Take in two errors on one question. Few questions may have both, so these means keep their own count."""
        self.compared += 1
        for name, error in ((PAIRED, own), (SCHEDULER, scheduler)):
            k = _COVERED + 1 + self.predictors.index(name)
            mean = self.means[k] if self.compared > 1 else error
            self.means[k] = mean + (error - mean) / min(self.compared, WINDOW)

    def add(self, target: Target, score: Score, now: float) -> bool:
        """Take in a score, and say whether it shows drift."""
        self.discount(target, score)
        if not self.detector.update(score.log_error):
            return False
        self.drifts += 1
        self.last_drift_at = now
        return True

    def _current(self) -> Floats:
        means = self.means.copy()
        if self.batch:
            _discount(means, np.array(self.batch, float), self.scored - len(self.batch))
        return means

    def _errors(self, means: Floats) -> dict[str, float]:
        errors = zip(("erelong", *self.predictors), means[_COVERED:].tolist(), strict=True)
        return {name: error for name, error in errors if not math.isnan(error)}

    def status(self) -> TargetStatus:
        means = self._current()
        return TargetStatus(
            scored=self.scored,
            compared=self.compared,
            log_error=self._errors(means),
            coverage=dict(zip(_LEVELS, means.tolist(), strict=False)) if self.scored else {},
            drifts=self.drifts,
            last_drift_at=self.last_drift_at,
        )


@kernel
def _discount(means: Floats, batch: Floats, before: int) -> None:
    for number in range(len(batch)):
        floor, actual, values = batch[number, 0], batch[number, 1], batch[number, 2:]
        for k in range(len(means)):
            if k < _COVERED:
                new = 1.0 * (actual <= values[k])
            else:
                new = abs(math.log((values[_MEDIAN if k == _COVERED else k - 1] + floor) / (actual + floor)))
            if not math.isnan(new):
                means[k] = (
                    new if math.isnan(means[k]) else means[k] + (new - means[k]) / min(before + number + 1, WINDOW)
                )
