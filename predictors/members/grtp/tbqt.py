"""Time-based quality threshold clustering, and the forecast that GRTP makes from the clusters.

Outcomes are given oldest first. Clusters are runs of neighbours, and are kept in a work array with one row each.
"""

from __future__ import annotations

import math

from predictors.kernel import routine
from predictors.state.arrays import Floats

_LOW, _HIGH, SIZE, _SUM, _RECENCY, _UNION = range(6)
COLUMNS = 6


@routine
def _union(work: Floats, a: int, b: int) -> float:
    """The diameter of two clusters taken together."""
    return float(max(work[a, _HIGH], work[b, _HIGH]) - min(work[a, _LOW], work[b, _LOW]))


@routine
def begin(work: Floats, outcomes: Floats) -> int:
    """Make each outcome a cluster, and return how many there are. The newest has age 1."""
    count = len(outcomes)
    for k in range(count):
        work[k, _LOW] = work[k, _HIGH] = work[k, _SUM] = outcomes[k]
        work[k, SIZE], work[k, _RECENCY] = 1, 1 / (count - k)
        if k:
            work[k - 1, _UNION] = _union(work, k - 1, k)
    return count


@routine
def join(work: Floats, count: int, first: int) -> int:
    """Make one cluster of `first` and the next. Returns the clusters left."""
    work[first, _LOW] = min(work[first, _LOW], work[first + 1, _LOW])
    work[first, _HIGH] = max(work[first, _HIGH], work[first + 1, _HIGH])
    for column in range(SIZE, _UNION):
        work[first, column] += work[first + 1, column]
    count -= 1
    for k in range(first + 1, count):
        for column in range(COLUMNS):
            work[k, column] = work[k + 1, column]
    for k in range(max(first - 1, 0), min(first + 1, count - 1)):
        work[k, _UNION] = _union(work, k, k + 1)
    return count


@routine
def merge(work: Floats, count: int, threshold: float) -> int:
    """Merge the closest neighbours until their union would be wider than `threshold`. Returns the clusters left.

    The order of merging does not depend on the threshold, so a wider one can carry on from a narrower one.
    """
    while count > 1:
        best, least = 0, math.inf
        for k in range(count - 1):
            if work[k, _UNION] < least:
                best, least = k, work[k, _UNION]
        if least > threshold:
            break
        count = join(work, count, best)
    return count


@routine
def weight(work: Floats, k: int) -> float:
    """A cluster's size times the sum of 1/age over its outcomes."""
    return float(work[k, SIZE] * work[k, _RECENCY])


@routine
def is_stable(work: Floats, count: int, threshold: float) -> bool:
    """Whether no older cluster both outweighs the newest and lies apart from it."""
    newest = count - 1
    for k in range(newest):
        if weight(work, k) > weight(work, newest) and _union(work, k, newest) > threshold:
            return False
    return True


@routine
def forecast(work: Floats, count: int, threshold: float) -> float:
    """The weighted mean of the clusters' means: all of them if stable, else those near the newest."""
    stable, total, weights = is_stable(work, count, threshold), 0.0, 0.0
    for k in range(count):
        if stable or k == count - 1 or _union(work, k, count - 1) <= threshold:
            total += weight(work, k) * work[k, _SUM] / work[k, SIZE]
            weights += weight(work, k)
    return total / weights
