"""A mixture of logistic components on a target's log scale: its quantiles, and the gradient of its loss.

A network's outputs come in three runs, with one number for each component: its log weight, its offset from its
anchor, and the log of a factor on its scale. `priors` has a row for each component, with the numbers of its
`Component`. A mixture is three rows: the components' weights, centres and inverse scales.
"""

from __future__ import annotations

import math

import numpy as np

from predictors.kernel import allocating_routine, kernel, routine
from predictors.stacking.replay_buffer import MISSING, STEPS, Row
from predictors.state.arrays import Floats, Indices

RESOLUTION = 0.0004
EDGE_WEIGHT = 2.0
CRPS_WEIGHT = 3.0
CRPS_POINTS = 8
MAX_STRETCH, STRETCH_PENALTY = 4.0, 0.1
"""The log of the largest factor on a scale, and the pull on an output that is beyond it."""

_SCALE, _OFFSET_SCALE, _SHIFT, _LOG_WEIGHT = range(4)
_WEIGHT, _CENTRE, _INVERSE_SCALE = range(3)
_f = np.float32


@routine
def quick_sigmoid(z: float) -> float:
    """The logistic function, by repeated squaring, since calls to `exp` keep a loop from being vectorised."""
    x = min(max(-_f(z), _f(-30)), _f(30)) * _f(1 / 64)
    e = _f(1) + x * (_f(1) + x * (_f(0.5) + x * _f(1 / 6)))
    e *= e
    e *= e
    e *= e
    e *= e
    e *= e
    return _f(1) / (_f(1) + e * e)  # type: ignore[return-value]


@routine
def min_scale(scale: float) -> float:
    """How far a component may shrink.

    Repeated jobs reward ever sharper spikes. Wide components must stay wide, to be there when the repeats stop.
    """
    return 0.01 + 0.6 * scale * scale


@routine
def _fill(outputs: Floats, row: Row, anchors: Indices, priors: Floats, mixture: Floats) -> None:
    """Write the mixture that a network's outputs stand for. A component whose anchor is missing has no weight."""
    count, top, total = len(anchors), -1e30, 0.0
    for k in range(count):
        if row[anchors[k]] != MISSING:
            top = max(top, outputs[k] + priors[k, _LOG_WEIGHT])
    for k in range(count):
        if row[anchors[k]] == MISSING:
            mixture[_WEIGHT, k], mixture[_CENTRE, k], mixture[_INVERSE_SCALE, k] = 0, 0, 1
        else:
            scale = priors[k, _SCALE]
            mixture[_WEIGHT, k] = math.exp(_f(max(outputs[k] + priors[k, _LOG_WEIGHT] - top, -20.0)))
            mixture[_CENTRE, k] = (
                row[anchors[k]] / STEPS + priors[k, _SHIFT] + priors[k, _OFFSET_SCALE] * outputs[count + k]
            )
            mixture[_INVERSE_SCALE, k] = 1 / (
                min_scale(scale) + scale * math.exp(_f(min(outputs[2 * count + k], MAX_STRETCH)))
            )
            total += mixture[_WEIGHT, k]
    for k in range(count):
        mixture[_WEIGHT, k] /= total


@allocating_routine
def components_of(outputs: Floats, row: Row, anchors: Indices, priors: Floats) -> Floats:
    mixture = np.empty((3, len(anchors)), _f)
    _fill(outputs, row, anchors, priors, mixture)
    return mixture


def pooled(first: Floats, second: Floats, share: float) -> Floats:
    """Two mixtures as one, in which the second has the weight `share`."""
    mixture: Floats = np.hstack((first, second))
    mixture[_WEIGHT, : first.shape[1]] *= 1 - share
    mixture[_WEIGHT, first.shape[1] :] *= share
    return mixture


@kernel
def quantiles(mixture: Floats, levels: Floats, lowest: float, highest: float) -> Floats:
    found = np.empty(len(levels))
    write_quantiles(mixture, levels, lowest, highest, found)
    return found


@allocating_routine
def write_quantiles(mixture: Floats, levels: Floats, lowest: float, highest: float, found: Floats) -> None:
    """The quantiles at `levels`, by bisection between `lowest` and `highest`."""
    count = len(levels)
    guesses, below = np.empty(count, _f), np.empty(count, _f)
    guesses.fill((lowest + highest) / 2)
    step = (highest - lowest) / 4
    while step > RESOLUTION:
        below.fill(0)
        for k in range(mixture.shape[1]):
            weight, centre, inverse_scale = mixture[_WEIGHT, k], mixture[_CENTRE, k], mixture[_INVERSE_SCALE, k]
            if weight > 2e-5:
                for j in range(len(guesses)):
                    below[j] += weight * quick_sigmoid((guesses[j] - centre) * inverse_scale)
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
    priors: Floats,
    edges: Floats,
    logs: Floats,
    exact: Indices,
) -> Floats:
    """The gradient of each example's loss with respect to the network's outputs.

    The loss is the negative log likelihood, which makes repeated jobs come out exact, plus a sampled CRPS,
    which measures how far off the rest are, plus the log loss of falling below each of `edges`. An outcome that is
    not `exact` is a lower bound, and counts by the likelihood of lying above it.
    """
    # Each array has the examples along its last axis, which is long enough for vector instructions.
    size, count = len(outputs), len(anchors)
    mixture, grads = np.empty((3, count, size), _f), np.empty((3, count, size), _f)
    grads.fill(0)
    points, is_exact = np.empty(size, _f), np.empty(size, _f)
    work = np.empty((4, count, size), _f)
    for example in range(size):
        _fill(outputs[example], rows[slots[example]], anchors, priors, mixture[:, :, example])
        points[example], is_exact[example] = logs[example], exact[example]
    _add_likelihood_loss(mixture, points, is_exact, grads, work)
    for edge in edges:
        points.fill(edge)
        _add_threshold_loss(mixture, points, logs, is_exact, True, grads, work)
    for point in range(CRPS_POINTS):
        # Points a step apart around the outcome, at a phase that differs from example to example.
        for example in range(size):
            points[example] = logs[example] + point - CRPS_POINTS / 2 + (example + 0.5) / size
        _add_threshold_loss(mixture, points, logs, is_exact, False, grads, work)
    result = np.empty((size, 3 * count), _f)
    for k in range(count):
        for example in range(size):
            inverse_scale = mixture[_INVERSE_SCALE, k, example]
            # The bound keeps a sharp component's steep gradients from swamping the rest.
            grads[_CENTRE, k, example] *= min(inverse_scale * priors[k, _OFFSET_SCALE], 1 / 0.15)
            grads[_INVERSE_SCALE, k, example] *= 1 - min_scale(priors[k, _SCALE]) * inverse_scale
            excess = outputs[example, 2 * count + k] - MAX_STRETCH
            if excess > 0:  # the scale grows no more, and to push the output on would blow the network up
                grads[_INVERSE_SCALE, k, example] = max(grads[_INVERSE_SCALE, k, example], 0) + STRETCH_PENALTY * excess
            for run in range(3):
                grad = grads[run, k, example]
                result[example, run * count + k] = grad / size if abs(grad) > 1e-8 else 0  # tiny floats are slow
    return result


@routine
def _locate(mixture: Floats, points: Floats, z: Floats, below: Floats) -> None:
    """Where each example's point lies in each component: in scales from its centre, and as the share below it."""
    for k in range(len(z)):
        centre, inverse_scale, own_z, own_below = mixture[_CENTRE, k], mixture[_INVERSE_SCALE, k], z[k], below[k]
        for e in range(len(points)):
            own_z[e] = min(max((points[e] - centre[e]) * inverse_scale[e], _f(-30)), _f(30))
            own_below[e] = quick_sigmoid(own_z[e])


@routine
def _add_likelihood_loss(mixture: Floats, outcomes: Floats, exact: Floats, grads: Floats, work: Floats) -> None:
    z, below, share, total = work[0], work[1], work[2], work[3, 0]
    total.fill(1e-36)
    _locate(mixture, outcomes, z, below)
    for k in range(len(z)):
        for e in range(len(outcomes)):
            density = below[k, e] * mixture[_INVERSE_SCALE, k, e] if exact[e] else _f(1)
            share[k, e] = mixture[_WEIGHT, k, e] * quick_sigmoid(-z[k, e]) * density
            total[e] += share[k, e]
    for k in range(len(z)):
        for e in range(len(outcomes)):
            responsibility = share[k, e] / total[e]
            by_centre = responsibility * (below[k, e] + exact[e] * (below[k, e] - _f(1)))
            grads[_WEIGHT, k, e] += mixture[_WEIGHT, k, e] - responsibility
            grads[_CENTRE, k, e] -= by_centre
            grads[_INVERSE_SCALE, k, e] += responsibility * exact[e] - by_centre * z[k, e]


@routine
def _add_threshold_loss(
    mixture: Floats, points: Floats, outcomes: Floats, exact: Floats, log_loss: bool, grads: Floats, work: Floats
) -> None:
    """Add the gradients of the log loss, or else the squared loss, of the probability of falling below `points`."""
    z, below, probability, error = work[0], work[1], work[2, 0], work[3, 0]
    probability.fill(0)
    _locate(mixture, points, z, below)
    for k in range(len(z)):
        weight, own_below = mixture[_WEIGHT, k], below[k]
        for e in range(len(points)):
            probability[e] += weight[e] * own_below[e]
    for e in range(len(points)):
        scale = EDGE_WEIGHT / (probability[e] * (1 - probability[e]) + 1e-3) if log_loss else 2 * CRPS_WEIGHT
        error[e] = exact[e] * scale * (probability[e] - (outcomes[e] < points[e]))
    for k in range(len(z)):
        weight, own_z, own_below = mixture[_WEIGHT, k], z[k], below[k]
        weights, centres, scales = grads[_WEIGHT, k], grads[_CENTRE, k], grads[_INVERSE_SCALE, k]
        for e in range(len(points)):
            by_centre = error[e] * weight[e] * own_below[e] * (_f(1) - own_below[e])
            weights[e] += error[e] * weight[e] * (own_below[e] - probability[e])
            centres[e] -= by_centre
            scales[e] -= by_centre * own_z[e]
