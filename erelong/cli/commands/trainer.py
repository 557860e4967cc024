"""`erelong trainer`."""

from __future__ import annotations

from contextlib import nullcontext

from erelong.cli.options import common
from erelong.cli.options.groups import with_groups
from erelong.cli.options.kafka import Kafka, kafka_options
from erelong.cli.options.metrics import metrics_options
from erelong.cli.options.models import Device, chosen_device
from streams.http.access import MetricsAccess


@with_groups(kafka=kafka_options, metrics=metrics_options)
def trainer(kafka: Kafka, metrics: MetricsAccess | None, device: Device = "auto") -> None:
    """Refit and fine-tune the workers' models, on a GPU if there is one."""
    with common.stop_on_signal() as stop:
        from streams.metrics.exporter import exporting
        from streams.training.trainer import Trainer

        service = Trainer(kafka.brokers, kafka.topics, chosen_device(device))
        with exporting(metrics, service.metrics) if metrics else nullcontext():
            service.run(stop)
