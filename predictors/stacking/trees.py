"""Boosted trees: fitted by LightGBM, and read by a kernel that is quick for one job at a time."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from predictors.kernel import allocating_routine, kernel
from predictors.stacking.replay_buffer import Row
from predictors.state.arrays import Arrays, Floats, Indices
from predictors.state.columns import Columns, match_columns, positions
from predictors.training.request import current_weights

ROUNDS = 40
PARAMETERS = {
    "objective": "l1",  # the median, which jobs that crash at once do not drag down
    "learning_rate": 0.18,
    "num_leaves": 31,
    "min_data_in_leaf": 20,
    "feature_fraction": 0.25,
    "max_bin": 31,
    "bin_construct_sample_cnt": 3000,
    "use_missing": False,  # a missing input is stored as the lowest number, and can be split off as such
    "seed": 0,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
OLDEST_WEIGHT = 0.25
MAX_HELD_OUT = 500

_INPUT, _THRESHOLD, _LEFT = range(3)
"""A split's columns. The right child follows the left."""


class Trees(NamedTuple):
    """All trees' splits in one array. A root or child of 0 or more is a split, and any other is `~leaf`."""

    roots: Indices
    splits: Indices
    leaves: Floats
    gains: Floats

    @classmethod
    def none(cls) -> Trees:
        return cls(np.zeros(0, np.int64), np.zeros((0, 4), np.int64), np.zeros(0), np.zeros(0))


def fit(request: Arrays, device: str, *, external: bool) -> Arrays | None:
    """New trees. An external trainer holds out the newest examples, and gives only trees that do no worse on them."""
    rows, logs = request["rows"], request["logs"]
    if not external:
        return boost(rows, logs)._asdict()
    split = len(logs) - min(len(logs) // 10, MAX_HELD_OUT)
    candidate, held_out = boost(rows[:split], logs[:split]), (rows[split:], logs[split:])
    current = current_weights(request)
    if current and _error(candidate, *held_out) > _error(verified(current, rows.shape[1]), *held_out):
        return None
    return candidate._asdict()


def _error(trees: Trees, rows: Row, logs: Floats) -> float:
    return float(np.abs([predict(trees.roots, trees.splits, trees.leaves, row) for row in rows] - logs).mean())


def verified(arrays: Arrays, width: int) -> Trees:
    """Trees from elsewhere, or a `ValueError`. The kernel checks no bounds, and would follow a loop for ever."""
    for name, empty in Trees.none()._asdict().items():
        if name not in arrays or (arrays[name].dtype, arrays[name].ndim) != (empty.dtype, empty.ndim):
            raise ValueError(f"the trees' {name} are missing or of the wrong type")
    roots, splits, leaves, gains = (np.array(arrays[name], order="C") for name in Trees._fields)
    if splits.shape[1] != 4 or len(gains) not in (0, width) or not np.isfinite([*leaves, *gains]).all():
        raise ValueError("the trees have the wrong shape, or values that are not finite")
    inputs, children = splits[:, _INPUT], splits[:, _LEFT:]
    nodes = np.append(roots, children)
    if ((inputs < 0) | (inputs >= width)).any() or ((nodes < -len(leaves)) | (nodes >= len(splits))).any():
        raise ValueError("the trees refer to inputs, splits or leaves that do not exist")
    if ((children >= 0) & (children <= np.arange(len(splits))[:, None])).any():
        raise ValueError("the trees have a loop")
    return Trees(roots, splits, leaves, gains)


def with_inputs(trees: Arrays, old: Columns, new: Columns) -> Arrays:
    """The same trees, for rows in which all of the `old` inputs are among the `new` ones."""
    splits = trees["splits"].copy()
    splits[:, _INPUT] = positions(new, old)[splits[:, _INPUT]]
    return trees | {"splits": splits, "gains": match_columns(trees["gains"], old, new, 0)}


def boost(rows: Row, logs: Floats) -> Trees:
    """Fit trees to examples that are given oldest first. Newer ones have more weight."""
    import lightgbm  # a second to import, which a short run never needs to spend

    weights = np.geomspace(OLDEST_WEIGHT, 1, len(logs))
    booster = lightgbm.train(PARAMETERS, lightgbm.Dataset(rows.astype(np.float32), logs, weight=weights), ROUNDS)
    return from_dump(booster.dump_model(), booster.feature_importance("gain"))


def from_dump(model: dict[str, Any], gains: Floats) -> Trees:
    """Trees from LightGBM's `dump_model()`."""
    splits: list[list[int]] = []
    leaves: list[float] = []

    def add(node: dict[str, Any]) -> int:
        if "leaf_value" in node:
            leaves.append(node["leaf_value"])
            return ~(len(leaves) - 1)
        index = len(splits)
        splits.append([node["split_feature"], math.floor(node["threshold"])])
        splits[index] += add(node["left_child"]), add(node["right_child"])
        return index

    roots = np.array([add(tree["tree_structure"]) for tree in model["tree_info"]], np.int64)
    return Trees(roots, np.array(splits, np.int64).reshape(-1, 4), np.array(leaves, float), gains.astype(float))


@kernel
def predict(roots: Indices, splits: Indices, leaves: Floats, row: Row) -> float:
    return sum_of(roots, splits, leaves, row)


@allocating_routine
def sum_of(roots: Indices, splits: Indices, leaves: Floats, row: Row) -> float:
    """All trees go down a level at a time, so that their waits for memory overlap."""
    nodes, count, total = roots.copy(), len(roots), 0.0
    while count:
        kept = 0
        for k in range(count):
            node = nodes[k]
            if node < 0:
                total += leaves[~node]
            else:
                nodes[kept] = splits[node, _LEFT + (row[splits[node, _INPUT]] > splits[node, _THRESHOLD])]
                kept += 1
        count = kept
    return total
