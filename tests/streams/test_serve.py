import asyncio
import signal
import socket
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest
from msgspec.structs import replace

from erelong.simulation import sacct
from erelong.simulation.workload import simulate
from erelong_protocol.codec import decode
from erelong_protocol.records import Event
from streams.standalone.service import Service
from tests.processes import Running, erelong
from tests.streams.inputs import CAPTURES, MEMBERS, READING, append, config_in, events_in, read_lines, replay, submitted

pytestmark = pytest.mark.slow


def arguments(folder, *more):
    files = ["--state", folder / "state", "--forecasts", folder / "out.jsonl"]
    return ["serve", *files, "--listen", "127.0.0.1:0", *READING, *MEMBERS, *more]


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
    assert served.metric("erelong_refits_total", cluster="sim", model="trees.runtime_seconds") is not None
    assert served.metric("erelong_lag_messages") is not None
    assert all(line.startswith(("#", "erelong_")) for line in served.get("/metrics")[1].splitlines())


@pytest.mark.prometheus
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
    first = max((tmp_path / "state").glob("checkpoint-*"))

    service = start(*arguments(tmp_path, log, "--skip-history")).ready()
    append(log, "".join(sacct.changes([job])[0].text for job in jobs[55:]))
    service.until(lambda: len(first_forecasts(tmp_path)) >= 10)
    service.stop()
    assert [forecast["job_id"] for forecast in first_forecasts(tmp_path)] == [job.job_id for job in jobs[50:]]
    with closing(sqlite3.connect(tmp_path / "state" / "journal.sqlite")) as journal:
        [oldest] = journal.execute("SELECT min(id) FROM messages").fetchone()
    assert first.name == f"checkpoint-{oldest - 1:012}.json.zst", "the journal reaches back to the fallback"

    assert start(*arguments(tmp_path)).ready().status("sim")["events"]["submitted"] == 60


def test_a_service_starts_from_a_backtest_and_skips_the_history_that_it_learned(start, tmp_path):
    jobs = simulate(120).jobs
    rows = sacct.changes(jobs)
    log, saved = tmp_path / "sacct.log", tmp_path / "saved"
    log.write_text(sacct.HEADER + "".join(row.text for row in rows[:200]))
    erelong("backtest", log, *READING, *MEMBERS, "--save", saved, "--forecasts", tmp_path / "before.jsonl")
    append(log, "".join(row.text for row in rows[200:]))
    expected, _ = replay(events_in(log))

    service = start(*arguments(tmp_path, log, "--start-from", saved)).ready()
    assert service.status("sim")["outcomes"] == 120
    service.stop()
    assert (read_lines(tmp_path / "before.jsonl") + read_lines(tmp_path / "out.jsonl"))[: len(expected)] == expected

    saved.write_bytes(saved.read_bytes()[:-1])
    assert f"{saved} is damaged" in erelong(*arguments(tmp_path, "--start-from", saved), expect=1).stderr


def test_ingested_events_are_journalled_without_their_scripts(tmp_path):
    async def run():
        outputs, stop = [], threading.Event()
        service = Service(config_in(tmp_path), None, on_output=outputs.extend)
        serving = asyncio.create_task(service.run(stop))
        while not (await service.ready() or serving.done()):
            await asyncio.sleep(0.05)
        await service.ingest([replace(decode(submitted("1"), Event), script="TOKEN=hunter2")])
        while not (outputs or serving.done()):
            await asyncio.sleep(0.05)
        stop.set()
        await serving
        return outputs

    assert [forecast.job_id for forecast in asyncio.run(run())] == ["1"]
    journal = (tmp_path / "journal.sqlite").read_bytes()
    assert b'"submitted"' in journal
    assert b"hunter2" not in journal


def test_a_state_folder_is_for_one_process(start, tmp_path):
    start(*arguments(tmp_path)).ready()
    assert str(tmp_path / "state") in erelong(*arguments(tmp_path), expect=1).stderr


def test_a_port_in_use_is_explained(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        done = erelong("serve", "--state", tmp_path, "--listen", listen, expect=1)
    assert f"cannot listen on {listen}" in done.stderr


def test_a_stop_during_a_backlog_applies_the_batch_that_was_read_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr("streams.standalone.service._LARGE_BYTES", 0)

    class Backlog:
        caught_up, status, batches = False, None, 0

        def next_batch(self):
            self.batches += 1
            return [decode(submitted(str(self.batches)), Event)]

        def snapshot(self):
            return {"batches": self.batches}

        def close(self):
            pass

    def stop_at_the_fifth(new):
        outputs.extend(new)
        if len(outputs) >= 5:
            stop.set()

    source, outputs, stop = Backlog(), [], threading.Event()
    asyncio.run(Service(config_in(tmp_path), lambda _: source, on_output=stop_at_the_fifth).run(stop))
    assert [forecast.job_id for forecast in outputs] == ["1", "2", "3", "4", "5", "6"]
    assert source.batches == 6
