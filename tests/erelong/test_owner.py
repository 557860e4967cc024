"""`erelong eta` and `erelong advise` against a real service. tests/live/ adds the real schedulers."""

import asyncio
import json
import re
import shlex
import subprocess
import time
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace
from typer.testing import CliRunner

from connectors.slurm.submit import script
from connectors.slurm.submit.defaults import Defaults
from connectors.writeback import Annotation
from erelong.cli.main import app
from erelong.cli.options.client import own_name
from erelong.client import Client, ClientError
from erelong.owner import words
from erelong.owner.reasons import in_words, is_blocked
from erelong.owner.write_back import is_material
from erelong_protocol.codec import encode
from erelong_protocol.records import Event
from predictors.engine import job_store
from tests.erelong.owners import GIB, event, history, request, workflow_history
from tests.processes import COMMAND, Running, erelong, eventually
from tests.streams.services import event as submit_line
from tests.streams.services import http_service, in_loop

PAGE = (Path(__file__).parents[2] / "docs" / "job-owners.md").read_text().partition("\n## Write-back\n")[0]
FILES = dict(re.findall(r"`([\w.]+)`:\n\n```(?:bash|ini|xml)\n(.*?)```", PAGE, re.S))
ME, TOKEN, HOUR = own_name(), "a-token-for-the-tests", 3600

pytestmark = pytest.mark.slow


def open_jobs(now):
    def job(job_id, user=ME, name="relax", **fields):
        return request(user, name, job_id=job_id, submit_time=now - 300, **fields)

    waiting = [
        job("4700", "bo", "secret-project"),
        job("4711", reason="Priority"),
        job("4712", state="held", reason="Dependency"),
        job("4713"),
        *(job(f"4720_{task}", array_id="4720") for task in range(25)),
        job("4730", name="\x1b[2Jodd\nname"),
        job("4740", partition="drained", attempt=2),
        job("4750"),
        *(job(str(number), state="held", depends_on=(str(number - 1),)) for number in (4751, 4752)),
    ]
    running = replace(job("4713"), state="running", start_time=now - 60)
    drained = Event(cluster="alpha", time=now - 300, kind="capacity", partition="drained", cpus=0)
    return [drained, *(event("submitted", each, now - 300) for each in waiting), event("started", running, now - 60)]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder, now = tmp_path_factory.mktemp("owner"), int(time.time())
    (token := folder / "token").write_text(TOKEN)
    tokens = ["--ingest-token-file", token]
    running = Running(["serve", "--state", folder / "state", "--listen", "127.0.0.1:0", *tokens], folder / "log")
    try:
        address = re.search(r"Listening on http://(\S+)", running.ready().log)[1]
        connection = HTTPConnection(address)
        body = b"\n".join(
            map(encode, [*workflow_history(ME, now - 45 * 86400), *history(ME, now - 40 * 86400), *open_jobs(now)])
        )
        connection.request("POST", "/v1/events", body, {"Authorization": f"Bearer {TOKEN}"})
        assert connection.getresponse().status == 200
        connection.close()
        running.until(lambda: running.get("/v1/clusters/alpha/jobs/4713")[1].get("job", {}).get("start_time"))
        yield f"http://{address}"
    finally:
        running.kill()


@pytest.fixture
def run(service, tmp_path, monkeypatch):
    """Runs a command in this process, in a folder with the page's files, and with no scheduler on the PATH."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    for name, value in {"PATH": str(tmp_path), "ERELONG_URL": service, "ERELONG_STALE_AFTER": str(HOUR)}.items():
        monkeypatch.setenv(name, value)

    def run(*args, expect=0):
        done = CliRunner().invoke(app, args, catch_exceptions=False)
        assert done.exit_code == expect, done.output
        return json.loads(done.stdout) if "--json" in args else done.output

    return run


def test_a_waiting_job_has_ranges_a_reason_and_a_place_in_the_queue(run):
    report = run("eta", "4711", "--json")
    [job] = report["jobs"]
    assert report["as_of"] <= job["start"]["p10"] <= job["start"]["p50"] <= job["start"]["p90"] <= job["end"]["p90"]
    # The cluster has only ever run one job at a time, and one is running and another ahead.
    assert 0.7 * HOUR < job["start"]["p50"] - job["submit_time"] < 13 * HOUR
    assert not report["stale"]
    text, now = run("eta", "4711"), time.time()
    assert words.span(job["start"]["p10"], job["start"]["p90"], now) in text
    assert re.search(r"all 4 CPUs .*are in use; the first is free around .* \(Priority\)", text)
    assert "behind 1 older job for 4 CPUs" in text


def test_the_deck_and_the_script_go_with_each_question(run, monkeypatch):
    sent, outlook = [], Client.outlook
    monkeypatch.setattr(Client, "outlook", lambda self, job, risk: sent.append(job) or outlook(self, job, risk))
    run("advise", "job.sh", "--input", "deck.xml")
    assert {(job["script"], job["deck"]) for job in sent} == {(FILES["job.sh"], FILES["deck.xml"])}


def test_a_deck_that_is_too_long_is_left_out_with_a_note(run, tmp_path):
    (deck := tmp_path / "long.xml").write_text(f"<a>{'<b>1</b>' * 10_000}</a>")
    assert "The input deck is not read" in run("advise", "job.sh", "--input", str(deck))


def test_held_running_ended_and_unknown_jobs(run):
    held = run("eta", "4712")
    assert all(
        said in held for said in ("is waiting", "unknown until it is free to start", "depends on a job", "Runs for")
    )
    [running] = run("eta", "4713", "--json")["jobs"]
    assert running["start"] is None
    assert running["end"]["p50"] - running["start_time"] == pytest.approx(2400, rel=0.3)
    assert re.search(
        r"Job 200 \(\w+\) (has completed|was stopped|ran out).*Ended", run("eta", "200", "--explain"), re.S
    )
    with pytest.raises(ClientError, match="knows no job 99999 on alpha"):
        run("eta", "99999")
    with pytest.raises(ClientError, match="no cluster 'beta', only alpha"):
        run("eta", "1", "--cluster", "beta")


def test_a_requeued_job_in_a_drained_partition_is_told_why_it_has_no_start(run):
    text, cause = run("eta", "4740"), r"not as things stand\s+(Runs for.*\s+)?Why +its partition has no usable CPUs"
    assert re.search(rf"is waiting in drained.\s+Requeued .*\s+Starts +{cause}", text)
    assert re.search(rf"Job 4740:\s+Starts +{cause}", run("eta"))


def test_a_part_of_a_heterogeneous_job_is_found_under_its_plain_id(run):
    assert [job["job_id"] for job in run("eta", "4711+1", "--json")["jobs"]] == ["4712"]
    with pytest.raises(ClientError, match="knows no job"):
        run("eta", "4700+11")  # which is another user's


def test_an_array_is_one_line_by_any_id_that_a_scheduler_prints(run):
    for job_id in ("4720", "4720_[0-24%5]", "4720;alpha", "4720.", "4720.0-24", "4720_*"):
        assert re.match(r"Array 4720 \(relax\): 25 waiting; ends .*, around ", run("eta", job_id)), job_id
    assert [job["job_id"] for job in run("eta", "4720_3.batch", "--json")["jobs"]] == ["4720_3"]
    report = run("eta", "4720", "--json")
    assert (len(report["jobs"]), report["progress"]["tasks"]) == (25, {"pending": 25})


def test_a_chain_is_a_tree_and_ones_own_work_is_summed_up(run):
    text = run("eta", "4750")
    assert re.search(
        r"The whole workflow: 3 waiting; ends .*\n.*\n  4750 .*holds it up\n  `-4751 .*\n    `-4752 ", text
    ), text
    assert "Your open work: 1 running, 32 waiting; no end is in sight." in run("eta")


def test_it_prints_the_address_of_the_same_on_the_page(run, service):
    for args, shown in {("4720_[0-24]",): "job=4720", ("4711+1",): "job=4712", (): f"user={ME}"}.items():
        assert f"Follow it at {service}/#cluster=alpha&{shown}\n" in run("eta", *args)


def test_watching_ends_when_the_job_has(run, service):
    job = request("bo", "relax", job_id="4790", submit_time=int(time.time()) - 300)
    client = Client(service, TOKEN)
    client.ingest([event("submitted", job, job.submit_time)])
    eventually(lambda: client.jobs("alpha", user="bo").total == 2)
    command = [*COMMAND, "eta", "4790", "--watch", "--every", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        states = [json.loads(watch.stdout.readline())["jobs"][0]["state"]]
        client.ingest([event("ended", replace(job, state="cancelled", end_time=job.submit_time), job.submit_time)])
        states += [json.loads(line)["jobs"][0]["state"] for line in watch.stdout]
    assert (states[0], states[-1], watch.returncode) == ("pending", "cancelled", 0)


def test_the_page_on_workflows_leads_to_a_finish_time_and_configs(run, service, capsys):
    page = (Path(__file__).parents[2] / "docs" / "workflows.md").read_text()
    commands = re.findall(r"^erelong ((?:eta|workflow-config)[^#>\n]*)", page, re.M)
    *etas, nextflow, snakemake = (run(*command.split()) for command in commands)
    assert ["ends" in text or "no end" in text for text in etas] == [True] * 3
    assert re.search(r"withName: '\(\?i\)qc\[_:\]trim' \{\s+time = \{ \d+\.min \* 2", nextflow)
    resources = yaml.safe_load(snakemake)["set-resources"]
    first, second = (eval(resources["align"]["mem_mb"], {"attempt": attempt}) for attempt in (1, 2))
    assert (list(resources), 2048 < first < 3500, second) == (["align", "merge"], True, 2 * first)
    example = re.search(r"```python\n(.*?)```", page, re.S)[1]
    exec(example.replace("http://127.0.0.1:8642", service).replace("ada", ME), {})
    assert re.search(r"It takes about \d+ s", capsys.readouterr().out)


def test_an_explanation_has_its_three_parts_and_no_one_elses_job_name(run):
    text = run("eta", "4711", "--explain")
    assert all(part in text for part in ("latest similar jobs", "GRTP's catalogue", "main influences"))
    assert "secret" not in run("eta", "4700", "--explain") + str(run("eta", "4700", "--explain", "--json"))
    assert r"(\x1b[2Jodd\nname)" in run("eta", "4730")


def test_a_stale_feed_is_said(service):
    done = erelong("eta", "4711", "--url", service, "--stale-after", 30, "--json", env={"PATH": ""})
    assert "the feed is stale: erelong last heard from alpha" in done.stderr
    assert json.loads(done.stdout)["stale"]


def test_advice_can_be_pasted_into_the_script(run, service, monkeypatch):
    monkeypatch.setenv("ERELONG_RISK", "0.25")  # so short a history leaves the far tail to the time of day
    report = run("advise", "job.sh", "--json")
    assert [line.partition("=")[0] for line in report["lines"]] == ["#SBATCH --time", "#SBATCH --mem-per-cpu"]
    changed = {"time_limit_seconds": report["time"]["advised"], "memory_requested_bytes": report["memory"]["advised"]}
    forecast = Client(service).forecast(report["job"] | changed | {"script": FILES["job.sh"]})
    assert report["advised_wait_seconds"]["p50"] == forecast.wait_seconds.p50
    text = run("advise", "job.sh")
    assert all(said in text for said in (*report["lines"], "150 similar jobs", "25%", "would start", "(job.sh:"))
    Path("job.sh").write_text(FILES["job.sh"].replace("\n\n", "\n" + "\n".join(report["lines"]) + "\n", 1))
    again = run("advise", "job.sh", "--json")
    assert (again["time"]["asked"], again["memory"]["asked"]) == (
        report["time"]["advised"],
        report["memory"]["advised"],
    )


def test_advice_for_htcondor_adds_no_limit(run):
    assert [line.partition(" = ")[0] for line in run("advise", "job.sub", "--risk=0.25", "--json")["lines"]] == [
        "request_memory"
    ]


def test_advice_says_when_it_knows_too_little_or_would_be_overridden(run):
    assert "too little is known: 3 similar jobs, where advice needs 5" in run("advise", "job.sh", "--with", "-J rare")
    assert "don't show how much more they needed" in run("advise", "job.sh", "--with", "-J endless")
    assert "--with overrides the file" in run("advise", "job.sh", "--risk=0.25", "--with", "-t 12:00:00")


def test_advice_is_for_the_memory_that_a_job_holds_and_not_what_slurm_records(run):
    report = run("advise", "job.sh", "--with", "-n4 -c1 --ntasks-per-gpu=2 --mem-per-gpu=8G", "--risk=0.25", "--json")
    assert (report["job"]["gpus"], report["memory"]["asked"], report["memory"]["verdict"]) == (2, 16 * GIB, "lower")
    Path("gpu.sh").write_text("#!/bin/sh\n#SBATCH -J relax -G1 --cpus-per-gpu=4 --mem-per-cpu=1G\n")
    report = run("advise", "gpu.sh", "--risk=0.25", "--json")
    assert (report["job"]["memory_requested_bytes"], report["memory"]["asked"]) == (GIB, 4 * GIB)
    assert report["memory"]["verdict"] != "raise"


def test_what_cannot_be_read_gets_no_figure(run):
    report = run("advise", "job.sh", "--with", "--exclusive --mem-per-cpu=100M", "--json")
    assert (report["memory"]["verdict"], report["memory"]["advised"]) == ("unread", None)
    assert "since --exclusive gives it all the CPUs" in "".join(report["notes"])
    for line in ("request_memory = 2 * MemoryUsage", "request_cpus = TARGET.Cpus"):
        report = run("advise", "job.sub", "--with", line, "--json")
        assert (report["memory"]["verdict"], report["lines"]) == ("unread", [])
        assert f"only HTCondor can work out {line.split()[0]}" in run("advise", "job.sub", "--with", line)


def test_advice_shows_control_characters_as_text(run):
    Path("odd\x1b[2J.sh").write_text("#!/bin/sh\n#SBATCH -p '\x1b]0;x\x07'\n # SBATCH -t 5\n")
    text = run("advise", "odd\x1b[2J.sh")
    assert all(line.isprintable() for line in text.split("\n"))
    assert text.count("odd\\x1b[2J.sh") == 2


def test_advice_keeps_within_the_partitions_longest_limit(run, monkeypatch):
    monkeypatch.setattr(script, "defaults_for", lambda *_: Defaults(max_seconds=12 * HOUR))
    assert "Its partition allows only 12 h" in run("advise", "job.sh", "--with", "-J endless")
    monkeypatch.setattr(script, "defaults_for", lambda *_: Defaults(max_seconds=600))
    report = run("advise", "job.sh", "--risk=0.25", "--with", "-t 10", "--json")
    assert (report["time"]["verdict"], report["time"]["advised"]) == ("tight", None)
    assert "its partition allows 10 min" in report["notes"][0]
    monkeypatch.setattr(script, "defaults_for", lambda *_: Defaults(max_seconds=HOUR))
    text = run("advise", "job.sh")
    assert all(said in text for said in ("as it stands it won't start", "Try:", "#SBATCH --time=01:00:00"))
    assert "Wait" not in text


def test_advice_says_why_it_keeps_a_roomy_request_and_why_there_is_no_wait(run):
    text = run("advise", "job.sh", "--risk=0.001", "--with", "-p drained -t 5-0")
    assert "keep it at 5 d" in text
    assert "The latest jobs used far less time" in text
    assert "reached its limit" not in text
    assert "unknown while its partition has no usable CPUs" in text


@pytest.mark.parametrize(
    "args",
    [
        ("advise", "job.sh", "--risk", "5"),
        ("eta", "--explain"),
        ("eta", ".."),
        ("eta", "--url", "ftp://x"),
        ("write-back",),
    ],
)
def test_bad_usage(run, args):
    run(*args, expect=2)


def test_the_pages_examples_run(run):
    commands = re.findall(r"^erelong (.*)", "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S)), re.M)
    assert len(commands) >= 6
    for command in commands:
        assert run(*shlex.split(command, comments=True))


def test_times_are_local_and_name_a_change_of_the_clocks(monkeypatch):
    now = datetime(2026, 3, 28, 22, 30, tzinfo=UTC).timestamp()
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        moments = [words.moment(now + hours * HOUR, now) for hours in (0, 1, 4, -72)]
        spans = [words.span(now + first * HOUR, now + last * HOUR, now) for first, last in ((-1, 0), (0, 1), (4, 5))]
        note = Annotation((now, now + HOUR), (now + HOUR, now + 4 * HOUR), 25)
        text = str(note)
    time.tzset()
    assert moments == ["today 23:30", "tomorrow 00:30", "tomorrow 04:30 CEST", "Wed 25 Mar 23:30"]
    assert spans == [
        "today 22:30 to 23:30",
        "today 23:30 to tomorrow 00:30",
        "tomorrow 04:30 CEST to tomorrow 05:30 CEST",
    ]
    assert text.endswith("end=2026-03-29T00:30+01:00/2026-03-29T04:30+02:00 time-min=25")
    assert Annotation.parse(text) == note


def test_reasons_tell_a_wait_from_a_request_that_can_never_run():
    assert "must be changed" in in_words("QOSMaxWallDurationPerJobLimit")
    assert "other jobs have reached" in in_words("QOSMaxJobsPerUserLimit")
    assert "never start" in in_words("DependencyNeverSatisfied")
    assert is_blocked("PartitionTimeLimit", "short")
    assert not is_blocked("PartitionTimeLimit", "short,long")
    assert not is_blocked("QOSMaxJobsPerUserLimit", "short")
    assert in_words("via condor_hold (by user bo)") == "via condor_hold (by user bo)"


def test_only_a_material_change_is_worth_a_write():
    old = Annotation((HOUR, 8 * HOUR), (2 * HOUR, 10 * HOUR))
    assert not is_material(old, Annotation((HOUR + 900, 9 * HOUR), (2 * HOUR, 12 * HOUR)), 0)
    assert is_material(old, Annotation((3 * HOUR, 8 * HOUR), old.end), 0)
    assert is_material(old, Annotation(None, old.end), 0)
    assert is_material(old, None, 0)
    assert not is_material(None, None, 0)


@in_loop
async def test_an_unknown_job_may_have_been_refused_only_where_there_was_no_room(monkeypatch):
    monkeypatch.setattr(job_store, "MAX_OPEN_JOBS", 2)
    async with http_service(submit_line("1"), submit_line("2")) as service:

        async def told():
            return str((await asyncio.to_thread(CliRunner().invoke, app, ["eta", "3", "--url", service.url])).exception)

        assert (await told()).endswith("soon forgotten.")
        await service.apply(submit_line("3"))
        assert (await told()).endswith("so it may have been refused.")
