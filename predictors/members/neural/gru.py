"""A bidirectional GRU layer's training pass for the CPU, where torch's own spends its time on hundreds of small steps.

The windows lie along the last axis of every array, which is long enough for vector instructions. A step's values are
by direction, position, and then row: the reset, update and candidate gates, as in torch.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from predictors.kernel import kernel, routine
from predictors.stacking.mixture import quick_sigmoid
from predictors.state.arrays import Floats

_f = np.float32


def both_ways(cells: nn.GRU, rows: Tensor) -> Tensor:
    """`cells(rows)[0]`, for one bidirectional layer and rows of (windows, positions, inputs)."""
    weights = [
        torch.stack([getattr(cells, f"{name}_l0{way}") for way in ("", "_reverse")])
        for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
    ]
    states: Tensor = _Gru.apply(rows, *weights)
    return states


def warm_up() -> None:
    """Make Numba compile both passes."""
    torch.autograd.backward(both_ways(nn.GRU(4, 4, bidirectional=True), torch.zeros(2, 2, 4)).sum())


class _Gru(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, *weights: Tensor) -> Tensor:
        (size, length, _), hidden = rows.shape, weights[2].shape[2]
        states, gates = np.empty((length, 2 * hidden, size), _f), np.empty((2, length, 4 * hidden, size), _f)
        context.arrays = _windows_last(rows), states, gates, tuple(one.detach().numpy() for one in weights)
        _forward(*context.arrays)
        return torch.from_numpy(states.transpose(2, 0, 1).copy())

    @staticmethod
    def backward(context: Any, *by_states: Tensor) -> tuple[Tensor, ...]:
        rows, states, gates, weights = context.arrays
        by_rows, by_weights = np.zeros_like(rows), tuple(map(np.zeros_like, weights))
        _backward(rows, states, gates, weights, _windows_last(by_states[0]), by_rows, by_weights)
        return tuple(map(torch.from_numpy, (by_rows.transpose(2, 0, 1).copy(), *by_weights)))


def _windows_last(values: Tensor) -> Floats:
    return values.detach().numpy().transpose(1, 2, 0).copy()


@routine
def _add_product(matrix: Floats, values: Floats, out: Floats) -> None:
    """`out += matrix @ values`, for a multiple of four values. Taking four at a time spares most of the stores."""
    for row in range(len(matrix)):
        for k in range(0, matrix.shape[1], 4):
            w0, w1, w2, w3 = matrix[row, k], matrix[row, k + 1], matrix[row, k + 2], matrix[row, k + 3]
            v0, v1, v2, v3, sums = values[k], values[k + 1], values[k + 2], values[k + 3], out[row]
            for e in range(len(sums)):
                sums[e] += w0 * v0[e] + w1 * v1[e] + w2 * v2[e] + w3 * v3[e]


@routine
def _add_gradients(errors: Floats, values: Floats, by_matrix: Floats, by_bias: Floats) -> None:
    for row in range(len(errors)):
        own, total = errors[row], _f(0)
        for e in range(len(own)):
            total += own[e]
        by_bias[row] += total
        for k in range(0, len(values), 4):
            v0, v1, v2, v3 = values[k], values[k + 1], values[k + 2], values[k + 3]
            s0 = s1 = s2 = s3 = _f(0)
            for e in range(len(own)):
                s0, s1, s2, s3 = s0 + own[e] * v0[e], s1 + own[e] * v1[e], s2 + own[e] * v2[e], s3 + own[e] * v3[e]
            for j, value in enumerate((s0, s1, s2, s3)):
                by_matrix[row, k + j] += value


@kernel
def _forward(rows: Floats, states: Floats, gates: Floats, weights: tuple[Floats, ...]) -> None:
    """After the three gates, `gates` gets the part of the candidate's sum that comes from the state."""
    input_weights, input_biases, state_weights, state_biases = weights
    hidden, size = state_weights.shape[2], rows.shape[2]
    zeros, from_state = np.zeros((hidden, size), _f), np.empty((3 * hidden, size), _f)
    for way in range(2):
        state = zeros
        for step in range(len(rows)):
            t = len(rows) - 1 - step if way else step
            own, new = gates[way, t], states[t, way * hidden : (way + 1) * hidden]
            for row in range(3 * hidden):
                own[row].fill(input_biases[way, row])
                from_state[row].fill(state_biases[way, row])
            _add_product(input_weights[way], rows[t], own)
            _add_product(state_weights[way], state, from_state)
            for row in range(2 * hidden):
                gate, part = own[row], from_state[row]
                for e in range(size):
                    gate[e] = quick_sigmoid(gate[e] + part[e])
            for k in range(hidden):
                reset, update, candidate, kept = own[k], own[hidden + k], own[2 * hidden + k], own[3 * hidden + k]
                part, before, after = from_state[2 * hidden + k], state[k], new[k]
                for e in range(size):
                    candidate[e] = _f(2) * quick_sigmoid(_f(2) * (candidate[e] + reset[e] * part[e])) - _f(1)
                for e in range(size):
                    kept[e], after[e] = part[e], candidate[e] + update[e] * (before[e] - candidate[e])
            state = new


@kernel
def _backward(
    rows: Floats,
    states: Floats,
    gates: Floats,
    weights: tuple[Floats, ...],
    by_states: Floats,
    by_rows: Floats,
    by_weights: tuple[Floats, ...],
) -> None:
    input_weights, _, state_weights, _ = weights
    by_input_weights, by_input_biases, by_state_weights, by_state_biases = by_weights
    hidden, size = state_weights.shape[2], rows.shape[2]
    zeros, errors = np.zeros((hidden, size), _f), np.empty((3 * hidden, size), _f)
    for way in range(2):
        by_state, first = np.zeros((hidden, size), _f), way * hidden
        for step in range(len(rows) - 1, -1, -1):
            t = len(rows) - 1 - step if way else step
            own, state = gates[way, t], states[t + 2 * way - 1, first : first + hidden] if step else zeros
            for k in range(hidden):
                reset, update, candidate, kept = own[k], own[hidden + k], own[2 * hidden + k], own[3 * hidden + k]
                by_reset, by_update, by_candidate = errors[k], errors[hidden + k], errors[2 * hidden + k]
                error, given, before = by_state[k], by_states[t, first + k], state[k]
                for e in range(size):
                    error[e] += given[e]
                    by_candidate[e] = error[e] * (_f(1) - update[e]) * (_f(1) - candidate[e] * candidate[e])
                for e in range(size):
                    error[e] *= update[e]
                    by_update[e] = error[e] * (before[e] - candidate[e]) * (_f(1) - update[e])
                for e in range(size):
                    by_reset[e] = by_candidate[e] * kept[e] * reset[e] * (_f(1) - reset[e])
            _add_gradients(errors, rows[t], by_input_weights[way], by_input_biases[way])
            _add_product(input_weights[way].T, errors, by_rows[t])
            for k in range(hidden):
                by_candidate, reset = errors[2 * hidden + k], own[k]
                for e in range(size):
                    by_candidate[e] *= reset[e]
            _add_gradients(errors, state, by_state_weights[way], by_state_biases[way])
            _add_product(state_weights[way].T, errors, by_state)
