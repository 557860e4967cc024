"""A worker and a connector whose broker goes away for good."""

import re
import urllib.request

import pytest

from tests.broker import free_port, local_broker
from tests.connectors.support import HEADER, row
from tests.predictors.support import events_of, simulated
from tests.processes import PATIENCE
from tests.streams.pipeline import Pipeline


def waits_for_kafka(connect):
    url = re.search(r"http://127\.0\.0\.1:\d+", connect.log)[0]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/metrics") as reply:
        return float(re.search(rb"^erelong_publish_wait_seconds (\S+)", reply.read(), re.M)[1]) > 0.5


@pytest.mark.java
def test_both_end_on_sigterm_with_work_under_way(tmp_path, start):
    (log := tmp_path / "jobs.psv").write_text(HEADER + row(1, "PENDING"))
    with local_broker(port := free_port()) as broker:
        kafka, other = (Pipeline(f"127.0.0.1:{port}", name, tmp_path, start).create() for name in ("outage", "other"))
        kafka.produce_events(events_of(simulated(3000)))
        connect = start(*other.connect_arguments(log), "--metrics-listen", "127.0.0.1:0")
        connect.until(lambda: any(other.messages(other.topics.events)))
        worker = kafka.worker()
        worker.until(lambda: worker.get("/v1/status")[1].get("clusters"))
        broker.kill()
        worker.process.terminate()
        with log.open("a") as file:
            file.write(row(2, "PENDING"))
        connect.until(lambda: waits_for_kafka(connect))
        connect.stop()
        assert worker.process.wait(PATIENCE) == 1
    assert "the last checkpoint did not reach Kafka" in worker.log
    assert "Traceback" not in worker.log
