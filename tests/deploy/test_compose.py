"""deploy/compose/, as Compose itself resolves it."""

import json
import os
import re
from pathlib import Path, PurePath

import pytest
import yaml

from connectors.kafka.config import Brokers, Login, RefusedError
from tests.broker import free_port, local_broker
from tests.deploy.support import DEPLOY, TOKEN, assert_starts, final_stage, tool
from tests.processes import ENVIRONMENT, erelong
from tests.streams.inputs import DATA

pytestmark = pytest.mark.compose

FOLDER = DEPLOY / "compose"
SECRETS = {"ERELONG_READ_TOKEN": TOKEN, "ERELONG_KAFKA_PASSWORD": "for-kafka-alone", "GRAFANA_PASSWORD": "for-grafana"}


def config(*files, secrets=SECRETS, expect=0):
    named = [f"--file={FOLDER / file}" for file in ("compose.yaml", *files)]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home())} | secrets
    return tool(
        "docker-compose", *named, "--env-file", os.devnull, "config", "--format=json", env=environment, expect=expect
    )


@pytest.fixture(scope="module")
def services():
    done = config()
    assert not done.stderr
    return json.loads(done.stdout)["services"]


def option(service, flag):
    return service["command"][service["command"].index(flag) + 1]


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(name):
    assert name in config(secrets=SECRETS | {name: ""}, expect=1).stderr


def test_ports_are_on_loopback_and_what_has_one_has_a_health_check(services):
    for service in services.values():
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}
        assert ("healthcheck" in service) == ("ports" in service)


def test_the_mounted_files_exist_and_are_read_only(services):
    mounts = [one for service in services.values() for one in service["volumes"] if one["type"] == "bind"]
    assert mounts
    assert [one for one in mounts if not (Path(one["source"]).exists() and one["read_only"])] == []


@pytest.mark.parametrize("name", ["worker", "trainer", "feed", "connect"])
def test_erelong_takes_the_command_and_writes_only_to_its_volume(services, name):
    service = services[name]
    assert Path(service["build"]["context"], service["build"]["dockerfile"]) == DEPLOY / "Dockerfile"
    assert service["read_only"]
    (volume,) = (one["target"] for one in service["volumes"])
    assert volume == final_stage("VOLUME")
    assert all(PurePath(word).is_relative_to(volume) for word in service["command"] if word.startswith("/"))
    assert_starts(service["command"], service.get("environment", {}))


def test_the_services_find_each_other(services):
    advertised = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")
    for name in ("worker", "trainer", "connect"):
        assert f"STACK://{option(services[name], '--brokers')}" in advertised
    assert option(services["feed"], "--feed") == services["connect"]["command"][1]
    assert services["feed"]["volumes"] == services["connect"]["volumes"]

    prometheus = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    (scrape, *others), (alerts,) = prometheus["scrape_configs"], prometheus["alerting"]["alertmanagers"]
    for name, block in (("worker", scrape), ("alertmanager", alerts)):
        assert block["static_configs"] == [{"targets": [f"{name}:{services[name]['ports'][0]['target']}"]}]
    assert scrape["authorization"]["credentials_file"] == services["prometheus"]["secrets"][0]["target"]
    for name, other in zip(("connect", "trainer"), others, strict=True):
        [found], environment = other["dns_sd_configs"], services[name]["environment"]
        assert (found["names"], f"0.0.0.0:{found['port']}") == ([f"{name}."], environment["ERELONG_METRICS_LISTEN"])
        assert (other["authorization"], environment["ERELONG_READ_TOKEN"]) == (scrape["authorization"], TOKEN)


def test_the_runbooks_address_is_prometheuss_own_copy(services):
    flags = dict(flag.split("=") for flag in services["prometheus"]["command"])
    url = yaml.safe_load((FOLDER / "prometheus.yml").read_text())["global"]["external_labels"]["erelong_runbook"]
    mounts = {one["target"]: one["source"] for one in services["prometheus"]["volumes"]}
    assert Path(mounts[flags["--web.user-assets"]], url.removeprefix(f"{flags['--web.external-url']}/user/")).is_file()


@pytest.mark.java
def test_kafka_lets_in_only_those_with_the_password(services, tmp_path):
    kafka, ports = services["kafka"], {port: str(free_port()) for port in ("19092", "19093", "9092")}

    def here(text):
        text = re.sub(r"\b1?909[23]\b", lambda port: ports[port[0]], text)
        return text.replace("://:", "://127.0.0.1:").replace("/kafka", "/127.0.0.1")

    settings = {name: here(value) for name, value in kafka["environment"].items() if name != "KAFKA_LOG_DIRS"}
    lines = [f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n" for name, value in settings.items()]
    with local_broker(int(ports["19092"]), "".join(lines)):
        tool(*map(here, kafka["healthcheck"]["test"][1:]))
        for address in (f"127.0.0.1:{ports[port]}" for port in ("19092", "9092")):
            connect = "connect", DATA / "slurm/sacct_steps.psv", "--brokers", address, "--once"
            erelong(*connect, "--state", tmp_path / address, env=ENVIRONMENT | services["connect"]["environment"])
            with pytest.raises(RefusedError):
                Brokers(address, login=Login(mechanism="PLAIN", user="erelong", password="a guess")).check()
    assert "PLAINTEXT" not in re.findall(r"(?:STACK|HOST):(\w+)", settings["KAFKA_LISTENER_SECURITY_PROTOCOL_MAP"])


@pytest.mark.prometheus
def test_prometheus_takes_its_configuration_as_mounted(services, tmp_path):
    (tmp_path / "read-token").write_text(TOKEN)
    for mount in services["prometheus"]["volumes"]:
        if mount["source"].endswith(".yml"):
            text = Path(mount["source"]).read_text().replace("/run/secrets", str(tmp_path))
            (tmp_path / PurePath(mount["target"]).name).write_text(text)
    assert "1 rule files found" in tool("promtool", "check", "config", tmp_path / "prometheus.yml").stdout


def test_the_gpu_goes_to_the_trainer_and_torch_to_the_worker_too():
    services = json.loads(config("compose.gpu.yaml").stdout)["services"]
    trainer = services["trainer"]
    assert trainer["build"]["args"] == services["worker"]["build"]["args"] == {"VARIANT": "gpu"}
    assert [name for name, service in services.items() if "deploy" in service] == ["trainer"]
    assert trainer["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert_starts(trainer["command"], trainer["environment"])
