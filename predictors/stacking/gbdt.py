"""The GBDT stacker: boosted trees over features and members' predictions, refitted on a recent window."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from predictors.stacking import trees
from predictors.stacking.replay_buffer import STEPS, ReplayBuffer
from predictors.stacking.trees import Trees
from predictors.state.arrays import Arrays
from predictors.state.columns import Columns
from predictors.state.fingerprint import Fingerprint
from predictors.targets import Target
from predictors.training.policy import RefitPolicy
from predictors.training.scheduler import RefitScheduler, RefitState

WINDOW, MIN_EXAMPLES = 20_000, 100
POLICY = RefitPolicy(
    first=300,
    min_gap=300,
    max_gap=24_000,
    gap_divisor=2,
    delay=1500,
    delay_divisor=8,
    drift_gap=150,
    drift_adds_round=True,
)


class GbdtStacker:
    """The trees of one target, which predict its log median. They read the start of a row, up to `inputs`."""

    def __init__(self, target: Target, inputs: Columns, on_change: Callable[[], None]) -> None:
        self.trees = Trees.none()
        self._inputs, self._on_change = inputs, on_change
        fingerprint = Fingerprint(inputs, scale=(target.floor, STEPS))
        self.refit = RefitScheduler(f"trees.{target.name}", POLICY, fingerprint, self._install)

    @property
    def state(self) -> RefitState:
        return self.refit.state

    def load(self, state: RefitState, examples: ReplayBuffer) -> None:
        if self.refit.load(state, lambda weights, saved: trees.with_inputs(weights, saved.inputs, self._inputs)):
            self.refit.fit_now(self._window(examples), examples.settled)

    def on_drift(self, examples: ReplayBuffer) -> None:
        self.refit.on_drift(examples.settled)

    def advance(self, examples: ReplayBuffer, now: float) -> None:
        """Call after each outcome."""
        if self.refit.pending:
            self.refit.advance(examples.settled, now)
        elif self.refit.is_due(examples.settled):
            self.refit.begin(self._window(examples), examples.settled)

    def _window(self, examples: ReplayBuffer) -> Arrays | None:
        rows, logs = examples.finished(WINDOW)
        if len(logs) < MIN_EXAMPLES:
            return None
        return {"rows": np.ascontiguousarray(rows[:, : len(self._inputs)]), "logs": logs}

    def _install(self, weights: Arrays) -> Arrays:
        self.trees = trees.verified(weights, len(self._inputs))
        self._on_change()
        return self.trees._asdict()
