"""The end of arrays, chains, DAGs and plans, on a pool of ten CPUs whose tasks take ten minutes."""

import heapq
import random

import pytest
from msgspec.structs import replace

from erelong_protocol.facts import Cap, FutureStep, NodeGroup, QueueRow, Resources
from erelong_protocol.messages import Step, WhatIf
from erelong_protocol.records import CannotRunError, RecordError
from predictors.engine.engine import Engine
from tests.predictors.support import BASE, START, event, events_of, finished, forecasts, job, run, through_json

SLOTS, TASK = 10, 600
POOL = Resources(nodes=(NodeGroup(count=1, cpus=SLOTS),), caps=())
STEP = WhatIf(user="ada", name="task", cpus=1, time_limit_seconds=7200)


def array(number, size, submit, seconds=TASK):
    rng, free, tasks = random.Random(number), [0] * SLOTS, []
    for task in range(size):
        start, runtime = max(submit + 1, heapq.heappop(free)), round(seconds * rng.uniform(0.9, 1.1))
        heapq.heappush(free, start + runtime)
        tasks.append(finished(f"{number}_{task}", submit, start - submit, runtime, name="task", array_id=str(number)))
    return tasks


@pytest.fixture(scope="module")
def history():
    engine = Engine("c", BASE)
    arrays = [array(k, 3 + k * 7 % 25, START - (30 - k) * 9000) for k in range(30)]
    run([event("capacity", 1, cpus=SLOTS), *events_of([task for one in arrays for task in one])], engine)
    return engine.snapshot()


@pytest.fixture
def engine(history):
    engine = Engine.restore(history)
    run([event("resources", START, resources=POOL), event("tick", START)], engine)
    return engine


def submit(engine, job_id, *, running=False, **fields):
    one = job(job_id, **{"name": "task"} | fields)
    engine.apply(event("submitted", START, one))
    if running:
        engine.apply(event("started", START, replace(one, state="running", start_time=START)))


def until(time, events):
    return [*(one for one in events if one.time <= time), event("tick", time)]


def test_an_array_larger_than_any_before_has_an_end_and_a_count_of_its_tasks(engine):
    tasks = array(99, 15 * SLOTS, START)
    run(until(START + 1000, events_of(tasks)), engine)
    progress, left = engine.array("99"), max(task.end_time for task in tasks) - engine.now
    assert progress.tasks == {"completed": SLOTS, "pending": 13 * SLOTS, "running": SLOTS}
    assert progress.remaining_seconds.p50 == pytest.approx(left, rel=0.15)
    assert progress.remaining_seconds.p10 < left < progress.remaining_seconds.p90
    run([one for one in events_of(tasks) if one.time > START + 1000], engine)
    ended = engine.array("99")
    assert (ended.tasks, ended.remaining_seconds.p99, engine.array("98")) == ({"completed": 15 * SLOTS}, 0, None)


def test_the_first_tasks_correct_the_end_and_one_update_speaks_for_all_that_wait(engine):
    tasks = array(99, 12 * SLOTS, START, seconds=4 * TASK)
    events, end = events_of(tasks), max(task.end_time for task in tasks)
    ticks = [event("tick", time) for time in range(START, START + 6000, 60)]
    updates = forecasts(run(sorted([*until(START + 6000, events), *ticks], key=lambda one: one.time), engine), "update")
    assert all(one.array for one in updates if one.remaining_wait_seconds)
    told = [one.issued_at + one.array.remaining_seconds.p50 - START for one in updates if one.array]
    assert 2 <= len(told) <= 6
    assert told[0] < 0.5 * (end - START)
    assert engine.array("99").remaining_seconds.p50 == pytest.approx(end - engine.now, rel=0.2)


def test_a_chain_ends_after_all_its_steps_and_names_the_one_that_holds_it_up(engine):
    submit(engine, 1, running=True)
    submit(engine, 2, state="held", depends_on=("1",))
    submit(engine, 3, state="held", depends_on=("2",))
    submit(engine, 4, running=True)
    submit(engine, 5, state="held", depends_on=("3",), user="bob")
    chain = engine.workflow("2")
    assert [(step.id, step.after) for step in chain.steps] == [("1", []), ("2", ["1"]), ("3", ["2"])]
    assert (chain.critical_step, chain.steps[1].cause.kind) == ("1", "dependency")
    assert [step.finish_seconds.p50 for step in chain.steps] == pytest.approx([TASK, 2 * TASK, 3 * TASK], rel=0.25)
    assert sum(engine.progress(user="ada").tasks.values()) == 4


def test_a_held_task_leaves_its_array_and_what_follows_with_no_end(engine):
    for task, state in enumerate(("pending", "held", "pending")):
        submit(engine, f"7_{task}", array_id="7", state=state)
    submit(engine, 8, state="held", depends_on=("7",))
    progress = engine.workflow("8")
    assert (progress.remaining_seconds, progress.critical_step, "held" in progress.blocked) == (None, "7", True)
    assert [step.finish_seconds for step in progress.steps] == [None, None]


def test_a_dag_includes_the_nodes_that_are_yet_to_be_submitted(engine):
    submit(engine, "1.0", array_id="1", name="dagman", running=True)
    submit(engine, "2.0", array_id="2", running=True)
    steps = FutureStep(family="task", count=2 * SLOTS, depends_on=("2",)), FutureStep(family="task", after=(0,))
    rows = QueueRow(job_id="1", local=True, steps=steps), QueueRow(job_id="2", workflow="1")
    engine.apply(event("queue", START, queue=rows))
    dag = engine.workflow("1")
    assert (dag.tasks, dag.critical_step) == ({"running": 1, "unsubmitted": 2 * SLOTS + 1}, "2.0")
    assert dag.remaining_seconds.p50 == pytest.approx(4 * TASK, rel=0.25)
    engine.apply(event("queue", START, queue=(QueueRow(job_id="1", local=True, unsubmitted=21),)))
    assert "can't be read or followed" in engine.workflow("2.0").blocked


def test_the_steps_of_a_plan_share_the_cluster_and_change_nothing(engine):
    before = engine.snapshot()
    maps = [Step(id=name, job=STEP, count=5 * SLOTS) for name in "ab"]
    plan = engine.plan([Step(id="reduce", job=STEP, after=("a", "b")), *maps], deadline=30 * TASK)
    assert plan.finish_seconds.p50 == pytest.approx(11.4 * TASK, rel=0.15)
    assert (plan.critical_steps, plan.deadline_probability > 0.9) == (["b", "reduce"], True)
    last, first, second = plan.steps
    assert first.start_seconds.p50 < 60 < first.finish_seconds.p50 < second.finish_seconds.p50 <= last.start_seconds.p50
    assert (last.finish_seconds, engine.snapshot()) == (plan.finish_seconds, before)


@pytest.mark.parametrize("capped", [False, True])
def test_a_plan_keeps_to_a_throttle_and_to_a_cap_that_its_user_has_never_met(engine, capped):
    caps = (Cap(per="user", resource="jobs", amount=2),) * capped
    engine.apply(event("resources", START, resources=replace(POOL, caps=caps)))
    step = Step(id="a", job=replace(STEP, array_limit=None if capped else 2), count=SLOTS)
    assert engine.plan([step]).finish_seconds.p50 == pytest.approx(5 * TASK, rel=0.25)


def test_a_plan_that_makes_no_sense_is_told_why(engine):
    a, b = Step(id="a", job=STEP, after=("b",)), Step(id="b", job=STEP, after=("a",))
    for steps, cause in [
        ([a, b], "cycle: 'a', then 'b', then 'a'"),
        ([a], "no step has that id"),
        ([replace(b, after=()), b], "two steps"),
    ]:
        with pytest.raises(RecordError, match=cause):
            engine.plan(steps)
    with pytest.raises(CannotRunError, match=r"step 'wide': .* 500 CPUs"):
        engine.plan([Step(id="wide", job=replace(STEP, cpus=500))])


def test_a_restored_engine_learns_and_answers_as_the_first_would(engine):
    events = events_of(array(99, 6 * SLOTS, START))
    run(events[:100], engine)
    restored = Engine.restore(through_json(engine.snapshot()))
    assert run(events[100:150], restored) == run(events[100:150], engine)
    assert restored.array("99") == engine.array("99")
    assert run(events[150:], restored) == run(events[150:], engine)
    assert through_json(restored.snapshot()) == through_json(engine.snapshot())


def test_one_long_job_among_many_unlike_short_ones_decides_the_end(engine):
    engine.apply(event("resources", START, resources=Resources(nodes=(NodeGroup(count=1, cpus=500),), caps=())))
    submit(engine, "long", running=True)
    for number in range(110):
        submit(engine, number, name=chr(0x4E00 + number), time_limit_seconds=60, running=True)
    assert engine.progress(user="ada").remaining_seconds.p50 == pytest.approx(TASK, rel=0.3)


def test_no_range_of_a_plan_begins_before_a_begin_time(engine):
    steps = [Step(id="a", job=replace(STEP, not_before=START + 86400)), Step(id="b", job=STEP, after=("a",))]
    plan = engine.plan(steps, deadline=86000)
    assert plan.deadline_probability == 0
    assert 86300 < plan.steps[0].start_seconds.p10 <= plan.steps[1].start_seconds.p10 <= plan.finish_seconds.p10


def test_a_job_that_waits_for_one_task_does_not_wait_for_its_array(engine):
    for task in range(10 * SLOTS):
        submit(engine, f"7_{task}", array_id="7", array_limit=SLOTS - 1, running=task < SLOTS - 1)
    submit(engine, 8, state="held", depends_on=("7_0",))
    assert engine.lookup("8").current.remaining_wait_seconds.p50 == pytest.approx(TASK, rel=0.3)
    assert engine.workflow("8").steps[1].finish_seconds.p50 < 3 * TASK


def test_a_parent_that_comes_after_its_child_is_still_its_parent(engine):
    submit(engine, 2, state="held", depends_on=("1",))
    submit(engine, 1, running=True)
    assert [(step.id, step.after) for step in engine.workflow("2").steps] == [("1", []), ("2", ["1"])]


def test_another_users_jobs_under_the_same_id_are_not_of_the_array(engine):
    for number, user in enumerate(("ada", "bob", "bob")):
        submit(engine, number, array_id="sweep", user=user)
    assert engine.array("sweep").tasks == {"pending": 1}


def varied(size, runtimes, state="completed"):
    """An array that fills the pool from the start."""
    free, tasks = [START + 1] * SLOTS, []
    for task in range(size):
        start, runtime = heapq.heappop(free), round(runtimes(task))
        heapq.heappush(free, start + runtime)
        tasks.append(finished(f"99_{task}", START, start - START, runtime, state, name="task", array_id="99"))
    return tasks


@pytest.mark.parametrize("seed", range(3))
def test_a_long_array_whose_runtimes_vary_widely_goes_by_their_mean(engine, seed):
    rng = random.Random(seed)
    tasks = varied(1500, lambda _: min(rng.lognormvariate(5.5, 1.2) + 1, 7200))
    run(until(sorted(task.end_time for task in tasks)[150], events_of(tasks)), engine)
    end, last = engine.array("99").remaining_seconds, engine.lookup("99_1499").current.remaining_wait_seconds
    for told, actual in ((end, max(task.end_time for task in tasks)), (last, tasks[-1].start_time)):
        assert told.p10 < actual - engine.now < told.p90
        assert told.p50 == pytest.approx(actual - engine.now, rel=0.3)


def test_an_array_does_not_go_by_the_tasks_that_crash_while_its_others_run_on(engine):
    tasks = varied(300, lambda task: 1 if task % 3 == 0 else TASK)
    run(until(START + 200, events_of(tasks)), engine)
    end, last = engine.array("99").remaining_seconds, engine.lookup("99_299").current.remaining_wait_seconds
    assert end.p10 < max(task.end_time for task in tasks) - engine.now < end.p90
    assert last.p10 < tasks[-1].start_time - engine.now < last.p90


@pytest.mark.parametrize(
    ("size", "runtimes", "state", "share"),
    [
        (200, lambda _: 7200, "timeout", 0.1),
        (1500, lambda task: 2 + task % 3, "completed", 0.3),
        (400, lambda task: 10 + 5 * task, "completed", 0.3),
        (200, lambda _: 5000, "completed", 0.04),
    ],
    ids=["time-outs", "far shorter than forecast", "growing", "overdue before any has ended"],
)
def test_an_array_unlike_its_forecast_goes_by_its_own_tasks(engine, size, runtimes, state, share):
    tasks = varied(size, runtimes, state)
    end = max(task.end_time for task in tasks)
    run(until(START + int(share * (end - START)), events_of(tasks)), engine)
    assert 0.6 < engine.array("99").remaining_seconds.p50 / (end - engine.now) < 1.5


def hung(size):
    return varied(size, lambda task: 7000 if task == 3 else TASK + 5 * task)


def edit(task, time, **fields):
    return event("changed", time, replace(task.request(), state="running", start_time=task.start_time, **fields))


@pytest.mark.parametrize(("size", "is_edited"), [(SLOTS, False), (2 * SLOTS, False), (3 * SLOTS, True)])
def test_an_array_does_not_end_before_its_task_that_hangs(engine, size, is_edited):
    tasks = hung(size)
    run(until(START + 2000, events_of(tasks)), engine)
    if is_edited:
        engine.apply(edit(tasks[-1], engine.now, time_limit_seconds=7260))
    end, own = engine.array("99").remaining_seconds, engine.lookup("99_3").current.remaining_runtime_seconds
    assert end.p50 >= own.p50 - 1
    assert end.p90 >= own.p90 - 1 > 3 * TASK


def test_a_job_that_waits_for_a_hung_array_runs_after_it(engine):
    submit(engine, 8, state="held", depends_on=("99",))
    run(until(START + 2000, events_of(hung(SLOTS))), engine)
    first, second = engine.workflow("8").steps
    assert first.finish_seconds.p50 == pytest.approx(engine.array("99").remaining_seconds.p50, rel=0.2)
    assert second.finish_seconds.p50 - first.finish_seconds.p50 == pytest.approx(TASK, rel=0.3)


def test_a_slow_task_does_not_bring_back_a_forecast_that_its_siblings_have_disproved(engine):
    run(until(START + 45, events_of(varied(40, lambda task: 100 if task == 3 else 5))), engine)
    end = engine.array("99").remaining_seconds
    assert end.p10 < 56 < end.p90
    assert end.p50 < TASK / 2


def test_tasks_that_have_outrun_their_limit_are_not_about_to_end(engine):
    run(until(START + 9000, events_of(varied(SLOTS, lambda _: 12_000))), engine)
    end = engine.array("99").remaining_seconds
    assert end.p10 < 3000 < end.p90


def test_an_array_far_shorter_than_forecast_still_queues_where_no_job_has_waited():
    engine, tasks = Engine("c", BASE), varied(300, lambda task: 55 + task % 11)
    earlier = [task for k in range(30) for task in array(k, SLOTS, START - (30 - k) * 40_000, seconds=5000)]
    run([event("capacity", 1, cpus=SLOTS), *events_of(earlier), event("resources", START, resources=POOL)], engine)
    ticks = [event("tick", time) for time in range(START, START + 600, 10)]
    run(sorted([*until(START + 600, events_of(tasks)), *ticks], key=lambda one: one.time), engine)
    end, last = engine.array("99").remaining_seconds, engine.lookup("99_299").current.remaining_wait_seconds
    assert end.p10 < max(task.end_time for task in tasks) - engine.now < end.p90
    assert last.p10 < tasks[-1].start_time - engine.now < last.p90


def test_a_throttled_array_far_shorter_than_forecast_waits_for_its_own_tasks(engine):
    fields = {"name": "task", "array_id": "99", "array_limit": 2}
    tasks = [finished(f"99_{task}", START, 1 + 100 * (task // 2), 100, **fields) for task in range(40)]
    ticks = [event("tick", time) for time in range(START, START + 550, 60)]
    run(sorted([*until(START + 550, events_of(tasks)), *ticks], key=lambda one: one.time), engine)
    last = engine.lookup("99_39").current.remaining_wait_seconds
    assert last.p50 == pytest.approx(tasks[-1].start_time - engine.now, rel=0.2)


def test_an_edit_of_one_task_leaves_the_others_waits_alone(history):
    def last_wait(*edits):
        engine = Engine.restore(history)
        run(sorted([*until(START + 1000, events_of(tasks)), *edits], key=lambda one: one.time), engine)
        return engine.lookup("99_199").current.remaining_wait_seconds

    tasks = varied(20 * SLOTS, lambda task: 3000 if task == 0 else TASK)
    edited, usual = last_wait(edit(tasks[0], START + 20, time_limit_seconds=60)), last_wait()
    assert (edited.p10, edited.p90) == pytest.approx((usual.p10, usual.p90), rel=0.15)


def test_an_array_under_an_id_that_another_user_has_keeps_its_throttle(engine):
    submit(engine, "a", array_id="sweep", running=True)
    for task in range(40):
        submit(engine, task, array_id="sweep", user="bob", array_limit=2, running=task < 2)
    assert engine.lookup("39").current.cause.kind == "throttle"


def test_an_array_whose_tasks_all_run_ends_by_the_limit_of_the_last(engine):
    tasks = varied(SLOTS, lambda _: 7200, "timeout")
    run(until(START + 7000, events_of(tasks)), engine)
    assert 150 < engine.array("99").remaining_seconds.p99 < 300


def test_another_users_jobs_under_the_same_id_leave_an_arrays_waits_alone(history):
    def last_wait(array_id):
        engine, tasks = Engine.restore(history), varied(20 * SLOTS, lambda _: 3000)
        others = [finished(k, START + 2, 0, 5, user="bob", partition="other", array_id=array_id) for k in range(16)]
        run(until(START + 60, events_of(tasks + others)), engine)
        return engine.lookup("99_199").current.remaining_wait_seconds.p50

    assert last_wait("99") == pytest.approx(last_wait("7"), rel=0.05)
