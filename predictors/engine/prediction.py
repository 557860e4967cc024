"""The models' predictions for one job. They are kept while it is open, for its updates and to learn from."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from erelong_protocol.records import Cause, Confidence
from predictors.distribution import NO_CEILING, Distribution
from predictors.members.base import Prediction
from predictors.stacking.reliance import Weight
from predictors.stacking.stack import PendingExample
from predictors.state.arrays import Floats
from predictors.state.codec import Number
from predictors.targets import Target


class TargetPrediction(Struct, gc=False):
    """One target's distribution, and the members' predictions behind it. `members` has those that are published."""

    distribution: Distribution
    example: PendingExample
    predictions: dict[str, Prediction]
    members: dict[str, Number]

    @property
    def base(self) -> Distribution:
        """The distribution without the torch members. Whatever the other models learn from is read from this one."""
        logs = self.example.base_logs
        return self.distribution if logs is None else replace(self.distribution, logs=logs)

    def rescale(self, old_floor: float) -> None:
        """Convert what was saved when the target had another floor."""
        target, logs, ceiling = astuple(self.distribution)
        if ceiling < NO_CEILING:
            ceiling = target.convert(np.array([ceiling]), old_floor).item()
        self.distribution = Distribution(target, target.convert(logs, old_floor), ceiling)
        if self.example.base_logs is not None:
            self.example.base_logs = target.convert(self.example.base_logs, old_floor)


class Question(Struct, gc=False):
    """How much longer a job waits, as answered at `asked_at`. The prediction counts from `begins_at`, its begin time.

    `estimate` is the start that the scheduler gave then, and `cause` what held the job up. `medians` are the logs of
    the two that were averaged: the stack's, and what the job's first forecast left.
    """

    asked_at: float
    begins_at: float
    predicted: TargetPrediction
    estimate: Number | None
    cause: str
    medians: tuple[float, float] | None = None

    @property
    def offset(self) -> float:
        return self.begins_at - self.asked_at


class Moments(Struct):
    """When to ask the next questions. `credit` is how many questions may be asked, and `asked` how many have been.

    `first_weights` has, for each cause of a wait, the weight of the job's first forecast in the answer.
    """

    next_at: float = 0.0
    credit: float = 0.0
    asked: int = 0
    first_weights: dict[str, Weight] = {}


class WaitAnswer(NamedTuple):
    """A waiting job has a `question` that was answered, and a `cause`, or else is `blocked`."""

    question: Question | None = None
    cause: Cause | None = None
    blocked: str | None = None


class JobPrediction(Struct, gc=False):
    """It is for so many like `jobs`, which share it."""

    features: Floats
    targets: dict[Target, TargetPrediction]
    confidence: Confidence
    jobs: int = 1
