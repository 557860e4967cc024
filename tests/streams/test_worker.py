"""`connect` and `worker` on a real broker."""

import json
import time
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from connectors.brokers import Brokers
from connectors.topics import Topics, ensure_topics
from erelong.simulation import sacct
from erelong.simulation.workload import simulate
from predictors.records import encode
from tests.broker import free_port
from tests.processes import erelong, eventually
from tests.streams.inputs import (
    CAPTURES,
    READING,
    append,
    by_id,
    events_in,
    read_lines,
    replay,
    submitted,
    write_history,
)


class Pipeline:
    """One test's topics, and the commands that work on them."""

    def __init__(self, brokers, prefix, folder, start):
        self.brokers, self.topics, self.folder, self._start = brokers, Topics(prefix), folder, start
        self.options = ["--brokers", brokers, "--topic-prefix", prefix]

    def worker(self, *more, state="worker"):
        return self._start("worker", *self.options, "--state", self.folder / state, "--listen", "127.0.0.1:0", *more)

    def connect_arguments(self, log):
        return ["connect", log, *self.options, "--state", self.folder / "connect", *READING]

    def connect_once(self, log):
        erelong(*self.connect_arguments(log), "--once")

    def produce(self, messages, key=b"sim", partition=None):
        ensure_topics(Brokers(self.brokers), self.topics)
        with closing(KafkaProducer(bootstrap_servers=self.brokers)) as producer:
            for sent in [producer.send(self.topics.events, key=key, value=m, partition=partition) for m in messages]:
                sent.get(60)

    def produce_events(self, events):
        self.produce([b"\n".join(map(encode, events[at : at + 50])) for at in range(0, len(events), 50)])

    def partitions(self, topic):
        with closing(KafkaConsumer(bootstrap_servers=self.brokers)) as consumer:
            return sorted(consumer.partitions_for_topic(topic))

    def messages(self, topic):
        """All that the topic holds now."""
        partitions = [TopicPartition(topic, number) for number in self.partitions(topic)]
        with closing(KafkaConsumer(bootstrap_servers=self.brokers, auto_offset_reset="earliest")) as consumer:
            consumer.assign(partitions)
            total, messages = sum(consumer.end_offsets(partitions).values()), []

            def read_all():
                for batch in consumer.poll(timeout_ms=100, max_records=10_000).values():
                    messages.extend(batch)
                return len(messages) >= total

            eventually(read_all)
        return messages

    def records(self, topic):
        return [json.loads(message.value) for message in self.messages(topic)]


@pytest.fixture
def kafka(brokers, prefix, tmp_path, start):
    return Pipeline(brokers, prefix, tmp_path, start)


def test_the_kafka_path_gives_the_forecasts_of_the_backtest(kafka, tmp_path):
    log = write_history(tmp_path / "sacct.log", 2000)
    worker = kafka.worker()
    kafka.connect_once(log)
    erelong("backtest", log, *READING, "--forecasts", tmp_path / "backtest.jsonl")
    expected = read_lines(tmp_path / "backtest.jsonl")
    worker.ready()

    messages = kafka.messages(kafka.topics.forecasts)
    forecasts = [json.loads(message.value) for message in messages]
    assert len(forecasts) == len(expected) >= 2000
    assert by_id(forecasts) == by_id(expected)
    assert [message.key.decode() for message in messages] == [f"sim/{one['job_id']}" for one in forecasts]
    assert by_id(kafka.records(kafka.topics.outcomes)) == by_id(replay(events_in(log))[1])
    assert worker.metric("erelong_log_error", cluster="sim", target="runtime_seconds", model="erelong") > 0
    assert worker.metric("erelong_drifts_total", cluster="sim", target="runtime_seconds") is not None
    assert worker.request("POST", "/v1/forecast", {"user": "amara"})[0] == 200
    worker.stop()
    assert "Consumer" not in worker.log, "Faust's own log is not for users"


@pytest.mark.parametrize("log", CAPTURES)
def test_a_real_log_gives_the_forecasts_of_a_replay(kafka, log):
    worker = kafka.worker()
    kafka.connect_once(log)
    expected, _ = replay(events_in(log))
    worker.ready()
    assert len(expected) > 10
    assert by_id(kafka.records(kafka.topics.forecasts)) == by_id(expected)


def test_restarts_of_the_worker_lose_nothing_and_learn_nothing_twice(kafka, tmp_path):
    events = events_in(write_history(tmp_path / "sacct.log", 1000))
    expected, outcomes = replay(events)

    kafka.produce_events(events[:1000])
    kafka.worker().ready().stop()

    kafka.produce_events(events[1000:2000])
    worker = kafka.worker().ready()
    so_far = kafka.records(kafka.topics.forecasts)
    assert len(so_far) == len(by_id(so_far)), "a clean stop repeats nothing"
    worker.kill()

    kafka.produce_events(events[2000:])
    status = kafka.worker().ready().status("sim")
    assert (sum(status["events"].values()), status["duplicates"]) == (len(events), 0)
    assert by_id(kafka.records(kafka.topics.forecasts)) == by_id(expected)
    assert by_id(kafka.records(kafka.topics.outcomes)) == by_id(outcomes)


def test_a_worker_with_no_state_starts_from_the_beginning_whatever_the_group_committed(kafka):
    kafka.produce([submitted(str(number)) for number in range(5)])
    worker = kafka.worker().ready()
    partitions = [TopicPartition(kafka.topics.events, number) for number in kafka.partitions(kafka.topics.events)]
    with closing(KafkaConsumer(bootstrap_servers=kafka.brokers, group_id=f"{kafka.topics.events}.workers")) as group:
        worker.until(lambda: any(group.committed(partition) for partition in partitions))
    worker.stop()
    assert kafka.worker(state="another").ready().status("sim")["events"]["submitted"] == 5


def test_clusters_move_between_workers(kafka):
    ensure_topics(Brokers(kafka.brokers), kafka.topics)
    names = [f"c{number}" for number in kafka.partitions(kafka.topics.events)]

    def submit(job_id):
        for partition, name in enumerate(names):
            kafka.produce([submitted(job_id, cluster=name)], key=name.encode(), partition=partition)

    def counts(worker):
        return {name: one["events"]["submitted"] for name, one in worker.ready().get("/")[1]["clusters"].items()}

    submit("1")
    first = kafka.worker().ready()
    second = kafka.worker(state="second").ready()
    submit("2")
    assert sorted([*counts(first).items(), *counts(second).items()]) == [(name, 2) for name in sorted(names)]
    second.stop()
    first.until(lambda: counts(first) == dict.fromkeys(names, 2))


def test_a_growing_log_is_followed_across_restarts_of_connect(kafka, start, tmp_path):
    jobs = simulate(40).jobs
    log = tmp_path / "sacct.log"
    log.write_text(sacct.history(jobs[:10]))
    worker = kafka.worker()

    def until_submitted(count):
        worker.until(lambda: worker.metric("erelong_events_total", kind="submitted") == count)

    for count, end in [(10, "kill"), (20, "stop"), (30, "stop")]:
        connect = start(*kafka.connect_arguments(log))
        until_submitted(count)
        append(log, "".join(sacct.changes([job])[0].text for job in jobs[count : count + 10]))
        until_submitted(count + 10)
        getattr(connect, end)()

    worker.ready()
    first = [one["job_id"] for one in kafka.records(kafka.topics.forecasts) if one["kind"] == "submit"]
    assert sorted(first) == sorted(job.job_id for job in jobs)


def test_garbage_goes_to_the_rejected_topic_and_the_stream_goes_on(kafka):
    future = submitted("future", time=int(time.time()) + 10 * 86_400)
    kafka.produce([b"\x00\xff garbage", None, b'{"kind": "tick"}', future, b"{\n" + submitted("good")])
    worker = kafka.worker().ready()

    rejected = sorted(kafka.records(kafka.topics.rejected), key=lambda one: one["origin"])
    hints = ["not JSON", "not JSON", "missing required field", "more than a day after", "not JSON"]
    assert [hint in one["reason"] for one, hint in zip(rejected, hints, strict=True)] == [True] * 5
    assert [one["job_id"] for one in kafka.records(kafka.topics.forecasts)] == ["good"]
    assert worker.metric("erelong_rejected_records_total", stage="event") == 5
    worker.stop()

    other = ["--topic-prefix", "other", "--state", kafka.folder / "worker", "--listen", "127.0.0.1:0"]
    assert "holds state for the topic" in erelong("worker", "--brokers", kafka.brokers, *other, expect=1).stderr


def test_a_broker_that_is_down_is_named(start, tmp_path):
    nobody = f"127.0.0.1:{free_port()}"
    log = write_history(tmp_path / "sacct.log", 5)
    worker = start("worker", "--brokers", nobody, "--state", tmp_path / "worker", "--listen", "127.0.0.1:0")
    done = erelong("connect", log, "--brokers", nobody, "--state", tmp_path / "connect", "--once", expect=1)
    assert nobody in done.stderr
    assert worker.process.wait(180) == 1
    assert nobody in worker.log
    assert "Traceback" not in worker.log
