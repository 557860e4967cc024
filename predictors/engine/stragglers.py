"""A running job that has outlived the others of its batch, or its forecast, and so holds up the end of its work."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from predictors.distribution import LEVELS, P99, Distribution
from predictors.engine.batches import Batches
from predictors.engine.open_job import OpenJob
from predictors.targets import RUNTIME

STRAGGLER_TAIL = 1.5
"""Its chance of running on falls by at least a factor of e for each step of this size in its log age.

Its forecast may be far longer, since that was made before its siblings ended.
"""

_LONGEST = -STRAGGLER_TAIL * np.log1p(-LEVELS)


class Straggler(NamedTuple):
    """`runtime` is its whole runtime, given its `age`."""

    key: str
    age: float
    runtime: Distribution


def straggler_among(running: Sequence[OpenJob], batches: Batches, now: float) -> Straggler | None:
    """The oldest of these jobs, if it is one."""
    oldest = min(running, key=attrgetter("started_at"), default=None)
    if oldest is None or (prediction := oldest.prediction) is None:
        return None
    own, siblings = prediction.targets[RUNTIME].base, batches.siblings_of(oldest)
    ages, due = [now - (entry.started_at or 0) for entry in running], siblings.straggler_age
    if siblings.ended < max(sum(age > due for age in ages), 1):  # then those that have ended may be the odd ones
        due = own.at(P99)
    if (age := max(ages)) <= due:
        return None
    logs = np.minimum(own.beyond(age).logs, RUNTIME.log(age) + _LONGEST)
    return Straggler(oldest.key, age, Distribution(RUNTIME, logs))
