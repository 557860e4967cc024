"""The demo: a simulated cluster writes a `sacct` log, and the service behind `erelong serve` follows it."""

from __future__ import annotations

import asyncio
import json
import logging
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from rich.console import Console

from connectors.feed import Feed
from connectors.options import ReadOptions
from erelong.scorecard import Scorecard
from erelong.simulation import sacct
from erelong.simulation.workload import CHANGE, CPUS, Workload
from predictors.records import Forecast, Outcome, Quantiles, Status, TargetStatus
from predictors.settings import Settings
from streams.access import Access
from streams.clusters import Clusters, Output
from streams.config import Config
from streams.embedded import Service

log = logging.getLogger(__name__)

_ROWS_A_STEP = 150
_STEP_SECONDS = 0.15
_SAMPLES = 10
_POLL_SECONDS = 0.02
_WATCHED = "runtime_seconds"


class Demo:
    """Plays a workload at speed, and tells what the service makes of it."""

    def __init__(self, workload: Workload, console: Console) -> None:
        self._jobs = workload.jobs
        self._change_time = workload.change_time
        self._cluster = workload.jobs[0].cluster
        self._start = workload.jobs[0].submit_time or 0
        self._console = console
        self._scorecard = Scorecard()
        self._changed = False
        self._drifts = 0

    async def run(self, access: Access, settings: Settings, stop: threading.Event, *, stay: bool) -> None:
        """Play to the end, or until `stop` is set."""
        with tempfile.TemporaryDirectory(prefix="erelong-demo-") as folder:
            path = Path(folder, "sacct.log")
            path.write_text(sacct.HEADER)
            options = ReadOptions(cluster=self._cluster, timezone="UTC")
            service = Service(
                Config(state=Path(folder, "state"), access=access, settings=settings),
                partial(Feed, [path], options, partial(log.warning, "%s")),
                on_output=self._watch,
            )
            serving = asyncio.create_task(service.run(stop))
            playing = asyncio.create_task(self._play(service, path))
            try:
                await asyncio.wait([serving, playing], return_when=asyncio.FIRST_COMPLETED)
                if playing.done():
                    playing.result()
                    self._close(service, stay)
                    if stay:
                        await serving
            finally:
                playing.cancel()
                stop.set()
                await serving

    async def _play(self, service: Service, path: Path) -> None:
        while not await service.ready():
            await asyncio.sleep(_POLL_SECONDS)
        self._introduce(service)
        rows = sacct.changes(self._jobs)
        for first in range(0, len(rows), _ROWS_A_STEP):
            step = rows[first : first + _ROWS_A_STEP]
            with path.open("a") as file:
                file.writelines(row.text for row in step)
            await asyncio.sleep(_STEP_SECONDS)
            # On a slow machine the cluster slows down too, so that the story stays in order.
            status = await self._reach(service, step[0].time)
            self._report_drift(status.targets[_WATCHED])
        await self._reach(service, rows[-1].time)
        # Other jobs may end in that same last second. The limit is so that the demo ends even if one was skipped.
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                while self._scorecard.outcomes < len(self._jobs):
                    await asyncio.sleep(_POLL_SECONDS)

    async def _reach(self, service: Service, time: float) -> Status:
        """The engine's status, once it has got as far as `time`."""
        while not (statuses := await service.engines.call(Clusters.statuses)) or statuses[0].now < time:
            await asyncio.sleep(_POLL_SECONDS)
        return statuses[0]

    def _introduce(self, service: Service) -> None:
        users = len({job.user for job in self._jobs})
        self._console.print("All data in this demo is simulated.", style="bold")
        self._console.print(
            f"{users} users send {len(self._jobs):,} jobs to {CPUS} CPUs under EASY backfill. The cluster writes a "
            f"Slurm sacct log, which erelong follows live. It starts out knowing nothing."
        )
        self._console.print(f"Accuracy and drift, as they change: {service.url}/metrics")
        self._console.print("\nSome jobs as they end, beside the forecast made when they were submitted:\n")

    def _watch(self, outputs: list[Output]) -> None:
        for output in outputs:
            if isinstance(output, Forecast):
                self._report_change(output.issued_at)
            elif isinstance(output, Outcome):
                if self._scorecard.outcomes % max(1, len(self._jobs) // _SAMPLES) == 0:
                    self._show(output)
                self._scorecard.add(output)

    def _show(self, outcome: Outcome) -> None:
        job = outcome.job
        limit = _duration(job.time_limit_seconds or 0)
        self._tell(job.end_time or 0, f"{job.user}'s {job.name}: CPUs {job.cpus}, limit {limit}, {job.state}")
        for verb, target in (("waited", "wait_seconds"), ("ran", "runtime_seconds")):
            if score := outcome.errors.get(target):
                line = f"{'':15}{verb:<7}{_duration(score.actual):>7}   forecast {_range(score.forecast)}"
                self._console.print(line, style="dim")

    def _report_change(self, now: float) -> None:
        if not self._changed and now > self._change_time:
            self._changed = True
            self._tell(self._change_time, f"CHANGE: {CHANGE}. Nobody tells erelong.", "bold yellow")

    def _report_drift(self, target: TargetStatus) -> None:
        if target.drifts > self._drifts:
            self._drifts = target.drifts
            self._tell(target.last_drift_at or 0, "DRIFT: erelong reports that its runtime error rose.", "bold red")

    def _tell(self, time: float, text: str, style: str | None = None) -> None:
        day, seconds = divmod(int(time) - int(self._start) // 86400 * 86400, 86400)
        stamp = f"day {day + 1:<2} {seconds // 3600:02}:{seconds // 60 % 60:02}"
        self._console.print(f"{stamp}   {text}", style=style)

    def _close(self, service: Service, stay: bool) -> None:
        self._console.print("\nThe score, on simulated data:", style="bold")
        self._console.print(self._scorecard.table())
        if stay:
            job = self._jobs[-1]
            what_if = json.dumps({"user": job.user, "name": job.name, "cpus": job.cpus})
            self._console.print(
                "\nStill serving, until Ctrl-C. Try:\n"
                f"  curl {service.url}/v1/clusters/{job.cluster}/jobs/{job.job_id}\n"
                f"  curl {service.url}/v1/forecast -d '{what_if}'",
                soft_wrap=True,
            )
        else:
            self._console.print("\nNext, try your own cluster's history: erelong backtest --help")


def _range(quantiles: Quantiles) -> str:
    return f"{_duration(quantiles.p50):>7}  (p10 {_duration(quantiles.p10)}, p90 {_duration(quantiles.p90)})"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
