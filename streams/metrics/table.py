"""Metrics as rows of a table, which are read from their subjects at each scrape."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar
from zlib import crc32

from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from erelong_protocol.escaping import escape_text

MAX_ESCAPED_LABEL = 64

S = TypeVar("S")


class Row(NamedTuple, Generic[S]):
    """A metric's definition. `read` gives one value or, with a `label`, one for each of its values."""

    kind: type[CounterMetricFamily] | type[GaugeMetricFamily]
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


def table(rows: list[Row[S]], labels: str, subjects: dict[tuple[str, ...], S]) -> Iterator[Metric]:
    """Each row's metric for all the subjects, whose keys are the values of the `labels`."""
    return (row.collect(labels.split(), subjects) for row in rows)


def exposition(*collectors: Collector) -> bytes:
    """The text of `/metrics`, with the process's own."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    for collector in collectors:
        registry.register(collector)
    ProcessCollector(namespace="erelong", registry=registry)
    return generate_latest(registry)


def _label(name: str) -> str:
    """A name with its control characters escaped. If that makes it long, it is cut, and a checksum keeps it unique."""
    shown = escape_text(name)
    if len(shown) <= max(len(name), MAX_ESCAPED_LABEL):
        return shown
    return f"{shown[: MAX_ESCAPED_LABEL - 9]}~{crc32(shown.encode()):08x}"
