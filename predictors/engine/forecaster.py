"""The models of one engine: features, then members, then a stack for each target."""

from __future__ import annotations

import math

import numpy as np
from msgspec.structs import replace

from erelong_protocol.records import Confidence, Job, Quantiles, Score
from erelong_protocol.settings import BASE_MEMBERS, Settings
from erelong_protocol.status import Insights
from predictors.distribution import MEDIAN, P10, P90
from predictors.engine.prediction import JobPrediction, TargetPrediction
from predictors.engine.saved_state import EngineState
from predictors.features.extractor import ALONE, COLUMN, HISTORIES, Ahead
from predictors.features.probe import feature_columns
from predictors.features.scopes import Scopes
from predictors.members.base import HasAttention, ModelInput, Prediction, RefitsFromBuffer
from predictors.members.ensemble import BASELINE, Ensemble
from predictors.members.grtp.member import Grtp
from predictors.monitoring.accuracy import PAIRED, SCHEDULER, Accuracy
from predictors.monitoring.outcomes import Finding
from predictors.scheduler.features import EARLIEST
from predictors.scheduler.groups import DEFAULT_RUNTIME
from predictors.stacking.replay_buffer import ReplayBuffer, convert_rows
from predictors.stacking.specs import PARTS, TARGET_SPECS
from predictors.stacking.stack import StackState
from predictors.stacking.stacks import Query, Stacks
from predictors.state.arrays import Floats
from predictors.state.columns import Columns, match_columns
from predictors.targets import FINISH, MEMORY, REMAINING, RESPONSE, RUNTIME, TARGETS, WAIT, Target
from predictors.training.scheduler import RefitScheduler

MAX_WAIT = 120 * 86400
"""No job is expected to wait longer than this, and one that does expires."""
MEMBER_REFIT_EXAMPLES = 20_000

_EARLIEST, _MAX_WAIT_LOG = COLUMN[EARLIEST], WAIT.log(MAX_WAIT)
_FAMILY_COUNT, _SIZE_COUNT = COLUMN["runtime.family.count"], COLUMN["runtime.family_cpus.count"]


class Forecaster:
    """Memory and CPU efficiency are forecast only once the log has shown that it reports them."""

    def __init__(self, settings: Settings, state: EngineState) -> None:
        """Take over a new or saved `state`, and match it to the running code and settings."""
        self._facts = facts = state.facts
        self.features, self.recent_jobs = facts.features, facts.recent_jobs
        self.request_defaults, self._overrun = facts.request_defaults, facts.overrun
        self._members, self._has_torch_members = settings.members, not set(settings.members) <= set(BASE_MEMBERS)
        for target in HISTORIES:
            if (floor := facts.floors.get(target.name, target.floor)) != target.floor:
                self.features.rescale(target, floor)
        facts.floors = {target.name: float(target.floor) for target in HISTORIES}
        self.ensemble = Ensemble(settings, state.models.members, facts.member_failures)
        facts.member_failures = self.ensemble.failures
        scored = [target for target in TARGET_SPECS if target is not FINISH]
        self.accuracy = {target: facts.accuracy.setdefault(target.name, Accuracy()) for target in scored}
        for target, accuracy in self.accuracy.items():
            accuracy.set_members(settings.members if target is not REMAINING else (SCHEDULER, PAIRED))
        saved = {name: (buffer.columns, buffer.floor) for name, buffer in state.examples.buffers.items()}
        self.stacks = Stacks(facts.overrun)
        for target in TARGET_SPECS:
            self._load_stack(target, state)
        self._convert_open_jobs(state, saved)
        self._latest_inputs: ModelInput | None = None
        refits = [stack.gbdt.refit for target, stack in self.stacks.items() if TARGET_SPECS[target].trees]
        refits += [member.refit for member in self.ensemble.trained.values()]
        self.refits: dict[str, RefitScheduler] = {refit.model: refit for refit in refits}

    def _load_stack(self, target: Target, state: EngineState) -> None:
        members = (*self._members, PARTS) if self._has_torch_members else self._members
        buffer = state.examples.buffers.setdefault(target.name, ReplayBuffer())
        models = state.models.stacks.get(target.name) or StackState()
        stack = self.stacks.add(target, members, models, buffer, self._facts.clock.for_models)
        for member in self.ensemble.members.values():
            if isinstance(member, RefitsFromBuffer):
                member.refit_from(target, stack.finished_examples(MEMBER_REFIT_EXAMPLES))

    def _convert_open_jobs(self, state: EngineState, saved: dict[str, tuple[Columns, float]]) -> None:
        """Match open jobs' predictions to the running code. Each target's were `saved` under its columns and floor."""
        old, new = state.examples.feature_columns, feature_columns()
        layouts = {target.name: (stack.columns, target.floor) for target, stack in self.stacks.items()}
        if (old, saved, state.settings.get("members")) == (new, layouts, list(self._members)):
            return
        shared: set[int] = set()
        for forecasts in (entry.forecasts for entry in self._facts.jobs.sweep()):
            every = [question.predicted for question in forecasts.questions + forecasts.finishes]
            if (prediction := forecasts.prediction) and id(prediction) not in shared:
                shared |= {id(prediction)} if prediction.jobs > 1 else set()
                prediction.features = match_columns(prediction.features, old, new)
                every += prediction.targets.values()
            for predicted in every:
                self._convert(predicted, *saved[predicted.distribution.target.name])

    def _convert(self, predicted: TargetPrediction, columns: Columns, floor: float) -> None:
        target, example = predicted.distribution.target, predicted.example
        example.row = convert_rows(example.row, columns, self.stacks[target].columns, target, floor)
        if floor != target.floor:
            predicted.rescale(floor)
        # A member that has gone is no longer published or scored, and gets no stale memo if it comes back.
        predicted.members = {name: value for name, value in predicted.members.items() if name in self._members}
        for name in predicted.predictions.keys() - self.ensemble.members.keys():
            del predicted.predictions[name]

    def inputs_of(self, job: Job, scopes: Scopes, features: Floats, now: float) -> ModelInput:
        """What the members are given. Just after a prediction, it has what they cached."""
        if not (self._latest_inputs and self._latest_inputs.job is job and self._latest_inputs.features is features):
            self._latest_inputs = ModelInput(job, scopes, features, {}, now, self.features.texts)
        return self._latest_inputs

    def predict(
        self, job: Job, scopes: Scopes, now: float, *, queued: bool, keep: bool, ahead: Ahead = ALONE
    ) -> JobPrediction:
        """Predict each target. A job that is not `queued` gets no wait. Without `keep` it changes nothing.

        `ahead` are like jobs that would be submitted just before it.
        """
        features = self.features.describe(job, scopes, now, ahead=ahead)
        targets = self._facts.targets if queued else tuple(t for t in self._facts.targets if t not in (WAIT, RESPONSE))
        predictions, failed = self.ensemble.predict(self.inputs_of(job, scopes, features, now), targets)
        if keep:
            self.ensemble.count_failures(failed)
        queries, published = [], []
        for target, given in predictions.items():
            published.append(members := {name: given[name].value for name in self._members if name in given})
            if (best := self.accuracy[target].best_of(members)) is None:
                best = _fallback(job, target)
            queries.append(self._query(job, features, target, members, best))
        predicted: dict[Target, TargetPrediction] = {}
        for query, members, answer in zip(queries, published, self.stacks.predict(features, queries), strict=True):
            predicted[query.target] = TargetPrediction(*answer, predictions[query.target], members)
        for query in queries if self._has_torch_members else ():
            self._add_torch_members(query, predicted)
        confidence: Confidence = "uncertain" if features.item(_FAMILY_COUNT) else "cold"
        for prediction in predictions[RUNTIME].values():
            confidence = prediction.confidence or confidence
        if confidence == "established" and not self._is_familiar(features, predicted):
            confidence = "uncertain"
        return JobPrediction(features, predicted, confidence)

    def _is_familiar(self, features: Floats, predicted: dict[Target, TargetPrediction]) -> bool:
        """Whether the models are trained, and have seen the family at this size, and a wait like this one."""
        is_novel = WAIT in predicted and self.stacks[WAIT].is_novel(predicted[WAIT].example)
        return self.stacks[RUNTIME].is_trained and features.item(_SIZE_COUNT) > 0 and not is_novel

    def longest_run(self, job: Job) -> float:
        """A job's limit, and as much more as this site lets jobs run."""
        return (job.time_limit_seconds or math.inf) + self._overrun.seconds.item(-1)

    def _query(self, job: Job, features: Floats, target: Target, members: dict[str, float], best: float) -> Query:
        if target is RUNTIME and (limit := job.time_limit_seconds):
            return Query(target, members, best, target.log(self.longest_run(job)), limit=limit)
        if target is WAIT:
            earliest = features.item(_EARLIEST)
            return Query(target, members, best, _MAX_WAIT_LOG, least=earliest if WAIT.value(earliest) else -math.inf)
        return Query(target, members, best)

    def _add_torch_members(self, query: Query, predicted: dict[Target, TargetPrediction]) -> None:
        own = predicted[query.target]
        members = own.predictions
        if query.target is RESPONSE and (parts := _neural_sum(predicted[WAIT], predicted[RUNTIME])):
            members = members | {PARTS: parts}
        own.distribution = self.stacks.with_torch_members(query, members, own.distribution, own.example)

    def begin(self, prediction: JobPrediction, target: Target, time: float, now: float) -> None:
        """Note when a target's clock started. From then on, the job's age is a lower bound on its outcome."""
        if predicted := prediction.targets.get(target):
            self.stacks[target].begin(predicted.example, time, now, jobs=prediction.jobs)

    def censor(self, prediction: JobPrediction, target: Target, lower_bound: float, now: float) -> None:
        """Note that an outcome would have been at least `lower_bound`, and that no more will be known."""
        if (predicted := prediction.targets.get(target)) and lower_bound > 0:
            self.stacks[target].learn(predicted.example, predicted.distribution, lower_bound, now, exact=False)

    def discard(self, prediction: JobPrediction) -> None:
        """Note that no more outcomes will come for a prediction."""
        for target, predicted in prediction.targets.items():
            self.stacks[target].discard(predicted.example)

    def learn(
        self,
        job: Job,
        scopes: Scopes,
        prediction: JobPrediction | None,
        outcomes: dict[Target, float],
        now: float,
        *,
        failed: bool,
        teaches: bool = True,
    ) -> None:
        """Take in outcomes. A job first seen finished has no `prediction`, and updates only the histories.

        Unless it `teaches`, the models and the members leave it to another job that has the same prediction.
        """
        inputs = ModelInput(job, scopes, prediction.features if prediction else None, {})
        for target, actual in outcomes.items():
            predicted = prediction.targets.get(target) if prediction else None
            self.ensemble.learn(inputs, target, actual, predicted.predictions if predicted else {}, teaches=teaches)
            if prediction and predicted and teaches:
                self.stacks[target].learn(predicted.example, predicted.distribution, actual, now, jobs=prediction.jobs)
            elif predicted:
                self.stacks[target].calibrate(predicted.example, predicted.distribution, target.log(actual))
            if target not in self._facts.targets:
                self._facts.targets += (target,)
        self.features.learn(job, scopes, outcomes, now, failed)
        if RUNTIME in outcomes and job.time_limit_seconds:
            self._overrun.learn(outcomes[RUNTIME] - job.time_limit_seconds)

    def learn_older(self, job: Job, scopes: Scopes, target: Target, actual: float, time: float) -> None:
        """Take in an outcome of older history. The models follow the present, so only groups' histories get it."""
        if self.features.learn_older(job, scopes, target, actual, time) and target is RUNTIME:
            self.recent_jobs.add(scopes.family, job, actual)
        if target not in self._facts.targets:
            self._facts.targets += (target,)

    def rewind(self, time: float) -> None:
        """Note that the clock was set back to `time`."""
        self.features.rewind(time)
        for stack in self.stacks.values():
            stack.rewind(time)

    def score(
        self, job: Job, predicted: TargetPrediction, issued: Quantiles, actual: float, offset: float, now: float
    ) -> Score:
        """Score a range as it was issued. `offset` is the part of it that the models were not asked about."""
        target = predicted.distribution.target
        baselines = {}
        if target is RUNTIME and job.time_limit_seconds:
            baselines["limit"] = job.time_limit_seconds
        if last_two := predicted.predictions.get(BASELINE):
            baselines[BASELINE] = last_two.value + offset
        members = {name: value + offset for name, value in predicted.members.items()} if offset else predicted.members
        error = target.error(issued.p50, actual)
        score = Score(actual=actual, forecast=issued, log_error=error, members=members, baselines=baselines)
        watched = score
        if predicted.example.base_logs is not None:  # drift triggers refits, which the torch members must not affect
            watched = replace(score, log_error=target.error(predicted.base.quantiles(offset).p50, actual))
        if not self.accuracy[target].add(target, watched, now):
            return score
        self._refit_soon(target)
        return replace(score, drift=True)

    def on_finding(self, finding: Finding) -> None:
        """Reset the histories of the jobs that have drifted. If they are many users', hasten the models too."""
        target = TARGETS[finding.drift.target]
        self.features.forget(target, finding.keys)
        if finding.drift.alerts:
            self._refit_soon(target)
            self.stacks[target].recalibrate()

    def _refit_soon(self, target: Target) -> None:
        self.stacks[target].on_drift()
        for member in self.ensemble.trained.values():
            member.on_drift(target)

    def insights(self) -> Insights:
        labels = {f"attribute.{slot}": f"attribute.{name}" for name, slot in self.features.attributes.slots.items()}
        importance = {}
        for target, stack in self.stacks.items():
            gains = stack.gbdt.trees.gains
            ranked = sorted(zip(gains.tolist(), stack.inputs, strict=False), reverse=True)
            if shares := {labels.get(name, name): gain / float(gains.sum()) for gain, name in ranked if gain}:
                importance[target.name] = shares
        grtp = self.ensemble.members.get("grtp")
        attention = self._attention()
        return Insights(
            importance=importance,
            refits={target.name: stack.gbdt.refit.state.refits for target, stack in self.stacks.items()},
            grtp_fields=list(grtp.state.fields) if isinstance(grtp, Grtp) else [],
            grtp_choices={t.name: c.choice for t, c in grtp.catalogues.items()} if isinstance(grtp, Grtp) else {},
            attention_importance=attention.importance() if attention else {},
        )

    def influences(self, predicted: TargetPrediction) -> dict[str, float]:
        return self.stacks[predicted.distribution.target].influences(predicted.example)

    def attended(self, job: Job, scopes: Scopes, now: float) -> list[tuple[str, float]]:
        attention = self._attention()
        inputs = ModelInput(job, scopes, self.features.describe(job, scopes, now), {}, now)
        return attention.attended(inputs) if attention else []

    def _attention(self) -> HasAttention | None:
        return next((member for member in self.ensemble.members.values() if isinstance(member, HasAttention)), None)


def _neural_sum(wait: TargetPrediction, runtime: TargetPrediction) -> Prediction | None:
    if wait.example.base_logs is None and runtime.example.base_logs is None:
        return None
    low, middle, high = (wait.distribution.at(level) + runtime.distribution.at(level) for level in (P10, MEDIAN, P90))
    return Prediction(middle, np.array((RESPONSE.log(low), RESPONSE.log(high))))


def _fallback(job: Job, target: Target) -> float:
    """Where to centre a target when no member has a prediction. Most jobs use a small part of their limit."""
    if target is RUNTIME:
        return job.time_limit_seconds / 4 if job.time_limit_seconds else DEFAULT_RUNTIME
    return job.memory_requested_bytes / 2 if target is MEMORY and job.memory_requested_bytes else 2 * target.floor
