"""From a log to a webhook: the demo's change and a steady cluster, watched by real Prometheus and Alertmanager."""

import json
import re
import subprocess
import threading
import uuid
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import yaml
from msgspec.structs import replace

from deploy.monitoring.alerts import ALERTS
from erelong import Client, ReadOptions, read_events
from erelong.simulation import sacct
from erelong.simulation.playback import with_gpus
from erelong.simulation.workload import simulate
from erelong_protocol.facts import QueueRow
from tests.broker import free_port
from tests.deploy.support import DEPLOY, ROOT, tool
from tests.predictors.support import START, event, job
from tests.processes import PATIENCE, Running, eventually
from tests.streams.inputs import write_history
from tests.streams.pipeline import Pipeline
from tests.streams.services import INGEST

pytestmark = pytest.mark.prometheus

VARIABLES = {"$cluster": "dated", "$target": "runtime_seconds", "$__rate_interval": "5m"}
SIDES = {"gt": ">", "lt": "<"}


def fetch(url, body=None):
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE) as response:
        return response.read().decode()


class Watch:
    """Prometheus, the services that it scrapes, and the alerts that reached the webhook."""

    def __init__(self, address, services, alerts):
        self.address, self.services, self.alerts = address, services, alerts
        self.demo = services[0]

    def query(self, text):
        return json.loads(fetch(f"http://{self.address}/api/v1/query?{urlencode({'query': text})}"))["data"]["result"]

    def answer(self, text):
        """A query's data. It is waited for, since on a busy machine a scrape may time out."""
        print(text)  # which is shown if none comes
        return self.demo.until(lambda: self.query(text))


@contextmanager
def webhook(alerts):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def server(name, config, folder, *options, ready):
    address, path, log = f"127.0.0.1:{free_port()}", folder / f"{name}.yml", folder / f"{name}.log"
    path.write_text(yaml.safe_dump(config))
    command = [name, f"--config.file={path}", f"--web.listen-address={address}", *options]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            eventually(lambda: ready in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield address
        finally:
            process.kill()


def alertmanager(folder, url):
    """With the shipped configuration, a destination, and no waiting."""
    config = yaml.safe_load((DEPLOY / "alertmanager/alertmanager.yml").read_text())
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    config["receivers"][0]["webhook_configs"] = [{"url": url}]
    options = f"--storage.path={folder / 'alerts'}", "--cluster.listen-address="
    return server("prometheus-alertmanager", config, folder, *options, ready="Listening")


def prometheus(folder, services, alerts_to):
    """With the shipped configuration and rules, at a quicker pace."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alerts_to]}]
    targets = [one.until(lambda one=one: re.search(r"Listening on http://(\S+)\n", one.log))[1] for one in services]
    config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    options = f"--storage.tsdb.path={folder / 'series'}", f"--web.user-assets={ROOT / 'streams/http/assets'}"
    return server("prometheus", config, folder, *options, ready="Server is ready")


def play_steadily(service, log):
    """The demo's cluster with another seed, up to its change. Returns the time of the last row."""
    workload = simulate(5000, seed=1)
    rows = [row for row in sacct.changes(workload.jobs) if row.time < workload.change_time]
    service.ready()
    with log.open("a") as file:
        file.writelines(row.text for row in rows)
    return rows[-1].time


def send_dated_demo(service, log, watch):
    """The demo's jobs on fixed dates, as the cluster `dated`.

    The demo itself moves them to the present. The models read the clock, so each run's forecasts differ, and now and
    then their shift stays under the alert's threshold. Sped up, a drift of outcomes may also come and go between two
    scrapes, so this waits for one.
    """
    log.write_text(sacct.history(with_gpus(simulate(5000), 0).jobs))
    events = read_events([log], ReadOptions(cluster="dated", timezone="UTC"), pytest.fail)
    live = [replace(event, retrospective=False) for event in events]
    client = Client(re.search(r"Listening on (\S+)", service.log)[1], INGEST, PATIENCE)
    for first in range(0, len(live), 300):
        client.ingest(batch := live[first : first + 300])
        service.until(lambda end=batch[-1].time: "dated" in client.clusters() and client.trends("dated").now >= end)
        if any(shift.drifting and shift.kind == "outcome" for shift in client.trends("dated").shifts):
            watch.answer('ALERTS{cluster="dated", alertname="ErelongOutcomeDrift"}')


def send_estimated_start(service):
    """A job for which the scheduler gives a start, which the demo's does not, as the cluster `c`, which then stalls."""
    waiting, row = job(1, START), QueueRow(job_id="1", estimated_start=START + 7200)
    events = [event("submitted", START, waiting), event("queue", START, queue=(row,))]
    events += [event("tick", START + seconds) for seconds in range(60, 3600, 60)]
    events.append(event("started", START + 3600, replace(waiting, state="running", start_time=START + 3600)))
    Client(re.search(r"Listening on (\S+)", service.log)[1], INGEST, PATIENCE).ingest(events)


def connector_and_trainer(brokers, folder, stack):
    def start(*args):
        running = Running([*args, "--metrics-listen", "127.0.0.1:0"], folder / f"{args[0]}.log")
        stack.callback(running.kill)
        return running

    kafka = Pipeline(brokers, f"test-{uuid.uuid4().hex[:12]}", folder, start).create()
    connect = kafka.connect_arguments(write_history(folder / "sent.psv", 10))
    return start(*connect), start("trainer", *kafka.options, "--device", "cpu")


@pytest.fixture(scope="module")
def watch(tmp_path_factory, brokers):
    folder, alerts = tmp_path_factory.mktemp("alerting"), []
    log = folder / "steady.psv"
    log.write_text(sacct.HEADER)
    (folder / "token").write_text(INGEST)
    with ExitStack() as stack:
        demo = Running(["demo", "--stay", "--pace", 1000, "--jobs", 300], folder / "demo.log")
        stack.callback(demo.kill)
        serve = ["serve", log, "--cluster", "steady", "--timezone", "UTC", "--state", folder / "state"]
        serve += ["--ingest-token-file", folder / "token"]
        steady = Running([*serve, "--listen", "127.0.0.1:0", "--checkpoint-every", 15], folder / "steady.log")
        stack.callback(steady.kill)
        alerts_to = stack.enter_context(alertmanager(folder, stack.enter_context(webhook(alerts))))
        services = [demo, steady, *connector_and_trainer(brokers, folder, stack)]
        watch = Watch(stack.enter_context(prometheus(folder, services, alerts_to)), services, alerts)
        end = play_steadily(steady, log)
        watch.answer(f'erelong_last_event_timestamp_seconds{{cluster="steady"}} >= {end}')
        send_dated_demo(steady, folder / "dated.psv", watch)
        send_estimated_start(steady)
        watch.answer('time() - erelong_last_event_timestamp_seconds{cluster="demo"} < 3600')
        yield watch


def test_the_demos_change_reaches_the_webhook_with_a_link_that_opens(watch):
    labels = {"alertname": "ErelongOutcomeDrift", "cluster": "dated", "target": "runtime_seconds"}
    [alert, *_] = watch.demo.until(lambda: [one for one in watch.alerts if labels.items() <= one["labels"].items()])
    assert alert["status"] == "firing"
    url, anchor = alert["annotations"]["runbook_url"].split("#")
    assert f'<section id="{anchor}">\n<h2>ErelongOutcomeDrift' in fetch(url)
    assert fetch(f"http://{watch.address}/user/runbook.html") == fetch(url)


def test_a_cause_mutes_its_symptoms_and_nothing_else(tmp_path):
    def alert(name, cluster="c", severity="warning", **labels):
        return {"alertname": f"Erelong{name}", "service": "erelong", "severity": severity, "cluster": cluster, **labels}

    sent = [
        alert("OutcomeDrift", target="t", partition="gpu"),
        alert("PollerFailing", "cut", "critical", instance="a", source="sacct"),
        alert("LogGap", "cut", instance="a", source="log-1"),
        alert("SourceSilent", "new", instance="b", source="log-1"),
    ]
    muted = [
        alert("FeedStalled", "cut", "critical"),
        alert("CoverageLost", "cut", target="t"),
        alert("SourceSilent", "cut", instance="a", source="sacct"),
        alert("NoJobs", "new"),
    ]
    with webhook([]) as url, alertmanager(tmp_path, url) as address:
        api = f"http://{address}/api/v2/alerts"
        fetch(api, [{"labels": labels} for labels in sent + muted])

        def is_as_expected():
            shown = [one["labels"] for one in json.loads(fetch(f"{api}?inhibited=false"))]
            assert all(labels in shown for labels in sent)
            return len(shown) == len(sent)

        eventually(is_as_expected)


def test_a_steady_cluster_is_scored_and_raises_nothing(watch):
    scores = watch.answer('erelong_drift_score{cluster="steady", target="runtime_seconds"} < 1')
    assert {score["metric"]["kind"] for score in scores} == {"outcome", "error", "forecast"}
    assert watch.answer('sum(erelong_drifts_total{cluster="steady"})')[0]["value"][1] == "0"
    assert not watch.query('count_over_time(ALERTS{cluster!~"demo|dated|c", alertstate="firing"}[1h])')
    assert {alert["labels"].get("cluster") for alert in watch.alerts} <= {"demo", "dated", "c"}


def test_every_dashboard_query_returns_data(watch):
    queries = []
    for path in (DEPLOY / "grafana/dashboards").iterdir():
        board = json.loads(path.read_text())
        queries += [target["expr"] for panel in board["panels"] for target in panel.get("targets", ())]
        for variable in board["templating"].get("list", ()):
            if variable["type"] == "query":
                series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
                queries.append(f"count by ({label}) ({series})")
    assert len(queries) > 20
    for query in queries:
        assert watch.answer(re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query))


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert.name)
def test_every_alert_has_something_to_measure_and_a_sample_to_match(watch, alert):
    assert watch.answer(f"({alert.measure}) and ({alert.sample.query})" if alert.sample else alert.measure)
    for name in re.findall(r"erelong_\w+", alert.unless or ""):
        assert watch.answer(name)


def test_grafanas_rules_find_the_same_drift(watch):
    [group] = yaml.safe_load((DEPLOY / "grafana/provisioning/alerting/erelong.yml").read_text())["groups"]

    def firing(rule):
        measure, threshold = (query["model"] for query in rule["data"])
        beyond = threshold["conditions"][0]["evaluator"]
        found = watch.query(f"({measure['expr']}) {SIDES[beyond['type']]} {beyond['params'][0]}")
        return {series["metric"].get("cluster") for series in found}

    rules = {rule["title"]: rule for rule in group["rules"]}
    for kind in ("Outcome", "Error", "Forecast"):
        watch.demo.until(lambda kind=kind: "dated" in firing(rules[f"Erelong{kind}Drift"]))
    assert not any("steady" in firing(rule) for rule in rules.values())


def test_the_slower_drifts_notify_nobody(watch):
    watch.answer('ALERTS{alertname="ErelongErrorDrift", alertstate="firing"}')
    assert "info" not in {alert["labels"]["severity"] for alert in watch.alerts}


def test_the_metrics_pass_promtool_name_nobody_and_are_documented(watch):
    texts = [service.get("/metrics")[1] for service in watch.services]
    for text in texts:
        assert tool("promtool", "check", "metrics", input=text).stderr == ""
    text = "".join(texts)
    labels = {"cluster", "kind", "level", "member", "model", "partition", "shard", "size_class", "stage", "state"}
    assert set(re.findall(r'(\w+)="', text)) <= labels | {
        "cause",
        "le",
        "result",
        "route",
        "source",
        "status",
        "target",
    }
    documented = set(
        re.findall(r"`(erelong_\w+)`", (ROOT / "docs/monitoring.md").read_text().partition("## Metrics")[2])
    )
    assert documented == set(re.findall(r"^# TYPE (erelong_(?!process_)\w+)", text, re.MULTILINE))
