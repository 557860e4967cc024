"""Gives open jobs their forecasts, and updates those that have moved."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from erelong_protocol.records import ArrayUpdate, Forecast, Job, Outcome
from predictors.engine.finish import runtimes_of
from predictors.engine.forecaster import Forecaster
from predictors.engine.issuing import NO_ANSWER, differ, forecast_of, has_moved
from predictors.engine.learning import Learner
from predictors.engine.open_job import OpenJob
from predictors.engine.prediction import JobPrediction
from predictors.engine.progress import WorkProgress
from predictors.engine.remaining import PER_SUBMIT, PER_TICK, RemainingWait
from predictors.engine.saved_state import Facts
from predictors.engine.timers import UPDATE_GAP, expiry_of, next_due
from predictors.features.extractor import ALONE, Ahead
from predictors.features.scopes import Scopes, scopes_of
from predictors.scheduler.groups import DEFAULT_RUNTIME, Stage, runtimes_around
from predictors.targets import RUNTIME

REVIEWS_PER_TICK = 20

_NO_RUNTIMES = runtimes_around(RUNTIME.log(DEFAULT_RUNTIME), 0.5)

Output = list[Forecast | Outcome]


class Publisher:
    def __init__(
        self, facts: Facts, forecaster: Forecaster, learner: Learner, remaining: RemainingWait, work: WorkProgress
    ) -> None:
        self._facts, self._forecaster, self._features = facts, forecaster, facts.features
        self._store, self._clock, self._counts, self._batches = facts.jobs, facts.clock, facts.counts, facts.batches
        self._learner, self._remaining, self._work = learner, remaining, work

    def forecast(self, entries: Sequence[OpenJob], retrospective: bool) -> Output:
        """Forecast one job, or several new ones that are alike. This is the forecast that each will be scored on."""
        sharing, entry, last = self._facts.sharing, entries[0], self._facts.sharing.key
        if not (is_first := entry.prediction is None):
            self._learner.discard(entry)
            if entry.started_at is None:
                self._features.leave(entry.key, self._clock.for_models, is_last=False)
        lent, count = sharing.take(entries, self._store, self._clock.now, retrospective=retrospective)
        taken, rest = entries[:count], entries[count:]
        prediction = lent.prediction if lent else self._predict(entry, sharing.begin_stretch())
        waits = entry.started_at is None and not entry.older
        review = self._clock.now + UPDATE_GAP if waits and not self._batches.is_task(entry) else None
        middle = sharing.middle_of(prediction.jobs, count)
        for place, one in enumerate(taken):
            if lent:
                one.borrow(lent)
            one.teaches, one.unseen = place == middle, place != middle and (one.unseen or is_first)
            self._store.review_at(one, review)
        if is_first and 0 <= middle < count:
            self._remaining.earn(PER_SUBMIT)
            self._work.earn()
        self._learner.predicted(taken, prediction, is_first=is_first)
        if waits:
            self._queue_up(taken, last if lent else None)
        if lent:
            output = self._count(taken, [*map(lent.forecast_for, taken)])
        else:
            output, own = self.issue(entry, retrospective, aged=entry.edited_running), entry.forecasts
            if not entry.edited_running:
                own.scored, own.update = own.update, None
        return output + self.forecast(rest, retrospective) if rest else output

    def _queue_up(self, entries: Sequence[OpenJob], last: str | None) -> None:
        """Count like jobs as waiting or held, if possible in the group of the `last` like one."""
        while entries:
            jobs, entry = ((one.key, one.request.job_id) for one in entries), entries[0]
            if not (count := self._features.enter_behind(jobs, last) if last else 0):
                stage: Stage = "held" if entry.queued_at is None else "waiting"
                self._enter(entry, entry.request, entry.scopes, stage, entry.queued_at or entry.changed_at)
                count = 1
            last, entries = entries[count - 1].key, entries[count:]

    def _predict(self, entry: OpenJob, jobs: int) -> JobPrediction:
        """For a job, and for the like ones that follow it, so many `jobs` in all."""
        queued, now = entry.queued_at is not None and entry.started_at is None, self._clock.for_models
        ahead = Ahead(jobs // 2) if queued and jobs > 1 else ALONE
        prediction = self._forecaster.predict(entry.request, entry.scopes, now, queued=queued, keep=True, ahead=ahead)
        entry.forecasts.prediction, prediction.jobs = prediction, jobs
        self._store.may_pack(entry)
        return prediction

    def issue(self, entry: OpenJob, retrospective: bool, *, aged: bool) -> Output:
        if entry.prediction is None:
            return []
        now = self._clock.now
        answer = self._remaining.answer(entry, float(now)) if aged else NO_ANSWER
        return self._publish(
            entry, forecast_of(entry, entry.prediction, now, answer, retrospective=retrospective, aged=aged)
        )

    def _publish(self, entry: OpenJob, forecast: Forecast) -> Output:
        entry.forecasts.update = forecast
        return self._count((entry,), [forecast])

    def _count(self, entries: Sequence[OpenJob], forecasts: Output) -> Output:
        for entry in entries:
            entry.issued, entry.issued_at = entry.issued + 1, self._clock.now
        self._counts["forecasts"] += len(entries)
        return forecasts

    def _enter(self, entry: OpenJob, job: Job, scopes: Scopes, stage: Stage, since: float) -> None:
        runtimes = runtimes_of(entry.prediction) if entry.prediction else _NO_RUNTIMES
        self._features.enter(entry.key, job, scopes, stage, runtimes, float(since), self._clock.for_models)

    def count_as_running(self, entry: OpenJob) -> None:
        """Count a job among the running ones. It may have asked for several partitions, and runs in one."""
        job = replace(entry.request, partition=entry.job.partition, cpus_allocated=entry.job.cpus_allocated)
        scopes = entry.scopes if job.partition == entry.request.partition else scopes_of(job)
        self._enter(entry, job, scopes, "running", entry.started_at or 0)
        self._forecaster.features.allocations.started(job, entry.scopes)

    def review(self, retrospective: bool) -> Output:
        """Look at the queue again for the next few waiting jobs, and update those whose start has moved."""
        now = self._clock.now
        output: Output = []
        self._remaining.earn(PER_TICK)
        for entry in self._store.due_for_review(now, REVIEWS_PER_TICK):
            is_task = self.is_waiting_task(entry)
            self._store.review_at(entry, None if is_task else now + UPDATE_GAP)
            current = None if is_task else self.current(entry, retrospective=retrospective)
            if current and entry.forecast and has_moved(entry.forecast, current, entry.request.submit_time or 0):
                output += self._publish(entry, current)
                self.set_timers((entry,))
        return output

    def review_array(self) -> Output:
        """Look at the next array that is due, and publish its end if that has moved."""
        now, reviews = self._clock.now, self._batches.reviews
        if not reviews or next(iter(reviews.values())) >= now:
            return []
        array_id = reviews.popitem(last=False)[0]
        reviews[array_id] = now + UPDATE_GAP
        self._work.review_array(array_id, self._clock.for_models)
        tasks, record = self._batches.tasks_of(array_id), self._batches.arrays[array_id]
        states, left = self._work.end_of(tasks, now)
        end = (now + left.p50, now + left.p90) if left else ()
        if not (differ(record.published, end, now) and (current := self.current(tasks[-1], retrospective=False))):
            return []
        record.published = end
        update = ArrayUpdate(array_id=array_id, tasks=states, remaining_seconds=left)
        return self._publish(tasks[-1], replace(current, array=update))

    def current(self, entry: OpenJob, *, retrospective: bool) -> Forecast | None:
        """A job's forecast as of now. It changes nothing."""
        if entry.prediction is None:
            return None
        now = self._clock.now
        answer = self._remaining.answer(entry, float(now))
        return forecast_of(entry, entry.prediction, now, answer, retrospective=retrospective, aged=True)

    def is_waiting_task(self, entry: OpenJob) -> bool:
        return entry.started_at is None and self._batches.is_task(entry)

    def set_timers(self, entries: Sequence[OpenJob]) -> None:
        """Of jobs that are alike."""
        first = entries[0]
        due = expiry_of(first) if self.is_waiting_task(first) else next_due(first, len(self._store))
        for entry in entries:
            self._store.set_timer(entry, max(due, self._clock.now))
