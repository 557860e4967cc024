"""PBS accounting records to attempts of jobs.

Torque and older PBS servers log only the queue at submit, and the request at the start. History can look ahead to
the request. Live, such a job is kept quiet until it starts, since a forecast for nobody's job would be of no use.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from connectors.formats.base import trim
from connectors.formats.pbs.notes import ROUTING_SECONDS, Clock, Note
from connectors.options import ReadOptions
from connectors.story import RUNNING, WAITING, Story
from connectors.times import find_zone
from predictors.records import Job, State

MOST_OPEN, MOST_CLOSED = 100_000, 10_000
DYING_SECONDS = 2 * 3600
"""A forced deletion leaves no `E` record. After this long without one, a job is taken to have ended when deleted."""

_REUSE_SECONDS = 86400
"""A job id does not come round again sooner than this."""
_TASK = re.compile(r"\[\d+\]")


class _Open(Struct):
    story: Story
    created: int
    """When the first attempt was submitted."""
    described: bool = False
    """Whether any record has shown the request."""
    told: bool = False
    """Whether its story has been given out. The submit time is part of a job's key, so from then on it stays."""


class _Closed(Struct, array_like=True):
    created: int
    submitted: int
    ended: int
    attempt: int


class _State(Struct):
    clock: Clock = msgspec.field(default_factory=Clock)
    open: dict[str, _Open] = {}
    closed: dict[str, _Closed] = {}
    dying: dict[str, int] = {}
    """When each running job that has been deleted was last so, oldest first."""
    arrays: dict[str, int] = {}
    """When each array was submitted. Its tasks may have no `Q` record, and a `ctime` of their own."""


class PbsTracker:
    def __init__(self, options: ReadOptions, saved: Any) -> None:
        self._zone = find_zone(options.timezone)
        self._state = msgspec.convert(saved or {}, _State)

    def replay(self, files: Sequence[Sequence[Note]], now: float) -> Iterable[Story]:
        state = self._state
        files = sorted((file for file in files if file), key=lambda file: file[0].stamp)
        notes = _distinct(chain.from_iterable(files))
        clock = Clock.before(notes, self._zone)
        for note in notes:
            clock.date(note, self._zone)
        if clock.latest >= state.clock.latest:
            state.clock = clock
        notes.sort(key=lambda note: note.time)

        stories = {story.job.key: story for note in notes for story in self._apply(note)}
        for job in state.open.values():
            stories[job.story.job.key], job.told = job.story, True
        self._forget()
        return stories.values()

    def add(self, record: Note, now: float) -> Sequence[Story]:
        self._state.clock.date(record, self._zone)
        stories = self._apply(record)
        self._forget()
        return stories

    def snapshot(self) -> Any:
        return msgspec.to_builtins(self._state)

    def _forget(self) -> None:
        trim(MOST_OPEN, self._state.open, self._state.dying)
        trim(MOST_CLOSED, self._state.closed, self._state.arrays)

    def _apply(self, note: Note) -> list[Story]:
        """The stories that a record changes."""
        stories, job_id = self._bury(note.time), note.job.job_id
        if "[]" in job_id:
            if note.kind == "queued":
                self._state.arrays[job_id] = int(note.job.submit_time or note.time)
        elif job := self._find(note):
            stories += self._advance(job, note)
        return stories

    def _bury(self, now: int) -> list[Story]:
        dying, stories = self._state.dying, []
        while dying and now - dying[job_id := next(iter(dying))] > DYING_SECONDS:
            deleted_at = dying.pop(job_id)
            if job := self._state.open.get(job_id):
                stories.append(self._close(job, _end(job, "cancelled", deleted_at)))
        return stories

    def _find(self, note: Note) -> _Open | None:
        """The open job that a record is about, which may be a new one. `None` if the record is stale."""
        state, seen = self._state, note.job
        created = int(seen.submit_time or note.time)
        created = min(created, state.arrays.get(_TASK.sub("[]", seen.job_id), created))
        job, closed = state.open.get(seen.job_id), state.closed.get(seen.job_id)
        if job and not (seen.submit_time and created > job.created + _REUSE_SECONDS):
            if seen.submit_time and not job.told:
                job.created, job.story = created, _queued(job.story.job, created)  # exact, where the stamp was not
            return job
        if note.kind == "deleted" or (note.kind == "rerun" and not note.has_request):
            return None
        story = _queued(seen, created)
        if closed and created <= (closed.created if seen.submit_time else closed.ended) + _REUSE_SECONDS:
            if note.kind != "started" or (seen.start_time or 0) < closed.ended:
                return None
            # Torque can log an end, and then run the job again.
            story = _queued(replace(seen, attempt=closed.attempt + 1), max(closed.ended, closed.submitted + 1))
        state.dying.pop(seen.job_id, None)
        job = state.open[seen.job_id] = _Open(story, created)
        return job

    def _advance(self, job: _Open, note: Note) -> list[Story]:
        kind, seen, stories = note.kind, note.job, []
        dying, running = self._state.dying, job.story.stage == RUNNING
        if kind == "deleted":
            if not running:
                return [self._close(job, _end(job, "cancelled", note.time))]
            dying.pop(seen.job_id, None)
            dying[seen.job_id] = note.time
            return []
        if kind == "queued" and not running and note.time <= job.created + ROUTING_SECONDS and not job.told:
            job.story = _queued(replace(job.story.job, partition=seen.partition), job.created)
        _describe(job, note)

        started = job.story.job.start_time
        if kind == "started" and started is not None and (seen.start_time or 0) > started:
            # The end of the last run went unlogged, so its length is unknown.
            lost = _end(job, "requeued", note.time)
            stories.append(replace(lost, job=replace(lost.job, runtime_seconds=None)))
            _requeue(job)
        if seen.start_time and job.story.stage == WAITING and (kind != "rerun" or _is_new_run(job, seen)):
            _start(job, seen.start_time)

        if kind == "ended":
            was_deleted = dying.pop(seen.job_id, None) is not None
            never_ran = job.story.stage == WAITING
            state = "cancelled" if never_ran or (was_deleted and seen.state == "failed") else seen.state
            return [*stories, self._close(job, _end(job, state, seen.end_time or note.time, seen))]
        if kind == "rerun" and job.story.stage == RUNNING and _is_this_run(job, seen):
            dying.pop(seen.job_id, None)
            stories.append(_end(job, "requeued", seen.end_time or note.time, seen))
            _requeue(job)
        if not (job.described or job.told or job.story.stage == RUNNING):
            return stories
        job.told = True
        return [*stories, job.story]

    def _close(self, job: _Open, story: Story) -> Story:
        last = story.job
        del self._state.open[last.job_id]
        self._state.closed.pop(last.job_id, None)
        closed = _Closed(job.created, int(last.submit_time or 0), int(last.end_time or 0), last.attempt)
        self._state.closed[last.job_id] = closed
        return story


def _distinct(notes: Iterable[Note]) -> list[Note]:
    """Each record once: files may overlap, and a rerun is often logged twice, the second time without its usage."""
    first: dict[tuple[int, str, str, str | None], Note] = {}
    for note in notes:
        first.setdefault((note.stamp, note.kind, note.job.job_id, note.job.partition), note)
    return list(first.values())


def _queued(job: Job, time: float) -> Story:
    request = replace(job.request(), submit_time=time)
    return Story(replace(request, eligible_time=time), request=request)


def _describe(job: _Open, note: Note) -> None:
    """Take in the request, as first shown, and what a record says of holds and moves."""
    story, seen = job.story, note.job
    record, request = story.job, story.request
    if note.has_request and not job.described:
        # By now it may be in another queue, which nobody knew at submit.
        partition = record.partition or seen.partition
        request = replace(seen.request(), partition=partition, submit_time=record.submit_time, attempt=record.attempt)
        record = replace(request, state=record.state, eligible_time=record.eligible_time, start_time=record.start_time)
        job.described = True
    held = story.held
    if story.stage == WAITING and record.attempt == 1:
        if seen.state == "held":
            record, held = replace(record, state="held", eligible_time=None), True
        elif seen.eligible_time and (held or seen.eligible_time > (seen.submit_time or 0) + ROUTING_SECONDS):
            eligible = min(seen.eligible_time, seen.start_time or seen.eligible_time)
            record, held = replace(record, state="pending", eligible_time=max(eligible, record.submit_time or 0)), True
    if seen.partition and seen.partition != record.partition:
        record = replace(record, results={"moved_to": seen.partition})
    job.story = replace(story, job=record, request=request, held=held)


def _is_new_run(job: _Open, seen: Job) -> bool:
    """Whether a rerun record is of a run whose start went unseen, and not a repeat of the last one's."""
    return job.story.job.attempt == 1 or (seen.start_time or 0) > (job.story.job.submit_time or 0)


def _is_this_run(job: _Open, seen: Job) -> bool:
    return seen.end_time is None or seen.end_time >= (job.story.job.start_time or 0)


def _start(job: _Open, time: float) -> None:
    record = job.story.job
    job.story = replace(job.story, job=replace(record, state="running", start_time=max(time, record.submit_time or 0)))


def _end(job: _Open, state: State, time: float, usage: Job | None = None) -> Story:
    record, start = job.story.job, job.story.job.start_time
    end = max(time, start or record.eligible_time or record.submit_time or 0)
    record = replace(record, state=state, end_time=end, runtime_seconds=None if start is None else end - start)
    if usage and start is not None:
        record = replace(
            record,
            runtime_seconds=record.runtime_seconds if usage.runtime_seconds is None else usage.runtime_seconds,
            cpu_seconds=usage.cpu_seconds,
            memory_used_bytes=usage.memory_used_bytes,
            results=record.results | usage.results,
        )
    job.story = replace(job.story, job=record)
    return job.story


def _requeue(job: _Open) -> None:
    last = job.story.job
    # Attempts are told apart by the second of their submit, so no two may share one.
    job.story = _queued(replace(last, attempt=last.attempt + 1), max(last.end_time or 0, (last.submit_time or 0) + 1))
    job.told = True
