"""Logs of any length as events in the order of `history`, sorted on disk a slice at a time."""

from __future__ import annotations

import dataclasses
import heapq
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import zstandard
from msgspec.structs import replace

from connectors.errors import InputError, Rejected, SeveralRunsError
from connectors.feed.history import Collector, History, check_cluster, gc_paused, in_reading_order, opened, runs_among
from connectors.feed.spool import Spool
from connectors.formats import FORMATS
from connectors.jobs.attempt import ENDED, JobAttempt, is_ahead
from connectors.jobs.merge import may_return
from connectors.parsing.format import Record, RowTracker
from connectors.parsing.options import ReadOptions
from connectors.parsing.reader import check_options
from connectors.slurm.formats.listing import ListingTracker
from connectors.slurm.formats.ranges import is_range
from erelong_protocol.records import JOB_KINDS, Event, RecordError

_BLOCK_EVENTS = 200
_OF_ROWS = RowTracker, ListingTracker
_RANKS = {kind: rank for rank, kind in enumerate((*JOB_KINDS, "load"))}
_decoder = msgspec.msgpack.Decoder(list[Event])


class Window(NamedTuple):
    """What happened from `since`, and before `until`."""

    since: float = -math.inf
    until: float = math.inf


@dataclass
class SortedHistory:
    """One cluster's events, as `decode` would give them. Each of the `runs` of a simulator, or the only one, has a file
    for each slice.
    """

    cluster: str
    runs: list[list[Path]] = field(default_factory=list)
    events: int = 0
    jobs: int = 0
    origin: str | None = None
    formats: frozenset[str] = frozenset()
    partitions: set[str | None] = field(default_factory=set)

    def __iter__(self) -> Iterator[Event]:
        for paths in self.runs:
            # Of events that tie, those of the earlier slice come first, as their jobs were submitted first.
            yield from heapq.merge(*map(_events_in, paths), key=lambda event: (int(event.time), _RANKS[event.kind]))

    def add(self, history: History, window: Window, folder: Path) -> None:
        """Add a slice to the last run."""
        events = (self._own(event) for event in history if window.since <= event.time < window.until)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            while block := list(islice(events, _BLOCK_EVENTS)):
                data = zstandard.compress(msgspec.msgpack.encode(block), 1)
                file.write(len(data).to_bytes(4) + data)
                self.events += len(block)
        self.runs[-1].append(Path(file.name))
        jobs = [attempt.job for attempt in history.attempts]
        self.jobs += sum(window.since <= (job.submit_time or job.latest_time) < window.until for job in jobs)
        self.partitions.update(job.partition for job in jobs)
        self.origin, self.formats = self.origin or history.origin, self.formats | history.formats

    def _own(self, event: Event) -> Event:
        if event.cluster == self.cluster:
            return event
        return replace(event, cluster=self.cluster, job=event.job and replace(event.job, cluster=self.cluster))


def read_sorted(
    paths: Sequence[Path],
    options: ReadOptions,
    on_reject: Callable[[Rejected], None],
    folder: Path,
    window: Window,
    on_read: Callable[[int], None] = lambda _: None,
    on_clusters: Callable[[int], None] = lambda _: None,
) -> list[SortedHistory]:
    """The history of the cluster that `options` pick, or else of each that the logs name. Its files go in `folder`.

    `on_read` gets the number of records so far, now and then, and `on_clusters` that of the clusters, before any is
    sorted.
    """
    check_options(options)
    with tempfile.TemporaryFile(dir=folder) as file, gc_paused():
        logs = _Logs(options, Spool(file), window)
        logs.read(paths, on_reject, on_read)
        clusters = sorted(logs.origins) if len(logs.origins) > 1 and not options.cluster_given else [options.cluster]
        on_clusters(len(clusters))
        if len(clusters) > 1 and logs.unnamed:
            raise InputError(
                f"job {logs.unnamed} names no cluster, while others name several. Fill in its cluster, or give "
                "--cluster, which then takes such jobs too."
            )
        return [logs.sorted(cluster, on_reject, folder) for cluster in clusters]


class _Logs:
    """Logs with a row for each job are sliced. Those with a record for each step, or of several formats, are not.

    Nor are snapshots, where a job is listed again after it was open, or is open in a file that is not the newest. What
    happened to it meanwhile is dated by all the other jobs.
    """

    def __init__(self, options: ReadOptions, spool: Spool, window: Window) -> None:
        self._options, self._spool, self._window, self._now = options, spool, window, time.time()
        self._files: list[tuple[Path, str]] = []
        self._paths: Sequence[Path] = ()
        self.origins: set[str] = set()
        self.unnamed: str | None = None
        """The id of a job that names no cluster."""
        self._records = self._rows = self._ahead = 0
        self._open: set[tuple[str | None, str | None]] = set()
        self._lists_again = False
        self._latest: defaultdict[int, float] = defaultdict(float)
        self._with_open: set[int] = set()
        """Both are by the number of the file."""

    def read(
        self, paths: Sequence[Path], on_reject: Callable[[Rejected], None], on_read: Callable[[int], None]
    ) -> None:
        self._paths = paths
        for path in in_reading_order(paths):
            with opened(path, self._options, on_reject) as (reader, lines):
                for record in reader.records(lines, final=True):
                    self._add(record)
                    if self._records % 10_000 == 0:
                        on_read(self._records)
            if reader.format:
                self._files.append((path, reader.format))

    def sorted(self, cluster: str, on_reject: Callable[[Rejected], None], folder: Path) -> SortedHistory:
        check_cluster(self.origins, cluster)
        paths = [path for path, _ in self._files]
        try:
            return self._sorted(cluster, [paths], on_reject, folder)
        except SeveralRunsError:
            return self._sorted(cluster, runs_among(self._paths), on_reject, folder)

    def _add(self, record: Record) -> None:
        self._records, file = self._records + 1, len(self._files)
        if isinstance(record, JobAttempt):
            self._rows += 1
            self._ahead += is_ahead(record.job, self._now)
            if record.origin:
                self.origins.add(record.origin)
            else:
                self.unnamed = record.job.job_id
            listed = record.origin, record.job.array_id if is_range(record) else record.job.job_id
            self._lists_again |= listed in self._open
            if record.stage != ENDED:
                self._open.add(listed)
                self._with_open.add(file)
            self._latest[file] = max(self._latest[file], record.job.submit_time or 0)
        self._spool.add(file, record)

    def _sorted(
        self, cluster: str, runs: list[list[Path]], on_reject: Callable[[Rejected], None], folder: Path
    ) -> SortedHistory:
        formats, found = {name for _, name in self._files}, SortedHistory(cluster)
        of_rows = self._rows == self._records and len(formats) == 1 and FORMATS[min(formats)].tracker in _OF_ROWS
        is_outdated = any(self._latest[file] < max(self._latest.values()) for file in self._with_open)
        is_sliced = of_rows and not (self._lists_again or is_outdated)
        own_clock = 2 * self._ahead > self._rows if is_sliced else None
        for paths in runs:
            found.runs.append([])
            interrupted: list[JobAttempt] = []
            for until, files in self._spool.slices(whole=not is_sliced):
                collector = Collector(dataclasses.replace(self._options, cluster=cluster), {}, own_clock=own_clock)
                for number, records in files:
                    if (file := self._files[number])[0].absolute() in map(Path.absolute, paths):
                        collector.add(
                            *file, filter(partial(self._is_wanted, cluster), records) if is_sliced else records
                        )
                history = collector.history(self._now, on_reject, interrupted)
                interrupted = may_return([*interrupted, *history.attempts], until)
                found.add(history, self._window, folder)
                del history  # before the next slice is read
        return found

    def _is_wanted(self, cluster: str, row: Record) -> bool:
        """Rows well outside the window are left out early. A time in the repeated hour may yet move."""
        if not isinstance(row, JobAttempt):
            return True
        if len(self.origins) > 1 and row.origin not in (None, cluster):
            return False
        (since, until), job = self._window, row.job
        return (job.end_time or math.inf) >= since - 86400 and (job.submit_time or 0) <= until + 86400


def _events_in(path: Path) -> Iterator[Event]:
    offset = 0
    while True:
        with path.open("rb") as file:  # anew for each block, since there may be more slices than descriptors
            file.seek(offset)
            data = file.read(int.from_bytes(file.read(4)))
        if not data:
            return
        offset += 4 + len(data)
        try:
            yield from _decoder.decode(zstandard.decompress(data))
        except msgspec.ValidationError as error:
            raise RecordError(str(error)) from None
