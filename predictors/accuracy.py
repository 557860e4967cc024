"""How one target's forecasts have done lately."""

from __future__ import annotations

from math import log

from msgspec.structs import astuple

from predictors.drift import DriftWatch
from predictors.plain import Plain
from predictors.records import Quantiles, Score, TargetStatus
from predictors.targets import Target

MEMORY = 500
"""The means forget at the pace of a window of this many outcomes."""

_LEVELS = Quantiles.__struct_fields__


class Accuracy:
    """Discounted errors of the engine, the members and the baselines; coverage; and drift."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._scored = 0
        self._errors: dict[str, float] = {}
        self._coverage = [0.0] * len(_LEVELS)
        self._drifts = 0
        self._last_drift_at: float | None = None
        self._watch = DriftWatch()

    def best_of(self, values: dict[str, float]) -> float:
        """The value of whichever predictor has the lowest discounted error."""
        return min([(self._errors.get(name, 0.0), value) for name, value in values.items()])[1]

    def add(self, score: Score, now: float) -> bool:
        """Take in a score, and say whether it shows drift."""
        self._scored += 1
        rate, actual, errors, floor = 1 / min(self._scored, MEMORY), score.actual, self._errors, self._target.floor
        for name, value in {"erelong": score.forecast.p50, **score.members, **score.baselines}.items():
            error = abs(log((value + floor) / (actual + floor)))
            errors[name] = error + (1 - rate) * (errors.get(name, error) - error)
        pairs = zip(self._coverage, astuple(score.forecast), strict=True)
        self._coverage = [share + rate * ((actual <= bound) - share) for share, bound in pairs]
        if not self._watch.update(score.log_error):
            return False
        self._drifts += 1
        self._last_drift_at = now
        return True

    def status(self) -> TargetStatus:
        return TargetStatus(
            scored=self._scored,
            log_error=dict(self._errors),
            coverage=dict(zip(_LEVELS, self._coverage, strict=True)) if self._scored else {},
            drifts=self._drifts,
            last_drift_at=self._last_drift_at,
        )

    def snapshot(self) -> Plain:
        return {
            "scored": self._scored,
            "errors": dict(self._errors),
            "coverage": list(self._coverage),
            "drifts": self._drifts,
            "last_drift_at": self._last_drift_at,
            "watch": self._watch.snapshot(),
        }

    def restore(self, data: Plain) -> None:
        self._scored, self._errors, self._coverage = data["scored"], dict(data["errors"]), list(data["coverage"])
        self._drifts, self._last_drift_at = data["drifts"], data["last_drift_at"]
        self._watch.restore(data["watch"])
