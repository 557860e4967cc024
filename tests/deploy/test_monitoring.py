"""The monitoring files, as shipped."""

import json
import re

import pytest
import yaml

from deploy.monitoring.alerts import ALERTS
from deploy.monitoring.files import generated
from tests.deploy.support import DEPLOY, ROOT, tool

CASES = DEPLOY / "prometheus/rules_test.yml"


def test_the_generated_files_are_up_to_date():
    files = generated()
    for path, text in files.items():
        assert path.read_text() == text, "run `python -m deploy.monitoring`"
    assert set((DEPLOY / "grafana/dashboards").iterdir()) <= files.keys()


def test_the_links_between_dashboards_are_not_tucked_into_a_menu():
    for path in (DEPLOY / "grafana/dashboards").iterdir():
        [link] = json.loads(path.read_text())["links"]
        assert "placement" not in link


@pytest.mark.prometheus
def test_the_configurations_are_valid():
    assert "1 rule files found" in tool("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml").stdout
    assert "SUCCESS" in tool("amtool", "check-config", DEPLOY / "alertmanager/alertmanager.yml").stdout


@pytest.mark.prometheus
def test_each_rule_fires_and_stays_quiet_as_its_cases_say():
    assert "SUCCESS" in tool("promtool", "test", "rules", CASES).stdout
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == {alert.name for alert in ALERTS}


def test_each_alert_has_a_runbook_entry():
    entries = re.findall(r"^## (Erelong\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert entries == [alert.name for alert in ALERTS]


def test_each_of_grafanas_rules_links_to_its_entrys_panel():
    [group] = yaml.safe_load((DEPLOY / "grafana/provisioning/alerting/erelong.yml").read_text())["groups"]
    for rule in group["rules"]:
        link = re.fullmatch(r"{{ externalURL }}d/([\w-]+)\?viewPanel=(\d+)", rule["annotations"]["runbook_url"])
        panels = json.loads((DEPLOY / f"grafana/dashboards/{link[1]}.json").read_text())["panels"]
        [panel] = (one for one in panels if one["id"] == int(link[2]))
        assert (panel["title"], panel["options"]["content"][:9]) == (rule["title"], "**Fires**")


def test_the_runbooks_page_links_only_to_its_own_sections():
    page = (ROOT / "streams/http/assets/runbook.html").read_text()
    sections = set(re.findall(r'<section id="(.+)">', page))
    assert {alert.name.lower() for alert in ALERTS} < sections
    assert set(re.findall(r'href="(.+?)"', page)) < {f"#{name}" for name in sections}


def test_grafanas_rules_ask_the_data_source_that_is_provisioned():
    provisioning = DEPLOY / "grafana/provisioning"
    [source] = yaml.safe_load((provisioning / "datasources/prometheus.yml").read_text())["datasources"]
    [group] = yaml.safe_load((provisioning / "alerting/erelong.yml").read_text())["groups"]
    assert {rule["data"][0]["datasourceUid"] for rule in group["rules"]} == {source["uid"]}
    assert all(len(rule["uid"]) <= 40 for rule in group["rules"])
