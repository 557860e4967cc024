"""A waiting job's features that come from the model of the scheduler."""

from __future__ import annotations

import math

from predictors.kernel import kernel
from predictors.scheduler.groups import Group
from predictors.scheduler.layout import TIMES, Records
from predictors.scheduler.problem import earliest_start
from predictors.scheduler.standing import NAMES as STANDING_NAMES
from predictors.scheduler.standing import describe_standing
from predictors.scheduler.starts import Starts, forecast_starts, summarise
from predictors.scheduler.workload import Workload
from predictors.state.arrays import Floats
from predictors.targets import WAIT

SIMULATED = tuple(
    f"backfill.{name}" for name in ("cause", "start_early", "start_expected", "start_late", "start_limits")
)
"""An index in `starts.CAUSES`, and then the simulated start, which for an open job counts from `EARLIEST`."""
EARLIEST = "standing.earliest"
"""How long the job's begin time and other people's reservations keep it from starting."""
NAMES = (*SIMULATED, EARLIEST, *STANDING_NAMES)

RUNS = 7
"""How many times the scheduler is run over sampled runtimes. It must be a prime."""
NEVER = math.log(TIMES[-1] + WAIT.floor)
"""Stands for a start that the simulation did not reach."""

_FLOOR, _EARLIEST = float(WAIT.floor), len(SIMULATED)


class Simulator:
    """Answers for the open jobs come from one simulation, for as long as nothing changes."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._memo: tuple[tuple[int, float], Starts] | None = None

    def describe_newcomer(self, group: Group, ahead: int, now: float, sizes: tuple[float, float], out: Floats) -> None:
        """Write the features in `NAMES` for a job that would enter as `group`. `sizes` is as in `standing`."""
        workload, nodes = self._workload, self._workload.inventory.nodes
        waiting, row, position = workload.with_newcomer(group)
        running, pools = workload.running.cells, workload.pools.cells
        counts, position = workload.waiting.counts, position + ahead
        count, counts[row] = counts[row], position + 1
        starts = forecast_starts(waiting, running, nodes.bins, nodes.windows, pools, now, RUNS, row)
        _describe(starts, waiting, running, nodes.windows, row, position, now, sizes, False, out)
        counts[row] = count

    def describe(self, key: str, group: Group, now: float, sizes: tuple[float, float], out: Floats) -> None:
        """The same for a waiting or held job, which is a member of `group`."""
        workload, nodes = self._workload, self._workload.inventory.nodes
        waiting, running = workload.waiting.cells, workload.running.cells
        if self._memo is None or self._memo[0] != (workload.version, now):
            starts = forecast_starts(waiting, running, nodes.bins, nodes.windows, workload.pools.cells, now, RUNS, -1)
            self._memo = (workload.version, now), starts
        row, position = workload.index_of(key), group.position(key)
        _describe(self._memo[1], waiting, running, nodes.windows, row, position, now, sizes, True, out)


@kernel
def _describe(
    starts: Starts,
    waiting: Records,
    running: Records,
    windows: Records,
    row: int,
    position: int,
    now: float,
    sizes: tuple[float, float],
    is_open: bool,
    out: Floats,
) -> None:
    earliest = min(earliest_start(waiting[row], windows, now) - now, TIMES[-1])
    out[0], early, middle, late, by_limits = summarise(starts, waiting[row], row, position, earliest * is_open)
    for k, seconds in enumerate((early, middle, late, by_limits, earliest)):
        out[1 + k] = min(math.log(seconds + _FLOOR), NEVER)
    describe_standing(waiting, running, row, position, now, sizes, out[_EARLIEST + 1 :])
