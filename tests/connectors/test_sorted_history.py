"""History that is sorted on disk, a slice at a time."""

import random
import time

import pytest

from connectors.errors import InputError
from connectors.feed import spool
from connectors.feed.history import read_events
from connectors.feed.sorted_history import Window, read_sorted
from connectors.parsing.options import ReadOptions
from erelong.simulation import sacct
from erelong.simulation.workload import simulate

JOBS = simulate(900).jobs
UTC = ReadOptions(timezone="UTC")
HEADER = "JobID|User|State|Submit|Start|End|Cluster\n"


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(spool, "SLICE_ROWS", 100)


def read(folder, text, window=Window(), options=UTC, on_reject=pytest.fail):  # noqa: B008
    (log := folder / "jobs.psv").write_text(text)
    return log, read_sorted([log], options, on_reject, folder, window)


def rows(count, cluster="east", start=1_600_000_000):
    times = range(start, start + 3600 * count, 3600)
    return [f"{k + 1}|ada|COMPLETED|{at}|{at + 9000}|{at + 99_000}|{cluster}\n" for k, at in enumerate(times)]


def requeued(job_id, times, start=1_600_000_000):
    """Each of its attempts outlasts a slice of `rows`."""
    for attempt in range(times + 1):
        at, state = start + attempt * 500_000, "NODE_FAIL" if attempt < times else "COMPLETED"
        yield f"{job_id}|ada|{state}|{at + 7}|{at + 60}|{at + 500_000}|east\n"


@pytest.mark.parametrize(
    "text",
    [
        sacct.history(JOBS),
        HEADER + "".join([*rows(500), *requeued(9000, 3)]),
        HEADER + "".join(random.Random(0).sample(rows(500), 500)),
    ],
    ids=["an export", "requeued jobs", "shuffled rows"],
)
def test_slices_give_the_events_of_the_whole(tmp_path, text):
    log, [history] = read(tmp_path, text)
    whole = read_events([log], UTC, pytest.fail)
    assert len(history.runs[0]) > 3
    assert list(history) == list(whole)
    assert (history.jobs, history.events) == (whole.jobs, len(whole))


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ("9000|ada|RUNNING|1600000001|1600000002|Unknown", "9000|ada|COMPLETED|1601500000|1601500001|1601500002"),
        ("9000_[1-3]|ada|PENDING|1600000001|Unknown|Unknown", "9000_[1-2]|ada|PENDING|1600000001|Unknown|Unknown"),
    ],
    ids=["a job that was requeued unseen", "a task that vanished"],
)
def test_snapshots_give_the_events_of_the_whole(tmp_path, first, again):
    log, [history] = read(tmp_path, f"{HEADER}{first}|east\n{''.join(rows(500))}{again}|east\n")
    assert list(history) == list(read_events([log], UTC, pytest.fail))


def test_an_older_snapshot_may_be_read_after_a_newer_one(tmp_path):
    newer, older = logs = tmp_path / "a.psv", tmp_path / "b.psv"
    newer.write_text(f"{HEADER}{''.join(rows(500))}9000|ada|COMPLETED|1601500000|1601500001|1601500002|east\n")
    older.write_text(f"{HEADER}9000|ada|RUNNING|1600000001|1600000002|Unknown|east\n")
    [history] = read_sorted(logs, UTC, pytest.fail, tmp_path, Window())
    assert list(history) == list(read_events(logs, UTC, pytest.fail))
    assert any(event.job.state == "requeued" for event in history)


def test_a_window_has_what_happened_in_it(tmp_path):
    window = Window(JOBS[300].submit_time, JOBS[600].submit_time)
    log, [history] = read(tmp_path, sacct.history(JOBS), window)
    assert list(history) == [one for one in read_events([log], UTC, print) if window.since <= one.time < window.until]
    assert history.jobs == sum(window.since <= job.submit_time < window.until for job in JOBS)


def test_a_slice_of_rows_from_the_future_is_rejected(tmp_path):
    rejected = []
    text = HEADER + "".join(rows(400) + rows(150, start=int(time.time()) + 10**7))
    _, [history] = read(tmp_path, text, on_reject=rejected.append)
    assert (history.jobs, len(rejected)) == (400, 150)


def test_each_cluster_has_its_own_jobs_also_where_a_slice_holds_only_one(tmp_path):
    text = HEADER + "".join(rows(300) + rows(200, "west", 1_610_000_000))
    _, histories = read(tmp_path, text)
    assert [(one.cluster, one.jobs) for one in histories] == [("east", 300), ("west", 200)]
    assert {(event.cluster, event.job.cluster) for event in histories[1]} == {("west", "west")}
    _, [west] = read(tmp_path, text, options=ReadOptions(cluster="west", cluster_given=True))
    assert list(west) == list(histories[1])


def test_a_job_that_names_no_cluster_is_not_given_to_each_of_several(tmp_path):
    with pytest.raises(InputError, match="job 1 names no cluster"):
        read(tmp_path, HEADER + "".join(rows(3) + rows(3, "west") + rows(1, "")))
