"""From a point forecast to a distribution."""

from __future__ import annotations

from collections import deque

import numpy as np

from predictors.distribution import LEVELS, MEDIAN
from predictors.plain import Floats, Plain, pack, unpack

WINDOW = 1000
PRIOR = np.log(LEVELS / (1 - LEVELS))
"""The errors assumed before there are any: a factor of nine either way at p10 and p90."""
PRIOR_WEIGHT = 20


class RecentErrors:
    """Quantiles of the latest errors of forecasts as they were issued."""

    def __init__(self) -> None:
        self.offsets: Floats = PRIOR
        self._errors: deque[float] = deque(maxlen=WINDOW)
        self._count = 0

    def learn(self, error: float) -> None:
        self._errors.append(error)
        self._count += 1
        if self._count % 16 == 0:
            seen = np.quantile(np.array(self._errors), LEVELS)
            trust = self._count / (self._count + PRIOR_WEIGHT)
            self.offsets = trust * (seen - seen[MEDIAN]) + (1 - trust) * PRIOR

    def snapshot(self) -> Plain:
        return {"offsets": pack(self.offsets), "errors": list(self._errors), "count": self._count}

    def restore(self, data: Plain) -> None:
        self.offsets, self._count = unpack(data["offsets"]), data["count"]
        self._errors.extend(data["errors"])
