"""The backtests of one command: one for each cluster, side by side where there are several."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from multiprocessing import resource_tracker
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from connectors.errors import InputError
from connectors.feed.capacity import capacity_events
from connectors.feed.site import SiteOptions, default_cluster_name, site_of_history
from connectors.feed.sorted_history import SortedHistory
from connectors.feed.text_folder import TextFolder
from erelong.backtest.alerts import Alerts
from erelong.backtest.replay import BATCH, replay_decoded
from erelong.backtest.report.page import Run, render
from erelong.backtest.savings import Savings
from erelong.backtest.summary import Summary
from erelong_protocol.codec import encode_lines
from erelong_protocol.records import Event, Forecast
from erelong_protocol.settings import Settings
from predictors.engine.engine import Engine
from streams.checkpoints.warm_start import save_warm_start

_EVENTS_A_STEP = 1000
_shared: list[MutableSequence[int]] = []
"""In a child process: how many events each backtest has applied."""


@dataclass(frozen=True, kw_only=True)
class Backtest:
    """One cluster's, with the files to write. Unless it `is_named`, its saved engine gets the scheduler's own name."""

    history: SortedHistory
    since: float
    settings: Settings
    capacities: dict[str, int]
    texts: TextFolder | None
    files: Sequence[str]
    unreadable: int
    site: SiteOptions
    is_named: bool
    forecasts: Path | None
    report: Path | None
    save: Path | None


class Result(NamedTuple):
    summary: Summary
    jobs_with_texts: int


def run_all(backtests: Sequence[Backtest], on_progress: Callable[[int, int], None]) -> list[Result]:
    """`on_progress` gets a backtest's index, and how many events it has applied."""
    if len(backtests) == 1:
        return [_run(backtests[0], partial(on_progress, 0))]
    context = multiprocessing.get_context("spawn")
    # A terminal that closes signals the whole group. The tracker must outlive that, and it inherits what is ignored.
    on_hangup = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    resource_tracker.ensure_running()
    signal.signal(signal.SIGHUP, on_hangup)
    applied = context.RawArray("q", len(backtests))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ProcessPoolExecutor(min(cores, len(backtests)), context, _prepare, (applied, gc.get_threshold()[0])) as pool:
        try:
            longest_first = sorted(range(len(backtests)), key=lambda index: -backtests[index].history.events)
            futures = {index: pool.submit(_run_in_child, backtests[index], index) for index in longest_first}
            running = set(futures.values())
            while running:
                done, running = wait(running, 0.5, "FIRST_EXCEPTION")
                for future in done:
                    future.result()
                for index, events in enumerate(applied):
                    on_progress(index, events)
        except BaseException as error:
            for child in multiprocessing.active_children():
                child.kill()
            if isinstance(error, BrokenProcessPool):
                raise InputError("a cluster's backtest was killed. If memory is short, give --cluster.") from None
            raise
    return [futures[index].result() for index in range(len(backtests))]


def _prepare(applied: MutableSequence[int], gc_threshold: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its children
    gc.set_threshold(gc_threshold)
    _shared.append(applied)


def _run_in_child(backtest: Backtest, index: int) -> Result:
    def report(events: int) -> None:
        _shared[0][index] = events
        if (parent := multiprocessing.parent_process()) and not parent.is_alive():
            os._exit(1)

    return _run(backtest, report)


def _run(backtest: Backtest, on_progress: Callable[[int], None]) -> Result:
    history, texts = backtest.history, backtest.texts
    engine, events = Engine(history.cluster, backtest.settings), _events(backtest, on_progress)
    savings, alerts = Savings(engine), Alerts(engine)
    observers = (savings.observe, alerts.observe) if backtest.report else ()
    if texts:
        events = texts.attach(events)
    gc.freeze()  # the libraries' objects, which every full collection would go through
    with _writing(backtest.forecasts) if backtest.forecasts else nullcontext() as write:
        scorecard = replay_decoded(engine, events, write, observers, backtest.since)
    if backtest.save:
        scheduler, rules = site_of_history(history.formats, history.origin, backtest.site)
        engine.scheduler, engine.site = str(scheduler), rules or engine.site
        name = history.cluster if backtest.is_named else default_cluster_name(scheduler)
        save_warm_start(backtest.save, engine if name == engine.cluster else engine.renamed(name))
    if backtest.report:
        run = Run(
            cluster=history.cluster,
            files=backtest.files,
            jobs=history.jobs,
            scorecard=scorecard,
            insights=engine.insights(),
            time=savings.time,
            memory=savings.memory,
            alerts=alerts.read(),
            unreadable=backtest.unreadable,
            capacities=backtest.capacities,
        )
        backtest.report.write_text(render(run), encoding="utf-8", errors="replace")
    return Result(scorecard.summary(), texts.matched if texts else 0)


@contextmanager
def _writing(path: Path) -> Iterator[Callable[[Forecast], None]]:
    unwritten: list[Forecast] = []

    def flush() -> None:
        lines = encode_lines(unwritten)
        unwritten.clear()
        file.write(lines)

    def write(forecast: Forecast) -> None:
        unwritten.append(forecast)
        if len(unwritten) == BATCH:
            flush()

    with path.open("wb") as file:
        try:
            yield write
        finally:
            flush()


def _events(backtest: Backtest, on_progress: Callable[[int], None]) -> Iterator[Event]:
    """The history, after the events that state the capacities."""
    for number, event in enumerate(backtest.history):
        if not number:
            stated = capacity_events({}, backtest.capacities, event.cluster, event.time, past=True)
            yield from (replace(one, timeline=event.timeline) for one in stated)
        if number % _EVENTS_A_STEP == 0:
            on_progress(number)
        yield event
    on_progress(backtest.history.events)
