import math
import random

import pytest

from erelong_protocol.records import Forecast, Outcome, Quantiles, Score
from erelong_protocol.trends import GroupForecast, Period
from predictors.engine.engine import Engine
from predictors.monitoring.recent_forecasts import FORGET_SECONDS, MAX_PARTITIONS, OTHER
from predictors.monitoring.trends import MAX_PERIODS, PERIOD_SECONDS, TrendMonitor
from predictors.state.codec import dump
from tests.predictors.support import BASE, START, event, events_of, finished, job, reloaded, run, through_json

HOUR, DAY = 3600, 86400
RUNTIME = "runtime_seconds"
USERS = 8


def around(median):
    return Quantiles(median / 2, median, 2 * median, 3 * median, 4 * median)


class Cluster:
    """Gives a trend monitor jobs whose forecasts and errors the test chooses."""

    def __init__(self):
        self.monitor, self.now, self._rng = TrendMonitor(), START, random.Random(0)

    def add(self, *, median=1000, error=0.3, history=False, **fields):
        one, issued = job("j", self.now, **fields), around(median)
        forecast = Forecast(
            id="f", cluster="c", job_id="j", issued_at=self.now, runtime_seconds=issued, confidence="cold"
        )
        actual = (median + 60) * math.exp(error) - 60
        score = Score(actual=actual, forecast=issued, log_error=error, baselines={"last2": (actual + 60) / math.e - 60})
        for kind, record in (
            ("submitted", forecast),
            ("ended", Outcome(id="f", cluster="c", job=one, errors={RUNTIME: score})),
        ):
            self.monitor.observe(event(kind, self.now, one, retrospective=history), [record], self.now)

    def advance(self, days, *, median=1000, error=0.3, history=False):
        for _ in range(round(24 * days)):
            self.now += HOUR
            for user in range(USERS):
                noise = self._rng.lognormvariate(0, 0.3)
                self.add(user=f"u{user}", median=median * noise, error=error * noise, history=history)
        return self

    @property
    def trends(self):
        return self.monitor.read("c", self.now)

    @property
    def drifting(self):
        return {shift.kind for shift in self.trends.shifts if shift.drifting}


@pytest.fixture
def settled():
    return Cluster().advance(12)


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({}, set()),
        ({"error": 0.8}, {"error"}),
        ({"error": 0.01}, set()),
        ({"median": 9000}, {"forecast"}),
        ({"median": 99}, {"forecast"}),
    ],
)
def test_a_lasting_change_is_one_drift_of_its_own_kind(settled, change, kinds):
    settled.advance(10, **change)
    assert settled.drifting == kinds
    assert [(drift.target, drift.kind, drift.retrospective) for drift in settled.trends.drifts] == [
        (RUNTIME, kind, False) for kind in kinds
    ]


def test_neither_a_burst_nor_one_bad_night_is_drift(settled):
    for number in range(3000):
        settled.now += 12
        settled.add(user="u0", name=f"sweep_{number}", median=10**5, error=4)
    assert settled.advance(4).advance(0.5, median=10**5, error=3).advance(4).trends.drifts == []


def test_a_drift_ends_on_recovery_or_becomes_the_usual(settled):
    assert settled.advance(4, error=1).drifting == {"error"}
    assert not settled.advance(4).drifting
    assert settled.advance(4, error=2).drifting == {"error"}
    assert not settled.advance(25, error=2).drifting
    assert len(settled.trends.drifts) == 2


def test_a_cluster_that_falls_idle_stops_alerting(settled):
    settled.advance(8, error=1)
    settled.now += 30 * DAY
    assert not settled.drifting
    assert (settled.trends.quality, settled.trends.current) == ({}, [])


def test_history_sets_the_usual_level_and_never_alerts():
    cluster = Cluster().advance(12, history=True).advance(4, error=1, history=True)
    assert (cluster.trends.retrospective, cluster.trends.quality) == (True, {})
    assert not cluster.advance(4, error=1).drifting
    assert [drift.retrospective for drift in cluster.trends.drifts] == [True]
    assert Cluster().advance(12, history=True).advance(4, error=1).drifting == {"error"}


def test_quality_is_that_of_the_last_live_week():
    quality = Cluster().advance(12, error=2).advance(9, error=0.1).trends.quality[RUNTIME]
    assert (quality.log_error, quality.baseline_log_error, quality.p90_coverage) == pytest.approx((0.1, 1, 1), abs=0.01)
    assert 7 * 24 * USERS <= quality.samples <= 8 * 24 * USERS


def test_the_timeline_has_each_periods_means_and_is_bounded():
    cluster = Cluster()
    cluster.add(error=0.5)
    cluster.add(error=1.5)
    assert cluster.trends.timeline == {RUNTIME: [Period(START - START % PERIOD_SECONDS, PERIOD_SECONDS, 2, 1, 1, 0.5)]}
    for _ in range(2 * MAX_PERIODS):
        cluster.now += PERIOD_SECONDS
        cluster.add()
    starts = [period.start for period in cluster.trends.timeline[RUNTIME]]
    assert (len(starts), starts) == (MAX_PERIODS + 1, sorted(starts))


def test_current_forecasts_are_the_middle_of_each_partition_and_size():
    cluster = Cluster()
    for median, cpus in (100, 2), (900, 8), (300, 4), (50, 9), (70, None):
        cluster.add(median=median, cpus=cpus, partition="gpu")
    assert cluster.trends.current == [
        GroupForecast("gpu", "2-8", 3, None, around(300)),
        GroupForecast("gpu", "9-64", 1, None, around(50)),
        GroupForecast("gpu", "(unknown)", 1, None, around(70)),
    ]


def test_partitions_are_capped_until_one_falls_out_of_use():
    cluster = Cluster()
    for number in range(500):
        cluster.add(partition=f"{number}" + "x" * 1000)
    names = {row.partition for row in cluster.trends.current}
    assert (len(names), OTHER in names, max(map(len, names))) == (MAX_PARTITIONS + 1, True, 64)
    cluster.now += FORGET_SECONDS
    cluster.add(partition="new")
    assert [row.partition for row in cluster.trends.current] == ["new"]


def test_a_restored_monitor_equals_one_that_never_stopped():
    steady, restarted = Cluster(), Cluster()
    for error in [0.3] * 14 + [1] * 6 + [0.3] * 6:
        steady.advance(0.9, error=error)
        restarted.monitor = reloaded(restarted.advance(0.9, error=error).monitor)
        assert (restarted.trends, dump(restarted.monitor)) == (steady.trends, dump(steady.monitor))
    assert steady.trends.drifts


@pytest.mark.slow
def test_an_engines_forecasts_drift_days_before_the_long_jobs_end():
    rng, change = random.Random(0), START + 1000 * 300
    jobs = []
    for number in range(1500):
        submit = START + 300 * number
        runtime, limit, name = (600, HOUR, "quick") if submit < change else (6 * DAY, 7 * DAY, "long")
        fields = {"user": f"u{number % 12}", "name": name, "time_limit_seconds": limit}
        jobs.append(finished(number, submit, 0, round(runtime * rng.uniform(0.9, 1.1)), **fields))
    engine = Engine("c", BASE)
    run([one for one in events_of(jobs) if one.time < change + 2 * DAY], engine)
    [drift] = [drift for drift in engine.trends().drifts if (drift.target, drift.kind) == (RUNTIME, "forecast")]
    assert drift.time > change
    assert Engine.restore(through_json(engine.snapshot())).trends() == engine.trends()
