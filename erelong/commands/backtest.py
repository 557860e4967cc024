"""`erelong backtest`."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import track

from connectors.errors import InputError
from erelong.commands import common
from predictors.records import encode

ForecastsOut = Annotated[
    Path | None, typer.Option(metavar="OUT.jsonl", help="Write every forecast here, one JSON record a line.")
]


def backtest(
    files: common.Files,
    forecasts: ForecastsOut = None,
    members: common.Members = None,
    cluster: common.Cluster = common.DEFAULT_CLUSTER,
    format: common.Format = None,
    timezone: common.Timezone = None,
    year: common.Year = None,
    fields: common.Fields = None,
) -> None:
    """Replay scheduler logs in time order, and score the forecasts beside the baselines."""
    from connectors.history import read_events

    options = common.read_options(cluster, format, timezone, year, fields)
    settings = common.engine_settings(members)
    if forecasts and forecasts.exists() and any(file.exists() and forecasts.samefile(file) for file in files):
        raise typer.BadParameter(f"{forecasts} is one of the logs, and would be overwritten")
    with common.RejectReporter() as on_reject:
        history = read_events(files, options, on_reject)
    if not history.jobs:
        raise InputError(f"there are no jobs in {', '.join(map(str, files))}")

    from erelong.backtest import replay
    from predictors.engine import Engine

    events = track(history, f"Replaying {history.jobs:,} jobs", console=common.stderr, update_period=0.5)
    with ExitStack() as stack:
        out = stack.enter_context(forecasts.open("wb")) if forecasts else None
        scorecard = replay(Engine(cluster, settings), events, out and (lambda f: out.write(encode(f) + b"\n")))
    common.stdout.print(scorecard.table())
