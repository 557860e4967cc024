import asyncio
import json
import threading
import time

import pytest

from connectors.kafka.topics import Topics
from erelong_protocol.codec import encode
from erelong_protocol.records import Forecast, Rejection
from predictors.engine.forecaster import Forecaster
from streams.host.clusters import MAX_CLUSTERS, MAX_REJECTIONS, Clusters
from streams.host.decoding import MAX_EVENT_BYTES, releases_in
from streams.host.engine_thread import EngineThread
from streams.worker.output import Unsent, to_producer_records
from tests.streams.inputs import config_in, submitted

NOW = 1_700_000_000


@pytest.fixture
def clusters(tmp_path):
    return Clusters(config_in(tmp_path))


@pytest.mark.parametrize(("cost", "expected"), [(0, [1, 2, 3]), (3, [3, 6, 7])])
def test_questions_take_turns_with_a_messages_events_which_get_as_much_time(tmp_path, monkeypatch, cost, expected):
    """On this test's clock a forecast takes 1, and a question its `cost`."""
    spent = []
    monkeypatch.setattr(time, "thread_time", lambda: sum(spent))
    predict = Forecaster.predict
    monkeypatch.setattr(Forecaster, "predict", lambda *args, **named: spent.append(1) or predict(*args, **named))

    def count(clusters):
        spent.append(cost)
        return clusters.served()["sim"].count_open_jobs()

    async def run(engines):
        gate, message = threading.Event(), b"\n".join(submitted(name) for name in "1234567")
        work = [engines.call(lambda _: gate.wait()), engines.call(Clusters.apply, message, NOW, "here")]
        answers = asyncio.gather(*work, *(engines.ask(count) for _ in range(4)), return_exceptions=True)
        asyncio.get_running_loop().call_soon(gate.set)
        return await answers

    with EngineThread(config_in(tmp_path)) as engines:
        _, outputs, too_early, *counts = asyncio.run(run(engines))
    assert ([type(one) for one in outputs], type(too_early), counts) == ([Forecast] * 7, KeyError, expected)


def test_a_forecast_is_handed_on_before_the_rest_of_its_message_is_applied(tmp_path):
    def in_steps(clusters):
        unsent = Unsent()
        for outputs in clusters.apply_each(b"\n".join(submitted(str(name)) for name in range(20)), NOW, "here"):
            unsent.add(outputs)
            if unsent.is_due:
                yield unsent.take()
        return unsent.take()

    async def run(engines):
        return [
            ([int(one.job_id) for one in part], await engines.ask(lambda host: host.served()["sim"].count_open_jobs()))
            async for part, _ in engines.steps(in_steps)
        ]

    with EngineThread(config_in(tmp_path)) as engines:
        parts, applied = zip(*asyncio.run(run(engines)), strict=True)
    assert [job for part in parts for job in part] == list(range(20))
    assert applied == (1, 2, 4, 8, 16, 20) == tuple(part[-1] + 1 for part in parts)


def test_waiting_questions_and_work_take_turns(tmp_path):
    async def run(engines):
        gate, order = threading.Event(), []
        work = [engines.call(lambda _: gate.wait())]
        work += [engines.ask(lambda _: order.append("question")) for _ in range(3)]
        done = asyncio.gather(*work, engines.call(lambda _: order.append("work")))
        asyncio.get_running_loop().call_soon(gate.set)
        await done
        return order

    with EngineThread(config_in(tmp_path)) as engines:
        assert asyncio.run(run(engines)) == ["question", "work", "question", "question"]


def test_a_bad_line_costs_only_itself(clusters):
    first, bad, last = clusters.apply(b"\n".join([submitted("1"), b"{oops", b"", submitted("2")]), NOW, "here")
    assert (first.job_id, last.job_id) == ("1", "2")
    assert (bad.origin, bad.text) == ("here, line 2", "{oops")
    assert clusters.rejected == 1


def test_one_event_may_span_lines(clusters):
    [forecast] = clusters.apply(json.dumps(json.loads(submitted("1")), indent=2).encode(), NOW, "here")
    assert isinstance(forecast, Forecast)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe\x00", "not JSON"),
        (b"[]", "object"),
        (b'{"cluster": "sim", "time": NaN, "kind": "tick"}', "not JSON"),
        (b'{"cluster": "sim", "time": "noon", "kind": "tick"}', "time"),
        (b'{"schema": 2, "cluster": "sim", "time": 1, "kind": "tick"}', "schema"),
        (b'{"cluster": "sim", "time": 1, "kind": "ended"}', "needs a `job`"),
        (submitted("1", time=NOW + 86_401), "after its arrival"),
        (submitted("1").replace(b'"submit_time": 17', b'"submit_time": 27'), "job's submit_time"),
        pytest.param(b'{"x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "not JSON", id="nested"),
        pytest.param(submitted("1" * MAX_EVENT_BYTES), "the limit is", id="oversized"),
    ],
)
def test_a_rejected_event_gives_its_reason_and_creates_no_cluster(clusters, message, reason):
    [rejection] = clusters.apply(message, NOW, "here")
    assert reason in rejection.reason
    assert len(rejection.text) <= 1000
    assert clusters.served() == {}


def test_the_number_of_clusters_is_limited(clusters):
    ticks = [json.dumps({"cluster": f"c{n}", "time": NOW, "kind": "tick"}) for n in range(MAX_CLUSTERS + 1)]
    [rejection] = clusters.apply("\n".join(ticks).encode(), NOW, "here")
    assert isinstance(rejection, Rejection)
    assert len(clusters.served()) == MAX_CLUSTERS


def test_a_message_of_garbage_gives_a_bounded_number_of_rejections(clusters):
    *rejections, forecast = clusters.apply(b"x\n" * (MAX_REJECTIONS + 5) + submitted("1"), NOW, "here")
    assert (len(rejections), clusters.rejected, forecast.job_id) == (MAX_REJECTIONS, MAX_REJECTIONS + 5, "1")


def test_a_cluster_lives_only_on_its_own_kafka_partition(clusters):
    clusters.shard_id_of = {"a": 0, "b": 1}.get
    [[_]] = clusters.apply_each(submitted("1", cluster="a"), NOW, "here", shard_id=0)
    [[_]] = clusters.apply_each(submitted("1", cluster="b"), NOW, "here", shard_id=1)
    [[rejection]] = clusters.apply_each(submitted("2", cluster="a"), NOW, "here", shard_id=1)
    assert "belong on Kafka partition 0" in rejection.reason
    clusters.drop_shard(0)
    assert list(clusters.served()) == ["b"]


@pytest.mark.parametrize(
    "message",
    [
        b'{"script": "TOKEN=hunter2", "kind": "nonsense"}',
        b'{"script": "TOKEN=hunter2',
        b"#!/bin/sh\nTOKEN=hunter2",
        b'{"script": "#!/bin/sh\nTOKEN=hunter2\n{"token": "hunter2"}\n"}',
        b'{"\\u0073cript": "TOKEN=hunter2"}',
        b'{"job": {"Script": ["hunter2"]}}',
        '{"script": "hunter2"}'.encode("utf-16"),
    ],
)
def test_a_rejection_never_quotes_a_script(clusters, caplog, message):
    rejections = clusters.apply(message, NOW, "here")
    if not message.startswith(b"#!"):
        rejections += clusters.apply(b'{"cluster": "sim"}\n' + message, NOW, "here")
    assert {one.text for one in rejections} == {""}
    assert "hunter2" not in caplog.text + "".join(one.reason for one in rejections)


def test_a_null_script_is_no_reason_to_hold_back_the_text(clusters):
    [rejection] = clusters.apply(b'{"cluster":"sim","script":null}', NOW, "here")
    assert rejection.text == '{"cluster":"sim","script":null}'


def test_the_weights_that_a_message_needs_are_found():
    release = {"model": "trees.runtime_seconds", "cut": 1, "sha256": "ab" * 32}
    event = json.dumps({"cluster": "sim", "time": NOW, "kind": "release", "release": release}).encode()
    assert releases_in(b"\n".join([submitted("1"), b"sha256", event])) == {("sim", "ab" * 32)}


def test_a_record_that_no_broker_would_take_becomes_a_rejection(clusters):
    huge = Rejection(origin="there", reason="x" * 2**20, text="")
    [(topic, key, value)] = to_producer_records([huge], Topics(), lambda reason: clusters.reject("here", reason))
    assert (topic, key) == ("erelong.rejected", b"here")
    assert len(value) < len(encode(huge)) // 1000


def test_time_may_creep_ahead_but_not_jump_and_comes_back_with_an_event_on_time(tmp_path):
    clusters = Clusters(config_in(tmp_path))

    def rejected(job_id, ahead):
        outputs = clusters.apply(submitted(job_id, time=NOW + ahead), NOW, "here")
        return any(isinstance(one, Rejection) for one in outputs)

    assert (rejected("on time", 0), rejected("jump", 3600), clusters.served()["sim"].now) == (False, True, NOW)
    assert not any(rejected(f"step {ahead}", ahead) for ahead in range(240, 3601, 240))
    assert not rejected("on time again", 5)
    engine = clusters.served()["sim"]
    assert [view.job.job_id for view in engine.open_jobs()] == ["on time", "step 240", "on time again"]
    assert engine.now <= NOW + 240


def task(number, time=NOW):
    event = json.loads(submitted(f"7_{number}", time))
    return json.dumps(event | {"job": event["job"] | {"array_id": "7"}}).encode()


def test_an_arrays_tasks_are_applied_in_few_steps_around_a_bad_line(clusters):
    message = b"\n".join([*map(task, range(600)), b"{", *map(task, range(600, 1000))])
    steps = list(clusters.apply_each(message, NOW, "here"))
    outputs = [one for step in steps for one in step]
    assert outputs.pop(600).origin == "here, line 601"
    assert [one.job_id for one in outputs] == [f"7_{number}" for number in range(1000)]
    assert len(steps) < 200


def test_a_fault_on_one_task_rejects_that_one_alone(clusters, monkeypatch):
    def predict(self, job, *args, real=Forecaster.predict, **options):
        return real(self, job, *args, **options) if job.job_id != "7_30" else 1 / 0

    monkeypatch.setattr(Forecaster, "predict", predict)
    outputs = clusters.apply(b"\n".join(map(task, range(100))), NOW, "here")
    assert [type(one) for one in outputs] == [Forecast] * 30 + [Rejection] + [Forecast] * 69


def test_each_task_of_a_row_that_is_refused_has_its_rejection(clusters):
    rejections = clusters.apply(b"\n".join(task(number, NOW + 3600) for number in range(3)), NOW, "here")
    assert [one.origin for one in rejections] == [f"here, line {number}" for number in (1, 2, 3)]
    assert [json.loads(one.text)["job"]["job_id"] for one in rejections] == ["7_0", "7_1", "7_2"]
