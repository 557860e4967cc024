"""Graph attention over the queue snapshot, for waits."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from msgspec import Struct, field

from erelong_protocol.records import Job
from erelong_protocol.settings import Settings
from predictors.features.extractor import COLUMN
from predictors.members.base import ModelInput, Prediction
from predictors.members.neural.gat.examples import Examples, ExamplesState
from predictors.members.neural.gat.graph import ENGINE_FEATURES, FEATURES, RUNNING, WAITING, Graphs
from predictors.members.neural.gat.serving import CompiledGat, fingerprint
from predictors.members.neural.gat.view import Node, QueueView, QueueViewState
from predictors.state.arrays import Arrays, Floats
from predictors.targets import WAIT, WAIT_CLASS_EDGES, Target
from predictors.training.policy import RefitPolicy
from predictors.training.scheduler import RefitScheduler, RefitState

POLICY = RefitPolicy(first=500, min_gap=500, max_gap=1500, gap_divisor=2, delay=400, drift_gap=500)
"""The delay counts all waits, and the rest only those that became examples."""

_TYPICAL_RATE = 0.03
_GOLDEN = (math.sqrt(5) - 1) / 2
_COLUMNS = np.array([COLUMN[name] for name in ENGINE_FEATURES])
_LOG_EDGES = [WAIT.log(edge) for edge in (0, *WAIT_CLASS_EDGES, 10 * WAIT_CLASS_EDGES[-1])]


class GraphAttention:
    """Reads the jobs around a new one as a star graph, and predicts the probabilities of the five wait classes.

    Those are a prediction's `memo`, and their median is its value. It predicts nothing until its first fit.
    From Kishimoto and Nakamura, "An efficient approach based on graph neural networks for predicting wait time in
    job schedulers".
    """

    class State(Struct):
        """`typical` has a running mean of the log waits in each class, and `log_edges` the classes' bounds."""

        view: QueueViewState | None = None
        waits: int = 0
        log_edges: list[float] = []
        typical: list[float] = []
        examples: ExamplesState | None = None
        model: RefitState = field(default_factory=RefitState)

    def __init__(self, settings: Settings, state: State) -> None:
        self._view, self._waits, self._examples = QueueView(state.view), state.waits, Examples(state.examples)
        middles = [(low + high) / 2 for low, high in pairwise(_LOG_EDGES)]
        self._typical = (
            state.typical if np.array_equal(np.round(state.log_edges, 6), np.round(_LOG_EDGES, 6)) else middles
        )
        self._network: CompiledGat | None = None
        self.refit = RefitScheduler("gat", POLICY, fingerprint(), self._install)
        if self.refit.load(state.model):
            self.refit.fit_now(self._examples.training_set(), self._examples.count)

    @property
    def state(self) -> State:
        return self.State(
            self._view.state, self._waits, _LOG_EDGES, self._typical, self._examples.state, self.refit.state
        )

    def predict(self, inputs: ModelInput, targets: tuple[Target, ...]) -> dict[Target, Prediction]:
        if self._network is None or WAIT not in targets:
            return {}
        graph = inputs.cache[GraphAttention] = self._graph(inputs, inputs.now)[0]
        probabilities, _ = self._network.predict(graph)
        return {WAIT: Prediction(_median(probabilities, self._typical), probabilities)}

    def attended(self, inputs: ModelInput) -> list[tuple[str, float]]:
        """The waiting and running jobs that a job attends to now, by their share of its attention, largest first.

        The rest of its attention goes to finished jobs and to itself. It changes nothing.
        """
        if self._network is None:
            return []
        graph, nodes = self._graph(inputs, max(inputs.now, self._view.now))
        shares = zip(nodes, self._network.predict(graph)[1].tolist(), strict=True)
        return _ranked((node.job_id, share) for node, share in shares if node.status in (WAITING, RUNNING))

    def importance(self) -> dict[str, float]:
        """How much shuffling each feature raised the log loss on held-out examples, largest first."""
        if self._network is None:
            return {}
        return dict(_ranked(zip(FEATURES, self._network.weights["importance"].tolist(), strict=True)))

    def observe(self, key: str, job: Job, now: float, inputs: ModelInput | None) -> None:
        self._examples.drop(key)
        cached = inputs.cache.pop(GraphAttention, None) if inputs else None
        if job.state == "pending" and inputs and self._is_sampled(inputs, now):
            self._examples.open(key, self._graph(inputs, now)[0] if cached is None else cached)
        self._view.observe(key, job, now, inputs.scopes if inputs else None)
        if self.refit.pending:
            self.refit.advance(self._waits, now)
        elif self.refit.is_due(self._examples.count):
            self.refit.begin(self._examples.training_set(), self._examples.count, clock=self._waits)

    def learn(self, inputs: ModelInput, target: Target, actual: float, prediction: Prediction | None) -> None:
        if target is WAIT:
            self._waits += 1
            index = bisect_right(WAIT_CLASS_EDGES, actual)
            if self._examples.close(inputs.job.key, index):
                self._typical[index] += _TYPICAL_RATE * (min(WAIT.log(actual), _LOG_EDGES[-1]) - self._typical[index])

    def on_drift(self, target: Target) -> None:
        if target is WAIT:
            self.refit.on_drift(self._examples.count)

    def _is_sampled(self, inputs: ModelInput, now: float) -> bool:
        """Thin a burst to about three times the root of its size. That ignores outcomes, so it adds no bias."""
        probability = 1.5 / math.sqrt(self._view.burst_size(inputs.scopes, now) + 1)
        return self._view.arrivals * _GOLDEN % 1 < probability and self._examples.has_room

    def _graph(self, inputs: ModelInput, now: float) -> tuple[Graphs, list[Node]]:
        features = None if inputs.features is None else inputs.features[_COLUMNS]
        return self._view.graph_around(inputs.job, inputs.scopes, features, now)

    def _install(self, weights: Arrays) -> Arrays:
        self._network = CompiledGat(weights)
        return self._network.weights


def _ranked(shares: Iterable[tuple[str, float]]) -> list[tuple[str, float]]:
    return sorted(shares, key=lambda item: -item[1])


def _median(probabilities: Floats, typical: list[float]) -> float:
    """On the log scale, half of each class is spread evenly on either side of its `typical` wait."""
    left = 0.5
    for index, probability in enumerate(probabilities.tolist()):
        if probability >= left:
            side = 2 * left / probability - 1
            return WAIT.value(typical[index] + abs(side) * (_LOG_EDGES[index + (side > 0)] - typical[index]))
        left -= probability
    raise ValueError(f"{probabilities} do not add up to 1")
