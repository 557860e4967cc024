"""Charts and alerts in Grafana's terms, built with its SDK."""

from __future__ import annotations

import json
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import alerting, dashboard, expr, prometheus, text, timeseries
from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import alerting as alerting_models
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.common import DataSourceRef, GraphThresholdsStyleMode

from deploy.monitoring import runbook
from deploy.monitoring.alerts import Alert
from deploy.monitoring.panels import Chart, Dashboard

DATA_SOURCE = "erelong-prometheus"
"""The `uid` in deploy/grafana/provisioning/datasources/."""

_EXPRESSIONS = "__expr__"
_CHOSEN_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")


def dashboard_of(board: Dashboard) -> dict[str, Any]:
    built = (
        _blank(board.uid, board.title)
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("data source").type("prometheus"))
    )
    for label, (series, default) in board.variables.items():
        variable = dashboard.QueryVariable(label).datasource(_CHOSEN_SOURCE).query(f"label_values({series}, {label})")
        if default:
            variable.current(models.VariableOption(text=default, value=default))
        built.with_variable(variable.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED))
    for number, chart in enumerate(board.charts, 1):
        built.with_panel(_panel(chart).id(number))
    return _finished(built)


def runbook_dashboard() -> dict[str, Any]:
    built = _blank(runbook.DASHBOARD_UID, "erelong: runbook")
    for number, (title, markdown) in enumerate(runbook.entries().items(), 1):
        built.with_panel(text.Panel().id(number).title(title).content(markdown).span(12).height(12))
    return _finished(built)


def _blank(uid: str, title: str) -> dashboard.Dashboard:
    siblings = dashboard.DashboardLink("erelong").type(models.DashboardLinkType.DASHBOARDS).tags(["erelong"])
    return dashboard.Dashboard(title).uid(uid).tags(["erelong"]).link(siblings.include_vars(True).keep_time(True))


def _finished(built: dashboard.Dashboard) -> dict[str, Any]:
    plain = _plain(built.build())
    # The SDK puts every link in the controls menu, where some Grafana 12 releases don't draw links to dashboards.
    del plain["links"][0]["placement"]
    return plain


def _panel(chart: Chart) -> timeseries.Panel:
    panel = (
        timeseries.Panel()
        .title(chart.title)
        .description(chart.description)
        .datasource(_CHOSEN_SOURCE)
        .unit(chart.unit)
        .axis_soft_min(0)
        .legend(options.VizLegendOptions().show_legend(True))
        .span(12)
        .height(8)
    )
    for letter, (legend, query) in zip(ascii_uppercase, chart.queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend).range())
    if chart.line is not None:
        steps = [models.Threshold(color="transparent"), models.Threshold(value=chart.line, color="red")]
        panel.thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        panel.thresholds_style(options.GraphThresholdsStyleConfig().mode(GraphThresholdsStyleMode.DASHED))
        panel.axis_soft_max(chart.line)
    return panel


def rule_of(alert: Alert) -> dict[str, Any]:
    """A rule for a provisioning file. Too small a sample gives no data, which raises no alert."""
    measure = prometheus.Dataquery().ref_id("A").expr(alert.guarded(f"({alert.measure})")).instant()
    beyond = expr.ExprTypeThresholdConditionsEvaluator().type("gt" if alert.comparison == ">" else "lt")
    condition = expr.ExprTypeThresholdConditions().evaluator(beyond.params([alert.threshold]))
    threshold = expr.TypeThreshold().ref_id("B").expression("A").conditions([condition])
    span = alerting_models.RelativeTimeRange(from_val=600, to=0)
    rule = (
        alerting.Rule(alert.name)
        .uid(alert.name)
        .with_query(alerting.Query("A").datasource_uid(DATA_SOURCE).relative_time_range(span).model(measure))
        .with_query(alerting.Query("B").datasource_uid(_EXPRESSIONS).model(threshold))
        .condition("B")
        .for_val(f"{alert.minutes}m")
        .no_data_state("OK")
        .exec_err_state("Error")
        .annotations({"summary": alert.summary, "runbook_url": runbook.grafana_link(alert.name)})
        .labels(alert.labels)
    )
    # The SDK builds rules for the HTTP API. In a file, these three belong to the group.
    return {key: value for key, value in _plain(rule.build()).items() if key not in ("folderUID", "orgID", "ruleGroup")}


def _plain(model: object) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(JSONEncoder().encode(model))
    return plain
