"""Existing logs as jobs, and as events in the one order that every command replays them in.

A row of SWF or sacct holds its job's whole future, and many files are in order of ending. So the
order is rebuilt from times alone: by second, then kind of event, then submit time and job id.
"""

from __future__ import annotations

import gc
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from connectors.errors import InputError, Rejected, SeveralClustersError, SeveralRunsError
from connectors.feed.capacity import Capacities, capacity_events, warn_of_unused
from connectors.formats import FORMATS
from connectors.io.lines import input_errors, read_lines
from connectors.jobs.attempt import WAITING, JobAttempt, is_ahead
from connectors.jobs.merge import link_attempts, merged
from connectors.jobs.snapshots import Snapshots
from connectors.parsing.families import FamilyPatterns
from connectors.parsing.format import Record, Sample, Tracker, excerpt
from connectors.parsing.options import ReadOptions
from connectors.parsing.reader import Reader, check_options
from connectors.slurm.formats.ranges import TOO_MANY, Ranges, expanded, is_range
from erelong_protocol.records import JOB_KINDS, Event, Job, Kind

log = logging.getLogger(__name__)

_KINDS = cast(tuple[Kind, ...], JOB_KINDS)
_SUBMITTED, _HELD, _ELIGIBLE, _STARTED, _CHANGED, _ENDED = map(
    JOB_KINDS.index, ("submitted", "held", "eligible", "started", "changed", "ended")
)
_LOAD = len(_KINDS)


def read_jobs(paths: Sequence[Path], options: ReadOptions, on_reject: Callable[[Rejected], None]) -> list[Job]:
    """A record for each attempt of each job, in order of submission."""
    families = FamilyPatterns(options.family_patterns)
    return [families.job(attempt.job) for attempt in _read(paths, options, on_reject).attempts(time.time())]


def read_events(paths: Sequence[Path], options: ReadOptions, on_reject: Callable[[Rejected], None]) -> History:
    """All that happened in these logs, ready to be replayed. Stray records from the future are rejected."""
    return _read(paths, options, on_reject).history(time.time(), on_reject)


def read_runs(paths: Sequence[Path], options: ReadOptions, on_reject: Callable[[Rejected], None]) -> list[History]:
    """One history, or for several runs of a simulator one for each, in the order given."""
    try:
        return [read_events(paths, options, on_reject)]
    except SeveralRunsError:
        return [read_events(run, options, lambda _: None) for run in runs_among(paths)]  # those were reported above


def runs_among(paths: Sequence[Path]) -> list[list[Path]]:
    """Each of a simulator's outputs, with all the workload files."""
    workloads = [path for path in paths if ".json" in path.suffixes]
    return [[path, *workloads] for path in dict.fromkeys(paths) if path not in workloads]


def read_clusters(
    paths: Sequence[Path], options: ReadOptions, on_reject: Callable[[Rejected], None]
) -> dict[str, History]:
    """The history of each cluster that these logs name, by that name."""
    return _read(paths, options, on_reject).histories(time.time())


class History:
    """Events in order. Each is made when it is asked for, and until then is one integer."""

    def __init__(
        self,
        attempts: Sequence[JobAttempt],
        now: float,
        samples: Sequence[Sample] = (),
        cluster: str = "",
        emitted_stages: Mapping[str, int] | None = None,
    ) -> None:
        """`cluster` is that of the `samples`, which come last within a second.

        `emitted_stages` gives, by job key, the stage up to which its events are left out.
        """
        self.attempts, self._samples, self._cluster = attempts, samples, cluster
        self._width = max(len(attempts), len(samples))
        self.jobs = len(attempts)
        self.formats: frozenset[str] = frozenset()
        """The formats of the logs that it was read from."""
        self.families = FamilyPatterns()
        self.horizon = max(now, max((attempt.job.latest_time for attempt in attempts), default=0))
        """What is due after this, such as the time given to `sbatch --begin`, has not happened yet."""
        moments = chain(
            (
                (*moment, rank)
                for rank, attempt in enumerate(attempts)
                for moment in _moments(attempt, self.horizon)
                if not emitted_stages or _is_after_stage(moment[1], emitted_stages.get(attempt.job.key))
            ),
            ((sample.time, _LOAD, rank) for rank, sample in enumerate(samples)),
        )
        self._order = sorted((int(at) * (_LOAD + 1) + kind) * self._width + rank for at, kind, rank in moments)

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Event]:
        return map(self.event, range(len(self)))

    @property
    def origin(self) -> str | None:
        """The logs' own name for their cluster, if they give one."""
        return next((attempt.origin for attempt in self.attempts if attempt.origin), None)

    def initial_capacity_events(self, capacities: Capacities) -> list[Event]:
        """The events that state these capacities, to go before the first."""
        if not self._order:
            return []
        warn_of_unused(capacities, (attempt.job.partition for attempt in self.attempts))
        first = self.event(0)
        events = capacity_events({}, capacities, first.cluster, first.time, past=True)
        return [replace(event, timeline=first.timeline) for event in events]

    def seconds_backwards(self) -> Iterator[int]:
        """When each event happened, from the last to the first."""
        return (code // self._width // (_LOAD + 1) for code in reversed(self._order))

    def event(self, index: int, source: str | None = None) -> Event:
        """The event at `index`. Given a source, it is numbered too, from 1."""
        rest, rank = divmod(self._order[index], self._width)
        second, kind = divmod(rest, _LOAD + 1)
        if kind == _LOAD:
            return self._samples[rank].event(self._cluster, source, index + 1 if source else None, past=True)
        attempt = self.attempts[rank]
        job = attempt.job
        exact = {_SUBMITTED: job.submit_time, _STARTED: job.start_time, _ENDED: job.end_time}.get(kind) or second
        return Event(
            cluster=job.cluster,
            source=source,
            sequence=index + 1 if source else None,
            time=exact,
            kind=_KINDS[kind],
            retrospective=True,
            timeline=attempt.timeline,
            job=self.families.job(attempt.known_at(_KINDS[kind], exact)),
        )


def _moments(attempt: JobAttempt, horizon: float) -> Iterator[tuple[float, int]]:
    """The time and kind of each event of an attempt."""
    job = attempt.job
    if job.submit_time is not None:
        yield job.submit_time, _SUBMITTED
    if attempt.holds:
        held = attempt.held
        # Events of one second go in order of kind, so of a second's holds and releases only the last can be emitted.
        for second, now_held in dict(attempt.holds).items():
            if now_held != held:
                yield second, _HELD if now_held else _ELIGIBLE
                held = now_held
    elif attempt.held and job.eligible_time is not None and job.eligible_time <= horizon:
        yield job.eligible_time, _ELIGIBLE
    if job.start_time is not None:
        yield job.start_time, _STARTED
    if attempt.edits:
        yield from ((time, _CHANGED) for time in attempt.edit_times())
    if job.end_time is not None:
        yield job.end_time, _ENDED


def _is_after_stage(kind: int, stage: int | None) -> bool:
    return stage is None or kind == _ENDED or (kind == _STARTED and stage == WAITING)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector. Records have no cycles, and scanning them takes a quarter of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Collector:
    """Gathers the records of several files into one `JobAttempt` for each attempt."""

    def __init__(self, options: ReadOptions, trackers: dict[str, Tracker], *, own_clock: bool | None = None) -> None:
        """`own_clock` says whether most of the logs' records are dated after now, for one that gets only a part."""
        self._options, self._trackers, self._own_clock = options, trackers, own_clock
        self._files: dict[str, list[list[Record]]] = defaultdict(list)
        self._paths: dict[str, list[Path]] = defaultdict(list)
        self._samples: list[Sample] = []

    @gc_paused()
    def read(self, reader: Reader, lines: Iterable[bytes], *, final: bool) -> int:
        """Read one file. Returns its number of lines."""
        records = _folded(reader.path, reader.records(lines, final=final))
        if reader.format:
            self._keep(reader.path, reader.format, records)
        return reader.lines

    def add(self, path: Path, format: str, records: Iterable[Record]) -> None:
        """Take one file's records."""
        self._keep(path, format, _folded(path, records))

    def _keep(self, path: Path, format: str, records: list[Record]) -> None:
        self._samples += (record for record in records if type(record) is Sample)
        self._files[format].append([record for record in records if type(record) is not Sample])
        self._paths[format].append(path)

    @gc_paused()
    def attempts(self, now: float) -> list[JobAttempt]:
        """The attempts in order of submission, which leaks nothing of the future."""
        return merged(_of_one_cluster(self._sources(now), self._options.cluster))

    @gc_paused()
    def history(self, now: float, on_reject: Callable[[Rejected], None], earlier: Sequence[JobAttempt] = ()) -> History:
        """One cluster's history. Where most records are dated after `now`, the logs have a clock of their own.

        Its attempts are numbered on from the `earlier` ones of their jobs.
        """
        formats = frozenset(self._files)
        attempts, samples = self.past(now, on_reject, backtest=True)
        if earlier:
            link_attempts(attempts := [*earlier, *attempts])
            del attempts[: len(earlier)]
        history = History(attempts, now, samples, self._options.cluster)
        history.formats, history.families = formats, FamilyPatterns(self._options.family_patterns)
        return history

    @gc_paused()
    def past(
        self, now: float, on_reject: Callable[[Rejected], None], *, backtest: bool = False
    ) -> tuple[list[JobAttempt], list[Sample]]:
        """One cluster's attempts and its load. Records dated after `now` could hide true ones, and are rejected."""
        cluster, sources = self._options.cluster, []
        for name in filter(self._files.__contains__, FORMATS):
            files, source = self._files[name], self._attempts_in(name, now)
            ahead = [attempt for attempt in source if is_ahead(attempt.job, now)]
            own_clock = 2 * len(ahead) > len(source) if self._own_clock is None else self._own_clock
            if ahead and not (backtest and own_clock):
                source = [attempt for attempt in source if not is_ahead(attempt.job, now)]
                for rejected in _rejections(ahead, files, self._paths[name], now):
                    on_reject(rejected)
            sources.append(source)
        attempts = merged(_of_one_cluster(sources, cluster), up_to_date=not backtest)
        samples = self._samples_by_origin(sources)
        named = {attempt.origin for attempt in attempts if attempt.origin} or samples.keys() - {None}
        return attempts, samples[next(iter(named)) if len(named) == 1 else cluster] + samples[None]

    @gc_paused()
    def histories(self, now: float) -> dict[str, History]:
        sources = self._sources(now)
        samples, found = self._samples_by_origin(sources), {}
        for name in sorted(_origins(sources)):
            attempts = merged((one for one in source if one.origin == name) for source in sources)
            found[name] = History(attempts, now, samples[name], self._options.cluster)
            found[name].families = FamilyPatterns(self._options.family_patterns)
        return found

    def _sources(self, now: float) -> list[list[JobAttempt]]:
        return [self._attempts_in(name, now) for name in FORMATS if name in self._files]

    def _samples_by_origin(self, sources: list[list[JobAttempt]]) -> dict[str | None, list[Sample]]:
        """A sample that names no cluster belongs with the jobs that ran on its node."""
        found: dict[str | None, list[Sample]] = defaultdict(list)
        if not self._samples:
            return found
        node_origins: dict[str | None, set[str | None]] = defaultdict(set)
        for attempt in chain.from_iterable(sources):
            for node in str(attempt.job.results.get("node_list", "")).split(","):
                node_origins[node].add(attempt.origin)
        several, unassigned = len(_origins(sources)) > 1, set()
        for sample in self._samples:
            if sample.origin or not several:
                found[sample.origin].append(sample)
            elif len(node_origins[sample.node]) == 1:
                found[next(iter(node_origins[sample.node]))].append(sample)
            else:
                unassigned.add(sample.node or "")
        if unassigned:
            log.warning(
                "The load of %d node(s), such as %r, is left out: nothing says which cluster they belong to. "
                "Give their records a `platform`.",
                *(len(unassigned), min(unassigned)),
            )
        return found

    def _attempts_in(self, name: str, now: float) -> list[JobAttempt]:
        if name not in self._trackers:
            self._trackers[name] = FORMATS[name].tracker(self._options, None)
        return expanded(list(self._trackers[name].replay(self._files.pop(name), now)))


def _folded(path: Path, records: Iterable[Record]) -> list[Record]:
    snapshots, ranges = Snapshots(), Ranges()
    for record in records:
        snapshots.add((record,))
        if is_range(record):
            if not ranges.admits(record):
                raise InputError(f"{path}:{record.line}: {TOO_MANY}")
            ranges.update(record)
    return snapshots.records()


def future_dated_reason(job: Job, now: float) -> str:
    return f"job {excerpt(job.job_id)} is dated {(job.latest_time - now) / 3600:,.1f} hours from now. Check --timezone."


def _rejections(
    ahead: list[JobAttempt], files: list[list[Record]], paths: list[Path], now: float
) -> Iterable[Rejected]:
    """One rejection for each row. An attempt made from several records is attributed to the last file."""
    row_paths = {
        (record.line, record.job.latest_time): path
        for path, records in zip(paths, files, strict=True)
        for record in records
        if isinstance(record, JobAttempt) and is_ahead(record.job, now)
    }
    for row in {(one.line, one.job.array_id or one.job.job_id): one for one in ahead}.values():
        path = row_paths.get((row.line, row.job.latest_time), paths[-1])
        yield Rejected(str(path), row.line, future_dated_reason(row.job, now))


def _read(paths: Sequence[Path], options: ReadOptions, on_reject: Callable[[Rejected], None]) -> Collector:
    check_options(options)
    collector = Collector(options, {})
    for path in in_reading_order(paths):
        with opened(path, options, on_reject) as (reader, lines):
            collector.read(reader, lines, final=True)
    return collector


@contextmanager
def opened(
    path: Path, options: ReadOptions, on_reject: Callable[[Rejected], None]
) -> Iterator[tuple[Reader, Iterable[bytes]]]:
    with input_errors(path), path.open("rb") as file:
        yield Reader(path, options, lambda line, reason: on_reject(Rejected(str(path), line, reason))), read_lines(file)


def in_reading_order(paths: Iterable[Path]) -> list[Path]:
    """Each path once, in an order that does not depend on how they were given."""
    return [path for _, path in sorted({path.absolute(): path for path in paths}.items())]


def _origins(sources: list[list[JobAttempt]]) -> set[str]:
    return {attempt.origin for attempts in sources for attempt in attempts if attempt.origin}


def check_cluster(origins: set[str], cluster: str) -> None:
    if len(origins) > 1 and cluster not in origins:
        raise SeveralClustersError(sorted(origins))


def _of_one_cluster(sources: list[list[JobAttempt]], cluster: str) -> Iterable[Iterable[JobAttempt]]:
    origins = _origins(sources)
    check_cluster(origins, cluster)
    if len(origins) <= 1:
        return sources
    return ((attempt for attempt in attempts if attempt.origin in (None, cluster)) for attempts in sources)
