"""A backtest as one self-contained web page.

`opening` and `verdict` put the figures into words, `plots` bins them into the shapes of `charts`, and the templates
draw those.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import islice

from erelong.backtest.metrics import LEVELS, MIN_JOBS, SITE_BASELINES, Figures, Sheet
from erelong.backtest.report import labels, opening, plots, verdict
from erelong.backtest.report.charts import Chart
from erelong.backtest.report.groups import Groups, breakdown
from erelong.backtest.report.templating import templates
from erelong.backtest.savings import Saving
from erelong.backtest.scorecard import Scorecard
from erelong.backtest.summary import title
from erelong_protocol.status import Insights
from erelong_protocol.trends import Drift

MAX_ALERTS, MAX_FEATURES = 50, 10
MIN_IMPORTANCE = 0.0005
"""A smaller rise in graph attention's log loss would be shown as zero."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """A finished backtest, and what it was given."""

    cluster: str
    files: Sequence[str]
    jobs: int
    scorecard: Scorecard
    insights: Insights
    time: Saving = field(default_factory=Saving)
    memory: Saving = field(default_factory=Saving)
    alerts: Sequence[Drift] = ()
    unreadable: int = 0
    capacities: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Section:
    """All that the page shows of one target. A chart is `None` where there are too few jobs for it."""

    sheet: Sheet
    later_half: Sheet
    figures: dict[str, Figures]
    finding: verdict.Finding
    charts: dict[str, Chart | None]
    drifts: int
    features: list[tuple[str, float]]
    groups: dict[str, Groups]


def render(run: Run) -> str:
    environment = templates("erelong.backtest.report")
    environment.globals.update(labels=labels, predictor_title=title, bands=plots.BANDS, few=MIN_JOBS)
    environment.globals.update(levels=LEVELS, site_baselines=SITE_BASELINES)
    environment.globals.update(max_alerts=MAX_ALERTS, max_missed=verdict.MAX_MISSED)
    sheets = run.scorecard.sheets()
    return environment.get_template("page.html").render(
        run=run,
        sections={name: _section(run, sheet) for name, sheet in sheets.items()},
        opening=opening.sentences(sheets, run.time, run.memory),
        submitted=sorted(sheet.submitted[end] for sheet in sheets.values() for end in (0, -1)),
        classes=run.scorecard.wait_classes(),
        attention=[pair for pair in run.insights.attention_importance.items() if pair[1] >= MIN_IMPORTANCE],
        version=version("erelong"),
    )


def _section(run: Run, sheet: Sheet) -> Section:
    name = sheet.target.name
    drifts = [drift.time for drift in run.alerts if drift.target == name]
    return Section(
        sheet=sheet,
        later_half=sheet.later_half(),
        figures={predictor: sheet.figures(predictor) for predictor in sheet.predictions},
        finding=verdict.judge(sheet),
        charts={
            "errors": plots.error_over_time(sheet, drifts),
            "scatter": plots.forecast_against_actual(sheet),
            "densities": plots.densities(sheet),
            "bands": plots.error_bands(sheet),
            "coverage": plots.coverage_over_time(sheet),
        },
        drifts=len(drifts),
        features=list(islice(run.insights.importance.get(name, {}).items(), MAX_FEATURES)),
        groups=breakdown(sheet, list(run.scorecard.partitions)),
    )
