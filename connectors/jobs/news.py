"""What one record adds to that which a feed has emitted of its job."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from connectors.jobs.attempt import ENDED, RUNNING, WAITING, JobAttempt
from connectors.jobs.edits import EditTracker
from connectors.jobs.emitted_job import EmittedJob, EmittedRequest, interned, with_emitted_request
from erelong_protocol.records import JOB_KINDS, Job, Kind
from erelong_protocol.texts import SCRIPT_HASH

JobEvents = list[tuple[Kind, float, Job]]
_Steps = list[tuple[Kind, float | None]]


class Context(NamedTuple):
    """All that a record's news depends on, besides the record. `latest` is the time of the feed's latest event."""

    known: EmittedJob | None
    attempt_number: int
    source: str
    latest: float
    now: float
    seen_at: float


class News(NamedTuple):
    """The events, the `number` of their attempt, and what is `emitted` of the job after them, unless it has ended."""

    events: JobEvents
    number: int
    emitted: EmittedJob | None


def news_of(attempt: JobAttempt, context: Context) -> News:
    """For a record that is not behind what is known."""
    job, (known, number, source, latest, now, seen_at) = attempt.job, context
    tracker = known.edit_tracker() if known else EditTracker.at_submit(attempt)
    before = EditTracker.at_submit(attempt).request | tracker.request if known else {}
    starting = known is not None and attempt.stage != WAITING and (known.stage == WAITING or known.source != source)
    edits = tracker.new_edits(attempt, lambda: max(seen_at, latest, job.latest_time), starting=starting)
    attempt = with_emitted_request(attempt, known, before) if known else attempt.as_attempt(number)
    attempt = replace(attempt, edits=tuple(edits))
    horizon = max(now, latest, job.submit_time or 0)
    if attempt.stage == WAITING and (job.eligible_time or 0) > horizon:
        # A time that is still to come can only be one that was asked for.
        attempt = replace(attempt, request=replace(attempt.initial_request, not_before=job.eligible_time))
    steps = _steps_since(known, attempt, latest, horizon) if known else _first_steps(attempt, horizon)
    if edits and (known or attempt.stage != ENDED):
        since = 0 if known else job.start_time or 0
        steps += (("changed", time) for time in attempt.edit_times() if int(time) >= int(since))
        steps.sort(key=lambda step: (int(step[1] or 0), JOB_KINDS.index(step[0])))
    events = [(kind, time, attempt.known_at(kind, time)) for kind, time in steps if time is not None]
    return News(events, attempt.job.attempt, as_emitted(attempt, horizon, known.source if known else source, tracker))


def as_emitted(attempt: JobAttempt, horizon: float, source: str, tracker: EditTracker | None) -> EmittedJob | None:
    """What to keep of an attempt, unless it has ended. With no `tracker`, all its edits count as emitted."""
    job = attempt.job
    if job.end_time is not None:
        return None
    tracker = tracker or EditTracker.after_edits(attempt)
    request = EmittedRequest(script=(attempt.request or job).attributes.get(SCRIPT_HASH), **tracker.request)
    seen = None if tracker.seen == tracker.request else EmittedRequest(**tracker.seen)
    since, held = job.start_time or job.submit_time, _is_held(attempt, horizon)
    day = None if since is None else int(since // 86400)
    return interned(
        EmittedJob(attempt.stage, job.attempt, held, _delay(job), day, request, source, seen, tracker.changed_at)
    )


def _first_steps(attempt: JobAttempt, horizon: float) -> _Steps:
    """A job that is past waiting gets no `submitted`: a forecast made now would use hindsight."""
    job = attempt.job
    if attempt.stage == ENDED:
        return [("ended", job.end_time)]
    if attempt.stage == RUNNING:
        return [("started", job.start_time)]
    released = attempt.held and not _is_held(attempt, horizon)
    return [("submitted", job.submit_time), ("eligible", job.eligible_time if released else None)]


def _steps_since(known: EmittedJob, attempt: JobAttempt, latest: float, horizon: float) -> _Steps:
    job = attempt.job
    steps: _Steps = []
    if known.stage == WAITING:
        if _is_held(attempt, horizon):
            if not known.held:
                # sacct doesn't say when: it was no earlier than the last thing that is known.
                since = max(latest, min(job.latest_time + (known.delay or 0), horizon))
                steps.append(("held", attempt.holds[-1][0] if attempt.holds else since))
        elif known.held or (known.delay is not None and (_delay(job) or 0) > known.delay):
            since = max(latest, job.latest_time)
            steps.append(("eligible", job.eligible_time or (since if attempt.stage == WAITING else None)))
        steps.append(("started", job.start_time))
    return [*steps, ("ended", job.end_time)]


def _delay(job: Job) -> int | float | None:
    return None if job.eligible_time is None else job.eligible_time - (job.submit_time or 0)


def _is_held(attempt: JobAttempt, horizon: float) -> bool:
    return attempt.stage == WAITING and (attempt.job.state == "held" or (attempt.job.eligible_time or 0) > horizon)
