"""Topics on a real cluster of two brokers, of which one is late or down."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from kafka import TopicPartition

from connectors.kafka.clients import admin_client
from connectors.kafka.config import Brokers
from connectors.kafka.topics import PARTITIONS, Topics, await_topics, ensure_topics, risky_settings
from tests.broker import free_port, local_broker
from tests.processes import eventually
from tests.streams.inputs import READING, write_history

pytestmark = pytest.mark.java


class Cluster:
    def __init__(self, stack, default):
        self._stack, port, controller = stack, free_port(), free_port()
        self._shared = (
            f"controller.quorum.voters=1@127.0.0.1:{controller}\ndefault.replication.factor={default}\n"
            "broker.heartbeat.interval.ms=500\n"
        )
        listeners = f"listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}\n"
        stack.enter_context(local_broker(port, self._shared + listeners))
        self.brokers = Brokers(f"127.0.0.1:{port}")

    def ask(self, question):
        with admin_client(self.brokers, "the test's question failed") as admin:
            return question(admin)

    def wait_for(self, brokers):
        def up(admin):
            return sum(not broker["is_fenced"] for broker in admin.describe_cluster()["brokers"])

        eventually(lambda: self.ask(up) == brokers)

    def add_broker(self):
        port = free_port()
        own = f"process.roles=broker\nnode.id=2\nlisteners=PLAINTEXT://127.0.0.1:{port}\n"
        process = self._stack.enter_context(local_broker(port, self._shared + own))
        self.wait_for(2)
        return process

    def replicas(self, prefix):
        found = [one for one in self.ask(lambda admin: admin.describe_topics()) if one["name"].startswith(prefix)]
        return {len(partition["replica_nodes"]) for topic in found for partition in topic["partitions"]}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def test_the_services_wait_for_as_many_brokers_as_the_default_needs(stack, start, tmp_path):
    cluster, log = Cluster(stack, default=2), write_history(tmp_path / "log", 3)
    kafka = "--brokers", cluster.brokers
    connect = start("connect", log, *kafka, *READING, "--state", tmp_path / "connect")
    worker = start("worker", *kafka, "--state", tmp_path / "worker", "--listen", "127.0.0.1:0")
    for one in (connect, worker):
        one.until(lambda one=one: "Start the other brokers" in one.log)
    assert (worker.get("/healthz")[0], worker.get("/readyz")[0]) == (200, 503)
    assert cluster.replicas("erelong.") == set()

    cluster.add_broker()
    worker.until(lambda: worker.status("sim"))
    assert cluster.replicas("erelong.") == {2}
    assert "copies" not in worker.log


def start_eight(brokers):
    """Each asks a broker of Kafka's choosing."""
    with ThreadPoolExecutor(8) as pool:
        return set(pool.map(lambda number: await_topics(brokers, Topics(f"gap{number}"), threading.Event()), range(8)))


def test_services_agree_on_the_partitions_and_wait_out_a_broker_that_is_listed_but_refuses(stack):
    cluster = Cluster(stack, default=2)
    second = cluster.add_broker()
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda number: ensure_topics(cluster.brokers, Topics(f"race{number // 4}")), range(8))
    assert set(counts) == {PARTITIONS}

    second.kill()  # it stays listed for some seconds, as one does that is about to listen
    second.wait()
    # kafka-python leaves refused sockets unclosed, which in this process would fail whichever test collects them.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        assert other.submit(start_eight, cluster.brokers).result() == {PARTITIONS}


def test_too_few_replicas_are_reported_until_fixed_and_a_broker_that_is_down_still_counts(stack):
    cluster, early = Cluster(stack, default=1), Topics("early")
    ensure_topics(cluster.brokers, early)
    assert risky_settings(cluster.brokers, early) == []

    second = cluster.add_broker()
    [risk] = risky_settings(cluster.brokers, early)
    assert "fewer than 2 copies of early.checkpoints, early.events" in risk
    names = cluster.ask(lambda admin: admin.list_topics())
    plan = {TopicPartition(name, number): [1, 2] for name in names for number in range(PARTITIONS)}
    cluster.ask(lambda admin: admin.alter_partition_reassignments(plan))
    eventually(lambda: risky_settings(cluster.brokers, early) == [])

    second.terminate()
    second.wait()
    cluster.wait_for(1)
    ensure_topics(cluster.brokers, Topics("late"))
    assert cluster.replicas("late.") == {2}
