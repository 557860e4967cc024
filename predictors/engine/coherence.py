"""Makes a job's wait, runtime and response time agree with each other, and with its limit.

Each has a model of its own, since quantiles don't add. But a job can't end before it has waited and run a little, nor
later than its limit after its start, and what holds for every outcome holds for every quantile. Where
the start is all but known, the end is left the range of the runtime.
"""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct

from erelong_protocol.records import Quantiles
from predictors.distribution import (
    MEDIAN,
    P10,
    P99,
    PUBLISHED,
    Distribution,
    count_at,
    hazard_at,
    insert_sorted,
    write_beyond,
)
from predictors.engine.prediction import JobPrediction
from predictors.kernel import allocating_routine, kernel, routine
from predictors.state.arrays import Floats, Indices
from predictors.targets import LARGEST, RESPONSE, RUNTIME, WAIT, WAIT_CLASS_EDGES

WAIT_SHARE = 0.25
"""An upper quantile of the response that is too late also hints at a longer wait, which rises by this share of the
gap, on the log scale. Cutting only the response would cost it coverage."""

_FLOOR = float(RUNTIME.floor)
_PARTS = 100_000
_WAITS, _RESPONSES, _REMAINING, _CLASSES = range(4)
_NOT_ASKED, _EDGES = np.zeros(0), np.array(WAIT_CLASS_EDGES)
_SHAPE = 4, len(PUBLISHED)
assert len(_EDGES) + 1 == len(PUBLISHED), "the classes need a row of their own length"


class QueuedRanges(Struct, gc=False):
    """`classes` are the probabilities of the wait classes. They are rounded, and add up to 1."""

    waits: Quantiles
    responses: Quantiles
    remaining_wait: Quantiles
    classes: tuple[float, ...]


def queued_ranges(
    prediction: JobPrediction, limit: float | None, held: float, queued: float, asked: Distribution | None
) -> QueuedRanges:
    """For a job that was `held`, and has since been `queued`, for so long. `asked` is a newer forecast of its wait."""
    targets, counts = prediction.targets, np.empty(_SHAPE, np.int64)
    wait = targets[WAIT].distribution
    logs = wait.logs, targets[RUNTIME].distribution.logs, targets[RESPONSE].distribution.logs
    seconds = float(limit or math.inf), float(held), float(queued)
    _write_ranges(logs, asked.logs if asked else _NOT_ASKED, wait.ceiling, seconds, counts)
    waits, responses, remaining, classes = counts.tolist()
    shares = tuple([count / _PARTS for count in classes])
    return QueuedRanges(Quantiles(*waits), Quantiles(*responses), Quantiles(*remaining), shares)


def wait_and_response(prediction: JobPrediction, limit: float | None) -> tuple[Distribution, Distribution]:
    """The distributions that are published for a queued job. The models learn from their own, unchanged."""
    wait, runtime, response = (prediction.targets[target].distribution for target in (WAIT, RUNTIME, RESPONSE))
    waits, responses = np.empty((2, len(wait.logs)))
    _write_coherent((wait.logs, runtime.logs, response.logs), float(limit or math.inf), wait.ceiling, waits, responses)
    return Distribution(WAIT, waits, wait.ceiling), Distribution(RESPONSE, responses)


@kernel
def _write_ranges(
    logs: tuple[Floats, Floats, Floats], asked: Floats, max_wait: float, seconds: tuple[float, ...], counts: Indices
) -> None:
    """`logs` are the wait's, the runtime's and the response's. `seconds` are the limit, held and queued."""
    (limit, held, queued), own = seconds, np.empty((3, len(logs[0])))
    first, responses, waits = own[0], own[1], own[2]
    _reconcile(logs, limit, max_wait, first, responses)
    if queued and not len(asked):
        write_beyond(first, math.log(queued + _FLOOR), max_wait, waits)
    else:
        waits = asked if len(asked) else first
    for k in range(len(PUBLISHED)):
        level = PUBLISHED[k]
        counts[_WAITS, k] = count_at(waits[level], _FLOOR, held, 1)
        counts[_REMAINING, k] = count_at(waits[level], _FLOOR, -queued, 1)
        # The response is later by as much as the wait has grown.
        end = count_at(responses[level], _FLOOR, held, 1) + counts[_WAITS, k] - count_at(first[level], _FLOOR, held, 1)
        insert_sorted(counts[_RESPONSES], k, end)
    _bound_again(counts[_WAITS], logs[1], limit, counts[_RESPONSES])
    _write_classes(waits, held, counts[_CLASSES])


@routine
def _bound_again(waits: Indices, runtimes: Floats, limit: float, ends: Indices) -> None:
    """The bounds of `_reconcile` once more, since ageing and rounding move each range by itself."""
    shortest = count_at(runtimes[P10], _FLOOR, 0.0, 1)
    for k in range(len(ends)):
        run = count_at(runtimes[PUBLISHED[k]], _FLOOR, 0.0, 1)
        latest = min(waits[k] + max(int(min(limit, LARGEST)), run), waits[-1] + run)
        ends[k] = max(min(ends[k], latest), waits[k] + shortest, waits[0] + run)


@routine
def _write_classes(waits: Floats, held: float, counts: Indices) -> None:
    below = 0
    for k in range(len(_EDGES)):
        before, edge = below, _EDGES[k] - held
        below = round(-_PARTS * math.expm1(-hazard_at(waits, math.log(edge + _FLOOR)))) if edge > 0 else 0
        counts[k] = below - before
    counts[-1] = _PARTS - below


@kernel
def _write_coherent(
    logs: tuple[Floats, Floats, Floats], limit: float, max_wait: float, waits: Floats, ends: Floats
) -> None:
    _reconcile(logs, limit, max_wait, waits, ends)


@allocating_routine
def _reconcile(
    logs: tuple[Floats, Floats, Floats], limit: float, max_wait: float, waits: Floats, responses: Floats
) -> None:
    runs, longest = np.empty(len(waits)), np.empty(len(waits))
    for k in range(len(runs) - 1, -1, -1):
        waits[k], runs[k], responses[k] = logs[0][k], math.exp(logs[1][k]) - _FLOOR, logs[2][k]
        # Some sites let jobs overrun, and a job with no limit still has a longest likely run.
        longest[k] = max(limit if limit < math.inf else runs[-1], runs[k])
    for k in range(MEDIAN + 1, len(waits)):
        needed = math.exp(responses[k]) - longest[k]
        if needed > math.exp(waits[k]):
            waits[k] += WAIT_SHARE * (math.log(needed) - waits[k])
        waits[k] = min(max(waits[k], waits[k - 1]), max_wait)
    for k in range(len(waits)):
        wait = math.exp(waits[k])
        earliest = max(wait + runs[min(k, P10)], math.exp(waits[min(k, P10)]) + runs[k])
        latest = min(wait + longest[k], math.exp(waits[max(k, P99)]) + runs[k])
        responses[k] = math.log(max(min(math.exp(responses[k]), latest), earliest))
