"""The report's verdicts on the figures, with every threshold that they rest on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from erelong.backtest.metrics import MIN_JOBS, SITE_BASELINES, Sheet
from erelong.backtest.report.labels import amount
from erelong.backtest.summary import title
from erelong.formatting import count, percent

MARGIN = 0.03
"""Errors within this share of each other count as level, and so does coverage this close to its nominal level."""
MIN_TENTHS_WON = 8
"""A win must hold in this many tenths of the history. Jobs come in bursts, so a test that counts them would flatter."""
MAX_MISSED = 0.1 + MARGIN
"""An end of the range from p10 to p90 holds if it misses no more than this."""
MAX_WORST_TENTH = 0.2
"""An end that misses more than this in some tenth is remarked on."""

Grade = Literal["better", "level", "worse", "few"]

_BASELINES = {"last2": "last-2", "limit": "the user's limit", "scheduler": "the scheduler's stand-in"}


@dataclass(frozen=True)
class Finding:
    """How erelong did on one target against the strongest baseline, with any caveats."""

    target: str
    grade: Grade
    summary: str
    caveats: list[str]


def judge(sheet: Sheet) -> Finding:
    strongest = min(
        (name for name in _BASELINES if name in sheet.predictions), key=lambda name: sheet.errors(name).mean()
    )
    ours, theirs = sheet.errors("erelong"), sheet.errors(strongest)
    error, baseline, target = float(ours.mean()), float(theirs.mean()), sheet.target.short
    if len(sheet) < MIN_JOBS:
        summary = f"Log error is {error:.2f}, against {baseline:.2f} for {_BASELINES[strongest]}, on only"
        return Finding(target, "few", f"{summary} {count(len(sheet), 'job')}.", [])

    won = sum(bool(part.sum() < 0) for part in np.array_split(ours - theirs, 10))
    grade: Grade = "level"
    if error > baseline * (1 + MARGIN):
        grade = "worse"
    elif error < baseline * (1 - MARGIN) and won >= MIN_TENTHS_WON:
        grade = "better"
    others = [name for name in SITE_BASELINES if name in sheet.predictions and name != strongest]
    comparisons = [f"{_compared(sheet.answered_by(name), name)}. It is" for name in others if sheet.answered_by(name)]
    summary = (
        f"Its error is {' '.join([*comparisons, _compared(sheet, strongest)])}, "
        f"and lower in {won} of 10 stretches of the history. "
        f"It is within a factor of two for {percent(float((ours <= np.log(2)).mean()))} of jobs. "
        f"Its p90 covers {percent(sheet.coverage()['p90'], 1)}, and {percent(sheet.below_p10(), 1)} fall under its p10."
    )
    return Finding(target, grade, summary, [*_error_caveats(sheet, strongest), *_coverage_caveats(sheet)])


def _compared(sheet: Sheet, name: str) -> str:
    error, baseline = (float(sheet.errors(each).mean()) for each in ("erelong", name))
    if baseline and (change := abs(error / baseline - 1)) >= 0.005:
        return f"{percent(change)} {'lower' if error < baseline else 'higher'} than that of {_BASELINES[name]}"
    return f"{error:.2f}, against {baseline:.2f} for {_BASELINES[name]}"


def _error_caveats(sheet: Sheet, strongest: str) -> Iterator[str]:
    """Where something simpler did better, by this measure or another."""
    figures = {name: sheet.figures(name) for name in sheet.predictions}
    ours, theirs, label = figures["erelong"], figures[strongest], _BASELINES[strongest]
    for name, member in figures.items():
        if name not in _BASELINES and ours.log_error > member.log_error * (1 + MARGIN):
            yield f"{title(name)} alone has a lower error: {member.log_error:.2f} against {ours.log_error:.2f}."
    if theirs.within_20_percent > ours.within_20_percent + MARGIN:
        shares = f"{percent(ours.within_20_percent)} of jobs against {percent(theirs.within_20_percent)}"
        yield f"It is within 20% less often than {label}: {shares}."
    if ours.mean_absolute_error > theirs.mean_absolute_error * (1 + MARGIN):
        misses = (amount(each.mean_absolute_error, sheet.target) for each in (ours, theirs))
        yield f"Its mean absolute error is larger than that of {label}: {' against '.join(misses)}."


def _coverage_caveats(sheet: Sheet) -> Iterator[str]:
    if sheet.misses("p90").mean() > MAX_MISSED:
        yield "Its ranges are too narrow: p90 should cover 90%."
    elif (sheet.actual < sheet.quantile("p90")).mean() > 0.9 + MARGIN:
        yield "Its ranges are on the cautious side: p90 need cover only 90%."
    if (missed := sheet.worst_tenth("p90") or 0) > MAX_WORST_TENTH:
        yield f"In the worst tenth of the history, p90 covers only {percent(1 - missed)}."
    if sheet.below_p10() > MAX_MISSED:
        yield "Its ranges begin too high: only 10% should fall under p10."
    if (missed := sheet.worst_tenth("p10") or 0) > MAX_WORST_TENTH:
        yield f"In the worst tenth of the history, {percent(missed)} fall under p10."
