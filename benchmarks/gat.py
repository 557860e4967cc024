"""Graph attention alone, under the protocol of its paper, beside the mean of the user's last two waits.

python -m benchmarks.gat TRACE.swf
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import erelong
from erelong_protocol.settings import Settings
from predictors.features.scopes import scopes_of
from predictors.members.base import ModelInput
from predictors.members.last2 import LastTwo
from predictors.members.neural import devices, loop, weights
from predictors.members.neural.gat.graph import CLASSES, GRAPH, NODES, Graphs, inputs_of
from predictors.members.neural.gat.network import GatNetwork
from predictors.members.neural.gat.training import logits_of
from predictors.members.neural.gat.view import QueueView
from predictors.state.arrays import Indices
from predictors.targets import WAIT, WAIT_CLASS_EDGES

EPOCHS, STEPS, BATCH, RATE = 9, 200, 128, 0.001

DEPARTURES = f"""\
Unlike the paper:
- a graph has at most {NODES} jobs, and totals for the cluster, the job's queue and its user stand in for the rest;
- only the new job's node has the totals, the hour and the weekday;
- every node has a self-loop, blocks are residual, and the new job has a dense layer of its own that joins the pools;
- an epoch is a sample of {STEPS * BATCH:,} graphs, within which the learning rate rises to {RATE} and falls."""


def snapshots(trace: Path) -> tuple[Graphs, Indices]:
    """The graphs at submit of the jobs that ran, in order, with none of the engine's features; and last-2's classes."""
    events = erelong.read_events([trace], erelong.ReadOptions(), print)
    view, last2 = QueueView(), LastTwo(Settings(), LastTwo.State())
    graphs, baseline, waits = np.zeros(events.jobs, GRAPH), np.zeros(events.jobs), np.full(events.jobs, np.nan)
    waiting: dict[str, tuple[int, ModelInput]] = {}
    for event in events:
        if (job := event.job) is None:
            continue
        key, now, inputs = job.key, float(event.time), None
        if event.kind == "submitted" and job.state == "pending":
            row, inputs = view.arrivals, ModelInput(job, scopes_of(job), None, {}, now)
            waiting[key] = row, inputs
            graphs[row] = view.graph_around(job, inputs.scopes, None, now)[0][0]
            baseline[row] = predictions[WAIT].value if (predictions := last2.predict(inputs, (WAIT,))) else 0
        elif event.kind in ("held", "eligible"):
            continue
        elif event.kind == "started" and key in waiting:
            row, inputs = waiting[key]
            waits[row] = now - inputs.now
            last2.learn(inputs, WAIT, waits[row], None)
        elif (found := waiting.pop(key, None)) and not job.results.get("allocated_cpus"):
            waits[found[0]] = np.nan  # it has a run time, but was cancelled before it got any CPUs
        view.observe(key, job, now, inputs.scopes if inputs else None)
    graphs["wait_class"] = np.digitize(waits, WAIT_CLASS_EDGES)
    ran = ~np.isnan(waits)
    return graphs[ran], np.digitize(baseline[ran], WAIT_CLASS_EDGES)


def mean_recall(picked: Indices, graphs: Graphs) -> float:
    actual = graphs["wait_class"]
    return float(np.mean([(picked[actual == k] == k).mean() for k in np.unique(actual)]))


def score(network: GatNetwork, graphs: Graphs) -> float:
    parts = np.array_split(graphs, len(graphs) // BATCH + 1)
    return mean_recall(torch.cat([logits_of(network, inputs_of(part)) for part in parts]).argmax(1).numpy(), graphs)


def fit(training: Graphs, validation: Graphs, seed: int = 0) -> GatNetwork:
    """The network after the epoch that did best on `validation`."""
    network = GatNetwork(seed)
    classes = torch.from_numpy(training["wait_class"].astype(np.int64))
    counts = classes.bincount(minlength=CLASSES).clamp(min=1)

    def loss(batch: loop.Batch) -> Tensor:
        logits = network(*map(torch.from_numpy, inputs_of(training[batch["rows"].numpy()])))
        return cross_entropy(logits, classes[batch["rows"]], counts.min() / counts)

    best, kept = -1.0, weights.export(network)
    for epoch in range(EPOCHS):
        plan = loop.Plan(steps=STEPS, batch=BATCH, rate=RATE, seed=seed * EPOCHS + epoch)
        loop.train(network, loss, {"rows": np.arange(len(training))}, plan)
        recall = score(network, validation)
        print(f"  epoch {epoch + 1}: {recall:.3f} on the validation part", flush=True)
        if recall > best:
            best, kept = recall, weights.export(network)
    weights.load(network, kept)
    return network


def main(trace: Path) -> None:
    devices.use_one_thread()
    graphs, baseline = snapshots(trace)
    trained, tested = len(graphs) * 8 // 10, len(graphs) - len(graphs) // 10
    print(f"{trace.name}: {len(graphs):,} jobs that ran, split 80/10/10 in order of submission\n{DEPARTURES}")
    network, test = fit(graphs[:trained], graphs[trained:tested]), graphs[tested:]
    print(f"Mean recall of the five wait classes, on the last {len(test):,} jobs")
    print(f"  graph attention {score(network, test):.3f}\n  last-2          {mean_recall(baseline[tested:], test):.3f}")
    print(f"{time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
