"""What is known about a job when it is submitted, as one row of named numbers.

Nearly every feature is a logarithm, and those that are in a target's unit share that target's scale. NaN means
that there is nothing to say, such as the last runtime of a new user; each model handles that its own way.

To add a feature, add a line to `REQUEST`, or a statistic to `HISTORIES`. Saved state needs no migration for that,
nor for removing, moving or rescaling one: see `probe.py`.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from erelong_protocol.facts import Resources
from erelong_protocol.records import FAILED_STATES, Job, Value
from erelong_protocol.texts import hashes_of
from predictors.cluster.allocations import Allocations
from predictors.cluster.queue import NAMES as QUEUE_NAMES
from predictors.cluster.queue import Queue
from predictors.features.attributes import NAMES as ATTRIBUTE_NAMES
from predictors.features.attributes import Attributes
from predictors.features.bounds import NAMES as BOUND_NAMES
from predictors.features.bounds import WaitBounds
from predictors.features.history import BRIEF, STATISTICS, Histories, Request, Statistics, names_of
from predictors.features.input_sizes import InputSizes
from predictors.features.scopes import CLUSTER, FAMILY, Scopes, partition_key
from predictors.features.text_features import ESTIMATES, TextFeatures
from predictors.plausible import MAX_SECONDS
from predictors.scheduler.features import NAMES as SCHEDULER_NAMES
from predictors.scheduler.features import Simulator
from predictors.scheduler.groups import DEFAULT_RUNTIME, Group, Runtimes, Stage, runtimes_around
from predictors.scheduler.workload import Workload
from predictors.state.arrays import Floats, Indices
from predictors.state.table import Table
from predictors.targets import EFFICIENCY, MEMORY, RESPONSE, RUNTIME, WAIT, Target

# Short waits by themselves show how long the scheduler takes to get round to a job that has room.
_PROMPT, _PROMPT_BELOW = Target("prompt_wait_seconds", "prompt_wait", 10), 600
_WAITS = ("last", "second", "median", "fast", "slow", "spread", "low", "high", "age", "newest", "newest_age")
_MEMORY = (*BRIEF, "second", "low", "high", "newest", "scaled")
HISTORIES: Statistics = {
    RUNTIME: {
        **dict.fromkeys(("user", "user_limit", "family_cpus", "exact"), STATISTICS),
        **dict.fromkeys(("twin", "array", "family", "anyone"), BRIEF),
        **dict.fromkeys(("account", "cluster"), ("fast", "slow", "scaled_mean", "failed")),
    },
    WAIT: dict.fromkeys(("cluster", "queue", "size_class", "user", "exact"), _WAITS),
    _PROMPT: dict.fromkeys(("cluster", "queue"), ("last", "median", "fast", "slow")),
    RESPONSE: dict.fromkeys(("user", "exact"), ("last", "median", "slow", "newest")),
    MEMORY: {
        **dict.fromkeys(("user", "family", "family_cpus", "exact"), _MEMORY),
        **dict.fromkeys(("twin", "array", "anyone", "cluster"), ("last", "median", "scaled_mean")),
    },
    EFFICIENCY: dict.fromkeys(("user", "family_cpus", "exact", "cluster"), BRIEF[:-1]),
}
QUEUE_BITS = 6

# Features of a job's request and of the time. Hours and days are UTC: a site's zone only shifts them, which the models
# learn. Every target's models read these.
REQUEST: dict[str, Callable[[Job, float], float]] = {
    "limit": lambda job, now: RUNTIME.log(job.time_limit_seconds or math.nan),
    "cpus": lambda job, now: math.log1p(job.cpus or math.nan),
    "gpus": lambda job, now: math.log1p(job.gpus or 0),
    "nodes": lambda job, now: math.log1p(job.nodes or math.nan),
    "memory": lambda job, now: MEMORY.log(job.memory_requested_bytes or math.nan),
    "area": lambda job, now: math.log1p((job.time_limit_seconds or math.nan) * (job.cpus or math.nan)),
    "attempt": lambda job, now: math.log1p(job.attempt),
    "in_array": lambda job, now: job.array_id is not None,
    "odd_limit": lambda job, now: _oddness(job.time_limit_seconds),
    "hour": lambda job, now: _hour(now),
    "hour_sine": lambda job, now: math.sin(_hour(now) * math.tau / 24),
    "hour_cosine": lambda job, now: math.cos(_hour(now) * math.tau / 24),
    "weekday": lambda job, now: _weekday(now),
    "weekend": lambda job, now: _weekday(now) >= 5,
}

_BLOCKS: list[Sequence[str]] = [
    [f"request.{name}" for name in (*REQUEST, *(f"queue_bit{bit}" for bit in range(QUEUE_BITS)))],
    ATTRIBUTE_NAMES,
    QUEUE_NAMES,
    SCHEDULER_NAMES,
    BOUND_NAMES,
    names_of(HISTORIES),
]
NAMES = tuple(name for block in _BLOCKS for name in block)
COLUMN = {name: column for column, name in enumerate(NAMES)}
_REQUEST, _ATTRIBUTES, _QUEUE, _SCHEDULER, _BOUNDS, _HISTORIES = starmap(
    slice, pairwise(accumulate(map(len, _BLOCKS), initial=0))
)
_USUAL_RUNTIME = [COLUMN[f"runtime.{name}"] for name in ("exact.median", "user.median", "cluster.slow")]
# A new deck or input has no twin, so what is expected of it stands in for a twin's outcome, which the models can copy.
_TWINS = {target: COLUMN[f"{target.short}.twin.last"] for target in ESTIMATES}

_UNKNOWN = (math.nan,) * len(HISTORIES)
_BLANK = np.full(len(NAMES), math.nan)
_EXACT = Scopes._fields.index("exact")
_USUAL_SCALE, _DEFAULT_LOG = 0.3, RUNTIME.log(DEFAULT_RUNTIME)


class Ahead(NamedTuple):
    """So many like jobs, with these log quantiles of their runtime."""

    jobs: int = 0
    runtimes: Runtimes | None = None


ALONE = Ahead()


class Features(Struct, dict=True):
    """The facts that features are read from. `histories` has a table for each target."""

    attributes: Attributes = field(default_factory=Attributes)
    allocations: Allocations = field(default_factory=Allocations)
    texts: TextFeatures = field(default_factory=TextFeatures)
    input_sizes: InputSizes = field(default_factory=InputSizes)
    queue: Queue = field(default_factory=Queue)
    workload: Workload = field(default_factory=Workload)
    bounds: WaitBounds = field(default_factory=WaitBounds)
    histories: dict[str, Table] = {}

    def __post_init__(self) -> None:
        self._histories, self._simulator = Histories(HISTORIES, self.histories), Simulator(self.workload)
        self.histories = {target.name: table for target, table in self._histories.tables.items()}

    @property
    def families(self) -> int:
        """How many families have a runtime history."""
        return len(self._histories.tables[RUNTIME].rows_of_kind(FAMILY))

    def describe(self, job: Job, scopes: Scopes, now: float, key: str | None = None, ahead: Ahead = ALONE) -> Floats:
        """The features, as in `NAMES`, of a job that waits under `key`, or arrives with like ones `ahead` of it."""
        out = _BLANK.copy()
        out[_REQUEST] = [*[feature(job, now) for feature in REQUEST.values()], *_queue_bits(scopes.queue)]
        self._histories.describe(scopes, now, _requests(job), out[_HISTORIES])
        self.bounds.describe(job, now, out[_BOUNDS])
        if job.attributes:
            self.attributes.describe(self._attributes_of(job), out[_ATTRIBUTES])
            self.attributes.fill(found := self.texts.describe(job), out[_ATTRIBUTES])
            for target, column in _TWINS.items():
                if math.isnan(out[column]):
                    out[column] = found.get(ESTIMATES[target]) or self.input_sizes.estimate(job, scopes.family, target)
        usual = next(filter(math.isfinite, map(out.item, _USUAL_RUNTIME)), _DEFAULT_LOG)
        cpus = self.allocations.cpus(job, scopes)
        sizes = self.queue.describe(scopes, cpus, _expected(job, RUNTIME.value(usual)), now, out[_QUEUE], ahead.jobs)
        if key and (group := self.workload.group_of(key)):
            self._simulator.describe(key, group, now, sizes, out[_SCHEDULER])
        else:
            runtimes = ahead.runtimes or runtimes_around(usual, _USUAL_SCALE)
            group = Group(job, "waiting", cpus, scopes.family, now, now, now, runtimes)
            self._simulator.describe_newcomer(group, ahead.jobs, now, sizes, out[_SCHEDULER])
        return out.astype(np.float32)

    def enter(
        self, key: str, job: Job, scopes: Scopes, stage: Stage, runtimes: Runtimes, since: float, now: float
    ) -> None:
        """Count an open job. One too wide to believe takes no room."""
        cpus = self.allocations.cpus(job, scopes)
        if not (cpus <= self.allocations.widest or self.allocations.is_credible(cpus, self.queue.size)):
            cpus = 1
        group = Group(job, stage, cpus, scopes.family, since, since, max(since, now), runtimes)
        if stage != "held":
            self.queue.enter(key, scopes, cpus, _expected(job, group.expected), since, now, stage == "running")
        self.workload.enter(key, group, now)

    def enter_behind(self, jobs: Iterable[tuple[str, str]], other: str) -> int:
        """Count jobs, by key and id, with the like `other`, until the scheduler tells one apart. Returns how many."""
        keys = self.workload.join(jobs, other)
        self.queue.totals.add_like(keys, other)
        return len(keys)

    def leave(self, key: str, now: float, *, is_last: bool = True) -> None:
        """A job that is about to enter again is not `is_last`."""
        self.queue.leave(key, now)
        self.workload.leave(key, now, is_last=is_last)

    def set_capacity(self, partition: str | None, cpus: float | None) -> None:
        self.queue.set_capacity(_scope_of(partition), cpus)
        self.workload.set_cpus(partition or None, self.queue.capacities.get(_scope_of(partition)))

    def set_resources(self, resources: Resources | None, time: float) -> None:
        self.workload.set_resources(resources, time)
        self.queue.set_found(
            {_scope_of(name): float(cpus) for name, cpus in self.workload.inventory.usable_cpus().items()}
        )

    def submit(self, job: Job, scopes: Scopes, now: float) -> None:
        if job.attributes:
            names = sorted(job.attributes)
            if any(hashes_of(job)):
                self.texts.keep(job)
                names = [*self.texts.describe(job), *self.texts.fingerprint(job), *names]
            self.attributes.admit(names, now)
        self.queue.activity.submitted(scopes.keys, now)

    def learn(self, job: Job, scopes: Scopes, outcomes: dict[Target, float], now: float, failed: bool) -> None:
        if (wait := outcomes.get(WAIT)) is not None:
            self.bounds.learn(scopes.keys.item(_EXACT), job, wait, now)
        known = outcomes | {_PROMPT: wait} if wait is not None and wait < _PROMPT_BELOW else outcomes
        ending = now, now if job.submit_time is None else float(job.submit_time), failed
        self._histories.learn(scopes, _requests(job), np.array([*map(known.get, HISTORIES, _UNKNOWN)], float), ending)
        for target, actual in outcomes.items() if job.attributes else ():
            if target is RUNTIME:
                self.attributes.learn(self._attributes_of(job), RUNTIME.log(actual))
            if not failed:
                self.texts.learn(job, target, actual)
                if target in ESTIMATES:
                    self.input_sizes.learn(job, scopes.family, target, actual)

    def learn_older(self, job: Job, scopes: Scopes, target: Target, actual: float, time: float) -> bool:
        """Take in an outcome of older history, where nothing newer is known. Returns whether its family took it."""
        ending = time, time if job.submit_time is None else float(job.submit_time), job.state in FAILED_STATES
        return self._histories.learn_older(target, scopes, _requests(job), actual, ending)

    def forget(self, target: Target, keys: Indices) -> None:
        self._histories.forget(target, keys)

    def rewind(self, time: float) -> None:
        self.queue.rewind(time)
        self.workload.rewind(float(time))
        self.attributes.rewind(time)
        self.bounds.rewind(time)
        self._histories.rewind(time)

    def rescale(self, target: Target, old_floor: float) -> None:
        """Convert what was saved when a target had another floor."""
        self._histories.rescale(target, old_floor)
        if target is RUNTIME:
            self.attributes.rescale(old_floor)
        self.texts.laws.get(target.name, {}).clear()  # a kind's next six jobs bring its power law back

    def _attributes_of(self, job: Job) -> dict[str, Value]:
        return job.attributes and job.attributes | self.texts.fingerprint(job)


def _scope_of(partition: str | None) -> str:
    return partition_key(partition) if partition else CLUSTER


def _expected(job: Job, runtime: float) -> int:
    return int(min(runtime, job.time_limit_seconds or MAX_SECONDS)) + 1


def _requests(job: Job) -> tuple[Request, ...]:
    return _requests_of(job.time_limit_seconds, job.memory_requested_bytes, job.cpus)


@lru_cache(maxsize=4096)
def _requests_of(limit: float | None, memory: float | None, cpus: float | None) -> tuple[Request, ...]:
    given = {RUNTIME: (float(limit or 0), False), MEMORY: (float(memory or cpus or 0), not memory)}
    return tuple(given.get(target, (0.0, False)) for target in HISTORIES)


@lru_cache(maxsize=256)
def _queue_bits(queue: str) -> tuple[float, ...]:
    """A few bits that tell one partition and QOS from another, with no list of them to keep."""
    checksum = zlib.crc32(queue.encode())
    return tuple(checksum >> bit & 1 for bit in range(QUEUE_BITS))


def _oddness(limit: float | None) -> float:
    """A limit such as 47 minutes was worked out; one such as 4 hours was not."""
    return (limit % 3600 > 0) + (limit % 600 > 0) if limit else math.nan


def _hour(now: float) -> float:
    return now % 86400 / 3600


def _weekday(now: float) -> float:
    return (now / 86400 + 3) % 7
