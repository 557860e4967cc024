"""The parts between the members and a distribution, each against an independent answer."""

import math
import threading

import lightgbm
import numpy as np
import pytest
from scipy import stats

from predictors.distribution import LEVELS, MEDIAN, P90, PUBLISHED, Distribution
from predictors.monitoring.drift import WINDOW, DriftDetector
from predictors.stacking import mixture, trees
from predictors.stacking.calibration import MARGIN, Conformal, Overrun
from predictors.stacking.gbdt import GbdtStacker
from predictors.stacking.reliance import MIN_SPREAD, REGIMES, Regime, Reliance, blend
from predictors.stacking.replay_buffer import EXACT, MISSING, STEPS, ReplayBuffer
from predictors.targets import RUNTIME, WAIT
from tests.predictors.support import reloaded

NORMAL = stats.norm(8, 1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def seconds(log):
    return math.exp(log) - 60


def test_a_distribution_gives_quantiles_and_probabilities():
    distribution = Distribution(RUNTIME, NORMAL.ppf(LEVELS))
    assert distribution.quantiles().p90 == round(seconds(NORMAL.ppf(0.9)))
    assert distribution.quantiles(offset=-(10**9)).p99 == 0
    for log in (6, 7.7, 9.1):
        assert distribution.probability_below(seconds(log)) == pytest.approx(NORMAL.cdf(log), abs=0.005)


@pytest.mark.parametrize("log", [7, 8.5, 10])
def test_conditioning_on_time_spent(log):
    given = Distribution(RUNTIME, NORMAL.ppf(LEVELS)).beyond(seconds(log))
    assert RUNTIME.log(given.quantiles().p50) == pytest.approx(NORMAL.isf(NORMAL.sf(log) / 2), abs=0.05)


def test_a_job_may_outlive_all_that_was_expected():
    capped = Distribution(RUNTIME, np.minimum(NORMAL.ppf(LEVELS), 9), ceiling=9)
    assert capped.beyond(seconds(8.9)).quantiles().p99 == round(seconds(9))
    assert capped.beyond(10**6).quantiles().p10 > 10**6


def test_the_tree_kernel_agrees_with_lightgbm(rng):
    rows = rng.integers(-3000, 3000, (2000, 6)).astype(np.int16)
    rows[rng.random(rows.shape) < 0.2] = MISSING
    logs = np.sin(rows[:, 0] / 900) + (rows[:, 1] > 0) + (rows[:, 2] == MISSING)
    for labels in (logs, np.full(len(logs), 3.0)):
        booster = lightgbm.train(trees.PARAMETERS, lightgbm.Dataset(rows.astype(np.float32), labels), 20)
        read = trees.from_dump(booster.dump_model(), booster.feature_importance("gain"))
        assert [trees.predict(*read[:3], row) for row in rows] == pytest.approx(
            booster.predict(rows.astype(np.float32))
        )


def buffer():
    examples = ReplayBuffer()
    examples.convert(("odd",), RUNTIME)
    return examples


def new_stacker():
    return GbdtStacker(RUNTIME, ("odd",), lambda: None)


def feed(stacker, examples, count):
    """The stacker's answer after each of `count` more outcomes."""
    answers = []
    for _ in range(count):
        row = np.array([examples.added % 2], np.int16)
        examples.settle(examples.add(row, 0.0), 5.0 + row[0], EXACT)
        stacker.advance(examples, 0.0)
        answers.append(trees.predict(*stacker.trees[:3], row) if len(stacker.trees.roots) else None)
    return answers


def test_a_refit_takes_effect_at_a_fixed_position_however_late_it_is(monkeypatch):
    prompt = feed(new_stacker(), buffer(), 400)
    go, fit = threading.Event(), trees.boost
    monkeypatch.setattr(trees, "boost", lambda *data: go.wait() and fit(*data))
    stacker, examples = new_stacker(), buffer()
    late = feed(stacker, examples, prompt.count(None))  # these pass while the fit is held up
    threading.Timer(0.05, go.set).start()
    assert late + feed(stacker, examples, 400 - len(late)) == prompt
    assert prompt[-2:] == pytest.approx([5, 6], abs=0.01)


def test_a_failed_refit_leaves_the_stacker_as_it_was(monkeypatch, caplog):
    monkeypatch.setattr(trees, "boost", lambda *_: 1 / 0)
    assert set(feed(new_stacker(), buffer(), 400)) == {None}
    assert "could not be refitted" in caplog.text


ROW = np.array([6 * STEPS, MISSING, 8 * STEPS], np.int16)
ANCHORS = np.arange(3)
SHAPES = np.array([[0.5, 0.4, 0, 0], [0.5, 1, 0, 0], [0.3, 0.2, 0.5, 1]], np.float32)


def components(outputs):
    weights, moves, stretches = np.reshape(outputs, (3, 3))[:, [0, 2]].astype(float)
    width, reach, shift, log_weight = SHAPES[[0, 2]].T
    weights = np.exp(weights + log_weight)
    centres = ROW[[0, 2]] / STEPS + shift + reach * moves
    return weights / weights.sum(), stats.logistic(centres, mixture.min_scale(width) + width * np.exp(stretches))


def test_a_mixtures_quantiles_invert_its_distribution(rng):
    outputs = rng.normal(0, 0.5, 9).astype(np.float32)
    weights, parts = components(outputs)
    found = mixture.quantiles(mixture.components_of(outputs, ROW, ANCHORS, SHAPES), LEVELS, 0.0, 20.0)
    assert [weights @ parts.cdf(log) for log in found] == pytest.approx(LEVELS, abs=1e-3)


@pytest.mark.parametrize("exact", [0, 1])
def test_the_gradient_is_that_of_the_stated_loss(rng, exact):
    outputs, log, edge = rng.normal(0, 0.5, (1, 9)).astype(np.float32), 7.2, 8.2

    def loss(outputs):
        weights, parts = components(outputs)
        points = log + np.arange(mixture.CRPS_POINTS) - mixture.CRPS_POINTS / 2 + 0.5
        crps = sum((weights @ parts.cdf(at) - (log <= at)) ** 2 for at in points if exact)
        classes = -exact * math.log(weights @ parts.cdf(edge))
        likelihood = weights @ (parts.pdf(log) if exact else parts.sf(log))
        return -math.log(likelihood) + mixture.CRPS_WEIGHT * crps + mixture.EDGE_WEIGHT * classes

    expected = [(loss(outputs + step) - loss(outputs - step)) / 2e-4 for step in 1e-4 * np.eye(9)]
    arguments = ROW[None], np.zeros(1, np.int64), ANCHORS, SHAPES, np.array([edge]), np.array([log]), np.array([exact])
    assert mixture.gradients(outputs, *arguments)[0] == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize(
    ("believed_width", "misses"), [(0.6, MARGIN * 0.1), (1.3, stats.logistic.sf(1.3 * math.log(9)))]
)
def test_conformal_levels_widen_a_narrow_range_and_leave_a_wide_one(rng, believed_width, misses):
    conformal, missed = Conformal(), []
    for outcome in rng.logistic(0, 1, 20_000).tolist():
        issued = believed_width * np.log(conformal.levels / (1 - conformal.levels))
        missed.append(outcome > issued[P90])
        conformal.learn(issued, outcome)
    assert np.mean(missed[5000:]) == pytest.approx(misses, abs=0.01)


def test_the_ceiling_follows_how_limits_are_enforced():
    overrun = Overrun()
    for k in range(3000):
        overrun.learn(300 if k % 50 == 0 else -1000)
    overrun.learn(10**6)  # one job that the scheduler lost track of
    assert set(overrun.seconds) == {300}


def test_a_few_long_overruns_lengthen_only_the_highest_quantile():
    overrun = Overrun()
    for k in range(3000):
        overrun.learn(9000 if k % 100 == 0 else -1000)
    assert overrun.seconds[PUBLISHED].tolist() == [600, 600, 600, 600, 9000]


def test_only_a_rise_in_the_error_is_drift(rng):
    def drifts(*means):
        detector = DriftDetector()
        return sum(detector.update(error) for mean in means for error in rng.exponential(mean, 3000).tolist())

    assert (drifts(0.3, 0.3), drifts(1.0, 0.3)) == (0, 0)
    assert drifts(0.3, 1.0) >= 1


def test_a_restored_drift_detector_equals_one_that_never_stopped(rng):
    errors = rng.exponential([0.3] * (2 * WINDOW + 500) + [0.6] * 1000).tolist()
    steady, restarted, found = DriftDetector(), DriftDetector(), []
    for k, error in enumerate(errors):
        if k % 333 == 0:
            restarted = reloaded(restarted)
        found.append(steady.update(error))
        assert restarted.update(error) == found[-1]
    assert any(found)


def test_one_long_wait_with_room_to_spare_does_not_make_the_next_far_longer():
    reliance, has_room = Reliance([Regime() for _ in REGIMES]), (0, WAIT.log(0), MIN_SPREAD)
    for _ in range(3):
        reliance.learn(has_room, WAIT.log(0), WAIT.log(86400))

    def blended(simulated):
        logs = np.full(len(LEVELS), WAIT.log(3600))
        blend(reliance.table, simulated, False, 0, 30, logs)
        return logs[MEDIAN]

    assert blended((0, WAIT.log(0), 1.2)) < WAIT.log(30 * 86400)
    assert blended(has_room) < WAIT.log(2 * 86400)


def test_an_output_beyond_the_widest_scale_is_pulled_back_even_where_a_wider_one_would_fit_better():
    outputs, priors = np.array([[0, 0, 50]], np.float32), np.array([[0.02, 0.2, 0, 0]], np.float32)
    first, row = np.zeros(1, np.int64), np.full((1, 1), 4 * STEPS, np.int16)
    assert mixture.gradients(outputs, row, first, first, priors, np.zeros(0), np.array([11.0]), first + 1)[0, 2] > 0
