import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from erelong_protocol.families import family_of, fold
from erelong_protocol.lru import LruDict
from predictors.features.attributes import SLOTS, VACANT_AFTER, Attributes
from predictors.features.bounds import NAMES as BOUND_NAMES
from predictors.features.bounds import WaitBounds
from predictors.features.extractor import COLUMN, NAMES, Features
from predictors.features.input_sizes import InputSizes
from predictors.features.probe import probe_rows
from predictors.features.scopes import scopes_of
from predictors.scheduler.groups import runtimes_around
from predictors.state.table import KEY, Table, key_of
from predictors.targets import MEMORY, RUNTIME
from tests.predictors.support import START, job, reloaded


@pytest.mark.parametrize(
    "names",
    [
        ("run_1", "Run_0042", "run_3.5"),
        ("md-2024-03-05T10:11:12", "md-20240306", "md-5mar", "md-Mar07", "md-12Jan2016"),
        ("ci-9fceb02", "ci-4e1243bd22c66e76c2ba9eddc1f91394e57f9f83", "ci-123e4567-e89b-12d3-a456-426614174000"),
        ("lr0.1_bs32", "lr0.001_bs128"),
    ],
)
def test_counters_dates_and_hashes_fold_away(names):
    assert len(set(map(fold, names))) == 1


def test_words_do_not_fold():
    names = ["align", "defaced", "march_hare", "decode", "größe", "relax_1", "static_1"]
    assert len(set(map(fold, names))) == len(names)
    assert fold("defaced_decoder") == "defaced_decoder"


def test_a_family_is_one_users_name_or_else_command():
    assert (
        family_of(job(1, name="fit_1")) == family_of(job(2, name="fit_2")) != family_of(job(3, name="fit_1", user="bo"))
    )
    by_command = [family_of(job(1, attributes={"command": command})) for command in ("/a/v1/x", "/a/v2/x", "/a/v1/y")]
    assert by_command[0] == by_command[1] != by_command[2]


@given(st.lists(st.tuples(st.sampled_from(["claim", "claim", "find", "first", "reload"]), st.integers(0, 30))))
def test_a_table_forgets_the_key_written_longest_ago_as_an_lru_dict_does(steps):
    table, expected = Table(width=1), LruDict()
    for step, number in steps:
        key = key_of(str(number))
        if step == "claim":
            row = table.claim(key, 8)
            table.cells[row] += 1
            expected.put(key, expected.get(key, 0) + 1, 8)
        elif step == "first" and key in expected:
            table.evict_first(key)
            expected.move_to_end(key, last=False)
        table = reloaded(table) if step == "reload" else table
        assert table.cells[table.find(key), 0] == expected.get(key, 0)
    assert table.links[table.rows(), KEY].tolist() == list(expected)


class Cluster:
    """A queue set up by hand, whose features are read in natural units."""

    def __init__(self, cpus):
        self.features = Features()
        self.features.set_capacity(None, cpus)

    def add(self, name, cpus, expected, since, running):
        one = job(name, cpus=cpus, time_limit_seconds=10**5, user=name)
        stage, runtimes = "running" if running else "waiting", runtimes_around(RUNTIME.log(expected), 0.01)
        self.features.enter(name, one, scopes_of(one), stage, runtimes, float(since), float(since))

    def read(self, name, now=0.0, floor=60, **fields):
        one = job("asked", **fields)
        return math.exp(self.features.describe(one, scopes_of(one), now)[COLUMN[name]]) - floor


def test_history_statistics():
    cluster = Cluster(None)
    assert math.isnan(cluster.read("runtime.exact.last"))
    for submitted, runtime in ((0, 100), (20, 7200), (10, 400)):
        one = job(1, submitted)
        cluster.features.learn(one, scopes_of(one), {RUNTIME: runtime}, 9000.0, False)
    read = {name: cluster.read(f"runtime.exact.{name}") for name in ("last", "second", "median", "newest")}
    assert read == pytest.approx({"last": 400, "second": 7200, "median": 400, "newest": 7200}, rel=1e-4)
    assert cluster.read("runtime.user.scaled", time_limit_seconds=72000) == pytest.approx(4000, rel=0.01)
    assert cluster.read("runtime.user.count", floor=1) == pytest.approx(3)


def test_queue_totals_follow_jobs_in_and_out():
    cluster = Cluster(100)
    for k in range(200):
        cluster.add(str(k), 2, 100, since=k, running=False)
    for k in range(150):
        cluster.features.leave(str(k), 0.0)
    cluster.add("150", 2, 100, since=300, running=True)
    assert cluster.read("queue.cluster.waiting_cpus", floor=1) == pytest.approx(98)
    assert cluster.read("queue.cluster.free_cpus", floor=1) == pytest.approx(98)
    assert cluster.read("queue.cluster.oldest_waiting", now=1000.0) == pytest.approx(849, rel=1e-4)
    assert cluster.read("backfill.narrower_waiting", floor=1, cpus=2) == pytest.approx(49)


def test_capacity_is_learned_from_the_most_seen_running():
    cluster = Cluster(None)
    cluster.add("a", 60, 100, since=0, running=True)
    cluster.add("b", 40, 100, since=0, running=True)
    cluster.add("c", 50, 100, since=10, running=True)  # reported before the end that made room for it
    cluster.features.leave("a", 10.0)
    assert cluster.read("queue.cluster.free_cpus", now=20.0, floor=1) == pytest.approx(10, abs=0.01)


def test_a_partition_with_no_stated_capacity_shares_the_clusters():
    cluster = Cluster(100)
    cluster.add("elsewhere", 30, 100, since=0, running=True)
    assert cluster.read("queue.partition.free_cpus", floor=1, partition="gpu") == pytest.approx(70)
    cluster.features.set_capacity("gpu", 8)
    assert cluster.read("queue.partition.free_cpus", floor=1, partition="gpu") == pytest.approx(8)


def test_the_simulation_backfills_what_does_not_delay_the_head_of_the_queue():
    cluster = Cluster(100)
    cluster.add("running", 60, expected=5000, since=0, running=True)
    cluster.add("head", 100, expected=20000, since=0, running=False)

    def start(name, cpus, limit):
        return cluster.read(f"backfill.{name}", cpus=cpus, time_limit_seconds=limit)

    assert start("start_expected", 40, 600) == pytest.approx(0, abs=0.01)
    assert start("start_expected", 40, 10**6) == pytest.approx(25000, rel=0.1)
    assert start("start_limits", 40, 10**6) == pytest.approx(2 * 10**5, rel=0.1)
    assert 5000 <= start("room_expected", 50, 600) <= 1.35 * 5000
    assert start("room_limits", 50, 600) >= 10**5


def test_attributes_get_slots_and_stale_ones_give_them_up():
    attributes, out = Attributes(), np.full(SLOTS, math.nan)
    attributes.admit({f"old{k:02}": 1 for k in range(SLOTS)}, 0.0)
    attributes.admit({"mesh": "fine"}, 10.0)
    assert "mesh" not in attributes.slots
    attributes.admit({"mesh": "fine", "size": 1}, VACANT_AFTER + 1.0)
    attributes.learn({"mesh": "fine"}, 7.0)
    attributes.describe({"mesh": "fine", "size": math.e - 1}, out)
    assert out[:2].tolist() == pytest.approx([7, 1])
    assert np.isnan(out[2:]).all()


def test_the_probe_exercises_every_feature():
    """One that is always missing or zero could be rescaled unnoticed. If yours is, give the probe's jobs its field."""
    exercised = np.nan_to_num(probe_rows()).any(axis=0)
    assert [name for name, seen in zip(NAMES, exercised, strict=True) if not seen] == []


def test_a_saved_table_of_another_layout_is_refused():
    with pytest.raises(ValueError, match="needs a migration"):
        Features(histories={RUNTIME.name: Table(width=3)})


def test_feature_names_are_distinct():
    assert len(set(NAMES)) == len(NAMES)


@pytest.mark.parametrize("target", [RUNTIME, MEMORY])
def test_each_statistic_of_a_history_goes_by_its_own_name(target):
    features, one = Features(), job(1)
    for actual in (5e7, 1e7, 9e7, 3e7, 7e7):
        features.learn(one, scopes_of(one), {target: actual}, 0.0, False)
    row = features.describe(one, scopes_of(one), 0.0)
    found = {name: row[COLUMN[f"{target.short}.exact.{name}"]] for name in ("last", "second", "median", "count")}
    expected = {"last": target.log(7e7), "second": target.log(3e7), "median": target.log(5e7), "count": math.log1p(5)}
    assert found == pytest.approx(expected)


def test_the_bounds_on_a_wait_never_fall_as_a_request_grows():
    bounds, rng = WaitBounds(), random.Random(0)
    sizes = [(cpus, limit) for cpus in (1, 2, 8, 64) for limit in (600, 3600, 86400)]
    for number, (cpus, limit) in enumerate(rng.sample(sizes, 7)):
        bounds.learn(number, job(number, cpus=cpus, time_limit_seconds=limit), rng.uniform(0, 9999), START - number)
    found = {size: np.empty(len(BOUND_NAMES)) for size in sizes}
    for (cpus, limit), out in found.items():
        bounds.describe(job("new", cpus=cpus, time_limit_seconds=limit), START, out)
    pairs = [(small, large) for small in sizes for large in sizes if small[0] <= large[0] and small[1] <= large[1]]
    assert all((found[small] <= found[large]).all() for small, large in pairs)
    assert (found[sizes[0]] < found[sizes[-1]]).any()


def test_a_familys_runtime_follows_the_size_that_explains_it():
    sizes = InputSizes()
    for k, size in enumerate((1, 4, 2, 8)):
        sizes.learn(job(k, attributes={"input_bytes": size * 10**9, "batch_size": 1 + k % 2}), "f", RUNTIME, 100 * size)
    larger = job("new", attributes={"input_bytes": 32 * 10**9, "batch_size": 1})
    assert RUNTIME.value(sizes.estimate(larger, "f", RUNTIME)) == pytest.approx(3200, rel=0.1)
    assert np.isnan(sizes.estimate(larger, "other", RUNTIME))
