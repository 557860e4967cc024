"""Callers' own submit-time attributes, such as an input's size, as features."""

from __future__ import annotations

import math
from collections.abc import Iterable

from msgspec import Struct, field

from erelong_protocol.families import SEPARATOR, fold_attribute, text_of
from erelong_protocol.records import Value
from erelong_protocol.texts import HASHES
from predictors.state.arrays import Floats
from predictors.state.table import Table, key_of
from predictors.targets import RUNTIME

SLOTS = 12
VACANT_AFTER = 30 * 86400
"""An attribute that no job has had for this many seconds gives up its slot to a new one."""
CAPACITY = 20_000
NAMES = tuple(f"attribute.{slot}" for slot in range(SLOTS))


class Attributes(Struct):
    """Gives each attribute one of a fixed number of features, in order of first appearance.

    A number counts by its magnitude. Text has no order, so it counts as the mean log runtime of earlier jobs
    with the same text, counters and dates aside.
    """

    slots: dict[str, int] = {}
    seen_at: dict[str, float] = {}
    texts: Table = field(default_factory=lambda: Table(2))
    """For each text value, its count and its mean log runtime."""

    def __post_init__(self) -> None:
        self.slots = {name: slot for name, slot in self.slots.items() if slot < SLOTS}
        self.seen_at = {name: time for name, time in self.seen_at.items() if name in self.slots}

    def admit(self, names: Iterable[str], now: float) -> None:
        for name in names:
            if name in HASHES:
                continue
            if name not in self.slots:
                if len(self.slots) < SLOTS:
                    self.slots[name] = len(self.slots)
                else:
                    stalest = min(self.seen_at, key=self.seen_at.__getitem__)
                    if now - self.seen_at[stalest] < VACANT_AFTER:
                        continue
                    self.slots[name] = self.slots.pop(stalest)
                    del self.seen_at[stalest]
            self.seen_at[name] = now

    def rewind(self, time: float) -> None:
        self.seen_at = {name: min(seen, time) for name, seen in self.seen_at.items()}

    def describe(self, attributes: dict[str, Value], out: Floats) -> None:
        """Write what is known of them. The rest of `out` is left alone."""
        for name, value in attributes.items():
            if value is None or name not in self.slots:
                continue
            if isinstance(value, str):
                count, mean = self.texts.cells[self.texts.find(_key(name, value))]
                out[self.slots[name]] = mean if count else math.nan
            else:
                out[self.slots[name]] = math.copysign(math.log1p(abs(value)), value)

    def fill(self, features: dict[str, float], out: Floats) -> None:
        """Add features that are on their scale already."""
        for name in features.keys() & self.slots.keys():
            out[self.slots[name]] = features[name]

    def learn(self, attributes: dict[str, Value], log_runtime: float) -> None:
        for name in self.slots:
            if isinstance(value := attributes.get(name), str):
                index = self.texts.claim(_key(name, value), CAPACITY)
                row = self.texts.cells[index]
                row[0] += 1
                row[1] += max(0.1, 1 / row[0]) * (log_runtime - row[1])

    def rescale(self, old_floor: float) -> None:
        self.texts.cells[1:, 1] = RUNTIME.convert(self.texts.cells[1:, 1], old_floor)


def _key(name: str, value: str) -> int:
    return key_of(f"{text_of(name)}{SEPARATOR}{fold_attribute(value)}")
