"""The waiting, running and lately finished jobs, kept so that a bounded graph can be built without a scan."""

from __future__ import annotations

import math
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from erelong_protocol.lru import LruDict
from erelong_protocol.records import Job
from predictors.features.activity import BURST_GAP
from predictors.features.scopes import Scopes, scopes_of
from predictors.members.neural.gat import graph
from predictors.members.neural.gat.graph import FINISHED, NEW, NODES, RUNNING, WAITING, Graphs
from predictors.state.arrays import Floats

MAX_FINISHED = 1000
MAX_USERS = 10_000
HORIZON = 5 * 86400
"""How long a finished job stays in view, and over which a user's CPU time fades."""

_SCOPES = (*graph.TOTALLED, "size_class")
_CLUSTER, _QUEUE, _USER, _SIZE = range(4)
_keys_of = attrgetter(*_SCOPES)
_PICKS = (
    # scope, status, how many of the latest, how many of the earliest
    (_USER, WAITING, 2, 1),
    (_USER, RUNNING, 2, 1),
    (_USER, FINISHED, 3, 0),
    (_SIZE, WAITING, 1, 1),
    (_SIZE, RUNNING, 2, 0),
    (_SIZE, FINISHED, 2, 0),
    (_QUEUE, WAITING, 2, 1),
    (_QUEUE, RUNNING, 2, 0),
    (_QUEUE, FINISHED, 1, 0),
    (_CLUSTER, WAITING, 6, 1),
    (_CLUSTER, RUNNING, 6, 1),
    (_CLUSTER, FINISHED, 20, 0),
)
"""The jobs in a graph, taken in this order until it is full."""


class Node(NamedTuple):
    """A job in view. `cpus` and `work`, its CPUs times its limit, are whole numbers to keep the totals exact."""

    job_id: str
    scopes: tuple[str, ...]
    status: int
    cpus: int
    work: int
    facts: Floats


class _User(Struct):
    cpu_seconds: float = 0.0
    counted_at: float = 0.0
    last_wait: float | None = None
    mean_wait: float = 0.0
    submitted_at: float = 0.0
    burst: int = 0

    def usage(self, now: float) -> float:
        return self.cpu_seconds * math.exp(min(self.counted_at - now, 0) / HORIZON)

    def burst_at(self, now: float) -> int:
        return self.burst if now - self.submitted_at <= BURST_GAP else 0


class _Group:
    """The jobs of one scope that have one status, in the order in which they got it."""

    __slots__ = ("cpus", "nodes", "work")

    def __init__(self) -> None:
        self.nodes: OrderedDict[str, Node] = OrderedDict()
        self.cpus = self.work = 0


_NO_JOBS, _NEW_USER = _Group(), _User()


class QueueViewState(Struct):
    """`jobs` has each attempt's job id and then its scopes, and `facts` a row for each, in the same order."""

    arrivals: int
    now: float
    jobs: dict[str, tuple[str, ...]]
    facts: Floats
    users: LruDict[str, _User]


class QueueView:
    """The jobs that a graph can hold. Held jobs are not among them, nor those that left without starting."""

    def __init__(self, state: QueueViewState | None = None) -> None:
        state = state or QueueViewState(0, 0.0, {}, np.zeros(0), LruDict())
        self.arrivals, self.now, self._users = state.arrivals, state.now, state.users
        self._nodes: dict[str, Node] = {}
        self._groups: tuple[dict[str, _Group], ...] = ({}, {}, {})
        for (key, labels), facts in zip(state.jobs.items(), state.facts, strict=True):
            self._add(key, _node_of(labels[0], labels[1:], facts.copy()))

    @property
    def state(self) -> QueueViewState:
        jobs = {key: (node.job_id, *node.scopes) for key, node in self._nodes.items()}
        facts = np.array([node.facts for node in self._nodes.values()])
        return QueueViewState(self.arrivals, float(self.now), jobs, facts, self._users)

    def graph_around(self, job: Job, scopes: Scopes, features: Floats | None, now: float) -> tuple[Graphs, list[Node]]:
        """The graph around a job, and its nodes in the same order. It changes nothing."""
        new = self._node(job, scopes, NEW, now)
        key = job.key
        chosen = {key: new}
        for other, node in self._candidates(new.scopes, now):
            if other != key:
                chosen[other] = node
                if len(chosen) == NODES:
                    break
        totals: list[int] = []
        for scope in new.scopes[: len(graph.TOTALLED)]:
            for status in (WAITING, RUNNING):
                group = self._groups[status].get(scope, _NO_JOBS)
                totals += len(group.nodes), group.cpus, group.work
        nodes = list(chosen.values())
        return graph.graph_of(np.array([node.facts for node in nodes]), totals, features, now), nodes

    def _candidates(self, scopes: tuple[str, ...], now: float) -> Iterator[tuple[str, Node]]:
        for scope, status, latest, earliest in _PICKS:
            if group := self._groups[status].get(scopes[scope]):
                for item in islice(reversed(group.nodes.items()), latest):
                    if status == FINISHED and item[1].facts.item(graph.ENDED) < now - HORIZON:
                        break
                    yield item
                if earliest:
                    yield from islice(group.nodes.items(), earliest)

    def burst_size(self, scopes: Scopes, now: float) -> int:
        """How many jobs the user has just submitted, with no pause between them."""
        return self._users.get(scopes.user, _NEW_USER).burst_at(now)

    def observe(self, key: str, job: Job, now: float, scopes: Scopes | None = None) -> None:
        """Note that the attempt under `key` is now as `job` says."""
        self.now, node = now, self._remove(key)
        if job.state == "pending":
            node = self._node(job, scopes or scopes_of(job), WAITING, now)
            self.arrivals += 1
            user = self._user_of(node)
            user.burst, user.submitted_at = user.burst_at(now) + 1, now
            self._add(key, node)
        elif job.start_time is not None and (job.state == "running" or job.end_time is not None):
            node = node or self._node(job, scopes or scopes_of(job), WAITING, job.start_time)
            self._add(key, self._advanced(node, job, job.start_time, now))
            finished = self._groups[FINISHED].get(node.scopes[_CLUSTER], _NO_JOBS).nodes
            if len(finished) > MAX_FINISHED:
                self._remove(next(iter(finished)))

    def _advanced(self, node: Node, job: Job, start: float, now: float) -> Node:
        """The node of a job that has started or ended, which also counts towards its user's history."""
        status, facts, user = RUNNING if job.state == "running" else FINISHED, node.facts, self._user_of(node)
        facts[graph.STATUS], facts[graph.STARTED], facts[graph.ENDED] = status, start, job.end_time or 0
        if node.status == WAITING:
            wait = max(start - facts.item(graph.QUEUED), 0.0)
            user.mean_wait, user.last_wait = wait if user.last_wait is None else (wait + user.last_wait) / 2, wait
        if status == FINISHED:
            user.cpu_seconds = user.usage(now) + node.cpus * max(facts.item(graph.ENDED) - start, 0.0)
            user.counted_at = now
        return node._replace(status=status)

    def _node(self, job: Job, scopes: Scopes, status: int, now: float) -> Node:
        user = self._users.get(scopes.user, _NEW_USER)
        cpus, limit, memory = math.ceil(job.cpus or 1), job.time_limit_seconds or 0, job.memory_requested_bytes or 0
        since = job.submit_time if job.eligible_time is None else job.eligible_time
        queued = now if since is None or status == NEW else min(since, now)
        name = "n" + scopes.family[len(scopes.user) :]
        labels = scopes.user, scopes.account, name, scopes.queue, scopes.partition, scopes.anyone
        facts = [status, self.arrivals, queued, 0, 0, cpus, limit, memory, user.usage(now), user.mean_wait]
        facts += [zlib.crc32(label.encode()) for label in labels]
        return _node_of(job.job_id, _keys_of(scopes), np.array(facts, float))

    def _user_of(self, node: Node) -> _User:
        key = node.scopes[_USER]
        return self._users.put(key, self._users.get(key) or _User(), MAX_USERS)

    def _add(self, key: str, node: Node) -> None:
        self._nodes[key] = node
        groups = self._groups[node.status]
        for scope in node.scopes:
            group = groups.get(scope) or groups.setdefault(scope, _Group())
            group.nodes[key] = node
            group.cpus += node.cpus
            group.work += node.work

    def _remove(self, key: str) -> Node | None:
        if node := self._nodes.pop(key, None):
            groups = self._groups[node.status]
            for scope in node.scopes:
                group = groups[scope]
                del group.nodes[key]
                group.cpus -= node.cpus
                group.work -= node.work
                if not group.nodes:
                    del groups[scope]
        return node


def _node_of(job_id: str, scopes: tuple[str, ...], facts: Floats) -> Node:
    cpus, minutes = int(facts.item(graph.CPUS)), int(facts.item(graph.LIMIT) // 60)
    return Node(job_id, scopes, int(facts.item(graph.STATUS)), cpus, cpus * minutes, facts)
