"""The remaining wait of an open job. Its model learns from questions asked at regular moments, as people ask them."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from erelong_protocol.records import Score
from predictors.distribution import LEVELS, LOGITS, MEDIAN, P10, P90
from predictors.engine.forecaster import MAX_WAIT, Forecaster
from predictors.engine.job_store import JobStore
from predictors.engine.open_job import OpenJob
from predictors.engine.prediction import JobPrediction, Moments, Question, TargetPrediction, WaitAnswer
from predictors.features.extractor import COLUMN
from predictors.plausible import is_plausible
from predictors.scheduler.causes import CLOSED, block_of, cause_of, why_never
from predictors.scheduler.features import EARLIEST, NEVER
from predictors.scheduler.groups import Group
from predictors.scheduler.starts import CAUSES
from predictors.stacking.reliance import Weight
from predictors.stacking.stacks import Query
from predictors.state.arrays import Floats
from predictors.targets import REMAINING, RUNTIME, WAIT

MOMENT_GAP = 600
QUESTIONS_A_MOMENT = 6
PER_SUBMIT, PER_TICK, YOUNG_FACTOR, YOUNG_QUESTIONS = 0.25, 0.05, 6, 8000
"""Each event earns so many questions, which bounds their cost. A young model has more to learn."""
MAX_CREDIT = 200.0
MAX_QUESTIONS_OF_A_JOB = 32

_CAUSE, _START = COLUMN["backfill.cause"], COLUMN["backfill.start_expected"]
_EARLIEST = COLUMN[EARLIEST]
_SOONEST = np.where(LOGITS < 0, 0.6, 0.15) * LOGITS
"""The least that a task's log quantiles may be, beside the simulation's median, once its first forecast is outdated."""
_NO_FORECAST = np.full(len(LEVELS), math.nan)


class RemainingWait:
    def __init__(self, forecaster: Forecaster, moments: Moments, store: JobStore) -> None:
        self._features, self._workload = forecaster.features, forecaster.features.workload
        self._stack, self._accuracy = forecaster.stacks[REMAINING], forecaster.accuracy[REMAINING]
        self._stacks, self._moments, self._store = forecaster.stacks, moments, store

    def answer(self, entry: OpenJob, now: float, *, explained: bool = True) -> WaitAnswer:
        """For a job that has yet to start. It changes nothing."""
        group, prediction = self._workload.group_of(entry.key), entry.prediction
        if group is None or prediction is None or entry.started_at is not None:
            return WaitAnswer()
        blocked = block_of(self._workload, entry.job.job_id, group)
        if self._features.queue.is_closed(entry.request.partition) and not (blocked and entry.job.state == "held"):
            blocked = CLOSED
        if blocked:
            return WaitAnswer(blocked=blocked)
        features = self._features.describe(entry.request, entry.scopes, now, entry.key)
        simulated = features.item(_START)
        if simulated >= NEVER - 0.01 and (blocked := why_never(self._workload, group)):
            return WaitAnswer(blocked=blocked)
        left, guess, offset = _NO_FORECAST, simulated, WAIT.value(features.item(_EARLIEST))
        is_outdated = _is_outdated(prediction, group)
        if entry.queued_at is not None and WAIT in prediction.targets and not (offset or is_outdated):
            waited = max(now - entry.queued_at, 0)
            left = prediction.targets[WAIT].base.beyond(waited).less(waited).logs
            guess = (left.item(MEDIAN) + simulated) / 2 if simulated < NEVER - 0.01 else left.item(MEDIAN)
        query = Query(REMAINING, {}, REMAINING.value(guess), WAIT.log(MAX_WAIT))
        [(distribution, example)] = self._stacks.predict(features, [query], prediction.targets[RUNTIME].base.logs, left)
        row, kind, medians = self._workload.row_of(group), CAUSES[round(features.item(_CAUSE))], None
        if left is not _NO_FORECAST and not self._stack.is_novel(example):
            logs, weight = _anchored(distribution.logs, left, simulated), self._moments.first_weights.get(kind)
            medians = logs.item(MEDIAN), left.item(MEDIAN)
            distribution = replace(distribution, logs=logs + weight.best * (left - logs) if weight else logs)
        elif is_outdated and _is_moving(group, now) and simulated < NEVER - 0.01:
            # Young models have learned to correct this array's earlier simulations, which went by the wrong runtime.
            soonest = np.minimum(simulated + _SOONEST, distribution.ceiling)
            distribution = replace(distribution, logs=np.maximum(distribution.logs, soonest))
        predicted = TargetPrediction(distribution, example, {}, {})
        question = Question(now, now + offset, predicted, row.estimated_start, kind, medians)
        return WaitAnswer(question, cause_of(self._workload, group, kind, now) if explained else None)

    def first_blocked(self, entries: Iterable[OpenJob]) -> OpenJob | None:
        """The first job that a hold, or the scheduler's word, keeps from starting."""
        workload, free = self._workload, None
        for entry in entries:
            group, has_row = workload.group_of(entry.key), entry.job.job_id in workload.queue_rows
            if group and (has_row or group is not free):
                if block_of(workload, entry.job.job_id, group):
                    return entry
                free = free if has_row else group
        return None

    def entries_of(self, job_id: str) -> list[OpenJob]:
        return [self._store.jobs[key] for key in self._workload.keys_of(job_id)]

    def earn(self, questions: float) -> None:
        moments = self._moments
        moments.credit += questions * (YOUNG_FACTOR if moments.asked < YOUNG_QUESTIONS else 1)
        moments.credit = min(moments.credit, MAX_CREDIT)

    def pass_time(self, before: float, now: float) -> None:
        """Ask at the moments that fell in a stretch with no event. They lie further apart as credit runs out."""
        moments = self._moments
        moment = min(max(moments.next_at, before), now + MOMENT_GAP * MAX_CREDIT)
        while moment < now and moments.credit >= 1 and len(self._workload.waiting):
            self._ask(moment)
            moment += max(MOMENT_GAP * MAX_CREDIT / (moments.credit + QUESTIONS_A_MOMENT), (now - before) / 4)
        moments.next_at = moment

    def settle(self, entry: OpenJob, time: float, now: float, *, started: bool) -> None:
        """Learn that a job started at `time`, or else that it had not by then, and that no more will be known."""
        forecasts = entry.forecasts
        for question in forecasts.questions:
            self._settle(entry, question, time, now, started=started)
        forecasts.questions = ()

    def _ask(self, moment: float) -> None:
        moments = self._moments
        count = min(QUESTIONS_A_MOMENT, math.floor(moments.credit))
        for key in self._workload.sample_waiting(count, phase=moments.asked * 0.618034 % 1):
            entry = self._store.jobs[key]
            moments.credit, moments.asked = moments.credit - 1, moments.asked + 1
            if question := self.answer(entry, moment, explained=False).question:
                questions = list(entry.forecasts.questions)
                if len(questions) >= MAX_QUESTIONS_OF_A_JOB:
                    self._settle(entry, questions.pop(len(questions) // 2), moment, moment, started=False)
                self._stack.begin(question.predicted.example, question.begins_at, moment, jobs=math.inf)
                entry.forecasts.questions = *questions, question

    def _settle(self, entry: OpenJob, question: Question, time: float, now: float, *, started: bool) -> None:
        predicted, left = question.predicted, time - question.begins_at
        if left <= 0 or not is_plausible(REMAINING, left, entry.job):
            self._stack.discard(predicted.example)
            return
        self._stack.learn(predicted.example, predicted.distribution, left, now, exact=started)
        if started and question.medians:
            own, first = question.medians
            weight = self._moments.first_weights.setdefault(question.cause, Weight.starting_at(0.2))
            weight.learn(np.array([first - own]), np.array([REMAINING.log(left) - own]))
        if started:
            issued, actual = predicted.distribution.quantiles(question.offset), time - question.asked_at
            error = REMAINING.error(issued.p50, actual)
            self._accuracy.discount(REMAINING, Score(actual=actual, forecast=issued, log_error=error))
            if question.estimate is not None:
                self._accuracy.compare(error, REMAINING.error(max(question.estimate - question.asked_at, 0), actual))


def _is_outdated(prediction: JobPrediction, group: Group) -> bool:
    """Whether a task's first forecast went by a runtime that its array has shown to be far off."""
    return group.informed and RUNTIME.error(prediction.targets[RUNTIME].base.at(MEDIAN), group.expected) > math.log(2)


def _is_moving(group: Group, now: float) -> bool:
    """Whether one of these tasks has started lately. If not, something other than their own pace holds them up."""
    return now - group.moved_at < 2 * group.expected + MOMENT_GAP


def _anchored(logs: Floats, first: Floats, simulated: float) -> Floats:
    """Move a range whose median neither the first forecast nor the simulation comes near at all."""
    margin = math.log(2)
    lowest, highest = min(first.item(P10), simulated - margin), max(first.item(P90), simulated + margin)
    shift = min(max(logs.item(MEDIAN), lowest), highest) - logs.item(MEDIAN)
    return np.maximum(logs + shift, REMAINING.log(0)) if shift else logs
