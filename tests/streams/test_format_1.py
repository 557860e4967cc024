"""State that erelong wrote at commit 3f01d9a opens whole. `write_format_1.py` tells how it was made."""

import json
import sqlite3
from contextlib import closing

import pytest

from erelong_protocol.codec import encode
from erelong_protocol.records import Event, Site
from erelong_protocol.texts import digest
from streams.checkpoints import format
from streams.host.clusters import Clusters
from streams.host.script_store import TextStore
from tests.archives import unpack
from tests.processes import ENVIRONMENT, erelong
from tests.streams.inputs import MEMBERS, READING, config_in, read_lines, submitted
from tests.streams.pipeline import Pipeline, home
from tests.streams.services import RELAYED
from tests.streams.write_format_1 import ARCHIVE, JOBS, KILLED_ROWS, SCRIPT, facts

ALL_ENDED = {"submitted": JOBS, "started": JOBS, "ended": JOBS, "outcomes": JOBS, "open": []}


@pytest.fixture
def old(tmp_path):
    unpack(ARCHIVE, tmp_path / "old")
    with closing(sqlite3.connect(tmp_path / "old/serve/scripts.sqlite")) as scripts, scripts:
        scripts.execute("UPDATE texts SET sent_at = 1e11")  # or they would have expired by now
    return tmp_path / "old"


@pytest.fixture
def serve(start):
    return lambda state, *more: start("serve", "--state", state, "--listen", "127.0.0.1:0", *MEMBERS, *more).ready()


def test_serves_folder_opens_with_its_checkpoint_journal_scripts_and_position(old, serve):
    said, state, log = json.loads((old / "serve.json").read_text()), old / "serve", old / "sacct.log"
    forecast = said.pop("lab/kill")
    service = serve(state, "--forecasts", old / "out.jsonl")
    assert facts(service) == said
    assert said["lab"]["open"] == ["stop", "kill"], "one from the checkpoint, and one from the journal"
    assert forecast["id"] in [one["id"] for one in read_lines(old / "out.jsonl")]
    assert "may be repeated with other values" in service.log
    service.stop()
    scripts = {digest(text): text for text in (f"{SCRIPT}# stop\n", f"{SCRIPT}# kill\n")}
    with closing(TextStore(state / "scripts.sqlite")) as store:
        assert store.find(scripts) == scripts
    assert format.unpack(max(state.glob("checkpoint-*")).read_bytes())["version"] == format.VERSION

    service = serve(state, log, *READING)
    assert facts(service)["sim"].items() >= ALL_ENDED.items()
    assert "warning" not in service.log


def test_a_cluster_in_serves_folder_can_be_renamed(old, serve):
    serve(old / "serve").stop()
    erelong("clusters", "rename", "sim", "north", "--state", old / "serve")
    assert facts(serve(old / "serve"))["north"] == json.loads((old / "serve.json").read_text())["sim"]


def test_the_checkpoints_in_kafka_open_and_the_events_after_them_are_applied(old, brokers, prefix, tmp_path, start):
    kafka, partition = Pipeline(brokers, prefix, tmp_path, start).create(), home("sim")
    for name in ("events", "checkpoints"):
        for path in sorted((old / name).iterdir()):
            key = path.name.split()[1].replace("+", "/")
            kafka.log(getattr(kafka.topics, name)).append(partition, key.encode(), [path.read_bytes()])
    kafka.log(kafka.topics.events).delete_before(partition, int(key.split("/")[1]))  # so nothing is learned anew
    said = json.loads((old / "worker.json").read_text())
    assert sum(said["sim"][kind] for kind in ("submitted", "started", "ended")) == KILLED_ROWS

    worker = kafka.worker().ready()
    assert facts(worker) == said
    assert worker.metric("erelong_gaps_total") == worker.metric("erelong_damaged_checkpoints_total") == 0
    kafka.connect_once(old / "sacct.log")  # with no position, so it repeats what was learned
    assert facts(worker.ready())["sim"].items() >= ALL_ENDED.items()
    worker.stop()
    shard = kafka.checkpoints(partition).load().shard
    assert (shard.upgraded, shard.engines["sim"].status().outcomes) == (False, JOBS)


def test_a_backtests_file_starts_a_service_that_learns_no_job_twice(old, serve):
    service = serve(old / "new", old / "sacct.log", *READING, "--start-from", old / "backtest.save")
    assert "sim starts from" in service.log
    assert facts(service)["sim"].items() >= ALL_ENDED.items()


def test_state_with_no_privacy_rules_and_no_source_gets_those_of_its_machine(old, serve, monkeypatch):
    def answer(*more, scontrol):
        (old / "scontrol").write_text(f"#!/bin/sh\n{scontrol}\n")
        (old / "scontrol").chmod(0o755)
        service = serve(old / "new", "--start-from", old / "backtest.save", *more)
        status, _ = service.request("GET", "/v1/clusters/sim/jobs", headers=RELAYED)
        service.kill()
        return status

    monkeypatch.setitem(ENVIRONMENT, "PATH", str(old))
    assert answer(scontrol="exit 1") == 503
    assert answer(scontrol="echo Could not establish a configuration source >&2; exit 1") == 200
    assert answer("--private-data", "yes", scontrol="exit 1") == 401


def test_a_connectors_cluster_is_private_until_a_source_reports_its_rules(old, tmp_path):
    [path] = (old / "serve").glob("checkpoint-*")
    migrated = format.decode(path.read_bytes(), "old")
    clusters = Clusters(config_in(tmp_path))
    clusters.add_shard(format.decode(format.encode(migrated), "new").shard)
    assert clusters.site("lab") == Site(), "another producer's cluster has no rules to wait for"
    clusters.apply(submitted("1").replace(b"{", b'{"source": "live-4567", ', 1), None, "an old connector")
    assert clusters.site("sim").private
    clusters.apply(encode(Event(cluster="sim", time=2, kind="tick", scheduler="htcondor///")), None, "a new one")
    assert clusters.site("sim") == Site()
    clusters.shard().behind = True
    assert clusters.site("sim").private
