"""Drift of outcomes: jobs run or wait unlike their forecasts, or their own past. It names the smallest group."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from erelong_protocol.families import SEPARATOR
from erelong_protocol.trends import Drift, DriftStatus
from predictors.distribution import MEDIAN, P10, P90
from predictors.monitoring.evidence import (
    ACCOUNT,
    CLUSTER,
    EXACT,
    FAMILY,
    PARTITION,
    SLACK,
    USER,
    Samples,
    scores_of,
    weigh,
)
from predictors.monitoring.recent_forecasts import MAX_PARTITIONS
from predictors.monitoring.repeats import Shift, shifts_of
from predictors.monitoring.samples import WHOLE, Group, Sample
from predictors.monitoring.wording import text_of_drift
from predictors.state.arrays import Floats, Indices
from predictors.targets import RUNTIME, WAIT, Target

THRESHOLDS = {RUNTIME: (5.5, 10.0), WAIT: (14.0, 14.0)}
"""The score that a group of several users must reach, and one user's. The log of the number of like groups is added.

Waits need more, since one event in a queue moves them all.
"""
REPEATS_THRESHOLD, REPEATS_SECONDS = 5.2, 2 * 3600
"""The same for a shift in repeated jobs, and how often one is looked for. The smaller a group, the more it needs."""
PER_USER = {CLUSTER: 2.0, PARTITION: 2.0, ACCOUNT: 4.0}
PER_BLOCK, BLOCK_SECONDS = 3.0, 3 * 3600
"""Jobs are not independent. So a wider group's score takes only so much from one user, and from one block of time."""
CAUTION, CAUTION_SECONDS = 0.5, 30 * 86400
"""An alert raises the thresholds of later ones by this share, which fades over that time. Some sites are restless."""
MIN_DRIFT_SECONDS, MAX_DRIFT_SECONDS = 3 * 86400, 14 * 86400
"""For this long a group that has drifted is not blamed again: at least, and if its ranges never hold."""
RECOVERY_SAMPLES, RECOVERY_SHARE = 20, 0.7
"""Ranges hold again once this share of so many later samples lie from p10 to p90. For one user, half as many do."""


class Finding(NamedTuple):
    """A new drift, with the `Scopes.keys` of each job that showed it clearly."""

    drift: Drift
    keys: Indices


class _Suspect(NamedTuple):
    """A group, and its `rows` since the change that fits it best. `score` is a share of its threshold.

    `support` is the whole evidence, less the allowance for other groups. A shift in repeated jobs has its `factor`.
    """

    group: Group
    rows: Samples
    evidence: Floats
    score: float
    support: float
    factor: float | None = None


class OutcomeDetector(Struct):
    """For one target. `blamed` are the latest drifts, and `counts` how many each partition has had, "" being all.

    `caution` is the share by which the alerts' thresholds were raised as of `scanned_at`. `shifts` has each partition's
    score for its repeated jobs as of then, and `is_shifted` says whether one was proven and not yet blamed.
    """

    sample: Sample = field(default_factory=Sample)
    blamed: list[tuple[Group, Drift]] = []
    counts: dict[str, int] = {}
    caution: float = 0.0
    scanned_at: float = 0.0
    shifts: dict[str, float] = {}
    is_shifted: bool = False

    def scan(self, target: Target, now: float, *, live: bool) -> Finding | None:
        """The drift that begins now, if one does."""
        self.caution *= math.exp(-max(now - self.scanned_at, 0) / CAUTION_SECONDS)
        compares = target is RUNTIME and now // REPEATS_SECONDS != self.scanned_at // REPEATS_SECONDS
        self.scanned_at = now
        self.sample.prune(now)
        weigh(self.sample.rows, now)
        self._mute()
        self.blamed = [(group, drift) for group, drift in self.blamed if _is_blamed(drift, now)]
        found = self._shifted(now) if compares else None
        if not (found or self.is_shifted):
            found = self._unlike_forecasts(target, now)
        return self._begin(found, target, now, live=live) if found else None

    def recover(self, now: float) -> list[Drift]:
        """The drifts whose groups' ranges hold again as of now."""
        recovered = []
        for place, (group, drift) in enumerate(self.blamed):
            if drift.recovered_at is None and self._holds(group, drift.time):
                recovered.append(replace(drift, recovered_at=now))
                self.blamed[place] = group, recovered[-1]
        return recovered

    def statuses(self, target: Target, now: float) -> list[DriftStatus]:
        """One for the whole cluster, and one for each of the busiest partitions and those that have drifted."""
        sample = self.sample
        scores, firsts = scores_of(sample.rows, len(sample.groups) + 1, float(now))
        sizes = np.bincount(sample.rows["groups"].ravel(), minlength=len(scores)).tolist()
        lasting = {
            drift.partition or "": drift
            for _, drift in self.blamed
            if drift.alerts and drift.recovered_at is None and _is_blamed(drift, now)
        }
        partitions = [group for group in sample.groups if group[0] == PARTITION]
        busiest = sorted(partitions, key=lambda group: -sizes[sample.number_of(group)])[:MAX_PARTITIONS]
        statuses = []
        for name in sorted({"", *(name for _, name in busiest), *lasting}):
            number, drift = sample.number_of((PARTITION, name) if name else WHOLE), lasting.get(name)
            score = self._suspect(target, number, scores, firsts).score if number else None
            status = DriftStatus(
                target=target.name,
                kind="outcome",
                partition=name or None,
                samples=sizes[number] if number else 0,
                score=1.0 if drift else score if score is None else round(max(score, self.shifts.get(name, 0)), 3),
                drifting=drift is not None and not drift.retrospective,
                drifts=self.counts.get(name, 0),
            )
            statuses.append(status)
        return statuses

    def _shifted(self, now: float) -> _Suspect | None:
        """The group that best explains a proven shift in repeated jobs."""
        rows, groups = self.sample.rows, self.sample.groups
        shifts = shifts_of(rows, len(groups) + 1, now)
        sizes = np.bincount(rows["groups"][:, :USER].ravel())
        suspects = [self._shown_by(groups[k - 1], shift, sizes.item(k) / len(rows)) for k, shift in shifts.items()]
        self.shifts = {one.group[1]: one.score for one in suspects if one.group[0] <= PARTITION}
        was_proven, self.is_shifted = self.is_shifted, any(suspect.score >= 1 for suspect in suspects)
        if not self.is_shifted:
            return None
        # A change in all jobs shows first wherever they happen to end first. So a part is named only at a second look.
        found = max(suspects, key=_rank)
        return found if found.group == WHOLE or was_proven else None

    def _shown_by(self, group: Group, shift: Shift, share: float) -> _Suspect:
        """An account that has all the evidence is named, so that what may be its own change wakes nobody."""
        level, rows, proof = group[0], self.sample.rows, shift.score + math.log(share)
        score = max(proof, 0) / REPEATS_THRESHOLD / (1 + self.caution)
        support = shift.score + 0.5 if level == ACCOUNT and share < 0.5 else proof
        rows = rows[self.sample.members_of(group) & (rows["began"] >= shift.since) & (rows["levels"] > level)]
        evidence = rows["evidence"][:, 0].max(axis=1).clip(SLACK).astype(float)
        return _Suspect(group, rows, evidence, score, support, shift.factor)

    def _unlike_forecasts(self, target: Target, now: float) -> _Suspect | None:
        """The group that best explains outcomes that are proven to be unlike their forecasts."""
        scores, firsts = scores_of(self.sample.rows, len(self.sample.groups) + 1, now)
        high = np.flatnonzero(scores[1:].max(axis=1) >= min(THRESHOLDS[target])) + 1
        suspects = [self._suspect(target, number, scores, firsts) for number in high.tolist()]
        proven = {suspect.group for suspect in suspects if suspect.score >= 1}
        guilty = [suspect for suspect in suspects if suspect.group in proven or _around(suspect.group) in proven]
        return max(guilty, key=_rank, default=None)

    def _suspect(self, target: Target, number: int, scores: Floats, firsts: Indices) -> _Suspect:
        level, _ = group = self.sample.groups[number - 1]
        change = int(scores[number].argmax())
        rows = self.sample.rows[firsts[number, change] :]
        places = np.flatnonzero((rows["groups"][:, level] == number) & (rows["levels"] > level))
        rows = rows[places]
        followed = (rows["behind"] > 0) & (rows["behind"] <= places)
        evidence = rows["evidence"][np.arange(len(rows)), followed.astype(int), change].astype(float)
        allowance = math.log(self.sample.sizes[level])
        score = evidence.sum() if level >= USER or not len(rows) else _shared_score(rows, evidence, PER_USER[level])
        threshold = THRESHOLDS[target][level >= USER] * (1 + self.caution * (level <= PARTITION)) + allowance
        return _Suspect(group, rows, evidence, max(float(score), 0.0) / threshold, evidence.sum() - allowance)

    def _begin(self, found: _Suspect, target: Target, now: float, *, live: bool) -> Finding:
        (level, name), rows = found.group, found.rows
        user, _, family = name.partition(SEPARATOR)
        drift = Drift(
            time=now,
            target=target.name,
            kind="outcome",
            retrospective=not live,
            partition=name if level == PARTITION else None,
            account=name if level == ACCOUNT else None,
            user=user if level >= USER else None,
            family=family if level == FAMILY else None,
            since=round(rows["began"].min()),
            factor=found.factor or _factor_of(rows, found.evidence.clip(0)),
            jobs=int(rows["jobs"].sum()),
            users=np.count_nonzero(np.unique(rows["groups"][:, USER])).item(),
        )
        drift = replace(drift, text=text_of_drift(drift, "before" if found.factor else "forecast"))
        self.blamed.append((found.group, drift))
        self.is_shifted = False
        self._mute()
        if drift.alerts:
            self.counts[name] = self.counts.get(name, 0) + 1
            self.caution += CAUTION
        return Finding(drift, rows["keys"][found.evidence > 1])

    def _holds(self, group: Group, since: float) -> bool:
        """A job that is still open counts once it has outlasted its range."""
        rows = self.sample.rows[self.sample.members_of(group) & (self.sample.rows["began"] > since)]
        logs = np.log(rows["seconds"] + RUNTIME.floor)
        early, late = logs < rows["logs"][:, P10] - 0.01, logs > rows["logs"][:, P90] + 0.01
        needed = RECOVERY_SAMPLES // (2 if group[0] >= USER else 1)
        held = ~(early | late)[late | (rows["state"] == EXACT)][-needed:]
        return len(held) == needed and bool(held.mean() >= RECOVERY_SHARE)

    def _mute(self) -> None:
        """The jobs of a group that is blamed are evidence of nothing else. But one user may be the first of many."""
        levels = self.sample.rows["levels"]
        for group, _ in self.blamed:
            np.minimum(levels, ACCOUNT if group[0] >= USER else 0, out=levels, where=self.sample.members_of(group))


def _factor_of(rows: Samples, weights: Floats) -> float | None:
    """The outcomes' median multiple of their forecasts, or `None` if they have strayed both ways."""
    factors = (rows["seconds"] + 1) / ((np.exp(rows["logs"][:, MEDIAN]) - RUNTIME.floor).clip(0) + 1)
    low, middle, high = np.quantile(factors, (0.2, 0.5, 0.8), weights=weights, method="inverted_cdf")
    return None if low < 1 < high else float(f"{middle:.2g}")


def _is_blamed(drift: Drift, now: float) -> bool:
    return 0 <= now - drift.time < (MAX_DRIFT_SECONDS if drift.recovered_at is None else MIN_DRIFT_SECONDS)


def _around(group: Group) -> Group | None:
    """The group whose proven change may yet be this one's alone."""
    level, name = group
    return {PARTITION: WHOLE, FAMILY: (USER, name.partition(SEPARATOR)[0])}.get(level)


def _rank(suspect: _Suspect) -> tuple[float, bool, int]:
    """Of groups with the same support, the narrowest is named. But a cluster's only partition is the cluster."""
    level = suspect.group[0]
    return round(suspect.support, 3), level == CLUSTER, level


def _shared_score(rows: Samples, evidence: Floats, per_user: float) -> float:
    blocks = ((rows["began"] - rows["began"].min()) // BLOCK_SECONDS).astype(int)
    by_user, by_block = np.bincount(rows["groups"][:, USER], evidence), np.bincount(blocks, evidence)
    by_user[1:] = np.minimum(by_user[1:], per_user)  # jobs with no user may be anyone's
    return float(min(by_user.sum(), np.minimum(by_block, PER_BLOCK).sum()))
