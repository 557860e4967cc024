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
"""Outcomes between regular refits: half of all so far, within these bounds."""
LONGEST_DELAY = 1500

_UNUSED, _SPENT = 0, -1
_fitter = ThreadPoolExecutor(1, thread_name_prefix="refit")


class Blender:
    """A refit runs beside the events, and is still repeatable.

    It is cut at one count of outcomes and takes effect at a later, fixed one. If it is late, the engine waits.
    """

    def __init__(self, width: int) -> None:
        self.trees = Trees.none()
        self.refits = 0
        self._width = width
        self._regular_at, self._extra_at, self._due_at = SHORTEST_GAP, _UNUSED, 0
        self._next: Future[Trees | None] | None = None

    def predict(self, row: Row) -> float | None:
        roots, splits, leaves, _ = self.trees
        return trees.predict(roots, splits, leaves, row) if len(roots) else None

    def hurry(self, examples: Examples) -> None:
        """Add a refit as soon as there are some outcomes from after a change: one between two regular refits."""
        if self._extra_at == _UNUSED:
            self._extra_at = examples.settled + SHORTEST_GAP // 2

    def advance(self, examples: Examples) -> None:
        """Call after each outcome."""
        count = examples.settled
        if self._next:
            if count >= self._due_at:
                if fitted := self._next.result():
                    self.trees = fitted
                    self.refits += 1
                self._next = None
        elif count >= self._regular_at:
            self._regular_at, self._extra_at = count + min(max(count // 2, SHORTEST_GAP), LONGEST_GAP), _UNUSED
            self._cut(examples)
        elif count >= self._extra_at > 0:
            self._extra_at = _SPENT
            self._cut(examples)

    def _cut(self, examples: Examples) -> None:
        rows, logs = examples.finished(WINDOW)
        self._due_at = examples.settled + min(examples.settled // 8, LONGEST_DELAY)
        if len(logs) >= SHORTEST_GAP // 3:
            self._next = _fitter.submit(_fit, rows[:, : self._width], logs)

    def snapshot(self) -> Plain:
        """This waits for a refit that is under way, and saves its result for when it is due."""
        fitted = self._next and self._next.result()
        return {
            "trees": [pack(array) for array in self.trees],
            "next": [pack(array) for array in fitted] if fitted else None,
            "counts": [self.refits, self._regular_at, self._extra_at, self._due_at],
        }

    def restore(self, data: Plain) -> None:
        self.trees = Trees(*map(unpack, data["trees"]))
        self.refits, self._regular_at, self._extra_at, self._due_at = data["counts"]
        if data["next"]:
            self._next = Future()
            self._next.set_result(Trees(*map(unpack, data["next"])))


def _fit(rows: Row, logs: Floats) -> Trees | None:
    try:
        return trees.fit(rows, logs)
    except Exception as error:
        log.warning("The blender could not be refitted, and carries on as it was: %s", error)
        return None
