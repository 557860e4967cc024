"""A backtest for a notebook: a DataFrame or a log in, and DataFrames out. Only this module needs pandas."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import asdict

from connectors.errors import InputError, Rejected
from connectors.feed.history import History, read_runs
from connectors.parsing.options import ReadOptions
from erelong.backtest.replay import records_of
from erelong.backtest.scorecard import Scorecard
from erelong_protocol.codec import validate
from erelong_protocol.records import Forecast, Outcome
from erelong_protocol.settings import Settings
from predictors.engine.engine import Engine
from predictors.targets import TARGETS

if TYPE_CHECKING:
    import pandas as pd

Source = str | os.PathLike[str]

_JOB_FIELDS = ("user", "name", "partition", "state", "cpus", "time_limit_seconds")
_NO_OPTIONS, _DEFAULTS = ReadOptions(), Settings()


class Backtest(NamedTuple):
    """`forecasts` has a row for each job. `scores` has one for each target and predictor, over the later half."""

    forecasts: pd.DataFrame
    scores: pd.DataFrame
    engine: Engine


def backtest_frames(
    jobs: pd.DataFrame | Source | Sequence[Source],
    options: ReadOptions = _NO_OPTIONS,
    settings: Settings = _DEFAULTS,
    capacity: int | None = None,
) -> Backtest:
    """Replay a table of jobs, or logs, in time order. Columns are understood as in a CSV file of jobs.

    `capacity` is the cluster's CPUs. Rows that can't be read are left out, with a warning.
    """
    try:
        import pandas as pd
    except ModuleNotFoundError:
        raise ModuleNotFoundError("backtest_frames needs pandas: pip install pandas", name="pandas") from None

    rejected: list[Rejected] = []
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(jobs, pd.DataFrame):
            paths, options = [Path(folder, "DataFrame")], replace(options, decimal_mark=".")
            jobs.to_csv(paths[0], index=any(jobs.index.names))
        else:
            paths = [Path(one).expanduser() for one in ([jobs] if isinstance(jobs, str | os.PathLike) else jobs)]
        runs = read_runs(paths, options, rejected.append)
    if rejected:
        first = f"line {rejected[0].line} of {Path(rejected[0].file).name}: {rejected[0].reason}"
        warnings.warn(f"{len(rejected):,} rows are left out. The first is {first}", stacklevel=2)
    if not any(history.jobs for history in runs):
        raise InputError("there are no jobs to replay")
    engine, scorecard = Engine(options.cluster, settings), Scorecard()
    forecasts = pd.DataFrame(row for history in runs for row in _rows(engine, history, capacity, scorecard))
    if len(forecasts):
        forecasts["issued_at"] = pd.to_datetime(forecasts["issued_at"], unit="s", utc=True)
    scores = [
        {"target": target, "predictor": name, "jobs": summary.jobs, **vars(figures)}
        | ({f"under_{level}": share for level, share in summary.coverage.items()} if name == "erelong" else {})
        | ({"below_p10": summary.below_p10} if name == "erelong" else {})
        for target, summary in scorecard.summary().later_half.items()
        for name, figures in summary.predictors.items()
    ]
    return Backtest(forecasts, pd.DataFrame(scores), engine)


def _rows(engine: Engine, history: History, capacity: int | None, scorecard: Scorecard) -> Iterator[dict[str, Any]]:
    """A job that has ended has the forecast that it was scored on, and any other its first."""
    unscored: dict[str, dict[str, Any]] = {}
    events = chain(history.initial_capacity_events({"": capacity} if capacity else {}), history)
    for record in records_of(engine, map(validate, events), scorecard):
        if isinstance(record, Outcome):
            row = unscored.pop(f"{record.job.job_id}/{record.job.attempt}", {"job_id": record.job.job_id})
            row |= {name: getattr(record.job, name) for name in _JOB_FIELDS}
            for target, score in record.errors.items():
                figures = asdict(score.forecast) | score.baselines | {"actual": score.actual}
                row |= {f"{target}_{name}": value for name, value in figures.items()}
            yield row
        elif record.kind == "submit":
            unscored[f"{record.job_id}/{record.attempt}"] = _row_of(record)
    yield from unscored.values()


def _row_of(forecast: Forecast) -> dict[str, Any]:
    row = {name: getattr(forecast, name) for name in ("job_id", "attempt", "issued_at", "confidence")}
    for target in TARGETS:
        if quantiles := getattr(forecast, target):
            row |= {f"{target}_{level}": value for level, value in asdict(quantiles).items()}
    return row
