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
from predictors.state.columns import match_columns
from predictors.targets import Target

WINDOW = 500
"""The means forget like a window of this many outcomes."""
RANK_EVERY = 16
SCHEDULER, PAIRED = "scheduler", "paired"
"""The scheduler's own estimate of a start, and erelong's on just the questions that the scheduler answered too."""

_LEVELS = Quantiles.__struct_fields__
_COVERED = len(_LEVELS)


class Accuracy(Struct):
    """Discounted errors of the engine, the members and the baselines; coverage; and drift.

    `means` has each level's coverage, the engine's error, and then the error of each of `predictors`.
    """

    predictors: tuple[str, ...] = ()
    means: Floats = field(default_factory=lambda: np.full(_COVERED + 1, math.nan))
    ranking: list[str] = []
    scored: int = 0
    compared: int = 0
    drifts: int = 0
    last_drift_at: float | None = None
    detector: DriftDetector = field(default_factory=DriftDetector)

    def set_members(self, members: tuple[str, ...]) -> None:
        """Track these members. A new one has no error yet, and ranks last."""
        predictors = tuple(dict.fromkeys(("limit", BASELINE, *members)))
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
        others = [score.baselines.get(name, score.members.get(name, math.nan)) for name in self.predictors]
        values = np.array((*astuple(score.forecast), score.forecast.p50, *others), float)
        _discount(self.means, values, float(score.actual), float(target.floor), 1 / min(self.scored, WINDOW))
        if self.scored % RANK_EVERY == 0:
            errors = self._errors()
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

    def _errors(self) -> dict[str, float]:
        errors = zip(("erelong", *self.predictors), self.means[_COVERED:].tolist(), strict=True)
        return {name: error for name, error in errors if not math.isnan(error)}

    def status(self) -> TargetStatus:
        return TargetStatus(
            scored=self.scored,
            compared=self.compared,
            log_error=self._errors(),
            coverage=dict(zip(_LEVELS, self.means.tolist(), strict=False)) if self.scored else {},
            drifts=self.drifts,
            last_drift_at=self.last_drift_at,
        )


@kernel
def _discount(means: Floats, values: Floats, actual: float, floor: float, rate: float) -> None:
    for k in range(len(values)):
        if not math.isnan(values[k]):
            new = 1.0 * (actual <= values[k]) if k < _COVERED else abs(math.log((values[k] + floor) / (actual + floor)))
            means[k] = new if math.isnan(means[k]) else means[k] + rate * (new - means[k])
