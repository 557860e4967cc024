"""A generated log of any length in which nine rows in ten are arrays' tasks, as `sacct -P -X` prints it."""

from __future__ import annotations

import heapq
import random
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

CPUS, USERS, LOAD = 2000, 200, 0.8
HEADER = "JobID|User|Partition|State|Submit|Start|End|TimelimitRaw|ReqCPUS|JobName\n"
_START = 1_600_000_000


def write_array_log(path: Path, rows: int) -> Path:
    with path.open("w") as file:
        file.write(HEADER)
        file.writelines(islice(_rows(random.Random(0)), rows))
    return path


def _rows(rng: random.Random) -> Iterator[str]:
    """One job in 50 is an array of 50 to 2,000 tasks. All take one CPU, first come first served."""
    free, now = [_START] * CPUS, float(_START)
    usual = [rng.lognormvariate(6.5, 1) for _ in range(5 * USERS)]
    for number in count(1):
        family, tasks = rng.randrange(len(usual)), int(50 * 40 ** rng.random()) if rng.random() < 0.02 else 1
        typical, submit = usual[family] * rng.lognormvariate(0, 0.3), int(now)
        request = f"{60 * (1 + int(usual[family]) // 900)}|1|{'abcde'[family % 5]}_{number}"
        for task in range(tasks):
            start = max(submit + 1, heapq.heappop(free))
            heapq.heappush(free, end := start + 1 + int(typical * rng.lognormvariate(0, 0.2)))
            job_id = f"{number}_{task}" if tasks > 1 else number
            yield f"{job_id}|user{family // 5}|main|COMPLETED|{submit}|{start}|{end}|{request}\n"
        now += rng.expovariate(LOAD * CPUS / (11.6 * 1170))  # the mean tasks of a job, and their mean seconds
