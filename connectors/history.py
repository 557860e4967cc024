"""Existing logs as jobs, and as events in the one order that every command replays them in.

A row of SWF or sacct holds its job's whole future, and many files are in order of ending. So the
order is rebuilt from times alone: by second, then kind of event, then submit time and job id.
"""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from msgspec.structs import asdict, replace

from connectors.capacity import Capacities, capacity_events, warn_of_unused
from connectors.errors import InputError, Rejected
from connectors.formats import FORMATS
from connectors.formats.base import Record, Tracker
from connectors.lines import explained, read_lines
from connectors.options import ReadOptions
from connectors.reader import Reader, check_options
from connectors.story import ENDED, RETURN_SECONDS, RUNNING, Story
from predictors.records import JOB_KINDS, Event, Job, Kind

_KINDS = cast(tuple[Kind, ...], JOB_KINDS)
_SUBMITTED, _HELD, _ELIGIBLE, _STARTED, _ENDED = map(
    JOB_KINDS.index, ("submitted", "held", "eligible", "started", "ended")
)
_DIGITS = re.compile(r"[0-9]+")
_OUTCOMES = ("cpu_seconds", "memory_used_bytes")
_PROGRESS = ("eligible_time", "start_time", "end_time", "runtime_seconds", "reason")


def read_jobs(paths: Sequence[Path], options: ReadOptions, on_reject: Callable[[Rejected], None]) -> list[Job]:
    """A record for each attempt of each job, in order of submission."""
    return [story.job for story in _read(paths, options, on_reject, time.time())]


def read_events(paths: Sequence[Path], options: ReadOptions, on_reject: Callable[[Rejected], None]) -> History:
    """All that happened in these logs, ready to be replayed."""
    now = time.time()
    return History(_read(paths, options, on_reject, now), now)


class History:
    """Events in order. Each is made when it is asked for, and until then is one integer."""

    def __init__(self, stories: Sequence[Story], now: float) -> None:
        self.stories = stories
        self.jobs = len(stories)
        self.horizon = max(now, max((_last_fact(story.job) for story in stories), default=0))
        """What is due after this, such as the time given to `sbatch --begin`, has not happened yet."""
        self._order = sorted(
            (int(moment) * len(_KINDS) + kind) * self.jobs + rank
            for rank, story in enumerate(stories)
            for moment, kind in _moments(story, self.horizon)
        )

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Event]:
        return map(self.event, range(len(self)))

    def opening(self, capacities: Capacities) -> list[Event]:
        """The events that state these capacities, to go before the first."""
        if not self._order:
            return []
        warn_of_unused(capacities, self.stories)
        first = self.event(0)
        return capacity_events({}, capacities, first.cluster, first.time, past=True)

    def event(self, index: int, source: str | None = None) -> Event:
        """The event at `index`. Given a source, it is numbered too, from 1."""
        rest, rank = divmod(self._order[index], self.jobs)
        second, kind = divmod(rest, len(_KINDS))
        story = self.stories[rank]
        job = story.job
        exact = {_SUBMITTED: job.submit_time, _STARTED: job.start_time, _ENDED: job.end_time}.get(kind) or second
        return Event(
            cluster=job.cluster,
            source=source,
            sequence=index + 1 if source else None,
            time=exact,
            kind=_KINDS[kind],
            retrospective=True,
            job=story.known_at(_KINDS[kind], exact),
        )


def _last_fact(job: Job) -> float:
    return job.end_time or job.start_time or job.submit_time or 0


def _moments(story: Story, horizon: float) -> Iterator[tuple[float, int]]:
    job = story.job
    if job.submit_time is not None:
        yield job.submit_time, _SUBMITTED
    if story.holds:
        held = story.held
        # Events of one second go in order of kind, so of a second's holds and releases only the last can be told.
        for second, now_held in dict(story.holds).items():
            if now_held != held:
                yield second, _HELD if now_held else _ELIGIBLE
                held = now_held
    elif story.held and job.eligible_time is not None and job.eligible_time <= horizon:
        yield job.eligible_time, _ELIGIBLE
    if job.start_time is not None:
        yield job.start_time, _STARTED
    if job.end_time is not None:
        yield job.end_time, _ENDED


class Collector:
    """Gathers the records of several files into one story for each attempt."""

    def __init__(self, options: ReadOptions, trackers: dict[str, Tracker]) -> None:
        self._options, self._trackers = options, trackers
        self._files: dict[str, list[list[Record]]] = defaultdict(list)

    def read(self, reader: Reader, lines: Iterable[bytes], *, final: bool) -> int:
        """Take in one file, and say how many lines it had."""
        records: list[Record] = []
        number = 0
        for number, raw in enumerate(lines, 1):
            records += reader.feed(raw, number)
        records += reader.flush(final=final)
        if reader.format:
            self._files[reader.format].append(records)
        return number

    def stories(self, now: float) -> list[Story]:
        """The stories in order of submission, which gives away nothing of what came after."""
        told: list[Story] = []
        while self._files:
            name, files = self._files.popitem()
            if name not in self._trackers:
                self._trackers[name] = FORMATS[name].tracker(self._options, None)
            told += self._trackers[name].replay(files, now)

        merged: dict[str, Story] = {}
        for story in _of_one_cluster(told, self._options.cluster):
            key = story.job.key
            merged[key] = _merge(merged[key], story) if key in merged else story
        stories = list(merged.values())
        del merged, told  # the sort's keys take as much memory again
        stories.sort(key=_submit_order)
        _link_attempts(stories)
        return stories


def _read(
    paths: Sequence[Path], options: ReadOptions, on_reject: Callable[[Rejected], None], now: float
) -> list[Story]:
    def reject(path: Path, line: int, reason: str) -> None:
        on_reject(Rejected(str(path), line, reason))

    check_options(options)
    collector = Collector(options, {})
    for path in in_reading_order(paths):
        with explained(path), path.open("rb") as file:
            collector.read(Reader(path, options, partial(reject, path)), read_lines(file), final=True)
    return collector.stories(now)


def in_reading_order(paths: Iterable[Path]) -> list[Path]:
    """Each path once, in an order that does not depend on how they were given."""
    return [path for _, path in sorted({path.absolute(): path for path in paths}.items())]


def _of_one_cluster(stories: list[Story], cluster: str) -> Iterable[Story]:
    origins = {story.origin for story in stories if story.origin}
    if len(origins) <= 1:
        return stories
    if cluster not in origins:
        raise InputError(
            f"the input holds jobs of several clusters ({', '.join(sorted(origins)[:10])}), whose ids could collide. "
            "Give --cluster the one to read."
        )
    return (story for story in stories if story.origin in (None, cluster))


def _merge(seen: Story, new: Story) -> Story:
    """Two sightings of one attempt: the request as it was first, and the rest as it was last."""
    first, last = sorted((seen, new), key=_progress)
    # Each may come from an export with columns that the other lacks.
    borrowed: dict[str, Any] = {
        name: value
        for name, value in asdict(first.job).items()
        if getattr(last.job, name) is None and name not in _PROGRESS and (name not in _OUTCOMES or first.stage == ENDED)
    }
    job = replace(last.job, attempt=max(first.job.attempt, last.job.attempt), **borrowed)
    if first.request is None and first.stage == ENDED:
        return replace(last, job=job, held=first.held or last.held)
    request = replace(first.request or first.job.request(), attempt=job.attempt)
    return replace(last, job=job, request=request, held=first.held)


def _progress(story: Story) -> tuple[int, float, float]:
    return story.stage, _last_fact(story.job), story.job.eligible_time or 0


def _submit_order(story: Story) -> tuple[float, tuple[int, ...], str]:
    job = story.job
    return job.submit_time or 0, tuple(map(int, _DIGITS.findall(job.job_id))), job.job_id


def _link_attempts(stories: list[Story]) -> None:
    """Number the attempts of jobs that went back to the queue, where the log did not."""
    repeated = {job_id for job_id, count in Counter(story.job.job_id for story in stories).items() if count > 1}
    latest: dict[str, int] = {}
    for index, story in enumerate(stories):
        job = story.job
        if job.job_id not in repeated or job.submit_time is None:
            continue
        if (before := latest.get(job.job_id)) is not None:
            earlier = stories[before]
            if earlier.stage == RUNNING and earlier.job.user == job.user and _last_fact(earlier.job) <= job.submit_time:
                # Without -D, sacct drops an attempt from view the moment it is requeued.
                ended = replace(earlier.job, state="requeued", end_time=job.submit_time)
                earlier = stories[before] = replace(earlier, job=ended, interrupted=True)
            if earlier.interrupted and job.submit_time <= _last_fact(earlier.job) + RETURN_SECONDS:
                stories[index] = story.as_attempt(earlier.job.attempt + 1)
        latest[job.job_id] = index
