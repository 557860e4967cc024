"""A cluster's nodes as bins, and what a job takes of them."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from erelong_protocol.facts import SHARD, NodeGroup, Partition, Resources
from erelong_protocol.hostlist import expand_hosts
from predictors.scheduler.layout import (
    BIN,
    CPUS,
    GPUS,
    MAX_BINS,
    MAX_GPU_TYPES,
    MEMORY,
    NODE_RESOURCES,
    TYPED_GPUS,
    WINDOW,
)

NO_MEMORY_LIMIT = 2.0**60


@lru_cache(maxsize=4096)
def hash_of(text: str | None) -> int:
    """Never 0, which stands for none."""
    return zlib.crc32(text.encode(errors="replace")) + 1 if text else 0


class Demand(NamedTuple):
    """What a job asks of the nodes, in all."""

    partitions: tuple[str, ...]
    cpus: float
    memory: float
    gpus: float
    gpu_type: str | None
    nodes: float
    exclusive: bool


class Footprint(NamedTuple):
    """`pieces` that each take `needs` from one of the `bins`. With no pieces, no set of nodes could hold the job."""

    bins: int = 0
    pieces: int = 0
    needs: tuple[float, ...] = (0.0,) * (TYPED_GPUS + 1)
    gpu_type: int = 0


class _Class(NamedTuple):
    """Like nodes. `size` is one node's, in the columns of a bin."""

    partitions: tuple[str, ...]
    size: tuple[float, ...]
    reservations: tuple[int, ...]
    name: str
    usable: bool


class Nodes:
    """Each node is a bin of its own, or on a large cluster each class of like nodes is."""

    def __init__(self, resources: Resources) -> None:
        groups, reservations = resources.nodes or (), resources.reservations or ()
        self._packs_memory = resources.packs_memory
        self._partitions = {partition.name: partition for partition in resources.partitions or ()}
        self.gpu_types = sorted({name.lower() for group in groups for name in group.gpus if name})
        reserved = [None if one.nodes is None else set(expand_hosts(one.nodes)) for one in reservations]
        one_by_one = sum(group.count for group in groups) <= MAX_BINS
        counts: defaultdict[_Class, list[int]] = defaultdict(lambda: [0, 0])
        members: list[tuple[str, _Class]] = []
        for number, group in enumerate(groups):
            size, names = self._size(group), expand_hosts(group.names)[: group.count]
            unnamed = group.count - len(names)
            named = [(name, 1) for name in names]
            named += [(f" {number}/{k}", 1) for k in range(unnamed)] if one_by_one else [("", unnamed)] * (unnamed > 0)
            for name, count in named:
                own = tuple(k for k, hosts in enumerate(reserved) if hosts is None or name in hosts)
                kind = _Class(group.partitions, size, own, name if one_by_one else "", group.usable)
                counts[kind][0] += count
                counts[kind][1] += count * group.usable
                members.append((name, kind))
        self._classes = classes = sorted(counts)
        self._counts = [counts[kind] for kind in classes]
        # Past the most bins, the last classes share one.
        bin_of = {kind: min(k, MAX_BINS - 1) for k, kind in enumerate(classes)}
        self._bin_of_node = {name: bin_of[kind] for name, kind in members}
        self.bins = np.zeros(min(len(classes), MAX_BINS), BIN)
        self.windows = np.array([(one.start, one.end, 0, hash_of(one.name)) for one in reservations], WINDOW)
        for kind, (_, usable) in counts.items():
            self.bins["totals"][bin_of[kind]] += np.array(kind.size) * usable
            self.bins["nodes"][bin_of[kind]] += usable
            self.windows["bins"][list(kind.reservations)] |= 1 << bin_of[kind]
        self.bins["nodes"] = np.maximum(self.bins["nodes"], 1)

    def footprint(self, demand: Demand) -> Footprint:
        """A job is split evenly over as few nodes as it asks for, or as can hold it."""
        if demand.gpu_type and not self.models(demand.gpu_type):
            return Footprint()
        gpu_type = self.gpu_types.index(demand.gpu_type) if demand.gpu_type else 0
        whole_gpus, typed_gpus = demand.gpus * (demand.gpu_type != SHARD), demand.gpus * bool(demand.gpu_type)
        totals = (demand.cpus, demand.memory * self._packs_memory, whole_gpus, typed_gpus)
        columns = (*range(TYPED_GPUS), TYPED_GPUS + gpu_type)
        sizes = {
            k: size
            for k, kind in enumerate(self._classes)
            if self._serves(kind, demand.partitions)
            for size in [[kind.size[column] for column in columns]]
            if all(have or not need for need, have in zip(totals, size, strict=True))
        }
        if not sizes:
            return Footprint()
        # Memory alone does not spread a job over more nodes.
        fewest = (max(need / have for need, have in zip(totals, [size[0], math.inf, *size[2:]], strict=True) if have)
                  for size in sizes.values())  # fmt: skip
        pieces = max(math.ceil(demand.nodes), math.ceil(min(fewest)), 1)
        needs = [total / pieces for total in totals]
        sizes = {k: size for k, size in sizes.items() if all(map(float.__le__, map(float, needs), map(float, size)))}
        if sum(self._counts[k][0] for k in sizes) < pieces:
            return Footprint()
        if demand.exclusive or any(self._partition(name).exclusive for name in demand.partitions):
            needs[0] = min(size[0] for size in sizes.values())
        else:
            needs[0] /= max(min((self._partition(name).oversubscribe for name in demand.partitions), default=1), 1)
        return Footprint(sum({1 << min(k, MAX_BINS - 1) for k in sizes}), pieces, tuple(needs), gpu_type)

    def models(self, gpu_type: str) -> bool:
        return gpu_type in self.gpu_types[:MAX_GPU_TYPES]

    def could_hold(self, demand: Demand, *, usable: bool) -> bool:
        """Whether the nodes have enough in all, however unevenly a job would have to be spread over them."""
        asked = {CPUS: demand.cpus, MEMORY: demand.memory, GPUS: demand.gpus * (demand.gpu_type != SHARD)}
        if demand.gpu_type:
            asked[TYPED_GPUS + self.gpu_types.index(demand.gpu_type)] = demand.gpus
        pairs = zip(self._classes, self._counts, strict=True)
        nodes = sum(count[usable] for kind, count in pairs if self._serves(kind, demand.partitions))
        return demand.nodes <= nodes and all(
            amount <= self.total(column, demand.partitions, usable=usable) for column, amount in asked.items()
        )

    def bins_of(self, node_list: str) -> int:
        return sum({1 << self._bin_of_node[name] for name in expand_hosts(node_list) if name in self._bin_of_node})

    def total(self, column: int, partitions: tuple[str, ...] = (), *, usable: bool = True) -> float:
        """How much there is of one of a bin's columns, in these partitions or else in all."""
        pairs = zip(self._classes, self._counts, strict=True)
        return sum(kind.size[column] * count[usable] for kind, count in pairs if self._serves(kind, partitions))

    def count(self, partitions: tuple[str, ...]) -> int:
        pairs = zip(self._classes, self._counts, strict=True)
        return sum(count[0] for kind, count in pairs if self._serves(kind, partitions))

    def _partition(self, name: str) -> Partition:
        return self._partitions.get(name) or Partition(name=name)

    @staticmethod
    def _serves(kind: _Class, partitions: tuple[str, ...]) -> bool:
        return not (partitions and kind.partitions) or any(name in kind.partitions for name in partitions)

    def _size(self, group: NodeGroup) -> tuple[float, ...]:
        gpus = {name.lower(): count for name, count in group.gpus.items()}
        whole = sum(count for name, count in gpus.items() if name != SHARD)
        typed = [gpus.get(name, 0) for name in self.gpu_types[:MAX_GPU_TYPES]]
        size = (group.cpus, group.memory_bytes or NO_MEMORY_LIMIT, whole, *typed)
        return (*map(float, size), *[0.0] * (NODE_RESOURCES - len(size)))
