"""`erelong connect`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from erelong.commands import common


def connect(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Logs to read and then follow.")],
    brokers: common.Brokers,
    state: common.State,
    once: Annotated[bool, typer.Option("--once", help="Stop at the end of the input.")] = False,
    topic_prefix: common.TopicPrefix = common.DEFAULT_PREFIX,
    capacity: common.Capacity = None,
    cluster: common.Cluster = common.DEFAULT_CLUSTER,
    format: common.Format = None,
    timezone: common.Timezone = None,
    year: common.Year = None,
    fields: common.Fields = None,
) -> None:
    """Follow scheduler logs and publish their events to Kafka."""
    common.check_sources(sources)
    options = common.read_options(cluster, format, timezone, year, fields)
    capacities = common.capacities(capacity)
    topics = common.kafka_topics(brokers, topic_prefix)

    with common.stop_on_signal() as stop, common.RejectReporter() as on_reject:
        from connectors.feed import Feed
        from connectors.publisher import publish

        open_source = partial(Feed, sources, options, on_reject, follow=not once, capacities=capacities)
        count = publish(open_source, brokers, topics, state, once=once, stop=stop)
        common.say(f"Published {count:,} event{'s' * (count != 1)} to {topics.events}.")
