"""Records on disk, which come back in slices by submit time, so that a long history never has to fit in memory.

All the rows of one attempt or array have one submit time, and so are in one slice.
"""

from __future__ import annotations

import heapq
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import BinaryIO

import zstandard

from connectors.jobs.attempt import JobAttempt
from connectors.parsing.format import Record

SLICE_ROWS = 50_000
"""A slice has about this many rows, or those of one `_BIN_SECONDS` if they are more."""
_BIN_SECONDS = 3 * 3600
_UNDATED = -1

_Numbered = tuple[int, int, Record]
"""A record, after its place among all and the number of its file."""


class Spool:
    """`file` must be a temporary one of this process's own, since it is unpickled."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._buffers: defaultdict[int, list[_Numbered]] = defaultdict(list)
        self._chunks: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._sizes: Counter[int] = Counter()
        self._count = 0

    def add(self, source: int, record: Record) -> None:
        submitted = record.job.submit_time if isinstance(record, JobAttempt) else None
        number = _UNDATED if submitted is None else int(submitted // _BIN_SECONDS)
        self._buffers[number].append((self._count, source, record))
        self._sizes[number] += 1
        self._count += 1
        if self._count % SLICE_ROWS == 0:
            for number, records in self._buffers.items():
                data = zstandard.compress(pickle.dumps(records), 1)
                self._chunks[number].append((self._file.tell(), len(data)))
                self._file.write(data)
            self._buffers.clear()

    def slices(self, *, whole: bool) -> Iterator[tuple[float, Iterator[tuple[int, Iterable[Record]]]]]:
        """For each slice, the earliest first: its end, and each file's number and records, in the order they came."""
        slices: list[list[int]] = [[]]
        size = 0
        for number in sorted(self._sizes):
            if size >= SLICE_ROWS and not whole:
                slices.append([])
                size = 0
            slices[-1].append(number)
            size += self._sizes[number]
        for numbers in slices:
            by_file = groupby(heapq.merge(*map(self._read, numbers)), key=lambda numbered: numbered[1])
            files = ((source, (numbered[2] for numbered in own)) for source, own in by_file)
            yield (max(numbers, default=0) + 1) * _BIN_SECONDS, files

    def _read(self, number: int) -> Iterator[_Numbered]:
        for offset, size in self._chunks[number]:
            self._file.seek(offset)
            yield from pickle.loads(zstandard.decompress(self._file.read(size)))
        yield from self._buffers.get(number, ())
