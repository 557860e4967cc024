"""A small mixture density network, which takes a step on replayed examples every few events.

From Bishop, "Mixture density networks". Its components are centred on anchors such as the family's last outcome, the
time limit or the trees' median. So it can copy a repeated job exactly, put weight on a crash or a time-out, and say
how sure it is. It keeps learning between the trees' refits.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from functools import cache

import numpy as np
from msgspec import Struct
from threadpoolctl import threadpool_limits

from predictors.kernel import allocating_routine, kernel, routine
from predictors.layers import linear, relu
from predictors.mlp import Mlp
from predictors.stacking import mixture
from predictors.stacking.mixture import components_of
from predictors.stacking.replay_buffer import AT_LEAST, EXACT, FRESH, MISSING, OPEN, STEPS, ReplayBuffer, Row
from predictors.stacking.specs import Component
from predictors.state.arrays import Floats, Indices
from predictors.state.columns import Columns, match_columns, name_of
from predictors.state.fingerprint import Fingerprint, plan_restore
from predictors.targets import Target

HIDDEN = (64, 32)
GAINS = (0.2, 2.0)
"""The variance that each hidden layer starts with. The first is low, so a constant input adds little noise."""
BATCH = 64
LEARNING_RATE = 0.002
WEIGHT_DECAY = 0.4
DROPOUT = 0.1
AVERAGING = 0.02
"""Forecasts come from a running average of the weights, which moves this far at each step."""
FRESH_SHARE = 0.15
"""The share of each batch that is drawn from the latest outcomes. The rest leans towards recent examples."""
OUTLYING = 2.0
"""Inputs with a larger standard score than this fade, where a job is beyond the network's reach."""
MAX_REFIT_STEPS = 2000
"""How many steps a network takes at most when it has to be fitted from scratch at a restore."""

_f = np.float32
# The legacy generator's stream is frozen, so a new NumPy does not change what an engine learns.
_DROPOUT_MASK = (np.random.RandomState(0).random_sample(2**14) > DROPOUT).astype(_f) / _f(1 - DROPOUT)
_COUNT, _MEAN, _VARIANCE, _SCALE = range(4)

Network = tuple[Floats, Floats, Floats, Floats, Indices, Floats, float]
"""What forecasts are made with: the inputs' moments, three layers, the components' anchors and priors, and a reach."""


@cache
def _use_one_thread() -> None:
    """These matrix products are so small that further threads would only spin, on a machine that others share."""
    threadpool_limits(1, user_api="blas")


class MdnState(Struct):
    """`moments` standardise the inputs. `parameters` are the `Mlp`'s, and `average` is its weights' running average."""

    fingerprint: Fingerprint
    steps: int
    moments: Floats
    parameters: Floats
    average: Floats


class Mdn:
    """The network of one target. It reads the start of a row, up to `inputs`.

    The `optional` inputs start with no weight, and leave the random draws for the others as they would be. `edges` are
    the values, in the target's unit, for which the probability of staying below is published. `reach` is as in
    `TargetSpec`.
    """

    def __init__(
        self,
        name: str,
        target: Target,
        inputs: Columns,
        components: Sequence[Component],
        edges: Sequence[float],
        reach: float = math.inf,
        optional: Sequence[str] = (),
        seed: int = 0,
    ) -> None:
        names = [*map(name_of, inputs)]
        self.steps = 0
        self._name, self._floor = name, float(target.floor)
        self._edges = np.array([*map(target.log, edges)], float)
        self._anchors = np.array([names.index(component.anchor) for component in components])
        self._priors = np.array([component[1:] for component in components], _f)
        checksum = zlib.crc32(" ".join(component.anchor for component in components).encode() + self._priors.tobytes())
        self._fingerprint = Fingerprint(inputs, (f"mixture@{checksum:08x}",), HIDDEN, (target.floor, STEPS))
        self._moments = np.zeros((4, len(inputs)), _f)
        self._mlp = Mlp((len(inputs), *HIDDEN, 3 * len(components)), _f)
        self._average = np.zeros_like(self._mlp.weights)
        first, second, last = self._mlp.split(self._average)
        self.arrays: Network = self._moments, first, second, last, self._anchors, self._priors, reach
        random = np.random.RandomState(seed)
        usual = np.array([name not in optional for name in names])
        self._usual = int(usual.sum())
        self._draws = np.where(usual, usual.cumsum() - 1, (~usual).cumsum() - 1)
        # The last layer stays at zero, so an untrained network gives the components as they are specified.
        drawn = np.flatnonzero(usual), np.arange(HIDDEN[0])
        for gain, layer, rows in zip(GAINS, self._mlp.layers, drawn, strict=False):
            layer[rows] = random.normal(0, math.sqrt(gain / (len(rows) + 1)), (len(rows), layer.shape[1]))

    @property
    def state(self) -> MdnState:
        return MdnState(self._fingerprint, self.steps, self._moments, self._mlp.parameters, self._average)

    def load(self, state: MdnState, examples: ReplayBuffer, now: float) -> None:
        """Take over a saved state. The `examples` must have the running code's columns."""
        if plan_restore(self._name, state.fingerprint, self._fingerprint, can_copy=True) == "refit":
            self.fit(examples, now, state.steps)
            return
        old, new = state.fingerprint.inputs, self._fingerprint.inputs
        self.steps, self._moments[:] = state.steps, match_columns(state.moments, old, new, 0)
        for own, saved in ((self._mlp.parameters, state.parameters), (self._average[None], state.average[None])):
            first, rest = np.split(saved, [len(old) * HIDDEN[0]], axis=1)
            first = match_columns(first.reshape(len(saved), len(old), -1).swapaxes(1, 2), old, new, 0).swapaxes(1, 2)
            own[:] = np.hstack((first.reshape(len(saved), -1), rest))

    def fit(self, examples: ReplayBuffer, now: float, steps: int) -> None:
        """Train a new network on stored examples, for up to so many steps."""
        capacity = len(examples.states)
        for number in range(max(examples.added - capacity, 0), examples.added):
            self.observe(examples.rows[number % capacity])
        # An input that no example has would keep its random weights, and add noise once it appears.
        self._mlp.layers[0][:-1][self._moments[_COUNT] == 0] = 0
        for _ in range(min(steps, MAX_REFIT_STEPS) if examples.settled else 0):
            self.step(examples, now)

    def components(self, row: Row) -> Floats:
        """The mixture for a job."""
        return _components(self.arrays, row)

    def averaged(self, row: Row, columns: list[int]) -> Row:
        """A copy of a row in which these inputs are at their means, unless they have never had a value."""
        copy = row.copy()
        copy[columns] = np.where(self._moments[_COUNT, columns], self._moments[_MEAN, columns].round(), row[columns])
        return copy

    def observe(self, row: Row) -> None:
        """Let a new example count towards the means and variances by which inputs are standardised."""
        _observe(row, self._moments)

    def step(self, examples: ReplayBuffer, now: float) -> None:
        """Take one step on a random batch."""
        slots, logs, exact = _draw(
            examples.values,
            examples.states,
            examples.fresh,
            examples.added,
            examples.settled,
            now,
            self._floor,
            self.steps,
        )
        if len(slots) < BATCH // 8:
            return
        self.steps += 1
        _use_one_thread()
        activations = self._mlp.forward(
            _inputs(examples.rows, slots, self._moments, self._draws, self._usual, self.steps)
        )
        gradients = mixture.gradients(
            activations[-1], examples.rows, slots, self._anchors, self._priors, self._edges, logs, exact
        )
        self._mlp.backward(activations, gradients)
        self._mlp.adam(self.steps, LEARNING_RATE, beta2=0.99, epsilon=1e-6, weight_decay=WEIGHT_DECAY)
        _update_average(self._average, self._mlp.weights, self.steps)


@kernel
def _observe(row: Row, moments: Floats) -> None:
    for k in range(moments.shape[1]):
        if row[k] != MISSING:
            moments[_COUNT, k] = min(moments[_COUNT, k] + 1, 20_000)
            error = row[k] - moments[_MEAN, k]
            moments[_MEAN, k] += error / moments[_COUNT, k]
            moments[_VARIANCE, k] += (error * (row[k] - moments[_MEAN, k]) - moments[_VARIANCE, k]) / moments[_COUNT, k]
            moments[_SCALE, k] = 1 / max(math.sqrt(moments[_VARIANCE, k]), STEPS / 2)


@routine
def _standardise(row: Row, moments: Floats, out: Floats) -> None:
    """A missing input counts as an average one."""
    means, scales = moments[_MEAN], moments[_SCALE]
    for k in range(len(means)):
        scaled = min(max((_f(row[k]) - means[k]) * scales[k], _f(-5)), _f(5))
        out[k] = scaled * _f(row[k] != MISSING)


@allocating_routine
def mixture_of(network: Network, row: Row) -> Floats:
    moments, first, second, last, anchors, priors, reach = network
    inputs = np.empty(len(first) - 1, _f)
    _standardise(row, moments, inputs)
    distance = _distance(row, moments) if reach < math.inf else 0.0
    for k in range(len(inputs) if distance > reach else 0):
        if math.fabs(inputs[k]) > OUTLYING:
            inputs[k] *= reach / distance
    return components_of(linear(relu(linear(relu(linear(inputs, first)), second)), last), row, anchors, priors)


@routine
def _distance(row: Row, moments: Floats) -> float:
    """The mean square of a row's standard scores, which is about 1 for a usual job."""
    total = 0.0
    for k in range(moments.shape[1]):
        total += ((row[k] - moments[_MEAN, k]) * moments[_SCALE, k]) ** 2 * (row[k] != MISSING)
    return total / int(moments.shape[1])


@kernel
def _components(network: Network, row: Row) -> Floats:
    return mixture_of(network, row)


@routine
def _uniform(step: int, draw: int) -> float:
    """A number in [0, 1) that depends on nothing but its arguments, so there is no generator to save."""
    bits = np.uint64(step * 4096 + draw + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(bits >> np.uint64(11)) / 2**53


@kernel
def _draw(
    values: Floats, states: Indices, fresh: Indices, added: int, settled: int, now: float, floor: float, step: int
) -> tuple[Indices, Floats, Indices]:
    """A batch: the examples' slots, their log outcomes, and whether each is exact or a lower bound."""
    slots, logs, exact, count = np.empty(BATCH, np.int64), np.empty(BATCH), np.empty(BATCH, np.int64), 0
    for draw in range(4 * BATCH):
        u = _uniform(step, 2 * draw)
        if _uniform(step, 2 * draw + 1) < FRESH_SHARE:
            slot = fresh[(settled - 1 - int(min(settled, FRESH) * u**2)) % FRESH]
        else:
            slot = (added - 1 - int(min(added, len(states)) * u**3)) % len(states)
        if states[slot] in (EXACT, AT_LEAST):
            logs[count] = values[slot]
        elif states[slot] == OPEN and values[slot] < now:
            logs[count] = math.log(now - values[slot] + floor)
        else:
            continue
        slots[count], exact[count] = slot, states[slot] == EXACT
        count += 1
        if count == BATCH:
            break
    return slots[:count], logs[:count], exact[:count]


@kernel
def _inputs(rows: Row, slots: Indices, moments: Floats, draws: Indices, usual: int, step: int) -> Floats:
    """A batch of scaled rows, with a few inputs dropped at random."""
    width, starts = len(draws), len(_DROPOUT_MASK) - usual
    batch = np.empty((len(slots), width), _f)
    for example in range(len(slots)):
        out, kept = batch[example], _DROPOUT_MASK[int(_uniform(step, 2048 + example) * starts) :]
        _standardise(rows[slots[example]], moments, out)
        for k in range(width):
            out[k] *= kept[draws[k]]
    return batch


@kernel
def _update_average(average: Floats, weights: Floats, step: int) -> None:
    rate = _f(max(AVERAGING, 4 / (step + 3)))
    for k in range(len(weights)):
        average[k] += rate * (weights[k] - average[k])
