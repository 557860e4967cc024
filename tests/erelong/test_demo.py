import signal

from tests.processes import ENVIRONMENT, erelong


def test_the_demo_tells_its_story_in_order_and_leaves_nothing_behind(tmp_path):
    done = erelong("demo", "--jobs", 2500, env=ENVIRONMENT | {"TMPDIR": str(tmp_path)})
    story = ["simulated", "http://127.0.0.1:", "forecast", "CHANGE", "DRIFT", "The score", "last-2"]
    places = [done.stdout.index(part) for part in story]
    assert places == sorted(places)
    assert "warning" not in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_demo_stays_when_asked_and_has_scored_every_job(start):
    demo = start("demo", "--jobs", 50, "--seed", 7, "--stay")
    demo.until(lambda: "Still serving" in demo.log)
    assert demo.metric("erelong_outcomes_total", cluster="demo") == 50
    demo.stop(signal.SIGINT)


def test_the_demo_can_be_interrupted(start):
    demo = start("demo").ready()
    demo.stop(signal.SIGINT)
    assert "The score" not in demo.log
