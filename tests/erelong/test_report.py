import html
import re

import pytest
from msgspec.structs import replace

from erelong.backtest.report import labels, opening, plots, verdict
from erelong.backtest.report.page import Run, render
from erelong.backtest.savings import Saving
from erelong.backtest.scorecard import Scorecard
from erelong_protocol.status import Insights
from erelong_protocol.trends import Drift
from predictors.features.extractor import NAMES
from predictors.members.neural.gat.graph import FEATURES
from predictors.targets import TARGETS
from tests.erelong.scores import T0, outcome, scorecard_of
from tests.processes import PATIENCE

MARKUP = '</title><img src=x id="intruder">{{ 7 * 7 }}' + "w" * 200
NOTHING = Insights(importance={}, refits={}, grtp_fields=[], grtp_choices={})


def page_of(outcomes, insights=NOTHING, **given):
    scorecard = scorecard_of(outcomes)
    run = {"cluster": "c", "files": ["log"], "jobs": scorecard.outcomes} | given
    return render(Run(scorecard=scorecard, insights=insights, **run))


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


def varied(jobs):
    """Every target, with outcomes all over its scale, in many partitions."""
    for n in range(jobs):
        for name, target in TARGETS.items():
            actual, p50, last2 = (target.floor * (n * step % 101) ** 2 / 10 for step in (7, 8, 19))
            partition = MARKUP if n % 2 else f"p{n % 50}"
            job = {"cpus": 2 ** (n % 5), "gpus": n % 4 // 3, "array_id": "7" if n % 10 == 0 else None}
            others = {"grtp": last2, "probabilities": (0.2,) * 5, "job": job}
            yield outcome(600 * n, actual, p50, last2, target=name, partition=partition, **others)


@pytest.fixture(scope="module")
def full_page():
    insights = Insights(
        importance={"runtime_seconds": {"runtime.user.median": 0.75, f"attribute.{MARKUP}": 0.25}},
        refits={"runtime_seconds": 3},
        grtp_fields=["time_limit_seconds", f"attributes.{MARKUP}"],
        grtp_choices={"runtime_seconds": {"threshold_seconds": 180, "threshold_share": 0.1, "discount": 0.8}},
        attention_importance={"user_last_waits": 0.25, MARKUP: 0.125, "wait": 0.0001, "hour": -0.01},
    )
    alerts = [Drift(T0 + 3600 * n, "runtime_seconds", "outcome", True, text=f"{n} {MARKUP}") for n in range(52)]
    time = Saving(jobs=5000, lowered=900, cut_short=3, asked=4e9, freed=1e9, lost=7200)
    given = {"cluster": MARKUP, "files": [MARKUP], "capacities": {MARKUP: 8}, "unreadable": 2}
    return page_of(varied(5000), insights, alerts=alerts, time=time, **given)


def finding(p50=lambda n: 1000, last2=lambda n: 2060, jobs=1000, p90=lambda n: 2000 if n % 10 else 999, **others):
    """The verdict on jobs that each ran for 1,000 s."""
    outcomes = (outcome(n, 1000, p50(n), last2(n), p90=p90(n), **others) for n in range(jobs))
    return verdict.judge(scorecard_of(outcomes).sheets()["runtime_seconds"])


def test_a_steady_win_is_called_one():
    won = finding(last2=lambda n: 4180, p50=lambda n: 2060)
    assert won.grade == "better"
    assert "50% lower than that of last-2, and lower in 10 of 10" in won.summary
    assert "p90 covers 90.0%" in won.summary


def test_a_win_that_rests_on_one_burst_is_not():
    assert finding(p50=lambda n: 1100, last2=lambda n: 10**6 if n < 100 else 1000).grade == "level"


def test_a_loss_to_the_users_limit_is_reported_though_last2_is_beaten():
    lost = finding(p50=lambda n: 1500, limit=1100, grtp=1000)
    assert lost.grade == "worse"
    assert "higher than that of the user's limit" in lost.summary
    assert [caveat.partition(":")[0] for caveat in lost.caveats] == [
        "GRTP alone has a lower error",
        "It is within 20% less often than the user's limit",
        "Its mean absolute error is larger than that of the user's limit",
    ]


def test_ranges_that_fail_are_reported():
    assert finding(p90=lambda n: 999 if n < 200 else 2000).caveats == [
        "Its ranges are too narrow: p90 should cover 90%.",
        "In the worst tenth of the history, p90 covers only 0%.",
    ]


def test_a_lower_end_that_fails_is_reported():
    assert finding(p50=lambda n: 2002 if n < 200 else 1000).caveats == [
        "Its ranges begin too high: only 10% should fall under p10.",
        "In the worst tenth of the history, 100% fall under p10.",
    ]


def test_outcomes_equal_to_their_p90_do_not_make_it_cautious():
    assert finding(p90=lambda n: 1000).caveats == []
    assert "cautious" in finding(p90=lambda n: 1001).caveats[0]


def opening_of(p50=2060, limit=16900, planned=None, jobs=1000, time=None, memory=None):
    """For jobs that each waited and ran for 1,000 s. With the floor, the forecasts are 2 times off and the limit 16."""
    scorecard = Scorecard()
    for n in range(jobs):
        scorecard.add(outcome(n, 1000, p50, 1000, limit=limit if n % 4 else None))
        scorecard.add(outcome(n, 1000, 1000, 1000, target="wait_seconds"), planned)
    return opening.sentences(scorecard.sheets(), time or Saving(), memory or Saving())


def test_the_opening_compares_with_what_a_site_has_where_it_has_it():
    time, memory = Saving(jobs=900, lowered=40, cut_short=2, asked=8, freed=2), Saving(jobs=5, asked=1)
    gain, ranges, saving = opening_of(planned=4180, time=time, memory=memory)
    assert "75% less error than the users' limits (typically off by a factor of 2.0, against 16)" in gain
    assert re.search(r"100% less error than a rough stand-in .* 1.00, against 4.0", gain)
    assert re.search("not always at the lower: 0% of runtimes and 0% of waits .* 100% and 0% below", ranges)
    assert re.search("freed 25% of the CPU-hours .* cut short 2 of the 40 jobs .* lowered no request for mem", saving)


def test_the_opening_admits_a_loss_and_what_a_log_lacks():
    assert "100% more error than the users' limits" in opening_of(p50=4180, limit=2060)[0]
    gain, ranges, saving = opening_of(p50=1000, limit=None)
    assert re.search("Too few jobs here have both a time limit .* no scheduler's estimates", gain)
    assert "hold at both ends" in ranges
    assert re.search("no time limits .* lacks the memory figures", saving)
    assert opening_of(jobs=499) == []


def test_a_few_early_jobs_date_the_report_and_crush_no_chart():
    outcomes = [outcome(n - 30 * 86400 * (n < 5), 9, 9, 9, target="wait_seconds") for n in range(600)]
    assert "submitted from 15 Oct 2023 to 14 Nov 2023" in text_of(page_of([outcome(0, 9, 9, 9), *outcomes]))
    chart = plots.error_over_time(scorecard_of(outcomes).sheets()["wait_seconds"], [])
    across, (left, right, *_) = [float(x) for x in re.findall(r"([\d.]+),", chart.lines[-1].path)], chart.frame
    assert max(across) - min(across) > 0.9 * (right - left)


def test_the_page_has_savings_alerts_and_groups(full_page):
    text = text_of(full_page)
    assert re.search("less 900 .* 1,111,111 CPU-hours . freed 25% . jobs cut short 3 .* at most 2 ", text)
    assert "alerted its operators 52 times. These are the latest 50." in text
    assert f"runtime: 51 {MARKUP}" in text
    assert all(group in text for group in ("2 to 8 CPUs 3,000", "1 GPU 1,250", "tasks of arrays 500"))
    assert "under 1 min 1 min to 10 min" in text


@pytest.mark.slow
def test_the_page_shows_what_the_models_chose(full_page):
    text = text_of(full_page)
    assert "median recent runtime · the user 75.0%" in text
    assert "tell jobs apart: time limit" in text
    assert re.search(r"10% of the newest outcome, and at least 3 min , .* of 0\.8 ", text)
    assert "(15 others) 1,500" in text
    assert "Skipped 2 unreadable records" in text


def test_the_page_ranks_the_features_that_graph_attention_needs(full_page):
    section = full_page.partition('<section id="gat">')[2]
    assert re.findall(r'<td>([-\d.]+)<td class="wide">.*?width: ([\d.]+)%', section, re.S) == [
        ("0.250", "100.0"),
        ("0.125", "50.0"),
    ]
    assert "the user's last two waits 0.250" in text_of(full_page)
    assert 'id="gat"' not in page_of(varied(2))
    assert "No feature made a difference" in page_of(varied(2), replace(NOTHING, attention_importance={"wait": 0}))


def test_the_page_is_small_and_needs_nothing_else(full_page):
    assert len(full_page.encode()) < 400_000
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="([^"]*)', full_page))
    assert not re.search(r"<script|url\(|@import", full_page)


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2, 40, 600])
@pytest.mark.parametrize("value", [0, 7, 10**17])
def test_jobs_that_are_all_alike_give_a_sound_page(jobs, value):
    alike = [outcome(0, value, value, value, target=name, probabilities=(1, 0, 0, 0, 0)) for name in TARGETS] * jobs
    page = page_of(alike)
    assert not re.search(r"\b(nan|inf|None)\b", page)
    assert all(f'<section id="{target.short}"' in page for target in TARGETS.values())


def test_a_page_with_no_scores_says_why():
    text = text_of(page_of([outcome(0, 5, 5, None)]))
    assert "No forecast could be scored" in text
    assert "no baseline" in text


def test_every_feature_has_a_label_of_its_own():
    found = {labels.feature(name) for name in NAMES}
    assert len(found) == len(NAMES)
    assert not [label for label in found if "_" in "".join(label)]
    assert len({labels.node_feature(name) for name in FEATURES}) == len(FEATURES)


def test_amounts():
    runtime, memory, efficiency = (TARGETS[name] for name in ("runtime_seconds", "memory_bytes", "cpu_efficiency"))
    assert labels.amount(7200, runtime) == "2 h"
    assert (labels.amount(3 * 2**29, memory), labels.amount(0.5, efficiency)) == ("1.5 GiB", "50%")


MEASURE = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const inside = (path) => {
    const box = path.getBBox(), view = path.ownerSVGElement.viewBox.baseVal;
    return path.getTotalLength() > 0 && box.x >= 0 && box.y >= 0
      && box.x + box.width <= view.width && box.y + box.height <= view.height;
  };
  const luminance = (colour) => [0.2126, 0.7152, 0.0722].reduce(
    (sum, weight, k) => sum + weight * (colour.match(/[\\d.]+/g)[k] / 255) ** 2.2, 0);
  const contrast = (one) => {
    const style = getComputedStyle(one), paper = getComputedStyle(one.closest('.grade, aside, body')).backgroundColor;
    const both = [one.ownerSVGElement ? style.fill : style.color, paper].map((colour) => luminance(colour) + 0.05);
    return Math.max(...both) / Math.min(...both);
  };
  return {
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    charts: all('svg').filter((svg) => svg.clientWidth > 280 && svg.querySelector('.line')).length,
    strays: all('.line, .cells').filter((path) => !inside(path)).length,
    faint: all('p, th, td, a, small, .grade, svg text').filter((one) => contrast(one) < 4.5).length,
    isDark: luminance(getComputedStyle(document.body).backgroundColor) < 0.5,
    intruders: all('#intruder').length,
    cluster: document.querySelector('header b').textContent,
  };
}"""


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1300, "light")])
def test_the_page_in_a_browser(full_page, browser, tmp_path, width, scheme):
    report = tmp_path / "report.html"
    report.write_text(full_page, encoding="utf-8")
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    page.goto(report.as_uri(), timeout=1000 * PATIENCE)
    assert page.evaluate(MEASURE) == {
        "overflow": 0,
        "charts": 5 * len(TARGETS),
        "strays": 0,
        "faint": 0,
        "isDark": scheme == "dark",
        "intruders": 0,
        "cluster": MARKUP,
    }
