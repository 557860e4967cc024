"""The worked examples of Goyeneche's thesis, and the rules around them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from predictors.features.scopes import scopes_of
from predictors.members.base import ModelInput
from predictors.members.ensemble import build_member
from predictors.members.grtp import catalogues, tbqt
from predictors.members.grtp.catalogues import Catalogues
from predictors.members.grtp.member import catalogue_keys
from predictors.members.grtp.metamodel import choose_fields, entropy, gain
from predictors.state.table import key_of
from predictors.targets import RESPONSE, RUNTIME
from tests.predictors.support import BASE, job

SERIES = [3618, 3619, 3619, -2, 3617, 7000, 3617, 3620, 3617, 74, 73, 74, -2, -2, -2]
SERIES += [75, 74, 74, 125, 125, 125, -2, 126, -2, 124, 124, 123, 179, 3629, 3627]
OLDER = [152, 150, 168, 160], [110, 120, 115, 135]


@pytest.mark.parametrize(
    ("threshold", "sizes"),
    [
        (600, [3, 1, 1, 1, 3, 19, 2]),
        (180, [3, 1, 1, 1, 3, 15, 4, 2]),
        (60, [3, 1, 1, 1, 3, 3, 3, 6, 1, 1, 1, 4, 2]),
    ],
)
def test_cluster_sizes(threshold, sizes):
    work = np.empty((len(SERIES), tbqt.COLUMNS))
    count = tbqt.merge(work, tbqt.begin(work, np.array(SERIES, np.float32)), float(threshold))
    assert work[:count, tbqt.SIZE].tolist() == sizes


def given_clusters(*clusters):
    outcomes = np.concatenate(clusters, dtype=np.float32)
    work = np.empty((len(outcomes), tbqt.COLUMNS))
    count = tbqt.begin(work, outcomes)
    for k, cluster in enumerate(clusters):
        for _ in cluster[1:]:
            count = tbqt.join(work, count, k)
    return work, count


def test_a_stable_forecast_weighs_every_cluster():
    work, count = given_clusters(*OLDER, [156, 158, 155, 158])
    assert [tbqt.weight(work, k) for k in range(count)] == pytest.approx([1.5414, 2.5381, 8.3333], abs=1e-4)
    assert tbqt.is_stable(work, count, 30.0)
    assert tbqt.forecast(work, count, 30.0) == pytest.approx(149.33, abs=0.005)


@pytest.mark.parametrize(("threshold", "expected"), [(30.0, 121.57), (60.0, 132.57)])
def test_an_unstable_forecast_keeps_to_clusters_near_the_newest(threshold, expected):
    work, count = given_clusters(*OLDER, [10, 11, 13, 15], [125])
    assert [tbqt.weight(work, k) for k in range(count)] == pytest.approx([1.4047, 2.1825, 5.1333, 1], abs=1e-4)
    assert not tbqt.is_stable(work, count, threshold)
    assert tbqt.forecast(work, count, threshold) == pytest.approx(expected, abs=0.005)


def test_entropy_gain():
    assert entropy("aabbccdd") == 2
    assert gain(3.6255, 4.8014) == pytest.approx(0.324, abs=5e-4)


def test_fields_are_chosen_best_first_and_useless_ones_dropped():
    records = [
        {"cpus": str(k % 4), "queue": str(k // 4 % 2), "nodes": str(k % 4 // 2), "site": "one", "ticket": str(k)}
        for k in range(200)
    ]
    assert choose_fields([str(k % 3) for k in range(200)], records) == ["cpus", "queue"]


def test_three_fields_make_eight_catalogues():
    keys = catalogue_keys("blast", {"a": "1", "b": "2", "c": "3", "other": "4"}, ["a", "b", "c"])
    assert len(set(keys)) == 8
    assert keys[0] == key_of("blast")
    assert (keys == catalogue_keys("blast", {"a": "1", "b": "2", "c": "3"}, ["a", "b", "c"])).all()


def named(*names):
    return np.array([*map(key_of, names)])


def batch_forecast(outcomes, threshold):
    """The method once more, as plainly as it can be put."""
    clusters = [[(len(outcomes) - k, value)] for k, value in enumerate(outcomes)]

    def diameter(*parts):
        values = [value for part in parts for _, value in part]
        return max(values) - min(values)

    def weight(part):
        return len(part) * sum(1 / age for age, _ in part)

    while len(clusters) > 1:
        width, k = min((diameter(clusters[k], clusters[k + 1]), k) for k in range(len(clusters) - 1))
        if width > threshold:
            break
        clusters[k : k + 2] = [clusters[k] + clusters[k + 1]]
    newest = clusters[-1]
    if any(weight(part) > weight(newest) and diameter(part, newest) > threshold for part in clusters):
        clusters = [part for part in clusters if diameter(part, newest) <= threshold]
    return sum(weight(p) * sum(value for _, value in p) / len(p) for p in clusters) / sum(map(weight, clusters))


@given(st.lists(st.integers(0, 2500), min_size=1, max_size=60))
def test_learning_one_by_one_equals_the_batch_rule_on_the_window(outcomes):
    online = Catalogues(RUNTIME, literal=False)
    for outcome in outcomes:
        online.learn(named("job"), float(outcome), None)
    window, pairs = outcomes[-catalogues.WINDOW :], len(catalogues.THRESHOLDS) * len(catalogues.DISCOUNTS)
    expected = [batch_forecast(window, max(seconds, share * window[-1])) for seconds, share in catalogues.THRESHOLDS]
    assert online.predict(named("job")).memo[pairs:-1] == pytest.approx(expected, rel=1e-5)


def train(online, keys, outcomes):
    for outcome in outcomes:
        prediction = online.predict(keys)
        online.learn(keys, float(outcome), prediction and prediction.memo)


def test_a_score_is_the_discounted_sum_of_percentage_errors():
    online = Catalogues(RUNTIME, literal=True)
    train(online, named("job"), [1000, 2000, 4000])  # each is forecast by the one before, or lies between them
    second = abs(batch_forecast([1000, 2000], 180) - 4000) / 4000
    row = online.table.find(key_of("job"))
    assert online.table.cells[row, 2] == pytest.approx(second + 0.8 * 0.5)


@pytest.mark.parametrize(("literal", "answer"), [(True, 5750), (False, 1050)])
def test_only_the_literal_sum_favours_a_catalogue_with_few_errors(literal, answer):
    online = Catalogues(RUNTIME, literal)
    train(online, named("steady"), [1000, 1100] * 10)  # many errors of 5%
    train(online, named("new"), [5000, 6000])  # one error of 17%
    assert online.predict(named("steady", "new")).value == pytest.approx(answer, rel=0.05)


def test_the_stages_of_confidence():
    online = Catalogues(RUNTIME, literal=False)
    assert online.predict(named("job")) is None
    train(online, named("job"), [600, 610])
    assert online.predict(named("job")).confidence == "uncertain"
    train(online, named("job"), [605, 598, 603])
    assert online.predict(named("job")).confidence == "established"
    train(online, named("job"), [30, 9000, 50])
    assert online.predict(named("job")).confidence == "uncertain"


def test_the_threshold_is_chosen_online():
    online = Catalogues(RUNTIME, literal=False)
    assert online.choice == {"threshold_seconds": 180, "threshold_share": 0, "discount": 0.8}
    train(online, named("job"), ([5] * 6 + [170] * 6) * 20)  # 180 s would lump the two kinds together
    assert online.choice["threshold_seconds"] < 165


def test_the_member_finds_the_field_that_matters_and_keeps_earlier_outcomes():
    grtp, rng = build_member("grtp", BASE), np.random.default_rng(0)

    def inputs(size):
        one = job(1, attributes={"size": size}, time_limit_seconds=None)
        return ModelInput(one, scopes_of(one), None, {})

    for size in rng.choice([1, 10], 80).tolist():
        predictions = grtp.predict(inputs(size), (RUNTIME, RESPONSE))
        grtp.learn(inputs(size), RUNTIME, 1000 * size, predictions.get(RUNTIME))
    assert grtp.state.fields == ["attributes.size"]
    for size in (1, 10):
        assert math.isclose(grtp.predict(inputs(size), (RUNTIME,))[RUNTIME].value, 1000 * size)
