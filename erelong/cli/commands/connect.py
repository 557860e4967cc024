"""`erelong connect`."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from connectors.parsing.options import ReadOptions
from erelong.cli.options import common
from erelong.cli.options.groups import with_groups
from erelong.cli.options.kafka import Kafka, kafka_options
from erelong.cli.options.metrics import metrics_options
from erelong.cli.options.reading import read_options
from erelong.cli.options.sources import Following, source_options
from streams.http.access import MetricsAccess


@with_groups(kafka=kafka_options, following=source_options, options=read_options, metrics=metrics_options)
def connect(
    sources: Annotated[
        list[Path], typer.Argument(metavar="SOURCE...", help="Logs to read and then follow, or `sacct` or `squeue`.")
    ],
    kafka: Kafka,
    state: common.State,
    following: Following,
    options: ReadOptions,
    metrics: MetricsAccess | None,
    once: Annotated[bool, typer.Option("--once", help="Stop at the end of the input.")] = False,
) -> None:
    """Follow scheduler logs and publish their events to Kafka."""

    with common.stop_on_signal() as stop, common.RejectReporter() as on_reject, ExitStack() as stack:
        from connectors.kafka.publisher import PublisherStats, publish
        from streams.kafka.scheduler_check import check_against_topic

        open_source = following.opener(sources, options, on_reject, follow=not once)
        stats, check = PublisherStats(), partial(check_against_topic, *kafka)
        if metrics:
            from streams.metrics.exporter import exporting
            from streams.metrics.feed import ConnectorMetrics

            stack.enter_context(exporting(metrics, ConnectorMetrics(stats)))
        count = publish(open_source, *kafka, state, once=once, stop=stop, check=check, stats=stats)
        common.say(f"Published {count:,} event{'s' * (count != 1)} to {kafka.topics.events}.")
