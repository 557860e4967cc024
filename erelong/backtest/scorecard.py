"""The scorecard: it collects a replay's outcomes, and arranges them for `metrics`."""

from __future__ import annotations

from array import array
from collections import defaultdict

import numpy as np
from msgspec.structs import astuple
from rich.console import RenderableType

from erelong.backtest.metrics import CLASSES, LEVELS, Column, Indices, Sheet, WaitClasses
from erelong.backtest.recent import RecentOutcomes
from erelong.backtest.summary import Summary, display_order, summarise, tables
from erelong_protocol.records import Job, Outcome, Score
from predictors.targets import MEMORY, RESPONSE, RUNTIME, TARGETS, WAIT, WAIT_CLASS_EDGES, Target

MAX_JOBS = 350_000
"""Beyond this many, only every second job is kept, then every fourth, and so on."""
_JOB_WIDTH = 7


class Scorecard:
    """Collects outcomes, and scores erelong beside its members and the baselines.

    `partitions` gives the number that stands for each partition in a sheet. Values are kept in flat arrays, since a
    trace has many jobs. The figures are from one scored job in every `step`.
    """

    def __init__(self) -> None:
        self.outcomes = self._scored = 0
        self.step = 1
        self._recent = RecentOutcomes()
        self._offset = self._latest = 0.0
        self.partitions: dict[str, int] = {}
        self._users: dict[str | None, int] = {}
        self._jobs = array("d")  # for each job that ran: its submit time, number, partition, user, and shape
        self._scores = {name: _Scores() for name in TARGETS}
        self._classes = array("d")  # for each scored wait: its job's row, the wait, last-2, and the probabilities

    def begin_run(self) -> None:
        """Note that a simulator's time begins again. The jobs that follow count as later than all so far."""
        self._offset = self._latest

    def add(self, outcome: Outcome, planned_wait: float | None = None) -> None:
        """`planned_wait` is the job's `Engine.wait_by_limits`, which stands in for the scheduler's estimate."""
        self.outcomes += 1
        if not outcome.errors:
            return
        if len(self._jobs) == _JOB_WIDTH * MAX_JOBS:
            self._halve()
        job, row, is_kept = outcome.job, len(self._jobs) // _JOB_WIDTH, self._scored % self.step == 0
        partition = self.partitions.setdefault(job.partition or job.qos or "", len(self.partitions))
        user = self._users.setdefault(job.user, len(self._users))
        self._scored, submitted = self._scored + 1, self._offset + _submitted(job)
        if is_kept:
            number = float(job.job_id) if job.job_id.isdecimal() else 0
            shape = job.cpus or 0, job.gpus or 0, job.array_id is not None
            self._jobs.fromlist([submitted, number, partition, user, *shape])
        for name, score in outcome.errors.items():
            known_at = self._offset + ((job.start_time if name == WAIT.name else job.end_time) or 0)
            self._latest = max(self._latest, known_at + 1)
            self._recent.add(name, known_at, submitted, user, score.actual)
            if not is_kept:
                continue
            self._scores[name].add(row, _cap(name, job), score, _site_baselines(name, job, planned_wait))
            if name == WAIT.name and outcome.wait_class_probabilities:
                last2 = score.baselines.get("last2", score.forecast.p50)
                self._classes.fromlist([row, score.actual, last2, *outcome.wait_class_probabilities])

    def sheets(self) -> dict[str, Sheet]:
        """A sheet for each target that has scored jobs."""
        jobs, ranks = np.array(self._jobs).reshape(-1, _JOB_WIDTH), self._submission_ranks()
        sheets = {name: scores.sheet(TARGETS[name], jobs, ranks, self._recent) for name, scores in self._scores.items()}
        return {name: sheet for name, sheet in sheets.items() if sheet}

    def wait_classes(self) -> WaitClasses | None:
        """The wait classes of all jobs that had a forecast of their wait, in order of submission."""
        if not self._classes:
            return None
        rows = np.array(self._classes).reshape(-1, 3 + CLASSES)
        rows = rows[np.argsort(self._submission_ranks()[rows[:, 0].astype(int)])]
        actual, last2 = np.digitize(rows[:, 1:3].T, WAIT_CLASS_EDGES)
        return WaitClasses(actual, last2, rows[:, 3:])

    def summary(self) -> Summary:
        """The figures that `erelong backtest --json` prints."""
        return summarise(self.sheets(), self.wait_classes(), self.step)

    def table(self) -> RenderableType:
        """The same figures, for a Rich console."""
        return tables(self.summary())

    def _halve(self) -> None:
        self.step *= 2
        self._jobs = array("d", np.array(self._jobs).reshape(-1, _JOB_WIDTH)[::2].tobytes())
        self._classes = _of_even_jobs(self._classes, 3 + CLASSES)
        for scores in self._scores.values():
            scores.halve()

    def _submission_ranks(self) -> Indices:
        """Each job's place in order of submission. Outcomes come in order of ending, so job numbers break ties."""
        submitted, numbers = np.array(self._jobs).reshape(-1, _JOB_WIDTH).T[:2]
        return np.argsort(np.lexsort((numbers, submitted)))


class _Scores:
    """One target's scores, in the order in which they were added."""

    _WIDTH = 3 + len(LEVELS)

    def __init__(self) -> None:
        self._rows = array("d")
        self._predictions: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))  # pairs of job and value

    def add(self, job_row: int, cap: float, score: Score, baselines: dict[str, float]) -> None:
        self._rows.fromlist([job_row, cap, score.actual, *astuple(score.forecast)])
        for name, value in (score.members | score.baselines | baselines).items():
            self._predictions[name].fromlist([job_row, value])

    def halve(self) -> None:
        self._rows = _of_even_jobs(self._rows, self._WIDTH)
        for name, pairs in self._predictions.items():
            self._predictions[name] = _of_even_jobs(pairs, 2)

    def sheet(self, target: Target, jobs: Column, ranks: Indices, outcomes: RecentOutcomes) -> Sheet | None:
        if "last2" not in self._predictions:
            return None
        rows = np.array(self._rows).reshape(-1, self._WIDTH)
        rows = rows[np.argsort(ranks[rows[:, 0].astype(int)])]
        job_rows, (cap, actual), quantiles = rows[:, 0].astype(int), rows[:, 1:3].T, rows[:, 3:]
        submitted, _, partition, user, cpus, gpus, in_array = jobs[job_rows].T
        predictions = {"erelong": quantiles[:, 1]}
        for name in sorted(self._predictions, key=display_order):
            places, values = np.array(self._predictions[name]).reshape(-1, 2).T
            column = np.full(len(jobs), np.nan)
            column[places.astype(int)] = values
            predictions[name] = column[job_rows]
        recent = np.minimum(outcomes.quantiles(target.name, user, submitted), cap[:, None])
        later = ranks[job_rows] >= len(ranks) // 2
        sheet = Sheet(target, submitted, later, partition, cpus, gpus, in_array, actual, quantiles, recent, predictions)
        # Before anything has finished there is no baseline to compare with.
        return sheet.part(~np.isnan(predictions["last2"]))


def _submitted(job: Job) -> float:
    return (job.end_time or 0) if job.submit_time is None else job.submit_time


def _site_baselines(target: str, job: Job, planned_wait: float | None) -> dict[str, float]:
    """What a site would go by without erelong, where the engine does not score that itself."""
    if target == MEMORY.name and job.memory_requested_bytes:
        return {"limit": job.memory_requested_bytes}
    if target == WAIT.name and planned_wait is not None:
        return {"scheduler": planned_wait}
    if target == RESPONSE.name and planned_wait is not None and job.time_limit_seconds:
        return {"scheduler": planned_wait + job.time_limit_seconds}
    return {}


def _cap(target: str, job: Job) -> float:
    """What a baseline's forecast can't exceed."""
    return (target == RUNTIME.name and job.time_limit_seconds) or np.inf


def _of_even_jobs(values: array[float], width: int) -> array[float]:
    """Of rows that begin with a job's number, those of every second job, numbered anew."""
    rows = np.array(values).reshape(-1, width)
    rows = rows[rows[:, 0] % 2 == 0]
    rows[:, 0] /= 2
    return array("d", rows.tobytes())
