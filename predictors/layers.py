"""Compiled building blocks for running a trained network on one job, many times faster than torch would.

A dense layer is one matrix, with a row for each input and the biases as its last row.
"""

from __future__ import annotations

import math

import numpy as np

from predictors.kernel import allocating_routine, routine
from predictors.state.arrays import Floats


def dense_layer(weight: Floats, bias: Floats | None = None) -> Floats:
    """The matrix of one of torch's linear layers."""
    return np.vstack((weight.T, np.zeros(len(weight), weight.dtype) if bias is None else bias)).copy("C")


@routine
def add_product(inputs: Floats, matrix: Floats, out: Floats) -> None:
    """`out += inputs @ matrix`, where a missing input (NaN) counts as 0."""
    for i in range(len(inputs)):
        value = inputs[i]
        if abs(value) > 0:
            for o in range(len(out)):
                out[o] += value * matrix[i, o]


@allocating_routine
def linear(inputs: Floats, layer: Floats) -> Floats:
    out: Floats = np.empty(layer.shape[1], layer.dtype)
    for o in range(len(out)):
        out[o] = layer[-1, o]
    add_product(inputs, layer, out)
    return out


@allocating_routine
def relu(values: Floats) -> Floats:
    """Rectify in place."""
    for k in range(len(values)):
        values[k] = max(values[k], 0)
    return values


@routine
def sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


@allocating_routine
def softmax(logits: Floats) -> Floats:
    probabilities: Floats = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    return probabilities
