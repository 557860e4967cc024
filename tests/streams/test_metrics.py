import asyncio
import threading
import time

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from erelong_protocol.codec import encode
from erelong_protocol.escaping import escape_text
from streams.host import metrics
from streams.host.clusters import Clusters
from streams.host.engine_thread import EngineThread
from streams.host.shard import ShardStats
from streams.host.status_cache import StatusCache
from tests.predictors.support import START, event, job
from tests.processes import PATIENCE
from tests.streams.inputs import config_in
from tests.streams.services import READ, http_service, in_loop


@pytest.fixture
def engines(tmp_path):
    with EngineThread(config_in(tmp_path)) as thread:
        yield thread


def tell(engines, one):
    asyncio.run(engines.call(Clusters.apply, encode(one), None, "test"))


async def scrape(engines):
    return metrics.render(await StatusCache(engines).read(), metrics.Process(None, 0, 0, {}))


def samples(engines, name):
    text = asyncio.run(scrape(engines)).decode()
    return [one for family in text_string_to_metric_families(text) for one in family.samples if one.name == name]


def test_history_and_a_backlog_are_both_catching_up(engines):
    def catching_up():
        return [one.value for one in samples(engines, "erelong_catching_up")]

    tell(engines, event("submitted", START, job(1), retrospective=True))
    assert catching_up() == [1]
    tell(engines, event("tick", START + 10))
    assert catching_up() == [0]
    asyncio.run(engines.call(Clusters.shard)).stats.lag = metrics.BACKLOG_MESSAGES
    assert catching_up() == [1]


def test_a_scrape_goes_ahead_of_the_rest_of_a_message(engines, monkeypatch):
    monkeypatch.setattr("streams.host.status_cache.MAX_WAIT_SECONDS", PATIENCE)
    tell(engines, event("tick", START))
    message, gate = b"\n".join(encode(event("tick", START + second)) for second in (1, 2, 3)), threading.Event()

    async def race():
        work = [
            asyncio.create_task(engines.call(lambda _: gate.wait())),
            asyncio.create_task(engines.call(Clusters.apply, message, None, "test")),
            asyncio.create_task(scrape(engines)),
        ]
        await asyncio.sleep(0.01)
        gate.set()
        return (await asyncio.gather(*work))[-1]

    assert b'erelong_events_total{cluster="c",kind="tick"} 1.0' in asyncio.run(race())


def test_a_slurm_partitions_name_stays_one_label(engines):
    name = 'a"} 1\nerelong_forged{x="\\'
    tell(engines, event("submitted", START, replace(job(1), partition=name)))
    found = samples(engines, "erelong_forecast_wait_seconds")
    assert [one.labels for one in found] == [
        {"cluster": "c", "partition": escape_text(name), "size_class": "1", "level": level}
        for level in ("p10", "p50", "p90")
    ]


def test_labels_stay_short_and_give_each_series_once(engines):
    for number, name in enumerate(["\U000e0001" * 63 + "a", "\U000e0001" * 63 + "b", "a\x1b", r"a\x1b"]):
        tell(engines, event("submitted", START, replace(job(number), partition=name)))
    labels = [one.labels["partition"] for one in samples(engines, "erelong_forecast_jobs")]
    assert len(labels) == len(set(labels)) == 3
    assert all(label.isprintable() and len(label) <= 64 for label in labels)


def test_only_changes_that_no_checkpoint_holds_are_unsaved():
    stats = ShardStats()
    assert stats.unsaved_seconds == 0
    stats.changed()
    began = time.monotonic()
    stats.changed()  # while the checkpoint is being written
    stats.checkpointed(1, began)
    assert stats.unsaved_seconds > 0
    stats.checkpointed(1, time.monotonic())
    assert stats.unsaved_seconds == 0


@in_loop
async def test_requests_are_counted_and_timed_by_their_routes_pattern():
    async with http_service(read_token=READ) as service:
        for path in ("/v1/clusters/east/jobs/4711?user=ada", "/v1/clusters/west/jobs/4712", "/ada", "/v1/forecast"):
            await service.ask(path, token=READ)
        await service.ask("/v1/status")
        text = (await service.ask("/metrics", token=READ))[1]
    found = [one for family in text_string_to_metric_families(text) for one in family.samples]
    job_route = "/v1/clusters/{cluster}/jobs/{job_id}"
    assert {tuple(one.labels.values()): one.value for one in found if one.name == "erelong_http_requests_total"} == {
        (job_route, "404"): 2,
        ("(other)", "404"): 1,
        ("(other)", "405"): 1,
        ("/v1/status", "401"): 1,
    }
    assert f'erelong_http_request_duration_seconds_count{{route="{job_route}"}} 2.0' in text
