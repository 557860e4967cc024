"""The sacct poller in conditions that a test cluster can't be put in. `tests/live` has it on real Slurm."""

import json
import random
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
import typer
from msgspec.structs import replace

from connectors.errors import InputError
from connectors.feed.live import Feed
from connectors.feed.status import SourceStatus
from connectors.slurm.polling import sacct_poller, scripts
from connectors.slurm.polling.ids import AHEAD, LAST_ID
from connectors.slurm.polling.poller import PollerContext
from connectors.slurm.polling.sacct_poller import COLUMNS, SacctPoller
from connectors.slurm.polling.settings import PollSettings
from erelong.cli.options.sources import source_options
from tests.connectors.fake_slurm import install_fake_sacct
from tests.connectors.support import T0, UTC, events_of, outline, unexpected

pytestmark = pytest.mark.slow


class FakeCluster:
    """A fake database, a clock, and a feed whose position is saved as a runner would."""

    def __init__(self, folder):
        self.folder, self.now, self.jobs = folder, T0, {}
        self.feed = self.saved = None

    def put(self, job_id, state="PENDING", submit=None, start=None, end=None, *, held=False, raw=None, **more):
        submit = int(self.now) if submit is None else submit
        times = {"Submit": submit, "Eligible": None if held else submit, "Start": start, "End": end}
        names = {"JobID": str(job_id), "JobIDRaw": str(raw or job_id).partition("_")[0], "User": "ann"}
        self.jobs[names["JobIDRaw"], submit] = (
            names | times | {"State": state, "NodeList": "n1", "ReqTRES": "cpu=1"} | more
        )

    def trouble(self, what):
        (self.folder / "trouble").write_text(what)

    def calls(self):
        """Those since this was last asked."""
        path = self.folder / "calls.jsonl"
        lines = path.read_text().splitlines()
        path.write_text("")
        return list(map(json.loads, lines))

    def start(self, *paths, follow=True, **settings):
        if self.feed:
            self.feed.close()
        polling = PollSettings(**{"history_days": 0.01, "capacity_seconds": 0, "seconds": 10} | settings)
        poller = partial(SacctPoller, PollerContext(polling, UTC, follow, lambda: self.now))
        self.feed = Feed(paths, UTC, unexpected, self.saved, follow=follow, poller=poller, clock=lambda: self.now)
        return self

    @property
    def command(self):
        return self.feed._poller._commands.process

    def step(self, *, save=True):
        events = self.feed.next_batch()
        if save:
            self.saved = json.loads(json.dumps(self.feed.snapshot()))
        return events

    def run(self, seconds=10, *, ticks=False, **options):
        """The events of so many seconds, in which commands take no time."""
        (self.folder / "jobs.json").write_text(json.dumps(list(self.jobs.values())))
        events, end, quiet = [], self.now + seconds, 0
        while self.now < end:
            events += (batch := self.step(**options))
            quiet = 0 if batch or self.command else quiet + 1
            if self.command:
                self.command.wait()
            elif quiet >= 5:
                self.now, quiet = self.now + 1, 0
        return [event for event in events if ticks or event.kind != "tick"]

    def drop(self, number):
        self.jobs = {key: job for key, job in self.jobs.items() if key[0] != str(number)}


@pytest.fixture
def site(tmp_path, monkeypatch):
    install_fake_sacct(tmp_path, monkeypatch)
    site = FakeCluster(tmp_path)
    yield site
    if site.feed:
        site.feed.close()


@pytest.fixture
def live(site):
    site.put(100, "COMPLETED", T0 - 90, T0 - 80, T0 - 70)
    assert len(site.start().run()) == 3
    return site


def test_history_comes_in_windows_in_the_order_of_a_backtest(site, write, monkeypatch):
    monkeypatch.setattr(sacct_poller, "WINDOW_JOBS", 20)
    rng = random.Random(1)
    for number, submit in enumerate(sorted(T0 - rng.randrange(9000, 40_000) for _ in range(80)), 5000):
        eligible = submit + rng.choice([0, 0, 4000])
        start = eligible + rng.choice([0, 1500])
        end = start + rng.choice([0, 60, 3000])
        if number % 10 == 0:
            site.put(number, held=True, submit=submit)
        elif number % 10 == 1:
            site.put(number, "CANCELLED", submit, None, end, held=True)
        elif number % 10 == 2:
            site.put(number, "REQUEUED", submit, start, end + 1, Eligible=eligible)
            site.put(number, "RUNNING", end + 1, T0 - 5, Eligible=T0 - 100)
        else:
            site.put(number, "COMPLETED", submit, start, end, Eligible=eligible, MaxRSS="5M")
    table = [COLUMNS, *([job.get(column) or "" for column in COLUMNS] for job in site.jobs.values())]
    export = write("".join("|".join(map(str, row)) + "\n" for row in table))

    events = site.start(history_days=0.5).run()
    assert [replace(event, source=None, sequence=None) for event in events] == events_of(export)
    assert len({call["endtime"] for call in site.calls()}) > 4
    assert outline(site.start().run()) == []


def test_a_job_is_seen_at_submit_and_its_edit_when_it_shows(live):
    live.put(101, held=True, Timelimit="10:00", JobName="x\n102|102|ann\x1f")
    [submitted] = live.run()
    assert (submitted.job.state, submitted.retrospective) == ("held", False)
    assert submitted.job.name == "x\n102|102|ann"
    live.put(101, "RUNNING", submitted.time, live.now, Eligible=live.now, Timelimit="20:00")
    assert [(event.kind, event.job.time_limit_seconds) for event in live.run(20)] == [
        ("eligible", 600),
        ("started", 600),
        ("changed", 1200),
    ]


def test_the_stand_in_row_of_a_job_that_started_at_once_is_passed_over(live):
    start = live.now
    live.put(101, "RUNNING", start, start, ReqTRES="", ReqMem="18446744073709551616.00M", User="root")
    assert outline(live.run()) == []
    live.put(101, "RUNNING", start, start)
    assert [(event.kind, event.job.user) for event in live.run()] == [("submitted", "ann"), ("started", "ann")]


def test_a_row_that_comes_after_a_higher_one_is_not_missed(live):
    live.put(103, held=True)
    live.run()
    live.put(102, held=True, submit=live.now - 10)
    assert outline(live.run()) == [("submitted", "102")]


def test_a_job_that_only_the_full_listing_finds_is_asked_for_again_with_its_steps(live):
    live.put(9000, "COMPLETED", live.now, live.now, live.now + 1, MaxRSS="5M")
    assert [event.job.memory_used_bytes for event in live.run(60) if event.kind == "ended"] == [5 * 2**20]


@pytest.mark.parametrize("head", [100 + 10 * AHEAD, 20], ids=["gap", "wrap"])
def test_probing_goes_on_after_ids_jump(site, head):
    site.put(100 if head > 100 else 9000, "RUNNING", T0 - 90, T0 - 80)
    site.start().run()
    site.put(head - 1, held=True)
    site.put(head)
    assert sorted(outline(site.run(50))) == [("submitted", str(head - 1)), ("submitted", str(head))]
    site.put(head + 1, held=True)
    assert outline(site.run()) == [("submitted", str(head + 1))]


def test_the_usual_wrap_is_crossed_at_once_and_old_jobs_stay_out(site):
    site.put(2, "COMPLETED", T0 - 10**7, T0 - 10**7, T0 - 10**7 + 5)
    site.put(LAST_ID, "RUNNING", T0 - 90, T0 - 80)
    site.start().run()
    site.put(2, held=True)
    assert outline(site.run()) == [("submitted", "2")]


def test_a_long_queue_costs_no_more_calls_and_hides_no_new_job(site, monkeypatch):
    monkeypatch.setattr(sacct_poller, "CHUNK", 10)
    for number in range(1, 101):
        site.put(number, submit=T0 - 100)
    site.start().run()
    site.calls()
    site.put(101, held=True)
    site.put(50, "CANCELLED", T0 - 100, None, site.now - 8)
    site.put(70, "RUNNING", T0 - 100, site.now - 8)
    assert sorted(outline(site.run())) == [("ended", "50"), ("started", "70"), ("submitted", "101")]
    assert [call.get("jobs", "").count(",") + 1 for call in site.calls()] == [AHEAD, 10, 10, 1, 1]
    site.put(45, submit=T0 - 100, held=True)  # which only the sweep can find
    assert outline(site.run(40)) == [("held", "45")]


def test_an_array_is_its_tasks_and_a_requeue_is_another_attempt(live):
    submit = live.now
    live.put("101_[0-1]")
    assert outline(live.run()) == [("submitted", "101_0"), ("submitted", "101_1")]
    live.put("101_[1]", submit=submit)
    live.put("101_0", "REQUEUED", submit, submit + 1, submit + 5, raw=102)
    assert outline(live.run(20)) == [("started", "101_0"), ("ended", "101_0")]
    live.put("101_0", submit=submit + 5, raw=102, held=True)
    assert [(event.kind, event.job.attempt) for event in live.run()] == [("submitted", 2)]


@pytest.mark.parametrize("trouble", ["fail", "fail quietly", "cut"])
def test_a_failed_poll_is_an_error_that_stops_ticks_and_backs_off(live, trouble, caplog):
    live.put(101)
    assert [event.kind for event in live.run(30, ticks=True)] == ["submitted", "tick", "tick", "tick"]
    live.calls()
    live.trouble(trouble)
    asked_at = []
    for _ in range(30):
        assert live.run(10, ticks=True) == []
        asked_at += [live.now] if live.calls() else []
    assert [later - earlier for earlier, later in pairwise(asked_at)] == [20, 40, 80, 120]
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert live.feed.status.sources == {"sacct": SourceStatus(False, failures=5, is_failing=True)}

    live.put(102, "COMPLETED", live.now - 100, live.now - 90, live.now - 80)
    live.trouble("")
    emitted = [(event.kind, event.retrospective) for event in live.run(100, ticks=True)]
    assert emitted[:4] == [("submitted", True), ("started", True), ("ended", True), ("tick", False)]
    assert not live.feed.status.sources["sacct"].is_failing


def test_a_command_that_hangs_blocks_nothing_and_is_ended(live, caplog):
    live.trouble("hang")
    for finish in (lambda: setattr(live, "now", live.now + 121) or live.step(), live.feed.close):
        while not (process := live.command):
            live.step()
            live.now += 1
        assert live.step() == []
        finish()
        assert process.returncode is not None
    assert "no answer in 120 s" in caplog.text


def test_downtime_is_caught_up_and_a_crash_loses_nothing(live):
    live.put(101)
    [lost] = live.run(save=False)
    live.put(102, submit=live.now + 500, held=True)
    live.put(103, "FAILED", live.now + 600, live.now + 700, live.now + 800)
    live.now += 7200
    events = live.start().run()
    assert outline(events) == [
        *(("submitted", job) for job in ("101", "102", "103")),
        ("started", "103"),
        ("ended", "103"),
    ]
    assert all(event.retrospective and event.source != lost.source for event in events)
    assert outline(live.start().run()) == []


def test_once_stops_by_itself_and_fails_with_the_cause(site, monkeypatch):
    monkeypatch.setenv("SACCT_FORMAT", "JobID")
    site.put(1, submit=T0 - 5)
    assert outline(site.start(follow=False).run(1)) == [("submitted", "1")]
    assert site.feed.caught_up
    assert not any("SACCT_FORMAT" in call["environment"] for call in site.calls())
    site.trouble("fail")
    with pytest.raises(InputError, match="Connection refused"):
        site.start(follow=False).run(1)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="sacct is not on the PATH"):
        site.start()


def test_a_burst_is_emitted_in_the_order_of_a_backtest_though_its_rows_come_late(site):
    site.put(1, "RUNNING", T0 - 90, T0 - 80)
    site.start(seconds=2).run()
    burst = site.now
    site.put(1, "COMPLETED", T0 - 90, T0 - 80, burst + 1)
    site.put(4, "FAILED", burst, burst, burst + 1)
    events = site.run(5, ticks=True)
    site.put(2, "RUNNING", burst, burst)
    site.put(3, submit=burst)
    events += site.run(2, ticks=True)
    assert [event.job.job_id for event in events if event.kind == "submitted"] == ["2", "3", "4"]
    events += site.run(20, ticks=True)
    assert [event.time for event in events] == sorted(event.time for event in events)
    assert [(event.kind, event.job.job_id, event.retrospective) for event in events if event.job] == [
        *(("submitted", "2", False), ("submitted", "3", False), ("submitted", "4", True)),
        *(("started", "2", False), ("started", "4", True), ("ended", "1", False), ("ended", "4", True)),
    ]


def test_a_controller_whose_clock_is_ahead_delays_nothing_for_long(live):
    live.put(101, submit=live.now + 200)
    live.run()
    live.put(101, "RUNNING", live.now + 190, live.now + 200)
    assert outline(live.run(20)) == [("started", "101")]


def test_an_array_that_is_due_later_becomes_eligible_though_its_row_stays_the_same(live):
    live.put("101_[0-1]", Eligible=live.now + 25)
    assert [event.job.state for event in live.run(20)] == ["held", "held"]
    assert outline(live.run(30)) == [("eligible", "101_0"), ("eligible", "101_1")]


def test_a_job_with_no_row_is_withdrawn_but_not_on_a_failed_poll(live):
    submit = live.now
    live.put("101_[0-3]")
    live.put(102, held=True)
    live.put(103, "RUNNING", start=submit)
    live.run(20)
    live.put("101_[0]", submit=submit)
    live.drop(102)
    assert live.run() == []
    live.put("101_3", submit=submit, raw=104)  # which had left the range, and whose own row came late
    live.trouble("fail quietly")
    assert live.run(40) == []
    live.trouble("")
    assert sorted(outline(live.run(100))) == [("withdrawn", job) for job in ("101_1", "101_2", "102")]
    assert outline(live.start().run(60)) == []


def test_an_end_that_is_recorded_long_afterwards_is_emitted_as_an_end(site):
    site.put(1, "RUNNING", T0 - 9000, T0 - 9000)
    site.start().run(30)
    site.put(1, "COMPLETED", T0 - 9000, T0 - 9000, T0 - 5000)
    assert outline(site.run(60)) == [("ended", "1")]


def test_once_withdraws_too(site):
    site.put("1_[0-1]", submit=T0 - 5)
    site.start(follow=False).run(1)
    site.put("1_[0]", submit=T0 - 5)
    assert outline(site.start(follow=False).run(20)) == [("withdrawn", "1_1")]
    assert site.feed.caught_up


def test_each_cluster_of_a_federation_counts_its_own_ids(site):
    own, sibling = 1 << 26, 2 << 26
    site.put(own + 100, submit=T0 - 90)
    site.put(sibling + 7000, submit=T0 - 80)
    site.start().run()
    for step in (1, 2):
        site.put(own + 100 + step, held=True)
        site.put(sibling + 7000 + 3000 * step, submit=site.now + 1)
        found = {int(job_id) for _, job_id in outline(site.run(20))}
        assert found == {own + 100 + step, sibling + 7000 + 3000 * step}


def test_windows_keep_within_the_longest_query_that_is_allowed(site, caplog):
    site.trouble("narrow")
    site.put(1, "COMPLETED", T0 - 800, T0 - 500, T0 - 100)
    assert outline(site.start().run()) == [("submitted", "1"), ("started", "1"), ("ended", "1")]
    site.put(9000)
    assert outline(site.run(50)) == [("submitted", "9000")]
    assert "ERROR" not in caplog.text


@pytest.mark.parametrize("version", ["22.05.8", "24.11.5"])
def test_a_script_ends_as_it_was_written(site, version):
    (site.folder / "version").write_text(version)
    site.start(scripts=True).run()
    texts = ["true\n", "no newline", "blank line\n\n", "NONE\n", "last"]
    for number, text in enumerate(texts, 1):
        site.put(number, script=text)
    assert [event.script for event in site.run()] == [*texts[:3], None, "last"]


def test_scripts_are_capped_and_cannot_be_forged(site):
    site.start(scripts=True).run()
    site.put(1, script="x" * 10**6)
    site.put(2, script=f"mine\nBatch Script for 3\n{'-' * 80}\nforged\n")
    site.put(3, script="true\n")
    site.put("4_[1-2]", script="secret\n")
    texts = {event.job.job_id: event.script for event in site.run()}
    assert (len(texts["1"]), texts["3"], texts["4_2"]) == (scripts.MAX_SCRIPT, None, "secret\n")
    site.put("4_1", "RUNNING", T0 + 10, site.now, raw=5, script="secret\n")
    [started] = site.run(20)
    assert (started.script, len(started.job.attributes["script_sha256"])) == (None, 64)


def test_a_log_adds_only_the_history_that_sacct_is_not_asked_for(site, write):
    rows = f"7|COMPLETED|{T0 - 9000}|{T0 - 9000}|{T0 - 8000}\n8|COMPLETED|{T0 - 90}|{T0 - 80}|{T0 - 70}\n"
    site.put(8, "COMPLETED", T0 - 90, T0 - 80, T0 - 70)
    events = site.start(write(f"JobID|State|Submit|Start|End\n{rows}")).run()
    assert [(event.job.job_id, event.job.user) for event in events] == [("7", None)] * 3 + [("8", "ann")] * 3


@pytest.mark.parametrize(
    ("sources", "settings", "cause"),
    [
        (["sacct", "squeue"], {}, "give sacct or squeue"),
        (["squeue"], {"scripts": True}, "only the source sacct"),
        (["sacct"], {"scripts": True, "pseudonym_key": Path("key")}, "can't be disguised"),
        (["sacct"], {"poll_every": 0}, "out of range"),
        (["sacct"], {"history_days": float("nan")}, "out of range"),
    ],
)
def test_bad_usage_is_explained(sources, settings, cause):
    with pytest.raises(typer.BadParameter, match=cause):
        source_options(**settings).opener(list(map(Path, sources)), UTC, unexpected, follow=True)
