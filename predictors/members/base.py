"""What a member is given, and what it must offer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from erelong_protocol.records import Confidence, Job
from erelong_protocol.texts import FindTexts
from predictors.features.scopes import Scopes
from predictors.features.text_features import TextFeatures
from predictors.state.arrays import Floats
from predictors.state.codec import Number
from predictors.targets import Target
from predictors.training.scheduler import RefitScheduler


class ModelInput(Struct, frozen=True, gc=False):
    """A job as it was known when it was forecast. `features` is `None` if it was first seen finished.

    `scopes` names each group that the job is in, as in `scopes.user`. In `cache` a member may keep what it derives
    from this input. `now` is the time of the forecast, and `texts` knows the job's script and deck. Those three are
    not saved, so `learn` can't rely on them.
    """

    job: Job
    scopes: Scopes
    features: Floats | None
    cache: dict[object, Any]
    now: float = 0
    texts: TextFeatures | None = None


class Prediction(Struct, frozen=True, array_like=True, gc=False):
    """A member's answer for one target, in the target's unit. `memo` comes back to the member with the outcome."""

    value: Number
    memo: Floats | None = None
    confidence: Confidence | None = None


class Member(Protocol):
    """A model that gives point forecasts. `last2.py` is the smallest example, and the tests hold all to the same laws.

    Its class has an attribute `State`: a msgspec struct for all that it learns, with a default for every field. It is
    built as `cls(settings, state)`, from a saved state or from `State()`. If that holds weights, it also holds their
    `Fingerprint`, and the constructor follows `plan_restore`.
    """

    @property
    def state(self) -> object:
        """Its `State`, to be saved. A plain attribute will do."""

    def predict(self, inputs: ModelInput, targets: tuple[Target, ...]) -> dict[Target, Prediction]:
        """Predictions for those of `targets` that it can say something about. It changes nothing."""

    def learn(self, inputs: ModelInput, target: Target, actual: float, prediction: Prediction | None) -> None:
        """Take in an outcome, with the prediction that it made at the time, if any."""


@runtime_checkable
class Trained(Protocol):
    """A member that observes the jobs, and whose weights are refitted in the background.

    Of like jobs that share a prediction, any member is shown only one.
    """

    refit: RefitScheduler

    def observe(self, key: str, job: Job, now: float, inputs: ModelInput | None) -> None:
        """Note that the attempt under `key` is now as `job` says. An expired one is `cancelled`, with no end.

        `inputs` is given where the job was forecast just now, and is what `predict` had. An ended job comes after
        its outcomes went to `learn`. Any state may be the first that is seen of a job.
        """

    def on_drift(self, target: Target) -> None:
        """Note that the engine's errors for a target have drifted."""


@runtime_checkable
class RefitsFromBuffer(Protocol):
    """A member that has weights but keeps no examples, and is refitted from the stacks' replay buffers."""

    def refit_from(self, target: Target, examples: Iterable[tuple[Floats, float]]) -> None:
        """Called once after construction, with features and log outcomes, oldest first. Skip them if nothing changed.

        Features that the target's stack does not read are NaN.
        """


@runtime_checkable
class ReadsScripts(Protocol):
    """A member that holds scripts for a while. Its saved state has only their hashes."""

    def recall(self, find: FindTexts) -> None:
        """After a restore, take back the scripts that a store still has."""


@runtime_checkable
class HasAttention(Protocol):
    """A member that can say which jobs and inputs it attends to."""

    def attended(self, inputs: ModelInput) -> list[tuple[str, float]]:
        """The ids of the other jobs that weigh on this one's forecast, with their weights, largest first."""

    def importance(self) -> dict[str, float]:
        """How much worse it does when each of its inputs is shuffled."""
