"""One target's models, and how they learn. `inference` makes forecasts with them."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from msgspec import Struct, field

from erelong_protocol.settings import BASE_MEMBERS
from predictors.distribution import LEVELS, MEDIAN, NO_CEILING, Distribution
from predictors.features.extractor import COLUMN, NAMES
from predictors.features.probe import feature_columns, probe_rows
from predictors.members.base import Prediction
from predictors.scheduler.features import SIMULATED
from predictors.stacking import mixture, trees
from predictors.stacking.calibration import BURST_SIZES, Calibration
from predictors.stacking.derived import derive
from predictors.stacking.gbdt import GbdtStacker
from predictors.stacking.groups import groups_of
from predictors.stacking.inference import BEST, CENTRE, LAST_INPUTS, StackArrays, bounds_of, centre_on
from predictors.stacking.mdn import Mdn, MdnState
from predictors.stacking.neural_mdn import NeuralMdn, NeuralMdnState, member_inputs
from predictors.stacking.reliance import Reliance, Simulated, simulated_of
from predictors.stacking.replay_buffer import AT_LEAST, EXACT, MISSING, STEPS, ReplayBuffer, Row
from predictors.stacking.specs import TARGET_SPECS
from predictors.state.arrays import Floats
from predictors.state.columns import Columns, name_of, positions, versioned
from predictors.state.fingerprint import report_change
from predictors.targets import Target
from predictors.training.scheduler import RefitState

FIRST_STEP = 8
"""How many outcomes the network waits for."""
TRUSTED_AFTER = 60
"""Over this many of the network's steps, the median passes from the best member to the network."""
STEP_DOUBLINGS = (3000, 12_000, 80_000)
"""A new network has most to learn. The gap between its steps doubles at each of these counts, up to `step_interval`."""

_UNDECIDED, _SKIPPED = -1, -2


class PendingExample(Struct, gc=False):
    """What a stack needs back when a job's outcome comes: its row, and its `number` in the replay buffer.

    `burst_size` is how many jobs its user had queued. `base_logs` holds the log quantiles as they were before the torch
    members moved them, if they did. `network_log` is the median before the simulation moved it.
    """

    row: Row
    burst_size: float
    number: int = _UNDECIDED
    base_logs: Floats | None = None
    network_log: float | None = None


class StepSchedule(Struct):
    """Which jobs become examples, and when the networks take their next step. `updates` counts starts and outcomes."""

    credit: float = 0.0
    updates: int = 0
    next_update: int = 0
    next_time: float = 0.0


class StackState(Struct):
    """One target's models. A new stack has none."""

    gbdt: RefitState | None = None
    mdn: MdnState | None = None
    neural: NeuralMdnState | None = None
    calibration: Calibration = field(default_factory=Calibration)
    schedule: StepSchedule = field(default_factory=StepSchedule)
    reliance: Reliance = field(default_factory=Reliance)


class Stack:
    """The models of one target. It matches `examples` to its columns, and each saved model to its fingerprint.

    It calls `on_change` whenever `arrays` has others than before.
    """

    def __init__(
        self,
        target: Target,
        members: tuple[str, ...],
        state: StackState,
        examples: ReplayBuffer,
        now: float,
        on_change: Callable[[], None],
    ) -> None:
        self._target, self._spec = target, TARGET_SPECS[target]
        features = [name for name in NAMES if name.startswith(self._spec.features)]
        self._features = np.array([COLUMN[name] for name in features])
        predictions = _member_columns([f"member.{name}" for name in BASE_MEMBERS], members)
        own = (*feature_columns(features), *_derived_columns(target), *predictions, *LAST_INPUTS)
        self._neural: NeuralMdn | None = None
        if set(neural := self._spec.neural) & set(members):
            self._neural = NeuralMdn(target, own, neural, _member_columns(member_inputs(neural), members))
        self._width = len(own)
        self.columns = own + (self._neural.inputs if self._neural else ())
        self.inputs = tuple(map(name_of, self.columns))
        self.gbdt = GbdtStacker(target, own[: own.index("trees")], on_change)
        self._network = Mdn(
            f"mdn.{target.name}", target, own, self._spec.components, self._spec.edges, self._spec.reach
        )
        self._networks = [self._network, self._neural.network] if self._neural else [self._network]
        self._calibration, self._schedule, self._reliance = state.calibration, state.schedule, state.reliance
        self._simulated_at = self.inputs.index(SIMULATED[0]) if self._spec.simulated else -1
        self._examples = examples
        examples.convert(self.columns, target)
        if state.gbdt:
            self.gbdt.load(state.gbdt, examples)
        if state.mdn:
            self._network.load(state.mdn, examples, now)
        if self._neural and state.neural:
            self._neural.load(state.neural, examples, now)
        elif self._neural and state.mdn:
            report_change(f"neural_mdn.{target.name}", "is new, and is fitted from the examples")
            self._neural.network.fit(examples, now, state.mdn.steps)

    @property
    def state(self) -> StackState:
        neural = self._neural.state if self._neural else None
        return StackState(
            self.gbdt.state, self._network.state, neural, self._calibration, self._schedule, self._reliance
        )

    def finished_examples(self, limit: int) -> Iterator[tuple[Floats, float]]:
        """The latest outcomes' logs, each after its job's features. Those that this stack does not read are NaN."""
        rows, logs = self._examples.finished(limit)
        columns = positions(self.columns, feature_columns())
        for row, log in zip(rows, logs.tolist(), strict=True):
            steps = np.append(row, MISSING)[columns]
            yield np.where(steps == MISSING, np.nan, steps / STEPS).astype(np.float32), log

    @property
    def is_trained(self) -> bool:
        return self._network.steps >= TRUSTED_AFTER

    @property
    def arrays(self) -> StackArrays:
        spec = self._spec
        layout = len(spec.derived), spec.derivation, int(spec.trees), self._simulated_at, int(spec.proven)
        models = self.gbdt.trees[:3], self._network.arrays, self._calibration.levels, self._reliance.table
        return float(self._target.floor), layout, self._features, *models

    @property
    def youth(self) -> float:
        """How far the median is still pulled towards the best member's."""
        return 1 - self._network.steps / TRUSTED_AFTER if self._network.steps < TRUSTED_AFTER else 0

    def pooled_logs(self, example: PendingExample, members: dict[str, Prediction], ceiling: float) -> Floats | None:
        """Put the torch members' predictions into the row. Returns the log quantiles with them, if they count."""
        if not (neural := self._neural):
            return None
        neural.extend(row := example.row, members)
        if not (self.is_trained and neural.has_predictions(row)):
            return None
        levels = neural.calibration.levels[bisect(BURST_SIZES, example.burst_size)]
        bounds = bounds_of(self._target.floor, ceiling)
        return mixture.quantiles(neural.pooled(row, self._network.components(row)), levels, *bounds)

    def is_novel(self, example: PendingExample) -> bool:
        """Whether the simulation gives the job a longer wait than any of its kind that was learned from lately."""
        return example.network_log is not None and self._reliance.is_novel(self._simulated_in(example))

    def _simulated_in(self, example: PendingExample) -> Simulated:
        return simulated_of(example.row[self._simulated_at : self._simulated_at + 4].tolist())

    def influences(self, example: PendingExample) -> dict[str, float]:
        """How far each group of inputs moves the log median, against their averages. It changes nothing."""
        if not self.is_trained:
            return {}
        median = self._median(example.row.copy())
        groups, averaged = groups_of(self.inputs).items(), self._networks[-1].averaged
        return {group: median - self._median(averaged(example.row, columns)) for group, columns in groups}

    def _median(self, row: Row) -> float:
        own = row[: self._width]
        own[CENTRE] = own[BEST]
        if len(roots := self.gbdt.trees.roots):
            centre_on(own, trees.predict(roots, *self.gbdt.trees[1:3], own))
        components = self._network.components(own)
        if self._neural and self._neural.has_predictions(row):
            components = self._neural.pooled(row, components)
        return float(mixture.quantiles(components, LEVELS, *bounds_of(self._target.floor, NO_CEILING))[MEDIAN])

    def begin(self, example: PendingExample, time: float, now: float, *, jobs: float = 1) -> None:
        """Note that the job's clock for this target started at `time`. It stands for so many like `jobs`."""
        # A thousand jobs in one burst teach little more than fifty, and would crowd out months of others.
        self._schedule.credit += min(jobs * (1 + example.burst_size / 8) ** -0.75, 1)
        example.number = _SKIPPED
        if self._schedule.credit >= 1:
            self._schedule.credit -= 1
            self._add(example, time)
        self._train(now)

    def learn(
        self,
        example: PendingExample,
        issued: Distribution,
        actual: float,
        now: float,
        *,
        exact: bool = True,
        jobs: int = 1,
    ) -> None:
        """Take in an outcome, or with `exact` false a lower bound on it."""
        if example.number == _UNDECIDED:
            self.begin(example, now, now, jobs=jobs)
        log = self._target.log(actual)
        if example.number != _SKIPPED:
            if not self._examples.holds(example.number):
                self._add(example, now)
            self._examples.settle(example.number, log, EXACT if exact else AT_LEAST)
            if self._spec.trees:
                self.gbdt.advance(self._examples, now)
            if exact and example.network_log is not None and (simulated := self._simulated_in(example))[0] >= 0:
                self._reliance.learn(simulated, example.network_log, log)
        if exact:
            self.calibrate(example, issued, log, is_example=example.number != _SKIPPED)
        self._train(now)

    def calibrate(self, example: PendingExample, issued: Distribution, log: float, *, is_example: bool = False) -> None:
        base_logs = issued.logs if example.base_logs is None else example.base_logs
        self._calibration.learn(example.burst_size, base_logs, log)
        if self._neural and example.base_logs is not None:
            self._neural.learn(example.burst_size, base_logs, issued.logs, log, example=is_example)

    def on_drift(self) -> None:
        """Note that the errors have drifted."""
        self.gbdt.on_drift(self._examples)

    def recalibrate(self) -> None:
        for calibration in (self._calibration, self._neural.calibration) if self._neural else (self._calibration,):
            calibration.hasten()

    def rewind(self, time: float) -> None:
        self._schedule.next_time = min(self._schedule.next_time, time + self._spec.step_seconds)

    def discard(self, example: PendingExample) -> None:
        """Note that no outcome will come, if none has."""
        self._examples.drop(example.number)

    def _add(self, example: PendingExample, time: float) -> None:
        example.number = self._examples.add(example.row, time)
        for network in self._networks:
            network.observe(example.row)

    def _train(self, now: float) -> None:
        schedule = self._schedule
        schedule.updates += 1
        if schedule.updates >= schedule.next_update or (now >= schedule.next_time and schedule.updates % 2 == 0):
            speedup = 2 ** (len(STEP_DOUBLINGS) - bisect(STEP_DOUBLINGS, schedule.updates))
            schedule.next_update = schedule.updates + self._spec.step_interval // speedup
            schedule.next_time = now + self._spec.step_seconds / speedup
            if self._examples.settled >= FIRST_STEP:
                for network in self._networks:
                    network.step(self._examples, now)


def _member_columns(names: Sequence[str], members: tuple[str, ...]) -> Columns:
    """A member that is off keeps its columns, so shapes stay alike. Their version tells the models of a switch."""
    return tuple(name if name.split(".")[1] in members else f"{name}@off" for name in names)


@cache
def _derived_columns(target: Target) -> Columns:
    """The inputs that a target derives from earlier targets, versioned like features by their values on the probe."""
    spec, rows = TARGET_SPECS[target], probe_rows()
    samples = np.empty((len(rows), len(spec.derived)))
    earlier = np.linspace((5, 6), 9, len(LEVELS)).T
    for out, features in zip(samples, rows, strict=True):
        derive(spec.derivation, features, earlier, out)
    return versioned(spec.derived, samples)
