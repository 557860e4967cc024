"""How far to rely on the simulation of the scheduler, beside the network.

A network knows a site's habits, but only for waits like those that it has seen. Arithmetic extrapolates. So the two are
averaged quantile by quantile, with a learned weight, which goes to the simulation as a job leaves the known range.
"""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct, field

from predictors.distribution import LEVELS, MEDIAN
from predictors.kernel import kernel
from predictors.scheduler.starts import CAUSES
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
TOLERANCE, SMALL_ERROR = 1.25, 0.2
"""A simulation whose error is within this factor of the network's, with so much added to both, is as good as it."""

_REGIME_OF = [next(k for k, causes in enumerate(REGIMES) if cause in causes) for cause in CAUSES]
_PRIOR_ERRORS = 0.8 * np.log(LEVELS / (1 - LEVELS))
_UNPROVEN_SPREADS = UNPROVEN_SPREAD * np.minimum(0.4 + 1.2 * LEVELS, 1)  # what it misses mostly makes a wait longer
_TAILS = np.minimum(LEVELS, 1 - LEVELS)
_CAUTIOUS_LEVELS = np.where(LEVELS > 0.6, 1 - 0.7 * (1 - LEVELS), LEVELS)
_MAX_BATCH = 32


class Simulated(Struct, gc=False):
    """An index in `CAUSES`, and the log start over the simulation's runs."""

    cause: float
    early: float
    median: float
    late: float

    @property
    def spread(self) -> float:
        return math.hypot((self.late - self.early) / 2, MIN_SPREAD)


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
    less. `quantiles` and `longest` sum them up. `skill` is 1 unless it does far worse than the network.
    `batch` holds the outcomes that have yet to count.
    """

    errors: Floats = field(default_factory=lambda: np.zeros(0))
    medians: Floats = field(default_factory=lambda: np.zeros(0))
    quantiles: Floats = field(default_factory=_PRIOR_ERRORS.copy)
    longest: float = WAIT.log(0)
    weight: Weight = field(default_factory=lambda: Weight.starting_at(0.6))
    skill: float = 1.0
    usual_spread: float = MIN_SPREAD
    batch: list[tuple[float, float, float, float]] = []

    def novelty(self, simulated: Simulated) -> float:
        return min(max((simulated.median - self.longest) / math.log(NOVEL_RATIO), 0.0), 1.0)

    def blended(self, simulated: Simulated, network: Floats, bounds: tuple[float, float], *, proven: bool) -> Floats:
        """Log quantiles, from the `network`'s and the simulation's. One that is `proven` needs no record of its own."""
        novelty = self.novelty(simulated)
        weight = self.weight.best + (1 - self.weight.best) * (1.0 if proven else self.skill) * novelty
        if not weight:
            return network
        # Errors that were large beside a narrow spread must not be multiplied by a far wider one.
        spread = min(simulated.spread, 2 * self.usual_spread)
        unproven = simulated.spread - spread, 0.0 if proven else 1 / (1 + len(self.errors) / 10)
        # A small bias on shorter waits may be chance, and one that is proven has been corrected for the site's.
        bias = spread * self.quantiles.item(MEDIAN)
        centre = simulated.median - novelty * (bias if proven else min(max(bias, -SMALL_ERROR), SMALL_ERROR))
        return _blend(network, weight, centre, spread, self.quantiles, unproven, bounds)

    def learn(self, simulated: Simulated, network: float, log: float) -> None:
        """`network` is the network's log median, and `log` the outcome."""
        self.batch.append((simulated.median, simulated.spread, network, log))
        if len(self.batch) > min(len(self.errors) // 8, _MAX_BATCH):
            medians, spreads, networks, logs = np.array(self.batch).T
            self.batch = []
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


class Reliance(Struct):
    regimes: list[Regime] = []

    def __post_init__(self) -> None:
        if len(self.regimes) != len(REGIMES):
            # That a job has room means little until the cluster's size is known, so the network has that case at first.
            has_room = Regime(weight=Weight.starting_at(0.0), skill=0.0)
            self.regimes = [has_room, *(Regime() for _ in REGIMES[1:])]

    def regime(self, simulated: Simulated) -> Regime:
        return self.regimes[_REGIME_OF[round(simulated.cause)]]


@kernel
def _blend(
    network: Floats,
    weight: float,
    centre: float,
    spread: float,
    errors: Floats,
    unproven: tuple[float, float],
    bounds: tuple[float, float],
) -> Floats:
    """`unproven` is a further spread for which there is no record, and the share of `UNPROVEN_SPREAD` to add to it."""
    blend = np.empty(len(network))
    for k in range(len(blend)):
        own = centre + spread * errors[k] + (unproven[0] + unproven[1] * _UNPROVEN_SPREADS[k]) * _PRIOR_ERRORS[k]
        blend[k] = network[k] + weight * (min(max(own, bounds[0]), bounds[1]) - network[k])
    return blend
