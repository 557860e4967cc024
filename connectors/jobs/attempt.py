"""`JobAttempt`: one attempt of a job, as every format reads it, and the rules that identify an attempt.

Every event's job is built here, so this is the one place that decides what is known when.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from erelong_protocol.records import MAX_SECONDS_AHEAD, OPEN_STATES, Job, Kind

WAITING, RUNNING, ENDED = range(3)

RETURN_SECONDS = 3600
"""A job id that is back this soon after an interruption is the same job. Later, the id has been reused."""

SLACK_SECONDS = 5
"""How far apart two sources may put one moment. A log line is stamped when it is written, which is a little late."""

ACCOUNTED, SUMMARISED, INFERRED = range(3)
"""Source ranks, best first: the scheduler's own record, a summary that lacks some of it, and what a log implies."""


class Edit(Struct, frozen=True, gc=False):
    """A change to an open job: its whole `request` from `time` on."""

    time: float
    request: Job
    dated: bool = True
    """If not, all that is known is that it was made before the row that shows it was written."""


class Snapshot(NamedTuple):
    """When a listing of a queue was made: after every time in it, and before the next thing in its file, if any.

    If it does not list finished jobs, their times say nothing of when it was made.
    """

    after: float
    before: float | None
    lists_ended: bool


class JobAttempt(Struct, frozen=True, omit_defaults=True, gc=False):
    """One attempt of a job, as far as a source knows it. A requeue begins a new attempt."""

    job: Job
    line: int = 0
    request: Job | None = None
    """The job as known at submit, where that is less than, or not the same as, `job.request()`."""
    held: bool = False
    """Whether it was not eligible to run when submitted."""
    holds: tuple[tuple[int, bool], ...] = ()
    """When it was held (`True`) and released (`False`) while waiting, if the log says."""
    interrupted: bool = False
    """Whether it ended in a way that can put the job back in the queue, in a log that doesn't count attempts."""
    origin: str | None = None
    """The log's own name for the cluster."""
    raw_id: str | None = None
    """The plain number that Slurm also has for `12_3` or `18+1`. Until it starts, a task has its array's."""
    source_rank: int = ACCOUNTED
    """Where two sources differ, the one with the lower rank is trusted."""
    edits: tuple[Edit, ...] = ()
    """The changes to its request that the log dates, oldest first. `request` is then the one before them."""
    unlimited: bool = False
    """Whether the log says that it has no time limit, and does not merely lack one."""
    timeline: str | None = None
    """The run of a simulator that it belongs to."""
    snapshot: Snapshot | None = None
    """In history, for the row of an open job."""
    memory_edited_at: float | None = None
    """When its memory request was last changed, in a log that does not give the new total."""

    @property
    def stage(self) -> int:
        if self.job.state not in OPEN_STATES:
            return ENDED
        return RUNNING if self.job.state == "running" else WAITING

    @property
    def initial_request(self) -> Job:
        """The job as known at submit."""
        return self.request or self.job.request()

    def with_fields(self, **fields: Any) -> JobAttempt:
        """The attempt with fields that no edit changes, such as its id, set in every version of its job."""
        request = self.request and replace(self.request, **fields)
        edits = tuple(replace(edit, request=replace(edit.request, **fields)) for edit in self.edits)
        return replace(self, job=replace(self.job, **fields), request=request, edits=edits)

    def renamed(self, job_id: str) -> JobAttempt:
        """An attempt that has no edits, under another id."""
        request = self.request and replace(self.request, job_id=job_id)
        return replace(self, job=replace(self.job, job_id=job_id), request=request)

    def as_attempt(self, number: int) -> JobAttempt:
        """The attempt with at least this number."""
        return self.with_fields(attempt=number) if number > self.job.attempt else self

    def as_submitted(self, time: float) -> JobAttempt:
        """The attempt under another submit time. Any of its other times that are earlier move up to that."""
        job = self.job
        eligible = time if job.eligible_time == job.submit_time else job.eligible_time
        times = {"eligible_time": eligible, "start_time": job.start_time, "end_time": job.end_time}
        moved: dict[str, Any] = {name: max(value, time) for name, value in times.items() if value is not None}
        return replace(self, job=replace(job, **moved)).with_fields(submit_time=time)

    def edit_times(self) -> list[float]:
        """When its request changed while it was open, once for each second."""
        job = self.job
        times = {int(time): time for time in (max(edit.time, job.submit_time or 0) for edit in self.edits)}
        return [time for second, time in times.items() if job.end_time is None or second < int(job.end_time)]

    def known_at(self, kind: Kind, time: float) -> Job:
        """The job that an event of this kind may carry."""
        if kind == "ended":
            return self.job
        request = self.initial_request
        # Within a second, `changed` comes after the other kinds.
        if made := [edit for edit in self.edits if int(edit.time) < int(time) + (kind == "changed")]:
            own = {name: getattr(request, name) for name in ("job_id", "array_id", "submit_time", "attempt")}
            request = replace(made[-1].request.request(), **own)
        if kind == "changed":
            has_started = self.job.start_time is not None and self.job.start_time <= time
            return replace(request, state="running") if has_started else request
        if kind == "started":
            # A job may ask for several partitions. By now it is in one.
            partition, eligible = self.job.partition or request.partition, self.job.eligible_time
            running = replace(request, state="running", partition=partition, cpus_allocated=self.job.cpus_allocated)
            return replace(running, eligible_time=eligible, start_time=time)
        if kind == "eligible":
            return replace(request, eligible_time=time)
        return replace(request, state="held") if kind == "held" or self.held else request


def requeue_time(last: Job, time: float) -> float:
    """The submit time of the attempt after `last`. Its second is part of the key, so no two attempts may share one."""
    return max(time, (last.submit_time or 0) + 1)


def clamp_eligible_time(job: Job) -> Job:
    """A deferred job may start early, or be removed before it is due."""
    if job.eligible_time is not None and job.eligible_time > (job.start_time or job.end_time or job.eligible_time):
        return replace(job, eligible_time=job.start_time)
    return job


def is_ahead(job: Job, now: float) -> bool:
    """Whether a record is dated in the future."""
    return job.latest_time > now + MAX_SECONDS_AHEAD


def is_rerun(job: Job, attempt: int, end: float, *, interrupted: bool) -> bool:
    """Whether a job comes after the attempt that has its key, and that ended at `end`."""
    if job.submit_time is None or job.end_time == end:
        return False
    if job.start_time is None:
        return job.attempt > attempt and (job.end_time or end) >= end
    return (interrupted or job.attempt > attempt) and job.start_time >= end


def is_same_attempt(one: JobAttempt, other: JobAttempt) -> bool:
    """Whether records from two sources are of one attempt, though their keys may differ.

    They need an id in common, and the same submit time or start time. Where one source missed the
    submission, the rest need only fit. Within one source, only equal keys are one attempt.
    """
    a, b = one.job, other.job
    if a.job_id not in (b.job_id, other.raw_id) and b.job_id != one.raw_id:
        return False
    if a.submit_time is None or b.submit_time is None:
        return _continues(a, b) if a.submit_time is None else _continues(b, a)
    if is_close(a.start_time, b.start_time):
        return True
    if _follows(one, other) or _follows(other, one):
        return False
    return is_close(a.submit_time, b.submit_time)


def nearby_keys(attempt: JobAttempt) -> list[str]:
    """The keys under which another source may have this attempt, likeliest first.

    This is `is_same_attempt` for a caller that has kept only keys. A key whose attempt was interrupted by the time that
    this one was submitted is that of the attempt before.
    """
    job = attempt.job
    if job.submit_time is None:
        return [job.key]
    shifts = sorted(range(-SLACK_SECONDS, SLACK_SECONDS + 1), key=abs)
    ids = (job.job_id, attempt.raw_id) if attempt.raw_id else (job.job_id,)
    return [f"{job_id}/{int(job.submit_time) + shift}" for job_id in ids for shift in shifts]


def is_close(one: float | None, other: float | None) -> bool:
    return one is not None and other is not None and abs(one - other) <= SLACK_SECONDS


def _continues(late: Job, job: Job) -> bool:
    """Whether what a log that began late has seen of an attempt can be the rest of this one."""
    first = late.start_time or late.end_time or 0
    if first < (job.submit_time or 0):
        return False
    if is_close(late.start_time, job.start_time) or is_close(late.end_time, job.end_time):
        return True
    return job.end_time is None and (job.start_time is None or (late.start_time is None and first >= job.start_time))


def _follows(later: JobAttempt, earlier: JobAttempt) -> bool:
    """A job that fails to launch is back in the queue within a second or two of its first submission."""
    a, b = earlier.job, later.job
    if not earlier.interrupted or a.end_time is None or a.submit_time is None or b.submit_time is None:
        return False
    return abs(b.submit_time - a.end_time) < abs(b.submit_time - a.submit_time)
