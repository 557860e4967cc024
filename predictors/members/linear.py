"""River's online linear regressors, one each for runtime, wait, response time and memory."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable

import numpy as np
from msgspec import Struct
from river import linear_model, optim, utils

from erelong_protocol.settings import Settings
from predictors.features.extractor import COLUMN
from predictors.features.probe import feature_columns
from predictors.kernel import kernel
from predictors.members.base import ModelInput, Prediction
from predictors.state.arrays import Floats, Indices
from predictors.state.fingerprint import Fingerprint, plan_restore
from predictors.targets import MEMORY, RESPONSE, RUNTIME, WAIT, Target

LEARNING_RATE = 0.001

# For each target: the means to start from, of which the first that exists is used, and further estimates.
_INPUTS = {
    RUNTIME: (
        "runtime.exact.fast runtime.user_limit.fast runtime.user.scaled_mean runtime.user.fast runtime.cluster.slow",
        "runtime.exact.newest runtime.exact.median runtime.exact.slow runtime.twin.last runtime.user_limit.last "
        "runtime.user_limit.median runtime.family_cpus.scaled_mean runtime.user.newest runtime.user.scaled_mean "
        "request.limit",
    ),
    WAIT: (
        "wait.queue.fast wait.cluster.fast",
        "bound.own.lower_fresh bound.own.upper_recent bound.all.lower_fresh bound.all.upper_recent wait.user.newest "
        "wait.cluster.slow backfill.start_expected backfill.room_expected backfill.smaller_oldest "
        "queue.user.drain_time standing.own_smaller_oldest",
    ),
    RESPONSE: (
        "response.exact.median response.user.median runtime.cluster.slow",
        "runtime.exact.fast runtime.user_limit.fast request.limit wait.size_class.fast wait.user.newest "
        "backfill.start_expected backfill.smaller_oldest queue.user.drain_time",
    ),
    MEMORY: (
        "memory.exact.median memory.family.scaled_mean memory.user.scaled_mean memory.cluster.median",
        "memory.exact.newest memory.twin.last memory.family_cpus.median memory.user.scaled request.memory",
    ),
}


class Weights(Struct):
    fingerprint: Fingerprint
    weights: dict[str, float]
    intercept: float


class _Regressor:
    def __init__(self, target: Target, starts: str, estimates: str) -> None:
        self.model = linear_model.LinearRegression(
            optimizer=optim.SGD(LEARNING_RATE), loss=optim.losses.Absolute(), intercept_lr=LEARNING_RATE
        )
        self.needs_refit = False
        self._estimates = estimates.split()
        self._columns = np.array([COLUMN[name] for name in starts.split() + self._estimates])
        columns = feature_columns(starts.split() + self._estimates)
        self.fingerprint = Fingerprint(columns, components=tuple(starts.split()), scale=(target.floor,))

    @property
    def state(self) -> Weights:
        own = self.model.weights
        weights = {name: own[k] for k, name in enumerate(self._estimates) if k in own}
        return Weights(self.fingerprint, weights, self.model.intercept)

    def load(self, name: str, saved: Weights) -> None:
        if plan_restore(name, saved.fingerprint, self.fingerprint, can_copy=True) != "refit":
            weights: dict[Hashable, float] = {
                k: saved.weights[name] for k, name in enumerate(self._estimates) if name in saved.weights
            }
            # River can show its weights, but has no public way to set them.
            self.model._weights, self.model.intercept = utils.VectorDict(weights), saved.intercept
        else:
            self.needs_refit = True

    def distances(self, features: Floats | None) -> tuple[float, dict[Hashable, float]] | None:
        """The mean to start from, and how far each other estimate, by number, lies from it. A missing one is at 0."""
        if features is None:
            return None
        distances = np.empty(len(self._estimates))
        start = _distances(features, self._columns, distances)
        return None if math.isnan(start) else (start, dict(enumerate(distances.tolist())))

    def learn(self, features: Floats | None, log: float) -> None:
        if found := self.distances(features):
            start, distances = found
            self.model.learn_one(distances, log - start)


@kernel
def _distances(features: Floats, columns: Indices, out: Floats) -> float:
    start, starts = math.nan, len(columns) - len(out)
    for k in range(starts):
        if math.isnan(start):
            start = features[columns[k]]
    for k in range(len(out)):
        estimate = features[columns[starts + k]]
        out[k] = 0 if math.isnan(estimate) else estimate - start
    return start


class Linear:
    """Learns how far to move from the family's mean towards other estimates, on the log scale.

    Absolute loss aims at the median, and is robust to jobs that crash. The models are linear because their
    weights are plain numbers: River's trees can be saved only as pickles.
    """

    class State(Struct):
        regressors: dict[str, Weights] = {}

    def __init__(self, settings: Settings, state: State) -> None:
        self._regressors = {target: _Regressor(target, *inputs) for target, inputs in _INPUTS.items()}
        for target, regressor in self._regressors.items():
            if saved := state.regressors.get(target.name):
                regressor.load(f"river.{target.name}", saved)

    @property
    def state(self) -> State:
        return self.State({target.name: regressor.state for target, regressor in self._regressors.items()})

    def refit_from(self, target: Target, examples: Iterable[tuple[Floats, float]]) -> None:
        if (regressor := self._regressors.get(target)) and regressor.needs_refit:
            regressor.needs_refit = False
            for features, log in examples:
                regressor.learn(features, log)

    def predict(self, inputs: ModelInput, targets: tuple[Target, ...]) -> dict[Target, Prediction]:
        predictions = {}
        for target, regressor in self._regressors.items():
            if target in targets and (found := regressor.distances(inputs.features)):
                start, distances = found
                value = target.value(start + regressor.model.predict_one(distances))
                if target is RUNTIME and inputs.job.time_limit_seconds:
                    value = min(value, inputs.job.time_limit_seconds)
                predictions[target] = Prediction(value)
        return predictions

    def learn(self, inputs: ModelInput, target: Target, actual: float, prediction: Prediction | None) -> None:
        if regressor := self._regressors.get(target):
            regressor.learn(inputs.features, target.log(actual))
