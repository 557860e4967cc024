"""When the last of many jobs ends. Quantiles don't add, so all the jobs go through the same runs of the scheduler.

1. The simulation gives each step's first start, last start and end, in each run.
2. The wait's models know how the site departs from that, so the starts are moved to their quantiles, run by run.
3. A network and its calibration give the range, as learned from how earlier batches and chains ended.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from erelong_protocol.records import Quantiles
from predictors.distribution import LEVELS, LOGITS, MEDIAN, P10, P90, PUBLISHED, Distribution
from predictors.engine.forecaster import MAX_WAIT, Forecaster
from predictors.engine.prediction import JobPrediction, TargetPrediction
from predictors.engine.stragglers import Straggler
from predictors.features.extractor import COLUMN
from predictors.scheduler.features import SIMULATED
from predictors.scheduler.groups import Group, Runtimes, runtimes_around
from predictors.scheduler.layout import MEDIAN_LEVEL, RUNTIME_LEVELS, SCALE_PER_SPREAD, TIMES, Records
from predictors.scheduler.siblings import Siblings
from predictors.scheduler.spans import END, FIRST, LAST, spans_of
from predictors.scheduler.starts import CAUSES, forecast_starts
from predictors.stacking.specs import TARGET_SPECS
from predictors.stacking.stacks import Query
from predictors.state.arrays import Floats
from predictors.targets import FINISH, RUNTIME

RUNS = 23
"""It must be a prime."""

_LEVELS = (np.arange(RUNS) + 0.5) / RUNS
_at_runtime_levels = itemgetter(*np.searchsorted(LEVELS, RUNTIME_LEVELS - 1e-9).tolist())
_SIMULATED = [COLUMN[name] for name in SIMULATED[:4]]
_TENTHS = (RUNS - 1) * np.array((0.1, 0.5, 0.9))
_SPREADS = SCALE_PER_SPREAD * LOGITS
_NEVER = TIMES[-1]
_PRIOR_SIBLINGS = 3
_LASTING_DOUBT = 0.3
"""However many have ended, a batch's later jobs may differ from them."""


class Wait(NamedTuple):
    """A job's start as the models give it, in seconds at `LEVELS`, and the simulated median that they went by."""

    seconds: Floats
    simulated: float | None = None


@dataclass
class Part:
    """A step: the open jobs under `keys`, or else `count` jobs that would enter as `group`, `after` earlier parts.

    `prediction` is for one more such job, and `issued` is the oldest's. `waits` are those of the first and the last
    that have yet to start. A begin time or maintenance keeps it from starting before `earliest`. `mean_error` is the
    log spread of its mean runtime, as its `siblings` show it. Their limits end its jobs within `latest` seconds.
    """

    prediction: JobPrediction
    after: list[int]
    waits: list[Wait]
    keys: Sequence[str] = ()
    group: Group | None = None
    count: int = 0
    is_alike: bool = True
    earliest: float = 0
    issued: JobPrediction | None = None
    siblings: Siblings = field(default_factory=Siblings)
    straggler: Straggler | None = None
    latest: float = math.inf
    mean_error: float = 0
    waiting: list[int] = field(default_factory=list)
    running: list[int] = field(default_factory=list)


class Finish(NamedTuple):
    """`predicted` counts from `offset`. `starts` and `ends` are by part, and `critical` parts decide the finish."""

    predicted: TargetPrediction
    offset: float
    starts: list[Quantiles]
    ends: list[Quantiles]
    critical: list[int]


class _Runs(NamedTuple):
    """By part and run: the spans as simulated and as moved by the models, and the end of the jobs that are running."""

    simulated: Floats
    moved: Floats
    running_ends: Floats


def wait_of(distribution: Distribution, offset: float = 0, simulated: float | None = None) -> Wait:
    return Wait(np.exp(distribution.logs) - distribution.target.floor + offset, simulated)


def finish_of(parts: Sequence[Part], forecaster: Forecaster, now: float, *, by_part: bool = True) -> Finish | None:
    """`None` if the simulation reaches no end. It changes nothing."""
    spans, running_ends = _simulated(parts, forecaster, now)
    if _median(spans[END].max(axis=0)) >= _NEVER:
        return None
    for part in parts:
        part.earliest = max([part.earliest, *(parts[k].earliest for k in part.after)])
    moved = _moved(parts, spans, running_ends)
    medians = _median(moved[END])
    critical = [int(medians.argmax())]
    while earlier := parts[critical[0]].after:
        critical.insert(0, max(earlier, key=medians.__getitem__))
    predicted = _predicted(parts, critical, _Runs(spans, moved, running_ends), forecaster)
    offset = max(part.earliest for part in parts)
    if not by_part:
        return Finish(predicted, offset, [], [], critical)
    final = wait_of(predicted.distribution, offset).seconds[PUBLISHED]
    return Finish(predicted, offset, *_stretched(parts, critical[-1], moved, final), critical)


def _stretched(
    parts: Sequence[Part], last: int, moved: Floats, final: Floats
) -> tuple[list[Quantiles], list[Quantiles]]:
    """Each part's start and end. What is neither certain nor running already is stretched as the finish was."""
    starts, ends, finish = (
        np.quantile(runs, LEVELS[PUBLISHED], axis=-1).T for runs in (moved[FIRST], moved[END], moved[END].max(axis=0))
    )
    offset = max(part.earliest for part in parts)
    stretch = (np.maximum(final - offset, 0) + 1) / (np.maximum(finish - offset, 0) + 1)
    for k, part in enumerate(parts):
        if part.waiting:
            ends[k] = part.earliest + np.maximum(ends[k] - part.earliest, 0) * stretch
        ends[k] = final if k == last else np.minimum(np.maximum.accumulate(ends[k]), final)
        ends[k] = np.minimum(ends[k], part.latest)
        if part.after:
            starts[k] = part.earliest + np.maximum(starts[k] - part.earliest, 0) * stretch
            starts[k] = np.maximum.accumulate(np.maximum(starts[k], ends[part.after].max(axis=0)))
            ends[k] = np.maximum(ends[k], np.minimum(starts[k], final))
        elif part.waits and part.keys:
            starts[k] = part.waits[0].seconds[PUBLISHED]
    return _ranges(np.minimum(starts, ends)), _ranges(ends)


def runtimes_of(prediction: JobPrediction) -> Runtimes:
    runtimes: Runtimes = _at_runtime_levels(prediction.targets[RUNTIME].base.logs.tolist())
    return runtimes


def _median(runs: Floats) -> Any:
    return np.sort(runs)[..., RUNS // 2]


def _ranges(rows: Floats) -> list[Quantiles]:
    return [Quantiles(*map(round, row)) for row in np.maximum(rows, 0).tolist()]


def _simulated(parts: Sequence[Part], forecaster: Forecaster, now: float) -> tuple[Floats, Floats]:
    """By part and run: the spans of the jobs that have yet to start, and the end of those that run."""
    workload = forecaster.features.workload
    future = [part for part in parts if part.group]
    waiting, pools = workload.with_groups([(part.group, part.count) for part in future if part.group])
    running, nodes = workload.running.cells.copy(), workload.inventory.nodes
    for row, part in enumerate(future, len(waiting) - len(future)):
        part.waiting = [row]
    for part in parts:
        if part.keys:
            part.waiting, part.running = workload.rows_of(part.keys)
        if len(part.keys) > 1 and part.is_alike:
            _learn_from_siblings(part, waiting, running, now)
        if straggler := part.straggler:
            _, [row] = workload.rows_of([straggler.key])
            _prolong(running[row], straggler.runtime)
    alone = waiting if any(part.waiting for part in parts) else waiting[:0]
    starts = forecast_starts(alone, running, nodes.bins, nodes.windows, pools, now, RUNS, -1)
    spans, running_ends = np.zeros((3, len(parts), RUNS)), np.zeros((len(parts), RUNS))
    for k, part in enumerate(parts):
        rows = np.array(part.waiting + [~row for row in part.running])
        own, count = np.minimum(spans_of(starts, waiting, running, rows, now), _NEVER), len(part.waiting)
        if count:
            spans[:, k] = own[:, :count].max(axis=1)
            spans[FIRST, k] = own[FIRST, :count].min(axis=0)
        running_ends[k] = own[END, count:].max(axis=0, initial=0)
    return spans, running_ends


def _prolong(job: Any, runtime: Distribution) -> None:
    """Let a running row last at least as long as `runtime`, which may pass its limit."""
    job["runtimes"] = np.maximum(job["runtimes"], _at_runtime_levels(runtime.logs))
    job["limit"] = max(job["limit"], runtime.at(-1))


def _learn_from_siblings(part: Part, waiting: Records, running: Records, now: float) -> None:
    """Move a batch's rows towards those of its jobs that have ended."""
    own, siblings = np.array(runtimes_of(part.prediction)), part.siblings
    ages = [(count, now - since) for count, since in running[["count", "since"]][part.running].tolist()]
    if part.issued and siblings.ended and siblings.outlived_by(ages):
        # The fresh forecast goes by the jobs that have ended, and does not know that others have outlived them.
        own += np.maximum(runtimes_of(part.issued) - own, 0) * (1 - siblings.weight(ages, 0))
    weight = siblings.weight(ages, _PRIOR_SIBLINGS)
    runtimes = own + weight * (np.array(runtimes_around(siblings.mean, SCALE_PER_SPREAD * siblings.spread)) - own)
    waiting["runtimes"][part.waiting] = running["runtimes"][part.running] = runtimes
    left, median = int(waiting["count"][part.waiting].sum()), max(RUNTIME.value(own.item(MEDIAN_LEVEL)), 1)
    waiting["expected"][part.waiting], part.mean_error = siblings.mean_seconds(ages, left, median, _PRIOR_SIBLINGS)
    waiting["doubt"][part.waiting] = 1 - (1 - _LASTING_DOUBT) * weight
    waiting["mean_error"][part.waiting] = part.mean_error
    waiting["informed"][part.waiting] = bool(siblings.ended or part.mean_error)


def _moved(parts: Sequence[Part], spans: Floats, running_ends: Floats) -> Floats:
    """The spans with the waits that the models give. A step's delay passes on to those after it."""
    moved, ends = spans.copy(), np.maximum(spans[END], running_ends)
    moved[END] = ends
    for k, part in enumerate(parts):
        if not part.waits:
            continue
        # The longest waits fall in the runs where the simulation's are longest. Ties go a way of each step's own.
        ties = np.arange(RUNS) * (1 + 7 * (k + 1) % (RUNS - 1)) % RUNS
        ready, simulated_ready = (runs[part.after].max(axis=0, initial=0) for runs in (moved[END], ends))
        for edge, wait in ((FIRST, part.waits[0]), (LAST, part.waits[-1])):
            gaps = np.maximum(spans[edge, k] - simulated_ready, 0)
            order = np.lexsort((ties, gaps + ready * (wait.simulated is None)))
            learned = np.interp(_LEVELS, LEVELS, wait.seconds)[order.argsort()]
            if wait.simulated is None:
                moved[edge, k] = np.maximum(learned, ready)
            elif part.after:  # today's queue will have gone by then, but not what the simulation misses of it
                moved[edge, k] = ready + gaps + np.maximum(learned - wait.simulated, 0)
            else:  # the models have not seen the plan's other steps
                moved[edge, k] = learned + max(float(_median(gaps)) - wait.simulated, 0)
        moved[LAST, k] = np.maximum(moved[LAST, k], moved[FIRST, k])
        moved[END, k] = np.maximum(moved[LAST, k] + spans[END, k] - spans[LAST, k], running_ends[k])
        if not part.is_alike:  # so its last job need not be the last to start
            moved[END, k] = np.maximum(moved[END, k], spans[END, k])
    return moved


def _predicted(parts: Sequence[Part], critical: list[int], runs: _Runs, forecaster: Forecaster) -> TargetPrediction:
    """For times that count from the latest of the parts' earliest starts."""
    last, part, log = critical[-1], parts[critical[-1]], FINISH.log
    offset = max(one.earliest for one in parts)
    simulated, moved, running_ends = (np.maximum(times - offset, 0) for times in runs)
    early, expected, late = np.sort(moved[END].max(axis=0))[[RUNS // 4, RUNS // 2, RUNS - 1 - RUNS // 4]]
    last_starts, siblings = np.interp(_TENTHS, np.arange(RUNS), np.sort(moved[LAST, last])), part.siblings
    runtimes = part.prediction.targets[RUNTIME].base.logs[[P10, MEDIAN, P90]]
    inputs = {
        "finish.expected": log(expected),
        "finish.early": log(early),
        "finish.late": log(late),
        "finish.simulated": log(_median(simulated[END].max(axis=0))),
        "finish.running": log(_median(running_ends[last])),
        "finish.tail": log(_median(simulated[END, last] - simulated[LAST, last])),
        "finish.first": log(_median(moved[FIRST, last])),
        **{f"finish.last_p{level}": log(start) for level, start in zip((10, 50, 90), last_starts, strict=True)},
        **{f"forecast.runtime_p{level}": runtime for level, runtime in zip((10, 50, 90), runtimes, strict=True)},
        "finish.jobs": math.log1p(len(part.keys) or part.count),
        "finish.running_rows": math.log1p(len(part.running)),
        "finish.ended": math.log1p(siblings.count),
        "finish.depth": math.log(len(critical)),
        "finish.sibling_mean": siblings.mean if siblings.count else math.nan,
        "finish.sibling_spread": siblings.spread if siblings.count else math.nan,
    }
    # The stack keeps the simulation's record for each cause of a wait. Three of those stand for kinds of work here.
    is_one_batch = len(parts) == 1 and part.is_alike
    kind = ("queue" if part.waiting else "unknown") if is_one_batch else "dependency"
    features = part.prediction.features.copy()
    features[_SIMULATED] = CAUSES.index(kind), log(early), log(expected), log(late)
    ceiling = log(min(max(MAX_WAIT, 2 * late), max(one.latest for one in parts)))
    derived = np.array([inputs[name] for name in TARGET_SPECS[FINISH].derived])
    [(distribution, example)] = forecaster.stacks.predict(features, [Query(FINISH, {}, expected, ceiling)], derived)
    _reach_towards(moved[END].max(axis=0), distribution)
    if is_one_batch and part.waiting:  # the network may have seen only batches that were better known
        logs, least = distribution.logs, distribution.logs[MEDIAN] + part.mean_error * _SPREADS
        logs[:] = np.where(_SPREADS > 0, np.maximum(logs, least), np.minimum(logs, least)).clip(log(0), ceiling)
    for wait in part.waits[:1] if part.keys or not part.after else ():  # it can't end before a job has started and run
        soonest = np.maximum(wait.seconds - offset, 0) + RUNTIME.value(runtimes[0])
        np.maximum(distribution.logs, np.log(soonest + FINISH.floor), out=distribution.logs)
    for straggler in (one.straggler for one in parts if one.straggler):  # the network has seen few of those
        np.maximum(distribution.logs, straggler.runtime.less(straggler.age + offset).logs, out=distribution.logs)
    return TargetPrediction(distribution, example, {}, {})


def _reach_towards(ends: Floats, distribution: Distribution) -> None:
    """Bring the median, and the quantiles below it, within a factor of two of the runs' `ends`.

    Work may be unlike any that the network has seen. The runs' upper tail is no guide, as it is the waits' own.
    """
    logs, runs = distribution.logs, np.interp(LEVELS, _LEVELS, np.sort(ends))
    np.minimum(logs, np.log(2 * runs + FINISH.floor), out=logs, where=LOGITS <= 0)
    np.maximum(logs, min(FINISH.log(runs[MEDIAN] / 2), distribution.ceiling), out=logs, where=LOGITS >= 0)
