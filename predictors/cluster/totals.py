"""The waiting and the running jobs of each scope: their totals, and the order in which they came."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from predictors.kernel import kernel, routine
from predictors.state.arrays import Floats, Indices, Plain, pack, unpack
from predictors.state.table import Table, TableArrays, claim_row, find_row, free_row

SCOPES = 6
"""A job counts in the first so many of its `Scopes`."""
JOBS, CPUS, WORK, _FIRST, _LAST, RUNNING = range(6)
"""A scope's columns for its waiting jobs. Those for its running ones begin at `RUNNING`. Whole numbers keep the totals
exact, however many jobs pass through."""

_SAVED = {"keys": ("i8", SCOPES), "running": "i8", "cpus": "i8", "expected": "i8", "since": "f8"}
ENTRY = np.dtype([*_SAVED.items(), ("before", "i4", SCOPES), ("after", "i4", SCOPES)], align=True)
"""A job, with its expected runtime in seconds, and its neighbours in each scope. Entry 0 stands for none."""

Entries = NDArray[Any]
Counted = tuple[bool, int, int, float]
"""Whether a job is running, its CPUs, its expected runtime, and since when it has run or waited."""
UNBOUNDED = 2**31


class Totals:
    """`places` has each job's index in `entries`, in the order in which they came. `table` has the scopes' rows."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {}
        self.entries: Entries = np.zeros(1, ENTRY)
        self.table = Table(2 * RUNNING, "int64")
        self._vacant: list[int] = []

    def to_plain(self) -> Plain:
        entries = self.entries[list(self.places.values())]
        return {"jobs": list(self.places), **{name: pack(entries[name]) for name in _SAVED}}

    @classmethod
    def from_plain(cls, data: Plain) -> Totals:
        totals = cls()
        places = [totals.place(job) for job in data["jobs"]]
        for name in _SAVED:
            totals.entries[name][places] = unpack(data[name])
        for place in places:
            _add_like(totals.table.with_room(SCOPES, UNBOUNDED), totals.entries, np.array([place]), place)
        return totals

    def place(self, job: str) -> int:
        """Make a job the newest, and return its place, which it keeps if it has one. `entries` may be replaced."""
        if not self._vacant:
            size = len(self.entries)
            self.entries = np.pad(self.entries.view(np.uint8), (0, (16 + size // 4) * ENTRY.itemsize)).view(ENTRY)
            self._vacant += reversed(range(size, len(self.entries)))
        place = self.places[job] = self.places.pop(job, 0) or self._vacant.pop()
        return place

    def add_like(self, jobs: Sequence[str], other: str) -> None:
        """Add jobs that have no place, with the entry of an `other`, if that has one."""
        if jobs and (source := self.places.get(other)):
            places = np.array([*map(self.place, jobs)])
            _add_like(self.table.arrays, self.entries, places, source)

    def vacate(self, job: str) -> int:
        """Returns the place that a job had, or else 0."""
        if place := self.places.pop(job, 0):
            self._vacant.append(place)
        return place

    def of(self, key: int) -> list[int]:
        """A scope's row."""
        row: list[int] = self.table.cells[self.table.find(key)].tolist()
        return row

    def waiting_before(self, job: str, key: int, scope: int) -> Entries:
        """The jobs that wait ahead of one in a scope. One that is not among them would come last."""
        first = self.of(key)[_FIRST]
        return self.entries[_until(self.entries, first, self.places.get(job, 0), scope)]


@routine
def write_ages(entries: Entries, row: Indices, now: float, out: Floats) -> None:
    """Of a scope's oldest and newest waiting job, and then of its running ones."""
    for k in range(4):
        place = row[k // 2 * RUNNING + _FIRST + k % 2]
        out[k] = now - entries[place]["since"] if place else math.nan


@kernel
def _add_like(table: TableArrays, entries: Entries, places: Indices, source: int) -> None:
    like = entries[source]
    for place in places:
        add_entry(table, entries, place, like["keys"], (like["running"], like["cpus"], like["expected"], like["since"]))


@routine
def add_entry(table: TableArrays, entries: Entries, place: int, keys: Indices, job: Counted) -> None:
    entry = entries[place]
    entry["running"], entry["cpus"], entry["expected"], entry["since"] = job
    for scope in range(SCOPES):
        entry["keys"][scope] = keys[scope]
        row = table[1][claim_row(table, keys[scope]), entry["running"] * RUNNING :]
        entry["before"][scope], entry["after"][scope] = row[_LAST], 0
        entries[row[_LAST]]["after"][scope] = place
        row[_FIRST], row[_LAST] = row[_FIRST] if row[JOBS] else place, place
        row[JOBS], row[CPUS] = row[JOBS] + 1, row[CPUS] + entry["cpus"]
        row[WORK] += entry["cpus"] * entry["expected"]


@routine
def remove_entry(table: TableArrays, entries: Entries, place: int) -> None:
    (links, cells), entry = table, entries[place]
    for scope in range(SCOPES):
        index, before, after = find_row(links, entry["keys"][scope]), entry["before"][scope], entry["after"][scope]
        row = cells[index, entry["running"] * RUNNING :]
        entries[before]["after"][scope], entries[after]["before"][scope] = after, before
        row[_FIRST], row[_LAST] = row[_FIRST] if before else after, row[_LAST] if after else before
        row[JOBS], row[CPUS] = row[JOBS] - 1, row[CPUS] - entry["cpus"]
        row[WORK] -= entry["cpus"] * entry["expected"]
        if not cells[index, JOBS] + cells[index, RUNNING + JOBS]:
            free_row(links, index)


@kernel
def _until(entries: Entries, place: int, stop: int, scope: int) -> Indices:
    places, count = np.empty(len(entries), np.int64), 0
    while place and place != stop:
        places[count], place, count = place, entries[place]["after"][scope], count + 1
    return places[:count]
