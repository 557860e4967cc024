"""How often a log would have raised each alert about the forecasts' quality, had it been followed live.

With no log: how soon the demo's change of behaviour is found, or with --clocks, how often.
"""

from __future__ import annotations

import argparse
import math
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

import erelong
from deploy.monitoring.alerts import MAX_LOSS, MIN_COVERAGE, MIN_LIVE_SAMPLES
from erelong.simulation import sacct
from erelong.simulation.playback import present_of, shifted, with_gpus
from erelong.simulation.workload import Workload, simulate
from erelong_protocol.records import Event
from erelong_protocol.settings import BASE_MEMBERS, Settings
from erelong_protocol.trends import Drift, Trends
from predictors.engine.engine import Engine

MONTH_SECONDS = 30.44 * 86400
WEEK_SECONDS = 7 * 86400
LOOK_SECONDS = 3600
DEMO_JOBS, DEMO_SEEDS = 5000, 6
PAGES, NOTICES = ("outcome drift", "coverage lost", "losing to the baseline"), ("error drift", "forecast drift")

_READING = erelong.ReadOptions(cluster="trace", timezone="UTC")


def firing(trends: Trends) -> set[tuple[str, str, str | None]]:
    """The alerts that the shipped rules would have on, each with its target and partition."""
    alerts = {(f"{shift.kind} drift", shift.target, shift.partition) for shift in trends.shifts if shift.drifting}
    for target, quality in trends.quality.items():
        if quality.samples >= MIN_LIVE_SAMPLES:
            if quality.p90_coverage < MIN_COVERAGE:
                alerts.add(("coverage lost", target, None))
            if quality.log_error - quality.baseline_log_error > MAX_LOSS:
                alerts.add(("losing to the baseline", target, None))
    return alerts


class AlertCount:
    """Counts the alerts of an engine that is looked at every hour."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._raised: Counter[tuple[str, str]] = Counter()
        self._on: set[tuple[str, str, str | None]] = set()
        self._drifts: dict[tuple[float, str], Drift] = {}
        self._began = self._looked = 0.0

    def look(self) -> None:
        if self._engine.now - self._looked >= LOOK_SECONDS:
            trends = self._engine.trends()
            before, self._on = self._on, firing(trends)
            self._raised.update((alert, target) for alert, target, _ in self._on - before)
            self._drifts |= {(drift.time, drift.target): drift for drift in trends.drifts if drift.kind == "outcome"}
            self._began, self._looked = self._began or trends.now, trends.now

    def report(self, name: str) -> None:
        months = max(self._looked - self._began, LOOK_SECONDS) / MONTH_SECONDS
        pages = sum(count for (alert, _), count in self._raised.items() if alert in PAGES)
        print(f"{name}, {months:.1f} months: {pages / months:.2f} pages a month")
        for alert in (*PAGES, *NOTICES):
            counts = {target: count for (kind, target), count in sorted(self._raised.items()) if kind == alert}
            targets = ", ".join(f"{target} {count}" for target, count in counts.items())
            print(f"  {alert:<23}{sum(counts.values()) / months:5.2f} a month  {targets}")
        print(f"  {'news':<23}{sum(not drift.alerts for drift in self._drifts.values()) / months:5.2f} a month")


def report(trace: Path) -> None:
    engine = _engine()
    count = AlertCount(engine)
    for event in _as_live(trace):
        engine.apply(event)
        count.look()
    count.report(trace.name)


def report_demo(seed: int) -> None:
    workload = with_gpus(simulate(DEMO_JOBS, seed), seed)
    print(f"Seed {seed}, drifts in days from the change:")
    for drift in _drifts(workload):
        print(f"  {(drift.time - workload.change_time) / 86400:+5.1f}  {drift.text}")


def report_clocks(count: int) -> None:
    """What the demo has found on reaching the present, if it is started at so many times spread over a week."""
    workload = with_gpus(simulate(DEMO_JOBS), 0)
    found: Counter[str] = Counter()
    for number in range(count):
        later = shifted(workload, number * WEEK_SECONDS // count)
        found.update(
            {
                f"{one.target} of {one.partition or 'the cluster'}"
                for one in _drifts(later, present_of(later))
                if one.alerts
            }
        )
    for drift, runs in sorted(found.items()):
        print(f"An alert for the {drift}: found in {runs} of {count} runs")


def _drifts(workload: Workload, until: float = math.inf) -> list[Drift]:
    engine = _engine()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sacct.log")
        path.write_text(sacct.history(workload.jobs))
        erelong.replay(engine, (event for event in _as_live(path) if event.time <= until))
    return engine.trends().drifts


def _engine() -> Engine:
    return Engine(_READING.cluster, Settings(members=BASE_MEMBERS))


def _as_live(path: Path) -> Iterator[Event]:
    return (replace(event, retrospective=False) for event in erelong.read_events([path], _READING, lambda _: None))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drift", description=__doc__)
    parser.add_argument("trace", type=Path, nargs="?")
    parser.add_argument("--clocks", type=int, metavar="N", help="replay the demo as if begun at N times of the week")
    args = parser.parse_args()
    if args.clocks is not None:
        if args.trace or args.clocks < 1:
            parser.error("--clocks needs a number of at least 1, and takes no log")
        report_clocks(args.clocks)
        return
    if args.trace is None:
        for seed in range(DEMO_SEEDS):
            report_demo(seed)
        return
    report(args.trace)


if __name__ == "__main__":
    main()
