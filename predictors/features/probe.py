"""The version of each feature: a checksum of its values on a small, fixed workload.

Saved rows and weights name their features with these versions, so a feature that is rescaled or redefined is noticed
at the next restore. Its old values then count as missing, and the models that read it are refitted.

Leave the workload's existing values as they are: a change to them would make every site's examples unusable. To
exercise a new feature, give the jobs a field that no other feature reads.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np

from erelong_protocol.records import Job
from predictors.features.extractor import COLUMN, NAMES, Features
from predictors.features.scopes import scopes_of
from predictors.scheduler.groups import runtimes_around
from predictors.state.arrays import Floats
from predictors.state.columns import Columns, versioned
from predictors.targets import EFFICIENCY, MEMORY, RESPONSE, RUNTIME, WAIT

_JOBS = 96
_START = 1_700_000_000


def feature_columns(names: Iterable[str] = NAMES) -> Columns:
    """These features, each as `name@version`."""
    return tuple(_columns()[COLUMN[name]] for name in names)


@cache
def _columns() -> Columns:
    return versioned(NAMES, probe_rows())


def probe_jobs() -> list[Job]:
    """Finished jobs in bursts of twelve, which queue, overlap, repeat and fail."""
    jobs = []
    for k in range(_JOBS):
        submit, kind = _START + k // 12 * 47_000 + k % 12 * 23 + k % 12 // 8 * 900, k % 4
        start, runtime = submit + (k * 37 % 11) ** 3 * 3, 50 + k * 53 % 17 * 230
        job = Job(
            job_id=str(k),
            cluster="probe",
            user=f"user {k % 2}",
            name="abcd"[kind],
            account=f"account {k % 2}",
            partition=("short", "long", "short", "short")[kind],
            qos=("low", "high", "debug", None)[k % 3 + k // 90] if k >= 84 else "normal",
            submit_time=submit,
            start_time=start,
            end_time=start + runtime,
            runtime_seconds=runtime,
            time_limit_seconds=(3600, 2820, 14_400, 3000)[kind],
            cpus=(1, 4, 16, 2)[kind],
            gpus=kind // 2,
            nodes=1 + kind // 2,
            array_id=f"array {k // 12}" if kind == 3 else None,
            attempt=1 + k // 90,
            cpu_seconds=runtime * (1 + k % 5) / 5,
            memory_requested_bytes=2 ** (30 + kind),
            memory_used_bytes=2**26 * (1 + k % 13),
            state="failed" if k % 7 == 3 else "completed",
            attributes={"mesh": "xy"[k // 4 % 2], **{f"size {n:02}": kind * 10 - n for n in range(11)}},
        )
        jobs.append(job)
    return jobs


@cache
def probe_rows() -> Floats:
    """The features of each probe job when it is submitted."""
    features, rows, runtimes = Features(), [], runtimes_around(RUNTIME.log(1500), 0.3)
    steps = [
        (float(time or 0), step, job)
        for job in probe_jobs()
        for step, time in enumerate((job.submit_time, job.start_time, job.end_time))
    ]
    for now, step, job in sorted(steps, key=lambda item: item[:2]):
        request, scopes, runtime = job.request(), scopes_of(job), job.runtime_seconds or 0
        if step == 0:
            rows.append(features.describe(request, scopes, now))
            features.submit(request, scopes, now)
        if step < 2:
            features.enter(job.key, request, scopes, "running" if step else "waiting", runtimes, now, now)
        since_submit = now - (job.submit_time or 0)
        if step == 1:
            features.learn(request, scopes, {WAIT: since_submit}, now, failed=False)
        elif step == 2:
            features.leave(job.key, now)
            outcomes = {RUNTIME: runtime, RESPONSE: since_submit, MEMORY: job.memory_used_bytes or 0}
            outcomes[EFFICIENCY] = (job.cpu_seconds or 0) / runtime
            features.learn(request, scopes, outcomes, now, failed=job.state == "failed")
    return np.array(rows)
