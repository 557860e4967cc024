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
    RETURN_SECONDS,
    RUNNING,
    WAITING,
    JobAttempt,
    is_rerun,
    nearby_keys,
    requeue_time,
)
from connectors.jobs.edits import EditTracker
from connectors.jobs.emitted_job import EmittedJob, interned, with_emitted_request
from connectors.jobs.news import Context, JobEvents, News, as_emitted, news_of
from connectors.parsing.format import trim
from erelong_protocol.records import MAX_SECONDS_AHEAD, Job, Kind

log = logging.getLogger(__name__)

MAX_OPEN, MAX_ENDED = 250_000, 20_000
MAX_SILENCE = 120 * 86400
GRACE = 7 * 86400
"""Like an engine, a feed gives up on a running job this long after twice its limit."""

_Number = int | float | None


class ForgottenDay(NamedTuple):
    """The first and last end among one day's jobs, the id of one of them, and how many there were."""

    first: int | float
    last: int | float
    job_id: str
    jobs: int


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
        self._last: tuple[JobAttempt, Context, News] | None = None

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
        if not self._is_ours(attempt):
            return []
        attempt = self._with_own_key(attempt, source)
        job = attempt.job
        known = self.open.get(key := job.key)
        if attempt.stage < known.stage if known else self.has_ended(job):
            return []
        context = Context(known, self.attempt_number(job), source, self.latest or 0, now, seen_at)
        news = self._news_of(attempt, context)
        self._keep(key, attempt, news.number, source, news.emitted)
        events = [(kind, time, replace(one, job_id=job.job_id)) for kind, time, one in news.events]
        # Slurm 24.11 lists the parts of a heterogeneous job under their raw ids for as long as they wait.
        raw_id = attempt.raw_id if "+" in job.job_id else None
        if events and raw_id and (plain := self.withdraw(replace(job, job_id=raw_id).key, job.cluster)):
            events.insert(0, ("withdrawn", events[0][1], plain))
        self.advance_latest(((time, job) for _, time, job in events), now)
        return events

    def _news_of(self, attempt: JobAttempt, context: Context) -> News:
        """`news_of`, with a cache of one: like tasks of an array have the same, but for their ids."""
        last, attempt = self._last, replace(attempt, line=0)
        job = attempt.job
        if not (job.array_id and last and last[1] == context and last[0].renamed(job.job_id) == attempt):
            last = self._last = attempt, context, news_of(attempt, context)
        return last[2]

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
        key = attempt.job.key
        emitted = as_emitted(attempt, horizon, known.source if (known := self.open.get(key)) else source, tracker)
        self._keep(key, attempt, attempt.job.attempt, source, emitted)

    def _keep(self, key: str, attempt: JobAttempt, number: int, source: str, emitted: EmittedJob | None) -> None:
        job, self.origin = attempt.job, self.origin or attempt.origin
        if emitted:
            self.open[key] = emitted
        elif job.end_time is not None:
            self.open.pop(key, None)
            self.ended[key] = (job.end_time, source)
            if number > 1:
                self.attempts[key] = number
            if attempt.interrupted:
                self.interrupted[job.job_id] = (number, job.end_time)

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
        if (key := job.key) in self.open:
            return False
        end, until = job.end_time, self.forgotten_until
        if end is None or until is None or end > until:
            return key in self.ended
        # Only what is from well before, and from a time with no emitted jobs, is older history and no repeat.
        return end > until - 86400 or end <= self.unlisted_until or self.is_forgotten(end) or key in self.ended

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


def submit_time_in(key: str) -> int | None:
    return int(submit) if (submit := key.rpartition("/")[2]) else None


def _is_overdue(known: EmittedJob, now: float) -> bool:
    limit = known.request.time_limit_seconds if known.stage == RUNNING else None
    return known.day is not None and now - (known.day + 1) * 86400 > (2 * limit + GRACE if limit else MAX_SILENCE)
