"""The open jobs and the scheduler's facts, kept as the simulation reads them."""

from __future__ import annotations

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from erelong_protocol.facts import QueueRow, Resources
from erelong_protocol.lru import LruDict
from predictors.scheduler import peaks
from predictors.scheduler.groups import Group, Runtimes, dependencies_of, runtimes_after
from predictors.scheduler.inventory import ARRAY, NO_ROW, Inventory, hardware_key
from predictors.scheduler.layout import CPUS, JOB, MEDIAN_LEVEL, Records
from predictors.scheduler.rows import MAX_KEPT_POOLS, JobRows, RowWriter
from predictors.scheduler.runtimes import first_end
from predictors.scheduler.siblings import Siblings
from predictors.state.arrays import Floats
from predictors.state.table import Table, key_of
from predictors.targets import RUNTIME

FACT_SECONDS = 3600
"""A fact that nobody has confirmed for this long is dropped."""
JOIN_SECONDS = 120
"""A job joins like ones if the last of them came or left no longer ago than this. An array's tasks always do."""
FEW_RUNNING = 256
"""Up to this many running jobs have a row each."""
MAX_ROWS = 1500
"""Beyond this many rows, single jobs are mixed with others of their size. Beyond twice as many, all are."""
SMALL_CHANGE = 0.05
"""A row is not written again for a smaller change of its log runtimes."""
MAX_QUEUE_ROWS, MAX_USERS = 250_000, 10_000

_shape_of = attrgetter(
    "user", "account", "partition", "qos", "time_limit_seconds", "memory_requested_bytes", "nodes", "gpus", "gpu_type",
    "array_id", "not_before",
)  # fmt: skip


class Workload(Struct, dict=True):
    """`groups` are by number, oldest first.

    `queue_rows` has the scheduler's rows, each with when it was sent, and `priorities` each user's latest. `cpus` has
    the sizes that a site has stated.
    """

    resources: Resources | None = None
    resources_at: float = 0.0
    cpus: dict[str, float] = {}
    queue_rows: LruDict[str, tuple[QueueRow, float]] = field(default_factory=LruDict)
    priorities: LruDict[str, float] = field(default_factory=LruDict)
    groups: dict[str, Group] = {}
    next_number: int = 0
    pools: Table = field(default_factory=lambda: Table(peaks.WIDTH))

    def __post_init__(self) -> None:
        self.pools.check_width(peaks.WIDTH)
        self.version = 0
        """It rises with every change."""
        self._numbers: dict[str, str] = {}
        self._latest = {group.kind: number for number, group in self.groups.items() if group.joinable}
        self._keys: dict[str, tuple[str, ...]] = {}
        self._arrays: defaultdict[str, set[str]] = defaultdict(set)
        for number, group in self.groups.items():
            for key in group.members:
                self._index(key, number)
        self.inventory = Inventory(self.resources)
        self._rebuild()

    def group_of(self, key: str) -> Group | None:
        return self.groups[self._numbers[key]] if key in self._numbers else None

    def index_of(self, key: str) -> int:
        """A waiting or held job's row in `waiting`."""
        return self.waiting.indices[self._numbers[key]]

    def row_of(self, group: Group) -> QueueRow:
        return self.queue_rows[group.row_id][0] if group.row_id else NO_ROW

    def own_row(self, job_id: str, group: Group) -> QueueRow:
        """A job's row, also where the queue is too long for the job to have a group of its own."""
        return self.queue_rows[job_id][0] if job_id in self.queue_rows else self.row_of(group)

    def is_open(self, job_id: str) -> bool:
        return job_id in self._keys or job_id in self._arrays

    def first_end(self, pool: str, now: float) -> float | None:
        """When the first running job that draws on a pool is expected to end."""
        end = first_end(self.running.cells, self.pools.find(key_of(pool)), now)
        return round(end) if end < math.inf else None

    def sample_waiting(self, count: int, phase: float) -> list[str]:
        """The keys of up to `count` jobs that are spread evenly over those that wait. `phase` is from 0 to 1."""
        numbers = list(self.waiting.indices)
        ends = list(accumulate(len(self.groups[number].members) for number in numbers))
        count, keys = min(count, ends[-1] if ends else 0), []
        for k in range(count):
            index = bisect(ends, place := int((k + phase) * ends[-1] / count))
            members = self.groups[numbers[index]].members
            keys.append(next(islice(reversed(members), ends[index] - 1 - place, None)))
        return keys

    def enter(self, key: str, group: Group, now: float) -> None:
        """Put a job where `group` says, in place of wherever it was. The group has no members yet."""
        if (before := self.group_of(key)) and group.stage == "running" and before.stage != "running":
            group.queued = before.queued if before.stage == "waiting" else group.since
            group.runtimes = before.runtimes if before.job.array_id else group.runtimes
        if before:
            self.leave(key, now, is_last=False)
        number = self._add(key, self._completed(group))
        if group.stage == "running":
            peaks.take(
                self.pools.cells, self.running.cells, self.running.indices[number], now, group.since - group.queued
            )
        elif after := dependencies_of(group, self.row_of(group)):
            self._set_apart(after)

    def join(self, jobs: Iterable[tuple[str, str]], other: str) -> list[str]:
        """Put jobs that are in no group, by key and id, behind the `other`. Returns the keys of those that could."""
        group = self.groups.get(number := self._numbers.get(other, ""))
        if not (group and group.joinable) or group.row_id not in (None, group.job.array_id):
            return []
        keys = []
        for key, job_id in jobs:
            if job_id in self.queue_rows:
                break
            self._numbers[key], self._keys[job_id] = number, (*self._keys.get(job_id, ()), key)
            keys.append(key)
        group.add(keys)
        self._recount(number)
        return keys

    def leave(self, key: str, now: float, *, is_last: bool = True) -> None:
        if (group := self.group_of(key)) is None:
            return
        if group.stage == "running":
            peaks.give_back(self.pools.cells, self.running.cells, self.running.indices[self._numbers[key]], now)
        group.moved_at = now
        self._remove(key)
        if (array_id := group.job.array_id) and array_id not in self._arrays and is_last:
            self.pools.evict_first(key_of(ARRAY + array_id))

    def review_array(self, array_id: str, user: str | None, forecast: Runtimes, siblings: Siblings, now: float) -> None:
        """Move the runtimes of a user's array from their `forecast`, by its tasks that have ended or are overdue."""
        numbers = sorted(self._arrays.get(array_id, ()))
        groups = {number: group for number in numbers if (group := self.groups[number]).job.user == user}
        running = [(len(one.members), now - one.since) for one in groups.values() if one.stage == "running"]
        if not siblings.ended and all(RUNTIME.log(max(age, 0)) <= forecast[MEDIAN_LEVEL] for _, age in running):
            return
        waiting = sum(len(one.members) for one in groups.values() if one.stage != "running")
        runtimes = runtimes_after(siblings, running, waiting, forecast)
        for number, group in groups.items():
            if not group.informed or math.dist(group.runtimes, runtimes) > SMALL_CHANGE:
                group.runtimes, group.informed = runtimes, True
                self._rewrite(number)

    def with_newcomer(self, group: Group) -> tuple[Any, int, int]:
        """The waiting rows as they would be with one more job, its row among them, and its position in that."""
        number = self._joinable(self._completed(group))
        if number is None:
            cells = self.waiting.spare
            self._writer.write(group, self.row_of(group), cells, len(cells) - 1, self.pools, claim=False)
            return cells, len(cells) - 1, 0
        return self.waiting.cells, self.waiting.indices[number], len(self.groups[number].members)

    def with_groups(self, groups: Sequence[tuple[Group, int]]) -> tuple[Records, Floats]:
        """Copies of the waiting rows and of the pools, with a last row for each of these groups of so many jobs."""
        cells = np.concatenate((self.waiting.cells, np.zeros(len(groups), JOB)), dtype=JOB)
        pools = self.pools.copy() if groups else self.pools
        for index, (group, count) in enumerate(groups, len(self.waiting.cells)):
            self._writer.write(group, self.row_of(self._completed(group)), cells, index, pools, claim=True)
            cells["count"][index] = count
        return cells, pools.cells

    def rows_of(self, keys: Iterable[str]) -> tuple[list[int], list[int]]:
        """The rows that these jobs are in, among the waiting and among the running."""
        found: tuple[list[int], list[int]] = [], []
        for number in dict.fromkeys(map(self._numbers.__getitem__, keys)):
            group = self.groups[number]
            found[group.stage == "running"].append(self._rows(group).indices[number])
        return found

    def keys_of(self, job_id: str) -> list[str]:
        """The keys of the open jobs with this id, or in the array with it."""
        return list(self._keys.get(job_id, ())) or [
            key for number in sorted(self._arrays.get(job_id, ())) for key in self.groups[number].members
        ]

    def set_resources(self, resources: Resources | None, time: float) -> None:
        self.resources_at = time
        if resources != self.resources:
            self.resources, self.inventory = resources, Inventory(resources)
            self._state_sizes()
            self._rebuild(claim=True)

    def set_cpus(self, partition: str | None, cpus: float | None) -> None:
        """State the usable CPUs of a partition or the cluster, in place of what the nodes add up to."""
        self.cpus.pop(key := hardware_key(CPUS, partition), None)
        self.cpus |= {} if cpus is None else {key: float(cpus)}
        self._state_sizes()

    def set_rows(self, rows: Sequence[QueueRow], time: float) -> None:
        for row in rows:
            before = self.queue_rows.pop(row.job_id, None)
            if not row.gone and len(self.queue_rows) < MAX_QUEUE_ROWS:
                self.queue_rows[row.job_id] = row, time
            if not before or before[0] != row:
                self._follow_row(row.job_id, before[0] if before else NO_ROW, time)

    def has_stale_resources(self, now: float) -> bool:
        return self.resources is not None and self.resources_at < now - FACT_SECONDS

    def drop_stale_rows(self, now: float) -> None:
        while self.queue_rows and next(iter(self.queue_rows.values()))[1] < now - FACT_SECONDS:
            job_id, (row, _) = self.queue_rows.popitem(last=False)
            self._follow_row(job_id, row, now)

    def rewind(self, time: float) -> None:
        self.pools.limit(peaks.TIME_COLUMNS, time)
        self.resources_at = min(self.resources_at, time)
        self.queue_rows = LruDict((job_id, (row, min(at, time))) for job_id, (row, at) in self.queue_rows.items())
        self.version += 1

    def _completed(self, group: Group) -> Group:
        """Fill in what follows from the facts."""
        job = group.job
        group.row_id = self._row_id(job.job_id, job.array_id)
        if self.priorities:
            group.priority = self.priorities.get(job.user or "", next(reversed(self.priorities.values())))
        group.kind = group.stage, group.row_id, group.family, group.cpus, *_shape_of(job), *job.depends_on
        return group

    def _row_id(self, job_id: str, array_id: str | None) -> str | None:
        return job_id if job_id in self.queue_rows else array_id if array_id in self.queue_rows else None

    def _rows(self, group: Group) -> JobRows:
        return self.running if group.stage == "running" else self.waiting

    def _joinable(self, group: Group) -> str | None:
        """The number of the group that a newcomer joins. Where rows are short, it is first made less particular."""
        running, count = group.stage == "running", len(self._rows(group))
        if (number := self._latest.get(group.kind)) is not None and not (running and count < FEW_RUNNING):
            other = self.groups[number]
            gap = group.since - (other.since if running else other.moved_at)
            if gap <= JOIN_SECONDS or (group.job.array_id and not running):
                return number
        if count < MAX_ROWS * (2 if group.job.array_id and not running else 1):
            return None
        group.mix(self.row_of(group), coarsely=count >= 2 * MAX_ROWS)
        return self._latest.get(group.kind)

    def _add(self, key: str, group: Group, *, alone: bool = False) -> str:
        if alone or (number := self._joinable(group)) is None:
            number, self.next_number = str(self.next_number), self.next_number + 1
            self.groups[number] = group
            group.joinable = not alone
            if group.joinable:
                if before := self._latest.get(group.kind):
                    self.groups[before].joinable = False
                self._latest[group.kind] = number
            group.add((key,))
            self._write(number)
        else:
            joined = self.groups[number]
            joined.add((key,))
            joined.moved_at = max(joined.moved_at, group.moved_at)
            self._recount(number)
        self._index(key, number)
        return number

    def _index(self, key: str, number: str) -> None:
        self._numbers[key], job_id = number, _id_of(key)
        self._keys[job_id] = *self._keys.get(job_id, ()), key
        if array_id := self.groups[number].job.array_id:
            self._arrays[array_id].add(number)

    def _remove(self, key: str) -> None:
        group = self.groups[number := self._numbers.pop(key)]
        del group.members[key]
        if len(keys := self._keys.pop(job_id := _id_of(key))) > 1:
            self._keys[job_id] = tuple(other for other in keys if other != key)
        if group.members:
            self._recount(number)
            if group.row_id == job_id:
                group.row_id = self._row_id("", group.job.array_id)
                self._rewrite(number)
            return
        self._rows(group).remove(number)
        self.version += 1
        del self.groups[number]
        if group.joinable:
            del self._latest[group.kind]
        if array_id := group.job.array_id:
            self._arrays[array_id].remove(number)
            if not self._arrays[array_id]:
                del self._arrays[array_id]

    def _recount(self, number: str) -> None:
        group = self.groups[number]
        self._rows(group).recount(number, len(group.members), group.moved_at)
        self.version += 1

    def _write(self, number: str, *, claim: bool = True) -> None:
        group = self.groups[number]
        index = (rows := self._rows(group)).place(number)
        self._writer.write(group, self.row_of(group), rows.cells, index, self.pools, claim=claim)
        self.version += 1

    def _rewrite(self, number: str) -> None:
        index = self.running.indices.get(number)
        if index is not None:
            peaks.count_as_used(self.pools.cells, self.running.cells, index, -1)
        self._write(number)
        if index is not None:
            peaks.count_as_used(self.pools.cells, self.running.cells, index, 1)

    def _rebuild(self, *, claim: bool = False) -> None:
        """Write all rows anew. Unless they `claim` their pools, nothing that is saved changes."""
        self.waiting, self.running, self._writer = JobRows(), JobRows(), RowWriter(self.inventory)
        claim |= not len(self.pools)
        for number in self.groups:
            self._write(number, claim=claim)
        self.pools.cells[:, peaks.USED] = 0
        for index in self.running.indices.values():
            peaks.count_as_used(self.pools.cells, self.running.cells, index, 1)

    def _state_sizes(self) -> None:
        self.pools.cells[self.pools.rows_of_kind("h"), peaks.STATED] = 0
        for key, size in (self.inventory.hardware() | self.cpus).items():
            row = self.pools.claim(key_of(key), MAX_KEPT_POOLS)
            self.pools.cells[row, peaks.STATED] = size
        self.version += 1

    def _follow_row(self, row_id: str, before: QueueRow, time: float) -> None:
        """Bring the groups that a row of the scheduler's queue is about up to date with it."""
        row = self.queue_rows[row_id][0] if row_id in self.queue_rows else NO_ROW
        if row is not NO_ROW:
            self._set_apart((row_id, *row.depends_on))
        own = {self._numbers[key] for key in self._keys.get(row_id, ())}
        for number in sorted(own | self._arrays.get(row_id, set())):
            group = self.groups[number]
            if group.mixed:
                continue
            job_id = _id_of(next(iter(group.members))) if len(group.members) == 1 else ""
            job_id = row_id if group.row_id == row_id else job_id
            before_id, group.row_id = group.row_id, self._row_id(job_id, group.job.array_id)
            if row_id != before_id == group.row_id:
                continue
            if (row.blocked, row.depends_on) != (before.blocked, before.depends_on):
                group.moved_at = max(group.moved_at, time)
            if row.priority and group.stage == "waiting":
                self.priorities.put(group.job.user or "", float(row.priority), MAX_USERS)
            self._rewrite(number)

    def _set_apart(self, job_ids: Iterable[str]) -> None:
        """Give each of these jobs a group of its own, since something is known of it that is not of the others."""
        for job_id in job_ids:
            for key in sorted(self._keys.get(job_id, ())):
                group = self.groups[self._numbers[key]]
                is_apart = len(group.members) == 1 and group.job.job_id == job_id
                if group.stage != "running" and not (is_apart or group.mixed) and len(self.waiting) < MAX_ROWS:
                    self._remove(key)
                    job, row_id = replace(group.job, job_id=job_id), self._row_id(job_id, group.job.array_id)
                    self._add(key, replace(group, job=job, row_id=row_id, members=LruDict()), alone=True)


def _id_of(key: str) -> str:
    return key.rpartition("/")[0]
