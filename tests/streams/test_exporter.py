"""The metrics of `connect` and the trainer: who may read them, and what they say of a source."""

import http.client
import socket
from contextlib import ExitStack, closing

import pytest
from prometheus_client import CollectorRegistry
from typer.testing import CliRunner

from erelong.cli.main import app
from erelong.cli.options.metrics import metrics_options
from streams.errors import ServiceError
from streams.http.access import MetricsAccess
from streams.metrics.exporter import MAX_CONNECTIONS, exporting
from tests.processes import PATIENCE
from tests.streams.inputs import write_history
from tests.streams.pipeline import Pipeline
from tests.streams.services import READ


def exporter(port=0, **rules):
    return exporting(MetricsAccess(listen=("127.0.0.1", port), **rules), CollectorRegistry())


def port_of(url):
    return int(url.rpartition(":")[2])


def status(url, path="/metrics", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port_of(url), timeout=PATIENCE)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_by_default_there_is_no_port_and_no_token_is_read(tmp_path):
    assert metrics_options(read_token_file=tmp_path / "only-on-the-workers") is None


@pytest.mark.parametrize(("address", "advice"), [("0.0.0.0:8643", "--read-token-file"), ("8643", "--metrics-listen")])
def test_an_open_or_garbled_address_is_bad_usage(address, advice):
    done = CliRunner().invoke(app, ["trainer", "--brokers", "127.0.0.1:1", "--metrics-listen", address])
    assert done.exit_code == 2
    assert advice in done.output


def test_a_scrape_needs_the_token_or_else_a_local_name():
    with exporter() as plain, exporter(read_token=READ) as guarded:
        assert [status(plain), status(plain, "/"), status(plain, Host="rebound.example")] == [200, 404, 403]
        assert [status(guarded), status(guarded, Authorization=f"Bearer {READ}x")] == [401, 401]
        assert status(guarded, Authorization=f"Bearer {READ}", Host="head.example") == 200


def test_a_taken_port_is_named_and_idle_connections_make_way():
    with exporter() as url, ExitStack() as stack:
        with pytest.raises(ServiceError, match="Give --metrics-listen another address"), exporter(port_of(url)):
            pass
        address = "127.0.0.1", port_of(url)
        idle = [stack.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(MAX_CONNECTIONS)]
        assert status(url) == 200
        assert idle[0].recv(1) == b""


def test_a_connector_reports_its_sources_and_names_no_path(brokers, prefix, tmp_path, start):
    log = write_history(tmp_path / "ada.log", 10)
    arguments = Pipeline(brokers, prefix, tmp_path, start).connect_arguments(log)
    connect = start(*arguments, tmp_path / "missing.log", "--metrics-listen", "127.0.0.1:0")
    connect.until(lambda: connect.metric("erelong_published_events_total", kind="ended") == 10)
    assert [connect.metric("erelong_source_silent", cluster="sim", source=f"log-{k}") for k in (1, 2)] == [0, 1]
    log.write_text("")
    connect.until(lambda: connect.metric("erelong_source_gaps_total", source="log-1") == 1)
    assert connect.metric("erelong_source_last_gap_timestamp_seconds", source="log-1") > 0
    assert "ada" not in connect.get("/metrics")[1]
    connect.stop()
