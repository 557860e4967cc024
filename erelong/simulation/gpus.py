"""The demo cluster's GPU partition: training runs, throttled sweeps, pipelines and maintenance."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from connectors.parsing.units import MIB
from erelong_protocol.facts import Reservation
from erelong_protocol.records import Job

NODES, GPUS_PER_NODE, CPUS_PER_NODE, GPU_TYPE, PARTITION = 2, 4, 32, "a100", "gpu"
HOSTS = f"g[1-{NODES}]"
CHANGE = "the GPU nodes' cooling fails, and they slow down"

_HOUR = 3600
_MEAN_GAP = 1.1 * _HOUR
_MAINTENANCE_EVERY, _MAINTENANCE_AHEAD, _MAINTENANCE_SECONDS = 96 * _HOUR, 7 * _HOUR, 3 * _HOUR
_THROTTLE = 2
_SLOWDOWN = 2.5
# A user, and the stages of what they submit: each one's name, minutes once slow, hours of limit, GPUs and tasks.
_HABITS: dict[str, list[tuple[str, float, int, int, int]]] = {
    "mina": [("sweep_dropout_{}", 20, 1, 1, 10)],
    "nils": [("finetune_{}", 70, 3, 4, 1)],
    "omar": [("embed_{}", 15, 1, 1, 1), ("fit_{}", 50, 2, 2, 1), ("score_{}", 10, 1, 1, 1)],
    "pia": [("pretrain_{}", 150, 12, 2, 1)],
    "rosa": [("distil_{}", 45, 2, 2, 1)],
    "sami": [("transcribe_{}", 60, 4, 2, 1)],
}
_ACCOUNTS = dict(zip(_HABITS, ("vision", "speech", "robotics") * 2, strict=True))
_AT_PRESENT = ("mina", "nils", "nils", "omar", "pia")
"""They submit just before the present, so that there is something of each kind to see."""


def maintenance(first: float, present: float) -> list[Reservation]:
    """Every few days. The next one is a few hours after the `present`."""
    starts = range(int(present + _MAINTENANCE_AHEAD), int(first), -_MAINTENANCE_EVERY)
    return [
        Reservation(
            name=f"maintenance {k}", start=start, end=start + _MAINTENANCE_SECONDS, nodes=HOSTS, maintenance=True
        )
        for k, start in enumerate(reversed(starts), 1)
    ]


def gpu_jobs(first: float, present: float, last: float, change: float, seed: int, cluster: str) -> list[Job]:
    """Finished jobs that were submitted from `first` to `last`. Those after the `change` are slow."""
    rng, numbers = random.Random(seed), itertools.count(900_000)
    times = itertools.accumulate((rng.expovariate(1 / _MEAN_GAP) for _ in itertools.count()), initial=first + 1)
    arrivals = [(time, rng.choice(list(_HABITS))) for time in itertools.takewhile(lambda time: time < last, times)]
    arrivals += [(max(present - 60 * k, first + 1), user) for k, user in enumerate(reversed(_AT_PRESENT), 1)]
    jobs = [job for time, user in sorted(arrivals) for job in _submission(rng, numbers, int(time), user, cluster)]
    jobs = [job if (job.submit_time or 0) > change else _faster(job) for job in jobs]
    return _scheduled(jobs, maintenance(first, present))


def _submission(rng: random.Random, numbers: Iterator[int], time: int, user: str, cluster: str) -> Iterator[Job]:
    after: tuple[str, ...] = ()
    for name, minutes, hours, gpus, tasks in _HABITS[user]:
        number, scale = str(next(numbers)), rng.lognormvariate(0, 0.2)
        for task in range(tasks):
            runtime = min(math.ceil(60 * minutes * scale * rng.lognormvariate(0, 0.1)), hours * _HOUR)
            yield Job(
                job_id=f"{number}_{task}" if tasks > 1 else number,
                cluster=cluster,
                user=user,
                account=_ACCOUNTS[user],
                name=name.format(number[-3:]),
                partition=PARTITION,
                qos="normal",
                submit_time=time,
                runtime_seconds=runtime,
                time_limit_seconds=hours * _HOUR,
                cpus=4 * gpus,
                gpus=gpus,
                gpu_type=GPU_TYPE,
                nodes=1,
                array_id=number if tasks > 1 else None,
                array_limit=_THROTTLE if tasks > 1 else None,
                depends_on=after,
                memory_requested_bytes=gpus * 32_000 * MIB,
                memory_used_bytes=round(gpus * 14_000 * rng.lognormvariate(0, 0.1)) * MIB,
                cpu_seconds=round(runtime * 4 * gpus * rng.uniform(0.4, 0.6)),
                state="completed",
            )
        after = (number,)


def _faster(job: Job) -> Job:
    runtime, cpu = (math.ceil((seconds or 0) / _SLOWDOWN) for seconds in (job.runtime_seconds, job.cpu_seconds))
    return replace(job, runtime_seconds=runtime, cpu_seconds=cpu)


def _scheduled(jobs: Sequence[Job], windows: Sequence[Reservation]) -> list[Job]:
    """Jobs start in order of arrival, except that one with a dependency, a throttle or maintenance ahead is passed."""
    done: dict[str, Job] = {}
    running: list[tuple[Job, int]] = []
    waiting: list[Job] = []
    coming, now = list(reversed(jobs)), 0.0
    while coming or waiting:
        moments = [*(job.end_time or 0 for job, _ in running), *(one.end for one in windows if one.end > now)]
        now = min([*moments, *(job.submit_time or 0 for job in coming[-1:])])
        running = [(job, node) for job, node in running if (job.end_time or 0) > now]
        while coming and (coming[-1].submit_time or 0) <= now:
            waiting.append(coming.pop())
        for job in list(waiting):
            ends = [done[other].end_time or 0 if other in done else math.inf for other in job.depends_on]
            siblings = sum(other.array_id == job.array_id for other, _ in running)
            meets = any(one.start - (job.time_limit_seconds or 0) < now < one.end for one in windows)
            if max(ends, default=0) > now or siblings >= (job.array_limit or math.inf) or meets:
                continue
            used = [sum(other.gpus or 0 for other, own in running if own == node) for node in range(NODES)]
            node = next((node for node in range(NODES) if used[node] + (job.gpus or 0) <= GPUS_PER_NODE), None)
            if node is None:
                break
            end, eligible = now + (job.runtime_seconds or 0), max([job.submit_time or 0, *ends])
            done[job.job_id] = replace(job, eligible_time=int(eligible), start_time=int(now), end_time=int(end))
            running.append((done[job.job_id], node))
            waiting.remove(job)
    return [done[job.job_id] for job in jobs]
