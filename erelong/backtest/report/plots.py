"""The report's charts. Each bins its jobs, so that its size does not depend on how many there are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from erelong.backtest.metrics import LEVELS, SITE_BASELINES, Column, Sheet
from erelong.backtest.report.charts import Axis, Chart
from erelong.backtest.report.labels import amount
from erelong.backtest.summary import title
from erelong.formatting import percent
from predictors.targets import EFFICIENCY, MEMORY

BANDS = tuple(tenths / 10 for tenths in range(1, 11))

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_DURATIONS = (0, _MINUTE, 10 * _MINUTE, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 30 * _DAY, 365 * _DAY)
_MARKS = {MEMORY.name: (0, *(4**power for power in range(12, 26))), EFFICIENCY.name: (0, 0.25, 0.5, 1, 2, 4, 8, 16)}


def error_over_time(sheet: Sheet, drifts: Sequence[float]) -> Chart | None:
    if not (chunks := _chunks(sheet, min_jobs=40, max_chunks=24)):
        return None
    errors = {name: [float(part.errors(name).mean()) for part in chunks] for name in _drawing_order(sheet)}
    for name in SITE_BASELINES:
        if name in errors and sheet.errors(name).mean() > 1.5 * sheet.errors("last2").mean():
            del errors[name]  # at its scale, the other lines would merge
    chart = Chart(_time_axis(sheet), _from_zero("log error", max(map(max, errors.values()))))
    for name, means in errors.items():
        chart.plot(name, title(name), _middles(chunks), means)
    chart.mark("drift", "drift alert", np.searchsorted(sheet.submitted, drifts))
    return chart


def coverage_over_time(sheet: Sheet) -> Chart | None:
    if not (chunks := _chunks(sheet, min_jobs=100, max_chunks=20)):
        return None
    # In log odds, 90%, 95% and 99% are far enough apart to tell which line belongs to which.
    ticks = [(level, percent(level)) for level in LEVELS.values()]
    chart = Chart(_time_axis(sheet), Axis("jobs under it", 0.02, 0.998, ticks, lambda p: np.log(p / (1 - p))))
    coverages = [part.coverage() | {"p10": part.below_p10()} for part in chunks]
    for quantile, level in LEVELS.items():
        chart.plot(f"{quantile} promise", "", [chart.x.low, chart.x.high], [level, level])
        chart.plot(quantile, quantile, _middles(chunks), [coverage[quantile] for coverage in coverages])
    return chart


def forecast_against_actual(sheet: Sheet) -> Chart:
    chart = Chart(_value_axis(sheet, "actual"), _value_axis(sheet, "erelong's p50"))
    chart.shade(sheet.actual, sheet.points("erelong"), _bins(sheet))
    ends = [chart.x.low, chart.x.high]
    chart.plot("promise", "exactly right", ends, ends)
    return chart


def densities(sheet: Sheet) -> Chart:
    x, bins = _value_axis(sheet, sheet.target.short), _bins(sheet)
    columns = {"actual": sheet.actual} | {name: sheet.points(name) for name in ("last2", "erelong")}
    shares = {name: np.histogram(x.share(values), bins, (0, 1))[0] / len(sheet) for name, values in columns.items()}
    # On a square-root scale, a spike at zero wait does not flatten all the rest.
    ticks = [(share, percent(share)) for share in (0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)]
    tallest = max(float(each.max()) for each in shares.values())
    chart = Chart(x, Axis("share of jobs", 0, next(share for share, _ in ticks if share >= tallest), ticks, np.sqrt))
    steps = np.repeat(np.linspace(0, 1, bins + 1), 2)
    for name, heights in shares.items():
        chart.trace(name, title(name), steps, chart.y.share(np.pad(np.repeat(heights, 2), 1)))
    return chart


def error_bands(sheet: Sheet) -> Chart:
    ticks = [(share, percent(share)) for share in (0, *BANDS[1::2])]
    chart = Chart(Axis("off by at most", 0, 1, ticks), Axis("share of jobs", 0, 1, ticks))
    bands = np.linspace(0, 1, 21)
    for name in _drawing_order(sheet):
        chart.plot(name, title(name), bands, [sheet.within(name, band) for band in bands])
    return chart


def _drawing_order(sheet: Sheet) -> list[str]:
    """The predictors with erelong last, which puts its line on top."""
    return list(reversed(sheet.predictions))


def _bins(sheet: Sheet) -> int:
    return min(max(math.isqrt(len(sheet)), 10), 32)


def _chunks(sheet: Sheet, min_jobs: int, max_chunks: int) -> list[Sheet]:
    """Up to `max_chunks` equal runs of at least `min_jobs` jobs, or none if there are too few to make a line."""
    count = min(len(sheet) // min_jobs, max_chunks)
    if count < 3 or sheet.submitted[0] == sheet.submitted[-1]:
        return []
    return [sheet.part(rows) for rows in np.array_split(np.arange(len(sheet)), count)]


def _middles(chunks: Sequence[Sheet]) -> Column:
    sizes = np.array([len(part) for part in chunks], float)
    return np.asarray(sizes.cumsum() - sizes / 2)


def _time_axis(sheet: Sheet) -> Axis:
    """It counts jobs, and is labelled with their dates. In plain time, a few early jobs would crush all the others."""
    places = np.arange(1, 6, 2) * len(sheet) // 6
    moments = [datetime.fromtimestamp(at, UTC) for at in sheet.submitted[places]]
    span = (moments[-1] - moments[0]).total_seconds()
    form = "%b %Y" if span > 150 * _DAY else "%d %b" if span > 5 * _DAY else "%d %b %H:%M"
    ticks = [(float(place), f"{moment:{form}}") for place, moment in zip(places, moments, strict=True)]
    return Axis("jobs, in order of submission", 0, len(sheet), ticks)


def _value_axis(sheet: Sheet, label: str) -> Axis:
    """The scale on which errors are measured, over all but the most extreme outcomes and forecasts."""
    target = sheet.target
    marks = _MARKS.get(target.name, _DURATIONS)
    least, most = np.quantile(np.concatenate([sheet.actual, sheet.points("erelong")]), [0.002, 0.998])
    low = max(mark for mark in marks if mark <= least)
    high = max(float(most), min((mark for mark in marks if mark > low), default=2 * low))

    def warp(values: Column) -> Column:
        return np.log(values + target.floor)

    return Axis(label, low, high, [(mark, amount(mark, target)) for mark in marks], warp)


def _from_zero(label: str, top: float) -> Axis:
    """An axis with about five round ticks."""
    top = max(top, 0.05)
    decade = 10 ** math.floor(math.log10(top / 5))
    step = next(decade * factor for factor in (1, 2, 5, 10) if 5.001 * decade * factor >= top)
    values = [step * index for index in range(math.ceil(top / step - 1e-9) + 1)]
    return Axis(label, 0, values[-1], [(value, f"{value:g}") for value in values])
