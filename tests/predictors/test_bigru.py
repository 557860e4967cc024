"""The BiGRU member: its window, its examples, its fine-tuning, and its place in an engine."""

import dataclasses
import subprocess
import sys
from typing import get_args

import numpy as np
import orjson
import pytest
from msgspec.structs import replace

from predictors.members.neural.bigru.layout import fingerprint
from predictors.state.codec import dump
from predictors.training.request import with_fingerprint
from tests.predictors.support import reloaded

torch = pytest.importorskip("torch")

from erelong_protocol.records import RecordError, Release  # noqa: E402
from erelong_protocol.settings import Encoder, Settings  # noqa: E402
from predictors.engine.engine import Engine  # noqa: E402
from predictors.features.extractor import NAMES  # noqa: E402
from predictors.members.base import ModelInput  # noqa: E402
from predictors.members.neural import loop, weights  # noqa: E402
from predictors.members.neural.bigru import examples, training, windows  # noqa: E402
from predictors.members.neural.bigru import member as bigru  # noqa: E402
from predictors.members.neural.bigru.network import BiGruNetwork  # noqa: E402
from predictors.members.neural.bigru.serving import CompiledBiGru  # noqa: E402
from predictors.targets import MEMORY, RUNTIME, WAIT  # noqa: E402
from predictors.training.request import fit, to_hashed_bytes  # noqa: E402
from tests.predictors.support import (  # noqa: E402
    event,
    events_of,
    finished,
    job,
    outcomes,
    run,
    simulated,
    through_json,
)

ENCODERS = get_args(Encoder)
NO_FEATURES = np.full(len(NAMES), np.nan, np.float32)

pytestmark = pytest.mark.slow


def set_policy(monkeypatch, **changes):
    monkeypatch.setattr(bigru, "POLICY", dataclasses.replace(bigru.POLICY, **changes))


def new_member(encoder="bigru", state=None):
    return bigru.BiGru(Settings(encoder=encoder), state or bigru.BiGru.State())


@pytest.fixture(autouse=True)
def small(monkeypatch):
    set_policy(monkeypatch, first=100, min_gap=100, drift_gap=20, first_delay=10, delay=10)
    for name, value in {"BATCH": 32, "FIRST_STEPS": 40, "MIN_STEPS": 20}.items():
        monkeypatch.setattr(training, name, value)


def inputs_for(one):
    """With no features, all that the member can know comes from its window."""
    return ModelInput(one.request(), {}, NO_FEATURES, {}, float(one.submit_time))


def feed(member, jobs):
    """Each job ends before the next is submitted. Returns the predictions."""
    answers = []
    for one in jobs:
        inputs = inputs_for(one)
        answers.append(member.predict(inputs, (RUNTIME, WAIT, MEMORY)))
        member.observe(one.key, inputs.job, inputs.now, inputs)
        member.learn(inputs, WAIT, one.start_time - one.submit_time, None)
        member.observe(one.key, replace(inputs.job, state="running", start_time=one.start_time), one.start_time, None)
        member.learn(inputs, RUNTIME, one.runtime_seconds, None)
        member.observe(one.key, one, one.end_time, None)
    return answers


def repeating(first, count):
    """A user with three kinds of job, in random order. Each has its own limit, runtime and wait."""
    kinds = np.random.default_rng(first).integers(3, size=count).tolist()
    return [
        finished(k, 10_000 * k, 600 * kind, (100, 3000, 700)[kind], time_limit_seconds=3600 * (1 + kind))
        for k, kind in enumerate(kinds, first)
    ]


def error(answers, jobs, target=RUNTIME):
    actuals = [one.runtime_seconds if target is RUNTIME else one.start_time - one.submit_time for one in jobs]
    return np.mean([target.error(given[target].value, actual) for given, actual in zip(answers, actuals, strict=True)])


def engine_of():
    return Engine("c", Settings(members=("last2", "bigru")))


def present_rows(window):
    rows = (dict(zip(windows.COLUMNS, row.tolist(), strict=True)) for row in window[:-1])
    return [row for row in rows if row["present"]]


def seconds_of(scaled):
    return RUNTIME.value(windows.MIDDLE + windows.SCALE * scaled)


def test_a_window_masks_what_is_not_yet_known():
    recent, first, new = windows.Windows({}), finished(1, 0, 100, 500), job(2)
    recent.observe(first.key, first.request())
    [row] = present_rows(recent.window(new, 40))
    assert (row["wait_known"], row["runtime_known"], seconds_of(row["wait"])) == (0, 0, 40)

    recent.observe(first.key, replace(first.request(), state="running", start_time=100))
    rows = present_rows(recent.window(new, 300))
    seen = [(r["wait_known"], r["runtime_known"], seconds_of(r["wait"]), seconds_of(r["runtime"])) for r in rows]
    assert seen == [(1, 0, 100, 200)] * 2

    recent.observe(first.key, first)
    rows = present_rows(recent.window(new, 9000))
    assert [(row["runtime_known"], seconds_of(row["runtime"]), row["same_user"]) for row in rows] == [(1, 500, 1)] * 4
    [row] = present_rows(recent.window(job(3, user="stranger", cpus=8), 9000))
    assert (row["same_user"], row["same_cpus"], row["same_limit"]) == (0, 0, 1)


@pytest.mark.parametrize(
    "end", [{"state": "requeued"}, {"state": "cancelled", "end_time": None, "runtime_seconds": None}]
)
def test_a_run_that_was_cut_short_or_lost_is_no_outcome(end):
    recent, first = windows.Windows({}), finished(1, 0, 100, 500)
    recent.observe(first.key, first.request())
    recent.observe(first.key, replace(first, **end))
    assert [row["runtime_known"] for row in present_rows(recent.window(job(2), 9000))] == [0]


@pytest.mark.parametrize("encoder", ENCODERS)
def test_it_learns_from_its_window_alone(encoder, monkeypatch):
    monkeypatch.setattr(training, "FIRST_STEPS", 80)
    jobs = repeating(0, 180)
    member = new_member(encoder)
    answers = feed(member, jobs[:150])
    twin = new_member(encoder, reloaded(member.state))
    answers += feed(member, jobs[150:])
    assert dump(feed(twin, jobs[150:])) == dump(answers[150:])
    assert [bool(given) for given in answers] == [False] * 110 + [True] * 70
    assert set(answers[-1]) == {RUNTIME, WAIT}
    assert error(answers[-30:], jobs[-30:]) < 0.1
    assert error(answers[-30:], jobs[-30:], WAIT) < 0.1


def swap_window_columns(state):
    """As code would have saved it whose windows had the runtime and the wait the other way round."""
    saved, order = state.examples, [1, 0, *range(2, len(windows.COLUMNS))]
    at = saved.rows.shape[1] - windows.LENGTH * len(order)
    saved.rows[:, at:] = saved.rows[:, at:].reshape(-1, len(order))[:, order].reshape(len(saved.rows), -1)
    saved.window_columns = tuple(saved.window_columns[column] for column in order)
    inputs = (*state.model.fingerprint.inputs[: -len(order)], *saved.window_columns)
    state.model.fingerprint = replace(state.model.fingerprint, inputs=inputs)


def halve_outcome_unit(state):
    """As code would have saved it whose outcomes were on another scale."""
    state.examples.rows[:, :2] *= 2
    state.examples.scales = {
        name: (floor, middle, unit / 2) for name, (floor, middle, unit) in state.examples.scales.items()
    }
    state.model.fingerprint = replace(state.model.fingerprint, scale=())


def resize_weights(state):
    """A change that the fingerprint does not show."""
    state.model.weights["row.bias"] = np.zeros(3, np.float32)


@pytest.mark.parametrize(
    ("edit", "encoder", "reason"),
    [
        (swap_window_columns, "bigru", "inputs reordered"),
        (halve_outcome_unit, "bigru", "scale changed"),
        (resize_weights, "bigru", "the weights 'row.bias' have the shape"),
        (lambda state: None, "bilstm", "components changed"),
    ],
)
def test_after_a_change_it_is_refitted_from_its_examples_before_it_serves(edit, encoder, reason, caplog, monkeypatch):
    jobs, member = repeating(0, 180), new_member()
    feed(member, jobs[:150])
    state = reloaded(member.state)
    edit(state)
    monkeypatch.setattr(training, "FIRST_STEPS", 80)
    changed = new_member(encoder, state)
    assert f"Model bigru is refitted from its examples: {reason}" in caplog.text
    assert changed.refit.status().refits == member.refit.status().refits + 1
    np.testing.assert_allclose(changed.state.examples.rows, member.state.examples.rows, atol=2e-3)
    assert error(feed(changed, jobs[150:]), jobs[150:]) < 0.1


def test_fine_tuning_recovers_from_a_change_and_frozen_weights_do_not(monkeypatch):
    tuned = new_member()
    feed(tuned, repeating(0, 120))
    frozen = new_member(state=reloaded(tuned.state))
    changed = [finished(k, 10_000 * k, 0, (100, 700, 5000)[k % 3]) for k in range(120, 440)]
    recovered = error(feed(tuned, changed)[-30:], changed[-30:])
    monkeypatch.setattr(training, "fit", lambda *_, **__: None)
    assert recovered < 0.1 < 0.5 < error(feed(frozen, changed)[-30:], changed[-30:])


def test_drift_brings_one_round_forward(monkeypatch):
    monkeypatch.setattr(training, "fit", lambda *_, **__: None)
    member, rounds = new_member(), []
    for count, one in enumerate(repeating(0, 260), 1):
        feed(member, [one])
        member.on_drift(MEMORY if count < 120 else RUNTIME)
        if member.refit.take_request():
            rounds.append(count)
    assert rounds == [100, 140, 240, 260]


@pytest.fixture(scope="module")
def arrays():
    """The first training request of a simulated cluster."""
    with pytest.MonkeyPatch.context() as patch:
        set_policy(patch, first=150)
        patch.setattr(training, "fit", lambda *_, **__: None)
        engine = engine_of()
        run(events_of(simulated(220)), engine)
    return next(one.arrays for one in engine.take_training_requests() if one.model == "bigru")


@pytest.mark.parametrize("encoder", ENCODERS)
def test_what_is_served_is_the_quantiles_of_what_was_trained(encoder, arrays):
    network, batch = BiGruNetwork(encoder), loop.tensors(arrays)
    weights.initialise(network, 0)
    rows = {name: arrays[name] for name in training.EXAMPLES}
    loop.train(network, network.loss, rows, loop.Plan(steps=10, batch=32, rate=0.02, mixed_precision=True))
    compiled = CompiledBiGru(encoder, weights.export(network))
    served = np.array([*map(compiled.quantiles, batch["windows"].numpy(), batch["contexts"].numpy())])
    centres, log_weights, scales = (part.unsqueeze(2) for part in network(batch["windows"], batch["contexts"]))
    inside = torch.tensor(served > -1.99)  # the search stops well under a time of zero
    for offset in (-0.0005, 0.0005):
        distances = (torch.tensor(served + offset)[..., None] - centres) / scales
        below = (log_weights.exp() * distances.sigmoid()).sum(-1)
        assert ((below - torch.tensor([0.1, 0.5, 0.9])) * offset > 0)[inside].all()
    assert inside[..., 1:].float().mean() > 0.8


@pytest.mark.parametrize("external", [False, True])
def test_weights_that_do_worse_on_the_newest_windows_are_not_released(arrays, external):
    def refitted(older, newest, current):
        values = np.full_like(arrays["outcomes"], older)
        values[-30:] = newest
        current = {f"weights.{name}": array for name, array in current.items() if name != "fingerprint"}
        return fit("bigru", arrays | current | {"outcomes": values}, external=external)

    first = refitted(1.5, 1.5, {})
    assert refitted(-0.5, 1.5, first) is None
    assert refitted(-0.5, -0.5, first) is not None


def test_an_external_trainers_weights_are_checked_and_used(arrays, monkeypatch):
    monkeypatch.setattr(training, "FIRST_STEPS", 5)
    set_policy(monkeypatch, first_delay=1000)
    engine = engine_of()
    run(events_of(simulated(120)), engine)

    def release(given):
        data, sha256 = to_hashed_bytes(given)
        engine.apply(event("release", 0, release=Release(model="bigru", cut=1, sha256=sha256)), data)

    with pytest.raises(RecordError, match=r"weights lack .* so they are for another model"):
        release(with_fingerprint(weights.export(BiGruNetwork("transformer")), fingerprint("bigru")))
    with pytest.raises(RecordError, match="a model with other inputs, sizes or scales"):
        release(with_fingerprint(weights.export(BiGruNetwork("bigru")), fingerprint("bilstm")))
    assert "bigru" not in engine.forecast(job(1)).members[RUNTIME.name]
    release(fit("bigru", arrays, "cpu", external=True))
    assert 0 <= engine.forecast(job(1)).members[RUNTIME.name]["bigru"] <= 7200
    with pytest.raises(ValueError, match="no device named 'tpu'"):
        fit("bigru", arrays, "tpu", external=True)
    with pytest.raises(ValueError, match="Run the same version of erelong for the trainer and the workers"):
        fit("bigru", with_fingerprint(arrays, fingerprint("bilstm")), external=True)


def test_an_engine_repeats_exactly_across_restores(monkeypatch):
    monkeypatch.setattr(training, "FIRST_STEPS", 8)
    monkeypatch.setattr(training, "MIN_STEPS", 4)
    set_policy(monkeypatch, first_delay=25, delay=25)
    monkeypatch.setattr(examples, "CAPACITY", 150)
    events, straight, broken, records = events_of(simulated(260)), engine_of(), engine_of(), []
    expected, fitting = run(events, straight), 0
    for first in range(0, len(events), 70):
        torch.manual_seed(first)
        records += run(events[first : first + 70], broken)
        broken.forecast(job("asked", user="stranger"))
        saved = through_json(broken.snapshot())
        fitting += bool(saved["models"]["members"]["bigru"]["model"]["pending"])
        broken = Engine.restore(saved)
    assert records == expected
    assert broken.snapshot() == straight.snapshot()
    assert fitting >= 2
    assert straight.status().member_failures["bigru"] == 0
    assert all("bigru" in outcomes(records)[-1].errors[target.name].members for target in (RUNTIME, WAIT))


def test_its_state_is_bounded_with_new_users_and_a_long_queue(monkeypatch):
    for module, name, value in ((windows, "CAPACITY", 50), (examples, "CAPACITY", 50), (examples, "OPEN_STEP", 10)):
        monkeypatch.setattr(module, name, value)
    set_policy(monkeypatch, first=10**9)
    member, sizes = new_member(), []
    for first in (1000, 2000):
        feed(member, [finished(k, k, 0, 100, user=f"user {k}") for k in range(first, first + 200)])
        sizes.append(len(orjson.dumps(dump(member.state))))
    assert sizes[1] == sizes[0]

    waiting = [job(k, k, user=f"user {k}") for k in range(5000)]
    for one in waiting:
        member.observe(one.key, one, one.submit_time, inputs_for(one))
    assert 50 < len(dump(member.state)["examples"]["open_keys"]) < 120
    for one in waiting:
        member.observe(one.key, replace(one, state="cancelled"), 5000, None)
    assert dump(member.state)["examples"]["open_keys"] == []


def test_serving_and_saving_do_not_load_torch():
    saved = dump(new_member().state)
    saved["model"]["weights"] = dump(weights.export(BiGruNetwork("bigru")))
    script = """
import sys, numpy, orjson
from erelong_protocol.records import Job
from erelong_protocol.settings import Settings
from predictors.features.extractor import NAMES
from predictors.members.base import ModelInput
from predictors.members.ensemble import build_member
from predictors.targets import RUNTIME
member = build_member("bigru", Settings(), orjson.loads(sys.stdin.buffer.read()))
member.state
inputs = ModelInput(Job(job_id="1", cluster="c"), {}, numpy.zeros(len(NAMES), "float32"), {})
print(len(member.predict(inputs, (RUNTIME,))), "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], input=orjson.dumps(saved), capture_output=True)
    assert done.stdout.split() == [b"1", b"False"], done.stderr
