"""The alerts: the one source of Prometheus's rules and of Grafana's.

Alerts about a cluster are aggregated by it, so that they stay the same alert when it moves to another worker.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

MIN_COVERAGE = 0.8
MAX_LOSS = 0.05
"""How far the mean log error may exceed the baseline's. 0.05 is about 5% further off."""
MIN_DRIFT_SAMPLES, MIN_LIVE_SAMPLES = 240, 400


class SampleSize(NamedTuple):
    """The evidence that an alert needs: it stays quiet until `query` is at least `minimum`."""

    query: str
    minimum: int


@dataclass(frozen=True, kw_only=True)
class Alert:
    """An alert rule: `measure` compared with `threshold` for `minutes`. Series that match `unless` never fire."""

    name: str
    summary: str
    measure: str
    comparison: Literal["<", ">"]
    threshold: float
    minutes: int
    sample: SampleSize | None = None
    unless: str | None = None
    severity: Literal["info", "warning", "critical"] = "warning"

    @property
    def labels(self) -> dict[str, str]:
        return {"service": "erelong", "severity": self.severity}

    def guarded(self, query: str) -> str:
        """`query`, limited to the series that have enough samples and do not match `unless`."""
        lines = [query]
        if self.sample:
            lines.append(f"and ({self.sample.query}) >= {self.sample.minimum}")
        if self.unless:
            lines.append(f"unless {self.unless}")
        return "\n".join(lines)


def _held(series: str, over: str = "max_over_time", by: str = "cluster, target") -> str:
    """A series by cluster and target. Its value is held through a restart or a takeover, so that no alert repeats."""
    return f"max by ({by}) ({over}({series}[15m]))"


def _latest(series: str) -> str:
    return _held(series, "last_over_time")


def _drift(kind: str, summary: str) -> Alert:
    return Alert(
        name=f"Erelong{kind.title()}Drift",
        summary=summary,
        measure=_held(f'erelong_drifting{{kind="{kind}"}}'),
        comparison=">",
        threshold=0,
        minutes=0,  # the engine has already waited for days of evidence
        sample=SampleSize(_held(f'erelong_drift_samples{{kind="{kind}"}}'), MIN_DRIFT_SAMPLES),
        severity="info",  # it names no cause, and no harm
    )


def _by_source(name: str) -> str:
    return f"max by (instance, cluster, source) (erelong_source_{name})"


def _accepted(name: str) -> str:
    return f'increase(erelong_{name}_total{{kind=~"{_JOB_KINDS}"}}[1h])'


_CLUSTER, _TARGET, _INSTANCE = "{{ $labels.cluster }}", "{{ $labels.target }}", "{{ $labels.instance }}"
_SOURCE = f"{{{{ $labels.source }}}} of {_INSTANCE}"
_IN_PARTITION = "{{ with $labels.partition }} in the partition {{ . }}{{ end }}"
_UP = 'up{job=~"erelong.*"}'
_JOB_KINDS = "submitted|held|eligible|changed|started|ended|withdrawn"
FEED = f'kind=~"{_JOB_KINDS}|tick"'
"""The events that come from the cluster itself, and not from a trainer, a monitor or another cluster.

`capacity` and `site` are left out too, since a connector may send those though its log is dead.
"""
_REJECTED = "sum by (instance) (increase(erelong_rejected_records_total[1h]))"
_ACCEPTED = f"sum by (instance) ({_accepted('events')} or {_accepted('published_events')})"
"""Jobs' events only: the load samples of many nodes would hide a log that can't be read at all."""
_LIVE_SAMPLE = SampleSize(_latest("erelong_live_samples"), MIN_LIVE_SAMPLES)
_CATCHING_UP = "on (cluster) erelong_catching_up == 1"

ALERTS = (
    Alert(
        name="ErelongOutcomeDrift",
        summary=f"Jobs{_IN_PARTITION} on {_CLUSTER} have changed: their {_TARGET} is unlike what was forecast.",
        measure=_held('erelong_drifting{kind="outcome"}', by="cluster, target, partition"),
        comparison=">",
        threshold=0,
        minutes=0,  # the engine has already weighed the evidence
    ),
    _drift("error", f"The error in {_TARGET} has risen on {_CLUSTER}, and stayed up."),
    _drift("forecast", f"The forecasts of {_TARGET} on {_CLUSTER} are unlike those of the weeks before."),
    Alert(
        name="ErelongCoverageLost",
        summary=f"Too many jobs on {_CLUSTER} go beyond their p90 of {_TARGET}.",
        measure=_latest("erelong_live_p90_coverage_ratio"),
        comparison="<",
        threshold=MIN_COVERAGE,
        minutes=60,
        sample=_LIVE_SAMPLE,
    ),
    Alert(
        name="ErelongLosingToBaseline",
        summary=f"On {_CLUSTER}, the mean of a user's last two jobs forecasts {_TARGET} better than erelong does.",
        measure=" - ".join(_latest(f'erelong_live_log_error{{model="{model}"}}') for model in ("erelong", "last2")),
        comparison=">",
        threshold=MAX_LOSS,
        minutes=60,
        sample=_LIVE_SAMPLE,
    ),
    Alert(
        name="ErelongLosingToScheduler",
        summary=f"On {_CLUSTER}, the scheduler's own estimates of when jobs will start are better than erelong's.",
        measure=" - ".join(_latest(f'erelong_log_error{{model="{model}"}}') for model in ("paired", "scheduler")),
        comparison=">",
        threshold=MAX_LOSS,
        minutes=360,  # these means are over the latest questions, which one burst of jobs can fill
        sample=SampleSize(_latest("erelong_compared_total"), MIN_LIVE_SAMPLES),
        unless=_CATCHING_UP,
    ),
    Alert(
        name="ErelongFeedStalled",
        summary=f"No event has come from {_CLUSTER} for 15 minutes, not even a tick.",
        measure=f"sum by (cluster) (changes(erelong_events_total{{{FEED}}}[10m]))",
        comparison="<",
        threshold=1,
        minutes=5,
        # Only ticks distinguish a dead feed from an idle cluster. One that was dead at the start stays "catching up".
        sample=SampleSize('max by (cluster) (erelong_events_total{kind="tick"} or erelong_catching_up)', 1),
        severity="critical",
    ),
    Alert(
        name="ErelongNoJobs",
        summary="erelong is up, but has never received a job{{ with $labels.cluster }} on {{ . }}{{ end }}.",
        measure=f'sum by (job) (erelong_clusters) or sum by (cluster) (erelong_events_total{{kind=~"{_JOB_KINDS}"}})',
        comparison="<",
        threshold=1,
        minutes=30,
    ),
    Alert(
        name="ErelongSourceSilent",
        summary=f"The source {_SOURCE} has never given an event.",
        measure=_by_source("silent"),
        comparison=">",
        threshold=0,
        minutes=30,
    ),
    Alert(
        name="ErelongLogGap",
        summary=f"Lines may have been missed in {_SOURCE}.",
        # Most gaps are found at a start, before the first scrape, where `increase` would not see them.
        measure=f"time() - {_by_source('last_gap_timestamp_seconds')}",
        comparison="<",
        threshold=3600,
        minutes=0,
        sample=SampleSize(_by_source("gaps_total"), 1),
    ),
    Alert(
        name="ErelongPollerFailing",
        summary=f"The poller {_SOURCE} has had no answer from Slurm for 5 minutes.",
        measure=_by_source("failing"),
        comparison=">",
        threshold=0,
        minutes=5,
        severity="critical",
    ),
    Alert(
        name="ErelongPublishStalled",
        summary=f"The connector {_INSTANCE} has waited for Kafka for 10 minutes.",
        measure="max by (instance) (erelong_publish_wait_seconds)",
        comparison=">",
        threshold=600,
        minutes=0,
        severity="critical",
    ),
    Alert(
        name="ErelongEngineStuck",
        summary=f"The engines of {_INSTANCE} have been in one step for 15 minutes.",
        measure="max by (instance) (erelong_engine_busy_seconds)",
        comparison=">",
        threshold=900,
        minutes=0,
        severity="critical",
    ),
    Alert(
        name="ErelongRecordsRejected",
        summary=f"{_INSTANCE} has rejected over 1% of the last hour's job records.",
        measure=f"{_REJECTED} / clamp_min({_REJECTED} + {_ACCEPTED} or {_REJECTED}, 1)",
        comparison=">",
        threshold=0.01,
        minutes=5,
        sample=SampleSize(_REJECTED, 10),
        # History is read at a start, perhaps between two scrapes, or else while the cluster's clock moves.
        unless="on (instance) (time() - erelong_process_start_time_seconds < 3600"
        " or max_over_time(erelong_catching_up[1h]) == 1 and changes(erelong_last_event_timestamp_seconds[1h]) > 0)",
    ),
    Alert(
        name="ErelongJobsRefused",
        summary=f"Jobs on {_CLUSTER} have got no forecast, since it has too many open ones.",
        measure="sum by (cluster) (increase(erelong_refused_jobs_total[1h]))",
        comparison=">",
        threshold=0,
        minutes=0,
        unless="on (cluster) erelong_catching_up == 1",  # not for longer: the burst that fills it is a backlog too
    ),
    Alert(
        name="ErelongModelStale",
        summary=f"The model {{{{ $labels.model }}}} of {_CLUSTER} has taken no new weights from its last four refits.",
        measure="max by (cluster, model) (erelong_last_event_timestamp_seconds - ignoring (model) group_right ()"
        " (erelong_last_refit_timestamp_seconds or 0 * erelong_refits_total))",
        comparison=">",
        threshold=14 * 86400,
        minutes=60,
        # Refits come with outcomes, so an idle cluster begins none.
        sample=SampleSize("max by (cluster, model) (erelong_unused_refits)", 4),
        unless=_CATCHING_UP,
    ),
    Alert(
        name="ErelongCheckpointStale",
        summary=f"{_INSTANCE} has changes to shard {{{{ $labels.shard }}}} that have gone unsaved for half an hour.",
        measure="max by (instance, shard) (erelong_unsaved_seconds)",
        comparison=">",
        threshold=1800,
        minutes=5,
    ),
    Alert(
        name="ErelongDown",
        # The process that serves the runbook may be the one that is down.
        summary="Prometheus has not reached erelong for 10 minutes. See its Targets page, and then erelong's log.",
        # With service discovery, a dead target is not down but gone.
        measure=f"{_UP} or 0 * (count by (job) (last_over_time({_UP}[1d])) unless count by (job) ({_UP}))",
        comparison="<",
        threshold=1,
        minutes=10,
        severity="critical",
    ),
)
