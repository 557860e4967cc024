"""The text of each generated file."""

from __future__ import annotations

import json
from pathlib import Path

import yaml

from deploy.monitoring import runbook
from deploy.monitoring.alerts import ALERTS, Alert
from deploy.monitoring.grafana import dashboard_of, rule_of, runbook_dashboard
from deploy.monitoring.panels import DASHBOARDS

DEPLOY = Path(__file__).parent.parent

_NOTICE = "# Written by `python -m deploy.monitoring`, from deploy/monitoring/alerts.py.\n"


def generated() -> dict[Path, str]:
    for_prometheus = {"groups": [{"name": "erelong", "rules": [_prometheus_rule(alert) for alert in ALERTS]}]}
    group = {"orgId": 1, "name": "erelong", "folder": "erelong", "interval": "1m", "rules": list(map(rule_of, ALERTS))}
    boards = [*map(dashboard_of, DASHBOARDS), runbook_dashboard()]
    return {
        DEPLOY.parent / "streams/http/assets/runbook.html": runbook.page(),
        DEPLOY / "prometheus/rules.yml": _yaml(for_prometheus),
        DEPLOY / "grafana/provisioning/alerting/erelong.yml": _yaml({"apiVersion": 1, "groups": [group]}),
    } | {DEPLOY / f"grafana/dashboards/{board['uid']}.json": json.dumps(board, indent=2) + "\n" for board in boards}


def _prometheus_rule(alert: Alert) -> dict[str, object]:
    return {
        "alert": alert.name,
        "expr": alert.guarded(f"({alert.measure}) {alert.comparison} {alert.threshold}"),
        "for": f"{alert.minutes}m",
        "labels": alert.labels,
        "annotations": {"summary": alert.summary, "runbook_url": runbook.prometheus_link(alert.name)},
    }


class _Dumper(yaml.SafeDumper):
    """Writes a query of several lines as a block, where it can be read."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def _yaml(data: object) -> str:
    return _NOTICE + yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=1000)
