"""A backtest's figures as one record, and as the tables that `erelong backtest` prints."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from erelong.backtest.metrics import MIN_JOBS, Figures, Sheet, WaitClasses
from erelong.formatting import percent, size
from erelong_protocol.members import MEMBERS
from predictors.targets import TARGETS, WAIT

_TITLES = {"limit": "user's limit", "scheduler": "scheduler stand-in"} | {
    name: spec.title for name, spec in MEMBERS.items()
}


class TargetSummary(Struct, frozen=True, kw_only=True):
    """One target's figures over some of its jobs: each predictor's point errors, and then erelong's ranges."""

    jobs: int
    predictors: dict[str, Figures]
    pinball_vs_recent: float | None
    coverage: dict[str, float]
    below_p10: float
    p90_worst_tenth: float | None


class Summary(Struct, frozen=True, kw_only=True):
    """The figures by target, with the cold start and without it. They are from one scored job in every `step`."""

    all_jobs: dict[str, TargetSummary]
    later_half: dict[str, TargetSummary]
    wait_balanced_accuracy: float | None
    step: int


def title(predictor: str) -> str:
    """A predictor's name for display. A new member needs no entry here."""
    return _TITLES.get(predictor, predictor)


def display_order(predictor: str) -> int:
    return [*_TITLES, predictor].index(predictor)


def summarise(sheets: Mapping[str, Sheet], classes: WaitClasses | None, step: int) -> Summary:
    return Summary(
        all_jobs={name: _summarise(sheet) for name, sheet in sheets.items()},
        later_half={name: _summarise(later) for name, sheet in sheets.items() if (later := sheet.later_half())},
        wait_balanced_accuracy=classes.balanced_accuracy() if classes else None,
        step=step,
    )


def _summarise(sheet: Sheet) -> TargetSummary:
    missed = sheet.worst_tenth("p90")
    return TargetSummary(
        jobs=len(sheet),
        predictors={name: sheet.figures(name) for name in sheet.predictions},
        pinball_vs_recent=sheet.pinball_vs_recent(),
        coverage=sheet.coverage(),
        below_p10=sheet.below_p10(),
        p90_worst_tenth=None if missed is None else 1 - missed,
    )


def tables(summary: Summary) -> RenderableType:
    if not summary.all_jobs:
        return "Too few jobs have finished to score anything."
    note = "Log error is the mean of |ln(forecast / actual)| with a small floor under both: lower is better."
    if any("scheduler" in one.predictors for one in summary.all_jobs.values()):
        note += " A log keeps no scheduler's estimates, so backfill by the users' limits stands in for them."
    if (fewest := min(one.jobs for one in summary.all_jobs.values())) < MIN_JOBS:
        note += f" With as few as {fewest} jobs, the models have hardly begun to learn."
    if summary.step > 1:
        note += f" The history is long, so the figures are from one job in every {summary.step}."
    parts: list[RenderableType] = ["All jobs, the cold start included:", _predictor_table(summary), note]
    if any(one.jobs >= MIN_JOBS for one in summary.later_half.values()):
        parts += ["\nerelong on the later half of the jobs, after warm-up:", _later_half_table(summary)]
    return Group(*parts)


def _predictor_table(summary: Summary) -> Table:
    table = Table("target", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("predictor", no_wrap=True)
    for heading in ("jobs", "log\nerror", "vs\nlast-2", "within\n20%", "under\np10", "p90\ncovers"):
        table.add_column(heading, justify="right")
    for target, scores in summary.all_jobs.items():
        for name, figures in scores.predictors.items():
            ours = name == "erelong"
            table.add_row(
                TARGETS[target].short if ours else "",
                title(name),
                f"{scores.jobs:,}" if ours else "",
                f"{figures.log_error:.3f}",
                _cell(figures.vs_last2, ".2f"),
                percent(figures.within_20_percent),
                percent(scores.below_p10, 1) if ours else "",
                percent(scores.coverage["p90"], 1) if ours else "",
                style="bold" if ours else None,
            )
        table.add_section()
    return table


def _later_half_table(summary: Summary) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False)
    rows: dict[str, list[str]] = {}
    for name, scores in summary.later_half.items():
        target, ours = TARGETS[name], scores.predictors["erelong"]
        table.add_column(target.short, justify="right")
        error, unit = ours.mean_absolute_error, name.rpartition("_")[2]
        cells = {
            "jobs": f"{scores.jobs:,}",
            "log error": f"{ours.log_error:.3f}",
            "vs last-2": _cell(ours.vs_last2, ".3f"),
            "pinball vs recent": _cell(scores.pinball_vs_recent, ".3f"),
            "under p10": percent(scores.below_p10, 1),
            **{f"{level} covers": percent(scores.coverage[level], 1) for level in ("p90", "p95", "p99")},
            "p90, worst tenth": _cell(scores.p90_worst_tenth, ".1%"),
            "within 20%": percent(ours.within_20_percent, 1),
            "last-2 within 20%": percent(scores.predictors["last2"].within_20_percent, 1),
            "mean abs. error": {"seconds": f"{error:,.0f} s", "bytes": size(error)}.get(unit, percent(error)),
            "balanced accuracy": _cell(summary.wait_balanced_accuracy if target is WAIT else None, ".3f"),
        }
        for label, cell in cells.items():
            rows.setdefault(label, []).append(cell)
    for label, row in rows.items():
        table.add_row(label, *row)
    return table


def _cell(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)
