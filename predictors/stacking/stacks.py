"""The stacks of all targets, which forecast together."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from erelong_protocol.settings import BASE_MEMBERS
from predictors.distribution import LEVELS, NO_CEILING, Distribution
from predictors.features.extractor import COLUMN
from predictors.kernel import listed
from predictors.members.base import Prediction
from predictors.stacking import inference
from predictors.stacking.calibration import BURST_SIZES, Overrun
from predictors.stacking.inference import StackArrays
from predictors.stacking.replay_buffer import ReplayBuffer
from predictors.stacking.stack import PendingExample, Stack, StackState
from predictors.state.arrays import Floats
from predictors.targets import Target

_WAITING, _BURST = COLUMN["queue.user.waiting_jobs"], COLUMN["queue.user.burst"]
_UNKNOWN = (math.nan,) * len(BASE_MEMBERS)


class Query(Struct, gc=False):
    """What is asked of one target's stack. `best` is the best of the `members`' predictions, or else a guess.

    `ceiling` and `least` are log values to stay between, and `limit` is the time limit of a runtime.
    """

    target: Target
    members: dict[str, float]
    best: float
    ceiling: float = NO_CEILING
    least: float = -math.inf
    limit: float = 0


class Stacks(dict[Target, Stack]):
    def __init__(self, overrun: Overrun) -> None:
        self._overrun = overrun
        self._places: dict[Target, int] = {}
        self._arrays: Sequence[StackArrays] | None = None

    def add(
        self, target: Target, members: tuple[str, ...], state: StackState, examples: ReplayBuffer, now: float
    ) -> Stack:
        self._places[target], self._arrays = len(self), None
        stack = self[target] = Stack(target, members, state, examples, now, self._forget_arrays)
        return stack

    def predict(
        self, features: Floats, queries: Sequence[Query], *given: Floats
    ) -> list[tuple[Distribution, PendingExample]]:
        """The answers without the torch members. `given` are as `derive` takes them. It changes nothing."""
        numbers, starts = [], [0]
        for query in queries:
            numbers.append(self._numbers_of(query, starts[-1]))
            starts.append(starts[-1] + len(self[query.target].columns))
        rows, medians = np.empty(starts[-1], np.int16), np.empty(len(queries))
        logs = np.empty((len(given) + len(queries), len(LEVELS)))
        for k, values in enumerate(given):
            logs[k, : len(values)] = values
        burst_size = math.expm1(max(features.item(_WAITING), features.item(_BURST)))
        burst_group, overruns = bisect(BURST_SIZES, burst_size), self._overrun.seconds
        inference.predict(
            self._listed(), np.array(numbers, float), features, burst_group, overruns, rows, logs, medians
        )
        answers = []
        for k, median in enumerate(medians.tolist()):
            query, example = queries[k], PendingExample(rows[starts[k] : starts[k + 1]], burst_size)
            example.network_log = None if math.isnan(median) else median
            answers.append((Distribution(query.target, logs[len(given) + k], query.ceiling), example))
        return answers

    def with_torch_members(
        self, query: Query, members: dict[str, Prediction], base: Distribution, example: PendingExample
    ) -> Distribution:
        """An answer of `predict` with a second network's components added. It completes the `example`."""
        if (logs := self[query.target].pooled_logs(example, members, query.ceiling)) is None:
            return base
        example.base_logs = base.logs
        numbers = np.array(self._numbers_of(query, 0), float)
        inference.adjust(self._listed(), numbers, self._overrun.seconds, example.row, logs)
        return Distribution(query.target, logs, query.ceiling)

    def _numbers_of(self, query: Query, start: int) -> tuple[float, ...]:
        youth = self[query.target].youth
        if youth and query.members.keys().isdisjoint(BASE_MEMBERS):
            youth = 0
        members = map(query.members.get, BASE_MEMBERS, _UNKNOWN)
        return self._places[query.target], start, youth, query.ceiling, query.least, query.limit, query.best, *members

    def _listed(self) -> Sequence[StackArrays]:
        if self._arrays is None:
            self._arrays = listed(stack.arrays for stack in self.values())
        return self._arrays

    def _forget_arrays(self) -> None:
        self._arrays = None
