"""How far to rely on the simulation of the scheduler, beside the network.

A network knows a site's habits, but only for waits like those that it has seen. Arithmetic extrapolates. So the two are
averaged quantile by quantile, with a learned weight, which goes to the simulation as a job leaves the known range.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field

from predictors.distribution import LEVELS, LOGITS, MEDIAN
from predictors.kernel import routine
from predictors.scheduler.features import NEVER
from predictors.scheduler.starts import CAUSES
from predictors.stacking.replay_buffer import MISSING, STEPS
from predictors.state.arrays import Floats
from predictors.targets import WAIT

REGIMES = (
    ("none",),
    ("cpus", "memory", "gpus", "queue"),
    ("cap", "throttle"),
    ("dependency",),
    ("begin_time", "reservation"),
    ("backlog",),
    ("unknown",),
)
"""The simulation is more often right for some causes of a wait than for others."""
WEIGHTS = np.linspace(0, 1, 6)
WINDOW, MEMORY = 400, 1500
"""How many of the latest outcomes give the simulation's range, and about how many choose the weight."""
MIN_SPREAD, UNPROVEN_SPREAD = 0.1, 0.4
"""A spread is at least the first. The second is added, and fades as the simulation gains a record."""
NOVEL_RATIO = 2.0
"""A simulated wait this many times the longest seen lately is wholly new."""
UNTESTED_RATIO = 4.0
"""At this many times any wait in its record, a simulation takes the network's place, however poor that record is."""
TOLERANCE, SMALL_ERROR = 1.25, 0.2
"""A simulation whose error is within this factor of the network's, with so much added to both, is as good as it."""

_REGIME_OF = np.array([next(k for k, causes in enumerate(REGIMES) if cause in causes) for cause in CAUSES])
_PRIOR_ERRORS = 0.8 * LOGITS
_UNPROVEN_SPREADS = UNPROVEN_SPREAD * np.minimum(0.4 + 1.2 * LEVELS, 1)  # what it misses mostly makes a wait longer
_TAILS = np.minimum(LEVELS, 1 - LEVELS)
_CAUTIOUS_LEVELS = np.where(LEVELS > 0.6, 1 - 0.7 * (1 - LEVELS), LEVELS)
_MAX_BATCH = 32
_NEVER = math.floor(NEVER * STEPS)
_LONGEST, _TESTED, _WEIGHT, _SKILL, _USUAL_SPREAD, _COUNT, _ERRORS = range(7)


Simulated = tuple[int, float, float]
"""An index in `CAUSES`, and the median and the spread of the log start over the simulation's runs."""


class Weight(Struct):
    """The weight of a second forecast beside a first. `losses` has the discounted error of each of `WEIGHTS`."""

    losses: Floats
    best: float

    @classmethod
    def starting_at(cls, weight: float) -> Weight:
        return cls(1 + np.abs(WEIGHTS - weight), weight)

    def learn(self, gaps: Floats, misses: Floats) -> None:
        """The second forecast's log medians, and the log outcomes, each less the first's."""
        losses = np.abs(misses - WEIGHTS[:, None] * gaps) + SMALL_ERROR
        self.losses = (1 - len(gaps) / MEMORY) * self.losses + losses.sum(axis=1)
        self.best = WEIGHTS.item(self.losses.argmin())


class Regime(Struct):
    """The simulation's record on one kind of wait.

    `errors` are its latest, in units of its spread, and `medians` what it said then, or less if the outcome was far
    less. `quantiles` and `longest` sum them up. `skill` is 1 unless it does far worse than the network, and `tested`
    is the most that it has said, whatever the outcome. `batch` holds the outcomes that have yet to count.
    """

    errors: Floats = field(default_factory=lambda: np.zeros(0))
    medians: Floats = field(default_factory=lambda: np.zeros(0))
    quantiles: Floats = field(default_factory=_PRIOR_ERRORS.copy)
    longest: float = WAIT.log(0)
    weight: Weight = field(default_factory=lambda: Weight.starting_at(0.6))
    skill: float = 1.0
    tested: float = WAIT.log(0)
    usual_spread: float = MIN_SPREAD
    batch: list[tuple[float, float, float, float]] = []

    def learn(self, median: float, spread: float, network: float, log: float) -> None:
        """`network` is the network's log median, and `log` the outcome."""
        self.batch.append((median, spread, network, log))
        if len(self.batch) > min(len(self.errors) // 8, _MAX_BATCH):
            medians, spreads, networks, logs = np.array(self.batch).T
            self.batch, self.tested = [], max(self.tested, float(medians.max()))
            self.weight.learn(medians + spreads * self.quantiles[MEDIAN] - networks, logs - networks)
            self.skill = min(TOLERANCE * self.weight.losses.item(0) / self.weight.losses.item(-1), 1.0) ** 4
            self._fit_range(np.minimum(medians, logs + math.log(NOVEL_RATIO) / 2), (logs - medians) / spreads)
            self.usual_spread += (float(spreads.sum()) - len(spreads) * self.usual_spread) / len(self.errors)

    def _fit_range(self, medians: Floats, errors: Floats) -> None:
        self.medians, self.errors = np.append(self.medians, medians)[-WINDOW:], np.append(self.errors, errors)[-WINDOW:]
        self.longest, seen, count = float(self.medians.max()), np.sort(self.errors), len(self.errors)
        trust = count * _TAILS / (count * _TAILS + 1.2)  # few errors say little of the tails
        prior = _PRIOR_ERRORS + trust[MEDIAN] * seen[count // 2]
        self.quantiles = np.sort(prior + trust * (seen[(_CAUTIOUS_LEVELS * count).astype(int)] - prior))


class Reliance(Struct, dict=True):
    """`table` sums up each of the `regimes`, for `blend`."""

    regimes: list[Regime] = []

    def __post_init__(self) -> None:
        if len(self.regimes) != len(REGIMES):
            # That a job has room means little until the cluster's size is known, so the network has that case at first.
            has_room = Regime(weight=Weight.starting_at(0.0), skill=0.0)
            self.regimes = [has_room, *(Regime() for _ in REGIMES[1:])]
        self.table = np.array([*map(_summary, self.regimes)])

    def learn(self, simulated: Simulated, network: float, log: float) -> None:
        cause, median, spread = simulated
        regime = self.regimes[index := _REGIME_OF.item(cause)]
        regime.learn(median, spread, network, log)
        if not regime.batch:
            self.table[index] = _summary(regime)

    def is_novel(self, simulated: Simulated) -> bool:
        cause, median, _ = simulated
        return _novelty(median, self.regimes[_REGIME_OF.item(cause)].longest) > 0.5


def _summary(regime: Regime) -> Floats:
    tested = max(regime.tested, regime.longest)
    numbers = regime.longest, tested, regime.weight.best, regime.skill, regime.usual_spread, len(regime.errors)
    return np.concatenate((numbers, regime.quantiles))


@routine
def simulated_of(steps: Sequence[int]) -> Simulated:
    """From a row's first four `SIMULATED` inputs. The cause is -1 where the simulation gives no start."""
    cause, early, median, late = int(steps[0]), int(steps[1]), int(steps[2]), int(steps[3])
    if min(cause, early, median, late) == MISSING or median >= _NEVER:
        return -1, 0.0, 0.0
    return cause // STEPS, median / STEPS, math.hypot((late - early) / STEPS / 2, MIN_SPREAD)


@routine
def _novelty(median: float, longest: float) -> float:
    return min(max((median - longest) / math.log(NOVEL_RATIO), 0.0), 1.0)


@routine
def blend(table: Floats, simulated: Simulated, proven: bool, lowest: float, highest: float, logs: Floats) -> None:
    """Move the network's log quantiles towards the simulation's. One that is `proven` needs no record of its own."""
    cause, median, whole_spread = simulated
    regime = table[_REGIME_OF[cause]]
    novelty, errors = _novelty(median, regime[_LONGEST]), regime[_ERRORS:]
    weight = regime[_WEIGHT] + (1 - regime[_WEIGHT]) * (1.0 if proven else regime[_SKILL]) * novelty
    untested = _novelty(median, regime[_TESTED] + math.log(UNTESTED_RATIO / NOVEL_RATIO))
    # Errors that were large beside a narrow spread must not be multiplied by a far wider one.
    spread = min(whole_spread, 2 * regime[_USUAL_SPREAD])
    unproven = 0.0 if proven else 1 / (1 + regime[_COUNT] / 10)
    # A small bias on shorter waits may be chance, and one that is proven has been corrected for the site's.
    bias = spread * errors[MEDIAN]
    centre = median - novelty * (bias if proven else min(max(bias, -SMALL_ERROR), SMALL_ERROR))
    for k in range(len(logs)):
        afresh = median + (whole_spread + _UNPROVEN_SPREADS[k]) * _PRIOR_ERRORS[k]
        logs[k] += untested * (min(max(afresh, lowest), highest) - logs[k])
        unrecorded = whole_spread - spread + unproven * _UNPROVEN_SPREADS[k]
        own = centre + spread * errors[k] + unrecorded * _PRIOR_ERRORS[k]
        logs[k] += weight * (min(max(own, lowest), highest) - logs[k])
