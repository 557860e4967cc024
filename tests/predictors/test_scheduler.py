"""Waits whose answer anyone can work out, on a small cluster whose scheduler states its facts."""

import heapq
import random
from itertools import accumulate

import orjson
import pytest
from msgspec.structs import replace

from erelong_protocol.facts import Cap, NodeGroup, Partition, QueueRow, Reservation, Resources
from erelong_protocol.records import CannotRunError
from predictors.engine.engine import Engine
from predictors.scheduler import workload
from tests.predictors.support import BASE, START, event, events_of, finished, forecasts, job, run, through_json

HOUR, GIB = 3600, 2**30
SITE = Resources(
    nodes=(
        NodeGroup(count=2, cpus=32, memory_bytes=128 * GIB, partitions=("cpu",), names="c[1-2]"),
        NodeGroup(count=2, cpus=32, memory_bytes=128 * GIB, gpus={"a100": 4}, partitions=("gpu",), names="a[1-2]"),
        NodeGroup(count=1, cpus=32, memory_bytes=128 * GIB, gpus={"v100": 2}, partitions=("gpu",), names="v1"),
    ),
    partitions=(Partition(name="cpu", default=True, nodes=2), Partition(name="gpu", nodes=3)),
    caps=(Cap(per="job", resource="seconds", amount=24 * HOUR, partition="cpu"),),
    reservations=(),
)


@pytest.fixture(scope="module")
def history():
    """An engine's state after an idle spell, in which every job started at once and ran for an hour."""
    engine, draw = Engine("c", BASE), random.Random(0)
    jobs = [
        finished(f"old{k}", START - (200 - k) * 4000, 1, draw.randint(3500, 3700), partition="cpu", **shape)
        for k in range(200)
        for shape in [{"user": ("ada", "bob")[k % 2], "cpus": draw.choice([1, 4, 32])}]
    ]
    run(events_of(jobs), engine)
    return engine.snapshot()


class Cluster:
    def __init__(self, history):
        self.engine = Engine.restore(history)
        self.state(SITE)
        self.wait(0)

    def send(self, kind, one=None, **fields):
        return self.engine.apply(event(kind, max(self.engine.now, START), one, **fields))

    def state(self, resources=SITE, **changes):
        return self.send("resources", resources=replace(resources, **changes))

    def list(self, job_id, **fields):
        self.send("queue", queue=(QueueRow(job_id=job_id, **fields),))

    def wait(self, seconds):
        return self.engine.apply(event("tick", max(self.engine.now, START) + seconds))

    def submit(self, job_id, **fields):
        one = job(job_id, self.engine.now, **{"partition": "gpu" if "gpus" in fields else "cpu"} | fields)
        self.send("submitted", one)
        return one

    def start(self, job_id, **fields):
        self.send("started", replace(self.submit(job_id, **fields), state="running", start_time=self.engine.now))

    def ask(self, job_id):
        return self.engine.lookup(job_id).current

    def starts_in(self, job_id):
        return self.ask(job_id).remaining_wait_seconds.p50


@pytest.fixture
def cluster(history):
    return Cluster(history)


def about(seconds):
    return pytest.approx(seconds, rel=0.2)


def test_a_gpu_job_waits_for_its_type_of_gpu_while_cpus_and_other_gpus_are_free(cluster):
    cluster.start("all", gpus=8, gpu_type="a100", nodes=2, cpus=4)
    for name in ("a100", "v100"):
        cluster.submit(name, user="bob", gpus=1, gpu_type=name)
    answer = cluster.ask("a100")
    assert answer.remaining_wait_seconds.p50 == about(HOUR)
    assert cluster.engine.lookup("a100").forecast.wait_seconds.p50 == about(HOUR)
    assert (answer.cause.text, answer.cause.then) == ("all 8 A100s are in use", "the first is free")
    assert answer.cause.time - START == about(HOUR)
    assert answer.confidence != "established"
    assert cluster.starts_in("v100") < 60


def test_free_memory_on_two_nodes_does_not_add_up(cluster):
    for name in ("one", "two"):
        cluster.start(name, memory_requested_bytes=80 * GIB)
    cluster.submit("third", memory_requested_bytes=80 * GIB)
    assert cluster.starts_in("third") == about(HOUR)
    assert cluster.ask("third").cause.text == "no node in cpu has enough memory free"


def test_a_job_that_would_not_end_before_maintenance_starts_after_it(cluster):
    window = Reservation(name="upgrade", start=START + HOUR, end=START + 9 * HOUR, maintenance=True)
    cluster.state(reservations=(window,))
    cluster.submit("long", time_limit_seconds=2 * HOUR)
    cluster.submit("short", time_limit_seconds=HOUR / 2)
    left = cluster.ask("long").remaining_wait_seconds
    assert 9 * HOUR <= left.p10 <= left.p90 <= 9 * HOUR + 600
    assert cluster.engine.lookup("long").forecast.wait_seconds.p10 >= 9 * HOUR - 1
    forecast = cluster.ask("long")
    ends, runtimes = forecast.response_seconds, forecast.runtime_seconds
    assert ends.p90 - ends.p10 == pytest.approx(runtimes.p90 - runtimes.p10, abs=600)
    cause = cluster.ask("long").cause
    assert (cause.text, cause.time) == ("it would not end before maintenance", window.start)
    assert cluster.starts_in("short") < 60


def test_a_cap_holds_back_its_user_and_nobody_else(cluster):
    cluster.state(caps=(Cap(per="user", resource="gpus", amount=2),))
    cluster.start("first", gpus=2)
    cluster.submit("second", gpus=1)
    cluster.submit("other", user="bob", gpus=1)
    assert (cluster.starts_in("second"), cluster.starts_in("other") < 60) == (about(HOUR), True)
    assert cluster.ask("second").cause.text.startswith("its user is limited to 2 GPUs")


def test_a_higher_priority_goes_first(cluster):
    cluster.start("running", cpus=64, nodes=2)
    for name, priority in (("early", 1), ("urgent", 9)):
        cluster.submit(name, cpus=64, nodes=2)
        cluster.list(name, priority=priority)
    assert (cluster.starts_in("urgent"), cluster.starts_in("early")) == (about(HOUR), about(2 * HOUR))


def test_a_chain_of_dependencies_has_starts_until_a_link_is_held(cluster):
    cluster.start("1")
    for job_id, before in (("2", "1"), ("3", "2")):
        cluster.submit(job_id, state="held")
        cluster.list(job_id, depends_on=(before,))
    assert (cluster.starts_in("2"), cluster.starts_in("3")) == (about(HOUR), about(2 * HOUR))
    assert (cluster.ask("3").cause.text, cluster.ask("3").wait_seconds) == ("it waits for job 2 to end", None)
    cluster.list("2", blocked="held", reason="JobHeldUser")
    assert cluster.ask("2").blocked == "it is held until someone releases it (JobHeldUser)"
    assert cluster.ask("3").blocked == "it waits for job 2, whose end is not in sight"
    assert cluster.ask("3").remaining_wait_seconds is None


def test_a_begin_time_is_exact_and_is_published_as_an_update(cluster):
    cluster.submit("nightly", state="held", not_before=START + 6 * HOUR)
    left = cluster.ask("nightly").remaining_wait_seconds
    assert 6 * HOUR <= left.p10 <= left.p90 <= 6 * HOUR + 300
    [update] = forecasts(cluster.wait(600), "update")
    assert (update.cause.kind, update.remaining_wait_seconds.p50) == (
        "begin_time",
        pytest.approx(6 * HOUR - 600, abs=60),
    )


def test_a_hold_with_no_known_end_says_so(cluster):
    cluster.submit("held", state="held")
    assert (cluster.ask("held").remaining_wait_seconds, bool(cluster.ask("held").blocked)) == (None, True)


def test_the_tasks_of_a_throttled_array_start_in_rounds(cluster):
    for task in range(20):
        (cluster.start if task < 4 else cluster.submit)(f"7_{task}", array_id="7", array_limit=4 if task >= 4 else None)
    assert [cluster.starts_in(f"7_{task}") for task in (4, 11, 19)] == [about(k * HOUR) for k in (1, 2, 4)]
    assert cluster.ask("7_19").cause.text == "its array may run only 4 tasks at once"


def test_a_job_has_no_start_while_its_nodes_are_down(cluster):
    cluster.submit("waiting", gpus=1, gpu_type="v100")
    cluster.state(nodes=(*SITE.nodes[:2], replace(SITE.nodes[2], usable=False)))
    answer = cluster.ask("waiting")
    assert (answer.blocked, answer.wait_seconds) == ("too few of the nodes that it could run on are up", None)
    cluster.state()
    assert cluster.starts_in("waiting") < 60


@pytest.mark.parametrize(("resource", "amount", "text"), [("jobs", 0, "is 0 running jobs"), ("cpus", 8, "is 8 CPUs")])
def test_a_job_that_exceeds_its_users_cap_by_itself_is_blocked(cluster, resource, amount, text):
    cluster.state(caps=(Cap(per="user", resource=resource, amount=amount),))
    for task in range(4):
        cluster.submit(f"single{task}", cpus=16 + task)
        cluster.submit(f"7_{task}", cpus=16, array_id="7")
    assert text in cluster.ask("7_3").blocked


def test_jobs_that_never_held_anything_for_long_do_not_make_a_pool_of_no_size():
    engine = Engine("c", BASE)
    run(events_of([finished(k, START + 1000 * k, 100, 0, partition="new") for k in range(8)]), engine)
    issued = run(
        [event("submitted", START + 9000, job(f"9_{k}", START + 9000, partition="new")) for k in range(3)], engine
    )
    assert max(one.wait_seconds.p50 for one in issued) < 600


def test_a_job_for_two_nodes_waits_for_both(cluster):
    cluster.start("full", cpus=32)
    cluster.submit("wide", cpus=2, nodes=2)
    assert cluster.starts_in("wide") == about(HOUR)


def test_jobs_on_draining_nodes_take_no_room_from_the_others(cluster):
    groups = [NodeGroup(count=50, cpus=1, names=f"{name}[1-50]", usable=name == "up") for name in ("up", "out")]
    cluster.state(nodes=tuple(groups), partitions=(Partition(name="cpu"),))
    for k in range(1, 51):
        cluster.list(str(k), node_list=f"out{k}")
        cluster.start(str(k))
    cluster.submit("next", user="bob")
    assert cluster.ask("next").cause.kind == "none"


def test_a_job_in_a_reservation_starts_with_it(cluster):
    cluster.state(reservations=(Reservation(name="course", start=START + 5 * HOUR, end=START + 9 * HOUR, nodes="c1"),))
    cluster.submit("lesson")
    cluster.list("lesson", reservation="course")
    assert cluster.starts_in("lesson") == pytest.approx(5 * HOUR, abs=120)


def test_a_released_arrays_tasks_go_back_to_its_row(cluster):
    cluster.submit("7_0", array_id="7")
    cluster.list("7_0", blocked="held")
    cluster.list("7", priority=1)
    assert cluster.ask("7_0").blocked
    cluster.list("7_0", gone=True)
    assert cluster.starts_in("7_0") < 60


def test_a_long_queue_keeps_dependencies_and_holds_apart(cluster, monkeypatch):
    monkeypatch.setattr(workload, "MAX_ROWS", 200)
    cluster.list("parent", blocked="held")
    cluster.submit("parent", state="held")
    cluster.submit("child", state="held", depends_on=("parent",))
    for k in range(210):
        cluster.list(str(k), blocked="held" if k == 205 else None)
        cluster.submit(str(k), cpus=32, user=f"u{k % 7}")
    assert cluster.ask("child").blocked == "it waits for job parent, whose end is not in sight"
    assert cluster.ask("205").blocked
    assert cluster.starts_in("209") == pytest.approx(104 * HOUR, rel=0.3)


def test_a_what_if_is_not_refused_for_the_partition_that_its_user_last_had(cluster):
    cluster.submit("last", user="carol")
    cluster.state(partitions=(Partition(name="cpu"), Partition(name="gpu", default=True)))
    assert cluster.engine.outlook(job("what-if", user="carol", time_limit_seconds=48 * HOUR)).partition is None


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"partition": "gup"}, "no partition 'gup'"),
        ({"cpus": 5000}, "5,000 CPUs, and the partition 'cpu' has 64"),
        ({"gpus": 1}, "1 GPU, and the partition 'cpu' has 0"),
        ({"partition": "gpu", "gpus": 1, "gpu_type": "h100"}, "no GPU of the type 'h100'"),
        ({"partition": "gpu", "gpus": 3, "gpu_type": "v100"}, "no set of nodes"),
        ({"memory_requested_bytes": 300 * GIB}, "no set of nodes"),
        ({"time_limit_seconds": 48 * HOUR}, "48 h, and the limit for each job is 24 h"),
    ],
)
def test_what_the_cluster_cannot_run_is_refused_with_the_cause(cluster, request_, cause):
    with pytest.raises(CannotRunError, match=cause):
        cluster.engine.forecast(job("what-if", **request_))


def test_nothing_is_refused_for_nodes_that_are_down_or_unlisted_or_once_the_facts_are_stale(cluster):
    wide = job("what-if", cpus=64, partition="cpu")
    cluster.state(nodes=(replace(SITE.nodes[0], usable=False), *SITE.nodes[1:]))
    assert cluster.engine.forecast(wide).blocked == "its partition has no usable CPUs"
    cluster.state(partitions=(Partition(name="cpu", nodes=100),))
    assert cluster.engine.forecast(replace(wide, cpus=1000)).wait_seconds
    cluster.wait(workload.FACT_SECONDS + 60)
    cluster.wait(1)
    assert cluster.engine.forecast(replace(wide, partition="new")).wait_seconds


def test_the_schedulers_estimate_is_scored_beside_erelongs(cluster):
    cluster.start("running", cpus=64, nodes=2)
    waiting = cluster.submit("waiting", cpus=64, nodes=2)
    cluster.list("waiting", estimated_start=START + 2 * HOUR)
    for _ in range(50):
        cluster.wait(60)
    cluster.wait(600)
    cluster.send("started", replace(waiting, state="running", start_time=START + HOUR))
    status = cluster.engine.status().targets["remaining_wait_seconds"]
    assert status.log_error["paired"] < 0.3 < 0.6 < status.log_error["scheduler"]
    assert 0 < status.compared <= status.scored


@pytest.mark.slow
def test_an_array_larger_than_any_before_is_forecast_by_arithmetic():
    draw, free, jobs = random.Random(1), [0] * 50, []
    for number, size in enumerate([*(draw.choice([5, 30, 120]) for _ in range(20)), 1000]):
        submit = START + number * 4 * HOUR
        for task in range(size):
            start, runtime = max(submit + 1, heapq.heappop(free)), draw.randint(540, 660)
            heapq.heappush(free, start + runtime)
            jobs.append(finished(f"{number}_{task}", submit, start - submit, runtime, array_id=str(number)))
    told = forecasts(run([one for one in events_of(jobs) if one.time <= submit]))[-1].wait_seconds
    wait = jobs[-1].start_time - submit
    assert told.p50 == about(wait)
    assert wait <= told.p90 <= 1.6 * wait


def test_a_poor_record_on_short_waits_does_not_hide_the_weeks_that_a_large_array_needs():
    """Here waits have nothing to do with the load, as when nodes must boot first."""
    draw, engine = random.Random(1), Engine("c", BASE)
    submits = accumulate((draw.randint(1, 1200) for _ in range(700)), initial=START)
    jobs = [finished(k, at, draw.randint(0, 900), draw.randint(900, 1500), cpus=4) for k, at in enumerate(submits)]
    run([event("capacity", START, cpus=16), *events_of(jobs)], engine)
    tasks = [job(f"9_{task}", engine.now, cpus=4, array_id="9") for task in range(4000)]
    told = forecasts(run([event("submitted", engine.now, task) for task in tasks], engine))[-1].wait_seconds
    for forecast in (told, engine.array("9").remaining_seconds):
        assert forecast.p50 == pytest.approx(4000 * 1200 / 4, rel=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_a_restored_engine_carries_on_exactly_and_questions_change_nothing(history, monkeypatch, seed):
    """With few rows allowed, unlike jobs share them too."""
    monkeypatch.setattr(workload, "MAX_ROWS", 12)
    monkeypatch.setattr(workload, "FEW_RUNNING", 3)
    draw, steady, restored, jobs = random.Random(seed), Cluster(history), Cluster(history), {}
    for step in range(240):
        now, (job_id, one) = steady.engine.now, draw.choice([*jobs.items(), ("0", None)])
        action = draw.choice(["submit", "submit", "move", "move", "list", "tick"])
        if action == "submit" or one is None:
            array_id = draw.choice([None, "900", "901"])
            shape = {"cpus": draw.choice([4, 32]), "user": draw.choice("ab"), "state": draw.choice(["pending", "held"])}
            one = job(f"{array_id}_{step}" if array_id else step, now, partition="cpu", array_id=array_id, **shape)
            jobs[one.job_id], happened = one, event("submitted", now, one)
        elif action == "list":
            after = tuple(draw.sample(sorted(jobs), draw.randint(0, 1)))
            row = QueueRow(job_id=draw.choice([job_id, one.array_id or job_id]), priority=step % 7, depends_on=after)
            row = replace(row, estimated_start=now + 900)
            happened = event("queue", now, queue=(row,))
        elif action == "tick":
            happened = event("tick", now + draw.choice([30, 700, 2000]))
        elif one.state == "running":
            happened = event("ended", now, replace(jobs.pop(job_id), state="completed", end_time=now))
        else:
            jobs[job_id] = replace(one, state="running", start_time=now)
            happened = event("started", now, jobs[job_id])
        if step % 40 == 39:
            restored.engine = Engine.restore(through_json(restored.engine.snapshot()))
            restored.engine.open_jobs()
            restored.engine.forecast(job("what-if", user="new"))
        assert restored.engine.apply(happened) == steady.engine.apply(happened)
    assert restored.engine.open_jobs() == steady.engine.open_jobs()
    assert orjson.dumps(restored.engine.snapshot()) == orjson.dumps(steady.engine.snapshot())  # 1.0 is not 1
