import threading

import pytest

from connectors.errors import InputError
from connectors.files import claim, write_atomically
from connectors.publisher import messages, publish
from connectors.topics import BrokerError, Topics, addresses
from predictors.records import Event, Job, decode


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
        addresses(brokers)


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
