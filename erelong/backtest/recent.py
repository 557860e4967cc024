"""The baseline for ranges: quantiles of a user's recent outcomes. All outcomes are kept for it, on disk."""

from __future__ import annotations

import math
import sqlite3
import weakref
from array import array
from collections import defaultdict, deque

import numpy as np

from erelong.backtest.metrics import PINBALL_LEVELS, Column

RECENT_OUTCOMES, MIN_OWN_OUTCOMES = 50, 5
"""It takes a user's last 50 outcomes, or the cluster's for a user with under 5."""
_BUFFERED = 10_000


class RecentOutcomes:
    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # a temporary file, once it outgrows its cache
        self._db.execute("CREATE TABLE outcomes (target, known_at, submitted, user, actual)")
        self._buffer: list[tuple[str, float, float, int, float]] = []
        weakref.finalize(self, self._db.close)

    def add(self, target: str, known_at: float, submitted: float, user: int, actual: float) -> None:
        self._buffer.append((target, known_at, submitted, user, actual))
        if len(self._buffer) >= _BUFFERED:
            self._flush()

    def quantiles(self, target: str, users: Column, submitted: Column) -> Column:
        """For jobs in order of submission: those at `PINBALL_LEVELS`, of what was known before each one's submit."""
        self._flush()
        query = "SELECT known_at, user, actual FROM outcomes WHERE target = ? ORDER BY known_at, submitted, rowid"
        known, end = self._db.execute(query, (target,)), (math.inf, 0, 0)
        cluster: deque[float] = deque(maxlen=RECENT_OUTCOMES)
        own: defaultdict[float, deque[float]] = defaultdict(lambda: deque(maxlen=RECENT_OUTCOMES))
        quantiles, (known_at, owner, actual) = array("d"), next(known, end)
        found: dict[float | None, list[float]] = {}  # by user, or for the cluster, until another outcome is known
        for user, time in zip(users.tolist(), submitted.tolist(), strict=True):
            while known_at < time:
                own[owner].append(actual)
                cluster.append(actual)
                found.clear()
                known_at, owner, actual = next(known, end)
            if (whose := user if len(own[user]) >= MIN_OWN_OUTCOMES else None) not in found:
                values = sorted(cluster if whose is None else own[user]) or [0]
                found[whose] = [values[int(level * len(values))] for level in PINBALL_LEVELS]
            quantiles.fromlist(found[whose])
        return np.array(quantiles).reshape(-1, len(PINBALL_LEVELS))

    def _flush(self) -> None:
        with self._db:
            self._db.executemany("INSERT INTO outcomes VALUES (?, ?, ?, ?, ?)", self._buffer)
        self._buffer.clear()
