"""Saved state under changed code or settings: facts stay whole, and only the affected models are refitted."""

import subprocess
import sys

import msgspec
import numpy as np
import orjson
import pytest

from erelong_protocol.settings import BASE_MEMBERS, MEMBER_NAMES, Settings
from predictors.engine.engine import Engine
from predictors.engine.saved_jobs import SavedJobs
from predictors.stacking.replay_buffer import EXACT, MISSING
from predictors.state.arrays import unpack
from predictors.state.codec import load
from predictors.state.columns import name_of
from predictors.targets import TARGETS
from tests.predictors.edited_code import report
from tests.predictors.support import BASE, events_of, format_1_state, run, simulated, through_json

JOBS = simulated(1500)
EVENTS = events_of(JOBS)
SAVED_EVENTS = 3300
RUNTIME, WAIT, MEMORY = "runtime_seconds", "wait_seconds", "memory_bytes"
REMAINING = "remaining_wait_seconds"
NETWORKS = {f"mdn.{target}" for target in (*TARGETS, REMAINING, "remaining_seconds")}
TREES = {f"trees.{target}" for target in (RUNTIME, WAIT, MEMORY, REMAINING)}

EXTRACTOR = "predictors.features.extractor"
ATTEMPT = '    "attempt": lambda job, now: math.log1p(job.attempt),\n'
HOUR = '    "hour": lambda job, now: _hour(now),\n'

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def old():
    engine = Engine("c", BASE)
    run(EVENTS[:SAVED_EVENTS], engine)
    assert engine.open_jobs()
    assert engine.insights().refits[RUNTIME]
    return through_json(engine.snapshot())


def restored(snapshot, edits=None, members=BASE_MEMBERS, events=EVENTS[SAVED_EVENTS:]):
    request = msgspec.to_builtins({"members": members, "events": events, "job": JOBS[1000].request()})
    if not edits:
        return orjson.loads(report(snapshot, **request))
    command = [sys.executable, "-m", "tests.predictors.edited_code"]
    request = orjson.dumps(request | {"snapshot": snapshot, "edits": edits})
    done = subprocess.run(command, input=request, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    found = orjson.loads(done.stdout)
    assert all(f"Model {model} of " in done.stderr.decode() for model in found["refitted"])
    return found


@pytest.fixture(scope="module")
def unchanged(old):
    return restored(old)


def columns(state, target=RUNTIME):
    """The replay buffer's values, by column name."""
    buffer = state["examples"]["buffers"][target]
    return dict(zip(map(name_of, buffer["columns"]), unpack(buffer["rows"]).T.tolist(), strict=True))


def open_features(state):
    rows = np.array(
        [entry.prediction.features for entry in load(state["examples"]["open_jobs"], SavedJobs).entries({})]
    )
    names = map(name_of, state["examples"]["feature_columns"])
    return dict(zip(names, np.nan_to_num(rows, nan=MISSING).T.tolist(), strict=True))


def assert_sound(new, unchanged, *, missing=(), same_members=True):
    """Facts are whole, examples keep their values by name except the `missing` ones, and forecasts stay as good."""
    state, old = new["state"], unchanged["state"]
    ignored = {} if same_members else {"accuracy": None, "member_failures": None}
    assert state["facts"] | ignored == old["facts"] | ignored
    for read in (columns, open_features):
        before = read(old)
        for name, values in read(state).items():
            assert values == ([MISSING] * len(values) if name in missing else before[name]), name
    assert (new["failures"], new["refitted_again"]) == (0, [])
    for target, error in new["errors"].items():
        assert error < 1.15 * unchanged["errors"][target]


def assert_same_forecast(new, unchanged):
    for target in (RUNTIME, WAIT, MEMORY):
        assert new["forecast"][target] == pytest.approx(unchanged["forecast"][target], rel=0.002, abs=1)


def test_unchanged_code_restores_everything_exactly(old, unchanged):
    assert (unchanged["refitted"], unchanged["state"]) == ([], old)


def test_an_added_feature_is_missing_in_old_examples_a_moved_one_keeps_its_values_and_the_weights_stay(old, unchanged):
    added, limit = '    "name_length": lambda job, now: math.log1p(len(job.name or "")),\n', '    "limit": lambda'
    new = restored(old, {EXTRACTOR: [(ATTEMPT, added + ATTEMPT), (HOUR, ""), (limit, HOUR + limit)]})
    assert "request.name_length" in columns(new["state"])
    assert next(iter(columns(new["state"]))) == "request.hour"
    assert set(new["refitted"]) == NETWORKS | TREES
    assert_sound(new, unchanged, missing={"request.name_length"})
    assert_same_forecast(new, unchanged)


def test_a_removed_feature_refits_only_the_models_that_read_it(old, unchanged):
    edit = '("account", "cluster"), ("fast", "slow", "scaled_mean", "failed")'
    new = restored(old, {EXTRACTOR: [(edit, edit.replace(', "failed"', ""))]})
    assert "runtime.cluster.failed" not in columns(new["state"])
    assert set(new["refitted"]) == {f"trees.{RUNTIME}", f"mdn.{RUNTIME}"}
    assert new["state"]["models"]["stacks"][WAIT] == old["models"]["stacks"][WAIT]
    assert_sound(new, unchanged)


def test_a_rescaled_feature_is_noticed_and_its_old_values_count_as_missing(old, unchanged):
    new = restored(old, {EXTRACTOR: [("math.log1p(job.cpus or math.nan)", "math.log10(job.cpus or math.nan)")]})
    assert set(new["refitted"]) == NETWORKS | TREES
    derived = {name for name in columns(old, WAIT) if name.startswith("turn.")}
    assert all(set(columns(new["state"], WAIT)[name]) == {MISSING} for name in derived)
    assert_sound(new, unchanged, missing={"request.cpus"})


def test_a_rescaled_input_of_the_linear_member_refits_it_from_the_replay_buffer(old, unchanged):
    new = restored(
        old, {"predictors.members.linear": [("runtime.exact.slow runtime.twin.last ", "runtime.exact.slow ")]}
    )
    assert new["refitted"] == [f"river.{RUNTIME}"]
    weights = new["state"]["models"]["members"]["river"]["regressors"][RUNTIME]["weights"]
    assert "runtime.twin.last" not in weights
    assert any(weights.values())
    assert_sound(new, unchanged)


def test_a_resized_network_is_refitted_before_it_serves_and_the_trees_stay(old, unchanged):
    new = restored(old, {"predictors.stacking.mdn": [("HIDDEN = (64, 32)", "HIDDEN = (48, 24)")]})
    assert set(new["refitted"]) == NETWORKS
    stack, old_stack = (state["models"]["stacks"][RUNTIME] for state in (new["state"], old))
    assert (stack["gbdt"], stack["mdn"]["steps"]) == (old_stack["gbdt"], old_stack["mdn"]["steps"])
    assert_sound(new, unchanged)


def test_a_target_on_another_scale_keeps_its_outcomes(old, unchanged):
    new = restored(old, {"predictors.targets": [('"memory", 2**24', '"memory", 2**20')]})
    assert {f"trees.{MEMORY}", f"mdn.{MEMORY}", f"river.{MEMORY}"} <= set(new["refitted"])

    def outcomes(state):
        buffer = state["examples"]["buffers"][MEMORY]
        return np.exp(unpack(buffer["values"])[unpack(buffer["states"]) == EXACT]) - buffer["floor"]

    assert outcomes(new["state"]) == pytest.approx(outcomes(old))
    assert new["state"]["facts"]["jobs"] == old["facts"]["jobs"]
    members = (one["forecast"]["members"][MEMORY] for one in (new, unchanged))
    assert next(members) == pytest.approx(next(members), rel=0.1)


def test_a_new_member_is_one_line_in_the_table(old, unchanged):
    line = '    "river": '
    edits = {"erelong_protocol.members": [(line, f'    "again": MemberSpec("again", "last2:LastTwo"),\n{line}')]}
    new = restored(old, edits, members=(*BASE_MEMBERS, "again"))
    assert set(new["refitted"]) == {"again"} | NETWORKS | TREES
    assert_sound(new, unchanged, missing={"member.again"}, same_members=False)
    assert_same_forecast(new, unchanged)


def test_the_running_settings_remove_a_member_and_bring_it_back(old, unchanged):
    without = restored(old, members=("last2", "river"))
    assert set(without["refitted"]) == {"grtp"} | NETWORKS | TREES
    assert (
        set(without["forecast"]["members"][RUNTIME]) == set(without["state"]["models"]["members"]) == {"last2", "river"}
    )
    assert_sound(without, unchanged, missing={"member.grtp"}, same_members=False)
    again = restored(without["state"])
    assert "grtp" in again["refitted"]
    assert_sound(again, unchanged, missing={"member.grtp"}, same_members=False)


def test_a_member_that_this_version_lacks_is_dropped(old):
    saved = through_json(old)
    saved["settings"]["members"].append("retired")
    saved["models"]["members"]["retired"] = {"weights": [1, 2]}
    engine = Engine.restore(saved)
    assert (engine.settings, engine.refitted) == (BASE, ["retired"])


def test_the_literal_setting_refits_grtp_from_its_records(old, unchanged):
    engine = Engine.restore(old, Settings(members=BASE_MEMBERS, literal_grtp=True))
    assert engine.refitted == ["grtp.runtime_seconds", "grtp.response_seconds"]
    assert "grtp" in engine.forecast(JOBS[1000]).members[RUNTIME]
    run(EVENTS[SAVED_EVENTS:], engine)
    assert not any(engine.status().member_failures.values())


@pytest.mark.parametrize("capacity", [300, 50_000])
def test_a_resized_replay_buffer_keeps_its_latest_examples(old, capacity, monkeypatch):
    monkeypatch.setattr("predictors.stacking.replay_buffer.CAPACITY", capacity)
    new, added = restored(old), old["examples"]["buffers"][RUNTIME]["added"]
    before, after = (columns(state)["request.hour"] for state in (old, new["state"]))
    kept = range(max(added - capacity, 0), added)
    assert [after[number % capacity] for number in kept] == [before[number] for number in kept]
    assert (new["refitted"], new["failures"]) == ([], 0)


@pytest.mark.torch
def test_a_torch_member_that_is_switched_on_leaves_the_other_models_alone(old, unchanged):
    new = restored(old, members=(*BASE_MEMBERS, "bigru"), events=[])
    assert set(new["refitted"]) == {
        "bigru",
        *(f"neural_mdn.{target}" for target in (RUNTIME, WAIT, "response_seconds")),
    }
    assert new["forecast"] == unchanged["forecast"]


@pytest.mark.torch
def test_two_swapped_bigru_inputs_refit_the_bigru_alone():
    old = through_json(Engine.restore(format_1_state()).snapshot())
    swap = ("request.limit runtime.exact.median", "runtime.exact.median request.limit")
    new = restored(old, {"predictors.members.neural.bigru.layout": [swap]}, MEMBER_NAMES, events=[])
    assert new["refitted"] == ["bigru"]
    assert (new["state"]["facts"], new["state"]["models"]["stacks"]) == (old["facts"], old["models"]["stacks"])
    assert "bigru" in new["forecast"]["members"][RUNTIME]
