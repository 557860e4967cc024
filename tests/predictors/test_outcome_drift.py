import heapq
import math
import random
from statistics import NormalDist

import numpy as np
import pytest
from msgspec.structs import replace

from erelong_protocol.records import Site
from predictors.distribution import LEVELS
from predictors.engine.engine import Engine
from predictors.features.scopes import scopes_of
from predictors.monitoring.samples import MIN_OUTCOMES, WINDOW
from predictors.monitoring.trends import TrendMonitor
from streams.http.privacy import Caller, shown_trends
from tests.predictors.support import BASE, START, event, events_of, finished, job, reloaded, run, through_json

HOUR, DAY = 3600, 86400
RUNTIME = "runtime_seconds"
USERS, SPREAD = 24, 0.15
DEVIATIONS = np.array([NormalDist().inv_cdf(level) for level in LEVELS])


def request(number, now):
    """Users take turns. Each has one account, and uses both partitions and two programs."""
    user, turn = number % USERS, number // USERS
    partition, name = ("cpu", "gpu")[turn % 2], ("align", "sort")[turn // 2 % 2]
    return job(number, now, user=f"u{user}", account=f"a{user // 6}", partition=partition, name=name)


class Cluster:
    """Gives a trend monitor twelve jobs an hour. Their forecasts are right, until a test alters the runtimes."""

    def __init__(self, median=1200, forecast_spread=SPREAD):
        self.habits, self.away, self.never_repeat, self._forecast_spread = {}, set(), set(), forecast_spread
        self.monitor, self.now, self._median = TrendMonitor(), START, median
        self._rng, self._ends, self._count = random.Random(0), [], 0
        self._sample.outcomes = MIN_OUTCOMES

    @property
    def _sample(self):
        return self.monitor.outcomes[RUNTIME].sample

    def advance(self, days, factor=1, **only):
        logs = np.log(self._median * np.exp(self._forecast_spread * DEVIATIONS) + 60)
        for _ in range(round(days * 24 * 12)):
            self.now, self._count = self.now + 300, self._count + 1
            one, seconds = request(self._count, self.now), self._median * self._rng.lognormvariate(0, SPREAD)
            seconds *= self.habits.get(one.user, 1)
            seconds *= factor if all(getattr(one, name) == value for name, value in only.items()) else 1
            one = replace(one, cpus=self._count) if one.user in self.never_repeat else one
            if one.user not in self.away:
                self._sample.add(one.key, one, scopes_of(one), logs, self.now, math.inf, 1)
            heapq.heappush(self._ends, (self.now + seconds, one.key, seconds))
            while self._ends and self._ends[0][0] <= self.now:
                self._sample.settle(*heapq.heappop(self._ends)[1:], exact=True)
            self.monitor.scan(float(self.now))
        return self

    @property
    def trends(self):
        return self.monitor.read("c", self.now)

    @property
    def drifting(self):
        return [shift.partition for shift in self.trends.shifts if shift.drifting]


def test_forecasts_that_hold_raise_nothing_in_a_month_and_the_sample_stays_small():
    cluster = Cluster().advance(30)
    assert cluster.trends.drifts == []
    assert cluster.now - cluster.monitor.outcomes[RUNTIME].sample.rows["began"][0] <= 1.2 * WINDOW + HOUR


@pytest.mark.parametrize(
    ("only", "alerts"),
    [
        ({}, True),
        ({"partition": "gpu"}, True),
        ({"account": "a2"}, False),
        ({"user": "u5"}, False),
        ({"user": "u5", "name": "sort"}, False),
    ],
)
def test_the_smallest_group_that_explains_a_change_is_blamed_once(only, alerts):
    cluster = Cluster().advance(3)
    changed_at = cluster.now
    [drift] = cluster.advance(3, 1 / 3, **only).trends.drifts
    named = {"partition": drift.partition, "account": drift.account, "user": drift.user, "name": drift.family}
    assert {field: name for field, name in named.items() if name} == only
    assert (drift.alerts, cluster.drifting) == (alerts, [only.get("partition")] * alerts)
    assert abs(drift.since - changed_at) < 8 * HOUR
    assert drift.time - changed_at < (DAY if alerts else 3 * DAY)
    assert drift.factor == pytest.approx(1 / 3, rel=0.3)


def test_jobs_that_are_still_running_are_evidence():
    [drift] = Cluster(median=HOUR).advance(3).advance(0.7, 1000).trends.drifts
    assert (drift.alerts, drift.factor > 2) == (True, True)


def test_repeated_jobs_show_a_change_that_lies_within_their_forecasts_ranges():
    cluster = Cluster(forecast_spread=1.5).advance(3)
    changed_at = cluster.now
    [drift] = cluster.advance(1, 2, partition="gpu").trends.drifts
    assert (drift.partition, drift.factor) == ("gpu", 2)
    assert abs(drift.since - changed_at) < 4 * HOUR


def test_users_whose_jobs_change_each_in_their_own_way_page_nobody():
    cluster = Cluster(forecast_spread=1.5).advance(3)
    for user, factor in enumerate((2, 0.5, 4, 0.2, 2, 9)):
        cluster.habits[f"u{user}"] = factor
    assert not any(drift.alerts for drift in cluster.advance(3).trends.drifts)


def test_users_who_were_away_during_an_alert_do_not_raise_it_again():
    cluster = Cluster(forecast_spread=1.5).advance(3)
    for away in (range(12), range(12, 24)):
        cluster.away = {f"u{user}" for user in away}
        cluster.advance(5, 2)
    assert sum(drift.alerts for drift in cluster.trends.drifts) == 1


def test_an_account_that_has_all_the_evidence_is_named():
    cluster = Cluster(forecast_spread=1.5)
    cluster.never_repeat = {f"u{user}" for user in range(6, 24)}
    assert [drift.account for drift in cluster.advance(3).advance(2, 2, account="a0").trends.drifts] == ["a0"]


def test_one_bad_hour_pages_nobody():
    assert Cluster().advance(3).advance(1 / 24, 1 / 100).advance(2).trends.drifts == []


def test_a_drift_says_when_the_ranges_held_again_and_survives_a_restart():
    steady, restarted = Cluster(), Cluster()
    for days, factor in ((3, 1), (0.2, 3), (0.8, 3), (0.1, 1), (1, 1)):
        steady.advance(days, factor)
        restarted.monitor = reloaded(restarted.advance(days, factor).monitor)
        assert restarted.trends == steady.trends
    [drift] = steady.trends.drifts
    assert START + 4 * DAY < drift.recovered_at < START + 4.5 * DAY
    assert steady.drifting == []


def test_an_alert_makes_the_next_one_need_more_evidence_for_some_weeks():
    def score(earlier_factor):
        cluster = Cluster().advance(3).advance(1, earlier_factor).advance(8).advance(1 / 12, 2)
        return next(
            shift.score for shift in cluster.trends.shifts if (shift.kind, shift.target) == ("outcome", RUNTIME)
        )

    assert 0 < score(3) < 0.9 * score(1)


def test_a_clock_that_is_set_back_loses_only_the_samples_after_it():
    cluster = Cluster().advance(2)
    sample = cluster.monitor.outcomes[RUNTIME].sample
    count = sample.count
    cluster.monitor.rewind(cluster.now - 601)
    assert sample.count == count - 3


def test_a_source_that_reports_jobs_at_their_end_gives_no_sample_of_the_short_ones():
    jobs = [finished(k, START + 200 * k, 0, (60, 2000, 9000)[k % 3], user=f"u{k}") for k in range(150)]
    counts = []
    for events in (events_of(jobs), sorted(events_of(jobs), key=lambda one: jobs[int(one.job.job_id)].end_time)):
        engine = Engine("c", BASE)
        sample = engine.state().facts.trends.outcomes[RUNTIME].sample
        sample.outcomes = MIN_OUTCOMES
        run(events, engine)
        counts.append(sample.count)
    assert counts[0] == len(jobs) > 10 * counts[1]


def test_history_raises_no_alert():
    cluster = Cluster()
    cluster.monitor.retrospective = True
    [drift] = cluster.advance(3).advance(1, 3).trends.drifts
    assert (drift.retrospective, cluster.drifting) == (True, [])


def test_a_private_site_shows_a_drift_only_to_those_who_may_see_its_jobs():
    cluster = Cluster().advance(3).advance(2, 4, user="u1").advance(2, 4, account="a2").advance(1, 4, partition="gpu")

    def shown(user, **site):
        site = Site(private=True, operators=("root",), coordinators={"a2": ("boss",)}, **site)
        return [
            one.user or one.account or one.partition
            for one in shown_trends(cluster.trends, site, Caller(user=user)).drifts
        ]

    assert shown("root") == ["u1", "a2", "gpu"]
    assert (shown("u1"), shown("boss")) == (["u1", "gpu"], ["a2", "gpu"])
    assert shown("u12") == shown(None) == shown("u1", pseudonyms=True) == ["gpu"]


def test_a_private_site_shows_no_score_for_a_partition_of_few_jobs():
    trends = Cluster().advance(1 / 48).trends
    shown = shown_trends(trends, Site(private=True), Caller(user="u1"))
    assert [{shift.partition for shift in one.shifts} for one in (trends, shown)] == [{None, "cpu"}, {None}]


@pytest.mark.slow
def test_an_engine_names_a_partition_and_takes_a_cut_feed_for_no_drift():
    rng, change, jobs = random.Random(0), START + 1400 * 300, []
    for number in range(1700):
        one = request(number, START + 300 * number)
        runtime = 3000 * rng.uniform(0.9, 1.1) / (4 if one.submit_time > change and one.partition == "gpu" else 1)
        fields = {name: getattr(one, name) for name in ("user", "account", "partition", "name")}
        jobs.append(finished(number, one.submit_time, 0, round(runtime), **fields))
    engine, events = Engine("c", BASE), events_of(jobs)
    run([one for one in events if one.time <= change], engine)
    cut = Engine.restore(through_json(engine.snapshot()))
    run([event("tick", change + hours * HOUR) for hours in range(48)], cut)
    assert not [drift for drift in cut.trends().drifts if drift.kind == "outcome"]

    run([one for one in events if one.time > change], engine)
    [drift] = [drift for drift in engine.trends().drifts if drift.alerts]
    assert "jobs in `gpu` run a quarter as long as before" in drift.text
    assert drift.time < change + DAY
