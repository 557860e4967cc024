"""Loading what an engine loads on first use, so that no live event has to wait for it."""

from __future__ import annotations

from importlib import import_module

import numpy as np
from msgspec.structs import replace

from erelong_protocol.facts import NodeGroup, Resources
from erelong_protocol.records import Event, Job, Kind
from erelong_protocol.settings import MEMBER_NAMES, Settings, has_torch
from predictors.engine.engine import Engine
from predictors.engine.sharing import UNSHARED
from predictors.members.neural.bigru import serving as bigru
from predictors.members.neural.gat import serving as gat
from predictors.members.neural.script import layout as script
from predictors.stacking.trees import Trees
from predictors.state.arrays import Arrays

_JOBS = 70
"""Enough for every network to be trusted."""
_TASKS = UNSHARED + 20
_ONE_CPU = Resources(nodes=(NodeGroup(count=1, cpus=1),))


def warm_up(settings: Settings) -> None:
    """Take throwaway models through some jobs, which makes Numba load or compile its kernels. It fits nothing."""
    if "bigru" in settings.members and settings.encoder != "bigru":
        import_module("predictors.members.neural.bigru.network")
    engine = Engine("warm-up", replace(settings, encoder="bigru"))
    for model, refit in engine.refits.items():
        refit.install(_blank(model))

    def apply(kind: Kind, job: Job, time: float) -> None:
        engine.apply(Event(cluster=job.cluster, time=time, kind=kind, job=job))

    for number in range(_JOBS):
        now, wait, runtime = 100_000.0 * number, 100.0 * (number % 5), 60.0 * (1 + number % 7)
        job = Job(job_id=str(number), cluster="warm-up", user=f"u{number % 3}", cpus=1, time_limit_seconds=3600)
        apply("submitted", job := replace(job, name="a", submit_time=now, attributes={"mesh": "fine"}), now)
        apply("started", job := replace(job, state="running", start_time=now + wait), now + wait)
        end = now + wait + runtime
        apply("ended", replace(job, state="completed", end_time=end, runtime_seconds=runtime), end)
    # One job fills the cluster and an array waits, so that there are shared predictions, remaining times and a cause.
    job = replace(job.request(), job_id="first", submit_time=end)
    apply("started", replace(job, state="running", start_time=end), end)
    engine.apply(Event(cluster=job.cluster, time=end, kind="resources", resources=_ONE_CPU))
    for task in range(_TASKS):
        apply("submitted", replace(job, job_id=f"array_{task}", array_id="array"), end)
    apply("withdrawn", replace(job, job_id="array_0"), end + 1)
    engine.open_jobs()
    engine.outlook(job.request())
    engine.explain("array_1")
    engine.array("array")
    engine.trends()
    engine.snapshot()


def _blank(model: str) -> Arrays:
    """Weights of the right shapes, all zero."""
    if model.startswith("trees."):
        return Trees.none()._replace(roots=np.array([~0]), leaves=np.zeros(1))._asdict()
    shapes = {"bigru": bigru.shapes(), "gat": gat.shapes(), "script": script.SHAPES}[model]
    return {name: np.zeros(shape) for name, shape in shapes.items()}


if __name__ == "__main__":
    warm_up(Settings(members=MEMBER_NAMES))
    if has_torch():
        import_module("predictors.members.neural.gru").warm_up()
