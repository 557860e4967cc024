"""Like jobs as one group, which is one row of the simulation."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from erelong_protocol.facts import QueueRow
from erelong_protocol.lru import LruDict
from erelong_protocol.records import Job
from predictors.scheduler.inventory import Inventory, Pool, claimant_of, throttle
from predictors.scheduler.layout import MAX_DEPENDENCIES, MEDIAN_LEVEL, RUNTIME_LEVELS, SCALE_PER_SPREAD
from predictors.scheduler.siblings import Running, Siblings
from predictors.targets import RUNTIME

Stage = Literal["held", "waiting", "running"]
Runtimes = tuple[float, ...]
"""A job's log runtimes at `RUNTIME_LEVELS`."""
Kind = tuple[str | int | float | None, ...]

DEFAULT_RUNTIME = 3600
"""What is assumed of a job with no limit, on a cluster where nothing has finished yet."""

_LOGITS = np.log(RUNTIME_LEVELS / (1 - RUNTIME_LEVELS)).tolist()
_SIBLING_SCALE, _PRIOR_SIBLINGS = 0.12, 0.7


def runtimes_around(log: float, scale: float) -> Runtimes:
    """For a job that has no forecast."""
    return tuple([log + scale * logit for logit in _LOGITS])


class Group(Struct):
    """Jobs that ask for the same, and came together. `job` is the first, and `cpus` what each holds or is expected to.

    `members` gives each job's key a rising number. `kind` is what they have in common, and the latest group of a kind
    is `joinable`. `row_id` names their row of the scheduler's queue, and `priority` stands in where that has none. A
    `mixed` group is of jobs that are only roughly alike, and has no row. The `runtimes` of one that is `informed` are
    `runtimes_after` its array's tasks so far. The other fields are those of `layout.JOB`.
    """

    job: Job
    stage: Stage
    cpus: int
    family: str
    since: float
    queued: float
    moved_at: float
    runtimes: Runtimes
    kind: Kind = ()
    joinable: bool = False
    row_id: str | None = None
    priority: float = 0.0
    mixed: bool = False
    informed: bool = False
    members: LruDict[str, int] = field(default_factory=LruDict)

    @property
    def expected(self) -> float:
        return max(math.exp(self.runtimes[MEDIAN_LEVEL]) - RUNTIME.floor, 1.0)

    def add(self, keys: Iterable[str]) -> None:
        members = self.members
        for number, key in enumerate(keys, members[next(reversed(members))] + 1 if members else 0):
            members[key] = number

    def position(self, key: str) -> int:
        """How many members are ahead of one. Any that left from the middle are taken to have been spread evenly."""
        numbers = self.members.values()
        first, last = next(iter(numbers)), next(reversed(numbers))
        return round((self.members[key] - first) * (len(numbers) - 1) / max(last - first, 1))

    def mix(self, row: QueueRow, *, coarsely: bool) -> None:
        """Give up what sets this group apart, so that others may join it. A start that is special is then unknown."""
        job, running = self.job, self.stage == "running"
        if not running and (ready_at(self, row) > self.since or dependencies_of(self, row)):
            self.stage = "held"
        self.job = replace(job, array_id=None, array_limit=None, depends_on=(), not_before=None)
        self.row_id, self.priority, self.mixed = None, float(row.priority or self.priority), True
        began = running and int(self.since // (6 * 3600 if coarsely else 1800))
        finer = () if coarsely else (job.user, job.time_limit_seconds, round(math.log(self.expected)))
        self.kind = self.stage, job.partition, self.cpus, job.gpus, int(began), *finer


def runtimes_after(siblings: Siblings, running: Running, waiting: int, forecast: Runtimes) -> Runtimes:
    """For an array's other tasks: the first `forecast`, moved to their mean, and narrowed as far as that is known."""
    weight, median = siblings.weight(running, _PRIOR_SIBLINGS), forecast[MEDIAN_LEVEL]
    mean, error = siblings.mean_seconds(running, waiting, RUNTIME.value(median), _PRIOR_SIBLINGS)
    seen = runtimes_around(RUNTIME.log(mean), math.hypot(weight * _SIBLING_SCALE, SCALE_PER_SPREAD * error))
    return tuple(other + (1 - weight) * (own - median) for own, other in zip(forecast, seen, strict=True))


def pools_of(group: Group, row: QueueRow, inventory: Inventory) -> tuple[tuple[Pool, ...], int]:
    """The pools that a group draws on, and how many of the first have their sizes inferred."""
    pools, inferred = inventory.pools(claimant_of(group.job, inventory.demand(group.job, group.cpus, row)))
    return pools + throttle(group.job, row), inferred


def ready_at(group: Group, row: QueueRow) -> float:
    """The earliest time at which a group may start. It is infinite for a hold of which no end is known."""
    job = group.job
    if row.blocked:
        return math.inf
    if group.row_id:
        return row.not_before or 0.0
    has_end = job.depends_on or job.array_limit or (job.not_before or 0) > group.since
    return job.not_before or 0.0 if group.stage != "held" or has_end else math.inf


def dependencies_of(group: Group, row: QueueRow) -> tuple[str, ...]:
    """The ids of the jobs and arrays that must end first. The scheduler's queue lists only those that have yet to."""
    return (row.depends_on if group.row_id else group.job.depends_on)[-MAX_DEPENDENCIES:]
