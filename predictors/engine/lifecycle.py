"""A job's life cycle from submit to end: when it is forecast, updated and expired."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from erelong_protocol.records import OPEN_STATES, Event, Job, Outcome
from predictors.engine.clock import MAX_STEP
from predictors.engine.forecaster import Forecaster
from predictors.engine.learning import Learner
from predictors.engine.open_job import Forecasts, OpenJob
from predictors.engine.progress import WorkProgress
from predictors.engine.publishing import Output, Publisher
from predictors.engine.remaining import RemainingWait
from predictors.engine.saved_state import Facts
from predictors.engine.timers import UPDATE_GAP, expiry_of
from predictors.plausible import plausible

log = logging.getLogger(__name__)

STALE_SECONDS, CLEARING_GAP = 14 * 86400, 3600

_PROGRESS = ("state", "submit_time", "eligible_time", "start_time", "cpus_allocated", "attempt", "reason")


def _is_held(job: Job, now: float) -> bool:
    return job.state == "held" or (job.eligible_time or 0) > now


class Lifecycle:
    """Events may come late, twice or without their submit. A job only ever moves forward."""

    def __init__(self, facts: Facts, forecaster: Forecaster) -> None:
        self._facts = facts
        self._store, self._clock, self._counts = facts.jobs, facts.clock, facts.counts
        self._features, self._queue = facts.features, facts.features.queue
        self.remaining = RemainingWait(forecaster, facts.moments, facts.jobs)
        self._batches = facts.batches
        self._batches.restore(facts.jobs)
        self.work = WorkProgress(forecaster, self.remaining, facts.batches)
        self.learner = Learner(forecaster, facts.clock, facts.trends)
        self.publisher = Publisher(facts, forecaster, self.learner, self.remaining, self.work)

    def is_new(self, event: Event, job: Job, entry: OpenJob | None) -> bool:
        """Whether an event moves its job on, which may be open as `entry`. A repeat says nothing of the time."""
        if entry is None:
            return event.kind not in ("changed", "withdrawn") and not self._store.is_closed(job)
        if event.kind in ("changed", "ended", "withdrawn"):
            return event.kind != "changed" or event.time >= entry.edited_at
        return event.kind != "submitted" and entry.started_at is None

    def fire_timers(self, event: Event) -> Output:
        """Update or expire the jobs that have fallen due. A time that only one job has reached does not count."""
        clock = self._clock
        output: Output = []
        # Only timers of earlier seconds fire, since a job may yet start or end within this one.
        for entry in self._store.due_before(math.floor(clock.confirmed if event.job else clock.now)):
            if event.job and event.kind in ("started", "ended") and self._store.find(event.job) is entry:
                self._store.set_timer(entry, clock.now)  # this very event updates it
                continue
            if clock.confirmed > expiry_of(entry):
                self._expire(entry)
                continue
            if entry.older:
                output += self._resume(entry, event.retrospective)
            elif clock.now <= expiry_of(entry) and not self.publisher.is_waiting_task(entry):
                output += self.publisher.issue(entry, event.retrospective, aged=True)
                if entry.started_at is None and entry.queued_at is not None:
                    self._store.review_at(entry, clock.now + UPDATE_GAP)
            self.publisher.set_timers((entry,))
            self._store.pack()
        return output

    def room_behind(self, job: Job) -> int:
        """How many more tasks can share the forecast that this task has just been given."""
        last = self._store.jobs.get(self._facts.sharing.key)
        is_plain = last and last.issued == 1 and last.request == plausible(job.request())  # and not, say, requeued
        return self._facts.sharing.left if last and is_plain and self._batches.is_task(last) else 0

    def follow(self, event: Event, job: Job, entry: OpenJob | None, like: Sequence[str], *, is_history: bool) -> Output:
        """Move a job on to the state that an event reports, which must be new. `like` are tasks submitted with it."""
        if (entry := entry or self._admit(job, event, is_history)) is None:
            return []
        entry.older &= is_history
        if event.kind == "withdrawn":
            self._features.leave(entry.key, self._clock.for_models)
            self._close(entry, ended=False)
            return []
        if event.kind == "ended":
            return self._end(entry, job, event)
        before = entry.job
        if event.kind == "started":
            self._start(entry, job, event.time if job.start_time is None else job.start_time)
            needs_forecast = False
        elif event.kind == "changed":
            needs_forecast = self._change(entry, job, event)
        elif event.kind == "held" or (event.kind == "submitted" and _is_held(job, event.time)):
            needs_forecast = self._hold(entry, job, event)
        else:
            needs_forecast = self._enqueue(entry, job, event)
        entries = [entry, *self._open_like(entry, like)]
        if entry.older:
            # Its end most likely follows, so it takes no room in the queue unless it is still open after that history.
            for one in entries:
                self._store.set_timer(one, 0)
            is_silent = event.retrospective or entry.forecast
            return [] if is_silent else self.publisher.forecast(entries, event.retrospective)
        has_changed, needs_forecast = (
            needs_forecast or entry.job is not before,
            needs_forecast or entry.prediction is None,
        )
        if entry.started_at is not None and (needs_forecast or event.kind == "started"):
            self.publisher.count_as_running(entry)
        output = self.publisher.forecast(entries, event.retrospective) if needs_forecast else []
        for one in entries if has_changed else ():
            self.learner.observed(one, one.job, is_predicted=needs_forecast)
        self.publisher.set_timers(entries)
        return output

    def take_facts(self, event: Event) -> Output:
        """Take in what an event says of the cluster, and drop the facts that are stale by now.

        A job whose partition has no usable CPU has no start in sight, until some are back.
        """
        features, workload, closed = self._features, self._features.workload, self._queue.closed
        if event.kind == "capacity":
            features.set_capacity(event.partition, event.cpus)
        elif event.kind == "resources":
            features.set_resources(event.resources, float(event.time))
        elif event.kind == "queue":
            workload.set_rows(event.queue, float(event.time))
        else:
            workload.drop_stale_rows(float(self._clock.confirmed))
            if workload.has_stale_resources(self._clock.confirmed):
                features.set_resources(None, 0.0)
        output: Output = []
        for entry in self._store.sweep() if closed != self._queue.closed else ():
            is_closed = self._queue.is_closed(entry.request.partition)
            if entry.job.state == "pending" and entry.forecast and is_closed != (entry.queued_at is None):
                self._requeue(entry, self._clock.now)
                output += self.publisher.forecast((entry,), event.retrospective)
                self.publisher.set_timers((entry,))
        return output

    def rewind(self) -> None:
        """Bring the timers back to a clock that was set back."""
        now = self._clock.now
        for entry in self._store:
            if entry.issued_at > now + MAX_STEP:
                self._store.set_timer(entry, now)  # its latest forecast took it to be older than it is
        self._store.rewind_reviews(now + UPDATE_GAP)
        self._batches.rewind(now)

    def expire(self, entries: list[OpenJob]) -> None:
        for entry in entries:
            self._expire(entry)

    def _admit(self, job: Job, event: Event, older: bool) -> OpenJob | None:
        """A job that there is no room for is refused. Its release or start tries again, and its end is learned."""
        earlier = self._store.latest(job.job_id)
        is_requeued = earlier is not None and (earlier.job.submit_time or 0) < (job.submit_time or 0)
        needs_room = event.kind != "ended" and not (is_requeued and isinstance(earlier, OpenJob))
        if needs_room and self._store.is_crowded and not self._make_room(job):
            self._counts["refused"] += 1
            return None
        if earlier and is_requeued:
            if isinstance(earlier, OpenJob):
                # It was requeued. Its end may still come within this second, but some logs never report it.
                earlier.superseded = True
                self._store.set_timer(earlier, self._clock.now)
            if earlier.job.state in (*OPEN_STATES, "requeued"):  # not every source counts attempts
                job = replace(job, attempt=max(job.attempt, earlier.job.attempt + 1))
        known = job.request()
        entry = OpenJob(job.key, plausible(known), known, older=older, run=self._facts.run)
        if event.kind != "ended":
            self._store.open(entry)
            self._batches.add(entry, self._clock.for_models, earlier.job.state if earlier else None)
        if event.kind in ("started", "ended"):
            entry.queued_at = job.submit_time if job.eligible_time is None else job.eligible_time
        return entry

    def _open_like(self, entry: OpenJob, job_ids: Sequence[str]) -> Iterator[OpenJob]:
        for job_id in job_ids:
            self._store.open(task := entry.copy(job_id, Forecasts()))
            self._batches.add(task, self._clock.for_models)
            yield task

    def _make_room(self, job: Job) -> bool:
        """Stale jobs give way, or else a source that misses ends would keep new jobs out for months."""
        store, now, siblings = self._store, self._clock.confirmed, self._batches.size_of(job.array_id)
        if store.has_room(siblings):
            return True
        if store.cleared_at is not None and abs(now - store.cleared_at) < CLEARING_GAP:
            return False
        log.warning(
            "The cluster %s has %s open jobs, and no room for job %s. While it is full, new jobs get no forecast, and "
            "any that have not changed for %d days are dropped. If fewer are open, the sources are missing jobs' ends.",
            *(job.cluster, f"{len(store):,}", job.job_id, STALE_SECONDS // 86400),
        )
        store.cleared_at = now
        self.expire([entry for entry in store if max(entry.changed_at, entry.started_at or 0) < now - STALE_SECONDS])
        return store.has_room(siblings)

    def _enqueue(self, entry: OpenJob, job: Job, event: Event) -> bool:
        if event.time < entry.changed_at or (entry.job.state == "pending" and (entry.queued_at or entry.prediction)):
            return False
        since = job.submit_time if event.kind == "submitted" else job.eligible_time
        since, entry.changed_at = min(event.time if since is None else since, self._clock.now), event.time
        entry.queued_at = None if self._queue.is_closed(entry.request.partition) else since
        eligible_time = job.eligible_time if event.kind == "submitted" else since
        known = entry.job
        if known.state != "pending" or known.eligible_time != eligible_time or known.reason != job.reason:
            self._store.update(entry, replace(known, state="pending", eligible_time=eligible_time, reason=job.reason))
        return True

    def _hold(self, entry: OpenJob, job: Job, event: Event) -> bool:
        if entry.job.state == "held" or event.time < entry.changed_at:
            return False
        self._leave_queue(entry, event.time)
        entry.changed_at = event.time
        self._store.update(entry, replace(entry.job, state="held", eligible_time=None, reason=job.reason))
        return True

    def _change(self, entry: OpenJob, job: Job, event: Event) -> bool:
        """A waiting job's wait begins anew, since what it has waited so far was for another request."""
        job = replace(job.request(), **{name: getattr(entry.job, name) for name in _PROGRESS})
        request, entry.edited_at = plausible(job.request()), event.time
        if request == entry.request:
            return False
        if entry.started_at is not None:
            job, entry.edited_running = replace(job, partition=entry.job.partition), entry.forecast is not None
        entry.request, entry.known_scopes, entry.job = request, None, job
        if job.state == "pending":
            self._requeue(entry, max(min(event.time, self._clock.now), entry.queued_at or 0))
        return True

    def _requeue(self, entry: OpenJob, time: float) -> None:
        self._leave_queue(entry, time)
        entry.queued_at = None if self._queue.is_closed(entry.request.partition) else time

    def _leave_queue(self, entry: OpenJob, time: float) -> None:
        self._features.leave(entry.key, self._clock.for_models, is_last=False)
        self.remaining.settle(entry, time, self._clock.for_models, started=False)
        self.learner.left_queue(entry, time)
        entry.queued_at = None

    def _resume(self, entry: OpenJob, retrospective: bool) -> Output:
        """Forecast a job that older history has left open."""
        entry.older = False
        if entry.started_at is not None:
            self.publisher.count_as_running(entry)
        elif entry.queued_at is not None:
            self._requeue(entry, self._clock.now)
        return self.publisher.forecast((entry,), retrospective)

    def _start(self, entry: OpenJob, job: Job, time: float) -> None:
        entry.started_at = time
        self.remaining.settle(entry, time, self._clock.for_models, started=True)
        self._store.review_at(entry, None)
        placed = replace(entry.job, partition=job.partition or entry.job.partition, cpus_allocated=job.cpus_allocated)
        self._store.update(entry, replace(placed, state="running", start_time=time, reason=None))
        self.learner.started(entry, time)

    def _end(self, entry: OpenJob, job: Job, event: Event) -> Output:
        if entry.started_at is None and job.start_time is not None:
            self._start(entry, job, job.start_time)
        if job.state in OPEN_STATES:  # an outside producer need not say how it ended
            never_ran = entry.started_at is None and job.runtime_seconds is None
            job = replace(job, state="cancelled" if never_ran else "completed")
        job = job if job.attempt >= entry.job.attempt else replace(job, attempt=entry.job.attempt)
        self._store.update(entry, job)
        self._features.leave(entry.key, self._clock.for_models)
        self.learner.ended(entry, event.time if job.end_time is None else job.end_time)
        self._close(entry, ended=True)
        if (scored := entry.forecasts.scored) is None:
            return []
        self._counts["outcomes"] += 1
        outcome = Outcome(
            id=scored.id,
            cluster=job.cluster,
            retrospective=event.retrospective,
            job=job,
            errors=dict(entry.forecasts.scores),
            wait_class_probabilities=scored.wait_class_probabilities,
        )
        return [outcome]

    def _close(self, entry: OpenJob, *, ended: bool) -> None:
        now, prediction = self._clock.for_models, entry.prediction
        # A job that was dropped may have started long ago, unseen.
        self.remaining.settle(entry, entry.job.end_time or 0, now, started=False)
        self.learner.discard(entry)
        if prediction or not entry.older:
            job = entry.job if ended and not entry.older else replace(entry.job, state="cancelled", end_time=None)
            self.learner.observed(entry, job)
        self._store.close(entry, ended=ended)
        if entry.batch:
            self._batches.remove(entry, now, ended=ended)
            self.work.closed(entry, now, ended=ended)

    def _expire(self, entry: OpenJob) -> None:
        self._features.leave(entry.key, self._clock.for_models)
        self._close(entry, ended=False)
        self._counts["expired"] += 1
