"""Like jobs that share a prediction, and open jobs whose forecasts are packed."""

import random
from itertools import pairwise, takewhile

import orjson
import pytest
from msgspec.structs import replace

from erelong_protocol.facts import QueueRow
from erelong_protocol.texts import attach, detach
from predictors.engine import job_store
from predictors.engine.engine import Engine
from predictors.engine.sharing import UNSHARED, is_next_task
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

SLOTS, SECONDS = 10, 600
LATER = START + 10 * 86400


def array(number, tasks, submit):
    """Tasks that run first come first served."""
    waits = (1 + task // SLOTS * SECONDS for task in range(tasks))
    return [
        finished(f"{number}_{task}", submit, wait, SECONDS, array_id=str(number)) for task, wait in enumerate(waits)
    ]


def submits(tasks, **fields):
    return [event("submitted", LATER, replace(task.request(), **fields)) for task in array(99, tasks, LATER)]


@pytest.fixture(scope="module")
def learned():
    engine = Engine("c", BASE)
    earlier = [task for number in range(8) for task in array(number, 40, START + number * 86400)]
    run([event("capacity", START, cpus=SLOTS), *events_of(earlier)], engine)
    return engine.snapshot()


@pytest.fixture
def engine(learned):
    return Engine.restore(learned)


def test_each_task_has_a_forecast_of_its_own_that_follows_its_place(engine):
    issued = forecasts(run(submits(3000), engine))
    assert [one.id for one in issued] == [f"c/99_{task}/{LATER}/submit" for task in range(3000)]
    assert [one.job_id for one in issued] == [f"99_{task}" for task in range(3000)]
    assert len({one.wait_seconds for one in issued}) < UNSHARED + 80
    for task in (300, 1000, 2999):
        assert issued[task].wait_seconds.p50 == pytest.approx(task / SLOTS * SECONDS, rel=0.25)
        assert engine.lookup(f"99_{task}").forecast == issued[task]


def test_the_first_tasks_have_a_prediction_each(engine):
    run(submits(2 * UNSHARED), engine)
    shares = [entry.prediction.jobs for entry in engine.state().facts.jobs]
    assert set(shares[:UNSHARED]) == {1}
    assert shares[-1] > 1


def test_the_trends_follow_an_array_to_its_last_stretch(engine):
    issued = forecasts(run(submits(3000), engine))
    [current] = engine.trends().current
    assert current.wait_seconds.p50 > issued[2000].wait_seconds.p50


def test_every_task_is_scored(engine):
    scored = outcomes(run(events_of(array(99, 200, LATER)), engine))
    assert len([outcome for outcome in scored if "wait_seconds" in outcome.errors]) == 200


@pytest.mark.parametrize("cut", [59, 100, 101, 230, 400])
def test_a_restart_in_the_middle_of_an_array_changes_nothing(engine, cut):
    events = events_of(array(99, 200, LATER))
    run(events[:cut], engine)
    restored = Engine.restore(through_json(engine.snapshot()))
    assert run(events[cut:], restored) == run(events[cut:], engine)
    assert restored.snapshot() == engine.snapshot()


def numbered(events):
    return [replace(one, source="log", sequence=number) for number, one in enumerate(events)]


def queue_row(job_id):
    return event("queue", LATER, queue=(QueueRow(job_id=job_id, priority=5),))


ROWS = {
    "plain": lambda tasks: tasks,
    "numbered": numbered,
    "read again": lambda tasks: numbered(tasks)[:170] + numbered(tasks),
    "a task twice": lambda tasks: [*tasks[:200], tasks[198], *tasks[200:]],
    "a task that is open": lambda tasks: [tasks[210], event("tick", LATER), *tasks],
    "a task that has ended": lambda tasks: [event("ended", LATER, replace(tasks[210].job, state="cancelled")), *tasks],
    "a task that the queue lists": lambda tasks: [event("tick", LATER), queue_row("99_210"), *tasks],
    "another user's array id": lambda tasks: submits(2, user="other") + tasks[2:],
    "held": lambda tasks: submits(len(tasks), state="held"),
    "no submit time": lambda tasks: submits(len(tasks), submit_time=None),
    "a script": lambda tasks: [attach(*detach(replace(one, script="#!/bin/sh\nsrun fit\n"))) for one in tasks],
    "requeued tasks": lambda tasks: [
        *(event("submitted", LATER - 9, replace(one.job, submit_time=LATER - 9)) for one in tasks[:160]),
        *tasks,
    ],
    "older history": lambda tasks: [event("tick", LATER), *events_of(array(98, 1, LATER + 9 * 86400)), *tasks],
    "more than there is room for": lambda tasks: submits(2 * len(tasks)),
}


@pytest.mark.parametrize("case", ROWS)
def test_tasks_that_are_applied_together_give_what_they_would_one_by_one(learned, monkeypatch, case):
    monkeypatch.setattr(job_store, "MAX_OPEN_JOBS", 500)
    events, rng = ROWS[case](submits(300)), random.Random(case)
    together, singly = Engine.restore(learned), Engine.restore(learned)
    output, done, steps = together.apply(events[0]), 1, 1
    while done < len(events):
        pairs = pairwise(events[done - 1 : done + rng.randint(1, 40)])
        row = [one for _, one in takewhile(lambda pair: is_next_task(*pair), pairs)]
        size = together.together(events[done - 1], row)
        output += together.apply_decoded(events[done : done + size])
        done, steps = done + size, steps + 1
    assert (steps < len(events) - 100) == (case != "another user's array id")
    assert output == run(events, singly)
    assert together.snapshot() == singly.snapshot()


@pytest.mark.parametrize(
    "change", [{"sequence": 0}, {"sequence": None}, {"time": LATER + 1}, {"kind": "held"}, {"source": "other"}]
)
def test_an_event_that_differs_in_more_than_its_task_is_applied_by_itself(change):
    first, second = numbered(submits(2))
    assert is_next_task(first, second)
    assert not is_next_task(first, replace(second, **change))
    assert not is_next_task(first, replace(second, job=replace(second.job, cpus=7)))


def test_a_repeated_task_is_no_new_one(engine):
    events = submits(100)
    run(events, engine)
    assert run([events[-1], events[70]], engine) == []
    assert engine.status().open_jobs["pending"] == 100


@pytest.mark.parametrize(
    "other", [{"cpus": 8}, {"user": "bob"}, {"attributes": {"mesh": 4}}, {"time_limit_seconds": 60}]
)
def test_a_job_that_differs_shares_nothing(engine, other):
    *like, odd = submits(102)
    run([*like, replace(odd, job=replace(odd.job, **other))], engine)
    before, own = (engine.lookup(f"99_{task}") for task in (100, 101))
    assert own.job == replace(odd.job, **other)
    assert replace(own.forecast, id="", job_id="") != replace(before.forecast, id="", job_id="")


def test_the_tasks_of_an_array_that_is_released_share_predictions_too(engine):
    held = submits(500, state="held")
    assert not any(one.wait_seconds for one in forecasts(run(held, engine)))
    released = [
        event("eligible", LATER + 60, replace(one.job, state="pending", eligible_time=LATER + 60)) for one in held
    ]
    issued = forecasts(run(released, engine), "update")
    assert [one.id for one in issued] == [f"c/99_{task}/{LATER}/update-1" for task in range(500)]
    assert len({one.wait_seconds for one in issued}) < UNSHARED + 40
    assert issued[-1].wait_seconds.p50 == pytest.approx(500 / SLOTS * SECONDS, rel=0.25)


def test_what_tasks_have_in_common_is_saved_once(engine):
    run(submits(5000), engine)
    assert len(orjson.dumps(engine.snapshot()["examples"]["open_jobs"])) < 200 * 5000


def test_a_listing_gives_each_task_nearly_what_asking_for_it_does(engine):
    run([*submits(2000), event("tick", LATER + 30)], engine)
    before, listed = engine.snapshot(), engine.open_jobs(2000)
    for task in range(100, 2000, 97):
        alone = engine.lookup(f"99_{task}").current
        assert (listed[task].current.id, listed[task].current.job_id) == (alone.id, alone.job_id)
        assert listed[task].current.remaining_wait_seconds.p50 == pytest.approx(
            alone.remaining_wait_seconds.p50, rel=0.1
        )
    assert engine.snapshot() == before


def test_packing_changes_no_answer_and_no_saved_state(monkeypatch):
    events = [
        *events_of(simulated(300))[:700],
        *(event("submitted", START, job(f"x{k}", cpus=1 + k)) for k in range(9)),
    ]
    loose, tight = Engine("c", BASE), Engine("c", BASE)
    expected = run(events, loose), loose.open_jobs()
    monkeypatch.setattr(job_store, "MAX_UNPACKED", 0)
    assert (run(events, tight), tight.open_jobs()) == expected
    assert tight.snapshot() == loose.snapshot()
