"""The demo: a simulated cluster writes a `sacct` log, and the service behind `erelong serve` follows it."""

from __future__ import annotations

import asyncio
import json
import logging
import tempfile
import threading
from functools import partial
from pathlib import Path

from rich.console import Console

from connectors.feed.live import Feed
from connectors.parsing.options import ReadOptions
from erelong.backtest.scorecard import Scorecard
from erelong.formatting import duration, local_datetime
from erelong.owner import progress_text, words
from erelong.simulation import gpus
from erelong.simulation.facts import DemoFacts
from erelong.simulation.playback import STEP_SECONDS, Playback
from erelong.simulation.workload import CHANGE, CPUS, Workload
from erelong_protocol.plans import Progress
from erelong_protocol.records import Forecast, Outcome, Quantiles
from erelong_protocol.settings import Settings
from erelong_protocol.trends import Trends
from streams.config import Config
from streams.host.clusters import Clusters, Output
from streams.http.access import Access
from streams.standalone.service import Service

log = logging.getLogger(__name__)

_SAMPLES = 10
_POLL_SECONDS = 0.02
_WATCHED = "runtime_seconds"
_CAUSES = ("gpus", "throttle", "dependency", "reservation")
"""Each is shown the first time that a job waits for it."""


class Demo:
    """Plays a workload, sped up until it reaches the present, and prints the service's results."""

    def __init__(self, workload: Workload, pace: float, console: Console) -> None:
        self._workload = workload
        self._pace = pace
        self._console = console
        self._scorecard = Scorecard()
        self._changed = self._finished = False
        self._drifts: set[float] = set()
        self._unseen_causes = set(_CAUSES)

    async def run(self, access: Access, settings: Settings, stop: threading.Event, *, stay: bool) -> None:
        """Play up to the present, or until `stop` is set. With `stay`, the cluster then goes on in real time."""
        with tempfile.TemporaryDirectory(prefix="erelong-demo-") as folder:
            path = Path(folder, "sacct.log")
            playback = Playback(self._workload, path, self._pace)
            self._workload = playback.workload
            options = ReadOptions(cluster=self._workload.jobs[0].cluster, timezone="UTC")
            service = Service(
                Config(state=Path(folder, "state"), access=access, settings=settings),
                partial(Feed, [path], options, partial(log.warning, "%s"), facts=DemoFacts(playback)),
                on_output=self._on_output,
            )
            serving = asyncio.create_task(service.run(stop))
            playing = asyncio.create_task(self._play(service, playback, stay))
            try:
                await asyncio.wait([serving, playing], return_when=asyncio.FIRST_COMPLETED)
                # A service that is stopping refuses the playback's questions, which is no fault.
                if playing.done() and (error := playing.exception()) and not stop.is_set():
                    raise error
            finally:
                playing.cancel()
                stop.set()
                await serving

    async def _play(self, service: Service, playback: Playback, stay: bool) -> None:
        while service.url is None:
            await asyncio.sleep(_POLL_SECONDS)
        self._print_introduction(service)
        while not await service.ready():
            await asyncio.sleep(_POLL_SECONDS)
        while not playback.caught_up:
            playback.step()
            await asyncio.sleep(STEP_SECONDS)
            # On a slow machine the cluster slows down too, so that the printed lines stay in order.
            self._report_drift(await self._wait_until(service, playback.clock))
            if self._unseen_causes:
                self._report_causes(await service.engines.call(_gpu_work))
        self._print_gpu_work(await service.engines.call(_gpu_work))
        self._print_score(service, stay)
        while stay:
            playback.step()
            await asyncio.sleep(STEP_SECONDS)

    async def _wait_until(self, service: Service, time: float) -> Trends:
        """The engine's trends, once it has got as far as `time`."""
        while not (trends := await service.engines.call(_trends)) or trends.now < time:
            await asyncio.sleep(_POLL_SECONDS)
        return trends

    def _print_introduction(self, service: Service) -> None:
        jobs = self._workload.jobs
        self._console.print("All data in this demo is simulated.", style="bold")
        self._console.print(f"Watch it at {service.url}/", style="bold", soft_wrap=True)
        self._console.print(
            f"{len({job.user for job in jobs})} users send {len(jobs):,} jobs to {CPUS} CPUs under EASY backfill, and "
            f"to {gpus.NODES * gpus.GPUS_PER_NODE} GPUs with arrays, dependencies and maintenance. The cluster writes "
            "a Slurm sacct log, sped up until it reaches the present. erelong follows it, and starts out untrained."
        )
        self._console.print("\nSome jobs as they end, beside the forecast made when they were submitted:\n")

    def _on_output(self, outputs: list[Output]) -> None:
        for output in () if self._finished else outputs:
            if isinstance(output, Forecast):
                self._report_change(output.issued_at)
            elif isinstance(output, Outcome):
                if self._scorecard.outcomes % max(1, len(self._workload.jobs) // _SAMPLES) == 0:
                    self._print_outcome(output)
                self._scorecard.add(output)

    def _print_outcome(self, outcome: Outcome) -> None:
        job = outcome.job
        limit = duration(job.time_limit_seconds or 0)
        self._print_at(job.end_time or 0, f"{job.user}'s {job.name}: CPUs {job.cpus}, limit {limit}, {job.state}")
        for verb, target in (("waited", "wait_seconds"), ("ran", "runtime_seconds")):
            if score := outcome.errors.get(target):
                line = f"{'':15}{verb:<7}{duration(score.actual):>11}  forecast {_range(score.forecast)}"
                self._console.print(line, style="dim")

    def _report_change(self, now: float) -> None:
        if not self._changed and now > self._workload.change_time:
            self._changed = True
            for change in (CHANGE, gpus.CHANGE):
                self._print_at(self._workload.change_time, f"CHANGE: {change}. erelong is not told.", "bold yellow")

    def _report_drift(self, trends: Trends) -> None:
        for drift in trends.drifts:
            if drift.target == _WATCHED and drift.kind == "outcome" and drift.time not in self._drifts:
                self._drifts.add(drift.time)
                heading, style = ("DRIFT", "bold red") if drift.alerts else ("NEWS", "magenta")
                self._print_at(drift.time, f"{heading}: {drift.text}.", style)

    def _report_causes(self, work: Progress) -> None:
        for step in work.steps:
            if step.cause and step.cause.kind in self._unseen_causes and step.start_seconds:
                self._unseen_causes.remove(step.cause.kind)
                why = words.cause(step.cause, work.issued_at)
                start = f"It should start in about {duration(step.start_seconds.p50)}."
                self._print_at(work.issued_at, f"WAITING: {step.name}: {why}. {start}", "cyan")

    def _print_gpu_work(self, work: Progress) -> None:
        self._console.print("\nThe GPU partition now, as `erelong eta` shows such work:", style="bold")
        for line in (progress_text.summary("In all", work, work.issued_at), *progress_text.tree(work, work.issued_at)):
            self._console.print(line, soft_wrap=True)

    def _print_at(self, time: float, text: str, style: str | None = None) -> None:
        self._console.print(f"{local_datetime(time):%b %d %H:%M}   {text}", style=style)

    def _print_score(self, service: Service, stay: bool) -> None:
        self._finished = True
        self._console.print("\nThe score, on simulated data:", style="bold")
        self._console.print(self._scorecard.table())
        if stay:
            job = next(job for job in reversed(self._workload.jobs) if not job.gpus)
            what_if = json.dumps({"user": job.user, "name": job.name, "cpus": job.cpus})
            self._console.print(
                f"\nStill serving, now in real time, until Ctrl-C. Open {service.url}/ or try:\n"
                f"  curl {service.url}/v1/forecast -d '{what_if}'",
                soft_wrap=True,
            )
        else:
            self._console.print("\nTo keep the page up: erelong demo --stay, or make demo STAY=1")
            self._console.print("Next, try your own cluster's history: erelong backtest --help")


def _trends(clusters: Clusters) -> Trends | None:
    return next((engine.trends() for engine in clusters.served().values()), None)


def _gpu_work(clusters: Clusters) -> Progress:
    return next(iter(clusters.served().values())).progress(partition=gpus.PARTITION)


def _range(quantiles: Quantiles) -> str:
    return f"{duration(quantiles.p50):>11}  (p10 {duration(quantiles.p10)}, p90 {duration(quantiles.p90)})"
