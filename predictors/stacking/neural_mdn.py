"""How the torch members reach a forecast: through a second network, whose mixture is pooled with the first's.

Online learning is chaotic. One more input to the first network or the trees sends them down another path, which on
a single trace costs or gains more than the input is worth. So they never see these members, and learn exactly as
they would without torch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from msgspec import Struct

from predictors.distribution import LEVELS
from predictors.members.base import Prediction
from predictors.stacking import mixture
from predictors.stacking.calibration import Calibration
from predictors.stacking.mdn import Mdn, MdnState
from predictors.stacking.replay_buffer import MISSING, ReplayBuffer, Row, to_steps
from predictors.stacking.specs import PARTS, TARGET_SPECS, Component
from predictors.state.arrays import Floats
from predictors.state.columns import Columns
from predictors.targets import WAIT_CLASS_EDGES, Target

SEED = 1
"""Not the first network's, since two networks with independent errors average better."""
MIN_WEIGHT = 0.25
WEIGHT_RATE = 0.02

_SCORED = (LEVELS >= 0.1) & (LEVELS <= 0.9)


def _log_odds(probabilities: Floats) -> list[float]:
    """The log odds of waiting past each class edge."""
    return [math.log((1.002 - below) / (below + 0.002)) for below in accumulate(probabilities[:-1].tolist())]


_MEMOS: dict[str, tuple[tuple[str, ...], Callable[[Floats], Sequence[float]]]] = {
    "bigru": (("p10", "p90"), np.ndarray.tolist),
    PARTS: (("p10", "p90"), np.ndarray.tolist),
    "gat": (tuple(f"over_{edge}" for edge in WAIT_CLASS_EDGES), _log_odds),
}
"""The further inputs that some members' memos give."""


class NeuralMdnState(Struct):
    network: MdnState
    calibration: Calibration
    weight: float


def member_inputs(members: Sequence[str]) -> tuple[str, ...]:
    """The inputs that the second network has beyond the first's: these members' predictions, and then their memos."""
    memos = (f"member.{name}.{part}" for name in members if name in _MEMOS for part in _MEMOS[name][0])
    return (*(f"member.{name}" for name in members), *memos)


class NeuralMdn:
    """The second network. It reads a stack's `inputs`, and after them its own, from the predictions of `members`.

    Its mixture `weight` starts at 0.5, and is adapted by pinball loss within `MIN_WEIGHT` to 1. `own_inputs` are
    `member_inputs`, with any versions.
    """

    def __init__(self, target: Target, inputs: Columns, members: Sequence[str], own_inputs: Columns = ()) -> None:
        spec, names = TARGET_SPECS[target], member_inputs(members)
        self._target, self._members, self.inputs = target, members, own_inputs or names
        self._memos = {name: _MEMOS[name] for name in members if name in _MEMOS}
        components = (*spec.components, *(Component(anchor, 0.15, 0.2) for anchor in names[: len(members)]))
        name, inputs = f"neural_mdn.{target.name}", (*inputs, *self.inputs)
        self.network = Mdn(name, target, inputs, components, spec.edges, spec.reach, optional=names, seed=SEED)
        self.weight = 0.5
        self.calibration = Calibration()

    @property
    def state(self) -> NeuralMdnState:
        return NeuralMdnState(self.network.state, self.calibration, self.weight)

    def load(self, state: NeuralMdnState, examples: ReplayBuffer, now: float) -> None:
        self.network.load(state.network, examples, now)
        self.calibration, self.weight = state.calibration, state.weight

    def extend(self, row: Row, predictions: dict[str, Prediction]) -> None:
        """Write this network's own inputs to the end of a stack's row."""
        log = self._target.log
        values = [log(predictions[name].value) if name in predictions else math.nan for name in self._members]
        for name, (parts, read) in self._memos.items():
            memo = predictions[name].memo if name in predictions else None
            values += [math.nan] * len(parts) if memo is None else read(memo)
        row[-len(values) :] = [*map(to_steps, values)]

    def has_predictions(self, row: Row) -> bool:
        return bool(row[-len(self.inputs) :].max() != MISSING)

    def pooled(self, row: Row, base: Floats) -> Floats:
        """The first network's mixture with this one's. Averaging quantiles would blur "no wait" and exact repeats."""
        return mixture.pooled(base, self.network.components(row), self.weight)

    def learn(self, burst_size: float, base: Floats, issued: Floats, log: float, *, example: bool) -> None:
        """Take in an outcome, with the log quantiles of the first network alone, and as they were `issued`.

        Only a job that became an `example` moves the weight, so that one burst can't swing it.
        """
        self.calibration.learn(burst_size, issued, log)
        if example:
            gradient = np.mean((((log < issued) - LEVELS) * (issued - base))[_SCORED]).item() / self.weight
            self.weight = min(max(self.weight - WEIGHT_RATE * gradient, MIN_WEIGHT), 1.0)
