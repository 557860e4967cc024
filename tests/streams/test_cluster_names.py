"""Clusters kept apart, renamed and removed, and warm-started under any name: in `serve`, and in the workers."""

import asyncio
import threading
import time
from contextlib import suppress

import pytest

from connectors.kafka.config import BrokerError
from erelong_protocol.codec import encode
from erelong_protocol.records import Event, Measures, Site
from predictors.engine.engine import Engine
from streams.checkpoints import renaming
from streams.checkpoints.file_store import FileCheckpointStore
from streams.checkpoints.warm_start import save_warm_start
from streams.host.clusters import Clusters
from streams.standalone.service import Service
from tests.processes import erelong, eventually
from tests.streams.inputs import SETTINGS, append, config_in, events_in, sacct_log, submitted
from tests.streams.pipeline import Pipeline, home
from tests.streams.services import INGEST

QUICK = ["--members", "last2"]


@pytest.fixture
def serve(start, tmp_path):
    def serve(*more, refused=False):
        words = ["serve", "--state", tmp_path / "state", "--listen", "127.0.0.1:0", *QUICK, *more]
        return erelong(*words, expect=1).stderr if refused else start(*words).ready()

    return serve


@pytest.fixture
def kafka(brokers, prefix, tmp_path, start):
    return Pipeline(brokers, prefix, tmp_path, start).create()


def connect(kafka, log, *more, expect=0):
    state = log.with_suffix(".state")
    return erelong("connect", log, *kafka.options, "--state", state, "--once", *more, expect=expect).stderr


def ended(service):
    return {name: status["events"]["ended"] for name, status in service.get("/v1/status")[1]["clusters"].items()}


def warm_start_of(log, cluster="default"):
    engine = Engine(cluster, SETTINGS)
    for event in events_in(log, cluster):
        engine.apply(event)
    save_warm_start(log.with_suffix(".saved"), engine)
    return log.with_suffix(".saved")


def test_serve_names_refuses_renames_and_removes_a_cluster(serve, tmp_path):
    log, state = sacct_log(tmp_path / "one", "alpha"), ["--state", tmp_path / "state"]
    service = serve(log)
    assert ended(service) == {"alpha": 3}
    assert "in use by another process" in erelong("clusters", "remove", "alpha", *state, expect=1).stderr
    service.stop()
    assert "belongs to the scheduler" in serve(sacct_log(tmp_path / "two", "beta", first=50), refused=True)

    assert "has no cluster 'alfa'" in erelong("clusters", "rename", "alfa", "north", *state, expect=1).stderr
    erelong("clusters", "rename", "alpha", "north", *state)
    max((tmp_path / "state").glob("checkpoint-*")).unlink()  # as if it had crashed before it saved the change
    service = serve(sacct_log(log, "alpha", jobs=5))
    assert ended(service) == {"north": 5}
    assert service.get("/v1/clusters/north/jobs/1")[1]["job"]["cluster"] == "north"
    assert "alpha" not in service.get("/metrics")[1]
    service.stop()

    erelong("clusters", "remove", "north", *state)
    service = serve(tmp_path / "two")
    assert ended(service) == {"beta": 3}
    assert "north" not in service.get("/metrics")[1]


def test_workers_keep_sites_apart_and_their_clusters_can_be_renamed_and_removed(kafka, tmp_path):
    alpha, beta = sacct_log(tmp_path / "a", "alpha"), sacct_log(tmp_path / "b", "beta", jobs=4)
    nameless, second = sacct_log(tmp_path / "c", jobs=5), sacct_log(tmp_path / "d", jobs=6, start=1_700_000_500)
    for log in (alpha, beta, nameless):
        connect(kafka, log)
    assert "Give each scheduler a --cluster of its own" in connect(kafka, second, expect=1)
    connect(kafka, second, "--cluster", "other")
    kafka.produce([encode(Event(cluster="alpha", time=1, kind="tick", scheduler="pbs/alpha//"))], "alpha")
    worker = kafka.worker().ready()
    assert ended(worker) == {"alpha": 3, "beta": 4, "default": 5, "other": 6}
    [rejection] = kafka.records(kafka.topics.rejected)
    assert "belongs to the scheduler 'slurm/alpha//'" in rejection["reason"]
    assert "Stop them all" in erelong("clusters", "remove", "beta", *kafka.options, expect=1).stderr
    worker.stop()

    assert home("alpha") != home("north")
    erelong("clusters", "rename", "alpha", "north", *kafka.options)
    erelong("clusters", "rename", "alpha", "north", "--state", alpha.with_suffix(".state"))
    erelong("clusters", "remove", "beta", *kafka.options)
    connect(kafka, sacct_log(alpha, "alpha", jobs=7))
    assert "no checkpoint holds" in erelong("clusters", "remove", "north", *kafka.options, expect=1).stderr
    worker = kafka.worker().ready()
    assert ended(worker) == {"north": 7, "default": 5, "other": 6}
    assert not any(name in worker.get("/metrics")[1] for name in ("alpha", "beta"))


def test_a_rename_in_kafka_that_was_cut_short_can_be_finished(kafka, tmp_path, monkeypatch):
    def held(cluster):
        return {
            name: one.status().outcomes for name, one in kafka.checkpoints(home(cluster)).load().shard.engines.items()
        }

    def save_only_the_new(partition):
        if partition.number == home("alpha"):
            raise KeyboardInterrupt
        save(partition)

    def coordinator_is_up():
        with suppress(BrokerError):
            return renaming._check_stopped(kafka.brokers, kafka.topics) is None

    eventually(coordinator_is_up)  # a new broker has none until it is first asked
    kafka.checkpoints(home("alpha")).save(0, warm_start_of(sacct_log(tmp_path / "log"), "alpha").read_bytes())
    save = renaming._StoredShard.save
    with monkeypatch.context() as patch:
        patch.setattr(renaming._StoredShard, "save", save_only_the_new)
        with pytest.raises(KeyboardInterrupt):
            renaming.rename_in_kafka(kafka.brokers, kafka.topics, "alpha", "north")
    assert (held("alpha"), held("north")) == ({"alpha": 3}, {"north": 3})
    renaming.rename_in_kafka(kafka.brokers, kafka.topics, "alpha", "north")
    assert (held("alpha"), held("north")) == ({}, {"north": 3})


def test_a_backtest_with_no_name_starts_a_service_that_has_one_and_a_wrong_row_in_it_does_no_harm(serve, tmp_path):
    now = int(time.time())
    history, saved, live = (
        sacct_log(tmp_path / "history", jobs=20, start=now - 30_000),
        tmp_path / "saved",
        tmp_path / "live",
    )
    ahead = now + 10 * 365 * 86_400
    append(history, f"99|eve|COMPLETED|{ahead}|{ahead + 1}|{ahead + 5}|1\n")
    erelong("backtest", history, *QUICK, "--save", saved, "--private-data", "yes")
    service = serve(sacct_log(live, jobs=2, first=21, start=now - 30_000), "--cluster", "north", "--start-from", saved)
    append(live, f"100|ada|PENDING|{int(time.time())}|Unknown|Unknown|1\n")
    view = service.until(lambda: service.get("/v1/clusters/north/jobs/100")[1].get("current"))
    assert view["wait_seconds"]["p50"] < 120
    assert view["issued_at"] <= time.time()
    assert ended(service).keys() == {"north"}
    assert ended(service)["north"] >= 22
    service.stop()
    assert FileCheckpointStore(tmp_path / "state").load().shard.engines["north"].site.private


def test_a_warm_start_of_another_cluster_is_refused_and_a_service_with_no_name_takes_its_name(serve, tmp_path):
    saved, live = warm_start_of(sacct_log(tmp_path / "history"), "east"), sacct_log(tmp_path / "live", "alpha", first=4)
    assert "'west' would start cold" in serve(live, "--cluster", "west", "--start-from", saved, refused=True)
    assert ended(serve(live, "--start-from", saved)) == {"east": 6}


def test_a_warm_start_with_no_name_goes_to_the_workers_first_cluster_only(kafka, tmp_path):
    worker = kafka.worker("--start-from", warm_start_of(sacct_log(tmp_path / "history"))).ready()
    for count, cluster in enumerate(("alpha", "beta"), 1):
        kafka.produce([submitted("9", 1_700_010_000, cluster)], cluster)
        worker.until(lambda count=count: len(ended(worker)) == count)
    assert ended(worker) == {"alpha": 3, "beta": 0}
    assert "beta starts cold" in worker.log


def test_a_monitor_with_no_name_feeds_the_only_cluster_and_creates_none(serve, tmp_path):
    def post(body):
        assert service.request("POST", "/v1/events", body, {"Authorization": f"Bearer {INGEST}"})[0] == 200
        return service.ready().get("/v1/status")[1]["clusters"]

    (tmp_path / "token").write_text(INGEST)
    service = serve(sacct_log(tmp_path / "log", "alpha"), "--ingest-token-file", tmp_path / "token")
    load = encode(Event(cluster="default", time=1_700_003_000, kind="load", node="n1", load=Measures()))
    assert post(load)["alpha"]["events"]["load"] == 1
    post(submitted("1", cluster="beta"))
    assert {name: status["events"]["load"] for name, status in post(load).items()} == {"alpha": 1, "beta": 0}
    assert "Give the monitor its cluster's name" in service.log


@pytest.mark.parametrize("trusted_time", [True, False])
def test_a_clock_that_is_ahead_comes_back_only_by_a_trusted_time(tmp_path, trusted_time):
    now, clusters = 1_700_000_000, Clusters(config_in(tmp_path))
    ahead = [submitted("1", now - 60), submitted("2", now + 9 * 3600), submitted("3", now + 9 * 3600 + 1)]
    clusters.apply(b"\n".join(ahead), None, "before")
    list(clusters.apply_each(submitted("4", now), now, "now", trusted_time=trusted_time))
    assert clusters.served()["sim"].status().now == (now if trusted_time else now + 9 * 3600 + 1)


def test_an_open_cluster_is_private_after_a_start_until_its_source_has_reported_its_rules(tmp_path):
    class Slow:
        def __init__(self):
            self.caught_up, self.batches, self.asked = False, [], 0

        def next_batch(self):
            self.asked += 1
            return self.batches.pop() if self.batches else []

        def snapshot(self):
            return {}

        def close(self):
            pass

    async def run():
        source, stop, saved = Slow(), threading.Event(), warm_start_of(sacct_log(tmp_path / "log"), "sim")
        service = Service(config_in(tmp_path / "state", start_from=(saved,)), lambda _: source)
        serving = asyncio.create_task(service.run(stop))
        while source.asked < 3 and not serving.done():
            await asyncio.sleep(0.02)
        before = await service.engines.call(Clusters.site, "sim")
        source.batches.append([Event(cluster="sim", time=1, kind="site", site=Site())])
        asked = source.asked
        while source.asked < asked + 3 and not serving.done():
            await asyncio.sleep(0.02)
        after = await service.engines.call(Clusters.site, "sim")
        stop.set()
        await serving
        return before.private, after.private

    assert asyncio.run(run()) == (True, False)
