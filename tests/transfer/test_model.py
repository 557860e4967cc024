"""Copies and load in the engines, driven as the runners drive them."""

import json
import lzma
from collections import deque
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from msgspec.structs import replace

from erelong_protocol.codec import encode
from erelong_protocol.records import Event, Job, Measures, RecordError, Rejection, Run
from predictors.engine import intake
from predictors.engine.engine import Engine
from predictors.state import codec, format1_models
from predictors.state.codec import dump
from predictors.transfer import network, pair_model, runs
from predictors.transfer.inputs import NAMES
from predictors.transfer.loads import MINUTES, Loads
from predictors.transfer.model import MAX_CLUSTERS, TransferModel, TransferState
from predictors.transfer.network import TransferMlp
from streams.host.clusters import Clusters
from tests.predictors.support import reloaded
from tests.streams.inputs import SETTINGS, config_in
from tests.transfer.generated import T0, events_of, finished, name_of, twins

LEVELS = np.array([0.1, 0.5, 0.9])


class Site:
    """Engines behind one log, into which their copies go back."""

    def __init__(self, *groups):
        self.clusters, self.log, self.outputs = Clusters(config_in(None, sharing=groups)), [], []

    def send(self, events, arrived_at=None):
        waiting = deque([b"\n".join(map(encode, events))])
        while waiting:
            self.log.append(waiting.popleft())
            self.outputs += self.clusters.apply(self.log[-1], arrived_at, "log")
            waiting += (message for _, message in self.clusters.copier.take("log", len(self.log)))
        assert not [one for one in self.outputs if isinstance(one, Rejection)]
        return self

    def run(self, *jobs):
        return self.send(events_of(*jobs))

    def __getitem__(self, cluster):
        return self.clusters.served()[cluster]

    def ask(self, cluster, name, **fields):
        job = Job(job_id="?", cluster=cluster, name=name, **{"user": "ada", "cpus": 4} | fields)
        return self[cluster].outlook(job, deadline=3600)


def shared():
    return Site(("hpc", "cloud"))


def halved(count):
    """Families that the cloud runs in half the time."""
    hpc = [finished("hpc", n, name_of(n), T0 + n, 1000 + 10 * n) for n in range(count)]
    return hpc, [finished("cloud", n, name_of(n), T0 + 5000 + n, 500 + 5 * n) for n in range(count)]


def load(time, cluster="cloud", source=None, **measures):
    return Event(cluster=cluster, time=time, kind="load", load=Measures(**measures), source=source, sequence=1)


def model_of(pairs):
    model = TransferModel("cloud")
    for job in (job for pair in pairs for job in pair):
        model.add(runs.run_of(job, job, 0, model.loads), job.end_time)
    return model


def test_the_network_has_the_papers_inputs_and_learns_around_missing_values():
    assert len(set(NAMES)) == 33
    random, mlp = np.random.default_rng(1), TransferMlp(3, 2)
    inputs = random.normal(size=(400, 3))
    inputs[::2, 1] = np.nan
    truth = np.column_stack([abs(inputs[:, 0]), np.where(np.isnan(inputs[:, 1]), 2, inputs[:, 1])])
    targets = truth.copy()
    targets[::3, 0] = np.nan
    mlp.learn(inputs[:300], targets[:300], np.ones(300), 1000)
    assert np.abs(mlp.predict(inputs[300:]) - truth[300:]).mean() < 0.08


def test_the_network_takes_over_where_speed_depends_on_the_job_and_its_ranges_hold():
    model, predictions, actual = TransferModel("cloud"), [], []
    for there, here in twins(500):
        model.add(runs.run_of(there, there, 0, model.loads), there.end_time)
        predictions.append(model.forecast(here.request(), here.submit_time, LEVELS).prediction)
        actual.append(runs.run_of(here, here, 0, model.loads))
        model.add(actual[-1], here.end_time)
    assert [one.method for one in predictions[:3]] == ["same_speed", "ratio", "ratio"]
    assert {one.method for one in predictions[100:]} == {"network"}
    ratios = np.array(
        [run.runtime_seconds / one.runtimes_seconds for one, run in zip(predictions, actual, strict=True)]
    )
    assert np.abs(ratios[100:, 1] - 1).mean() < 0.07
    assert 0.85 < (ratios[:, 2] <= 1).mean() < 0.97
    assert 0.85 < (ratios[:, 0] >= 1).mean() < 0.97
    misses = [abs(one.cpu_utilisation - run.used.cpu_utilisation) for one, run in zip(predictions, actual, strict=True)]
    assert fmean(misses[100:]) < 0.03
    assert {one.gpu_utilisation for one in predictions} == {None}


@pytest.mark.parametrize("first", ["hpc", "cloud"])
def test_a_job_that_never_ran_here_is_forecast_from_there_whichever_history_came_first(first):
    hpc, cloud = halved(30)
    hpc.append(finished("hpc", "new", "fresh", T0 + 99, 8000, 0.5))
    site = shared().run(*hpc).run(*cloud) if first == "hpc" else shared().run(*cloud).run(*hpc)
    outlook = site.ask("cloud", "fresh")
    transfer, forecast = outlook.transfer, outlook.forecast
    assert (transfer.source_cluster, transfer.source_job_id, transfer.method, transfer.pairs) == (
        "hpc",
        "new",
        "ratio",
        30,
    )
    assert (transfer.runtime_seconds.p50, transfer.cpu_utilisation) == (4000, 0.5)
    assert forecast.runtime_seconds == transfer.runtime_seconds
    assert 4000 == outlook.runtime_seconds < forecast.runtime_seconds.p99
    assert 4000 < forecast.response_seconds.p50 < 4200
    assert outlook.deadline_probability < 0.1
    assert site.ask("hpc", "fresh").transfer is None
    assert site.ask("cloud", name_of(3)).transfer is None
    assert site.ask("cloud", "fresh", user="bob").transfer is None


def test_a_time_limit_caps_the_forecast_but_not_the_need():
    outlook = shared().run(finished("hpc", 1, "fit", T0, 8000)).ask("cloud", "fit", time_limit_seconds=1000)
    assert outlook.transfer.runtime_seconds.p50 == 8000
    assert outlook.runtime_seconds < 1200
    assert outlook.forecast.timeout_probability > 0.9


def test_a_cloud_with_no_event_yet_assumes_the_same_speed_and_has_no_time():
    site = shared().run(finished("hpc", 1, "fit", T0, 1000))
    outlook = site.ask("cloud", "fit")
    assert (outlook.transfer.method, outlook.transfer.pairs, outlook.forecast.confidence) == ("same_speed", 0, "cold")
    assert outlook.transfer.runtime_seconds.p10 < 500 < outlook.transfer.runtime_seconds.p50 == 1000
    assert outlook.runtime_seconds > 2000
    assert site.ask("cloud", "fit", cpus=64).runtime_seconds > 2 * outlook.runtime_seconds
    assert (site["cloud"].status().now, outlook.forecast.issued_at, outlook.transfer.as_of) == (0, 0, T0)


def test_a_family_that_is_known_here_still_gains_from_the_very_same_input_there():
    def sized(system, size, seconds):
        return finished(system, size, "align", T0 + 10**5 + size, seconds, attributes={"size": size})

    sizes = [round(100 * 1.2**step) for step in range(20)]
    site = shared().run(*(sized("hpc", size, size) for size in (*sizes, 9000)))
    site.run(*(sized("cloud", size, 3 * size) for size in sizes))
    assert site.ask("cloud", "align", attributes={"size": 9000}).transfer.runtime_seconds.p50 == pytest.approx(
        27000, 0.02
    )
    assert site.ask("cloud", "align", attributes={"size": sizes[5]}).transfer is None
    assert site.ask("cloud", "align", attributes={"size": 7}).transfer is None


def test_published_forecasts_are_those_of_a_site_that_shares_nothing():
    """So nothing from another cluster's future, which may be loaded first, can reach one."""
    hpc, cloud = zip(*twins(40), strict=True)
    hpc = [replace(job, end_time=job.end_time + 10**6) for job in hpc]
    alone, sharing = Site().run(*hpc).run(*cloud), shared().run(*hpc)
    sharing.send([load(T0 + 10**7, cpu_utilisation=1)]).run(*cloud)
    assert sharing.outputs == alone.outputs
    assert sharing["cloud"].status().now == alone["cloud"].status().now
    assert len(alone.log) == 2
    assert alone["cloud"].snapshot()["models"]["transfer"] == dump(TransferModel("cloud").state)


def test_only_completed_runs_are_copied_once_without_names_and_never_onward():
    site = Site(("hpc", "cloud"), ("cloud", "edge"))
    good = finished("hpc", 1, "secret-name", T0, 100, attributes={"work_dir": "/home/ada"})
    cut_short = [finished("hpc", state, "fit", T0, 100, state=state) for state in ("failed", "timeout", "cancelled")]
    site.run(good, *cut_short).run(good).run(finished("other", 1, "fit", T0, 100))
    copied = {name: engine.status().events["copied"] for name, engine in site.clusters.served().items()}
    assert copied == {"hpc": 1, "cloud": 1, "other": 0}
    assert not any(word in site.log[1] + site.log[2] for word in (b"secret", b'"ada"', b"/home"))


def test_an_outside_producers_end_needs_only_the_id():
    known = Job(job_id="7", cluster="hpc", user="ada", name="fit", cpus=4)
    steps = (("submitted", 0, known), ("started", 50, known), ("ended", 650, Job(job_id="7", cluster="hpc")))
    site = shared().send([Event(cluster="hpc", time=T0 + at, kind=kind, job=job) for kind, at, job in steps])
    assert site.ask("cloud", "fit").transfer.source_runtime_seconds == 600


def test_a_restored_engine_carries_on_alike_and_asking_or_repeats_change_nothing():
    pairs = list(twins(60))
    site = shared().send([load(T0 + 60 * minute, cpu_utilisation=0.5) for minute in range(400)])
    site.run(*(job for pair in pairs[:40] for job in pair))
    saved, seen = site["cloud"].snapshot(), len(site.log)
    twin = Engine.restore(json.loads(json.dumps(saved)))
    site.run(*(job for pair in pairs[40:] for job in pair if job.job_id != "59" or job.cluster == "hpc"))
    answer = site.ask("cloud", name_of(59))

    again = Site()
    again.clusters.shard().engines["cloud"] = twin
    for message in site.log[seen:] + site.log[2:seen] + site.log[seen + 1 :]:
        again.clusters.apply(message, None, "log")
    assert again.ask("cloud", name_of(59)) == answer
    assert answer.transfer.pairs == 59
    assert twin.snapshot()["models"]["transfer"] == site["cloud"].snapshot()["models"]["transfer"]


def carry_on(model, pairs):
    """The prediction for the second job of each pair, before the pair is learned."""
    predictions = []
    for there, here in pairs:
        model.add(runs.run_of(there, there, 0, model.loads), there.end_time)
        predictions.append(model.forecast(here.request(), here.submit_time, LEVELS).prediction)
        model.add(runs.run_of(here, here, 0, model.loads), here.end_time)
    return predictions


def test_a_model_of_format_1_forecasts_and_learns_as_it_did(caplog):
    old = json.loads(lzma.decompress(Path(__file__).with_name("data").joinpath("transfer-1.json.xz").read_bytes()))
    model = TransferModel("cloud", codec.load(format1_models.transfer(old["saved"]), TransferState))
    assert not caplog.text
    assert model.loads.before(T0 + 120) == Measures(cpu_utilisation=0.5)
    for found, (method, *seconds) in zip(carry_on(model, list(twins(50))[40:]), old["forecasts"], strict=True):
        assert (found.method, found.runtimes_seconds) == (method, pytest.approx(seconds, rel=1e-6))


@pytest.mark.parametrize("change", ["inputs reordered", "sizes changed"])
def test_after_a_change_the_network_is_refitted_from_its_pairs(change, monkeypatch, caplog):
    pairs = list(twins(170))
    state = reloaded(model_of(pairs[:150]).state)
    saved = state.sources["hpc"]
    if change == "sizes changed":
        for module in (pair_model, network):
            monkeypatch.setattr(module, "HIDDEN", (48, 24))
    else:
        saved.rows["inputs"] = saved.rows["inputs"][:, ::-1]
        saved.fingerprint = replace(saved.fingerprint, inputs=saved.fingerprint.inputs[::-1])
    predictions = carry_on(TransferModel("cloud", state), pairs[150:])
    assert f"Model transfer.hpc is refitted from its examples: {change}" in caplog.text
    ratios = [
        one.runtimes_seconds[1] / here.runtime_seconds for one, (_, here) in zip(predictions, pairs[150:], strict=True)
    ]
    assert {one.method for one in predictions} == {"network"}
    assert np.abs(np.log(ratios)).mean() < 0.08


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(runs, "MAX_RUNS", 50)
    monkeypatch.setattr(pair_model, "MAX_PAIRS", 40)
    monkeypatch.setattr(pair_model, "MAX_ERRORS", 20)
    few, many = (len(json.dumps(dump(model_of(twins(count)).state))) for count in (60, 200))
    assert many < 1.01 * few


def test_a_burst_of_one_family_does_not_set_the_speed_of_all():
    burst = [(finished("hpc", n, "odd", T0, 100), finished("cloud", n, "odd", T0, 1000)) for n in range(1000)]
    model = model_of([*zip(*halved(40), strict=True), *burst, [finished("hpc", "new", "fresh", T0, 8000)]])
    middles = [
        model.forecast(Job(job_id="?", cluster="cloud", user="ada", name=name), T0, LEVELS).prediction.runtimes_seconds[
            1
        ]
        for name in ("fresh", "odd")
    ]
    assert middles == pytest.approx([4000, 1000], rel=0.05)


def test_runs_of_too_many_clusters_are_refused_and_extreme_ones_harm_nothing():
    def copy(cluster, seconds=1, amount=None):
        measures = Measures(**dict.fromkeys(Measures.__struct_fields__, amount))
        sizes = {"cpus": amount, "gpus": amount, "used": measures, "before": measures, "during": measures}
        run = Run(cluster=cluster, job_id="1", family=family, runtime_seconds=seconds, **sizes)
        return Event(cluster="cloud", time=T0, kind="copied", run=run)

    job = Job(job_id="?", cluster="cloud", cpus=1e18, gpus=1e18)
    engine, (family, _) = Engine("cloud", SETTINGS), runs.identity_of(job)
    for number in range(MAX_CLUSTERS):
        engine.apply(copy(f"c{number}", 1e11, 1e18))
    for number in range(30):
        engine.apply(copy("cloud", *((0, 0), (1e11, 1e18))[number % 2]))
    assert engine.outlook(job).transfer.runtime_seconds.p99 <= 1e17
    before = engine.snapshot()
    with pytest.raises(RecordError, match="16 other clusters"):
        engine.apply(copy("one more"))
    assert engine.snapshot() == before


def test_a_run_carries_the_mean_load_of_all_nodes_before_and_during_it():
    start = T0 // 60 * 60
    samples = [load(start - 3600, cpu_utilisation=1), load(start - 100, cpu_utilisation=0.2, gpu_utilisation=0.5)]
    samples += [load(start - 10, cpu_utilisation=0.4), load(start + 70, disk_read_bytes_per_second=9000)]
    site = shared().send(samples).run(finished("cloud", 1, "fit", start + 120, 120, results={"network_in_bytes": 240}))
    run = json.loads(site.log[-1])["run"]
    known = {part: {k: v for k, v in run[part].items() if v is not None} for part in ("used", "before", "during")}
    assert known == {
        "used": {"cpu_utilisation": 1, "network_in_bytes_per_second": 2},
        "before": {"cpu_utilisation": 0.3, "gpu_utilisation": 0.5},
        "during": {"disk_read_bytes_per_second": 9000},
    }


def test_a_sample_from_long_ago_does_not_push_out_the_present():
    loads = Loads()
    loads.add(T0, Measures(cpu_utilisation=0.5))
    loads.add(T0 - 60 * MINUTES, Measures(cpu_utilisation=1))
    assert loads.before(T0 + 60) == Measures(cpu_utilisation=0.5)
    assert loads.before(T0 + 600) is None


def test_monitors_move_no_time_and_push_out_no_feed(monkeypatch):
    monkeypatch.setattr(intake, "MAX_SOURCES", 10)
    tick = Event(cluster="cloud", time=T0, kind="tick", source="feed", sequence=1)
    years_ahead = [load(T0 + 10**8, source=f"node{number}", cpu_utilisation=0.25) for number in range(50)]
    site = shared().send([tick, *years_ahead, years_ahead[-1], tick], arrived_at=T0 + 1000)
    status = site["cloud"].status()
    assert (status.now, status.events["load"], status.duplicates) == (T0, 50, 2)
    site.run(finished("cloud", 1, "fit", T0 + 1200, 100))
    assert json.loads(site.log[-1])["run"]["before"]["cpu_utilisation"] == 0.25
