"""Trends in an engine's output, for its operator. Only a drift of outcomes feeds back into the forecasts."""

from __future__ import annotations

from math import log
from statistics import fmean

from msgspec import Struct, field
from msgspec.structs import replace

from erelong_protocol.families import family_of
from erelong_protocol.records import Event, Forecast, Job, Outcome
from erelong_protocol.trends import Drift, DriftKind, DriftStatus, Period, RecentAccuracy, Trends
from predictors.members.ensemble import BASELINE
from predictors.monitoring.outcomes import THRESHOLDS, Finding, OutcomeDetector
from predictors.monitoring.recent_forecasts import RecentForecasts
from predictors.monitoring.shifts import RECENT_BLOCKS, Block, ShiftDetector, Tolerance
from predictors.monitoring.wording import text_of_drift
from predictors.state.codec import Number
from predictors.targets import MEMORY, RUNTIME, TARGETS, WAIT

PERIOD_SECONDS = 6 * 3600
MAX_PERIODS = 360
MAX_DRIFTS = 100
"""So many are kept of those that alert, and as many of the rest."""
SCAN_SECONDS = 3600
SAMPLE_SECONDS = 3600
MAX_SAMPLED = 2000
WATCHED = (RUNTIME, WAIT, MEMORY)
"""Response time is left out, since it would only repeat what wait and runtime say."""
QUALITY_BLOCKS, QUALITY_SECONDS = 14, 28 * 86400

# An error's sample is (log error, the baseline's, covered), and a forecast's (log median, log of p90 over p10).
_ERROR = Tolerance(min_gaps=(0.2,), spreads=2, rises_only=True)
_FORECAST = Tolerance(min_gaps=(0.5, 0.5), spreads=3)
# A queue fills and empties for days at a time with no change in its users, so its usual takes weeks to learn.
_WAIT_FORECAST = Tolerance(min_gaps=(1.0,), spreads=3, usual_blocks=40)
_TOLERANCES: dict[tuple[str, DriftKind], Tolerance] = {
    (RUNTIME.name, "error"): _ERROR,
    (RUNTIME.name, "forecast"): _FORECAST,
    (WAIT.name, "error"): _ERROR,
    (WAIT.name, "forecast"): _WAIT_FORECAST,
    (MEMORY.name, "error"): _ERROR,
    (MEMORY.name, "forecast"): _FORECAST,
}
_FLOORS = {name: float(target.floor) for name, target in TARGETS.items()}


class _Timeline(Struct):
    """Each target's accuracy, period by period. The open period holds sums."""

    start: int = 0
    sums: dict[str, list[float]] = {}
    closed: dict[str, list[Period]] = {}

    def sums_at(self, now: float) -> dict[str, list[float]]:
        if now >= self.start + PERIOD_SECONDS:
            for name, period in self._open().items():
                self.closed[name] = [*self.closed.get(name, []), period][-MAX_PERIODS:]
            self.start, self.sums = int(now) // PERIOD_SECONDS * PERIOD_SECONDS, {}
        return self.sums

    def rewind(self, time: float) -> None:
        if self.start > time:
            self.start, self.sums = 0, {}
            for periods in self.closed.values():
                while periods and periods[-1].start > time - PERIOD_SECONDS:
                    periods.pop()

    def _open(self) -> dict[str, Period]:
        return {
            name: Period(self.start, PERIOD_SECONDS, int(count), *(round(total / count, 4) for total in totals))
            for name, (count, *totals) in self.sums.items()
        }

    def read(self) -> dict[str, list[Period]]:
        timeline = {name: list(periods) for name, periods in self.closed.items()}
        for name, period in self._open().items():
            timeline.setdefault(name, []).append(period)
        return timeline


class _FamilySampler(Struct):
    """Lets one job of each family through an hour. A burst of like jobs is one piece of evidence, however large."""

    until: Number = 0
    taken: dict[str, None] = {}

    def take(self, job: Job, now: float) -> bool:
        if not self.until - 2 * SAMPLE_SECONDS <= now < self.until:
            self.until, self.taken = now + SAMPLE_SECONDS, {}
        family = family_of(job)
        if family in self.taken or len(self.taken) >= MAX_SAMPLED:
            return False
        self.taken[family] = None
        return True


class TrendMonitor(Struct):
    """What `Trends` is read from. It is bounded, and depends only on the events and their times."""

    retrospective: bool = False
    timeline: _Timeline = field(default_factory=_Timeline)
    recent_forecasts: RecentForecasts = field(default_factory=RecentForecasts)
    submits: _FamilySampler = field(default_factory=_FamilySampler)
    ends: _FamilySampler = field(default_factory=_FamilySampler)
    drifts: list[Drift] = []
    detectors: dict[DriftKind, dict[str, ShiftDetector]] = {}
    outcomes: dict[str, OutcomeDetector] = {}

    def __post_init__(self) -> None:
        for watched in THRESHOLDS:
            self.outcomes.setdefault(watched.name, OutcomeDetector())
        for target, kind in _TOLERANCES:
            self.detectors.setdefault(kind, {}).setdefault(target, ShiftDetector())

    def observe(self, event: Event, output: list[Forecast | Outcome], now: float) -> None:
        """Take in an event, and what the engine made of it."""
        self.retrospective = event.retrospective
        if output and event.job:
            # What concerns the event's own job comes last, after other jobs' updates.
            record = output[-1]
            if isinstance(record, Outcome):
                self._add_outcome(record, now)
            elif record.job_id == event.job.job_id and (record.kind == "submit" or event.kind == "eligible"):
                self._add_forecast(event.job, record, now)

    def scan(self, now: float) -> list[Finding]:
        """The drifts of outcomes that begin now. It looks once an hour."""
        if now < self.outcomes[RUNTIME.name].scanned_at + SCAN_SECONDS:
            return []
        findings = []
        for target in THRESHOLDS:
            detector = self.outcomes[target.name]
            if finding := detector.scan(target, now, live=not self.retrospective):
                self._keep(finding.drift)
                findings.append(finding)
            for recovered in detector.recover(now):
                found = replace(recovered, recovered_at=None)
                self.drifts = [recovered if drift == found else drift for drift in self.drifts]
        return findings

    def rewind(self, time: float) -> None:
        self.timeline.rewind(time)
        for detector in self.outcomes.values():
            detector.sample.rewind(time)
            detector.scanned_at = min(detector.scanned_at, time)
        for target, kind in _TOLERANCES:
            self.detectors[kind][target].rewind(time)

    def _add_forecast(self, job: Job, forecast: Forecast, now: float) -> None:
        self.recent_forecasts.add(job, forecast)
        if self.submits.take(job, now):
            for target in WATCHED:
                if issued := getattr(forecast, target.name):
                    floor = target.floor
                    values = log(issued.p50 + floor), log((issued.p90 + floor) / (issued.p10 + floor))
                    self._add_sample(target.name, "forecast", values, now)

    def _add_outcome(self, outcome: Outcome, now: float) -> None:
        open_sums = self.timeline.sums_at(now)
        sampled = bool(outcome.errors) and self.ends.take(outcome.job, now)
        for name, score in outcome.errors.items():
            if (baseline := score.baselines.get(BASELINE)) is None:
                continue
            floor, actual, error = _FLOORS[name], score.actual, score.log_error
            baseline_error, covered = abs(log((baseline + floor) / (actual + floor))), actual <= score.forecast.p90
            sums = open_sums.get(name) or open_sums.setdefault(name, [0.0] * 4)
            sums[0] += 1
            sums[1] += error
            sums[2] += baseline_error
            sums[3] += covered
            if sampled and (name, "error") in _TOLERANCES:
                self._add_sample(name, "error", (error, baseline_error, covered), now)

    def _add_sample(self, target: str, kind: DriftKind, values: tuple[float, ...], now: float) -> None:
        detector = self.detectors[kind][target]
        if detector.add(values, now, _TOLERANCES[target, kind], live=not self.retrospective):
            drift = Drift(now, target, kind, not detector.is_drifting(now))
            self._keep(replace(drift, text=text_of_drift(drift)))

    def _keep(self, drift: Drift) -> None:
        self.drifts.append(drift)
        if len(alike := [other for other in self.drifts if other.alerts == drift.alerts]) > MAX_DRIFTS:
            self.drifts.remove(alike[0])

    def read(self, cluster: str, now: float) -> Trends:
        shifts = [
            DriftStatus(
                target=target,
                kind=kind,
                samples=sum(block.samples for block in detector.blocks[-RECENT_BLOCKS:]),
                score=detector.score,
                drifting=detector.is_drifting(now),
                drifts=detector.drifts,
            )
            for target, kind in _TOLERANCES
            for detector in [self.detectors[kind][target]]
        ]
        shifts += [status for target in THRESHOLDS for status in self.outcomes[target.name].statuses(target, now)]
        qualities = {target.name: _quality(self.detectors["error"][target.name].blocks, now) for target in WATCHED}
        quality = {name: found for name, found in qualities.items() if found}
        timeline, current = self.timeline.read(), self.recent_forecasts.read(now)
        return Trends(cluster, now, timeline, list(self.drifts), current, shifts, quality, self.retrospective)


def _quality(blocks: list[Block], now: float) -> RecentAccuracy | None:
    """Blocks weigh alike, so that one busy day can't speak for the week."""
    live = [block for block in blocks[-QUALITY_BLOCKS:] if block.live and now - block.end < QUALITY_SECONDS]
    if not live:
        return None
    error, baseline_error, coverage = (round(fmean(means), 4) for means in zip(*(b.means for b in live), strict=True))
    samples = sum(block.samples for block in live)
    return RecentAccuracy(samples=samples, log_error=error, baseline_log_error=baseline_error, p90_coverage=coverage)
