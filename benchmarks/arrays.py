"""One large array arrives at a real `serve`: how soon all its tasks have forecasts, and what that costs."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.array_log import HEADER
from benchmarks.pipeline import Process
from connectors.slurm.formats.values import MAX_ARRAY
from erelong import Client, Job
from erelong_protocol.settings import BASE_MEMBERS

CPUS, HISTORY = 200, 1500


def _history(until: int) -> str:
    """Arrays of 50 ten-minute tasks, four hours apart."""
    rows = []
    for number in range(HISTORY):
        submit = until - (HISTORY // 50 - number // 50) * 14_400
        end = submit + 540 + number * 37 % 120
        rows.append(f"{1 + number // 50}_{number % 50}|ada|main|COMPLETED|{submit}|{submit + 1}|{end}|60|1|sweep\n")
    return HEADER + "".join(rows)


def _total_mib(service: Process) -> float:
    """Of all its processes, with the pages that they share counted once."""
    own, total = psutil.Process(service.popen.pid), 0
    for process in (own, *own.children()):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def _sample(measure: Callable[[], float], done: Callable[[], object], pause: float) -> list[float]:
    samples = [measure()]
    while not done():
        samples.append(measure())
        time.sleep(pause)
    return samples


def _seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def measure(folder: Path, tasks: int, members: str) -> None:
    log, now = folder / "jobs.psv", int(time.time())
    log.write_text(_history(now))
    words = ["serve", log, "--cluster", "c", "--capacity", CPUS, "--members", members, "--state", folder / "state"]
    words += ["--listen", "127.0.0.1:0", "--forecasts", folder / "out.jsonl"]
    service = Process(words, folder / "serve.log")
    try:
        service.ready()
        client, before, arrived = Client(service.url), service.resident_mib(), threading.Event()
        job, delays = Job(job_id="what-if", cluster="c", user="bob"), list[float]()
        asker = threading.Thread(
            target=lambda: delays.extend(_sample(lambda: _seconds(lambda: client.forecast(job)), arrived.is_set, 0.25))
        )
        with log.open("a") as file:
            file.write(f"900_[1-{tasks}]|ada|main|PENDING|{now}|Unknown|Unknown|60|1|sweep\n")
        asker.start()
        seconds = _seconds(lambda: service.until(lambda: service.status("c")["forecasts"] >= HISTORY + tasks, 0.2))
        arrived.set()
        asker.join()
        print(f"An array of {tasks:,} tasks, with {members}")
        print(f"  all have forecasts after {seconds:.1f} s, which adds {service.resident_mib() - before:,.0f} MiB")
        print(
            f"  what-ifs meanwhile: median {1000 * statistics.median(delays):.0f} ms, most {1000 * max(delays):.0f} ms"
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        seconds = _seconds(lambda: opener.open(f"{service.url}/v1/clusters/c/jobs.csv").read())
        print(
            f"  their CSV takes {seconds:.1f} s, and the array's end {_seconds(lambda: client.array('c', '900')):.2f} s"
        )
        service.popen.terminate()
        began = time.perf_counter()
        peak = max(_sample(lambda: _total_mib(service), lambda: service.popen.poll() is not None, 0.05))
        print(
            f"  a checkpoint and the stop take {time.perf_counter() - began:.1f} s, and at most {peak:,.0f} MiB in all"
        )
        service = Process(words, folder / "again.log")
        print(f"  a restart takes {_seconds(service.ready):.1f} s, to {service.resident_mib():,.0f} MiB")
    finally:
        service.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--members", default=",".join(BASE_MEMBERS))
    args = parser.parse_args()
    if args.tasks > MAX_ARRAY:
        parser.error(f"serve rejects an array of over {MAX_ARRAY:,} tasks")
    with tempfile.TemporaryDirectory() as name:
        measure(Path(name), args.tasks, args.members)
