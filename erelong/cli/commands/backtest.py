"""`erelong backtest`."""

from __future__ import annotations

import math
import signal
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.parse import quote

import typer

from connectors.errors import InputError
from connectors.feed.capacity import warn_of_unused
from connectors.feed.site import SiteOptions
from connectors.feed.text_folder import TextFolder
from connectors.parsing.options import ReadOptions
from connectors.parsing.times import find_zone
from erelong.cli import logs
from erelong.cli.options import common
from erelong.cli.options.groups import with_groups
from erelong.cli.options.models import model_options
from erelong.cli.options.outputs import check_distinct, check_replaceable, check_writable, is_stdout
from erelong.cli.options.reading import read_options
from erelong.cli.options.site import Operators, PrivateData
from erelong.cli.progress import Progress
from erelong_protocol.settings import Settings

ForecastsOut = Annotated[
    Path | None,
    typer.Option(metavar="OUT.jsonl", readable=False, help="Write every forecast here, one JSON record a line."),
]
ReportOut = Annotated[
    Path | None, typer.Option(metavar="OUT.html", readable=False, help="Write a report here, as one web page.")
]
SaveOut = Annotated[
    Path | None,
    typer.Option(metavar="FILE", readable=False, help="Save what was learned here, for a service's --start-from."),
]

TextsIn = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Jobs' scripts and input decks, named by job id, as 4711.sh and 4711.xml."),
]


Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="Leave out what happened before this, as in 2024-03-01.")
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Leave out what happened from this time on.")]

MAX_CLUSTERS = 100


@with_groups(settings=model_options, options=read_options)
def backtest(
    files: common.Files,
    options: ReadOptions,
    settings: Settings,
    forecasts: ForecastsOut = None,
    report: ReportOut = None,
    save: SaveOut = None,
    since: Since = None,
    until: Until = None,
    capacity: common.Capacity = None,
    texts: TextsIn = None,
    private_data: PrivateData = "auto",
    operator: Operators = None,
    json: common.Json = False,
) -> None:
    """Replay scheduler logs in time order, and score the forecasts beside the baselines."""
    from connectors.feed.sorted_history import Window, read_sorted

    capacities = common.capacities(capacity)
    window = Window(_time(since, "--since", options, -math.inf), _time(until, "--until", options, math.inf))
    if window.since >= window.until:
        raise typer.BadParameter(f"{until} is not after {since}", param_hint="--until")
    outputs = {"--forecasts": forecasts, "--report": report, "--save": save}
    check_distinct(files, outputs)
    is_stdout_taken = is_stdout(forecasts) or is_stdout(report)
    if json and is_stdout_taken:
        raise typer.BadParameter("standard output is taken by --forecasts or --report", param_hint="--json")
    for number in (signal.SIGTERM, signal.SIGHUP):  # end as on Ctrl-C, which removes the temporary copy of the jobs
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    folder = TextFolder(texts) if texts else None
    with TemporaryDirectory(prefix="erelong-") as scratch, Progress() as progress:
        reading = progress.begin("Reading", None)
        with common.RejectReporter() as on_reject:
            found = read_sorted(
                files, options, on_reject, Path(scratch), window,
                lambda records: progress.update(reading, records, f"Read {records:,} records"),
                lambda clusters: _check_clusters(clusters, for_one=bool(capacities or folder)),
            )  # fmt: skip
        progress.remove(reading)
        between = " between --since and --until" if since or until else ""
        if not (histories := [history for history in found if history.jobs]):
            whose = f" of the cluster {options.cluster}" if options.cluster_given else ""
            raise InputError(f"there are no jobs{whose} in {', '.join(map(str, files))}{between}")
        for history in found:
            if not history.jobs:
                common.say(f"The cluster {history.cluster} has no jobs{between}, and is left out.", "yellow")
        is_several = len(found) > 1
        paths = [_outputs(outputs, history.cluster if is_several else None, files) for history in histories]
        warn_of_unused(capacities, histories[0].partitions)
        from erelong.backtest.clusters import Backtest, run_all
        from erelong.backtest.summary import tables
        from predictors.engine.warmup import warm_up

        warm_up(settings)  # so that compiling does not skew the time left, and no cluster's process repeats it
        backtests = [
            Backtest(
                history=history,
                since=window.since,
                settings=settings,
                capacities=capacities,
                texts=folder,
                files=[file.name for file in files],
                unreadable=on_reject.count,
                site=SiteOptions(private_data, tuple(operator or ())),
                is_named=options.cluster_given or is_several,
                forecasts=own["--forecasts"],
                report=own["--report"],
                save=own["--save"],
            )
            for history, own in zip(histories, paths, strict=True)
        ]
        titles = [f"Replaying {one.jobs:,} jobs{f' of {one.cluster}' * is_several}" for one in histories]
        tasks = [progress.begin(title, one.events) for title, one in zip(titles, histories, strict=True)]
        results = run_all(backtests, lambda index, events: progress.update(tasks[index], events))
    summaries = {history.cluster: result.summary for history, result in zip(histories, results, strict=True)}
    if json:
        common.print_json({"clusters": summaries} if is_several else results[0].summary)
    console = logs.stderr if is_stdout_taken else common.stdout
    for cluster, summary in () if json else summaries.items():
        if is_several:
            console.print(f"\n{cluster}", style="bold")
        console.print(tables(summary))
    if folder:
        matched, jobs = results[0].jobs_with_texts, histories[0].jobs
        common.say(f"{matched:,} of {jobs:,} jobs had a script or a deck named by their id in {texts}.")
    for one in backtests:
        if one.forecasts and is_several:
            common.say(f"Wrote the forecasts to {one.forecasts}.")
        if one.report:
            common.say(f"Wrote the report to {one.report}.")
        if one.save:
            common.say(f"Saved the models to {one.save}. Give that to `serve` or `worker` as --start-from.")


def _time(text: str | None, option: str, options: ReadOptions, default: float) -> float:
    """A date or a time with no zone is in that of --timezone."""
    if text is None:
        return default
    try:
        moment = datetime.fromisoformat(text.strip())
        return (moment if moment.tzinfo else moment.replace(tzinfo=find_zone(options.timezone))).timestamp()
    except (OverflowError, ValueError):
        raise typer.BadParameter(
            f"{text!r} is not a date or a time, such as 2024-03-01 or 2024-03-01T08:00", param_hint=option
        ) from None


def _check_clusters(clusters: int, *, for_one: bool) -> None:
    if clusters > (1 if for_one else MAX_CLUSTERS):
        cause = "--capacity and --texts are for one" if for_one else f"the limit is {MAX_CLUSTERS}"
        raise InputError(f"the input holds jobs of {clusters:,} clusters, and {cause}. Give --cluster.")


def _outputs(given: dict[str, Path | None], cluster: str | None, files: list[Path]) -> dict[str, Path | None]:
    """The files to write. Of several clusters, each has its own, as `report.east.html`.

    A path that can't be written must not cost a whole replay, nor a bad log an earlier run's output.
    """
    for option, path in given.items():
        if cluster is not None and path and (is_stdout(path) or (path.exists() and not path.is_file())):
            raise typer.BadParameter(f"several clusters can't share {path}. Give --cluster", param_hint=option)
    mark = "" if cluster is None else f".{quote(cluster, safe='')}"
    paths = {option: path and path.parent / f"{path.stem}{mark}{path.suffix}" for option, path in given.items()}
    check_distinct(files, paths)
    for option, path in paths.items():
        if path and option == "--save":
            check_replaceable(path, option)
        elif path:
            check_writable(path, option)
    return paths
