"""The arrays that the simulation reads, and its grid of times."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from predictors.kernel import routine

Records = NDArray[Any]

MAX_POOLS, MAX_DEPENDENCIES, MAX_BINS, MAX_GPU_TYPES = 14, 8, 62, 8
RUNTIME_LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.999])
MEDIAN_LEVEL = RUNTIME_LEVELS.tolist().index(0.5)
SCALE_PER_SPREAD = 0.55
"""The scale of a logistic distribution whose standard deviation is 1."""

CPUS, MEMORY, GPUS, TYPED_GPUS = range(4)
"""What a job takes of a node. A bin has the first three, and then a column for each type of GPU."""
NODE_RESOURCES = TYPED_GPUS + MAX_GPU_TYPES

HARDWARE, CAP, THROTTLE = range(3)
"""The kinds of pool. A job that waits for hardware has a start reserved for it. Any other is passed over."""

JOB = np.dtype(
    [
        ("count", "i8"),  # how many like jobs the row stands for. 0 is a gap
        ("since", "f8"),  # when they started, or began to wait
        ("queued", "f8"),  # when they began to wait
        ("moved_at", "f8"),  # when the last of them came or left
        ("limit", "f8"),
        ("informed", "i8"),  # whether `runtimes` and `expected` have learned from like jobs that have run
        ("expected", "f8"),  # the median runtime, or if `informed` the mean
        ("doubt", "f8"),  # the share of the spread of `runtimes` that applies to the mean of many
        ("mean_error", "f8"),  # a further log spread of that mean, from how it was estimated
        ("cpus", "f8"),
        ("owner", "i8"),  # this and the next four are hashes
        ("partition", "i8"),
        ("family", "i8"),
        ("unit", "i8"),  # the job or array that others depend on
        ("task", "i8"),  # the first job, which others may depend on alone
        ("priority", "f8"),
        ("not_before", "f8"),  # infinite while held
        ("after", "i8", MAX_DEPENDENCIES),  # the units that must end first, padded with 0
        ("runtimes", "f8", len(RUNTIME_LEVELS)),  # log quantiles
        ("bins", "i8"),  # a bit for each bin that it may use
        ("reservation", "i8"),  # the hash of the one that it may run in
        ("pieces", "i8"),  # each takes `needs` from one node. With 0, nodes are not modelled
        ("needs", "f8", TYPED_GPUS + 1),
        ("gpu_type", "i8"),
        ("pools", "i8", MAX_POOLS),  # the rows in `Peaks` of what it draws on, padded with 0
        ("amounts", "f8", MAX_POOLS),
        ("kinds", "i1", MAX_POOLS),
        ("resources", "i1", MAX_POOLS),  # for hardware: CPUS, MEMORY or GPUS
        ("inferred", "i8"),  # how many of the first pools have their size inferred from history
    ],
    align=True,
)
BIN = np.dtype([("totals", "f8", NODE_RESOURCES), ("nodes", "i8")])
"""One node, or on a large cluster several like ones."""
WINDOW = np.dtype([("start", "f8"), ("end", "f8"), ("bins", "i8"), ("reservation", "i8")])
"""A reservation's time and nodes."""

_SCALE, _GROWTH = 200.0, 1.07
SLOTS = 176
TIMES = _SCALE * (_GROWTH ** np.arange(SLOTS + 1) - 1)
"""Steps widen with distance, from 14 s to 7%, which bounds the cost of a run. They reach nearly a year."""


@routine
def place_on_grid(seconds: float) -> float:
    """The fractional index in `TIMES`."""
    return min(math.log(1 + max(seconds, 0.0) / _SCALE) / math.log(_GROWTH), float(SLOTS))


@routine
def slot_after(seconds: float) -> int:
    return math.ceil(place_on_grid(seconds) - 1e-9)
