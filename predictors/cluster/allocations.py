"""How many CPUs a job is allocated, which need not be what it asks for."""

from __future__ import annotations

import math
from functools import lru_cache

from msgspec import Struct, field

from erelong_protocol.lru import LruDict
from erelong_protocol.records import Job
from predictors.features.scopes import Scopes
from predictors.plausible import MAX_CPUS

MAX_WIDTH = 2
"""A job that is this many times as wide as its cluster is not believed, until another such job has run."""
MIN_STARTS = 100
"""Until so many jobs have started, a cluster's size is not known."""
MAX_GROUPS = 20_000


class Allocations(Struct):
    """A waiting job is expected to get what the last two like it got: whole nodes or whole cores, at many sites."""

    starts: int = 0
    widest: int | float = 0
    granted: LruDict[str, list[int | float]] = field(default_factory=LruDict)

    def cpus(self, job: Job, scopes: Scopes) -> int:
        """What a job holds, or is expected to."""
        held = job.cpus_allocated if (job.cpus_allocated or 0) <= MAX_CPUS else None
        return math.ceil(min(held or self._usual(job, scopes) or job.cpus or 1, MAX_CPUS))

    def is_credible(self, cpus: int, cluster_cpus: float) -> bool:
        return self.starts < MIN_STARTS or cpus <= MAX_WIDTH * max(cluster_cpus, self.widest)

    def started(self, job: Job, scopes: Scopes) -> None:
        self.starts += 1
        if (cpus := job.cpus_allocated or job.cpus or 1) > MAX_CPUS:
            return
        self.widest = max(self.widest, cpus)
        if job.cpus_allocated and (self.granted or cpus != job.cpus):
            for key in _groups(job.cpus, job.nodes, job.gpus, scopes.partition, scopes.family):
                self.granted.put(key, [*self.granted.get(key, [])[-1:], cpus], MAX_GROUPS)

    def _usual(self, job: Job, scopes: Scopes) -> float | None:
        if not self.granted:
            return None
        own_key, others_key = _groups(job.cpus, job.nodes, job.gpus, scopes.partition, scopes.family)
        own, others = self.granted.get(own_key), self.granted.get(others_key, ())
        return min(own) if own else min(others) if len(others) > 1 else None


@lru_cache(maxsize=4096, typed=True)
def _groups(
    cpus: float | None, nodes: float | None, gpus: float | None, partition: str, family: str
) -> tuple[str, str]:
    """The same request in the same partition: from the job's family, and from anyone."""
    shape = f"{cpus}/{nodes}/{gpus}/{partition}"
    return f"{shape}/{family}", shape
