"""Changes of known time, size and group, put into a real trace's jobs."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from erelong_protocol.records import Job
from predictors.targets import RUNTIME, WAIT


class Change(NamedTuple):
    """`alter` gives a job as it would have been. The change is to one partition if `local`, and else to all."""

    name: str
    target: str
    local: bool
    alter: Callable[[Job, random.Random], Job]


def _run(job: Job, factor: float) -> Job:
    """No job runs on past its limit for this."""
    if job.start_time is None or job.end_time is None:
        return job
    ran = job.end_time - job.start_time
    runtime = round(min(ran * factor, max(job.time_limit_seconds or ran * factor, ran)))
    return replace(job, end_time=job.start_time + runtime, runtime_seconds=runtime)


def _delayed(job: Job, factor: float, seconds: float) -> Job:
    if job.submit_time is None or job.start_time is None or job.end_time is None:
        return job
    delay = round((job.start_time - job.submit_time) * (factor - 1) + seconds)
    return replace(job, start_time=job.start_time + delay, end_time=job.end_time + delay)


CHANGES = (
    Change("runtimes double", RUNTIME.name, False, lambda job, _: _run(job, 2)),
    Change("runtimes halve", RUNTIME.name, False, lambda job, _: _run(job, 0.5)),
    Change("a partition's double", RUNTIME.name, True, lambda job, _: _run(job, 2)),
    Change("a partition's halve", RUNTIME.name, True, lambda job, _: _run(job, 0.5)),
    Change("a wider spread", RUNTIME.name, False, lambda job, rng: _run(job, rng.lognormvariate(0, 1))),
    # Each wait trebles, and grows by an hour on average.
    Change("lost capacity", WAIT.name, False, lambda job, rng: _delayed(job, 3, rng.expovariate(1 / 3600))),
    # One partition's priority is lowered.
    Change("a changed policy", WAIT.name, True, lambda job, rng: _delayed(job, 5, rng.expovariate(1 / 3600))),
)
