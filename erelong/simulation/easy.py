"""EASY backfill (Lifka, 1995) on one pool of CPUs.

Jobs start in order of arrival. When the first in line does not fit, it gets a reservation, and later
jobs may pass it as long as, by their estimates, they leave that reservation whole.
"""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")


@dataclass(eq=False)
class Task(Generic[T]):
    """What the scheduler needs of `job`. It plans with `estimate`, and finds out `runtime` only at the end."""

    job: T
    submit: float
    cpus: float
    runtime: float
    estimate: float


class Change(NamedTuple, Generic[T]):
    time: float
    kind: Literal["submitted", "started", "ended"]
    task: Task[T]


def schedule(tasks: Iterable[Task[T]], cpus: float) -> Iterator[Change[T]]:
    """Run the tasks, and yield what happens in order of time.

    The scheduler stands still while the caller holds a change, so the caller may revise any `estimate`.
    """
    arrivals = deque(sorted(tasks, key=lambda task: task.submit))
    if any(task.cpus > cpus for task in arrivals):
        raise ValueError(f"a job needs more than the cluster's {cpus} CPUs")
    waiting: list[Task[T]] = []
    running: dict[Task[T], float] = {}
    endings: list[tuple[float, int, Task[T]]] = []
    starts = 0

    while arrivals or endings:
        now = min(arrivals[0].submit if arrivals else math.inf, endings[0][0] if endings else math.inf)
        while arrivals and arrivals[0].submit == now:
            waiting.append(arrivals.popleft())
            yield Change(now, "submitted", waiting[-1])
        while endings and endings[0][0] == now:
            *_, task = heapq.heappop(endings)
            del running[task]
            yield Change(now, "ended", task)
        for task in _choose(waiting, running, cpus, now):
            waiting.remove(task)
            running[task] = now
            starts += 1
            heapq.heappush(endings, (now + task.runtime, starts, task))
            yield Change(now, "started", task)


def _choose(waiting: list[Task[T]], running: dict[Task[T], float], cpus: float, now: float) -> list[Task[T]]:
    """The waiting tasks that may start now."""
    free = cpus - sum(task.cpus for task in running)
    chosen: list[Task[T]] = []
    line = iter(waiting)
    for first in line:
        if first.cpus > free:
            break
        chosen.append(first)
        free -= first.cpus
    else:
        return chosen

    releases = [(max(now, start + task.estimate), task.cpus) for task, start in running.items()]
    releases += [(now + task.estimate, task.cpus) for task in chosen]
    reserved_at, spare = now, free - first.cpus
    for time, released in sorted(releases):
        if spare >= 0 and time > reserved_at:
            break
        reserved_at, spare = time, spare + released

    for task in line:
        outlasts = now + task.estimate > reserved_at
        if task.cpus <= free and (not outlasts or task.cpus <= spare):
            chosen.append(task)
            free -= task.cpus
            if outlasts:
                spare -= task.cpus
    return chosen
