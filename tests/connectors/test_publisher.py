import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from kafka import KafkaAdminClient

from connectors.brokers import BrokerError, Brokers
from connectors.errors import InputError
from connectors.feed import Feed
from connectors.files import claim, write_atomically
from connectors.publisher import messages, publish
from connectors.topics import Topics, ensure_topics
from predictors.records import Event, Job, decode
from tests.connectors.support import HEADER, UTC, row, unexpected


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
    with claim(folder), pytest.raises(InputError, match="in use"), claim(folder):
        pass
    with claim(folder):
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
