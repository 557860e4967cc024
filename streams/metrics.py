"""Prometheus metrics, read from the engines at each scrape.

Labels are clusters, of which there is a limit, partitions, and names from fixed sets. None names a job or a user.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from predictors.records import ModelStatus, Status, TargetStatus
from streams.clusters import EngineThread
from streams.vitals import Vitals

S = TypeVar("S")


class _Family(NamedTuple, Generic[S]):
    """`read` gives one value, or a value for each `label`."""

    kind: type[Counter] | type[Gauge]
    name: str
    help: str
    read: Callable[[S], float | Mapping[str, float] | None]
    label: str | None = None

    def collect(self, labels: list[str], subjects: dict[tuple[str, ...], S]) -> Metric:
        metric = self.kind(f"erelong_{self.name}", self.help, labels=[*labels, self.label] if self.label else labels)
        for names, subject in subjects.items():
            value = self.read(subject)
            if isinstance(value, Mapping):
                for name, number in value.items():
                    metric.add_metric([*names, name], number)
            elif value is not None:
                metric.add_metric(names, value)
        return metric


_PER_CLUSTER: list[_Family[Status]] = [
    _Family(Counter, "events", "Events applied.", lambda s: s.events, "kind"),
    _Family(Counter, "duplicate_events", "Events skipped as repeats.", lambda s: s.duplicates),
    _Family(Counter, "forecasts", "Forecasts issued.", lambda s: s.forecasts),
    _Family(Counter, "outcomes", "Finished jobs compared with their forecasts.", lambda s: s.outcomes),
    _Family(Counter, "expired_jobs", "Open jobs dropped because no end came.", lambda s: s.expired),
    _Family(Counter, "member_failures", "Times a member failed.", lambda s: s.member_failures, "member"),
    _Family(Gauge, "open_jobs", "Jobs that have not ended.", lambda s: s.open_jobs, "state"),
    _Family(Gauge, "families", "Job families remembered.", lambda s: s.families),
    _Family(Gauge, "last_event_timestamp_seconds", "The time of the latest event.", lambda s: s.now),
]
_PER_TARGET: list[_Family[TargetStatus]] = [
    _Family(Counter, "scored", "Forecasts scored.", lambda t: t.scored),
    _Family(Gauge, "log_error", "Recent mean absolute log error of the median.", lambda t: t.log_error, "model"),
    _Family(Gauge, "coverage_ratio", "Recent share of outcomes within a quantile.", lambda t: t.coverage, "level"),
    _Family(Counter, "drifts", "Detected rises in the error.", lambda t: t.drifts),
    _Family(Gauge, "last_drift_timestamp_seconds", "When the error last rose.", lambda t: t.last_drift_at),
]
_PER_MODEL: list[_Family[ModelStatus]] = [
    _Family(Counter, "refits", "New weights taken into use.", lambda m: m.refits),
    _Family(Counter, "released_refits", "New weights that came from an outside trainer.", lambda m: m.released),
    _Family(Gauge, "last_refit_timestamp_seconds", "When new weights were last taken on.", lambda m: m.refitted_at),
]
_PER_PARTITION: list[_Family[Vitals]] = [
    _Family(Gauge, "lag_messages", "Messages in the log that wait to be applied.", lambda v: v.lag),
    _Family(Counter, "gaps", "Times that messages had expired unread.", lambda v: v.gaps),
    _Family(Counter, "gap_messages", "Messages that expired unread.", lambda v: v.gap_messages),
    _Family(Counter, "checkpoints", "Checkpoints written.", lambda v: v.checkpoints),
    _Family(Counter, "checkpoint_failures", "Checkpoints that could not be written.", lambda v: v.checkpoint_failures),
    _Family(Counter, "damaged_checkpoints", "Torn or corrupt checkpoints passed over.", lambda v: v.damaged),
    _Family(Gauge, "checkpoint_size_bytes", "The size of the latest checkpoint.", lambda v: v.checkpoint_bytes),
    _Family(Gauge, "checkpoint_duration_seconds", "How long it took to write.", lambda v: v.checkpoint_seconds),
    _Family(Gauge, "last_checkpoint_timestamp_seconds", "When it was written.", lambda v: v.checkpointed_at),
]


class Reading(Protocol):
    @property
    def unreadable(self) -> int:
        """How many log records never became events."""


class _Scrape(Collector):
    def __init__(self, statuses: list[Status], vitals: Mapping[int, Vitals], rejected: Mapping[str, int]) -> None:
        self._vitals = vitals
        self._statuses = statuses
        self._rejected = rejected

    def collect(self) -> Iterator[Metric]:
        for cluster_family in _PER_CLUSTER:
            yield cluster_family.collect(["cluster"], {(status.cluster,): status for status in self._statuses})
        for target_family in _PER_TARGET:
            yield target_family.collect(
                ["cluster", "target"],
                {(status.cluster, name): one for status in self._statuses for name, one in status.targets.items()},
            )
        for model_family in _PER_MODEL:
            yield model_family.collect(
                ["cluster", "model"],
                {(status.cluster, name): one for status in self._statuses for name, one in status.models.items()},
            )
        for family in _PER_PARTITION:
            yield family.collect(["partition"], {(str(number),): one for number, one in self._vitals.items()})
        rejected = Counter("erelong_rejected_records", "Records skipped as unusable.", labels=["stage"])
        for stage, count in self._rejected.items():
            rejected.add_metric([stage], count)
        yield rejected


async def scrape(engines: EngineThread, runner: Reading) -> bytes:
    """The text of `/metrics`."""
    statuses, vitals, rejected = await engines.call(lambda all_: (all_.statuses(), all_.vitals(), all_.rejected))
    registry = CollectorRegistry()
    registry.register(_Scrape(statuses, vitals, {"log": runner.unreadable, "event": rejected}))
    ProcessCollector(namespace="erelong", registry=registry)
    return generate_latest(registry)
