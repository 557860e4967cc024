"""The blender: boosted trees over features and members' opinions, refitted on a recent window."""

from __future__ import annotations

import logging
from concurrent.futures import Future, ThreadPoolExecutor

from predictors.plain import Floats, Plain, pack, unpack
from predictors.stack import trees
from predictors.stack.examples import Examples, Row
from predictors.stack.trees import Trees

log = logging.getLogger(__name__)

WINDOW = 20_000
SHORTEST_GAP, LONGEST_GAP = 300, 24_000
"""Outcomes between refits: half of all so far, within these bounds. Drift halves that."""
LONGEST_DELAY = 1500

_fitter = ThreadPoolExecutor(1, thread_name_prefix="refit")


class Blender:
    """A refit runs beside the events, and is still repeatable.

    It is cut at one count of outcomes and takes effect at a later, fixed one. If it is late, the engine waits.
    """

    def __init__(self, width: int) -> None:
        self.trees = Trees.none()
        self.refits = 0
        self._width = width
        self._cut_at = self._due_at = 0
        self._drifted = False
        self._next: Future[Trees | None] | None = None

    def predict(self, row: Row) -> float | None:
        roots, splits, leaves, _ = self.trees
        return trees.predict(roots, splits, leaves, row) if len(roots) else None

    def hurry(self) -> None:
        """Bring the next refit forward."""
        self._drifted = True

    def advance(self, examples: Examples) -> None:
        """Call after each outcome."""
        count = examples.settled
        gap = min(max(self._cut_at // 2, SHORTEST_GAP), LONGEST_GAP)
        if self._next:
            if count >= self._due_at:
                if fitted := self._next.result():
                    self.trees = fitted
                    self.refits += 1
                self._next = None
        elif count - self._cut_at >= (gap // 2 if self._drifted else gap):
            rows, logs = examples.finished(WINDOW)
            self._cut_at, self._due_at, self._drifted = count, count + min(gap // 4, LONGEST_DELAY), False
            if len(logs) >= SHORTEST_GAP // 3:
                self._next = _fitter.submit(_fit, rows[:, : self._width], logs)

    def snapshot(self) -> Plain:
        """This waits for a refit that is under way, and saves its result for when it is due."""
        fitted = self._next and self._next.result()
        return {
            "trees": [pack(array) for array in self.trees],
            "next": [pack(array) for array in fitted] if fitted else None,
            "counts": [self.refits, self._cut_at, self._due_at],
            "drifted": self._drifted,
        }

    def restore(self, data: Plain) -> None:
        self.trees = Trees(*map(unpack, data["trees"]))
        self.refits, self._cut_at, self._due_at = data["counts"]
        self._drifted = data["drifted"]
        if data["next"]:
            self._next = Future()
            self._next.set_result(Trees(*map(unpack, data["next"])))


def _fit(rows: Row, logs: Floats) -> Trees | None:
    try:
        return trees.fit(rows, logs)
    except Exception as error:
        log.warning("The blender could not be refitted, and carries on as it was: %s", error)
        return None
