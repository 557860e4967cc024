"""The engine's rules of time and order, and its promises about state."""

import math

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from erelong_protocol.codec import validate
from erelong_protocol.records import JOB_KINDS, OPEN_STATES, Forecast, Job, Outcome, RecordError
from erelong_protocol.settings import Settings
from predictors.engine import job_store
from predictors.engine.engine import Engine
from predictors.members.base import Prediction
from predictors.members.grtp.member import Grtp
from predictors.stacking import replay_buffer
from predictors.targets import TARGETS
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
    through_json,
)

JOBS = simulated(900)
EVENTS = events_of(JOBS)
DAY = 86400


@pytest.fixture(scope="module")
def undisturbed():
    engine = Engine("c", BASE)
    return engine, run(EVENTS, engine)


def assert_sound(forecast):
    validate(forecast)
    for name in (*TARGETS, "remaining_wait_seconds", "remaining_runtime_seconds"):
        if quantiles := getattr(forecast, name):
            assert list(astuple(quantiles)) == sorted(astuple(quantiles))
    if probabilities := forecast.wait_class_probabilities:
        assert min(probabilities) >= 0
        assert sum(probabilities) == pytest.approx(1)


def test_the_first_job_ever_gets_a_cold_forecast_within_its_limit():
    [forecast] = run([event("submitted", START, job(1, time_limit_seconds=600))])
    assert (forecast.id, forecast.issued_at, forecast.confidence) == (f"c/1/{START}/submit", START, "cold")
    assert forecast.runtime_seconds.p10 < 100 < 300 < forecast.runtime_seconds.p90 <= 660
    assert forecast.wait_seconds
    assert forecast.memory_bytes is None


@pytest.mark.slow
def test_every_job_gets_one_first_forecast_and_one_outcome(undisturbed):
    _, records = undisturbed
    assert sorted(f.job_id for f in forecasts(records)) == sorted(job.job_id for job in JOBS)
    assert sorted(o.id for o in outcomes(records)) == sorted(f.id for f in forecasts(records))
    every = [record for record in records if isinstance(record, Forecast)]
    assert len({forecast.id for forecast in every}) == len(every)
    for forecast in every:
        assert_sound(forecast)


@pytest.mark.slow
def test_an_outcome_scores_the_forecast_as_it_was_issued(undisturbed):
    _, records = undisturbed
    issued = {forecast.id: forecast for forecast in forecasts(records)}
    for outcome in outcomes(records):
        score, job = outcome.errors["response_seconds"], outcome.job
        assert score.forecast == issued[outcome.id].response_seconds
        assert score.actual == job.end_time - job.submit_time
        assert score.log_error == pytest.approx(
            abs(math.log((score.forecast.p50 + 60) / (score.actual + 60))), abs=1e-5
        )


@pytest.mark.slow
def test_no_forecast_depends_on_its_future(undisturbed):
    moment = JOBS[600].submit_time

    def other_future(job):
        start = job.start_time if job.start_time < moment else job.start_time + 777
        if job.end_time < moment:
            return job
        return replace(job, start_time=start, end_time=job.end_time + 5000, runtime_seconds=1, state="failed")

    altered = run(events_of([other_future(job) for job in JOBS if job.submit_time <= moment]))
    assert forecasts(altered) == [f for f in forecasts(undisturbed[1]) if f.issued_at <= moment]


@pytest.mark.slow
def test_outcomes_included_in_a_submit_are_ignored(undisturbed):
    by_key = {job.key: job for job in JOBS}
    leaky = [replace(e, job=by_key[e.job.key]) if e.kind == "submitted" else e for e in EVENTS[:600]]
    assert forecasts(run(leaky)) == forecasts(run(EVENTS[:600]))


@pytest.mark.slow
@pytest.mark.parametrize("every", [130, 701])
def test_saving_and_loading_changes_nothing(undisturbed, every):
    engine, records = Engine("c", BASE), []
    for first in range(0, len(EVENTS), every):
        engine = Engine.restore(through_json(engine.snapshot()))
        records += run(EVENTS[first : first + every], engine)
    assert undisturbed[0].insights().refits["runtime_seconds"] > 0
    assert records == undisturbed[1]
    assert through_json(engine.snapshot()) == through_json(undisturbed[0].snapshot())


@pytest.mark.slow
def test_a_full_ring_of_examples_is_saved_and_keeps_learning(monkeypatch):
    monkeypatch.setattr(replay_buffer, "CAPACITY", 64)
    engine = Engine("c", BASE)
    run(EVENTS[:900], engine)
    twin = Engine.restore(through_json(engine.snapshot()))
    assert run(EVENTS[900:1500], twin) == run(EVENTS[900:1500], engine)
    assert engine.snapshot()["examples"]["buffers"]["runtime_seconds"]["rows"]["shape"][0] == 64


def test_a_snapshot_is_not_changed_by_later_events():
    engine = Engine("c", BASE)
    run(EVENTS[:300], engine)
    snapshot = engine.snapshot()
    before = orjson.dumps(snapshot)
    run(EVENTS[300:600], engine)
    assert orjson.dumps(snapshot) == before


@pytest.mark.parametrize(
    ("damage", "cause"),
    [({"format": 99}, "format 99"), ({"facts": {"run": "x"}}, "facts.run"), ({"levels": [0.5]}, "need a migration")],
)
def test_unreadable_state_is_refused_with_the_cause(damage, cause):
    with pytest.raises(RecordError, match=cause):
        Engine.restore(Engine("c", BASE).snapshot() | damage)


def test_asking_changes_nothing_and_matches_the_real_forecast(undisturbed):
    engine = Engine.restore(undisturbed[0].snapshot())
    now, before = engine.status().now, engine.snapshot()
    request = replace(JOBS[-1].request(), job_id="next", submit_time=now, attributes={"new": 1})
    asked = engine.forecast(request)
    engine.lookup("next"), engine.insights()
    assert engine.snapshot() == before
    assert engine.apply(event("submitted", now, request)) == [asked]


def test_events_at_or_below_a_sources_sequence_are_skipped():
    engine = Engine("c", BASE)
    assert engine.apply(event("submitted", START, job(1), source="a", sequence=5))
    assert not engine.apply(event("submitted", START, job(2), source="a", sequence=5))
    assert engine.apply(event("submitted", START, job(2), source="b", sequence=1))
    assert engine.status().duplicates == 1


@pytest.mark.slow
def test_events_sent_again_without_sequences_change_nothing(undisturbed):
    stuttering = [one for k in range(len(EVENTS)) for one in (EVENTS[k], EVENTS[k], EVENTS[max(k - 40, 0)])]
    assert run(stuttering) == undisturbed[1]


def test_a_requeue_is_a_new_job_even_before_the_old_attempt_ends():
    first, second = finished(7, START, 10, 50, "requeued"), finished(7, START + 60, 5, 100, attempt=2)
    records = run(events_of([first, second]))
    cut_short, whole = outcomes(records)
    assert set(cut_short.errors) == {"wait_seconds"}
    assert (whole.job.attempt, whole.errors["runtime_seconds"].actual) == (2, 100)


def test_an_attempt_whose_end_is_hidden_goes_when_the_next_appears():
    engine = Engine("c", BASE)
    run(
        [*events_of([finished(7, START, 0, 50)])[:2], event("ended", START + 99, finished(7, START + 60, 9, 30))],
        engine,
    )
    assert engine.apply(event("tick", START + DAY)) == []
    assert (engine.status().open_jobs["running"], engine.lookup("7").job.state) == (0, "completed")


def test_the_next_attempt_of_a_job_whose_submit_was_never_seen_is_forecast():
    engine = Engine("c", BASE)
    engine.apply(event("started", START, job(7, submit=None)))
    [forecast] = engine.apply(event("submitted", START + 60, job(7, START + 60, attempt=2)))
    assert forecast.wait_seconds


def test_an_id_may_be_used_again_by_a_producer_that_sends_no_submit_times():
    bare = Job(job_id="1", cluster="c", state="completed")
    life = list(enumerate(("submitted", "started", "ended")))
    records = run([event(kind, START + 100 * n + k, bare) for n in range(2) for k, kind in life])
    assert len(outcomes(records)) == 2


def test_a_clock_that_ran_ahead_does_not_age_new_jobs():
    [usual] = run([event("submitted", START, job(1))])
    [skewed] = run([event("tick", START + 8 * 3600), event("submitted", START, job(1))])
    assert skewed.wait_seconds == usual.wait_seconds


def test_a_job_that_comes_back_after_expiry_gets_new_ids():
    late = START + 200 * DAY
    first, again = run([event("submitted", START, job(1, state="held")), event("eligible", late, job(1))])
    assert (first.revision, again.revision, again.kind) == (0, 1, "update")


def test_a_job_that_may_not_start_yet_is_held():
    [forecast] = run([event("submitted", START, job(1, eligible_time=START + DAY))])
    assert forecast.wait_seconds is None


def test_a_job_runs_in_one_of_the_partitions_that_it_asked_for():
    engine = Engine("c", BASE)
    run([event("submitted", START, job(1, partition="a,b")), event("started", START, job(1, partition="b"))], engine)
    assert engine.lookup("1").job.partition == "b"


def test_until_the_network_has_learned_the_best_member_gives_the_median():
    [*_, last] = forecasts(run(events_of([finished(k, START + 1000 * k, 3, 600) for k in range(6)])))
    assert (last.runtime_seconds.p50, last.wait_seconds.p50, last.confidence) == (600, 3, "uncertain")
    assert last.runtime_seconds.p90 > 1200


def test_a_job_first_seen_finished_is_learned_from_but_not_scored():
    engine = Engine("c", BASE)
    assert run([event("ended", START + 905, finished(1, START, 5, 900))], engine) == []
    assert engine.forecast(job(2)).members["runtime_seconds"]["last2"] == 900
    assert engine.status().targets["runtime_seconds"].scored == 0
    assert engine.apply(event("submitted", START, job(1))) == []


def test_a_job_first_seen_running_gets_a_runtime_but_no_wait():
    done = finished(1, START, 5, 100)
    forecast, outcome = run(events_of([done])[1:])
    assert forecast.wait_seconds is forecast.response_seconds is None
    assert set(outcome.errors) == {"runtime_seconds"}


def test_an_end_with_no_submit_time_finds_its_job():
    ended = Job(job_id="1", cluster="c", state="completed")
    records = run(
        [event("submitted", START, job(1)), event("started", START + 5, ended), event("ended", START + 65, ended)]
    )
    assert {name: score.actual for name, score in records[-1].errors.items()} == {
        "wait_seconds": 5,
        "runtime_seconds": 60,
        "response_seconds": 65,
    }


def test_a_held_job_gets_its_wait_when_it_becomes_eligible():
    engine = Engine("c", BASE)
    [held] = engine.apply(event("submitted", START, job(1, state="held")))
    assert held.wait_seconds is held.response_seconds is held.wait_class_probabilities is None
    [released] = engine.apply(event("eligible", START + 1000, job(1)))
    assert (released.kind, released.revision) == ("update", 1)
    assert released.wait_seconds.p10 >= 1000
    assert released.wait_class_probabilities[:2] == (0, 0)
    assert engine.apply(event("held", START + 500, job(1))) == []  # a late event for the hold that is over
    [outcome] = engine.apply(event("ended", START + 1100, finished(1, START, 1030, 70)))
    assert (outcome.id, outcome.errors["wait_seconds"].actual) == (released.id, 1030)


@pytest.mark.parametrize(("start", "state"), [(START + 5, "completed"), (None, "cancelled")])
def test_an_end_that_names_no_final_state_is_given_one(start, state):
    ended = job(1, start_time=start, end_time=START + 65)
    [outcome] = outcomes(run([event("submitted", START, job(1)), event("ended", START + 65, ended)]))
    assert outcome.job.state == state


def test_a_job_cancelled_while_pending_has_nothing_to_score():
    cancelled = job(1, state="cancelled", end_time=START + 50)
    [outcome] = outcomes(run(events_of([cancelled])))
    assert outcome.errors == {}


def test_a_job_that_outlasts_its_range_is_updated():
    engine = Engine("c", BASE)
    [first] = engine.apply(event("submitted", START, job(1)))
    late = first.wait_seconds.p99 + 1000
    [waiting] = engine.apply(event("tick", START + late))
    assert (waiting.kind, waiting.revision, waiting.id) == ("update", 1, f"c/1/{START}/update-1")
    assert waiting.response_seconds.p10 >= waiting.wait_seconds.p10 >= late
    assert waiting.remaining_wait_seconds.p50 == pytest.approx(waiting.wait_seconds.p50 - late, abs=1)

    engine.apply(event("started", START + late, job(1)))
    [running] = engine.apply(event("tick", START + late + 6800))
    assert set(astuple(running.wait_seconds)) == {late}
    assert 6800 <= running.runtime_seconds.p10 <= running.runtime_seconds.p99 <= 7260
    assert running.remaining_runtime_seconds.p50 == pytest.approx(running.runtime_seconds.p50 - 6800, abs=1)
    assert running.timeout_probability > max(0.5, first.timeout_probability)
    assert engine.lookup("1").forecast == running


def test_a_lookup_is_as_of_the_latest_event():
    engine = Engine("c", BASE)
    [first] = run([*events_of([finished(1, START, 0, 9000)])[:2], event("tick", START + 200)], engine)
    view = engine.lookup("1")
    assert view.forecast == first
    assert view.current.issued_at == START + 200
    assert view.current.runtime_seconds.p10 == pytest.approx(view.current.remaining_runtime_seconds.p10 + 200, abs=1)


def test_a_job_whose_end_never_comes_expires_and_may_still_be_learned():
    engine = Engine("c", BASE)
    run([*events_of([finished(1, START, 0, 10)])[:2], *(event("tick", START + 30 * DAY - k) for k in (9, 0))], engine)
    assert (engine.status().expired, engine.status().open_jobs["running"], engine.lookup("1")) == (1, 0, None)
    engine.apply(event("ended", START + 30 * DAY, finished(1, START, 0, 10)))
    assert engine.forecast(job(2)).members["runtime_seconds"]["last2"] == 10


def test_a_job_past_the_limit_is_refused_and_the_open_ones_stay(monkeypatch, caplog):
    monkeypatch.setattr(job_store, "MAX_OPEN_JOBS", 10)
    engine = Engine("c", BASE)
    run([event("submitted", START, job(k)) for k in range(25)], engine)
    assert [view.job.job_id for view in engine.open_jobs()] == [str(k) for k in range(10)]
    assert (engine.status().refused, engine.status().expired) == (15, 0)
    [message] = caplog.messages
    assert "c has 10 open jobs, and no room for job 10." in message

    ended = {"state": "completed", "start_time": START, "end_time": START + 70}
    engine.apply(event("ended", START + 70, job(24, **ended)))
    assert engine.forecast(job(99)).members["runtime_seconds"]["last2"] == 70
    engine.apply(event("ended", START + 70, job(0, **ended)))
    [forecast] = engine.apply(event("started", START + 70, job(23, state="running", start_time=START + 70)))
    assert forecast.job_id == "23"


def test_a_huge_array_leaves_room_for_other_jobs(monkeypatch):
    monkeypatch.setattr(job_store, "MAX_OPEN_JOBS", 100)
    engine = Engine("c", BASE)
    run([event("submitted", START, job(k, array_id="a")) for k in range(200)], engine)
    assert (engine.count_open_jobs(), engine.status().refused) == (90, 110)
    others = [event("submitted", START, job(k, user="bob", array_id="b")) for k in (200, 201)]
    assert [forecast.job_id for forecast in run(others, engine)] == ["200", "201"]


def test_a_full_engine_still_takes_a_requeued_job(monkeypatch):
    monkeypatch.setattr(job_store, "MAX_OPEN_JOBS", 10)
    engine = Engine("c", BASE)
    run([event("submitted", START, job(k)) for k in range(10)], engine)
    [forecast] = engine.apply(event("submitted", START + 50, job(5, START + 50)))
    assert (forecast.job_id, forecast.attempt) == ("5", 2)


@pytest.mark.parametrize(("days", "expired", "refused"), [(13, 0, 1), (15, 10, 0)])
def test_jobs_whose_ends_were_missed_give_way_in_a_full_engine(monkeypatch, days, expired, refused):
    monkeypatch.setattr(job_store, "MAX_OPEN_JOBS", 10)
    engine, later = Engine("c", BASE), START + days * 86400
    run([*(event("submitted", START, job(k)) for k in range(10)), event("tick", later)], engine)
    engine.apply(event("submitted", later, job(10, later)))
    assert (engine.status().expired, engine.status().refused) == (expired, refused)
    assert (engine.lookup("10") is None) == bool(refused)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cpus": math.nan}, "cpus"),
        ({"time_limit_seconds": -1}, "time_limit_seconds"),
        ({"attributes": {"size": math.inf}}, "attributes"),
        ({"user": 7}, "user"),
        ({"name": "\udc80"}, "surrogates"),
    ],
)
def test_a_bad_event_names_its_cause_and_changes_nothing(fields, cause):
    engine = Engine("c", BASE)
    with pytest.raises(RecordError, match=cause):
        engine.apply(event("submitted", START, job(1, **fields), source="a", sequence=1))
    assert engine.snapshot() == Engine("c", BASE).snapshot()


def test_another_clusters_event_is_refused():
    with pytest.raises(RecordError, match="for cluster 'other'"):
        Engine("other").apply(event("tick", START))


def test_only_the_chosen_members_predict_but_the_baseline_stays():
    [*_, outcome] = outcomes(run(EVENTS[:300], Engine("c", Settings(members=("river",)))))
    assert set(outcome.errors["runtime_seconds"].members) == {"river"}
    assert set(outcome.errors["runtime_seconds"].baselines) == {"limit", "last2"}


def test_a_member_that_fails_is_left_out_and_counted(monkeypatch):
    monkeypatch.setattr(Grtp, "predict", lambda self, inputs, targets: dict.fromkeys(targets, Prediction(math.nan)))
    engine = Engine("c", BASE)
    issued = forecasts(run(EVENTS[:300], engine))
    assert set(issued[-1].members["runtime_seconds"]) == {"last2", "river"}
    failures = engine.status().member_failures
    assert failures["last2"] == failures["river"] == 0 < failures["grtp"] <= len(issued)


times = st.none() | st.sampled_from([0, 5, 5.5, 100, 4000, 10**6, 10**11])
amounts = st.none() | st.sampled_from([0, 1e-9, 1, 64, 10**18])
odd_jobs = st.builds(
    Job,
    job_id=st.sampled_from("12"),
    cluster=st.just("c"),
    state=st.sampled_from(["pending", "held", "running", "completed", "cancelled", "out_of_memory"]),
    attributes=st.dictionaries(st.just("a"), st.sampled_from([None, True, "text", -1e300, 2**63 - 1])),
    **dict.fromkeys(["submit_time", "eligible_time", "start_time", "end_time"], times),
    **dict.fromkeys(["runtime_seconds", "time_limit_seconds"], times),
    **dict.fromkeys(["cpus", "cpu_seconds", "memory_requested_bytes", "memory_used_bytes"], amounts),
)


@pytest.mark.slow
@settings(max_examples=150)
@given(st.lists(st.builds(event, st.sampled_from([*JOB_KINDS, "tick"]), times.filter(bool), odd_jobs), max_size=14))
def test_any_valid_events_in_any_order_give_sound_records(events):
    engine = Engine("c", BASE)
    for record in [*run(events, engine), engine.forecast(job(3))]:
        if isinstance(record, Outcome):
            validate(record)
        else:
            assert_sound(record)
    assert not any(engine.status().member_failures.values())
    assert engine.status().open_jobs == {state: engine.count_open_jobs(state=state) for state in OPEN_STATES}
    assert Engine.restore(through_json(engine.snapshot())).forecast(job(3)) == engine.forecast(job(3))
