"""When a row's first and last jobs start, and when all have ended, in each run of the scheduler."""

from __future__ import annotations

import numpy as np

from predictors.kernel import kernel
from predictors.scheduler.backfill import KNOTS
from predictors.scheduler.backlog import START, STEP
from predictors.scheduler.layout import Records
from predictors.scheduler.runtimes import draw, hazard_of
from predictors.scheduler.starts import BACKLOG_SPREAD, Starts
from predictors.state.arrays import Floats, Indices

FIRST, LAST, END = range(3)


@kernel
def spans_of(starts: Starts, waiting: Records, running: Records, rows: Indices, now: float) -> Floats:
    """Those three times, by row and run, in seconds from now. A running job's row is given as `~row`."""
    items, _, seconds, backlog = starts
    runs = len(seconds) - 1
    spans = np.zeros((3, len(rows), runs))
    for k, row in enumerate(rows):
        job = running[~row] if row < 0 else waiting[row]
        hazard = hazard_of(job, max(now - job["since"], 0.0)) if row < 0 else 0.0
        for run in range(runs):
            slowest = draw(job, hazard, run, runs, job["unit"] + int(job["since"]), job["count"])
            if row < 0:
                spans[END, k, run] = max(job["since"] + slowest - now, 1.0)
            elif items[row] >= 0:
                knots = seconds[run + 1, items[row]]
                spans[FIRST, k, run], spans[LAST, k, run] = knots[0], knots[KNOTS - 1]
                spans[END, k, run] = max(knots[KNOTS], knots[KNOTS - 1])
            else:
                pace = BACKLOG_SPREAD ** (2.5 * (run + 0.5) / runs - 1.25)
                spans[FIRST, k, run] = pace * backlog[row, START]
                spans[LAST, k, run] = spans[FIRST, k, run] + pace * (job["count"] - 1) * backlog[row, STEP]
                spans[END, k, run] = spans[LAST, k, run] + slowest
    return spans
