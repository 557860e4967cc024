"""Whether the cost of an event, and the size of the state, stay level as history and the queue grow."""

from __future__ import annotations

import gc
import heapq
import random
import resource
import sys
import time
from collections.abc import Iterator
from itertools import count, islice

import orjson
import psutil
from msgspec.structs import replace

from erelong import Engine, Event, Job, Settings
from erelong_protocol.settings import BASE_MEMBERS
from streams.checkpoints.format import Checkpoint, encode
from streams.host.shard import Shard

JOBS = 30_000
WARM_JOBS, WAITING = 10_000, 100_000
_START, _GAP = 1_700_000_000, 30


def _request(rng: random.Random, number: int, submit: int) -> Job:
    """Users come and go, and so do their job names, so that no table can get by on a fixed set of keys."""
    user = number // 200 + rng.randrange(100)
    return Job(
        job_id=str(number),
        cluster="bench",
        user=f"user{user}",
        name="".join(chr(97 + int(digit)) for digit in str(user * 7 + rng.randrange(5))) + f"_{number}",
        partition=rng.choice(("short", "long", "gpu")),
        submit_time=submit,
        cpus=2 ** rng.randrange(4),
        time_limit_seconds=3600 * rng.choice((2, 8)),
    )


def endless_events(first: int, since: int) -> Iterator[Event]:
    """An endless stream of jobs that each wait, run and report their memory."""
    rng = random.Random(first)
    later: list[tuple[float, int, Event]] = []
    for k in count():
        now = since + _GAP * k
        while later and later[0][0] < now:
            yield heapq.heappop(later)[2]
        job = _request(rng, first + k, now)
        yield Event(cluster="bench", time=now, kind="submitted", job=job)
        start, runtime = now + int(rng.expovariate(1 / 600)), 1 + int(rng.expovariate(1 / 1500))
        job = replace(job, start_time=start)
        heapq.heappush(later, (start, 2 * k, Event(cluster="bench", time=start, kind="started", job=job)))
        job = replace(job, state="completed", memory_used_bytes=rng.randrange(1, 2**32))
        end = start + runtime
        heapq.heappush(later, (end, 2 * k + 1, Event(cluster="bench", time=end, kind="ended", job=job)))


def _cost(engine: Engine, events: list[Event]) -> float:
    """Microseconds for each event."""
    began = time.perf_counter()
    for event in events:
        engine.apply(event)
    return (time.perf_counter() - began) / len(events) * 1e6


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def growth() -> None:
    print(f"Ten times {JOBS:,} generated jobs, with ever-new users and names")
    engine, events = Engine("bench", Settings(members=BASE_MEMBERS)), endless_events(0, _START)
    for step in range(1, 11):
        cost = _cost(engine, list(islice(events, 3 * JOBS)))
        state = len(orjson.dumps(engine.snapshot())) / 2**20
        print(f"  {step * JOBS:>7,} jobs: {cost:4.0f} µs an event, saved state {state:4.0f} MiB", flush=True)


def queue(waiting: int) -> None:
    print(f"With {waiting:,} unlike jobs waiting")
    engine, rng = Engine("bench", Settings(members=BASE_MEMBERS)), random.Random(0)
    _cost(engine, list(islice(endless_events(0, _START), 3 * WARM_JOBS)))
    usual = _cost(engine, list(islice(endless_events(WARM_JOBS + 100, int(engine.now)), WARM_JOBS)))
    now, before, began = int(engine.now), psutil.Process().memory_info().rss, time.perf_counter()
    for k in range(waiting):
        engine.apply(
            Event(cluster="bench", time=now + k // 100, kind="submitted", job=_request(rng, 10**6 + k, now + k // 100))
        )
    filling = (time.perf_counter() - began) / waiting * 1e6
    refused = engine.status().refused
    each = (psutil.Process().memory_info().rss - before) / (waiting - refused) / 1000
    behind = _cost(engine, list(islice(endless_events(2 * WARM_JOBS, int(engine.now)), WARM_JOBS)))
    print(f"  {usual:4.0f} µs an event before, {filling:.0f} a submit meanwhile, and {behind:.0f} an event after")
    print(f"  {each:.1f} kB for each waiting job, and {refused:,} were refused")
    began = time.perf_counter()
    size = len(encode(Checkpoint(0, Shard({"bench": engine})))) / 2**20
    print(f"  a checkpoint takes {time.perf_counter() - began:.1f} s and {size:.0f} MiB; peak {_peak_mib():,.0f} MiB")


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as the command line does
    if sys.argv[1] == "growth":
        growth()
    else:
        queue(int(sys.argv[2]) if sys.argv[2:] else WAITING)
