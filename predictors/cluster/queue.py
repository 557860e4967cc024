"""The live queue: what is waiting and running in each scope of a job."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct, field

from erelong_protocol.explanation import QueuePosition
from predictors.cluster.totals import (
    CPUS,
    JOBS,
    RUNNING,
    SCOPES,
    UNBOUNDED,
    WORK,
    Counted,
    Entries,
    Totals,
    add_entry,
    remove_entry,
    write_ages,
)
from predictors.features import activity
from predictors.features.activity import Activity, describe_activity, note_exit, note_start
from predictors.features.scopes import CLUSTER, Scopes, partition_key
from predictors.kernel import kernel
from predictors.state.arrays import Floats, Indices
from predictors.state.table import TableArrays, find_row, key_of

STATISTICS = (
    "waiting_jobs",
    "waiting_cpus",
    "waiting_work",
    "running_jobs",
    "running_cpus",
    "oldest_waiting",
    "newest_waiting",
    "oldest_running",
    "newest_running",
    "free_cpus",  # against the capacity, or against the most that the scope has had running
    "room",  # the free CPUs over the job's own
    "recent_room",  # the same against the most that it has had running lately, which follows drains and outages
    "free_jobs",
    "drain_time",  # for the waiting work, on the CPUs that the scope has now
    "turn_time",  # for the waiting jobs, at the pace at which the scope's jobs have been starting
)
NAMES = tuple(
    f"queue.{scope}.{name}" for scope in Scopes._fields[:SCOPES] for name in (*STATISTICS, *activity.STATISTICS)
)
MAX_CAPACITIES = 1000
QUEUED_SECONDS = 60
"""A job that waits longer was not just waiting for the scheduler's next round."""

_CLUSTER, _PARTITION, _USER = range(3)
_CLUSTER_KEY = key_of(CLUSTER)
_ACTIVITY, _WIDTH = len(STATISTICS), len(NAMES) // SCOPES
_START_RATE, _DAILY_STARTS = (_ACTIVITY + activity.STATISTICS.index(n) for n in ("start_rate", "daily_starts"))
_Tables = tuple[TableArrays, TableArrays]
"""Those of the totals and of the activity."""


class Queue(Struct, dict=True):
    """The open jobs that compete for CPUs, with their totals by scope. Held jobs are not in it.

    `capacities` are the usable CPUs that a site has stated, and `found` those that the scheduler's nodes add up to.
    """

    totals: Totals = field(default_factory=Totals)
    capacities: dict[str, int | float] = {}
    found: dict[str, float] = {}
    has_queued: bool = False
    activity: Activity = field(default_factory=Activity)

    def __post_init__(self) -> None:
        self.set_found(self.found)

    def set_capacity(self, scope_key: str, cpus: float | None) -> None:
        """State a scope's usable CPUs, or with `None` go back to those found, or else the most seen in use."""
        self.capacities.pop(scope_key, None)
        if cpus is not None and len(self.capacities) < MAX_CAPACITIES:
            self.capacities[scope_key] = cpus
        self.set_found(self.found)

    def set_found(self, found: dict[str, float]) -> None:
        self.found, self._cpus = found, found | self.capacities
        self.closed = {key for key, cpus in self._cpus.items() if not cpus}
        """The scopes that have no usable CPU."""

    @property
    def size(self) -> float:
        """The cluster's CPUs: as stated, or the most that it has had running."""
        return max(self._cpus.get(CLUSTER, 0), self.activity.peak_cpus(_CLUSTER_KEY))

    def knows(self, partition: str | None) -> bool:
        """Whether the partition, or each of several, has a stated size or has had a job. Or else logs name none."""
        keys, seen = [partition_key(name) for name in (partition or "").split(",") if name], self.activity.table
        return all(
            key in self._cpus or seen.find(key_of(key)) or seen.find(key_of(partition_key(None))) for key in keys
        )

    def is_closed(self, partition: str | None) -> bool:
        """Whether it is stated that a job could get no CPU in this partition, or in any of several."""
        return bool(self.closed) and 0 in (self._cpus.get(CLUSTER), self._stated(partition_key(partition)))

    def rewind(self, time: float) -> None:
        self.activity.rewind(time)

    def enter(
        self, key: str, scopes: Scopes, cpus: int, expected: int, since: float, now: float, running: bool
    ) -> None:
        """Put a job among the waiting or the `running` ones, in place of wherever it was."""
        totals = self.totals
        if running and not self.has_queued and (place := totals.places.get(key)):
            before = totals.entries[place]
            self.has_queued = bool(not before["running"] and since - before["since"] >= QUEUED_SECONDS)
        is_known, place, job = key in totals.places, totals.place(key), (running, cpus, expected, since)
        tables = totals.table.with_room(SCOPES, UNBOUNDED), self.activity.arrays
        _enter(tables, totals.entries, place, is_known, scopes.keys, job, now)

    def leave(self, key: str, now: float) -> None:
        if place := self.totals.vacate(key):
            _leave((self.totals.table.arrays, self.activity.arrays), self.totals.entries, place, now)

    def describe(
        self, scopes: Scopes, cpus: int, expected: int, now: float, out: Floats, ahead: int = 0
    ) -> tuple[float, float]:
        """Write the features in `NAMES` for a job that comes with so many like it `ahead`.

        Returns the most CPUs of its partition and its user.
        """
        totals, stated = self.totals, self._stated_cpus(scopes) if self._cpus else (math.nan, math.nan)
        tables, job = (totals.table.arrays, self.activity.table.arrays), (cpus, expected, ahead)
        return _describe(tables, totals.entries, scopes.keys, job, stated, self.has_queued, now, out)

    def position(self, key: str, scopes: Scopes, cpus: int, now: float) -> QueuePosition:
        """Where a waiting job stands in its partition. One that is not in the queue would come last."""
        partition, features = scopes.keys.item(_PARTITION), np.empty(len(NAMES))
        ahead, running = self.totals.waiting_before(key, partition, _PARTITION), self.totals.of(partition)[RUNNING:]
        self.describe(scopes, cpus, 1, now, features)
        free = math.expm1(features[NAMES.index("queue.partition.free_cpus")])
        if not math.isnan(stated := self._stated_cpus(scopes)[_PARTITION]):
            free = max(stated - running[CPUS], 0)
        return QueuePosition(
            jobs_ahead=len(ahead),
            cpus_ahead=int(ahead["cpus"].sum()),
            own_jobs_ahead=int((ahead["keys"][:, _USER] == scopes.keys[_USER]).sum()),
            running_jobs=running[JOBS],
            running_cpus=running[CPUS],
            free_cpus=round(free),
        )

    def _stated_cpus(self, scopes: Scopes) -> tuple[float, float]:
        """A job's cluster's and partition's, or NaN. A partition with none has what the others leave."""
        cluster, partition = self._cpus.get(CLUSTER, math.nan), self._stated(scopes.partition)
        if partition is None and CLUSTER in self._cpus:
            everywhere, here = (self.totals.of(scopes.keys.item(k))[RUNNING + CPUS] for k in (_CLUSTER, _PARTITION))
            partition = max(cluster - everywhere + here, 0)
        return float(cluster), math.nan if partition is None else float(partition)

    def _stated(self, key: str) -> float | None:
        """A job that lists several partitions runs in one of them, so it has the largest."""
        if "," not in key:
            return self._cpus.get(key)
        stated = [self._cpus.get(partition_key(name)) for name in key[1:].split(",")]
        return None if None in stated else max(cpus or 0 for cpus in stated)


@kernel
def _enter(
    tables: _Tables, entries: Entries, place: int, is_known: bool, keys: Indices, job: Counted, now: float
) -> None:
    if is_known:
        remove_entry(tables[0], entries, place)
        note_exit(tables[1], entries, place, now)
    add_entry(tables[0], entries, place, keys, job)
    if job[0]:
        note_start(tables[1], keys, now, tables[0])


@kernel
def _leave(tables: _Tables, entries: Entries, place: int, now: float) -> None:
    remove_entry(tables[0], entries, place)
    note_exit(tables[1], entries, place, now)


@kernel
def _describe(
    tables: _Tables,
    entries: Entries,
    keys: Indices,
    job: tuple[int, int, int],
    stated: tuple[float, float],
    has_queued: bool,
    now: float,
    out: Floats,
) -> tuple[float, float]:
    (links, cells), (cpus, expected, ahead), of_partition, of_user = tables[0], job, 0.0, 0.0
    for scope in range(SCOPES):
        total, row = cells[find_row(links, keys[scope])], out[scope * _WIDTH :]
        peak, peak_jobs, recent_peak = describe_activity(tables[1], keys[scope], now, row[_ACTIVITY:])
        if scope <= _PARTITION and not math.isnan(stated[scope]):
            # GPUs, memory or a user's cap may bind before CPUs do. Once jobs have queued, the peak shows what binds.
            known = has_queued and peak > 0
            recent_peak = min(recent_peak, stated[scope]) if known else stated[scope]
            peak = min(peak, stated[scope]) if known else stated[scope]
        of_partition, of_user = peak if scope == _PARTITION else of_partition, peak if scope == _USER else of_user
        waiting_jobs, waiting_work = total[JOBS] + ahead, total[WORK] + float(ahead) * cpus * expected
        running_jobs, running_cpus = total[RUNNING + JOBS], total[RUNNING + CPUS]
        row[0], row[1], row[2] = waiting_jobs, total[CPUS] + ahead * cpus, waiting_work
        row[3], row[4] = running_jobs, running_cpus
        write_ages(entries, total, now, row[5:])
        if ahead:
            row[5], row[6] = row[5] if total[JOBS] else 0.0, 0.0
        for k in range(5):
            row[k] = math.log(1 + row[k])
        for k in range(5, 9):
            row[k] = math.nan if math.isnan(row[k]) else math.log(max(row[k], 0.0) + 60)
        free = max(peak - running_cpus, 0.0)
        row[9], row[10] = math.log(1 + free), math.log((free + 0.5) / cpus)
        row[11] = math.log((max(recent_peak - running_cpus, 0.0) + 0.5) / cpus)
        row[12] = math.log(1 + max(peak_jobs - running_jobs, 0.0))
        row[13] = math.log(waiting_work / max(running_cpus, cpus) + 60)
        starts_a_second = math.expm1(row[_START_RATE]) / 3600 + math.expm1(row[_DAILY_STARTS]) / 86400
        row[14] = math.log(2 * waiting_jobs / (starts_a_second + 1e-5) + 60)
    return of_partition, of_user
