"""An engine's state in format 1, as commit 3f01d9a wrote it."""

import msgspec
import orjson
import pytest
from msgspec.structs import replace

from erelong_protocol.records import Event, Job
from erelong_protocol.status import TargetStatus
from erelong_protocol.trends import Trends
from predictors.engine.engine import Engine
from predictors.features.probe import feature_columns
from predictors.state.format1_columns import FEATURES
from tests.predictors.support import BASE, FORMAT_1, format_1_state, outcomes, run

YEARS = 10 * 365 * 86400


@pytest.fixture
def saved():
    return format_1_state()


def submit(engine, time):
    job = Job(job_id="next", cluster="sim", user="ada", submit_time=time, cpus=1, time_limit_seconds=600)
    return engine.apply(Event(cluster="sim", time=time, kind="submitted", job=job))[-1]


def test_its_open_jobs_and_counters_are_whole(saved):
    engine = Engine.restore(saved, BASE)
    assert [view.job.key for view in engine.open_jobs(1000)] == [entry["key"] for entry in saved["ledger"]["open"]]
    assert (engine.status().now, engine.status().outcomes) == (saved["now"], saved["counts"]["outcomes"])
    assert all(engine.lookup(view["job"]["job_id"]) for view in saved["ledger"]["views"])


@pytest.mark.torch
def test_it_answers_as_that_commit_did(saved):
    """What rests on no model is the same for good. A model's answer is the same for as long as it is not refitted."""
    engine, expected = Engine.restore(saved), orjson.loads((FORMAT_1 / "answers.json").read_bytes())
    targets = {name: engine.status().targets[name] for name in expected["targets"]}
    assert targets == msgspec.convert(expected["targets"], dict[str, TargetStatus])
    trends = engine.trends()
    slow = [shift for shift in trends.shifts if shift.kind != "outcome"]  # it watched no outcomes
    assert replace(trends, shifts=slow) == msgspec.convert(expected["trends"], Trends)
    for job, forecast in expected["forecasts"]:
        ours = engine.forecast(Job(**job))
        assert ours.members["runtime_seconds"]["last2"] == forecast["members"]["runtime_seconds"]["last2"]
        if not engine.refitted:
            assert ours.runtime_seconds.p50 == pytest.approx(forecast["runtime_seconds"]["p50"], rel=0.01)
            for target in ("runtime_seconds", "wait_seconds", "memory_bytes"):
                assert ours.members[target] == pytest.approx(forecast["members"][target], rel=0.01)


@pytest.mark.slow
def test_its_open_jobs_are_scored_on_the_forecasts_that_it_issued(saved):
    engine, end = Engine.restore(saved, BASE), saved["now"] + 30
    jobs = [replace(view.job, start_time=view.job.start_time or end, end_time=end) for view in engine.open_jobs(1000)]
    scored = outcomes(run([Event(cluster="sim", time=end, kind="ended", job=job) for job in jobs], engine))
    assert [outcome.id for outcome in scored] == [entry["judged"]["id"] for entry in saved["ledger"]["open"]]
    assert not any(engine.status().member_failures.values())


def test_most_features_still_have_the_versions_that_they_had():
    """A change to the probe's workload would change nearly all, and void every site's examples."""
    assert len(set(FEATURES.values()) & set(feature_columns())) > 0.9 * len(FEATURES)


def test_a_clock_that_one_job_put_ahead_comes_back_with_the_next(saved):
    now, usual = saved["now"], submit(Engine.restore(saved, BASE), saved["now"] + 5)
    saved["now"] = saved["ledger"]["views"][-1]["job"]["end_time"] = now + YEARS
    engine = Engine.restore(saved, BASE)
    forecast = submit(engine, now + 5)
    assert engine.status().now == now + 5
    assert (forecast.wait_seconds, forecast.runtime_seconds) == (usual.wait_seconds, usual.runtime_seconds)
