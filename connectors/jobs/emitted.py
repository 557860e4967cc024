"""`EmittedState`: which events a feed has emitted for each job, so that it emits each only once."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from connectors.jobs.attempt import (
    ENDED,
    RETURN_SECONDS,
    RUNNING,
    WAITING,
    JobAttempt,
    is_rerun,
    nearby_keys,
    requeue_time,
)
from connectors.jobs.edits import EditTracker
from connectors.jobs.emitted_job import EmittedJob, EmittedRequest, interned, with_emitted_request
from connectors.parsing.format import trim
from erelong_protocol.records import JOB_KINDS, MAX_SECONDS_AHEAD, Job, Kind
from erelong_protocol.texts import SCRIPT_HASH

log = logging.getLogger(__name__)

MAX_OPEN, MAX_ENDED = 250_000, 20_000
MAX_SILENCE = 120 * 86400
GRACE = 7 * 86400
"""Like an engine, a feed gives up on a running job this long after twice its limit."""

JobEvents = list[tuple[Kind, float, Job]]
_Steps = list[tuple[Kind, float | None]]
_Number = int | float | None


class ForgottenDay(NamedTuple):
    """The first and last end among one day's jobs, the id of one of them, and how many there were."""

    first: int | float
    last: int | float
    job_id: str
    jobs: int


class _Task(NamedTuple):
    """A waiting task that was new: its record, how that was read, and what was emitted of it."""

    attempt: JobAttempt
    reading: tuple[float, str, float]
    known: EmittedJob
    events: JobEvents


class EmittedState(Struct, dict=True):
    """What has been emitted, as bounded, plain data. Jobs are listed by `Job.key`. A `source` is a format or poller."""

    open: dict[str, EmittedJob] = {}
    ended: dict[str, tuple[int | float, str]] = {}
    """The end times and sources of the jobs that ended last."""
    forgotten_until: _Number = None
    """Jobs that ended at or before this time have been dropped from `ended`."""
    interrupted: dict[str, tuple[int, int | float]] = {}
    """By job id: the number and end time of an attempt that another may follow."""
    aliases: dict[str, None] = {}
    """The keys that arrays and their tasks have in a log that knows only plain numbers."""
    origin: str | None = None
    other_origins: list[str] = []
    latest: _Number = None
    """The time of the latest event."""
    expired_at: int | float = 0
    leap: tuple[str, int | float] | None = None
    """A job or array that is alone in being dated well after `latest`, and that date."""
    forgotten: dict[int, ForgottenDay] = {}
    """What was dropped from `ended`, by day."""
    unlisted_until: int | float = 0
    """Up to this time, jobs were dropped by a release that kept no `forgotten`."""
    attempts: dict[str, int] = {}
    """The numbers of the `ended` attempts that were not the first."""
    timeline: str | None = None

    def __post_init__(self) -> None:
        self._last_task: _Task | None = None

    def __len__(self) -> int:
        return len(self.open) + len(self.ended) + len(self.aliases)

    def begin_timeline(self, timeline: str | None) -> None:
        """Start afresh if this is another run of a simulator, whose times and ids begin again."""
        if timeline not in (None, self.timeline):
            for name, value in asdict(EmittedState(timeline=timeline)).items():
                setattr(self, name, value)

    def new_events(self, attempt: JobAttempt, now: float, source: str = "", seen_at: float = 0) -> JobEvents:
        """The events in a record that have not been emitted yet. From now on they count as emitted.

        An edit that the record does not date is put at `seen_at`, or else at the last thing that is known.
        """
        if events := self._like_last_task(attempt, (now, source, seen_at)):
            return events
        is_new_task = attempt.job.array_id and attempt.stage == WAITING and self._is_unknown(attempt.job)
        events = self._new_events(attempt, now, source, seen_at)
        known = self.open.get(attempt.job.key) if is_new_task else None
        self._last_task = _Task(attempt, (now, source, seen_at), known, events) if known else None
        return events

    def _like_last_task(self, attempt: JobAttempt, reading: tuple[float, str, float]) -> JobEvents:
        """A new task whose record is the last one's but for its id has the same events, as those of a range do."""
        last, job_id = self._last_task, attempt.job.job_id
        if not (
            last
            and last.reading == reading
            and last.attempt.renamed(job_id) == attempt
            and self._is_unknown(attempt.job)
        ):
            return []
        self.open[attempt.job.key] = last.known
        return [(kind, time, replace(job, job_id=job_id)) for kind, time, job in last.events]

    def _is_unknown(self, job: Job) -> bool:
        return (key := job.key) not in self.open and key not in self.ended and job.job_id not in self.interrupted

    def _new_events(self, attempt: JobAttempt, now: float, source: str, seen_at: float) -> JobEvents:
        if not self._is_ours(attempt):
            return []
        attempt = self._with_own_key(attempt, source)
        job = attempt.job
        known = self.open.get(job.key)
        if attempt.stage < known.stage if known else self.has_ended(job):
            return []
        tracker = known.edit_tracker() if known else EditTracker.at_submit(attempt)
        before = EditTracker.at_submit(attempt).request | tracker.request if known else {}
        starting = known is not None and attempt.stage != WAITING and (known.stage == WAITING or known.source != source)
        edits = tracker.new_edits(attempt, lambda: max(seen_at, self.latest or 0, job.latest_time), starting=starting)
        attempt = (
            with_emitted_request(attempt, known, before) if known else attempt.as_attempt(self.attempt_number(job))
        )
        attempt = replace(attempt, edits=tuple(edits))
        horizon = max(now, self.latest or 0, job.submit_time or 0)
        if attempt.stage == WAITING and (job.eligible_time or 0) > horizon:
            # A time that is still to come can only be one that was asked for.
            attempt = replace(attempt, request=replace(attempt.initial_request, not_before=job.eligible_time))
        steps = self._events_since(known, attempt, horizon) if known else _first_events(attempt, horizon)
        if edits and (known or attempt.stage != ENDED):
            since = 0 if known else job.start_time or 0
            steps += (("changed", time) for time in attempt.edit_times() if int(time) >= int(since))
            steps.sort(key=lambda step: (int(step[1] or 0), JOB_KINDS.index(step[0])))
        self.record(attempt, horizon, source, tracker)
        events = [(kind, time, attempt.known_at(kind, time)) for kind, time in steps if time is not None]
        # Slurm 24.11 lists the parts of a heterogeneous job under their raw ids for as long as they wait.
        raw_id = attempt.raw_id if "+" in job.job_id else None
        if events and raw_id and (plain := self.withdraw(replace(job, job_id=raw_id).key, job.cluster)):
            events.insert(0, ("withdrawn", events[0][1], plain))
        self.advance_latest(((time, job) for _, time, job in events), now)
        return events

    def past_event(self, attempt: JobAttempt, kind: Kind, time: float, source: str) -> JobEvents:
        """One past event of an attempt, unless it has been emitted. Later events and edits stay to be emitted."""
        known = self.open.get(attempt.job.key)
        if known is None:
            if self.has_ended(attempt.job):
                return []
            attempt = attempt.as_attempt(self.attempt_number(attempt.job))
        elif kind == "ended" or (known.stage == WAITING and (kind == "started" or (kind == "eligible" and known.held))):
            attempt = replace(with_emitted_request(attempt, known, known.request.values()), edits=())
        else:
            return []
        tracker = known.edit_tracker() if known else EditTracker.at_submit(attempt)
        if known and kind == "started":
            tracker.allow_for_start(attempt)
        job = attempt.known_at(kind, time)
        self.record(replace(attempt, job=job), time, source, tracker)
        self.advance_latest([(time, job)], time)
        return [(kind, time, job)]

    def match(self, attempt: JobAttempt, source: str) -> JobAttempt | None:
        """A record under the key that another kind of source gave its attempt, or `None` if it can add nothing."""
        job = attempt.job
        if job.submit_time is None:
            return attempt
        for number in {attempt.raw_id, job.array_id, job.job_id.partition("+")[0]} - {None, job.job_id}:
            self.aliases[f"{number}/{int(job.submit_time)}"] = None
        if job.key in self.open or job.key in self.ended:
            return attempt
        interrupted = self.interrupted.get(job.job_id)
        for key in nearby_keys(replace(attempt, raw_id=None)):
            if key in self.aliases:
                return None
            submit = int(key.rpartition("/")[2])
            if interrupted and abs(job.submit_time - interrupted[1]) < abs(job.submit_time - submit):
                continue  # that was the attempt before
            if (known := self.open.get(key)) and known.source != source and known.attempt >= job.attempt:
                return attempt.as_submitted(submit)
            if key in self.ended and self.ended[key][1] != source:
                return None
        return attempt

    def record(self, attempt: JobAttempt, horizon: float, source: str = "", tracker: EditTracker | None = None) -> None:
        """Count an attempt as emitted. With no `tracker`, so are all its edits."""
        job = attempt.job
        key = job.key
        self.origin = self.origin or attempt.origin
        if job.end_time is None:
            tracker = tracker or EditTracker.after_edits(attempt)
            request = EmittedRequest(script=(attempt.request or job).attributes.get(SCRIPT_HASH), **tracker.request)
            seen = None if tracker.seen == tracker.request else EmittedRequest(**tracker.seen)
            since, held = job.start_time or job.submit_time, _is_held(attempt, horizon)
            day = None if since is None else int(since // 86400)
            source = known.source if (known := self.open.get(key)) else source
            known = EmittedJob(
                attempt.stage, job.attempt, held, _delay(job), day, request, source, seen, tracker.changed_at
            )
            self.open[key] = interned(known)
            return
        self.open.pop(key, None)
        self.ended[key] = (job.end_time, source)
        if job.attempt > 1:
            self.attempts[key] = job.attempt
        if attempt.interrupted:
            self.interrupted[job.job_id] = (job.attempt, job.end_time)

    def record_all(self, attempts: Iterable[JobAttempt], horizon: float, source: str) -> None:
        """Count a history as emitted, without ever holding more of it than will be kept."""
        for attempt in attempts:
            end = attempt.job.end_time
            if end is None or attempt.interrupted or self.forgotten_until is None or end > self.forgotten_until:
                self.record(attempt, horizon, source)
                if len(self.ended) > 2 * MAX_ENDED:
                    self.prune(settled=True)
            else:
                self.open.pop(attempt.job.key, None)
                self.forget(attempt.job.job_id, end)
        self.prune(settled=True)

    def forget(self, job_id: str, end: float) -> None:
        """Count an emitted job under the day that it ended, and keep nothing else of it."""
        day = int(end // 86400)
        first, last, last_id, jobs = self.forgotten.get(day) or ForgottenDay(end, end, job_id, 0)
        self.forgotten[day] = ForgottenDay(min(first, end), max(last, end), job_id if end > last else last_id, jobs + 1)

    def advance_latest(self, events: Iterable[tuple[float, Job]], now: float) -> None:
        """Move `latest` on, though never past `now`. A long step needs a second job, or the wall clock, to agree."""
        for time, job in events:
            owner = job.array_id or job.job_id
            if self.latest is not None and self.latest + MAX_SECONDS_AHEAD < time < now - MAX_SECONDS_AHEAD:
                (other, before), self.leap = self.leap or (owner, time), (owner, time)
                if other == owner:
                    continue
                time, self.leap = min(time, before), self.leap if time > before else (other, before)
            self.latest = max(self.latest or 0, min(time, now))
            if self.leap and self.leap[1] <= self.latest:
                self.leap = None

    def rewind(self, now: float) -> list[str]:
        """Repair a state that is ahead of the wall clock. Returns the open jobs that are dated in the future."""
        limit = now + MAX_SECONDS_AHEAD
        submits = {key: submit_time_in(key) or 0 for key in self.open}
        if (self.latest or 0) > limit:
            times = chain(submits.values(), (end for end, _ in self.ended.values()))
            self.latest = max((time for time in times if time <= now), default=None)
        self.expired_at = min(self.expired_at, self.latest or 0)
        if (self.forgotten_until or 0) > limit:
            self.forgotten_until = self.latest
        return [key for key, known in self.open.items() if max(submits[key], (known.day or 0) * 86400) > limit]

    def withdraw(self, key: str, cluster: str) -> Job | None:
        """Give up on a job, if it is open. One that is seen again is open again."""
        if (known := self.open.pop(key, None)) is None:
            return None
        return Job(
            job_id=key.rpartition("/")[0], cluster=cluster, submit_time=submit_time_in(key), attempt=known.attempt
        )

    def overdue(self) -> list[str]:
        """The open jobs to give up on: once a day, those that have long been silent."""
        if self.latest is None or self.latest - self.expired_at < 86400:
            return []
        self.expired_at = self.latest
        return [key for key, known in self.open.items() if _is_overdue(known, self.latest)]

    def limit_open(self) -> None:
        """Where too many jobs are open, forget the newest, which are those that a full engine refuses."""
        if len(self.open) > MAX_OPEN:
            for _ in range(len(self.open) - MAX_OPEN * 9 // 10):
                self.open.popitem()

    def prune(self, *, settled: bool) -> None:
        """Forget the oldest ended jobs. A burst's rows come in any order, so there is more room until `settled`."""
        if len(self.ended) > MAX_ENDED * (1 if settled else 10):
            limit = sorted(end for end, _ in self.ended.values())[-(MAX_ENDED * 9 // 10) - 1]
            self.forgotten_until = max(limit, self.forgotten_until or 0)
            for key, (end, _) in self.ended.items():
                if end <= limit:
                    self.forget(key.rpartition("/")[0], end)
            self.ended = {key: ended for key, ended in self.ended.items() if ended[0] > limit}
            self.attempts = {key: number for key, number in self.attempts.items() if key in self.ended}
        trim(MAX_ENDED, self.interrupted, self.aliases)

    def parts(self) -> Iterator[bytes]:
        """The state as lines of JSON, each small enough that a long queue takes little memory to save."""
        yield msgspec.json.encode(replace(self, open={}))
        entries = iter(self.open.items())
        while part := dict(islice(entries, 2000)):
            yield msgspec.json.encode(part)

    @classmethod
    def from_parts(cls, parts: Iterator[bytes]) -> EmittedState:
        state = msgspec.json.decode(next(parts, b""), type=cls)
        for part in parts:
            entries = msgspec.json.decode(part, type=dict[str, EmittedJob])
            state.open.update((key, interned(known)) for key, known in entries.items())
        return state

    def is_progress(self, attempt: JobAttempt) -> bool:
        """Whether a record shows a job further on than has been emitted. A late one's holds are not to be trusted."""
        known = self.open.get(attempt.job.key)
        if known is None or attempt.stage > known.stage:
            return True
        return bool(attempt.edits) and attempt.edits[-1].time > known.changed_at

    def has_ended(self, job: Job) -> bool:
        if job.key in self.open:
            return False
        end, until = job.end_time, self.forgotten_until
        if end is None or until is None or end > until:
            return job.key in self.ended
        # Only what is from well before, and from a time with no emitted jobs, is older history and no repeat.
        return end > until - 86400 or end <= self.unlisted_until or self.is_forgotten(end) or job.key in self.ended

    def is_forgotten(self, end: float) -> bool:
        """Whether jobs that ended around this time were emitted, and then dropped."""
        span = self.forgotten.get(int(end // 86400))
        return span is not None and span.first <= end <= span.last

    def is_new(self, job: Job) -> bool:
        return job.key not in self.open and not self.has_ended(job)

    def attempt_number(self, job: Job) -> int:
        """Which attempt this is, in a source that doesn't count them."""
        if known := self.open.get(job.key):
            return known.attempt
        if job.job_id in self.interrupted and job.submit_time is not None:
            number, end = self.interrupted[job.job_id]
            if job.key in self.ended and job.end_time == end:
                return number
            if abs(job.submit_time - end) <= RETURN_SECONDS:
                return number + 1
        return 1

    def _with_own_key(self, attempt: JobAttempt, source: str) -> JobAttempt:
        """A record under its own key, where the log left it with the submit time of an attempt that has ended."""
        while (ended := self.ended.get(key := attempt.job.key)) and ended[1] in (source, ""):
            interrupted = attempt.job.job_id in self.interrupted
            if not is_rerun(attempt.job, self.attempts.get(key, 1), ended[0], interrupted=interrupted):
                break
            attempt = attempt.as_submitted(requeue_time(attempt.job, ended[0]))
        return attempt

    def _is_ours(self, attempt: JobAttempt) -> bool:
        if attempt.origin == attempt.job.cluster:
            self.origin = attempt.origin
        if attempt.origin is None or self.origin in (None, attempt.origin):
            return True
        if attempt.origin not in self.other_origins and len(self.other_origins) < 100:
            self.other_origins.append(attempt.origin)
            log.warning(
                "Reading jobs of cluster %r and skipping those of %r. See --cluster.", self.origin, attempt.origin
            )
        return False

    def _events_since(self, known: EmittedJob, attempt: JobAttempt, horizon: float) -> _Steps:
        job = attempt.job
        steps: _Steps = []
        if known.stage == WAITING:
            if _is_held(attempt, horizon):
                if not known.held:
                    # sacct doesn't say when: it was no earlier than the last thing that is known.
                    since = max(self.latest or 0, min(job.latest_time + (known.delay or 0), horizon))
                    steps.append(("held", attempt.holds[-1][0] if attempt.holds else since))
            elif known.held or (known.delay is not None and (_delay(job) or 0) > known.delay):
                since = max(self.latest or 0, job.latest_time)
                steps.append(("eligible", job.eligible_time or (since if attempt.stage == WAITING else None)))
            steps.append(("started", job.start_time))
        return [*steps, ("ended", job.end_time)]


def submit_time_in(key: str) -> int | None:
    return int(submit) if (submit := key.rpartition("/")[2]) else None


def _delay(job: Job) -> _Number:
    return None if job.eligible_time is None else job.eligible_time - (job.submit_time or 0)


def _is_overdue(known: EmittedJob, now: float) -> bool:
    limit = known.request.time_limit_seconds if known.stage == RUNNING else None
    return known.day is not None and now - (known.day + 1) * 86400 > (2 * limit + GRACE if limit else MAX_SILENCE)


def _is_held(attempt: JobAttempt, horizon: float) -> bool:
    return attempt.stage == WAITING and (attempt.job.state == "held" or (attempt.job.eligible_time or 0) > horizon)


def _first_events(attempt: JobAttempt, horizon: float) -> _Steps:
    """A job that is past waiting gets no `submitted`: a forecast made now would use hindsight."""
    job = attempt.job
    if attempt.stage == ENDED:
        return [("ended", job.end_time)]
    if attempt.stage == RUNNING:
        return [("started", job.start_time)]
    released = attempt.held and not _is_held(attempt, horizon)
    return [("submitted", job.submit_time), ("eligible", job.eligible_time if released else None)]
