"""What the whole engine learns, on generated jobs whose right answers are known."""

import numpy as np
import pytest

from erelong.backtest.replay import replay
from predictors.engine.engine import Engine
from tests.predictors.support import (
    BASE,
    START,
    event,
    events_of,
    finished,
    forecasts,
    job,
    outcomes,
    run,
    simulated,
    trained,
)

GIB = 2**30

pytestmark = pytest.mark.slow


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def cluster():
    engine = Engine("c", BASE)
    return engine, replay(engine, events_of(simulated(4000))).sheets()


@pytest.mark.parametrize("target", ["runtime_seconds", "wait_seconds", "response_seconds", "memory_bytes"])
def test_it_beats_last_two_with_ranges_that_hold(cluster, target):
    sheet = cluster[1][target]
    assert sheet.figures("erelong").vs_last2 < 0.85
    coverage = sheet.coverage()
    assert 0.88 <= coverage["p90"] <= 0.97
    assert coverage["p99"] >= 0.975


def test_it_says_which_features_matter(cluster):
    shares = cluster[0].insights().importance["runtime_seconds"]
    assert sum(shares.values()) == pytest.approx(1)
    assert list(shares.values()) == sorted(shares.values(), reverse=True)
    assert next(iter(shares)).startswith(("runtime.", "member.", "best_member"))


def test_repeated_jobs_come_out_nearly_exact_despite_crashes(rng):
    runtimes = {"align": 300, "call": 5000}
    jobs = [
        finished(k, START + 6000 * k, 0, 3 if rng.random() < 0.1 else runtimes[name], name=f"{name}_{k}")
        for k, name in enumerate(rng.choice(list(runtimes), 600).tolist())
    ]
    engine = trained(jobs)
    for name, runtime in runtimes.items():
        forecast = engine.forecast(job("next", name=f"{name}_2031-05-06"))
        assert forecast.runtime_seconds.p50 == pytest.approx(runtime, rel=0.03)
        assert forecast.wait_seconds.p50 == 0
        assert forecast.wait_class_probabilities[0] > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_sites_first_burst_has_runtime_ranges_that_hold_as_a_single_jobs_do(seed):
    rng = np.random.default_rng(seed)

    def runtimes(user, size=None):
        return rng.lognormal(5 + user / 3, 0.5, size)

    history = [finished(k, START + 900 * k, 1, int(runtimes(k % 8)), user=f"u{k % 8}") for k in range(1200)]
    engine, now, held = trained(history), START + 900 * 1200, []
    for user in range(8):
        burst = [event("submitted", now, job(f"{user}_{k}", now, user=f"u{user}")) for k in range(60)]
        told, actual = forecasts(run(burst, engine)), runtimes(user, 1000)
        held.append([np.mean(actual <= told[task].runtime_seconds.p90) for task in (0, -1)])
    first, last = np.mean(held, axis=0)
    assert last == pytest.approx(first, abs=0.05)


def test_a_callers_own_attribute_counts(rng):
    sizes = np.exp(rng.uniform(4, 8.5, 1500)).tolist()
    engine = trained([finished(k, START + 6000 * k, 0, round(s), attributes={"rows": s}) for k, s in enumerate(sizes)])
    for size in (150, 3000):
        assert engine.forecast(job(0, attributes={"rows": size})).runtime_seconds.p50 == pytest.approx(size, rel=0.2)
    assert next(iter(engine.insights().importance["runtime_seconds"])) == "attribute.rows"


def test_a_new_user_is_forecast_from_the_others_with_a_wider_range(cluster):
    usual = simulated(4000)[-1].request()
    known = cluster[0].forecast(usual)
    new = cluster[0].forecast(job(0, user="newcomer", name="thesis", time_limit_seconds=usual.time_limit_seconds))
    assert new.confidence == "cold" != known.confidence
    assert 0 < new.runtime_seconds.p50 < usual.time_limit_seconds
    assert new.runtime_seconds.p90 > 1.5 * new.runtime_seconds.p10


def test_time_outs_are_true_occupancy_and_their_probability_is_learned(rng):
    def one(k):
        user = "hasty" if k % 2 else "careful"
        timed_out = user == "hasty" and rng.random() < 0.7
        runtime = 7210 if timed_out else int(rng.uniform(500, 4000))
        return finished(k, START + 8000 * k, 0, runtime, "timeout" if timed_out else "completed", user=user)

    engine = trained([one(k) for k in range(1200)])
    assert engine.forecast(job(0, user="hasty")).timeout_probability == pytest.approx(0.7, abs=0.15)
    assert engine.forecast(job(0, user="careful")).timeout_probability < 0.05


def test_a_memory_kill_is_a_lower_bound(rng):
    def one(k, killed):
        state, used = ("out_of_memory", GIB // 2) if killed else ("completed", GIB)
        return finished(k, START + 1000 * k, 0, 100, state, memory_requested_bytes=2 * GIB, memory_used_bytes=used)

    engine = trained([one(k, rng.random() < 0.3) for k in range(800)])
    memory = engine.forecast(job(0, memory_requested_bytes=2 * GIB)).memory_bytes
    assert memory.p10 == pytest.approx(GIB, rel=0.05)
    assert memory.p90 > 2 * GIB


def test_jobs_cancelled_while_pending_bound_the_wait(rng):
    def usual_p99(cancelled_after):
        jobs = [
            job(k, submit, state="cancelled", end_time=submit + cancelled_after)
            if rng.random() < 0.3
            else finished(k, submit, 0, 9)
            for k, submit in enumerate(range(START, START + 5000 * 600, 5000))
        ]
        return np.median([forecast.wait_seconds.p99 for forecast in forecasts(run(events_of(jobs)))[300:]])

    assert usual_p99(cancelled_after=0) < 60
    assert usual_p99(cancelled_after=3000) > 3000


def test_the_ages_of_open_jobs_are_lower_bounds():
    quick = [finished(k, START + 200 * k, 0, 100, time_limit_seconds=None) for k in range(200)]
    slow = [finished(k, START + 200 * k, 0, 10**6, time_limit_seconds=None) for k in range(200, 500)]
    engine = Engine("c", BASE)
    run([e for e in events_of(quick + slow) if e.time <= slow[-1].submit_time], engine)
    assert engine.forecast(job(0, time_limit_seconds=None)).runtime_seconds.p90 > 5000


def test_cpu_efficiency_is_forecast_where_the_log_has_it():
    engine = trained([finished(k, START + 2000 * k, 0, 1000, cpus=8, cpu_seconds=2000) for k in range(300)])
    assert engine.forecast(job(0, cpus=8)).cpu_efficiency.p50 == pytest.approx(0.25, abs=0.02)


def test_drift_is_reported_and_brings_a_refit_forward(rng):
    def refits_and_drifts(change_at):
        spread = [0.02 if k < change_at else 1.5 for k in range(1330)]
        runtimes = (600 * np.exp(rng.normal(0, spread))).round().tolist()
        jobs = [finished(k, START + 10**5 * k, 0, r, time_limit_seconds=None) for k, r in enumerate(runtimes)]
        engine = Engine("c", BASE)
        marked = [o.job.job_id for o in outcomes(run(events_of(jobs), engine)) if o.errors["runtime_seconds"].drift]
        assert engine.status().targets["runtime_seconds"].drifts == len(marked)
        return engine.insights().refits["runtime_seconds"], marked

    steady, none = refits_and_drifts(change_at=10**6)
    hurried, [found] = refits_and_drifts(change_at=900)
    assert none == []
    assert 900 < int(found) < 1100
    assert hurried > steady


def test_stated_capacity_reaches_the_wait_forecast(cluster):
    engine, wide = Engine.restore(cluster[0].snapshot()), job(0, cpus=64)
    now = engine.status().now
    busy = [finished(f"b{k}", now, 0, 5000, cpus=32) for k in range(4)]
    run([e for e in events_of(busy) if e.time == now], engine)
    engine.apply(event("capacity", now, cpus=256))
    roomy = engine.forecast(wide).wait_class_probabilities[0]
    engine.apply(event("capacity", now, cpus=128))
    assert 1 - engine.forecast(wide).wait_class_probabilities[0] > 5 * (1 - roomy)
