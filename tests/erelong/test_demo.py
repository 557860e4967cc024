import re
import signal
import subprocess
import sys
import time

import pytest

from connectors.errors import InputError
from erelong.simulation.playback import Playback
from erelong.simulation.workload import simulate
from tests.erelong.test_models import DEFAULTS, WITHOUT_TORCH
from tests.processes import ENVIRONMENT, PATIENCE, erelong

WORKLOAD = simulate(300)


def played(path, pace=1000):
    playback = Playback(WORKLOAD, path, pace)
    while not playback.caught_up:
        playback.step()
    return playback


@pytest.mark.slow
def test_the_demo_ends_by_itself_and_leaves_nothing_behind(tmp_path):
    done = erelong("demo", "--jobs", 50, "--seed", 7, env=ENVIRONMENT | {"TMPDIR": str(tmp_path)})
    assert "The score" in done.stdout
    assert "--stay" in done.stdout
    assert "warning" not in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_demo_tells_its_story_in_order_and_stays_with_a_page_that_shows_it(start, browser):
    began = time.time()
    demo = start("demo", "--pace", 1000, "--stay")
    story = ["simulated", "Watch it at", "forecast", "CHANGE", "DRIFT", "The score", "last-2", "Still serving"]
    for part in story:
        demo.until(lambda part=part: part in demo.log)
    assert sorted(story, key=demo.log.index) == story
    assert all(said in demo.log for said in ("WAITING", "The GPU partition now", "`-"))
    assert began <= demo.status("demo")["now"] <= time.time()

    page = browser.new_page()
    page.clock.set_system_time(time.time())
    page.set_default_timeout(1000 * PATIENCE)
    page.goto(re.search(r"Watch it at (\S+)", demo.log)[1])
    page.wait_for_selector("#jobs a")
    marks = page.locator("#error-chart .drift").all_text_contents()
    assert len(marks) == demo.log.count("DRIFT")
    assert any("as long as" in mark for mark in marks)
    demo.stop(signal.SIGINT)


def test_the_demo_can_be_interrupted(start):
    demo = start("demo").ready()
    demo.stop(signal.SIGINT)
    assert "The score" not in demo.log


def test_the_feed_alone_writes_a_log_that_erelong_reads(start, tmp_path):
    log = tmp_path / "sacct.log"
    feed = start("demo", "--feed", log, "--jobs", 100)
    feed.until(lambda: log.exists() and log.read_text().count("|PENDING|") > 85)
    feed.stop()
    assert "Listening" not in feed.log
    assert len(erelong("jobs", log, "--timezone", "UTC").stdout.splitlines()) > 85


@pytest.mark.slow
def test_the_feed_alone_says_nothing_of_torch(tmp_path):
    command = [sys.executable, "-c", WITHOUT_TORCH, "demo", "--feed", tmp_path / "absent" / "log", "--jobs", "1"]
    done = subprocess.run(command, env=DEFAULTS, capture_output=True, text=True, timeout=PATIENCE)
    assert ("cannot be written" in done.stderr, "neural" in done.stderr) == (True, False)


def test_a_playback_keeps_its_pace_and_stops_at_the_present(tmp_path):
    began, log = time.time(), tmp_path / "log"
    Playback(WORKLOAD, log, pace=4).step()
    assert len(re.findall(r"^[\d_]+\|", log.read_text(), re.M)) == 3
    playback = played(log)
    assert began - 1 <= playback.clock <= time.time()
    assert not playback.ended


@pytest.mark.parametrize("kept", [0, 20, 1000, 30_001])
def test_a_playback_continues_its_own_file_wherever_that_was_cut(tmp_path, monkeypatch, kept):
    log, now = tmp_path / "log", time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    played(log)
    whole = log.read_bytes()
    log.write_bytes(whole[:kept])
    now += 86400 * (kept >= 1000)
    played(log)
    assert log.read_bytes().startswith(whole)


def test_a_playback_leaves_any_other_file_alone(tmp_path):
    log = tmp_path / "log"
    log.write_text("JobID|Submit\n1|2025-01-01T00:00:00\n")
    with pytest.raises(InputError, match="other than this demo's log"):
        played(log)
    assert log.read_text() == "JobID|Submit\n1|2025-01-01T00:00:00\n"
    with pytest.raises(InputError, match="cannot be written"):
        played(tmp_path / "absent" / "log")
