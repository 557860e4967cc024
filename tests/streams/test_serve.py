import shutil
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from erelong.simulation import sacct
from erelong.simulation.workload import simulate
from tests.processes import Running, erelong
from tests.streams.inputs import CAPTURES, READING, append, by_id, events_in, read_lines, replay, write_history


def arguments(folder, *more):
    files = ["--state", folder / "state", "--forecasts", folder / "out.jsonl"]
    return ["serve", *files, "--listen", "127.0.0.1:0", *READING, *more]


def first_forecasts(folder):
    return [forecast for forecast in read_lines(folder / "out.jsonl") if forecast["kind"] == "submit"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A service that has read 300 jobs of history, and one job that still waits."""
    folder = tmp_path_factory.mktemp("served")
    *finished, last = simulate(301).jobs
    log = folder / "sacct.log"
    pending = sacct.changes([last])[0].text
    log.write_text(sacct.history(finished) + pending.replace("2025-", "never-") + pending)
    running = Running(arguments(folder, log), folder / "serve.log")
    running.waiting_job = last
    try:
        yield running.ready()
    finally:
        running.kill()


def test_a_job_can_be_looked_up(served):
    status, view = served.get(f"/v1/clusters/sim/jobs/{served.waiting_job.job_id}")
    assert status == 200
    assert (view["job"]["state"], view["job"]["user"]) == ("pending", served.waiting_job.user)
    assert view["forecast"]["runtime_seconds"]["p50"] > 0


def test_a_what_if_needs_no_id_or_cluster_and_changes_nothing(served):
    before = served.status("sim")["forecasts"]
    status, forecast = served.request("POST", "/v1/forecast", {"user": "amara", "cpus": 4, "time_limit_seconds": 600})
    assert (status, forecast["cluster"]) == (200, "sim")
    assert 0 < forecast["runtime_seconds"]["p50"] <= forecast["runtime_seconds"]["p99"]
    assert served.status("sim")["forecasts"] == before


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "hint"),
    [
        ("GET", "/v1/clusters/sim/jobs/nope", None, 404, "nope"),
        ("GET", "/v1/clusters/other/jobs/1", None, 404, "sim"),
        ("GET", "/nowhere", None, 404, "Not Found"),
        ("GET", "/v1/forecast", None, 405, "Not Allowed"),
        ("POST", "/v1/forecast", "{", 400, "not JSON"),
        ("POST", "/v1/forecast", [], 400, "JSON object"),
        ("POST", "/v1/forecast", {"cpus": -1}, 400, "cpus"),
        ("POST", "/v1/forecast", {"cluster": ["sim"]}, 400, "cluster"),
        ("POST", "/v1/forecast", {"time_limit": 60}, 400, "time_limit_seconds"),
        ("POST", "/v1/forecast", {"cluster": "other"}, 404, "sim"),
        ("POST", "/v1/forecast", {"name": "x" * 300_000}, 413, "size"),
    ],
)
def test_a_bad_request_is_explained_in_json(served, method, path, body, status, hint):
    got, answer = served.request(method, path, body)
    assert got == status
    assert hint in answer["error"]


def test_metrics_show_accuracy_beside_the_members(served):
    assert served.get("/healthz")[0] == 200
    assert served.metric("erelong_events_total", cluster="sim", kind="submitted") == 301
    assert served.metric("erelong_forecasts_total") >= 301
    assert served.metric("erelong_open_jobs") == 1
    assert served.metric("erelong_rejected_records_total", stage="log") == 1
    for model in ("erelong", "last2", "grtp", "river"):
        assert served.metric("erelong_log_error", target="runtime_seconds", model=model) > 0
    assert 0.5 < served.metric("erelong_coverage_ratio", target="runtime_seconds", level="p90") <= 1
    assert served.metric("erelong_drifts_total", target="runtime_seconds") is not None
    assert all(line.startswith(("#", "erelong_")) for line in served.get("/metrics")[1].splitlines())


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_metrics_pass_promtool(served):
    done = subprocess.run(["promtool", "check", "metrics"], input=served.get("/metrics")[1], text=True)
    assert done.returncode == 0


@pytest.mark.parametrize("log", CAPTURES)
def test_a_real_log_gives_the_forecasts_of_a_replay(start, tmp_path, log):
    expected, _ = replay(events_in(log))
    start(*arguments(tmp_path, log)).ready().stop(signal.SIGINT)
    assert len(expected) > 10
    assert read_lines(tmp_path / "out.jsonl")[: len(expected)] == expected


def test_new_rows_are_followed_and_a_clean_restart_repeats_nothing(start, tmp_path):
    jobs = simulate(60).jobs
    log = tmp_path / "sacct.log"
    log.write_text(sacct.history(jobs[:50]))
    service = start(*arguments(tmp_path, log, "--skip-history")).ready()
    assert read_lines(tmp_path / "out.jsonl") == []

    append(log, "".join(sacct.changes([job])[0].text for job in jobs[50:55]))
    service.until(lambda: len(first_forecasts(tmp_path)) == 5)
    service.stop()
    with closing(sqlite3.connect(tmp_path / "state" / "journal.sqlite")) as journal:
        assert journal.execute("SELECT count(*) FROM messages").fetchone() == (0,)

    service = start(*arguments(tmp_path, log, "--skip-history")).ready()
    append(log, "".join(sacct.changes([job])[0].text for job in jobs[55:]))
    service.until(lambda: len(first_forecasts(tmp_path)) >= 10)
    service.stop()
    assert [forecast["job_id"] for forecast in first_forecasts(tmp_path)] == [job.job_id for job in jobs[50:]]

    assert start(*arguments(tmp_path)).ready().status("sim")["events"]["submitted"] == 60


def test_kill_9_loses_nothing_and_changes_nothing(start, tmp_path):
    log = write_history(tmp_path / "sacct.log", 4000)
    expected, outcomes = replay(events_in(log))
    out = tmp_path / "out.jsonl"

    # The first run leaves checkpoints, and the second only more journal.
    for interval, size in [(0, 600), (3600, 2000)]:
        service = start(*arguments(tmp_path, log, "--checkpoint-every", interval))
        service.until(lambda size=size: out.exists() and out.read_bytes().count(b"\n") >= size)
        service.kill()
    append(out, '{"schema":1,"id":"sim/to')

    service = start(*arguments(tmp_path, log)).ready()
    status = service.status("sim")
    assert (status["events"]["submitted"], status["outcomes"]) == (4000, len(outcomes))
    assert by_id(read_lines(out)) == by_id(expected)


def test_a_state_folder_is_for_one_process(start, tmp_path):
    start(*arguments(tmp_path)).ready()
    assert str(tmp_path / "state") in erelong(*arguments(tmp_path), expect=1).stderr


def test_a_port_in_use_is_explained(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        done = erelong("serve", "--state", tmp_path, "--listen", listen, expect=1)
    assert f"cannot listen on {listen}" in done.stderr
