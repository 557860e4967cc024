"""A lasting change in a cluster's errors or forecasts, judged against how much they usually vary.

No forecast depends on this.
"""

from __future__ import annotations

from operator import add
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from predictors.state.codec import Number

BLOCK_SAMPLES, BLOCK_SECONDS = 40, 12 * 3600
"""A block has at least this many samples, and lasts at least this long."""
YOUNG_BLOCKS = 16
"""A new detector uses blocks that last one part in so many of its age."""
RECENT_BLOCKS, MAX_USUAL_BLOCKS = 6, 60
RECOVERED = 0.5
"""A drift begins at a score of 1, and ends below this."""
MAX_DRIFT_SECONDS = 14 * 86400
"""After this, the new level is the usual one."""

_MAD_TO_DEVIATION = 1.48


class Tolerance(NamedTuple):
    """What counts as drift in the first values of a sample. There is one minimum gap for each that is judged.

    A gap must also be `spreads` times the usual blocks' own spread, and there must be `usual_blocks` of those.
    """

    min_gaps: tuple[float, ...]
    spreads: float
    rises_only: bool = False
    usual_blocks: int = 10


class Block(Struct, frozen=True):
    """The means of a run of samples. It is `live` if most of them were."""

    end: Number
    samples: int
    live: bool
    means: list[float]


class ShiftDetector(Struct):
    """Compares the median of the latest blocks of samples with that of the blocks before them.

    Medians pass over one bad night, and the spread between blocks allows for nights, weekends and campaigns, which a
    test that takes jobs as independent finds to be drift.
    """

    first_at: Number | None = None
    blocks: list[Block] = []
    score: float | None = None
    drifts: int = 0
    # The open block.
    closes_at: Number = 0
    samples: int = 0
    live_samples: int = 0
    sums: list[float] = []
    # The drift under way. Its blocks are kept out of the usual ones.
    found_at: Number | None = None
    found_live: bool = False
    drifted_blocks: int = 0

    def is_drifting(self, now: float) -> bool:
        """Whether a drift that was found live still lasts."""
        return self.found_live and not self._is_over(now)

    def add(self, values: tuple[float, ...], now: float, tolerance: Tolerance, *, live: bool) -> bool:
        """Take in a sample, and say whether a drift begins with it."""
        if not self.samples:
            self.first_at = now if self.first_at is None else self.first_at
            self.closes_at = now + min(BLOCK_SECONDS, (now - self.first_at) / YOUNG_BLOCKS)
            self.sums = [0.0] * len(values)
        self.sums = list(map(add, self.sums, values))
        self.samples += 1
        self.live_samples += live
        if self.samples < BLOCK_SAMPLES or now < self.closes_at:
            return False
        means = [total / self.samples for total in self.sums]
        self.blocks.append(Block(now, self.samples, 2 * self.live_samples > self.samples, means))
        self.samples = self.live_samples = 0
        return self._evaluate(now, tolerance)

    def rewind(self, time: float) -> None:
        self.closes_at = min(self.closes_at, time + BLOCK_SECONDS)
        self.first_at, self.found_at = (at and min(at, time) for at in (self.first_at, self.found_at))

    def _evaluate(self, now: float, tolerance: Tolerance) -> bool:
        if self.found_at is not None:
            self.drifted_blocks += 1
            if self._is_over(now):
                del self.blocks[: -self.drifted_blocks]
                self._end_drift()
        apart = max(RECENT_BLOCKS, self.drifted_blocks)
        del self.blocks[: -apart - MAX_USUAL_BLOCKS]
        usual, recent = self.blocks[:-apart], self.blocks[-RECENT_BLOCKS:]
        self.score = self._distance(usual, recent, tolerance) if len(usual) >= tolerance.usual_blocks else None
        if self.score is None or self.score < RECOVERED:
            self._end_drift()
        elif self.score >= 1 and self.found_at is None:
            # The later half is enough to move the median, so it is those blocks that must not be history.
            self.found_at, self.found_live = now, all(block.live for block in recent[RECENT_BLOCKS // 2 :])
            self.drifted_blocks = RECENT_BLOCKS
            self.drifts += 1
            return True
        return False

    def _distance(self, usual: list[Block], recent: list[Block], tolerance: Tolerance) -> float:
        distance = 0.0
        for k, min_gap in enumerate(tolerance.min_gaps):
            means = [block.means[k] for block in usual]
            centre = median(means)
            spread = _MAD_TO_DEVIATION * median([abs(mean - centre) for mean in means])
            gap = median([block.means[k] for block in recent]) - centre
            distance = max(
                distance, (gap if tolerance.rises_only else abs(gap)) / max(min_gap, tolerance.spreads * spread)
            )
        return round(distance, 3)

    def _is_over(self, now: float) -> bool:
        return self.found_at is None or now - self.found_at >= MAX_DRIFT_SECONDS

    def _end_drift(self) -> None:
        self.found_at, self.found_live, self.drifted_blocks = None, False, 0
