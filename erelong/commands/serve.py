"""`erelong serve`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from erelong.commands import common
from streams.config import CHECKPOINT_SECONDS, Config


def serve(
    state: common.State,
    sources: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[SOURCE...]", help="Logs to read and then follow. With none, answer from the state."),
    ] = None,
    listen: common.Listen = common.DEFAULT_LISTEN,
    forecasts: Annotated[
        Path | None, typer.Option(metavar="OUT.jsonl", readable=False, help="Append each forecast to this file.")
    ] = None,
    members: common.Members = None,
    skip_history: common.SkipHistory = False,
    checkpoint_every: common.CheckpointEvery = CHECKPOINT_SECONDS,
    capacity: common.Capacity = None,
    cluster: common.Cluster = common.DEFAULT_CLUSTER,
    format: common.Format = None,
    timezone: common.Timezone = None,
    year: common.Year = None,
    fields: common.Fields = None,
) -> None:
    """Follow scheduler logs and serve forecasts, in one process with no broker."""
    common.check_sources(sources)
    options = common.read_options(cluster, format, timezone, year, fields)
    capacities = common.capacities(capacity)
    config = Config(
        state=state,
        listen=common.listen_address(listen),
        settings=common.engine_settings(members),
        skip_history=skip_history,
        checkpoint_seconds=checkpoint_every,
    )
    if forecasts and any(forecasts.resolve() == source.resolve() for source in sources or ()):
        raise typer.BadParameter(f"{forecasts} is one of the logs to read", param_hint="--forecasts")
    if capacities and not sources:
        raise typer.BadParameter("it needs a log to follow", param_hint="--capacity")

    with common.stop_on_signal() as stop, common.RejectReporter() as on_reject:
        import asyncio

        from connectors.feed import Feed
        from streams.embedded import Service

        open_source = partial(Feed, sources, options, on_reject, capacities=capacities) if sources else None
        asyncio.run(Service(config, open_source, forecasts).run(stop))
