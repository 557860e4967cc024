"""Bounded state for keys that keep coming: users, families, catalogues."""

from __future__ import annotations

from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from predictors.kernel import kernel, routine
from predictors.state.arrays import Indices, Plain, pack, unpack

TableArrays = tuple[Indices, NDArray[Any]]
"""A table as kernels take it: its links, and its cells."""

# A row's links. Row 0 heads the list by age. Its `KEY` counts the keys, and its `_CHAIN` heads the vacant rows.
KEY, _CHAIN, _OLDER, _NEWER, _BUCKET = range(5)


@lru_cache(maxsize=2**14)
def key_of(text: str) -> int:
    """A text as a key: a 55-bit hash, and in the lowest byte its first letter, which tells kinds of key apart."""
    data = text.encode(errors="replace")
    return int.from_bytes(blake2b(data, digest_size=7).digest()) >> 1 << 8 | (data[0] if data else 0)


class Table:
    """A row of numbers for each key. Like an `LruDict`, it evicts the key that was written longest ago.

    It is a chained hash table in two arrays, so that a kernel can find and claim rows by itself. Row 0 of `cells` is
    all zeros and stands for every unknown key. Making room may replace the arrays, so read them afterwards.
    """

    def __init__(self, width: int, dtype: str = "float64") -> None:
        self.links: Indices = np.zeros((1, _BUCKET + 1), np.int64)
        self.cells: NDArray[Any] = np.zeros((1, width), dtype)
        self.arrays: TableArrays = self.links, self.cells

    def to_plain(self) -> Plain:
        rows = self.rows()
        return {"keys": pack(self.links[rows, KEY]), "cells": pack(self.cells[rows])}

    @classmethod
    def from_plain(cls, data: Plain) -> Table:
        keys, cells = unpack(data["keys"]), unpack(data["cells"])
        table = cls(cells.shape[1], cells.dtype.name)
        rows = table.claim_all(keys, len(keys))
        table.cells[rows] = cells
        return table

    def copy(self) -> Table:
        table = Table(0)
        table.arrays = table.links, table.cells = self.links.copy(), self.cells.copy()
        return table

    def check_width(self, width: int) -> None:
        """Refuse a saved table of another layout. Kernels check no bounds, so they would misread it silently."""
        if self.cells.shape[1] != width:
            raise ValueError(f"a table has {self.cells.shape[1]} columns in place of {width}, and needs a migration")

    def __len__(self) -> int:
        return int(self.links.item(KEY))

    def rows(self) -> Indices:
        """The rows that are in use, the oldest first."""
        return _by_age(self.links)

    def rows_of_kind(self, letter: str) -> Indices:
        """The rows whose keys were made from texts that begin with this letter."""
        return np.flatnonzero(self.links[1:, KEY] & 0xFF == ord(letter)) + 1

    def find(self, key: int) -> int:
        """A key's row, for reading. It changes nothing."""
        return _find(self.links, key)

    def claim(self, key: int, capacity: int) -> int:
        """A key's row, for writing. A new key gets a row of zeros."""
        return int(self.claim_all(np.array((key,)), capacity).item())

    def claim_all(self, keys: Indices, capacity: int) -> Indices:
        rows, fresh = _claim_all(self.with_room(len(keys), capacity)[0], keys)
        self.cells[fresh] = 0
        return rows

    def with_room(self, keys: int, capacity: int) -> TableArrays:
        """The arrays, for a kernel that claims so many keys. They grow until they hold `capacity` keys."""
        size = len(self.links)
        if self.links.item(KEY) + keys >= size and size <= capacity:
            more = (0, min(size + keys, capacity + 1 - size)), (0, 0)
            self.arrays = self.links, self.cells = np.pad(self.links, more), np.pad(self.cells, more)
            _rehash(self.links, size)
        return self.arrays

    def evict_first(self, key: int) -> None:
        _make_oldest(self.links, key)

    def limit(self, columns: list[int], highest: float) -> None:
        """Lower every value in these columns to `highest`."""
        self.cells[:, columns] = np.minimum(self.cells[:, columns], highest)


@routine
def find_row(links: Indices, key: int) -> int:
    row = links[(key >> 8) % len(links), _BUCKET]
    while row and links[row, KEY] != key:
        row = links[row, _CHAIN]
    return int(row)


@routine
def claim_row(table: TableArrays, key: int) -> int:
    row, is_new = _claim(table[0], key)
    for column in range(table[1].shape[1] if is_new else 0):
        table[1][row, column] = 0
    return row


@routine
def free_row(links: Indices, row: int) -> None:
    at, column = (links[row, KEY] >> 8) % len(links), _BUCKET
    while links[at, column] != row:
        at, column = links[at, column], _CHAIN
    links[at, column] = links[row, _CHAIN]
    _unlist(links, row)
    links[row, KEY], links[row, _CHAIN] = 0, links[0, _CHAIN]
    links[0, KEY], links[0, _CHAIN] = links[0, KEY] - 1, row


@routine
def _claim(links: Indices, key: int) -> tuple[int, bool]:
    row = find_row(links, key)
    is_new = not row
    if is_new:
        if not links[0, _CHAIN]:
            free_row(links, links[0, _NEWER])
        row = links[0, _CHAIN]
        links[0, KEY], links[0, _CHAIN], links[row, KEY] = links[0, KEY] + 1, links[row, _CHAIN], key
        _chain(links, row)
    else:
        _unlist(links, row)
    _list_after(links, row, links[0, _OLDER])
    return row, is_new


@routine
def _chain(links: Indices, row: int) -> None:
    bucket = (links[row, KEY] >> 8) % len(links)
    links[row, _CHAIN], links[bucket, _BUCKET] = links[bucket, _BUCKET], row


@routine
def _unlist(links: Indices, row: int) -> None:
    links[links[row, _OLDER], _NEWER], links[links[row, _NEWER], _OLDER] = links[row, _NEWER], links[row, _OLDER]


@routine
def _list_after(links: Indices, row: int, older: int) -> None:
    newer = links[older, _NEWER]
    links[row, _OLDER], links[row, _NEWER] = older, newer
    links[older, _NEWER] = links[newer, _OLDER] = row


@kernel
def _find(links: Indices, key: int) -> int:
    return find_row(links, key)


@kernel
def _claim_all(links: Indices, keys: Indices) -> tuple[Indices, Indices]:
    """The keys' rows, and each again if it is new, or else 0."""
    rows, fresh = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    for k in range(len(keys)):
        rows[k], is_new = _claim(links, keys[k])
        fresh[k] = rows[k] * is_new
    return rows, fresh


@kernel
def _make_oldest(links: Indices, key: int) -> None:
    row = find_row(links, key)
    if row:
        _unlist(links, row)
        _list_after(links, row, 0)


@kernel
def _rehash(links: Indices, old_size: int) -> None:
    for row in range(old_size):
        links[row, _BUCKET] = 0
    row = links[0, _NEWER]
    while row:
        _chain(links, row)
        row = links[row, _NEWER]
    for row in range(len(links) - 1, old_size - 1, -1):
        links[row, _CHAIN], links[0, _CHAIN] = links[0, _CHAIN], row


@kernel
def _by_age(links: Indices) -> Indices:
    rows, row = np.empty(links[0, KEY], np.int64), 0
    for k in range(len(rows)):
        rows[k] = row = links[row, _NEWER]
    return rows
