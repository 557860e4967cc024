"""Groups as the rows of `JOB` that the simulation reads."""

from __future__ import annotations

import math
from collections.abc import Hashable
from operator import attrgetter
from typing import Any

import numpy as np

from erelong_protocol.facts import QueueRow
from erelong_protocol.lru import LruDict
from predictors.kernel import kernel
from predictors.scheduler.groups import DEFAULT_RUNTIME, Group, Runtimes, dependencies_of, pools_of, ready_at
from predictors.scheduler.inventory import USES, Inventory
from predictors.scheduler.layout import JOB, MAX_POOLS, Records
from predictors.scheduler.nodes import Footprint, hash_of
from predictors.scheduler.peaks import STATED
from predictors.state.arrays import Floats
from predictors.state.table import Table, TableArrays, claim_row, find_row, key_of

MAX_KEPT_POOLS = 30_000

_TIER, _STARTING = 2.0**33, 2.0**52
_MAX_TEMPLATES = 2000
_BYTES = np.dtype((np.void, JOB.itemsize))
"""NumPy would copy records field by field."""
_request_of = attrgetter(
    "user", "account", "partition", "qos", "memory_requested_bytes", "nodes", "gpus", "gpu_type",
    "array_id", "array_limit", "depends_on",
)  # fmt: skip

_Template = tuple[Records, Floats]
"""What like groups share: a row that has the keys of its pools in place of their rows, and the pools' stated sizes."""


class RowWriter:
    """Writes groups' rows, under one inventory."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._templates: LruDict[Hashable, _Template] = LruDict()

    def write(self, group: Group, row: QueueRow, cells: Records, index: int, pools: Table, *, claim: bool) -> None:
        """Without `claim`, the `pools` stay as they are, and one that is new has row 0."""
        job, running, expected = group.job, group.stage == "running", group.expected
        kind = _request_of(job), group.cpus, running, group.row_id and row
        template = self._templates.get(kind) or self._templates.put(kind, self._template(group, row), _MAX_TEMPLATES)
        # A job with no limit is taken to be allowed far more than it needs.
        limit = float(job.time_limit_seconds or 4 * max(expected, DEFAULT_RUNTIME))
        priority = group.priority if row.priority is None else float(row.priority)
        if job.array_id is not None and group.row_id == job.job_id and not row.node_list:
            priority += 0.5  # the scheduler lists a task by itself when that is the next of its array
        not_before = 0.0 if running else float(ready_at(group, row))
        numbers = group.since, group.queued, group.moved_at, limit, min(expected, limit), priority, not_before
        hashes = hash_of(group.family), hash_of(job.array_id or job.job_id), hash_of(job.job_id)
        ids = len(group.members), int(group.informed), *hashes
        table = pools.with_room(MAX_POOLS, MAX_KEPT_POOLS) if claim else pools.arrays
        _write(cells, index, template, table, claim, numbers, ids, group.runtimes)

    def _template(self, group: Group, row: QueueRow) -> _Template:
        job, running, inventory = group.job, group.stage == "running", self._inventory
        demand, (pools, inferred) = inventory.demand(job, group.cpus, row), pools_of(group, row, inventory)
        footprint = Footprint() if row.local else inventory.footprint(demand)
        cpus, nodes = max(group.cpus, footprint.pieces * footprint.needs[0]), max(footprint.pieces, demand.nodes)
        # A cap counts distinct nodes, and small jobs share theirs.
        uses = cpus, demand.memory, demand.gpus, nodes * (nodes > 1 or demand.exclusive), 1
        fields: dict[str, Any] = {
            "cpus": cpus,
            "doubt": 1,
            "owner": hash_of(job.user),
            "partition": hash_of(job.partition),
            # The scheduler may know of a start first.
            "priority": _TIER * inventory.tier(demand.partitions) + _STARTING * bool(row.node_list),
            "bins": (running and row.node_list and inventory.nodes.bins_of(row.node_list)) or footprint.bins,
            "reservation": hash_of(row.reservation),
            "pieces": footprint.pieces,
            "needs": footprint.needs,
            "gpu_type": footprint.gpu_type,
            "inferred": inferred,
        }
        lists: dict[str, list[int]] = {
            "after": [] if running else [*map(hash_of, dependencies_of(group, row))],
            "pools": [key_of(pool.key) for pool in pools],
            "amounts": [0 if row.local else math.ceil(uses[pool.use]) for pool in pools],
            "kinds": [pool.kind for pool in pools],
            "resources": [min(pool.use, USES.index("gpus")) for pool in pools],
        }
        template = np.zeros(1, JOB)
        for name, value in fields.items():
            template[name] = value
        for name, values in lists.items():
            template[name][0, : len(values)] = values
        return template, np.array([pool.size for pool in pools], float)


class JobRows:
    """Rows of `JOB` in order of arrival, each under its group's number. One that leaves is a gap until a compaction.

    `cells` are those in use, and `spare` has one more after them.
    """

    def __init__(self) -> None:
        self.indices: dict[str, int] = {}
        self._use(np.zeros(16, JOB))
        self.cells = self._store[:0]

    def __len__(self) -> int:
        return len(self.indices)

    def place(self, number: str) -> int:
        """A group's index. A new group gets one at the end, and `cells` is then another array."""
        if number not in self.indices:
            end = len(self.cells)
            if end + 1 == len(self._store) or end > 1.5 * len(self.indices) + 16:
                store, end = np.zeros(2 * len(self.indices) + 32, JOB), len(self.indices)
                store.view(_BYTES)[:end] = self._store.view(_BYTES)[list(self.indices.values())]
                self.indices = {number: index for index, number in enumerate(self.indices)}
                self._use(store)
            self.indices[number], self.cells = end, self._store[: end + 1]
        return self.indices[number]

    def recount(self, number: str, count: int, moved_at: float) -> None:
        index = self.indices[number]
        self.counts[index], self._moved_at[index] = count, moved_at

    def remove(self, number: str) -> None:
        self.counts[self.indices.pop(number)] = 0

    @property
    def spare(self) -> Records:
        return self._store[: len(self.cells) + 1]

    def _use(self, store: Records) -> None:
        self._store, self.counts, self._moved_at = store, store["count"], store["moved_at"]


@kernel
def _write(
    cells: Records,
    index: int,
    template: _Template,
    pools: TableArrays,
    claim: bool,
    numbers: tuple[float, ...],
    ids: tuple[int, ...],
    runtimes: Runtimes,
) -> None:
    cells[index], sizes = template[0][0], template[1]
    job = cells[index]
    job["since"], job["queued"], job["moved_at"], job["limit"], job["expected"], priority, job["not_before"] = numbers
    job["count"], job["informed"], job["family"], job["unit"], job["task"] = ids
    job["priority"] += priority
    for k in range(len(runtimes)):
        job["runtimes"][k] = runtimes[k]
    for k in range(len(sizes)):
        row = job["pools"][k] = claim_row(pools, job["pools"][k]) if claim else find_row(pools[0], job["pools"][k])
        if claim and sizes[k]:
            pools[1][row, STATED] = sizes[k]
