"""Turns a job's start and end into outcomes, which are scored and learned."""

from __future__ import annotations

import math
from collections.abc import Sequence

from erelong_protocol.records import FAILED_STATES, Job
from predictors.engine.clock import Clock
from predictors.engine.forecaster import Forecaster
from predictors.engine.issuing import held_for
from predictors.engine.open_job import OpenJob
from predictors.engine.prediction import JobPrediction
from predictors.features.scopes import scopes_of
from predictors.monitoring.outcomes import THRESHOLDS
from predictors.monitoring.trends import TrendMonitor
from predictors.plausible import is_plausible, plausible
from predictors.scheduler.nodes import hash_of
from predictors.targets import EFFICIENCY, MEMORY, RESPONSE, RUNTIME, WAIT, Target

MAX_EFFICIENCY = 100

_FROM_SUBMIT = WAIT, RESPONSE


class Learner:
    def __init__(self, forecaster: Forecaster, clock: Clock, trends: TrendMonitor) -> None:
        self._forecaster, self._clock = forecaster, clock
        self._samples = {target: trends.outcomes[target.name].sample for target in THRESHOLDS}

    def predicted(self, entries: Sequence[OpenJob], prediction: JobPrediction, *, is_first: bool) -> None:
        """Note that like jobs were forecast. From now on their age is a lower bound on their outcome."""
        forecaster, now = self._forecaster, self._clock.for_models
        if entries[0].older:
            return
        entry = next((one for one in entries if one.teaches), None)
        if is_first and (others := len(entries) - (entry is not None)):
            # Their attributes and texts are counted once, for the one that teaches.
            forecaster.features.queue.activity.submitted(entries[0].scopes.keys, now, others)
        if entry is None:
            return
        if is_first:
            forecaster.features.submit(entry.request, entry.scopes, now)
            forecaster.request_defaults.add(entry.request, entry.scopes)
        if entry.started_at is not None:
            self._begin(entry, prediction, RUNTIME, entry.started_at)
        elif entry.queued_at is not None:
            self._begin(entry, prediction, WAIT, entry.queued_at)
            forecaster.begin(prediction, RESPONSE, entry.queued_at, now)

    def discard(self, entry: OpenJob) -> None:
        """Note that no more outcomes will come for a job's prediction."""
        if entry.teaches and entry.prediction:
            self._forecaster.discard(entry.prediction)
            for sample in self._samples.values():
                sample.settle(entry.key, 0, exact=False)

    def observed(self, entry: OpenJob, job: Job, *, is_predicted: bool = False) -> None:
        """Show the members that follow all jobs how one now stands. It may have been predicted just now."""
        forecaster, now = self._forecaster, self._clock.for_models
        if forecaster.ensemble.trained and not entry.unseen:
            prediction = entry.prediction if is_predicted and entry.teaches else None
            inputs = forecaster.inputs_of(entry.request, entry.scopes, prediction.features, now) if prediction else None
            forecaster.ensemble.observe(entry.key, job, now, inputs)

    def started(self, entry: OpenJob, time: float) -> None:
        if entry.teaches and entry.prediction and not entry.older:
            self._begin(entry, entry.prediction, RUNTIME, time)
        elif entry.older or not entry.prediction:
            self._samples[RUNTIME].is_timely(self._clock.for_models - time)
        if (
            entry.queued_at is not None
            and time >= entry.queued_at
            and is_plausible(WAIT, time - entry.queued_at, entry.job)
        ):
            self._learn(entry, {WAIT: time - entry.queued_at}, time)

    def left_queue(self, entry: OpenJob, time: float) -> None:
        """A job that leaves the queue without starting would have waited at least as long as it did."""
        if entry.queued_at is not None:
            for target in (WAIT, RESPONSE):
                self._censor(entry, target, time - entry.queued_at)

    def ended(self, entry: OpenJob, end: float) -> None:
        job, started_at, runtime = entry.job, entry.started_at, entry.job.runtime_seconds
        if started_at is None:
            if runtime is None and job.state == "cancelled":
                self.left_queue(entry, end)
        elif runtime is None and end >= started_at and job.state != "requeued":
            runtime = end - started_at
        if runtime is None or not is_plausible(RUNTIME, runtime, job):
            return
        if job.state == "requeued":
            # It was cut short by something other than itself, so it would have run at least this long.
            self._censor(entry, RUNTIME, runtime)
            return
        outcomes = {RUNTIME: runtime}
        response = -1 if started_at is None or entry.queued_at is None else end - entry.queued_at
        if response >= 0 and is_plausible(RESPONSE, response, job):
            outcomes[RESPONSE] = response
        if job.cpu_seconds is not None and runtime >= 1 and (cpus := job.cpus or 0) >= 1:
            outcomes[EFFICIENCY] = EFFICIENCY.rounded(min(job.cpu_seconds / runtime / cpus, MAX_EFFICIENCY))
        if job.state == "out_of_memory":
            # It needed at least what it was killed for, and the last sample may have missed its peak.
            self._censor(entry, MEMORY, max(job.memory_used_bytes or 0, job.memory_requested_bytes or 0))
        elif job.memory_used_bytes and is_plausible(MEMORY, job.memory_used_bytes, job):
            outcomes[MEMORY] = job.memory_used_bytes
        self._learn(entry, outcomes, end)
        if not entry.older:
            self._forecaster.recent_jobs.add(entry.scopes.family, job, runtime)

    def even_out(self, jobs: list[Job]) -> None:
        """A simulator's run ends with its longest jobs. Its runtimes are learned again in no order, for the next."""
        for job in sorted(jobs, key=lambda job: hash_of(job.job_id)):
            if job.runtime_seconds is not None and is_plausible(RUNTIME, job.runtime_seconds, job):
                request, now = plausible(job.request()), self._clock.for_models
                self._forecaster.learn(
                    request, scopes_of(request), None, {RUNTIME: job.runtime_seconds}, now, failed=False
                )

    def _begin(self, entry: OpenJob, prediction: JobPrediction, target: Target, time: float) -> None:
        now = self._clock.for_models
        self._forecaster.begin(prediction, target, time, now)
        if self._samples[target].is_timely(now - time) and (predicted := prediction.targets.get(target)):
            limit = (target is RUNTIME and entry.request.time_limit_seconds) or math.inf
            self._samples[target].add(
                entry.key, entry.job, entry.scopes, predicted.base.logs, time, limit, prediction.jobs
            )

    def _censor(self, entry: OpenJob, target: Target, lower_bound: float) -> None:
        if entry.teaches and entry.prediction and not entry.older and is_plausible(target, lower_bound, entry.job):
            self._forecaster.censor(entry.prediction, target, lower_bound, self._clock.for_models)
            if sample := self._samples.get(target):
                sample.settle(entry.key, lower_bound, exact=False)

    def _learn(self, entry: OpenJob, outcomes: dict[Target, float], time: float) -> None:
        """Score the forecast, if there was one, and learn these outcomes, which came at `time`."""
        forecaster, own, now = self._forecaster, entry.forecasts, self._clock.for_models
        if entry.older:
            for target, actual in outcomes.items():
                forecaster.learn_older(plausible(entry.job), entry.scopes, target, actual, float(time))
            return
        # After an edit in mid-run, the forecast knew the job's age, and the baselines beside it would not.
        scored = own.prediction.targets if own.prediction and not entry.edited_running else {}
        for target, actual in outcomes.items():
            if target in self._samples:
                self._samples[target].settle(entry.key, actual, exact=True)
            if target in scored:
                issued, offset = getattr(own.scored, target.name), held_for(entry) if target in _FROM_SUBMIT else 0
                score = forecaster.score(entry.request, scored[target], issued, actual + offset, offset, now)
                own.scores += ((target.name, score),)
        failed = entry.job.state in FAILED_STATES
        forecaster.learn(
            entry.request, entry.scopes, own.prediction, outcomes, now, failed=failed, teaches=entry.teaches
        )
