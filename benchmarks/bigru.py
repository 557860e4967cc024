"""The BiGRU: each encoder's speed, and what fine-tuning is worth after the demo's change of behaviour.

python -m benchmarks.bigru [--device auto] [--only speed|recovery] [--seeds 3]
"""

from __future__ import annotations

import argparse
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import ClassVar, get_args
from unittest.mock import patch

import numpy as np
import torch

from erelong import ReadOptions, read_events
from erelong.simulation import sacct
from erelong.simulation.workload import Workload, simulate
from erelong_protocol.families import family_of
from erelong_protocol.records import Event, Release
from erelong_protocol.settings import Encoder, Settings
from predictors.engine.engine import Engine
from predictors.members.base import ModelInput, Prediction
from predictors.members.neural import devices, loop, weights
from predictors.members.neural.bigru import member, training
from predictors.members.neural.bigru.member import BiGru
from predictors.members.neural.bigru.network import BiGruNetwork
from predictors.members.neural.bigru.serving import LEVELS, CompiledBiGru
from predictors.state.arrays import Arrays, Floats
from predictors.targets import RUNTIME, Target

JOBS = 5000
PARTS = 4
STEPS = 60
MEASURES = ("log error", "pinball", "p90 covers")
_LEVELS = np.array(LEVELS)
_SETTINGS = Settings(members=("last2", "bigru"))


def _events(workload: Workload) -> list[Event]:
    with TemporaryDirectory() as folder:
        log = Path(folder, "simulated.psv")
        log.write_text(sacct.history(workload.jobs))
        return list(read_events([log], ReadOptions(), print))


def _examples() -> Arrays:
    engine = Engine("default", _SETTINGS)
    for event in _events(simulate(2000, cluster="default")):
        engine.apply(event)
    [request] = (request.arrays for request in engine.take_training_requests() if request.model == "bigru")
    return {name: request[name].astype(np.float32) for name in training.EXAMPLES}


def speed(device: torch.device) -> None:
    examples = _examples()
    devices.use_one_thread()
    print(f"Training on {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'one CPU thread'}")
    for kind in get_args(Encoder):
        network = BiGruNetwork(kind)
        weights.initialise(network, 0)
        loop.train(network, network.loss, examples, loop.Plan(steps=3, batch=training.BATCH), device)
        began = time.perf_counter()
        read = loop.train(network, network.loss, examples, loop.Plan(steps=STEPS, batch=training.BATCH), device)
        rate = read / (time.perf_counter() - began)

        compiled, latencies = CompiledBiGru(kind, weights.export(network)), []
        for window, context in zip(examples["windows"][:500], examples["contexts"], strict=False):
            began = time.perf_counter()
            compiled.quantiles(window, context)
            latencies.append(1000 * (time.perf_counter() - began))
        median, p99 = np.percentile(latencies, (50, 99))
        print(f"{kind:12} {rate:8,.0f} windows a second; a forecast on the CPU takes {median:.3f} ms (p99 {p99:.3f})")


class _Watched(BiGru):
    """A BiGRU that records, for each runtime prediction, its log error, its pinball loss, and whether its p90 held."""

    scores: ClassVar[list[tuple[float, float, float, float]]] = []

    def learn(self, inputs: ModelInput, target: Target, actual: float, prediction: Prediction | None) -> None:
        super().learn(inputs, target, actual, prediction)
        if target is RUNTIME and prediction and prediction.memo is not None:
            errors = target.log(actual) - np.insert(prediction.memo, 1, target.log(prediction.value))
            pinball = np.maximum(_LEVELS * errors, (_LEVELS - 1) * errors).mean()
            self.scores.append((inputs.job.submit_time or 0, abs(errors[1]), pinball, errors[2] <= 1e-3))


def _scores(engine: Engine, events: Iterable[Event], since: float, *, frozen: bool) -> Floats:
    """The mean of each of `MEASURES`, for each of `PARTS` parts of the jobs submitted since a time."""
    _Watched.scores.clear()
    for event in events:
        engine.apply(event)
        for request in engine.take_training_requests() if frozen else ():
            if request.model == "bigru":  # an external trainer's finding that the current weights are better
                keep = Release(model=request.model, cut=request.round)
                engine.apply(Event(cluster=engine.cluster, kind="release", time=event.time, release=keep))
    scores = np.array(sorted(score for score in _Watched.scores if score[0] > since))
    return np.array([part[:, 1:].mean(axis=0) for part in np.array_split(scores, PARTS)]).T


def recovery(seeds: int) -> None:
    runs: dict[str, list[Floats]] = {"fine-tuned": [], "frozen": []}
    best = []
    for seed in range(seeds):
        workload, engine = simulate(JOBS, seed, "default"), Engine("default", _SETTINGS)
        events = _events(workload)
        after = [event for event in events if event.time > workload.change_time]
        for event in events[: -len(after)]:
            engine.apply(event)
        runs["frozen"].append(_scores(Engine.restore(engine.snapshot()), after, workload.change_time, frozen=True))
        runs["fine-tuned"].append(_scores(engine, after, workload.change_time, frozen=False))
        best.append(_hindsight(workload))
    print(f"The BiGRU's runtimes, in each of {PARTS} equal parts of the jobs after the change, over {seeds} seeds")
    for index, measure in enumerate(MEASURES):
        for title, parts in runs.items():
            print(f"{measure:12}{title:12}", *(f"{value:.3f}" for value in np.mean(parts, axis=0)[index]))
    print(f"Each family's own median after the change, known in hindsight, has a log error of {fmean(best):.3f}")


def _hindsight(workload: Workload) -> float:
    families = defaultdict(list)
    for job in workload.jobs:
        if (job.submit_time or 0) > workload.change_time:
            families[family_of(job)].append(RUNTIME.log(job.runtime_seconds or 0))
    return float(np.concatenate([np.abs(np.array(logs) - np.median(logs)) for logs in families.values()]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bigru", description=__doc__)
    parser.add_argument("--device", default="auto", help="where the speed of training is measured")
    parser.add_argument("--only", choices=("speed", "recovery"))
    parser.add_argument("--seeds", type=int, default=3, help="how many simulated clusters recovery is averaged over")
    args = parser.parse_args()
    try:
        device = devices.choose(args.device)
    except ValueError as error:
        parser.exit(1, f"Nothing was measured: {error}.\n")
    if args.only != "recovery":
        speed(device)
    if args.only != "speed":
        with patch.object(member, "BiGru", _Watched):
            recovery(args.seeds)


if __name__ == "__main__":
    main()
