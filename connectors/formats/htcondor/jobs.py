"""HTCondor's events to attempts of jobs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from connectors.formats.base import trim
from connectors.formats.htcondor.events import Calendar, Code, Note, header_year, latest_year, merge
from connectors.options import ReadOptions
from connectors.story import ENDED, RUNNING, WAITING, Story
from connectors.times import find_zone
from predictors.records import Job, State, Value

MOST_OPEN, MOST_CLOSED = 100_000, 10_000

_MIB = 2**20
_HELD_STATUS = 5
_TIME_LIMIT_HOLDS = (46, 47)
_LIMITS = ("allowedexecuteduration", "allowedjobduration", "maxruntime")
_ATTRIBUTES = {
    "cmd": "command",
    "args": "arguments",
    "arguments": "arguments",
    "iwd": "work_dir",
    "jobuniverse": "universe",
    "jobflavour": "flavour",
    "dagnodename": "dag_node",
}
_RESULTS = {"returnvalue": "exit_code", "terminatedbysignal": "signal", "holdreasoncode": "hold_code"}


class _Open(Struct):
    """A job in the queue. Its story has ended if a hold stopped it and no release has come."""

    story: Story
    latest: int
    suspended_at: int | None = None
    suspended_seconds: int = 0


class _State(Struct):
    calendar: Calendar = msgspec.field(default_factory=Calendar)
    open: dict[str, _Open] = {}
    closed: dict[str, int] = {}
    """When recent jobs left the queue, so that a repeated event does not bring one back."""


class HtcondorTracker:
    def __init__(self, options: ReadOptions, saved: Any) -> None:
        self._options, self._zone = options, find_zone(options.timezone)
        self._state = msgspec.convert(saved or {}, _State)

    def replay(self, files: Sequence[Sequence[Note]], now: float) -> Iterable[Story]:
        files = [notes for notes in files if notes]
        earliest = min(filter(None, map(header_year, files)), default=0)
        for notes in files:
            year = header_year(notes)
            if self._options.year:
                year = self._options.year + (year or earliest) - earliest
            calendar = Calendar(year or latest_year(notes, self._zone, now))
            for note in notes:
                calendar.date(note, self._zone)
            if calendar.latest >= self._state.calendar.latest:
                self._state.calendar = calendar
        stories = {story.job.key: story for note in merge(files) for story in self._apply(note)}
        self._forget()
        return stories.values()

    def add(self, record: Note, now: float) -> Sequence[Story]:
        calendar = self._state.calendar
        if calendar.year is None:
            calendar.year = self._options.year or header_year([record]) or latest_year([record], self._zone, now)
        calendar.date(record, self._zone)
        stories = self._apply(record)
        self._forget()
        return stories

    def snapshot(self) -> Any:
        return msgspec.to_builtins(self._state)

    def _forget(self) -> None:
        trim(MOST_OPEN, self._state.open)
        trim(MOST_CLOSED, self._state.closed)

    def _apply(self, note: Note) -> list[Story]:
        """The stories that a note changes."""
        state, job_id = self._state, note.job_id
        job = state.open.get(job_id)
        if note.code == Code.SUBMIT:
            if note.time <= (job.latest if job else state.closed.get(job_id, -1)):
                return []
            state.closed.pop(job_id, None)  # the id is being used again
            request = _described(self._blank(job_id), note)
            job = state.open[job_id] = _Open(_queued(request, note.time, _is_held(note)), note.time)
            return [job.story]

        leaves = note.code in (Code.TERMINATE, Code.ABORT)
        if job is None:
            if job_id in state.closed or not (leaves or note.code == Code.EXECUTE):
                return []
            unknown = self._blank(job_id)
            request = unknown if leaves else _described(unknown, note).request()
            job = state.open[job_id] = _Open(Story(unknown, request=request), note.time)
        if note.time < job.latest and not leaves:
            return []  # told already, by another file
        job.latest = max(job.latest, note.time)
        stories = _advance(job, note)
        if leaves:
            del state.open[job_id]
            state.closed[job_id] = job.latest
        return stories

    def _blank(self, job_id: str) -> Job:
        return Job(job_id=job_id, cluster=self._options.cluster, array_id=job_id.partition(".")[0])


def _advance(job: _Open, note: Note) -> list[Story]:
    code, stories = note.code, []
    if code == Code.EXECUTE and job.story.stage == RUNNING:
        if job.story.job.start_time == job.latest:
            return []
        # The end of the last run went unlogged, so its length is unknown.
        ended = _end(job, "requeued", note)
        stories.append(replace(ended, job=replace(ended.job, runtime_seconds=None)))
    if job.story.stage == ENDED:
        if code not in (Code.RELEASE, Code.EXECUTE):
            return []
        stories.append(_requeue(job, held=False, note=note))
        if code == Code.RELEASE:
            return stories

    _change(job, _described(job.story.job, note))
    running = job.story.stage == RUNNING
    if running or code == Code.TERMINATE:
        _change(job, _measured(job.story.job, note))

    if code == Code.EXECUTE:
        _change(job, replace(job.story.job, state="running", start_time=job.latest))
    elif code == Code.TERMINATE:
        _end(job, "completed" if note.ad.get("returnvalue") == 0 else "failed", note)
    elif code == Code.ABORT:
        _end(job, "cancelled", note)
    elif code in (Code.HOLD, Code.RELEASE) and job.story.stage == WAITING:
        _hold(job, code == Code.HOLD)
    elif code == Code.HOLD and (verdict := _verdict(note)):
        _end(job, verdict, note)  # another attempt follows only if someone releases it
    elif running and code in (Code.HOLD, Code.EVICT, Code.SHADOW_EXCEPTION, Code.RECONNECT_FAILED):
        stories.append(_end(job, "requeued", note))
        _requeue(job, held=code == Code.HOLD)
    elif running and code == Code.SUSPEND and job.suspended_at is None:
        job.suspended_at = job.latest
    elif code == Code.UNSUSPEND:
        _resume(job)
    return [*stories, job.story]


def _change(job: _Open, record: Job) -> None:
    job.story = replace(job.story, job=record)


def _queued(request: Job, time: int, held: bool) -> Story:
    request = replace(request, submit_time=time)
    job = replace(request, state="held") if held else replace(request, eligible_time=time)
    return Story(job, request=request.request(), held=held)


def _requeue(job: _Open, *, held: bool, note: Note | None = None) -> Story:
    last = job.story.job
    # Attempts are told apart by the second of their submit, so no two may share one.
    job.latest = max(job.latest, int(last.submit_time or 0) + 1)
    request = replace(last.request(), attempt=last.attempt + 1)
    if note and note.code == Code.RELEASE:
        request = _described(request, note)  # often edited while held, to raise the limit that it broke
    job.story = _queued(request, job.latest, held)
    job.suspended_at, job.suspended_seconds = None, 0
    return job.story


def _hold(job: _Open, held: bool) -> None:
    story = job.story
    if story.holds and story.holds[-1][1] == held:
        return
    job.story = replace(
        story,
        job=replace(story.job, state="held" if held else "pending", eligible_time=None if held else job.latest),
        # A job submitted on hold has no 012 event: the first sign of it can be its release.
        held=story.held or not (held or story.holds),
        holds=(*story.holds[-999:], (job.latest, held)),
    )


def _resume(job: _Open) -> None:
    if job.suspended_at is not None:
        job.suspended_seconds += job.latest - job.suspended_at
        job.suspended_at = None


def _end(job: _Open, state: State, note: Note) -> Story:
    _resume(job)
    record = job.story.job
    runtime = None if record.start_time is None else job.latest - record.start_time - job.suspended_seconds
    results: dict[str, Value] = {name: note.ad[key] for key, name in _RESULTS.items() if key in note.ad}
    _change(job, replace(record, state=state, end_time=job.latest, runtime_seconds=runtime, results=results))
    return job.story


def _is_held(note: Note) -> bool:
    return note.ad.get("jobstatus") == _HELD_STATUS


def _verdict(hold: Note) -> State | None:
    """How a running job ended, if it was held for breaking a limit."""
    if hold.ad.get("holdreasoncode") in _TIME_LIMIT_HOLDS:
        return "timeout"
    # No code means memory: 34 covers disk too, and a site's own policy shares one with all its other rules.
    return "out_of_memory" if "memory" in str(hold.ad.get("holdreason")).lower() else None


def _number(note: Note, name: str) -> float | None:
    value = note.ad.get(name)
    return value if isinstance(value, int | float) and 0 <= value <= 10**11 else None


def _text(note: Note, name: str) -> str | None:
    return str(note.ad.get(name, "")) or None


def _described(job: Job, note: Note) -> Job:
    """The job with what a note says of its request."""
    if not note.ad:
        return job
    command, memory, priority = _text(note, "cmd"), _number(note, "requestmemory"), note.ad.get("jobprio")
    gpus = _number(note, "requestgpus")
    return replace(
        job,
        user=_text(note, "owner") or job.user or (_text(note, "user") or "").partition("@")[0] or None,
        name=_text(note, "jobbatchname") or job.name or (command and command.rpartition("/")[2]) or None,
        account=_text(note, "acctgroup") or job.account,
        cpus=_number(note, "requestcpus") or job.cpus,
        gpus=job.gpus if gpus is None else gpus,
        memory_requested_bytes=int(memory * _MIB) if memory else job.memory_requested_bytes,
        time_limit_seconds=min(filter(None, (_number(note, name) for name in _LIMITS)), default=job.time_limit_seconds),
        priority=priority if isinstance(priority, int) else job.priority,
        attributes=job.attributes | {name: note.ad[key] for key, name in _ATTRIBUTES.items() if note.ad.get(key)},
    )


def _measured(job: Job, note: Note) -> Job:
    """The job with what a note says of this run's usage. A memory of 0 means that it was not measured."""
    memory = int((_number(note, "runmemory") or 0) * _MIB)
    cpu_seconds = _number(note, "runcpu")
    return replace(
        job,
        memory_used_bytes=max(memory, job.memory_used_bytes or 0) or None,
        cpu_seconds=job.cpu_seconds if cpu_seconds is None else cpu_seconds,
    )
