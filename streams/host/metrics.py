"""Prometheus metrics, read from the engines at each scrape.

Labels are clusters, the scheduler's partitions, shards (which are Kafka's partitions), and names from fixed sets. All
are bounded, and none names a job or a user.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar
from zlib import crc32

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from erelong_protocol.escaping import escape_text
from erelong_protocol.records import Quantiles
from erelong_protocol.status import ModelStatus, Status, TargetStatus
from erelong_protocol.trends import DriftStatus, GroupForecast, RecentAccuracy, Trends
from streams.host.shard import ShardStats
from streams.host.status_cache import HostStatus

BACKLOG_MESSAGES = 100
"""With this much lag a shard is catching up, even on events that were live when they were sent."""
MAX_ESCAPED_LABEL = 64

S = TypeVar("S")


class _Metric(NamedTuple, Generic[S]):
    """A metric's definition. `read` gives one value or, with a `label`, one for each of its values."""

    kind: type[Counter] | type[Gauge]
    name: str
    help: str
    read: Callable[[S], float | Mapping[str, float] | None]
    label: str | None = None

    def collect(self, labels: list[str], subjects: dict[tuple[str, ...], S]) -> Metric:
        metric = self.kind(f"erelong_{self.name}", self.help, labels=[*labels, self.label] if self.label else labels)
        # As keys, two names that are escaped alike give one series, where Prometheus would refuse two.
        for names, subject in {tuple(map(_label, names)): one for names, one in subjects.items()}.items():
            value = self.read(subject)
            if isinstance(value, Mapping):
                for name, number in value.items():
                    metric.add_metric([*names, name], number)
            elif value is not None:
                metric.add_metric(names, value)
        return metric


class _Cluster(NamedTuple):
    status: Status
    trends: Trends
    catching_up: bool


class Process(NamedTuple):
    """What is counted outside the engines."""

    unreadable: int
    busy_seconds: float
    connections: int
    dropped: Mapping[str, int]


class _Drift(NamedTuple):
    shift: DriftStatus
    alerting: bool


def _levels(quantiles: Quantiles | None) -> dict[str, float] | None:
    return {"p10": quantiles.p10, "p50": quantiles.p50, "p90": quantiles.p90} if quantiles else None


def _errors(quality: RecentAccuracy) -> dict[str, float]:
    return {"erelong": quality.log_error, "last2": quality.baseline_log_error}


_PER_STATUS: list[_Metric[Status]] = [
    _Metric(Counter, "events", "Events applied.", lambda s: s.events, "kind"),
    _Metric(Counter, "duplicate_events", "Events skipped as repeats.", lambda s: s.duplicates),
    _Metric(Counter, "forecasts", "Forecasts issued.", lambda s: s.forecasts),
    _Metric(Counter, "outcomes", "Finished jobs compared with their forecasts.", lambda s: s.outcomes),
    _Metric(Counter, "expired_jobs", "Open jobs dropped because no end came.", lambda s: s.expired),
    _Metric(Counter, "member_failures", "Times a member failed.", lambda s: s.member_failures, "member"),
    _Metric(Gauge, "open_jobs", "Jobs that have not ended.", lambda s: s.open_jobs, "state"),
    _Metric(Gauge, "families", "Job families remembered.", lambda s: s.families),
    _Metric(Gauge, "last_event_timestamp_seconds", "The time of the latest event.", lambda s: s.now or None),
]
_PER_CLUSTER: list[_Metric[_Cluster]] = [
    _Metric(Gauge, "catching_up", "1 while history or a backlog is applied.", lambda c: c.catching_up),
]
_PER_TARGET: list[_Metric[TargetStatus]] = [
    _Metric(Counter, "scored", "Forecasts scored.", lambda t: t.scored),
    _Metric(Gauge, "log_error", "Recent mean absolute log error of the median.", lambda t: t.log_error, "model"),
    _Metric(Gauge, "coverage_ratio", "Recent share of outcomes within a quantile.", lambda t: t.coverage, "level"),
    _Metric(Counter, "error_rises", "Rises in the error, even brief, that made refits sooner.", lambda t: t.drifts),
]
_PER_QUALITY: list[_Metric[RecentAccuracy]] = [
    _Metric(Gauge, "live_samples", "Sampled outcomes of about the last week, without history.", lambda q: q.samples),
    _Metric(Gauge, "live_log_error", "Their mean absolute log error.", _errors, "model"),
    _Metric(Gauge, "live_p90_coverage_ratio", "Their share within p90.", lambda q: q.p90_coverage),
]
_PER_DRIFT: list[_Metric[_Drift]] = [
    _Metric(Gauge, "drift_score", "The distance from the usual. A drift begins at 1.", lambda d: d.shift.score),
    _Metric(Gauge, "drift_samples", "The samples behind that score.", lambda d: d.shift.samples),
    _Metric(Gauge, "drifting", "1 while a drift that was found live lasts.", lambda d: d.alerting),
    _Metric(Counter, "drifts", "Drifts found, in history too.", lambda d: d.shift.drifts),
]
_PER_SIZE: list[_Metric[GroupForecast]] = [
    _Metric(Gauge, "forecast_wait_seconds", "The latest jobs' wait.", lambda c: _levels(c.wait_seconds), "level"),
    _Metric(Gauge, "forecast_runtime_seconds", "Their runtime.", lambda c: _levels(c.runtime_seconds), "level"),
    _Metric(Gauge, "forecast_jobs", "How many jobs those quantiles cover.", lambda c: c.jobs),
]
_PER_MODEL: list[_Metric[ModelStatus]] = [
    _Metric(Counter, "refits", "New weights taken into use.", lambda m: m.refits),
    _Metric(Counter, "released_refits", "New weights that came from an outside trainer.", lambda m: m.released),
    _Metric(Gauge, "last_refit_timestamp_seconds", "When new weights were last taken on.", lambda m: m.refitted_at),
    _Metric(Gauge, "unused_refits", "Refits begun since: under way, failed or no better.", lambda m: m.unused_refits),
]
_PER_SHARD: list[_Metric[ShardStats]] = [
    _Metric(Gauge, "lag_messages", "Messages in the log that wait to be applied.", lambda v: v.lag),
    _Metric(Counter, "gaps", "Times that messages had expired unread.", lambda v: v.gaps),
    _Metric(Counter, "gap_messages", "Messages that expired unread.", lambda v: v.gap_messages),
    _Metric(Counter, "checkpoints", "Checkpoints written.", lambda v: v.checkpoints),
    _Metric(Counter, "checkpoint_failures", "Checkpoints that could not be written.", lambda v: v.checkpoint_failures),
    _Metric(Counter, "damaged_checkpoints", "Torn or corrupt checkpoints passed over.", lambda v: v.damaged),
    _Metric(Gauge, "checkpoint_size_bytes", "The size of the latest checkpoint.", lambda v: v.checkpoint_bytes),
    _Metric(Gauge, "checkpoint_duration_seconds", "How long it took to write.", lambda v: v.checkpoint_seconds),
    _Metric(Gauge, "last_checkpoint_timestamp_seconds", "When it was written.", lambda v: v.checkpointed_at),
    _Metric(Gauge, "unsaved_seconds", "The age of the oldest change in no checkpoint.", lambda v: v.unsaved_seconds),
]
_PER_PROCESS: list[_Metric[Process]] = [
    _Metric(Gauge, "engine_busy_seconds", "How long the engines have been too busy to read.", lambda p: p.busy_seconds),
    _Metric(Gauge, "connections", "Open HTTP connections.", lambda p: p.connections),
    _Metric(Counter, "dropped_connections", "Connections closed by force.", lambda p: p.dropped, "cause"),
]


class _Scrape(Collector):
    def __init__(self, status: HostStatus, process: Process) -> None:
        self._stats, self._process = status.stats, process
        self._rejected = {"log": process.unreadable, "event": status.rejected}
        self._clusters: dict[str, _Cluster] = {}
        for name, one in status.clusters.items():
            behind = (self._stats.get(one.shard_id, ShardStats()).lag or 0) >= BACKLOG_MESSAGES
            self._clusters[name] = _Cluster(one.status, one.trends, one.trends.retrospective or behind)

    def collect(self) -> Iterator[Metric]:
        clusters = self._clusters.items()
        yield from _table(_PER_STATUS, "cluster", {(name,): one.status for name, one in clusters})
        yield from _table(_PER_CLUSTER, "cluster", {(name,): one for name, one in clusters})
        yield from _table(_PER_TARGET, "cluster target", self._keyed(lambda one: one.status.targets))
        yield from _table(_PER_QUALITY, "cluster target", self._keyed(lambda one: one.trends.quality))
        yield from _table(
            _PER_DRIFT,
            "cluster target kind partition",
            {
                (name, shift.target, shift.kind, shift.partition or ""): _Drift(
                    shift, shift.drifting and not one.catching_up
                )
                for name, one in clusters
                for shift in one.trends.shifts
            },
        )
        yield from _table(
            _PER_SIZE,
            "cluster partition size_class",
            {(name, row.partition, row.size_class): row for name, one in clusters for row in one.trends.current},
        )
        yield from _table(_PER_MODEL, "cluster model", self._keyed(lambda one: one.status.models))
        yield from _table(_PER_SHARD, "shard", {(str(number),): one for number, one in self._stats.items()})
        yield from _table(_PER_PROCESS, "", {(): self._process})
        yield Gauge("erelong_clusters", "Clusters that have sent an event.", len(self._clusters))
        rejected = Counter("erelong_rejected_records", "Records skipped as unusable.", labels=["stage"])
        for stage, count in self._rejected.items():
            rejected.add_metric([stage], count)
        yield rejected

    def _keyed(self, part: Callable[[_Cluster], Mapping[str, S]]) -> dict[tuple[str, ...], S]:
        return {(name, key): value for name, one in self._clusters.items() for key, value in part(one).items()}


def _table(metrics: list[_Metric[S]], labels: str, subjects: dict[tuple[str, ...], S]) -> Iterator[Metric]:
    return (metric.collect(labels.split(), subjects) for metric in metrics)


def _label(name: str) -> str:
    """A name with its control characters escaped. If that makes it long, it is cut, and a checksum keeps it unique."""
    shown = escape_text(name)
    if len(shown) <= max(len(name), MAX_ESCAPED_LABEL):
        return shown
    return f"{shown[: MAX_ESCAPED_LABEL - 9]}~{crc32(shown.encode()):08x}"


def render(status: HostStatus, process: Process) -> bytes:
    """The text of `/metrics`."""
    registry = CollectorRegistry()
    registry.register(_Scrape(status, process))
    ProcessCollector(namespace="erelong", registry=registry)
    return generate_latest(registry)
