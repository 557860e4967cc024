"""A mixture of logistic bumps on a target's log scale: its quantiles, and the gradient of its loss.

The network's outputs come in three runs, one number for each bump: its log weight, its move away from the
anchor, and the log of its stretch.
"""

from __future__ import annotations

import math

import numpy as np

from predictors.kernel import kernel
from predictors.plain import Floats, Indices
from predictors.stack.examples import MISSING, STEPS, Row

RESOLUTION = 0.0004
EDGE_WEIGHT = 2.0
CRPS_WEIGHT = 3.0
CRPS_POINTS = 8

_WIDTH, _REACH, _SHIFT, _LOG_WEIGHT = range(4)
_f = np.float32


@kernel
def _sigmoid(z: float) -> float:
    """The logistic function, by repeated squaring, since calls to `exp` keep a loop from being vectorised."""
    x = min(max(-_f(z), _f(-30)), _f(30)) * _f(1 / 64)
    e = _f(1) + x * (_f(1) + x * (_f(0.5) + x * _f(1 / 6)))
    e *= e
    e *= e
    e *= e
    e *= e
    e *= e
    return _f(1) / (_f(1) + e * e)  # type: ignore[return-value]


@kernel
def narrowest(width: float) -> float:
    """How far a bump may shrink.

    Repeated jobs reward ever sharper spikes. Wide bumps must stay wide, to be there when the repeats stop.
    """
    return 0.01 + 0.6 * width * width


@kernel
def _bumps(outputs: Floats, row: Row, anchors: Indices, shapes: Floats, bumps: Floats) -> None:
    """Write each bump's weight, centre and inverse width to the three rows of `bumps`."""
    count, top, total = len(anchors), -1e30, 0.0
    for k in range(count):
        if row[anchors[k]] != MISSING:
            top = max(top, outputs[k] + shapes[k, _LOG_WEIGHT])
    for k in range(count):
        if row[anchors[k]] == MISSING:
            bumps[0, k], bumps[1, k], bumps[2, k] = 0, 0, 1
        else:
            width = shapes[k, _WIDTH]
            bumps[0, k] = math.exp(_f(max(outputs[k] + shapes[k, _LOG_WEIGHT] - top, -20.0)))
            bumps[1, k] = row[anchors[k]] / STEPS + shapes[k, _SHIFT] + shapes[k, _REACH] * outputs[count + k]
            bumps[2, k] = 1 / (narrowest(width) + width * math.exp(_f(min(outputs[2 * count + k], 4.0))))
            total += bumps[0, k]
    for k in range(count):
        bumps[0, k] /= total


@kernel
def quantiles(
    outputs: Floats,
    row: Row,
    anchors: Indices,
    shapes: Floats,
    levels: Floats,
    lowest: float,
    highest: float,
    found: Floats,
) -> None:
    """Write the quantiles at `levels` to `found`, by bisection between `lowest` and `highest`."""
    bumps, count = np.empty((3, len(anchors)), _f), len(levels)
    _bumps(outputs, row, anchors, shapes, bumps)
    guesses, below = np.full(count, (lowest + highest) / 2, _f), np.empty(count, _f)
    step = (highest - lowest) / 4
    while step > RESOLUTION:
        below[:] = 0
        for k in range(len(anchors)):
            weight, centre, sharpness = bumps[0, k], bumps[1, k], bumps[2, k]
            if weight > 2e-5:
                for j in range(len(guesses)):
                    below[j] += weight * _sigmoid((guesses[j] - centre) * sharpness)
        for j in range(count):
            guesses[j] += step if below[j] < levels[j] else -step
        step /= 2
    for j in range(count):
        # Bisection never quite reaches an end, and "no wait at all" must come out as exactly that.
        found[j] = lowest if guesses[j] < lowest + 3 * step else guesses[j]
        found[j] = highest if guesses[j] > highest - 3 * step else found[j]


@kernel
def gradients(
    outputs: Floats,
    rows: Row,
    slots: Indices,
    anchors: Indices,
    shapes: Floats,
    edges: Floats,
    logs: Floats,
    exact: Indices,
) -> Floats:
    """The gradient of each example's loss with respect to the network's outputs.

    The loss is the negative log likelihood, which makes repeated jobs come out exact, plus a sampled CRPS,
    which cares how far off the rest are, plus the log loss of falling below each of `edges`.
    An outcome that is not `exact` is a lower bound, and counts by the
    likelihood of lying above it.
    """
    count = len(anchors)
    result, bumps = np.zeros(outputs.shape, _f), np.empty((3, count), _f)
    weight, centre, sharpness = bumps[0], bumps[1], bumps[2]
    z, below, share, move, stretch = np.empty((5, count), _f)
    for example in range(len(outputs)):
        _bumps(outputs[example], rows[slots[example]], anchors, shapes, bumps)
        y, out, total = _f(logs[example]), result[example], _f(1e-36)
        for k in range(count):
            z[k] = min(max((y - centre[k]) * sharpness[k], _f(-30)), _f(30))
            below[k], above = _sigmoid(z[k]), _sigmoid(-z[k])
            share[k] = weight[k] * above * (below[k] * sharpness[k] if exact[example] else _f(1))
            total += share[k]
        for k in range(count):
            share[k] /= total
            pull = share[k] * (2 * below[k] - 1 if exact[example] else below[k])
            out[k], move[k], stretch[k] = weight[k] - share[k], -pull, share[k] * exact[example] - pull * z[k]
        for point in range((len(edges) + CRPS_POINTS) * exact[example]):
            # After the edges come points a step apart around the outcome, at a phase that differs by example.
            around = y + point - len(edges) - CRPS_POINTS / 2 + (example + 0.5) / len(outputs)
            at, chance = _f(edges[point] if point < len(edges) else around), _f(0)
            for k in range(count):
                z[k] = (at - centre[k]) * sharpness[k]
                below[k] = _sigmoid(z[k])
                chance += weight[k] * below[k]
            slope = EDGE_WEIGHT / (chance * (1 - chance) + 1e-3) if point < len(edges) else 2 * CRPS_WEIGHT
            miss = _f(slope * (chance - (y < at)))
            for k in range(count):
                pull = miss * weight[k] * below[k] * (_f(1) - below[k])
                out[k] += miss * weight[k] * (below[k] - chance)
                move[k] -= pull
                stretch[k] -= pull * z[k]
        for k in range(count):
            # The first bound keeps a sharp bump's steep slopes from swamping the rest.
            out[count + k] = move[k] * min(sharpness[k] * shapes[k, _REACH], 1 / 0.15)
            out[2 * count + k] = stretch[k] * (1 - narrowest(shapes[k, _WIDTH]) * sharpness[k])
        for k in range(3 * count):
            out[k] = out[k] / len(outputs) if abs(out[k]) > 1e-8 else 0  # tiny floats are slow floats
    return result
