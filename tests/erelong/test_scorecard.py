from math import log

import pytest
from rich.console import Console

from erelong.backtest.metrics import Figures
from erelong.backtest.scorecard import Scorecard
from tests.erelong.scores import T0, outcome, scorecard_of


@pytest.fixture
def scorecard():
    """With the floor of 60 s added, every forecast is 1, 2 or 4 times off."""
    return scorecard_of(
        [
            outcome(30, actual=420, p50=60, last2=60, partition="gpu", limit=900),
            outcome(10, actual=60, p50=60, last2=180, grtp=60),
            outcome(20, actual=180, p50=420, last2=900, partition="gpu"),
            outcome(0, actual=5, p50=600, last2=None),
        ]
    )


def printed(scorecard):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(scorecard.table())
    return [" ".join(line.split()) for line in capture.get().splitlines()]


def test_a_sheet_holds_the_jobs_that_had_a_baseline_in_order_of_submission(scorecard):
    ((name, sheet),) = scorecard.sheets().items()
    assert (name, scorecard.outcomes, sheet.actual.tolist()) == ("runtime_seconds", 4, [60, 180, 420])
    assert list(sheet.predictions) == ["erelong", "limit", "last2", "grtp"]


def test_the_figures(scorecard):
    sheet = scorecard.sheets()["runtime_seconds"]
    assert vars(sheet.figures("erelong")) == pytest.approx(vars(Figures(log(2), 3 / 5, 200, 1 / 3, 1)))
    assert vars(sheet.figures("last2")) == pytest.approx(vars(Figures(5 / 3 * log(2), 1, 400, 0, 1)))
    assert sheet.coverage() == pytest.approx({"p10": 1 / 3, "p50": 2 / 3, "p90": 2 / 3, "p95": 2 / 3, "p99": 1})
    assert sheet.within("erelong", 0.9) == pytest.approx(2 / 3)


def test_last2_stands_in_where_another_made_no_prediction(scorecard):
    sheet = scorecard.sheets()["runtime_seconds"]
    assert sheet.points("grtp").tolist() == [60, 900, 60]
    assert (sheet.figures("grtp").vs_last2, sheet.figures("grtp").answered) == pytest.approx((4 / 5, 1 / 3))


def test_a_part_is_scored_by_itself(scorecard):
    sheet = scorecard.sheets()["runtime_seconds"]
    part = sheet.part(sheet.partition == scorecard.partitions["gpu"])
    assert (part.submitted.tolist(), part.coverage()["p90"]) == ([T0 + 20, T0 + 30], 0.5)
    assert part.figures("erelong").vs_last2 == pytest.approx(3 / 4)


def test_a_perfect_baseline_gives_no_ratio():
    assert scorecard_of([outcome(0, 60, 180, 60)]).sheets()["runtime_seconds"].figures("erelong").vs_last2 is None


def test_an_outcome_that_equals_its_p10_is_no_miss():
    waits = [outcome(at, wait, p50, 0, target="wait_seconds") for at, (wait, p50) in enumerate([(0, 0)] * 3 + [(0, 8)])]
    summary = scorecard_of(waits).summary().all_jobs["wait_seconds"]
    assert (summary.below_p10, summary.coverage["p10"]) == (0.25, 1)


def test_what_a_site_has_without_erelong_is_scored_too():
    scorecard, job = Scorecard(), {"time_limit_seconds": 600, "memory_requested_bytes": 2**30}
    for target in ("wait_seconds", "response_seconds", "memory_bytes"):
        scorecard.add(outcome(0, 5, 5, 5, target=target, job=job), planned_wait=70)
    wait, response, memory = (sheet.predictions for sheet in scorecard.sheets().values())
    assert [*wait["scheduler"], *response["scheduler"], *memory["limit"]] == [70, 670, 2**30]


def test_wait_classes():
    short, long = (0.6, 0.4, 0, 0, 0), (0.3, 0, 0, 0, 0.7)
    waits = [(0, short), (59, short), (59, long), (60, short), (36000, long)]
    scorecard = scorecard_of(
        outcome(0, wait, 0, 600, target="wait_seconds", probabilities=given) for wait, given in waits
    )
    classes = scorecard.wait_classes()
    assert classes.confusion(classes.likeliest)[[0, 1, 4]].tolist() == [[2, 0, 0, 0, 1], [1, 0, 0, 0, 0], [0] * 4 + [1]]
    assert classes.mean_recall(classes.likeliest) == pytest.approx((2 / 3 + 0 + 1) / 3)
    assert classes.last2.tolist() == [2] * 5


def test_a_new_member_is_scored_under_its_own_name():
    assert "newcomer 0.000 0.00 100%" in printed(scorecard_of([outcome(0, 60, 180, 180, newcomer=60)]))


def test_the_later_half_is_of_all_jobs_that_ran_in_order_of_submission():
    outcomes = [outcome(at, at, 1, 1 if at else None) for at in (5, 0, 3, 1)]
    outcomes += [outcome(at, at, 1, 1, target="memory_bytes") for at in (2, 4)]
    outcomes.append(outcome(-1, 1, 1, 1, target="cpu_efficiency"))
    scorecard = scorecard_of(outcomes)
    later = {name: sheet.later_half().actual.tolist() for name, sheet in scorecard.sheets().items()}
    assert later == {"runtime_seconds": [3, 5], "memory_bytes": [2, 4], "cpu_efficiency": []}
    assert list(scorecard.summary().later_half) == ["runtime_seconds", "memory_bytes"]


def test_the_baseline_for_ranges_knows_only_what_had_ended_before_the_submit():
    """Each job ends 2 s after its submit."""
    ada = [outcome(10 * k, 100 * k, 1, 1, user="ada") for k in range(1, 6)]
    others = [outcome(0, 7, 1, None, user="bo"), outcome(52, 9000, 1, 1, user="ada"), outcome(53, 1, 1, 1, user="ada")]
    recent = scorecard_of(ada + others).sheets()["runtime_seconds"].recent_quantiles.tolist()
    assert recent[-2:] == [[7, 200, 400], [100, 300, 500]], "the cluster's, until five of the user's own are known"


def test_the_pinball_ratio():
    """With the floor, the outcome is twice the baseline's three quantiles, and equal to erelong's p90."""
    sheet = scorecard_of([outcome(0, 0, 0, None), outcome(10, 60, 0, 0, p90=60)]).sheets()["runtime_seconds"]
    assert sheet.pinball_vs_recent() == pytest.approx((0.1 + 0.5) / (0.1 + 0.5 + 0.9))


def test_balanced_accuracy_lets_a_rare_class_win_and_scores_only_the_last_tenth():
    def wait(at):
        actual = 36000 if at % 10 == 0 else 0
        long = 0.3 if actual and at >= 450 else 0.01
        return outcome(at, actual, 0, 0, target="wait_seconds", probabilities=(1 - long, 0, 0, 0, long))

    classes = scorecard_of(map(wait, reversed(range(500)))).wait_classes()
    assert (classes.mean_recall(classes.likeliest), classes.balanced_accuracy()) == (0.5, 1)


def test_a_long_history_gets_a_table_of_its_later_half():
    lines = printed(
        scorecard_of(outcome(at, 60, 180 if at < 550 else 60, 420, p90=59 + (at < 990)) for at in range(1000))
    )
    assert {"jobs 500", "vs last-2 0.050", "under p10 10.0%", "p90 covers 98.0%", "p90, worst tenth 80.0%"} <= set(
        lines
    )


def test_the_table(scorecard):
    assert {"runtime erelong 3 0.693 0.60 33% 33.3% 66.7%", "last-2 1.155 1.00 0%"} <= set(printed(scorecard))
    assert any("Too few jobs" in line for line in printed(Scorecard()))


def test_a_long_history_is_sampled_evenly_and_its_baseline_still_knows_every_job(monkeypatch):
    outcomes = [outcome(10 * k, 100 + k * 37 % 500, 200, 300, user="ada") for k in range(1000)]
    whole = scorecard_of(outcomes).sheets()["runtime_seconds"].part(slice(None, None, 8))
    monkeypatch.setattr("erelong.backtest.scorecard.MAX_JOBS", 200)
    scorecard = scorecard_of(outcomes)
    sampled = scorecard.sheets()["runtime_seconds"]
    assert sampled.figures("erelong") == whole.figures("erelong")
    assert sampled.recent_quantiles.tolist() == whole.recent_quantiles.tolist()
    assert "one job in every 8" in " ".join(printed(scorecard))
