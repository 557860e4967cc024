"""The recent jobs that one target's models learn from."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from predictors.kernel import routine
from predictors.state.arrays import Floats
from predictors.state.columns import Columns, match_columns
from predictors.targets import Target

Row = NDArray[np.int16]
"""A job's inputs in steps of 1/`STEPS`. They are logarithms, so that is a tenth of a percent, in half the memory."""
STEPS = 1024
MISSING = -32768

CAPACITY = 40_000
FRESH = 500
"""How many of the latest outcomes are on the list of fresh ones."""

# What is known of an example's outcome. For an open one `values` holds when its clock started, else a log value.
OPEN, EXACT, AT_LEAST, VOID = range(4)

_IN_TARGET_UNIT = ("member.", "best_member", "trees", "centre", "floor")


@routine
def to_steps(value: float) -> int:
    return MISSING if math.isnan(value) else round(min(max(value * STEPS, -32767.0), 32767.0))


def convert_rows(rows: Row, old: Columns, new: Columns, target: Target, old_floor: float) -> Row:
    """Saved rows under the `new` columns. Those in the target's own unit are converted if its floor has changed."""
    rows = match_columns(rows, old, new, MISSING)
    if old_floor != target.floor:
        own = [k for k, name in enumerate(new) if name.startswith(_IN_TARGET_UNIT)]
        steps = (STEPS * target.convert(rows[..., own] / STEPS, old_floor)).round().clip(-32767, 32767)
        rows[..., own] = np.where(rows[..., own] == MISSING, MISSING, steps)
    return rows


class ReplayBuffer(Struct):
    """A ring of inputs, kept as they were at submit, with what is known so far of each outcome.

    Short jobs report first, so finished jobs alone would teach that everything is short. An example therefore
    enters when its clock starts, and says "at least this long" until it ends.
    """

    columns: Columns = ()
    floor: float = 0
    """That of the target's scale, on which the outcomes are."""
    capacity: int = 0
    added: int = 0
    settled: int = 0
    rows: Row = field(default_factory=lambda: np.zeros((0, 0), np.int16))
    values: Floats = field(default_factory=lambda: np.zeros(0))
    states: NDArray[np.int8] = field(default_factory=lambda: np.zeros(0, np.int8))
    fresh: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))

    def convert(self, columns: Columns, target: Target) -> None:
        """Match a new or saved buffer to the running code: its columns, the target's scale and its sizes."""
        self.rows = convert_rows(self.rows, self.columns, columns, target, self.floor)
        if self.floor != target.floor:
            known = np.isin(self.states, (EXACT, AT_LEAST))
            self.values[known] = target.convert(self.values[known], self.floor)
        self.columns, self.floor = columns, float(target.floor)
        if (self.capacity, len(self.fresh)) != (CAPACITY, FRESH):
            self._resize()

    def _resize(self) -> None:
        numbers = np.arange(max(self.added - min(self.capacity, CAPACITY), 0), self.added)
        old, new = numbers % max(self.capacity, 1), numbers % CAPACITY
        kept = self.rows[old], self.values[old], self.states[old]
        size, self.capacity = min(self.added, CAPACITY), CAPACITY
        self.rows, self.values = np.zeros((size, len(self.columns)), np.int16), np.zeros(size)
        self.states = np.full(size, VOID, np.int8)
        self.rows[new], self.values[new], self.states[new] = kept
        settled = new[self.states[new] == EXACT][-FRESH:]
        self.fresh = np.resize(settled, FRESH)

    def add(self, row: Row, began: float) -> int:
        """Add an open example, and return its number."""
        slot = self.added % CAPACITY
        if slot == len(self.rows):
            more = (0, min(256 + slot // 8, CAPACITY - slot))
            self.rows = np.pad(self.rows, (more, (0, 0)))
            self.values, self.states = np.pad(self.values, more), np.pad(self.states, more, constant_values=VOID)
        self.rows[slot], self.values[slot], self.states[slot] = row, began, OPEN
        self.added += 1
        return self.added - 1

    def holds(self, number: int) -> bool:
        return number >= max(self.added - CAPACITY, 0)

    def settle(self, number: int, log: float, state: int) -> None:
        slot = number % CAPACITY
        self.values[slot], self.states[slot] = log, state
        self.fresh[self.settled % FRESH] = slot
        self.settled += 1

    def drop(self, number: int) -> None:
        """Stop learning from an example that is still open, and never will be settled."""
        if self.holds(number) and self.states[number % CAPACITY] == OPEN:
            self.states[number % CAPACITY] = VOID

    def finished(self, limit: int) -> tuple[Row, Floats]:
        """Copies of the latest examples that have an exact outcome, oldest first."""
        slots = np.arange(max(self.added - CAPACITY, 0), self.added) % CAPACITY
        slots = slots[self.states[slots] == EXACT][-limit:]
        return self.rows[slots], self.values[slots]
