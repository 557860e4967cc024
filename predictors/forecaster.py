"""The models of one engine: features, then members, then a distribution for each target."""

from __future__ import annotations

import math

import numpy as np
from msgspec.structs import replace

from predictors.accuracy import Accuracy
from predictors.assessment import Assessment, Estimate
from predictors.calibration import RecentErrors
from predictors.distribution import MEDIAN, Distribution
from predictors.features import COLUMN, Features
from predictors.members.base import Case
from predictors.members.grtp import Grtp
from predictors.panel import BASELINE, Panel
from predictors.plain import Plain
from predictors.records import Confidence, Insights, Job, Quantiles, Score
from predictors.settings import Settings
from predictors.targets import RESPONSE, RUNTIME, TARGETS, WAIT, Target

_FAMILY_COUNT = COLUMN["runtime.family.count"]


class Forecaster:
    def __init__(self, settings: Settings) -> None:
        self.features = Features()
        self.panel = Panel(settings)
        self.accuracy = {target: Accuracy(target) for target in TARGETS.values()}
        self._members = settings.members
        self._errors = {target: RecentErrors() for target in TARGETS.values()}
        self._targets: tuple[Target, ...] = (RUNTIME, WAIT, RESPONSE)

    def assess(self, job: Job, scopes: dict[str, str], now: float, *, queued: bool, keep: bool) -> Assessment:
        """What the models make of a job. Without `keep` it changes nothing."""
        features = self.features.describe(job, scopes, now)
        targets = self._targets if queued else tuple(t for t in self._targets if t not in (WAIT, RESPONSE))
        opinions, failed = self.panel.consult(Case(job, scopes, features), targets)
        if keep:
            self.panel.count(failed)
        estimates = {}
        for target, given in opinions.items():
            members = {name: round(given[name].value, target.digits) for name in self._members if name in given}
            centre = self.accuracy[target].best_of(members) if members else 600
            limit = job.time_limit_seconds if target is RUNTIME else None
            ceiling = target.log(limit + 60) if limit else math.inf
            logs = np.minimum(target.log(centre) + self._errors[target].offsets, ceiling)
            estimates[target] = Estimate(Distribution(target, logs, ceiling), given, members)
        stages = [opinion.confidence for opinion in opinions[RUNTIME].values() if opinion.confidence]
        confidence: Confidence = stages[0] if stages else "uncertain" if features[_FAMILY_COUNT] else "cold"
        return Assessment(features, estimates, confidence)

    def begin(self, assessment: Assessment, target: Target, time: float) -> None:
        """Note when a target's clock started."""

    def discard(self, assessment: Assessment) -> None:
        """Note that no more will be heard of an assessment."""

    def censor(self, assessment: Assessment, target: Target, least: float | None) -> None:
        """Note that a target's outcome will never be known."""

    def learn(
        self,
        job: Job,
        scopes: dict[str, str],
        assessment: Assessment | None,
        target: Target,
        actual: float,
        now: float,
        *,
        failed: bool = False,
    ) -> None:
        estimate = assessment.estimates.get(target) if assessment else None
        case = Case(job, scopes, assessment.features if assessment else None)
        self.panel.learn(case, target, actual, estimate.opinions if estimate else {})
        self.features.learn(job, scopes, target, actual, now, failed)
        if estimate:
            self._errors[target].learn(target.log(actual) - float(estimate.distribution.logs[MEDIAN]))
        if target not in self._targets:
            self._targets += (target,)

    def score(self, job: Job, estimate: Estimate, issued: Quantiles, actual: float, offset: float, now: float) -> Score:
        """Judge a range as it was issued. `offset` is the part of it that the models were not asked about."""
        target = estimate.distribution.target
        baselines = {}
        if target is RUNTIME and job.time_limit_seconds:
            baselines["limit"] = job.time_limit_seconds
        if last_two := estimate.opinions.get(BASELINE):
            baselines[BASELINE] = last_two.value + offset
        members = {name: value + offset for name, value in estimate.members.items()} if offset else estimate.members
        score = Score(
            actual=actual,
            forecast=issued,
            log_error=round(target.error(issued.p50, actual), 5),
            members=members,
            baselines=baselines,
        )
        return replace(score, drift=True) if self.accuracy[target].add(score, now) else score

    def insights(self) -> Insights:
        grtp = self.panel.members.get("grtp")
        return Insights(
            importance={},
            refits={},
            grtp_fields=list(grtp.fields) if isinstance(grtp, Grtp) else [],
            grtp_choices={t.name: c.choice for t, c in grtp.catalogues.items()} if isinstance(grtp, Grtp) else {},
        )

    def snapshot(self) -> Plain:
        return {
            "features": self.features.snapshot(),
            "panel": self.panel.snapshot(),
            "accuracy": {target.name: accuracy.snapshot() for target, accuracy in self.accuracy.items()},
            "errors": {target.name: errors.snapshot() for target, errors in self._errors.items()},
            "targets": [target.name for target in self._targets],
        }

    def restore(self, data: Plain) -> None:
        self.features.restore(data["features"])
        self.panel.restore(data["panel"])
        for name, target in TARGETS.items():
            self.accuracy[target].restore(data["accuracy"][name])
            self._errors[target].restore(data["errors"][name])
        self._targets = tuple(TARGETS[name] for name in data["targets"])
