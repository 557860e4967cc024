"""Laws that every member must obey. A new member is held to them as soon as it is in the table."""

import math

import orjson
import pytest
from msgspec.structs import replace

from erelong_protocol.members import MEMBERS
from erelong_protocol.records import Job
from erelong_protocol.settings import Settings
from predictors.features.extractor import Features
from predictors.features.scopes import scopes_of
from predictors.members.base import ModelInput, Trained
from predictors.members.ensemble import build_member
from predictors.state.codec import dump
from predictors.targets import RESPONSE, RUNTIME, TARGETS, WAIT
from predictors.training.policy import RefitPolicy
from tests.predictors.support import finished, reloaded, simulated, through_json

ALL = tuple(TARGETS.values())
JOBS = simulated(300)

OFTEN = RefitPolicy(first=40, min_gap=40, max_gap=40, gap_divisor=1, delay=0)
SHRUNK = {
    "last2": {"last2.CAPACITY": 64},
    "grtp": {"grtp.member.MAX_RECORDS": 64, "grtp.catalogues.CAPACITY": 64},
    "bigru": {
        "neural.bigru.member.POLICY": OFTEN,
        "neural.bigru.windows.CAPACITY": 64,
        "neural.bigru.examples.CAPACITY": 64,
        "neural.bigru.training.BATCH": 16,
        "neural.bigru.training.FIRST_STEPS": 30,
        "neural.bigru.training.MIN_STEPS": 5,
    },
    "gat": {
        "neural.gat.member.POLICY": OFTEN,
        "neural.gat.examples.RECENT": 40,
        "neural.gat.examples.OLDER": 8,
        "neural.gat.view.MAX_USERS": 64,
        "neural.gat.view.MAX_FINISHED": 64,
        "neural.gat.training.BATCH": 16,
        "neural.gat.training.STEPS": 12,
        "neural.gat.training.PERMUTED": 2,
    },
    "script": {
        "neural.script.member.POLICY": OFTEN,
        "neural.script.examples.CAPACITY": 64,
        "neural.script.training.BATCH": 16,
        "neural.script.training.FIRST_STEPS": 30,
        "neural.script.training.MIN_STEPS": 5,
    },
}
"""Bounds and schedules small enough for a few hundred jobs to pass them."""


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.torch] * spec.needs_torch) for name, spec in MEMBERS.items()]
)
def new(request, monkeypatch):
    for name, value in SHRUNK.get(request.param, {}).items():
        monkeypatch.setattr(f"predictors.members.{name}", value)
    return lambda saved=None: build_member(request.param, Settings(), saved)


def inputs_of(job, features):
    job = replace(job, name=job.name or "relax")  # so that there is text to read
    request, scopes, now = job.request(), scopes_of(job), float(job.submit_time or 0)
    return ModelInput(request, scopes, features.describe(request, scopes, now), {}, now)


def answer(predictions):
    """A member's runtime, or its wait if it knows only waits."""
    prediction = predictions.get(RUNTIME) or predictions.get(WAIT)
    return prediction and prediction.value


def train(member, jobs, features):
    """Each job ends before the next is submitted, and every target comes out as its runtime. Returns the answers."""
    answers = []
    for job in jobs:
        inputs = inputs_of(job, features)
        predictions = member.predict(inputs, ALL)
        answers.append(answer(predictions))
        observe(member, inputs.job, inputs.now, inputs)
        for target in (WAIT, RUNTIME, RESPONSE):
            member.learn(inputs, target, job.runtime_seconds, predictions.get(target))
            features.learn(inputs.job, inputs.scopes, {target: job.runtime_seconds}, inputs.now, False)
        observe(member, job, inputs.now, None)
    return answers


def observe(member, job, now, inputs):
    if isinstance(member, Trained):
        member.observe(job.key, job, now, inputs)


def test_it_can_be_asked_before_it_has_learned(new):
    predictions = new().predict(inputs_of(Job(job_id="1", cluster="c"), Features()), ALL)
    assert all(math.isfinite(prediction.value) for prediction in predictions.values())


def test_it_learns_a_repeated_job(new):
    answers = train(new(), [finished(k, 1000 * k, 0, 900) for k in range(150)], Features())
    assert answers[-1] == pytest.approx(900, rel=0.05)


def test_it_answers_only_what_it_is_asked(new):
    member, features = new(), Features()
    train(member, JOBS, features)
    inputs = inputs_of(JOBS[-1], features)
    known = set(member.predict(inputs, ALL))
    assert known
    for target in ALL:
        assert set(member.predict(inputs, (target,))) == known & {target}


def test_asking_changes_nothing(new):
    member, features = new(), Features()
    train(member, JOBS[:200], features)
    before = orjson.dumps(dump(member.state))
    for job in [*JOBS[200:], finished(1, 0, 0, 1, user="stranger")]:
        member.predict(inputs_of(job, features), ALL)
    assert orjson.dumps(dump(member.state)) == before


def test_the_future_cannot_change_an_answer(new):
    other = JOBS[:150] + [replace(job, runtime_seconds=7) for job in JOBS[150:]]
    answers, others = train(new(), JOBS, Features()), train(new(), other, Features())
    assert answers[:151] == others[:151]
    assert answers[151:] != others[151:]


def test_saving_and_loading_changes_nothing(new):
    member, features = new(), Features()
    train(member, JOBS[:100], features)
    twin, copy = new(through_json(dump(member.state))), reloaded(features)
    assert train(twin, JOBS[100:], copy) == train(member, JOBS[100:], features)
    assert dump(twin.state) == dump(member.state)


def test_its_memory_is_bounded(new):
    member, features, sizes = new(), Features(), []
    for first in (1000, 1300):
        jobs = [finished(k, k, 0, 100, user=f"user {k}", attributes={f"a{k}": k}) for k in range(first, first + 300)]
        train(member, jobs[:-3], features)
        # The least of a few, since a training request is part of the state while its refit is pending.
        sizes.append(min(len(train(member, [job], features) and orjson.dumps(dump(member.state))) for job in jobs[-3:]))
    assert sizes[1] < 1.1 * sizes[0]


def test_fields_may_appear_and_vanish(new):
    shapes = [{}, {"attributes": {"mesh": "fine", "n": 3}}, {"cpus": None, "time_limit_seconds": None, "user": None}]
    jobs = [finished(k, 1000 * k, 0, 500 + k, **shapes[k // 20 % 3]) for k in range(120)]
    answers = train(new(), jobs, Features())
    assert all(400 < answer < 700 for answer in answers[60:])


def test_it_takes_in_a_job_first_seen_finished(new):
    """That is no example, so a member that must be trained needs some of those first."""
    member, features = new(), Features()
    if isinstance(member, Trained):
        train(member, [finished(k, 1000 * k, 0, 900) for k in range(100)], features)
    job = finished("late", 200_000, 0, 900, name="relax")
    member.learn(ModelInput(job.request(), scopes_of(job), None, {}), RUNTIME, 900, None)
    features.learn(job, scopes_of(job), {RUNTIME: 900}, 200_900.0, False)
    observe(member, job, 200_900.0, None)
    following = inputs_of(finished("next", 201_000, 0, 900), features)
    assert answer(member.predict(following, ALL)) == pytest.approx(900, rel=0.2)
