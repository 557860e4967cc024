"""From features and members' opinions to a distribution, for one target.

1. The blender's trees give a median. Until their first fit, the member with the best discounted error does.
2. The network spreads the chances around that centre and the recipe's other anchors.
3. Conformal levels widen the upper quantiles for as long as they miss too often.
"""

from __future__ import annotations

import math
from bisect import bisect
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from predictors.distribution import LEVELS, MEDIAN, Distribution
from predictors.features import COLUMN, NAMES
from predictors.kernel import kernel
from predictors.members.base import Opinion
from predictors.plain import Floats, Indices, Plain
from predictors.settings import BASE_MEMBERS
from predictors.stack.blender import Blender
from predictors.stack.calibration import CROWDS, Conformal
from predictors.stack.examples import AT_LEAST, EXACT, MISSING, Examples, Row, to_steps
from predictors.stack.groups import groups_of
from predictors.stack.network import Network
from predictors.stack.recipes import RECIPES
from predictors.targets import WAIT_CLASS_EDGES, Target

FIRST_STEP = 8
"""How many outcomes the network waits for."""
TRUSTED_AFTER = 60
"""Over this many of the network's steps, the median passes from the best member to the network."""
AGES = (3000, 12_000, 80_000)
"""A young network has most to learn. The gap between its steps doubles at each of these counts, up to the recipe's."""
SPAN = 24.0
"""The widest that a distribution can be, on the log scale."""

_WAITING, _BURST = COLUMN["queue.user.waiting_jobs"], COLUMN["queue.user.burst"]
_LAST_INPUTS = ("best_member", "trees", "centre", "floor")
_BEST, _TREES, _CENTRE, _FLOOR = range(-len(_LAST_INPUTS), 0)
_CLASS_ODDS = tuple(f"member.gat.over_{edge}" for edge in WAIT_CLASS_EDGES)
_PULLED = 1 - np.abs(2 * LEVELS - 1) ** 4  # the far tails stay where they are
_UNDECIDED, _SKIPPED = -1, -2


@dataclass(slots=True)
class Ticket:
    """What a stack needs back when a job's outcome comes. `crowd` is how many jobs its user had queued."""

    row: Row
    crowd: float
    example: int = _UNDECIDED


class Stack:
    def __init__(self, target: Target, members: tuple[str, ...]) -> None:
        self._target, self._recipe = target, RECIPES[target]
        features = [name for name in NAMES if name.startswith(self._recipe.features)]
        self._columns = np.array([COLUMN[name] for name in features])
        heard = [name for name in self._recipe.neural if name in members]
        self._members = (*BASE_MEMBERS, *heard)
        neural = [*(f"member.{name}" for name in heard), *(_CLASS_ODDS if "gat" in heard else ())]
        self.inputs = (
            *features,
            *self._recipe.derived,
            *(f"member.{name}" for name in BASE_MEMBERS),
            *neural,
            *_LAST_INPUTS,
        )
        self.blender = Blender(target.name, self.inputs.index("trees"))
        self._lowest = target.log(0)
        self._examples = Examples(len(self.inputs))
        edges = [target.log(edge) for edge in self._recipe.edges]
        self._network = Network(self.inputs, self._recipe.components, edges, optional=neural)
        self._conformal = [Conformal() for _ in range(len(CROWDS) + 1)]
        self._credit = self._step_by = 0.0
        self._happenings = self._next_step = 0

    @property
    def is_trained(self) -> bool:
        return self._network.steps >= TRUSTED_AFTER

    def predict(
        self, features: Floats, members: dict[str, Opinion], best: float, earlier: list[Floats], ceiling: float
    ) -> tuple[Distribution, Ticket]:
        """`best` is the best member's opinion, and `ceiling` a log value to stay under. It changes nothing."""
        target, recipe = self._target, self._recipe
        values = [members[name].value if name in members else math.nan for name in self._members]
        opinions = np.array((*values, best), float)
        derived, row = np.empty(len(recipe.derived)), np.empty(len(self.inputs), np.int16)
        if recipe.derive:
            recipe.derive(derived, features, *earlier)
        crowd = _encode(features, self._columns, derived, opinions, float(target.floor), recipe.trees, row)
        if "gat" in self._members:
            row[_BEST - len(_CLASS_ODDS) : _BEST] = _odds(members.get("gat"))
        if (blended := self.blender.predict(row)) is not None:
            _centre_on(row, blended)
        levels = self._conformal[bisect(CROWDS, crowd)].levels
        highest = min(ceiling, self._lowest + SPAN)
        logs = self._network.quantiles(row, levels, self._lowest, highest)
        if members and not self.is_trained:
            pull = (1 - self._network.steps / TRUSTED_AFTER) * (target.log(best) - logs[MEDIAN])
            logs = np.clip(logs + pull * _PULLED, self._lowest, highest)
            logs.sort()
        return Distribution(target, logs, ceiling), Ticket(row, crowd)

    def influences(self, ticket: Ticket) -> dict[str, float]:
        """How far each group of inputs moves the log median, against their averages. It changes nothing."""
        if not self.is_trained:
            return {}
        median = self._median(ticket.row.copy())
        groups = groups_of(self.inputs).items()
        return {group: median - self._median(self._network.averaged(ticket.row, columns)) for group, columns in groups}

    def _median(self, row: Row) -> float:
        row[_CENTRE] = row[_BEST]
        if (blended := self.blender.predict(row)) is not None:
            _centre_on(row, blended)
        return float(self._network.quantiles(row, LEVELS, self._lowest, self._lowest + SPAN)[MEDIAN])

    def begin(self, ticket: Ticket, time: float, now: float) -> None:
        """Note that the job's clock for this target started at `time`."""
        # A thousand jobs in one burst teach little more than fifty, and would crowd out months of others.
        self._credit += (1 + ticket.crowd / 8) ** -0.75
        ticket.example = _SKIPPED
        if self._credit >= 1:
            self._credit -= 1
            self._add(ticket, time)
        self._train(now)

    def learn(self, ticket: Ticket, issued: Distribution, actual: float, now: float, *, exact: bool = True) -> None:
        """Take in an outcome, or with `exact` false a lower bound on it."""
        if ticket.example == _UNDECIDED:
            self.begin(ticket, now, now)
        log = self._target.log(actual)
        if ticket.example != _SKIPPED:
            if not self._examples.holds(ticket.example):
                self._add(ticket, now)
            self._examples.settle(ticket.example, log, EXACT if exact else AT_LEAST)
            if self._recipe.trees:
                self.blender.advance(self._examples, now)
        if exact:
            self._conformal[bisect(CROWDS, ticket.crowd)].learn(issued.logs, log)
        self._train(now)

    def hurry(self) -> None:
        """Note that the errors have drifted."""
        self.blender.hurry(self._examples)

    def discard(self, ticket: Ticket) -> None:
        """Note that no outcome will come, if none has."""
        self._examples.drop(ticket.example)

    def _add(self, ticket: Ticket, time: float) -> None:
        ticket.example = self._examples.add(ticket.row, time)
        self._network.observe(ticket.row)

    def _train(self, now: float) -> None:
        self._happenings += 1
        if self._happenings >= self._next_step or (now >= self._step_by and self._happenings % 2 == 0):
            haste = 2 ** (len(AGES) - bisect(AGES, self._happenings))
            self._next_step = self._happenings + self._recipe.pace // haste
            self._step_by = now + self._recipe.patience / haste
            if self._examples.settled >= FIRST_STEP:
                self._network.step(self._examples, now, float(self._target.floor))

    def snapshot(self) -> Plain:
        return {
            "inputs": list(self.inputs),
            "blender": self.blender.snapshot(),
            "examples": self._examples.snapshot(),
            "network": self._network.snapshot(),
            "conformal": [conformal.snapshot() for conformal in self._conformal],
            "credit": self._credit,
            "happenings": self._happenings,
            "next_step": [self._next_step, self._step_by],
        }

    def restore(self, data: Plain) -> None:
        if tuple(data["inputs"]) != self.inputs:
            raise ValueError(f"its models for {self._target.name} read other inputs than this version's")
        self.blender.restore(data["blender"])
        self._examples.restore(data["examples"])
        self._network.restore(data["network"])
        for conformal, saved in zip(self._conformal, data["conformal"], strict=True):
            conformal.restore(saved)
        self._credit, self._happenings = data["credit"], data["happenings"]
        self._next_step, self._step_by = data["next_step"]


def _odds(opinion: Opinion | None) -> list[int]:
    """The log odds of waiting past each class edge, from an opinion whose memo holds the classes' chances."""
    if opinion is None or opinion.memo is None:
        return [MISSING] * len(_CLASS_ODDS)
    below = accumulate(opinion.memo[: len(_CLASS_ODDS)].tolist())
    return [to_steps(math.log((1.002 - chance) / (chance + 0.002))) for chance in below]


@kernel
def _encode(
    features: Floats, columns: Indices, derived: Floats, opinions: Floats, floor: float, trees: bool, row: Row
) -> float:
    """Fill in a job's row as if there were no trees yet, and return the size of its crowd."""
    for k in range(len(columns)):
        row[k] = to_steps(float(features[columns[k]]))
    for k in range(len(derived)):
        row[len(columns) + k] = to_steps(derived[k])
    row[_BEST] = to_steps(math.log(opinions[-1] + floor))
    for k in range(len(opinions) - 1):
        row[len(columns) + len(derived) + k] = to_steps(math.log(opinions[k] + floor))
    row[_TREES], row[_FLOOR] = MISSING, to_steps(math.log(floor))
    row[_CENTRE] = row[len(columns)] if len(derived) and not trees else row[_BEST]
    return math.expm1(max(features[_WAITING], features[_BURST]))


@kernel
def _centre_on(row: Row, blended: float) -> None:
    """Put the centre midway between the trees, which know more, and the best member, which learns sooner."""
    row[_TREES] = to_steps(blended)
    row[_CENTRE] = (row[_TREES] + row[_BEST]) // 2
