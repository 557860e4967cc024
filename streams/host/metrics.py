"""Prometheus metrics, read from the engines at each scrape.

Labels are clusters, the scheduler's partitions, shards (which are Kafka's partitions), and names from fixed sets. All
are bounded, and none names a job or a user.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from connectors.feed.status import FeedStatus
from erelong_protocol.records import Quantiles
from erelong_protocol.status import ModelStatus, Status, TargetStatus
from erelong_protocol.trends import DriftStatus, GroupForecast, RecentAccuracy, Trends
from streams.host.shard import ShardStats
from streams.host.status_cache import HostStatus
from streams.metrics.feed import feed_metrics
from streams.metrics.table import Row, exposition, table

BACKLOG_MESSAGES = 100
"""With this much lag a shard is catching up, even on events that were live when they were sent."""

S = TypeVar("S")


class _Cluster(NamedTuple):
    status: Status
    trends: Trends
    catching_up: bool


class Process(NamedTuple):
    """What is counted outside the engines."""

    feed: FeedStatus | None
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


_PER_STATUS: list[Row[Status]] = [
    Row(Counter, "events", "Events applied.", lambda s: s.events, "kind"),
    Row(Counter, "duplicate_events", "Events skipped as repeats.", lambda s: s.duplicates),
    Row(Counter, "forecasts", "Forecasts issued.", lambda s: s.forecasts),
    Row(Counter, "outcomes", "Finished jobs compared with their forecasts.", lambda s: s.outcomes),
    Row(Counter, "expired_jobs", "Open jobs dropped because no end came.", lambda s: s.expired),
    Row(Counter, "refused_jobs", "Times a job was refused, as too many were open.", lambda s: s.refused),
    Row(Counter, "member_failures", "Times a member failed.", lambda s: s.member_failures, "member"),
    Row(Gauge, "open_jobs", "Jobs that have not ended.", lambda s: s.open_jobs, "state"),
    Row(Gauge, "families", "Job families remembered.", lambda s: s.families),
    Row(Gauge, "last_event_timestamp_seconds", "The time of the latest event.", lambda s: s.now or None),
]
_PER_CLUSTER: list[Row[_Cluster]] = [
    Row(Gauge, "catching_up", "1 while history or a backlog is applied.", lambda c: c.catching_up),
]
_PER_TARGET: list[Row[TargetStatus]] = [
    Row(Counter, "scored", "Forecasts scored.", lambda t: t.scored),
    Row(Counter, "compared", "Those that the scheduler had an estimate for.", lambda t: t.compared),
    Row(Gauge, "log_error", "Recent mean absolute log error of the median.", lambda t: t.log_error, "model"),
    Row(Gauge, "coverage_ratio", "Recent share of outcomes within a quantile.", lambda t: t.coverage, "level"),
    Row(Counter, "error_rises", "Rises in the error, even brief, that made refits sooner.", lambda t: t.drifts),
]
_PER_QUALITY: list[Row[RecentAccuracy]] = [
    Row(Gauge, "live_samples", "Sampled outcomes of about the last week, without history.", lambda q: q.samples),
    Row(Gauge, "live_log_error", "Their mean absolute log error.", _errors, "model"),
    Row(Gauge, "live_p90_coverage_ratio", "Their share within p90.", lambda q: q.p90_coverage),
]
_PER_DRIFT: list[Row[_Drift]] = [
    Row(Gauge, "drift_score", "The distance from the usual. A drift begins at 1.", lambda d: d.shift.score),
    Row(Gauge, "drift_samples", "The samples behind that score.", lambda d: d.shift.samples),
    Row(Gauge, "drifting", "1 while a drift that was found live lasts.", lambda d: d.alerting),
    Row(Counter, "drifts", "Drifts found, in history too.", lambda d: d.shift.drifts),
]
_PER_SIZE: list[Row[GroupForecast]] = [
    Row(Gauge, "forecast_wait_seconds", "The latest jobs' wait.", lambda c: _levels(c.wait_seconds), "level"),
    Row(Gauge, "forecast_runtime_seconds", "Their runtime.", lambda c: _levels(c.runtime_seconds), "level"),
    Row(Gauge, "forecast_jobs", "How many jobs those quantiles cover.", lambda c: c.jobs),
]
_PER_MODEL: list[Row[ModelStatus]] = [
    Row(Counter, "refits", "New weights taken into use.", lambda m: m.refits),
    Row(Counter, "released_refits", "New weights that came from an outside trainer.", lambda m: m.released),
    Row(Gauge, "last_refit_timestamp_seconds", "When new weights were last taken on.", lambda m: m.refitted_at),
    Row(Gauge, "unused_refits", "Refits begun since: under way, failed or no better.", lambda m: m.unused_refits),
]
_PER_SHARD: list[Row[ShardStats]] = [
    Row(Gauge, "lag_messages", "Messages in the log that wait to be applied.", lambda v: v.lag),
    Row(Counter, "gaps", "Times that messages had expired unread.", lambda v: v.gaps),
    Row(Counter, "gap_messages", "Messages that expired unread.", lambda v: v.gap_messages),
    Row(Counter, "checkpoints", "Checkpoints written.", lambda v: v.checkpoints),
    Row(Counter, "checkpoint_failures", "Checkpoints that could not be written.", lambda v: v.checkpoint_failures),
    Row(Counter, "damaged_checkpoints", "Torn or corrupt checkpoints passed over.", lambda v: v.damaged),
    Row(Gauge, "checkpoint_size_bytes", "The size of the latest checkpoint.", lambda v: v.checkpoint_bytes),
    Row(Gauge, "checkpoint_duration_seconds", "How long it took to write.", lambda v: v.checkpoint_seconds),
    Row(Gauge, "last_checkpoint_timestamp_seconds", "When it was written.", lambda v: v.checkpointed_at),
    Row(Gauge, "unsaved_seconds", "The age of the oldest change in no checkpoint.", lambda v: v.unsaved_seconds),
]
_PER_PROCESS: list[Row[Process]] = [
    Row(Gauge, "engine_busy_seconds", "How long the engines have been too busy to read.", lambda p: p.busy_seconds),
    Row(Gauge, "connections", "Open HTTP connections.", lambda p: p.connections),
    Row(Counter, "dropped_connections", "Connections closed by force.", lambda p: p.dropped, "cause"),
]


class _Scrape(Collector):
    def __init__(self, status: HostStatus, process: Process) -> None:
        self._stats, self._process = status.stats, process
        self._rejected = status.rejected
        self._clusters: dict[str, _Cluster] = {}
        for name, one in status.clusters.items():
            behind = (self._stats.get(one.shard_id, ShardStats()).lag or 0) >= BACKLOG_MESSAGES
            self._clusters[name] = _Cluster(one.status, one.trends, one.trends.retrospective or behind)

    def collect(self) -> Iterator[Metric]:
        clusters = self._clusters.items()
        yield from table(_PER_STATUS, "cluster", {(name,): one.status for name, one in clusters})
        yield from table(_PER_CLUSTER, "cluster", {(name,): one for name, one in clusters})
        yield from table(_PER_TARGET, "cluster target", self._keyed(lambda one: one.status.targets))
        yield from table(_PER_QUALITY, "cluster target", self._keyed(lambda one: one.trends.quality))
        yield from table(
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
        yield from table(
            _PER_SIZE,
            "cluster partition size_class",
            {(name, row.partition, row.size_class): row for name, one in clusters for row in one.trends.current},
        )
        yield from table(_PER_MODEL, "cluster model", self._keyed(lambda one: one.status.models))
        yield from table(_PER_SHARD, "shard", {(str(number),): one for number, one in self._stats.items()})
        yield from table(_PER_PROCESS, "", {(): self._process})
        yield Gauge("erelong_clusters", "Clusters that have sent an event.", len(self._clusters))
        yield from feed_metrics(self._process.feed, event=self._rejected)

    def _keyed(self, part: Callable[[_Cluster], Mapping[str, S]]) -> dict[tuple[str, ...], S]:
        return {(name, key): value for name, one in self._clusters.items() for key, value in part(one).items()}


def render(status: HostStatus, process: Process, *others: Collector) -> bytes:
    """The text of `/metrics`."""
    return exposition(_Scrape(status, process), *others)
