"""What is in use and waiting in each partition and kind of GPU, and the load over the next day. It changes nothing."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from erelong_protocol.facts import SHARD, NodeGroup, QueueRow, Reservation
from erelong_protocol.hostlist import expand_hosts
from erelong_protocol.records import Job
from erelong_protocol.usage import Maintenance, PoolUsage, Usage
from predictors.engine.finish import RUNS
from predictors.scheduler import peaks
from predictors.scheduler.inventory import NO_ROW, Inventory, hardware_key
from predictors.scheduler.layout import CPUS, GPUS, TIMES, Records
from predictors.scheduler.spans import spans_of
from predictors.scheduler.starts import forecast_starts
from predictors.scheduler.workload import Workload
from predictors.state.arrays import Floats
from predictors.state.table import key_of

MAX_POOLS, MAX_MAINTENANCE = 200, 10
LATELY_SECONDS = 7 * 86400

_HOURS = 3600.0 * np.arange(25)


class _Pool(NamedTuple):
    resource: Literal["cpus", "gpus"]
    partition: str | None = None
    gpu_type: str | None = None

    def amount_in(self, groups: Iterable[NodeGroup]) -> float:
        return sum(group.count * self._of_node(group) for group in groups)

    def _of_node(self, group: NodeGroup) -> float:
        if self.resource == "cpus":
            return group.cpus * (not (self.partition and group.partitions) or self.partition in group.partitions)
        kinds = group.gpus.items()
        return sum(n for name, n in kinds if (name.lower() == self.gpu_type if self.gpu_type else name != SHARD))


@dataclass
class _Tally:
    """A pool's `jobs` and their `amounts` by stage, and by hour the use of those `running`, `queued` and `coming`."""

    jobs: Counter[str] = field(default_factory=Counter)
    amounts: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    running: Floats = field(default_factory=lambda: np.zeros(len(_HOURS)))
    queued: Floats = field(default_factory=lambda: np.zeros(len(_HOURS)))
    coming: Floats = field(default_factory=lambda: np.zeros(len(_HOURS)))


class _Draws:
    """Which pools a job draws on."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._nodes = inventory, inventory.resources.nodes or ()
        self._types: dict[tuple[str, ...], set[str]] = {}

    def __call__(self, job: Job, cpus: float, row: QueueRow = NO_ROW) -> Iterator[tuple[_Pool, float, float]]:
        """Each pool, how much the job takes of it, and the chance that it will: it may list several partitions."""
        demand = self._inventory.demand(job, cpus, row)
        yield _Pool("cpus"), cpus, 1
        for partition in demand.partitions:
            yield _Pool("cpus", partition), cpus, 1 / len(demand.partitions)
        if demand.gpus and demand.gpu_type != SHARD:
            yield _Pool("gpus"), demand.gpus, 1
        if demand.gpus and (gpu_type := demand.gpu_type or self._only_type(demand.partitions)):
            yield _Pool("gpus", gpu_type=gpu_type), demand.gpus, 1

    def _only_type(self, partitions: tuple[str, ...]) -> str | None:
        if partitions not in self._types:
            pools = [_Pool("cpus", name) for name in partitions or (None,)]
            self._types[partitions] = _gpu_types(g for g in self._nodes if any(one.amount_in([g]) for one in pools))
        return next(iter(self._types[partitions])) if len(self._types[partitions]) == 1 else None


def usage_of(cluster: str, workload: Workload, ended: Iterable[Job], now: float) -> Usage:
    """`ended` are the latest jobs to have ended, with none missing since the first."""
    inventory, tallies = workload.inventory, _tallies(workload, ended, now)
    nodes = inventory.resources.nodes or ()
    partitions = sorted({*inventory.partitions, *(name for group in nodes for name in group.partitions)})
    listed = [_Pool("cpus"), *(_Pool("cpus", name) for name in partitions)]
    listed += [_Pool("gpus")] * bool(_gpu_types(nodes))
    listed += [_Pool("gpus", gpu_type=name) for name in inventory.nodes.gpu_types]
    pools = sorted({*listed, *tallies}, key=lambda pool: (pool.resource, pool.partition or "", pool.gpu_type or ""))
    busiest = set(sorted(pools, key=lambda pool: -tallies[pool].jobs.total())[:MAX_POOLS])
    windows = [one for one in inventory.resources.reservations or () if one.maintenance and one.end > now]
    windows = sorted(windows, key=lambda one: one.start)[:MAX_MAINTENANCE]
    closed = [(one, _nodes_in(one, nodes)) for one in windows]
    places = {name: {k for k, group in enumerate(nodes) if name in group.partitions} for name in partitions}

    def shown(pool: _Pool) -> PoolUsage:
        tally, size, own = tallies[pool], _size_of(pool, workload), places.get(pool.partition or "", set())
        used, key = tally.amounts["running"], hardware_key(GPUS if pool.resource == "gpus" else CPUS, *pool[1:])
        peak = max(round(workload.pools.cells[workload.pools.find(key_of(key)), peaks.PEAK].item(), 0), used)
        room = np.full(len(_HOURS), float((peak or math.inf) if size is None else size))
        for window, groups in closed:
            room[(window.start <= now + _HOURS) & (now + _HOURS < window.end)] -= pool.amount_in(groups)
        submitted = np.maximum(np.minimum(tally.running + tally.queued, room), tally.running)
        others = [name for name, theirs in places.items() if theirs & own and name != pool.partition]
        return PoolUsage(
            **pool._asdict(),
            size=size,
            unusable=pool.amount_in(group for group in nodes if not group.usable),
            peak=peak,
            used=used,
            shared_with=others,
            used_by_others=sum(tallies[_Pool("cpus", one)].amounts["running"] for one in others if places[one] <= own),
            waiting=tally.amounts["waiting"],
            running_jobs=tally.jobs["running"],
            waiting_jobs=tally.jobs["waiting"],
            held_jobs=tally.jobs["held"],
            submitted=submitted.round(1).tolist(),
            expected=np.maximum(np.minimum(submitted + tally.coming, room), submitted).round(1).tolist(),
        )

    return Usage(
        cluster=cluster,
        issued_at=now,
        pools=[shown(pool) for pool in pools if pool in busiest],
        maintenance=[_maintenance(window, groups) for window, groups in closed],
    )


def _tallies(workload: Workload, ended: Iterable[Job], now: float) -> defaultdict[_Pool, _Tally]:
    tallies, draws = defaultdict[_Pool, _Tally](_Tally), _Draws(workload.inventory)
    runs = [
        (job, (job.submit_time or job.start_time, job.start_time, job.end_time))
        for job in ended
        if job.start_time is not None and job.end_time is not None and job.end_time <= now
    ]
    since = min(max(min((times[2] for _, times in runs), default=now), now - LATELY_SECONDS), now - 60)
    runs = [(job, times) for job, times in runs if times[2] > since]
    for (job, _), curve in zip(runs, _if_repeated([times for _, times in runs], since, now), strict=True):
        for pool, amount, chance in draws(job, job.cpus_allocated or job.cpus or 1):
            tallies[pool].coming += amount * chance * curve

    groups = [workload.groups[number] for number in (*workload.waiting.indices, *workload.running.indices)]
    repeats = _if_repeated([(one.job.submit_time or one.queued, one.since, now) for one in groups], since, now)
    cells, curves = _simulated(workload, now)
    for group, cpus, curve, repeat in zip(groups, cells["cpus"].tolist(), curves, repeats, strict=True):
        count, row = len(group.members), workload.row_of(group)
        for pool, amount, chance in () if row.local else draws(group.job, cpus, row):
            tally = tallies[pool]
            tally.jobs[group.stage] += count
            tally.amounts[group.stage] += count * amount
            if group.stage == "running":
                tally.running += amount * chance * curve
                tally.coming += amount * chance * count * repeat
            else:
                tally.queued += amount * chance * curve
    return tallies


def _if_repeated(runs: Sequence[tuple[float, float, float]], since: float, now: float) -> Floats:
    """What each run, as its submit, start and end, adds by hour to the number of new jobs that are running.

    In so many hours, jobs submitted after now will use about as much as jobs no older than that have used lately.
    """
    submit, start, end = np.array(runs, float).reshape(-1, 3).T[..., None]
    shares: Floats = np.maximum(np.minimum(end, submit + _HOURS) - np.maximum(start, since), 0) / (now - since)
    shares[:, 0] = 0
    return shares


def _simulated(workload: Workload, now: float) -> tuple[Records, Floats]:
    """The waiting and then the running rows, and how many of each one's jobs run at each hour, over all runs."""
    waiting, running, nodes = workload.waiting.cells, workload.running.cells, workload.inventory.nodes
    queued, started = (np.fromiter(rows.indices.values(), np.int64) for rows in (workload.waiting, workload.running))
    cells, pools = np.concatenate((waiting[queued], running[started])), workload.pools.cells
    starts = forecast_starts(waiting, running, nodes.bins, nodes.windows, pools, now, RUNS, -1)
    first, last, end = np.minimum(spans_of(starts, waiting, running, np.append(queued, ~started), now), TIMES[-1])
    runtime, more = np.where(end > last, end - last, cells["expected"][:, None]), cells["count"][:, None] - 1

    def begun_by(seconds: float | Floats) -> Floats:
        """A row's jobs are taken to start at an even pace."""
        return np.where(seconds < first, 0, 1 + more * np.minimum((seconds - first + 1) / (last - first + 1), 1))

    curves = np.stack([(begun_by(hour) - begun_by(hour - runtime)).mean(axis=1) for hour in _HOURS.tolist()], axis=1)
    stated = pools[cells["pools"], peaks.STATED]  # a throttle or a cap, which an even pace would not keep to
    most = np.where(stated * cells["amounts"] > 0, stated / np.maximum(cells["amounts"], 1), math.inf).min(axis=1)
    most[np.isinf(cells["not_before"])] = 0
    curves[: len(queued)] = np.minimum(curves, most[:, None])[: len(queued)]
    curves[: len(queued), 0] = 0
    return cells, curves


def _size_of(pool: _Pool, workload: Workload) -> float | None:
    inventory = workload.inventory
    if pool.resource == "cpus" and (stated := workload.cpus.get(hardware_key(CPUS, pool.partition))) is not None:
        return stated
    if (partition := inventory.partitions.get(pool.partition or "")) and not partition.up:
        return 0
    nodes = inventory.resources.nodes or ()
    if not (inventory.knows_nodes((pool.partition,) if pool.partition else ()) and pool.amount_in(nodes)):
        return None
    return pool.amount_in(group for group in nodes if group.usable)


def _gpu_types(groups: Iterable[NodeGroup]) -> set[str]:
    return {name.lower() for group in groups for name, count in group.gpus.items() if count} - {SHARD}


def _nodes_in(window: Reservation, groups: Sequence[NodeGroup]) -> list[NodeGroup]:
    """The usable nodes that it takes."""
    if window.nodes is not None:
        hosts = set(expand_hosts(window.nodes))
        groups = [replace(group, count=len(hosts.intersection(expand_hosts(group.names)))) for group in groups]
    return [group for group in groups if group.count and group.usable]


def _maintenance(window: Reservation, groups: list[NodeGroup]) -> Maintenance:
    return Maintenance(
        start=window.start,
        end=window.end,
        nodes=window.nodes,
        partitions=sorted({name for group in groups for name in group.partitions}),
        gpu_types=sorted(_gpu_types(groups)),
    )
