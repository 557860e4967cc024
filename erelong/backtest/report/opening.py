"""The three sentences that open the report: the gain over what a site has, whether ranges hold, and the saving."""

from __future__ import annotations

import math
from collections.abc import Mapping

from erelong.backtest.metrics import MIN_JOBS, Sheet
from erelong.backtest.report import labels
from erelong.backtest.report.verdict import MARGIN, MAX_MISSED
from erelong.backtest.savings import Saving
from erelong.formatting import count, listed, percent
from predictors.targets import MEMORY, RUNTIME, WAIT

_OUTCOMES = {RUNTIME.name: "runtimes", WAIT.name: "waits", MEMORY.name: "memory peaks"}


def sentences(sheets: Mapping[str, Sheet], time: Saving, memory: Saving) -> list[str]:
    """There are none if there are too few jobs to conclude anything."""
    judged = {name: sheets[name] for name in _OUTCOMES if len(sheets.get(name, ())) >= MIN_JOBS}
    return [_gain(judged), _ranges(judged), _saving(time, memory)] if judged else []


def _gain(sheets: Mapping[str, Sheet]) -> str:
    runtime, wait = _against(sheets.get(RUNTIME.name), "limit"), _against(sheets.get(WAIT.name), "scheduler")
    stand_in = "a rough stand-in for the scheduler's estimates, which a log does not keep"
    first = (
        f"erelong's runtime forecasts have {runtime[0]} the users' limits ({runtime[1]})"
        if runtime
        else "Too few jobs here have both a time limit and a runtime to compare erelong with the users' limits"
    )
    if wait is None:
        return f"{first}, and the log has no scheduler's estimates, nor the limits and waits to work out a stand-in."
    return f"{first}, {'and' if runtime else 'but'} its wait forecasts have {wait[0]} {stand_in} ({wait[1]})."


def _against(sheet: Sheet | None, baseline: str) -> tuple[str, str] | None:
    """How erelong's error compares, and both as factors, on just the jobs that the baseline has an answer for."""
    if sheet is None or len(both := sheet.answered_by(baseline)) < MIN_JOBS:
        return None
    ours, theirs = (float(both.errors(name).mean()) for name in ("erelong", baseline))
    if abs(ours - theirs) <= MARGIN * theirs:
        comparison = "about the same error as"
    elif ours < theirs:
        comparison = f"{percent(1 - ours / theirs)} less error than"
    else:
        comparison = f"{percent(ours / theirs - 1)} more error than" if ours < 10 * theirs else "far more error than"
    return comparison, f"typically off by a factor of {_factor(ours)}, against {_factor(theirs)}"


def _factor(log_error: float) -> str:
    factor = math.exp(log_error)
    return f"{factor:.2f}" if factor < 1.5 else f"{factor:.1f}" if factor < 10 else f"{factor:,.0f}"


def _ranges(sheets: Mapping[str, Sheet]) -> str:
    below = {name: sheet.below_p10() for name, sheet in sheets.items()}
    above = {name: 1 - sheet.coverage()["p90"] for name, sheet in sheets.items()}
    lower, upper = (max(shares.values()) <= MAX_MISSED for shares in (below, above))
    verdict = {
        (True, True): "hold at both ends",
        (False, True): "hold at the upper end, but not always at the lower",
        (True, False): "hold at the lower end, but not always at the upper",
        (False, False): "are too narrow at both ends",
    }[lower, upper]
    over = listed([f"{percent(share)} of {_OUTCOMES[name]}" for name, share in above.items()])
    under = listed([percent(share) for share in below.values()])
    return f"The ranges {verdict}: {over} came out above their range, and {under} below it, where 10% may."


def _saving(time: Saving, memory: Saving) -> str:
    if not time.jobs:
        first = "The log has no time limits for its advice to lower"
    elif not time.lowered:
        first = "Its advice would have lowered no time limit, and so saved no time"
    else:
        freed = f"{labels.share(time.share)} of the CPU-hours that users asked for"
        first = f"Its advice on time limits would have freed {freed}, {_cost(time)}"
    if not memory.jobs:
        second = "the log lacks the memory figures to say what advice on memory would save"
    elif not memory.lowered:
        second = "it would have lowered no request for memory"
    else:
        second = f"that on memory would have freed {labels.share(memory.share)} of what they asked for, {_cost(memory)}"
    return f"{first}; {second}."


def _cost(saving: Saving) -> str:
    cut = count(saving.cut_short) if saving.cut_short else "none"
    return f"and cut short {cut} of the {count(saving.lowered, 'job')} that it lowered"
