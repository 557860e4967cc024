"""From a job's features and its members' predictions to the distributions of all its targets, in one compiled call.

1. Boosted trees give a median. Until their first fit, the member with the best discounted error does.
2. A mixture density network predicts the whole distribution, from components centred on that and on other anchors.
3. Conformal levels widen the upper quantiles for as long as they miss too often.
4. A wait is averaged with the simulation's, as far as that has proved right or the job is new to the network.
5. The job's limit, or its earliest start, bounds the result, which the next target's models then read.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from predictors.distribution import LEVELS, MEDIAN, insert_sorted
from predictors.kernel import kernel, routine
from predictors.stacking.derived import derive
from predictors.stacking.mdn import Network, mixture_of
from predictors.stacking.mixture import write_quantiles
from predictors.stacking.reliance import blend, simulated_of
from predictors.stacking.replay_buffer import MISSING, Row, to_steps
from predictors.stacking.trees import sum_of
from predictors.state.arrays import Floats, Indices

MAX_SPAN = 24.0
"""The widest that a distribution can be, on the log scale."""

LAST_INPUTS = ("best_member", "trees", "centre", "floor")
BEST, _TREES, CENTRE, _FLOOR = range(-len(LAST_INPUTS), 0)

StackArrays = tuple[
    float, tuple[int, ...], Indices, tuple[Indices, Indices, Floats], Network, tuple[Floats, ...], Floats
]
"""A target's floor, its layout, the features that it reads, its trees, its network, its levels and its reliance."""

_DERIVED, _DERIVATION, _HAS_TREES, _SIMULATED_AT, _IS_PROVEN = range(5)
"""A layout's numbers. `_DERIVED` counts those inputs, and `_SIMULATED_AT` is -1 for a target with no simulation."""
_STACK, _START, _YOUTH, _CEILING, _LEAST, _LIMIT, _BEST_VALUE, _MEMBERS = range(8)
"""A query's numbers. `_START` is where its row begins, and the base members' predictions come last."""
_PULLED = 1 - np.abs(2 * LEVELS - 1) ** 4  # the far tails stay where they are


@kernel
def predict(
    stacks: Sequence[StackArrays],
    queries: Floats,
    features: Floats,
    burst_group: int,
    overruns: Floats,
    rows: Row,
    logs: Floats,
    medians: Floats,
) -> None:
    """Write each query's row, and its log quantiles. Those go to the last rows of `logs`, after any that are given.

    `medians` gets the network's own, where the simulation then moved it, or else NaN.
    """
    for number in range(len(queries)):
        query, own = queries[number], logs[len(logs) - len(queries) + number]
        floor, layout, columns, (roots, splits, leaves), network, levels, reliance = stacks[int(query[_STACK])]
        row = rows[int(query[_START]) : int(query[_START]) + network[0].shape[1]]
        derived = np.empty(layout[_DERIVED])
        derive(layout[_DERIVATION], features, logs, derived)
        _encode(features, columns, derived, query, floor, layout[_HAS_TREES], row)
        if len(roots):
            centre_on(row, sum_of(roots, splits, leaves, row))
        lowest, highest = bounds_of(floor, query[_CEILING])
        write_quantiles(mixture_of(network, row), levels[burst_group], lowest, highest, own)
        if query[_YOUTH]:
            _pull(query[_YOUTH] * (math.log(query[_BEST_VALUE] + floor) - own[MEDIAN]), lowest, highest, own)
        medians[number] = _adjust(floor, layout, reliance, query, overruns, row, own)


@kernel
def adjust(stacks: Sequence[StackArrays], query: Floats, overruns: Floats, row: Row, logs: Floats) -> None:
    """The last two steps, for log quantiles that have the torch members in them."""
    floor, layout, _, _, _, _, reliance = stacks[int(query[_STACK])]
    _adjust(floor, layout, reliance, query, overruns, row, logs)


@routine
def bounds_of(floor: float, ceiling: float) -> tuple[float, float]:
    return math.log(floor), min(ceiling, math.log(floor) + MAX_SPAN)


@routine
def centre_on(row: Row, median: float) -> None:
    """Put the centre midway between the trees, which know more, and the best member, which learns sooner."""
    row[_TREES] = to_steps(median)
    row[CENTRE] = (int(row[_TREES]) + int(row[BEST])) // 2


@routine
def _encode(
    features: Floats, columns: Indices, derived: Floats, query: Floats, floor: float, has_trees: int, row: Row
) -> None:
    """As if there were no trees yet."""
    for k in range(len(columns)):
        row[k] = to_steps(float(features[columns[k]]))
    for k in range(len(derived)):
        row[len(columns) + k] = to_steps(derived[k])
    for k in range(len(query) - _MEMBERS):
        row[len(columns) + len(derived) + k] = to_steps(math.log(query[_MEMBERS + k] + floor))
    row[BEST] = to_steps(math.log(query[_BEST_VALUE] + floor))
    row[_TREES], row[_FLOOR] = MISSING, to_steps(math.log(floor))
    row[CENTRE] = row[len(columns)] if len(derived) and not has_trees else row[BEST]


@routine
def _pull(shift: float, lowest: float, highest: float, logs: Floats) -> None:
    """Move the middle of a distribution, and keep its quantiles in order."""
    for k in range(len(logs)):
        insert_sorted(logs, k, min(max(logs[k] + shift * _PULLED[k], lowest), highest))


@routine
def _adjust(
    floor: float, layout: tuple[int, ...], reliance: Floats, query: Floats, overruns: Floats, row: Row, logs: Floats
) -> float:
    """Returns the median from before the simulation moved it, or NaN if that had nothing to say."""
    median, (lowest, highest) = math.nan, bounds_of(floor, query[_CEILING])
    if layout[_SIMULATED_AT] >= 0:
        simulated = simulated_of(row[layout[_SIMULATED_AT] :])  # type: ignore[arg-type]
        if simulated[0] >= 0:
            median = logs[MEDIAN]
            blend(reliance, simulated, layout[_IS_PROVEN] > 0, lowest, highest, logs)
    for k in range(len(logs)):
        logs[k] = max(logs[k], min(query[_LEAST], query[_CEILING]))
        if query[_LIMIT] and overruns[k] < overruns[-1]:  # or else the ceiling has done it
            logs[k] = min(logs[k], math.log(overruns[k] + query[_LIMIT] + floor))
    return median
