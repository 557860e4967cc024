"""Boosted trees: fitted by LightGBM, and read by a kernel that is quick for one job at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from predictors.kernel import kernel
from predictors.plain import Floats, Indices
from predictors.stack.examples import Row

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

_INPUT, _THRESHOLD, _LEFT, _RIGHT = range(4)


class Trees(NamedTuple):
    """All trees' splits in one array. A root or child of 0 or more is a split, and any other is `~leaf`."""

    roots: Indices
    splits: Indices
    leaves: Floats
    gains: Floats

    @classmethod
    def none(cls) -> Trees:
        return cls(np.zeros(0, np.int64), np.zeros((0, 4), np.int64), np.zeros(0), np.zeros(0))


def fit(rows: Row, logs: Floats) -> Trees:
    """Fit to examples given oldest first. The newer count for more."""
    import lightgbm  # a second to import, which a short run never needs to spend

    weights = np.geomspace(OLDEST_WEIGHT, 1, len(logs))
    booster = lightgbm.train(PARAMETERS, lightgbm.Dataset(rows.astype(np.float32), logs, weight=weights), ROUNDS)
    return read(booster.model_to_string(), booster.feature_importance("gain"))


def read(model: str, gains: Floats) -> Trees:
    """Trees from LightGBM's text format."""
    roots: list[int] = []
    splits: list[Indices] = []
    leaves: list[float] = []
    for text in model.partition("end of trees")[0].split("\nTree=")[1:]:
        tree = {key: value.split() for key, _, value in (line.partition("=") for line in text.splitlines())}
        first = sum(map(len, splits))
        children = np.array([tree["left_child"], tree["right_child"]], np.int64)
        children += np.where(children < 0, -len(leaves), first)
        thresholds = np.floor(np.array(tree["threshold"], float)).astype(np.int64)
        roots.append(first if len(thresholds) else ~len(leaves))
        splits.append(np.column_stack((np.array(tree["split_feature"], np.int64), thresholds, *children)))
        leaves += map(float, tree["leaf_value"])
    return Trees(np.array(roots, np.int64), np.concatenate(splits), np.array(leaves), gains.astype(float))


@kernel
def predict(roots: Indices, splits: Indices, leaves: Floats, row: Row) -> float:
    total = 0.0
    for node in roots:
        while node >= 0:
            node = splits[node, _LEFT if row[splits[node, _INPUT]] <= splits[node, _THRESHOLD] else _RIGHT]
        total += leaves[~node]
    return total
