"""Values that no real job has: placeholders such as Slurm's NO_VAL, and times that count from 1970.

They are kept from the models, so that one such record does not spoil other jobs' forecasts.
"""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from erelong_protocol.records import Job
from predictors.targets import MEMORY, Target

MAX_CPUS = 2**25
MAX_SECONDS = 2 * 366 * 86400
MAX_BYTES_PER_CPU = 2**44


def plausible(job: Job) -> Job:
    """The job, with each such value in its request unknown."""
    unknown: dict[str, Any] = {}
    if (job.cpus or 0) > MAX_CPUS:
        unknown["cpus"] = None
    if (job.gpus or 0) > MAX_CPUS:
        unknown["gpus"] = None
    if (job.nodes or 0) > MAX_CPUS:
        unknown["nodes"] = None
    if (job.time_limit_seconds or 0) > MAX_SECONDS:
        unknown["time_limit_seconds"] = None
    if job.memory_requested_bytes and not is_plausible(MEMORY, job.memory_requested_bytes, job):
        unknown["memory_requested_bytes"] = None
    return replace(job, **unknown) if unknown else job


def is_plausible(target: Target, value: float, job: Job) -> bool:
    if target is MEMORY:
        return value <= MAX_BYTES_PER_CPU * max(job.cpus or 1, job.nodes or 1)
    return value <= MAX_SECONDS
