import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from msgspec.structs import replace

from connectors.errors import InputError
from connectors.feed.live import Feed
from connectors.io.atomic import lock_state_dir, write_atomically
from connectors.kafka import publisher
from connectors.kafka.config import BrokerError, Brokers
from connectors.kafka.publisher import messages, publish
from connectors.kafka.topics import Topics, ensure_topics
from erelong_protocol.codec import decode
from erelong_protocol.records import Event, Job
from tests.broker import free_port
from tests.connectors.support import HEADER, UTC, row, unexpected
from tests.processes import eventually


class Queued:
    """A source that hands over the batches put in it. Its position is how many it has handed over."""

    def __init__(self, *batches):
        self.batches, self.taken, self.idle = list(batches), 0, False

    @property
    def caught_up(self):
        return self.taken == len(self.batches)

    def next_batch(self):
        self.idle = self.caught_up
        if self.idle:
            return []
        self.taken += 1
        return self.batches[self.taken - 1]

    def snapshot(self):
        return {"taken": self.taken}

    def close(self):
        pass


def numbered(first, end, **fields):
    jobs = {n: Job(job_id=str(n), cluster="east", **fields) for n in range(first, end)}
    return [Event(cluster="east", source="s", sequence=n, time=n, kind="submitted", job=job) for n, job in jobs.items()]


def read_topic(brokers, topic):
    with closing(KafkaConsumer(bootstrap_servers=brokers, auto_offset_reset="earliest")) as consumer:
        partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
        consumer.assign(partitions)
        total, found = sum(consumer.end_offsets(partitions).values()), []

        def complete():
            found.extend(message for part in consumer.poll(200).values() for message in part)
            return len(found) >= total

        eventually(complete)
        return found


def read_events(brokers, topics):
    return [
        decode(line, Event) for message in read_topic(brokers, topics.events) for line in message.value.splitlines()
    ]


def test_messages_keep_order_and_fit_the_broker():
    events = [
        Event(cluster=cluster, time=n, kind="submitted", job=Job(job_id=str(n), cluster=cluster, name="x" * 2000))
        for n, cluster in enumerate(["east"] * 600 + ["west"])
    ]
    sent = list(messages(events))
    assert [key for key, _ in sent] == [b"east"] * (len(sent) - 1) + [b"west"]
    assert len(sent) < 10
    assert max(len(value) for _, value in sent) < 10**6
    assert [decode(line, Event) for _, value in sent for line in value.splitlines()] == events


@pytest.mark.parametrize("brokers", ["", "127.0.0.1", "127.0.0.1:0", "127.0.0.1:99999", "kafka://127.0.0.1:9092"])
def test_a_bad_address_is_explained(brokers):
    with pytest.raises(BrokerError, match="HOST:PORT"):
        Brokers(brokers)


def test_a_bad_prefix_is_explained():
    with pytest.raises(BrokerError, match="prefix"):
        Topics("two words")


def test_a_damaged_position_is_explained_before_any_broker_is_asked(tmp_path):
    (tmp_path / "position.json").write_text('{"vers')
    with pytest.raises(InputError, match=r"position\.json.*damaged"):
        publish(None, "", Topics(), tmp_path, once=True, stop=threading.Event())


def test_a_state_folder_has_one_holder_at_a_time(tmp_path):
    folder = tmp_path / "new" / "state"
    with lock_state_dir(folder), pytest.raises(InputError, match="in use"), lock_state_dir(folder):
        pass
    with lock_state_dir(folder):
        write_atomically(folder / "file", b"old")
        write_atomically(folder / "file", b"new")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"file": b"new", "lock": b""}


def test_racing_creators_all_find_the_topics_ready(brokers, prefix):
    topics = Topics(prefix)
    with ThreadPoolExecutor() as pool:
        list(pool.map(ensure_topics, [Brokers(brokers)] * 3, [topics] * 3))
    with closing(KafkaAdminClient(bootstrap_servers=brokers)) as admin:
        described = admin.describe_topics([topics.events, topics.forecasts, topics.outcomes, topics.rejected])
    assert [len(topic["partitions"]) for topic in described] == [8] * 4


def test_each_run_sends_only_what_is_new(brokers, prefix, write, tmp_path):
    def send(rows):
        source = partial(Feed, [write(HEADER + rows)], UTC, unexpected, follow=False)
        return publish(source, Brokers(brokers), Topics(prefix), tmp_path / "state", once=True, stop=threading.Event())

    first = row(1, "COMPLETED", 0, 1, 2)
    assert [send(first), send(first), send(first + row(2, "PENDING"))] == [3, 0, 1]


def test_a_script_goes_to_its_own_topic_once_under_its_hash(brokers, prefix, tmp_path):
    scripts = ["#!/bin/sh\nexport KEY=hunter2\n", "#!/bin/sh\necho blåbær\n"]
    events, topics = numbered(0, 6), Topics(prefix)
    batch = [replace(event, script=scripts[event.sequence % 2]) for event in events]
    source = Queued(batch[:3], batch[3:])
    assert publish(lambda _: source, Brokers(brokers), topics, tmp_path, once=True, stop=threading.Event()) == 6
    hashes = [hashlib.sha256(text.encode()).hexdigest() for text in scripts]
    sent = [(event.script, event.job.attributes) for event in read_events(brokers, topics)]
    assert sent == [(None, {"script_sha256": one}) for one in hashes * 3]
    found = sorted((message.key.decode(), message.value.decode()) for message in read_topic(brokers, topics.scripts))
    assert found == sorted(zip(hashes, scripts, strict=True))


def test_an_event_that_no_broker_would_take_is_reported_and_holds_nothing_up(caplog):
    [(_, value)] = messages(numbered(0, 1) + numbered(1, 2, name="x" * 10**6) + numbered(2, 3))
    assert [decode(line, Event).sequence for line in value.splitlines()] == [0, 2]
    assert "job 1 is not sent" in caplog.text


def test_the_position_is_stored_when_it_moves_with_no_events_and_at_the_end(brokers, prefix, tmp_path, monkeypatch):
    stored = []
    monkeypatch.setattr(publisher, "STORE_SECONDS", 3600)
    monkeypatch.setattr(publisher, "write_atomically", lambda _, data: stored.append(json.loads(data)["taken"]))
    source = Queued([], numbered(0, 1), numbered(1, 2), [], numbered(2, 3), numbered(3, 4))
    publish(lambda _: source, Brokers(brokers), Topics(prefix), tmp_path, once=True, stop=threading.Event())
    assert stored == [1, 4, 6]


def test_with_no_broker_once_fails_and_a_follower_waits_until_it_is_stopped(tmp_path, caplog):
    stop = threading.Event()
    run = partial(publish, lambda _: Queued(numbered(0, 1)), Brokers(f"127.0.0.1:{free_port()}"), Topics(), tmp_path)
    with pytest.raises(BrokerError, match="cannot reach Kafka"):
        run(once=True, stop=stop)
    with ThreadPoolExecutor() as pool:
        following = pool.submit(run, once=False, stop=stop)
        try:
            eventually(lambda: "Still trying" in caplog.text)
        finally:
            stop.set()
        assert following.result() == 0
    assert not (tmp_path / "position.json").exists()
