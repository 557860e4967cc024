"""The metrics of a feed, which are the same in `serve` and `connect`, and those of sending its events to Kafka."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from connectors.feed.status import FeedStatus, SourceStatus
from connectors.kafka.publisher import PublisherStats
from streams.metrics.table import Row, table

_PER_SOURCE: list[Row[SourceStatus]] = [
    Row(Gauge, "source_silent", "1 until a log or a poller has given its first record.", lambda s: s.is_silent),
    Row(Counter, "source_gaps", "Times that a log's lines may have been missed.", lambda s: s.gaps),
    Row(Gauge, "source_last_gap_timestamp_seconds", "When the latest was found, or 0.", lambda s: s.last_gap_at),
    Row(Counter, "source_failures", "Polls that failed.", lambda s: s.failures),
    Row(Gauge, "source_failing", "1 from a poll that failed until one works.", lambda s: s.is_failing),
]
_PER_STAGE: list[Row[int]] = [Row(Counter, "rejected_records", "Records skipped as unusable.", lambda count: count)]
_PER_PUBLISHER: list[Row[PublisherStats]] = [
    Row(Counter, "published_events", "Events that Kafka has confirmed.", lambda p: p.events, "kind"),
    Row(Gauge, "publish_wait_seconds", "How long the present batch has waited for Kafka.", lambda p: p.wait_seconds),
]


def feed_metrics(feed: FeedStatus | None, **rejected: int) -> Iterator[Metric]:
    """The metrics of the feed, if there is one. `rejected` has the records that were skipped at later stages."""
    sources: dict[tuple[str, ...], SourceStatus] = (
        {(feed.cluster, name): one for name, one in feed.sources.items()} if feed else {}
    )
    stages = {"log": feed.rejected if feed else 0} | rejected
    yield from table(_PER_SOURCE, "cluster source", sources)
    yield from table(_PER_STAGE, "stage", {(stage,): count for stage, count in stages.items()})


class ConnectorMetrics(Collector):
    """All that `connect` exports."""

    def __init__(self, stats: PublisherStats) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        source = self._stats.source
        yield from feed_metrics(source.status if source else None)
        yield from table(_PER_PUBLISHER, "", {(): self._stats})
