"""The whole `erelong backtest` command: start-up, reading, refits and writing every forecast. No torch members."""

from __future__ import annotations

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import erelong
from benchmarks.array_log import write_array_log
from erelong.simulation import sacct
from erelong.simulation.workload import simulate
from erelong_protocol.settings import BASE_MEMBERS

SIMULATED_JOBS = 50_000
SAMPLE_EVERY = 45


def report(trace: Path | None, yardstick: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        _report(trace or _simulated(Path(name, "simulated.psv"), SIMULATED_JOBS), Path(name), yardstick)


def report_arrays(rows: int, yardstick: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        _report(write_array_log(Path(name, "arrays.psv"), rows), Path(name), yardstick, rows)


def _report(trace: Path, folder: Path, yardstick: Path | None, jobs: int | None = None) -> None:
    # The first run after an install compiles the kernels, which is no part of a backtest's speed.
    _run(write_array_log(folder / "warm-up.psv", 1000), None)
    seconds, peak_kib, samples = _run(trace, yardstick)
    jobs = jobs or len(erelong.read_jobs([trace], erelong.ReadOptions(), lambda _: None))
    print(f"Backtest of {trace.name}, {jobs:,} jobs")
    print(f"  {seconds:.0f} s: {jobs / seconds:,.0f} jobs a second, {seconds / jobs * 1e6:.0f} µs a job")
    print(f"  peak memory {peak_kib / 1024:,.0f} MiB")
    if samples:
        median = statistics.median(samples)
        print(f"  yardstick {median * 1e6:.0f} µs a job ({min(samples) * 1e6:.0f} to {max(samples) * 1e6:.0f})")
        print(f"  {seconds / jobs / median:.2f} times the yardstick")


def _simulated(path: Path, jobs: int) -> Path:
    path.write_text(sacct.history(simulate(jobs).jobs))
    return path


def _run(trace: Path, yardstick: Path | None) -> tuple[float, int, list[float]]:
    """The backtest's seconds and peak memory, and the yardstick's readings.

    A shared machine's speed wanders, so the backtest is paused now and then while the yardstick runs.
    """
    command = [sys.executable, "-m", "erelong", "backtest", str(trace), "--forecasts", os.devnull]
    command += ["--members", ",".join(BASE_MEMBERS)]
    samples: list[float] = []
    began, paused = time.perf_counter(), 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            time.sleep(0.05)
            if yardstick and time.perf_counter() - began - paused > SAMPLE_EVERY * len(samples):
                stopped = time.perf_counter()
                os.kill(process.pid, signal.SIGSTOP)
                try:
                    samples.append(float(subprocess.check_output([sys.executable, yardstick])))
                finally:
                    os.kill(process.pid, signal.SIGCONT)
                paused += time.perf_counter() - stopped
    _, status, usage = ended
    if status:
        sys.exit(f"The backtest failed. Run it to see why: erelong backtest {trace}")
    return time.perf_counter() - began - paused, usage.ru_maxrss, samples
