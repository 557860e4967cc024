import json
import math
import os
import re
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from erelong.simulation import sacct
from erelong.simulation.workload import simulate
from streams.checkpoints.warm_start import WarmStart
from tests.processes import COMMAND, ENVIRONMENT, PATIENCE, erelong, eventually

JOBS = simulate(600).jobs
START = 1_700_000_000

pytestmark = pytest.mark.slow


def backtest(log, *args, **options):
    return erelong("backtest", log, "--timezone", "UTC", *args, **options)


def written(folder, jobs):
    path = folder / "sacct.log"
    path.write_text(sacct.history(jobs))
    return path


def rows_of(table, target):
    """Each predictor's cells, from the target's part of the table."""
    part = re.search(rf"^\s*{target} (.*?)\n\s*\n", table, re.M | re.S)[1]
    return {name: cells for name, *cells in (re.split(r"\s{2,}", line.strip()) for line in part.splitlines())}


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def log(tmp_path):
    return written(tmp_path, JOBS[:40])


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """The table, the forecasts and the report of one run."""
    folder = tmp_path_factory.mktemp("backtest")
    out, report = folder / "out.jsonl", folder / "report.html"
    done = backtest(written(folder, JOBS), "--forecasts", out, "--report", report)
    return done.stdout, records_in(out), report.read_text(encoding="utf-8")


def test_each_job_is_forecast_at_its_submit(full):
    first = [(record["job_id"], record["issued_at"]) for record in full[1] if record["kind"] == "submit"]
    assert sorted(first) == sorted((job.job_id, job.submit_time) for job in JOBS)


def test_the_table_scores_the_forecasts_that_were_written(full):
    table, records, _ = full
    medians = {record["job_id"]: record["runtime_seconds"]["p50"] for record in records if record["kind"] == "submit"}
    ran = [job for job in JOBS if job.start_time is not None]
    scored = [job for job in ran if job.submit_time > min(job.end_time for job in ran)]
    errors = [abs(math.log((medians[job.job_id] + 60) / (job.runtime_seconds + 60))) for job in scored]
    rows = rows_of(table, "runtime")
    assert set(rows) == {"erelong", "user's limit", "last-2", "GRTP", "River"}
    assert rows["erelong"][:2] == [str(len(scored)), f"{sum(errors) / len(errors):.3f}"]


def test_json_has_the_same_figures_and_those_of_the_later_half(full, tmp_path):
    table, records, _ = full
    summary = json.loads(backtest(written(tmp_path, JOBS), "--json").stdout)
    ours = summary["all_jobs"]["runtime_seconds"]["predictors"]["erelong"]
    assert f"{ours['log_error']:.3f}" == rows_of(table, "runtime")["erelong"][1]
    p90s = {record["job_id"]: record["wait_seconds"]["p90"] for record in records if record["kind"] == "submit"}
    covered = [job.start_time - job.submit_time <= p90s[job.job_id] for job in JOBS[300:]]
    p10s = {record["job_id"]: record["wait_seconds"]["p10"] for record in records if record["kind"] == "submit"}
    early = [job.start_time - job.submit_time < p10s[job.job_id] for job in JOBS[300:]]
    later = summary["later_half"]["wait_seconds"]
    assert later["below_p10"] == pytest.approx(sum(early) / 300, abs=0.01)
    assert (later["jobs"], later["coverage"]["p90"]) == (300, pytest.approx(sum(covered) / 300, abs=0.01))


def test_the_report_agrees_with_the_table(full):
    table, _, report = full
    for target in ("runtime", "wait", "response", "memory", "efficiency"):
        section = re.search(rf'<section id="{target}">.*?</section>', report, re.S)[0]
        assert all(f"<td>{cells[name == 'erelong']}<" in section for name, cells in rows_of(table, target).items())
    assert "600 jobs from sacct.log" in report
    assert "Wait classes" in report
    assert not [job.user for job in JOBS if re.search(rf"\b{job.user}\b", report)]


def test_one_member_and_no_limits(tmp_path):
    log = written(tmp_path, [replace(job, time_limit_seconds=None) for job in JOBS[:200]])
    out, report = tmp_path / "out.jsonl", tmp_path / "report.html"
    done = backtest(log, "--members", "last2", "--forecasts", out, "--report", report)
    assert set(rows_of(done.stdout, "runtime")) == {"erelong", "last-2"}
    assert {name for record in records_in(out) for given in record["members"].values() for name in given} == {"last2"}
    page = report.read_text(encoding="utf-8")
    assert "too short to judge" in page
    assert "GRTP" not in page


def test_one_job_gives_no_scores(tmp_path):
    done = backtest(written(tmp_path, JOBS[:1]), "--report", tmp_path / "report.html")
    assert "Too few jobs" in done.stdout
    assert "No forecast could be scored" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_stated_capacity_counts_and_serve_agrees(full, tmp_path, start):
    log, out, served = written(tmp_path, JOBS), tmp_path / "out.jsonl", tmp_path / "served.jsonl"
    capacity = ("--capacity", "7", "--capacity", f"{JOBS[0].partition}=5", "--capacity", "nowhere=1")
    assert "'nowhere', but no job" in backtest(log, "--forecasts", out, *capacity).stderr
    assert records_in(out) != full[1]
    state = ("--state", tmp_path / "state", "--listen", "127.0.0.1:0")
    start("serve", log, "--timezone", "UTC", "--forecasts", served, *state, *capacity)
    eventually(lambda: served.exists() and served.read_bytes().count(b"\n") >= out.read_bytes().count(b"\n"))
    assert records_in(served) == records_in(out)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--members", "oracle"], "no member named 'oracle'"),
        (["--capacity", "gpu=many"], "'gpu=many' is not CPUS or PARTITION=CPUS"),
        (["--since", "last week"], "is not a date or a time"),
        (["--since", "2024-03-02", "--until", "2024-03-01"], "is not after"),
        (["--report", "."], "is a folder"),
        (["--forecasts", "-"], "give /dev/stdout"),
        (["--json", "--forecasts", "/dev/stdout"], "standard output is taken"),
        (["--report", "link"], "would be overwritten"),
        (["--forecasts", "sacct.log"], "would be overwritten"),
        (["--forecasts", "out", "--report", "./out"], "also given to --forecasts"),
    ],
)
def test_bad_usage_is_explained_and_touches_nothing(log, args, cause):
    before = log.read_bytes()
    log.with_name("link").symlink_to(log)
    assert cause in backtest(log, *args, expect=2, cwd=log.parent).stderr
    assert (log.read_bytes(), len(list(log.parent.iterdir()))) == (before, 2)


@pytest.mark.parametrize("option", ["--report", "--forecasts"])
def test_an_unwritable_output_fails_before_the_replay(log, tmp_path, option):
    done = backtest(log, option, tmp_path / "missing" / "out", expect=1)
    assert "out: No such file or directory" in done.stderr
    assert "Replaying" not in done.stderr


@pytest.mark.parametrize(("content", "cause"), [(sacct.HEADER, "no jobs in"), ("words\n", "not in a known format")])
def test_a_useless_log_leaves_an_earlier_report_alone(log, tmp_path, content, cause):
    log.write_text(content)
    report = tmp_path / "report.html"
    report.write_text("earlier")
    assert cause in backtest(log, "--report", report, expect=1).stderr
    assert report.read_text() == "earlier"


def test_pipes_carry_a_log_in_and_only_the_forecasts_out(log):
    done = backtest("/dev/stdin", "--forecasts", "/dev/stdout", input=log.read_text())
    assert {json.loads(line)["job_id"] for line in done.stdout.splitlines()} == {job.job_id for job in JOBS[:40]}
    assert "Log error" in done.stderr


def test_a_backtest_that_is_ended_leaves_no_temporary_files(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen([*COMMAND, "backtest", pipe], env=ENVIRONMENT | {"TMPDIR": str(tmp_path)}) as process:
        eventually(lambda: list(tmp_path.glob("erelong-*")))
        with pipe.open("w"):
            process.terminate()
        assert process.wait(PATIENCE) == 1
    assert list(tmp_path.iterdir()) == [pipe]


def test_after_ctrl_c_the_forecasts_so_far_are_written(tmp_path):
    script = """
from erelong.cli.main import main
from predictors.engine.engine import Engine

def apply(engine, events, usual=Engine.apply_decoded):
    if engine.status().forecasts >= 20:
        raise KeyboardInterrupt
    return usual(engine, events)

Engine.apply_decoded = apply
main()
"""
    log, out = written(tmp_path, JOBS[:40]), tmp_path / "out.jsonl"
    command = [sys.executable, "-c", script, "backtest", log, "--members", "last2", "--forecasts", out]
    assert subprocess.run(command, env=ENVIRONMENT, timeout=PATIENCE).returncode == 1
    assert 20 <= len(records_in(out)) < 40


def test_since_and_until_bound_the_replay(tmp_path):
    since, until = (datetime.fromtimestamp(JOBS[k].submit_time, UTC).replace(tzinfo=None) for k in (100, 200))
    out = tmp_path / "out.jsonl"
    window = "--since", since.isoformat(), "--until", str(until)
    summary = json.loads(backtest(written(tmp_path, JOBS), *window, "--forecasts", out, "--json").stdout)
    inside = [job for job in JOBS if JOBS[100].submit_time <= job.submit_time and job.end_time < JOBS[200].submit_time]
    assert 0 < summary["all_jobs"]["runtime_seconds"]["jobs"] <= len(inside)
    times = [record["issued_at"] for record in records_in(out)]
    assert min(times) == JOBS[100].submit_time < max(times) < JOBS[200].submit_time


def test_each_of_several_clusters_fares_as_it_would_alone(tmp_path):
    log, names = tmp_path / "both.psv", ("east", "../west")
    rows = (
        f"{k // 2}|ada|COMPLETED|{START + 99 * k}|{START + 100 * k}|{START + 103 * k}|{names[k % 2]}" for k in range(80)
    )
    log.write_text("\n".join(["JobID|User|State|Submit|Start|End|Cluster", *rows]))
    outputs = "--forecasts", tmp_path / "out.jsonl", "--report", tmp_path / "report.html", "--save", tmp_path / "seed"
    both = json.loads(backtest(log, "--json", "--members", "last2", *outputs).stdout)["clusters"]
    alone = backtest(log, "--json", "--members", "last2", "--cluster", names[1], *outputs[:2])
    assert (sorted(both), both[names[1]]) == (sorted(names), json.loads(alone.stdout))
    assert records_in(tmp_path / "out...%2Fwest.jsonl") == records_in(tmp_path / "out.jsonl")
    assert "east" in (tmp_path / "report.east.html").read_text()
    assert WarmStart([tmp_path / "seed.east"]).names == ["east"]


def test_a_closed_terminal_ends_several_clusters_quietly_and_leaves_no_copy_of_their_jobs(tmp_path):
    log, scratch = tmp_path / "both.psv", tmp_path / "scratch"
    rows = (f"{k}|ada|COMPLETED|{START + k}|{START + k}|{START + k + 9}|c{k % 2}" for k in range(20_000))
    log.write_text("\n".join(["JobID|User|State|Submit|Start|End|Cluster", *rows]))
    scratch.mkdir()
    command = [*COMMAND, "backtest", log, "--members", "last2", "--forecasts", tmp_path / "out.jsonl"]
    environment = ENVIRONMENT | {"TMPDIR": str(scratch)}
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup, which a backtest respects
    run = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True)
    signal.signal(signal.SIGHUP, before)
    with run:
        eventually((tmp_path / "out.c0.jsonl").exists)
        os.killpg(run.pid, signal.SIGHUP)
        assert "Traceback" not in run.communicate(timeout=PATIENCE)[1]
    assert (run.returncode, list(scratch.iterdir())) == (1, [])


def test_a_cluster_with_no_jobs_in_the_window_is_named(tmp_path):
    log = tmp_path / "both.psv"
    rows = (f"1|ada|COMPLETED|{at}|{at}|{at + 60}|{name}" for name, at in (("old", START), ("new", START + 86400)))
    log.write_text("\n".join(["JobID|User|State|Submit|Start|End|Cluster", *rows]))
    done = backtest(log, "--json", "--members", "last2", "--since", datetime.fromtimestamp(START + 1, UTC).isoformat())
    assert list(json.loads(done.stdout)["clusters"]) == ["new"]
    assert "The cluster old has no jobs between --since and --until" in done.stderr
