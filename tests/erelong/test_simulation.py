import math
import statistics
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from erelong.simulation import sacct
from erelong.simulation.easy import Task, schedule
from erelong.simulation.workload import CPUS, simulate
from predictors.records import checked


def starts(cpus, **jobs):
    """Jobs are (submit, cpus, runtime, estimate)."""
    changes = schedule([Task(name, *job) for name, job in jobs.items()], cpus)
    return {change.task.job: change.time for change in changes if change.kind == "started"}


def test_a_short_job_passes_a_blocked_one():
    assert starts(4, a=(0, 3, 100, 100), wide=(1, 4, 10, 10), short=(2, 1, 50, 50)) == {"a": 0, "short": 2, "wide": 100}


def test_a_job_that_might_delay_the_first_in_line_waits():
    assert starts(4, a=(0, 3, 100, 100), wide=(1, 4, 10, 10), padded=(2, 1, 50, 500))["padded"] == 110


def test_long_jobs_share_only_what_the_reservation_leaves():
    got = starts(5, a=(0, 3, 100, 100), wide=(1, 4, 10, 10), one=(2, 1, 500, 500), two=(2, 1, 500, 500))
    assert got == {"a": 0, "one": 2, "wide": 100, "two": 110}


def test_a_job_larger_than_the_cluster_is_refused():
    with pytest.raises(ValueError, match="more than the cluster"):
        starts(4, a=(0, 5, 1, 1))


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 8), st.integers(0, 30), st.integers(0, 30)), max_size=30))
def test_every_job_runs_and_the_cluster_is_never_overfull(jobs):
    changes = list(schedule([Task(index, *job) for index, job in enumerate(jobs)], 8))
    assert [change.time for change in changes] == sorted(change.time for change in changes)
    assert len(changes) == 3 * len(jobs)
    busy = 0
    for change in changes:
        busy += {"submitted": 0, "started": 1, "ended": -1}[change.kind] * change.task.cpus
        assert 0 <= busy <= 8


def test_the_seed_decides_the_workload():
    assert simulate(200, seed=1) == simulate(200, seed=1) != simulate(200, seed=2)


def test_the_workload_has_arrays_mishaps_and_a_queue():
    jobs = simulate(3000).jobs
    assert len({job.job_id for job in jobs}) == 3000
    assert all(checked(job) == job and job.cpus <= CPUS for job in jobs)
    assert set(Counter(job.state for job in jobs)) == {"completed", "failed", "timeout", "out_of_memory", "cancelled"}
    assert any(job.array_id for job in jobs)
    assert 0.1 < statistics.mean(job.start_time - job.submit_time > 60 for job in jobs) < 0.9


def test_runtimes_spread_out_after_the_change():
    workload = simulate(3000)
    jobs = [job for job in workload.jobs if (job.user, job.state) == ("amara", "completed") and "bwa" in job.name]
    before = [math.log(job.runtime_seconds) for job in jobs if job.submit_time <= workload.change_time]
    after = [math.log(job.runtime_seconds) for job in jobs if job.submit_time > workload.change_time]
    assert statistics.stdev(after) > 3 * statistics.stdev(before)


def test_the_live_log_reveals_nothing_early():
    rows = [row.text.splitlines()[0].split("|") for row in sacct.changes(simulate(1).jobs)]
    pending, running, final = (dict(zip(sacct.HEADER.strip().split("|"), row, strict=True)) for row in rows)
    assert (pending["State"], pending["Start"], pending["End"]) == ("PENDING", "Unknown", "Unknown")
    assert (running["Start"], running["End"], running["ElapsedRaw"]) == (final["Start"], "Unknown", "0")
