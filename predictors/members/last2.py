"""The mean of the user's last two outcomes: the field's usual baseline."""

from __future__ import annotations

from msgspec import Struct, field

from erelong_protocol.lru import LruDict
from erelong_protocol.settings import Settings
from predictors.members.base import ModelInput, Prediction
from predictors.targets import RUNTIME, Target

CAPACITY = 20_000


class LastTwo:
    """A new user gets the cluster's last two, and a runtime is capped by the job's limit.

    From Tsafrir, Etsion and Feitelson, "Backfilling using system-generated predictions rather than user
    runtime estimates".
    """

    class State(Struct):
        latest: LruDict[str, dict[str, list[float]]] = field(default_factory=LruDict)
        """By scope, and then by target."""

    def __init__(self, settings: Settings, state: State) -> None:
        self.state = state

    def predict(self, inputs: ModelInput, targets: tuple[Target, ...]) -> dict[Target, Prediction]:
        latest = self.state.latest
        own, everyone = latest.get(inputs.scopes.user, {}), latest.get(inputs.scopes.cluster, {})
        predictions = {}
        for target in targets:
            if outcomes := own.get(target.name) or everyone.get(target.name):
                mean = (outcomes[0] + outcomes[1]) / 2
                if target is RUNTIME and inputs.job.time_limit_seconds:
                    mean = min(mean, inputs.job.time_limit_seconds)
                predictions[target] = Prediction(mean)
        return predictions

    def learn(self, inputs: ModelInput, target: Target, actual: float, prediction: Prediction | None) -> None:
        table, actual = self.state.latest, float(actual)
        for key in (inputs.scopes.user, inputs.scopes.cluster):
            latest = table.put(key, table.get(key) or {}, CAPACITY)
            latest[target.name] = [before[1] if (before := latest.get(target.name)) else actual, actual]
