"""A simulated cluster's `sacct` log, written as it happens: its past sped up, and then the present in real time."""

from __future__ import annotations

import re
import threading
import time
from bisect import bisect_right
from contextlib import suppress
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path

from msgspec.structs import replace

from connectors.errors import InputError
from erelong.simulation import gpus, sacct
from erelong.simulation.workload import Workload

STEP_SECONDS = 0.25

_PRESENT = (0.85, 0.9)
"""The present lies between these shares of the jobs."""
_ROWS_A_JOB = 3
_TIMES = ("submit_time", "eligible_time", "start_time", "end_time")
_FIRST_TIME = re.compile(rb"2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d")


class Playback:
    """Appends a workload to `path`, at most `pace` jobs a second, and nothing before its time.

    The workload is shifted in time so that most of it has just passed. An earlier playback's file is continued.
    """

    def __init__(self, workload: Workload, path: Path, pace: float) -> None:
        self._path = path
        self._rows_a_step = max(1, round(pace * _ROWS_A_JOB * STEP_SECONDS))
        written = self._read()
        self.workload = shifted(workload, _time_shift(workload, written))
        self._rows = sacct.changes(self.workload.jobs)
        texts = [text.encode() for text in (sacct.HEADER, *(row.text for row in self._rows))]
        if not b"".join(texts).startswith(written):
            raise InputError(
                f"{path}: holds something other than this demo's log. Remove it, or give the --jobs and --seed "
                "that it was begun with."
            )
        ends = list(accumulate(map(len, texts)))
        self._next = min(bisect_right(ends, len(written)), len(self._rows))
        self._append(b"".join(texts[: self._next + 1])[len(written) :])  # the header, or the rest of a torn row
        self.clock = self.earlier_clock = self._rows[max(self._next - 1, 0)].time
        """The time of the latest row, and of the latest before the last step."""

    @property
    def caught_up(self) -> bool:
        return self.ended or self._rows[self._next].time > time.time()

    @property
    def ended(self) -> bool:
        return self._next == len(self._rows)

    def step(self) -> None:
        """Write what is due. Call it every `STEP_SECONDS`."""
        now = time.time()
        if due := [row for row in self._rows[self._next : self._next + self._rows_a_step] if row.time <= now]:
            self._next, self.earlier_clock, self.clock = self._next + len(due), self.clock, due[-1].time
            self._append("".join(row.text for row in due).encode())

    def play(self, stop: threading.Event) -> None:
        """Keep writing until the last job has ended, or `stop` is set."""
        while not (self.ended or stop.wait(STEP_SECONDS)):
            self.step()

    def _read(self) -> bytes:
        try:
            return self._path.read_bytes() if self._path.is_file() else b""
        except OSError as error:
            raise InputError(f"{self._path}: cannot be read ({error.strerror})") from None

    def _append(self, data: bytes) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(data)
        except OSError as error:
            raise InputError(f"{self._path}: cannot be written ({error.strerror})") from None


def _time_shift(workload: Workload, written: bytes) -> int:
    """The seconds by which `written` was shifted. A new log is shifted to the present."""
    if found := _FIRST_TIME.search(written):
        with suppress(ValueError):
            first = datetime.fromisoformat(found[0].decode()).replace(tzinfo=UTC)
            return int(first.timestamp() - (workload.jobs[0].submit_time or 0))
    return int(time.time() - present_of(workload))


def present_of(workload: Workload) -> float:
    """The workload's moment that a new playback takes as now. It is one when the queue is long."""
    jobs = [job for job in workload.jobs if not job.gpus]
    low, high = (int(share * len(jobs)) for share in _PRESENT)
    slowest = max(jobs[low : high + 1], key=lambda job: (job.start_time or 0) - (job.submit_time or 0))
    return slowest.submit_time or 0


def shifted(workload: Workload, seconds: int) -> Workload:
    jobs = [replace(job, **{name: getattr(job, name) + seconds for name in _TIMES}) for job in workload.jobs]
    windows = tuple(replace(one, start=one.start + seconds, end=one.end + seconds) for one in workload.maintenance)
    return Workload(jobs, workload.change_time + seconds, windows)


def with_gpus(workload: Workload, seed: int) -> Workload:
    """The workload beside that of a GPU partition, which has maintenance soon after the present."""
    jobs, present = workload.jobs, present_of(workload)
    first, last = jobs[0].submit_time or 0, jobs[-1].submit_time or 0
    on_gpus = gpus.gpu_jobs(first, present, last, workload.change_time, seed, jobs[0].cluster)
    jobs = sorted(jobs + on_gpus, key=lambda job: job.submit_time or 0)
    return Workload(jobs, workload.change_time, tuple(gpus.maintenance(first, present)))
