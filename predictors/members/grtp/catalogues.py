"""GRTP's instantiated catalogues (iWHCs) for one target, and the discounted-reward choice among them."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct

from predictors.kernel import kernel, routine
from predictors.members.base import Prediction
from predictors.members.grtp.tbqt import COLUMNS, begin, forecast, merge
from predictors.state.arrays import Floats, Indices
from predictors.state.fingerprint import Fingerprint, plan_restore
from predictors.state.table import Table, TableArrays, claim_row, find_row
from predictors.targets import Target

WINDOW = 24
"""How many outcomes a catalogue keeps."""
CAPACITY = 60_000

# A threshold is the larger of so many seconds and a share of the newest outcome. The thesis's values come first.
THRESHOLDS = ((180, 0), (30, 0), (1800, 0), (10, 0.25))
DISCOUNTS = (0.8, 0.5, 0.95)
GOOD_ERROR = 0.25
"""A catalogue is `established` once it has three errors, and their discounted mean is below this."""

_COUNT, _SCORED, _SCORES = range(3)
_NO_MEMO = np.zeros(0, np.float32)
_Pairs = tuple[Floats, Floats, Floats]
"""The thresholds, the discounts, and each pair's recent loss."""


class CataloguesState(Struct):
    fingerprint: Fingerprint
    table: Table
    losses: Floats


class Catalogues:
    """Every pair of a threshold and a discount picks its own catalogue. The pair that has done best lately answers.

    A row holds the number of outcomes and of errors, a score for each pair, and the outcomes, oldest first.
    """

    def __init__(self, target: Target, literal: bool, saved: CataloguesState | None = None) -> None:
        self._floor = float(target.floor)
        self._literal = literal
        self._thresholds = np.array(THRESHOLDS[:1] if literal else THRESHOLDS, float)
        self._discounts = np.array(DISCOUNTS[:1] if literal else DISCOUNTS)
        pairs = [f"{threshold} {discount}" for threshold in self._thresholds.tolist() for discount in self._discounts]
        fingerprint = Fingerprint(components=tuple(pairs), sizes=(WINDOW,), scale=(target.floor,))
        action = plan_restore(f"grtp.{target.name}", saved.fingerprint if saved else None, fingerprint)
        self.needs_refit = action == "refit"
        if saved is None or self.needs_refit:
            saved = CataloguesState(fingerprint, Table(_SCORES + len(pairs) + WINDOW, "float32"), np.zeros(len(pairs)))
        self.state, self.table, self._losses = saved, saved.table, saved.losses
        self._settings = self._thresholds, self._discounts, self._losses

    @property
    def choice(self) -> dict[str, float]:
        """The threshold and the discount that answer now."""
        threshold, discount = divmod(int(self._losses.argmin()), len(self._discounts))
        seconds, share = THRESHOLDS[threshold]
        return {"threshold_seconds": seconds, "threshold_share": share, "discount": DISCOUNTS[discount]}

    def predict(self, keys: Indices, generation: int = 0) -> Prediction | None:
        """The memo holds each pair's answer, each catalogue's forecast for each threshold, and the `generation`."""
        memo = self._new_memo(keys)
        value, good, _ = _predict(self.table.arrays, keys, self._settings, self._literal, generation, memo)
        return None if math.isnan(value) else Prediction(value, memo, "established" if good else "uncertain")

    def answering(self, keys: Indices) -> tuple[int, list[float], float] | None:
        """Which of these catalogues answers, its outcomes, and its forecast."""
        value, _, index = _predict(self.table.arrays, keys, self._settings, self._literal, 0, self._new_memo(keys))
        row = self.table.cells[self.table.find(keys.item(index))]
        return None if math.isnan(value) else (index, row[len(row) - int(row[_COUNT]) :].tolist(), value)

    def learn(self, keys: Indices, actual: float, memo: Floats | None) -> None:
        table = self.table.with_room(len(keys), CAPACITY)
        _learn(table, keys, self._settings, self._floor, _NO_MEMO if memo is None else memo, actual)

    def _new_memo(self, keys: Indices) -> Floats:
        return np.empty(len(self._losses) + len(keys) * len(self._thresholds) + 1, np.float32)


@kernel
def _predict(
    table: TableArrays, keys: Indices, settings: _Pairs, literal: bool, generation: int, memo: Floats
) -> tuple[float, bool, int]:
    (links, cells), (thresholds, discounts, losses) = table, settings
    pairs, work, widths = len(losses), np.empty((WINDOW, COLUMNS)), np.empty(len(thresholds))
    lowest, rows, chosen, good, answering = np.empty(pairs), np.empty(len(keys), np.int64), _lowest(losses), False, 0
    lowest.fill(math.inf)
    memo.fill(math.nan)
    memo[-1] = generation
    for catalogue in range(len(keys)):
        rows[catalogue] = find_row(links, keys[catalogue])
    for catalogue in range(len(keys)):
        row, at = cells[rows[catalogue]], pairs + catalogue * len(thresholds)
        if not row[_COUNT]:
            continue
        twin = _first_alike(cells, rows, catalogue)
        if twin == catalogue:
            _write_forecasts(row[len(row) - int(row[_COUNT]) :], thresholds, work, widths, memo[at:])
        for k in range(len(thresholds)):
            memo[at + k] = memo[pairs + twin * len(thresholds) + k]
        for d in range(len(discounts)):
            # A score over the sum of its weights is a mean error. The plain sum favours catalogues with few errors.
            scale = (1 - discounts[d]) / (1 - discounts[d] ** int(row[_SCORED]))
            for k in range(len(thresholds)):
                pair = k * len(discounts) + d
                error = row[_SCORES + pair] * scale if row[_SCORED] else math.inf
                score = row[_SCORES + pair] if literal else error
                # On a tie the later catalogue wins, which is the more specific one.
                if score <= lowest[pair]:
                    lowest[pair], memo[pair] = score, memo[at + k]
                    if pair == chosen:
                        good, answering = row[_SCORED] >= 3 and error < GOOD_ERROR, catalogue
    return float(memo[chosen]), good, answering


@routine
def _first_alike(cells: Floats, rows: Indices, catalogue: int) -> int:
    """The first catalogue that has the same outcomes as this one. Most fields tell few of a family's jobs apart."""
    own = cells[rows[catalogue]]
    for other in range(catalogue):
        row, same = cells[rows[other]], 0
        while same < own[_COUNT] and row[len(row) - 1 - same] == own[len(row) - 1 - same]:
            same += 1
        if same == own[_COUNT] == row[_COUNT]:
            return other
    return catalogue


@routine
def _write_forecasts(outcomes: Floats, thresholds: Floats, work: Floats, widths: Floats, out: Floats) -> None:
    """One for each threshold."""
    count = begin(work, outcomes)
    for k in range(len(thresholds)):
        widths[k] = max(thresholds[k, 0], thresholds[k, 1] * outcomes[-1])
    for _ in range(len(thresholds)):
        k = _lowest(widths)
        count = merge(work, count, widths[k])
        out[k], widths[k] = forecast(work, count, widths[k]), math.inf


@routine
def _lowest(values: Floats) -> int:
    best = 0
    for k in range(len(values)):
        best = k if values[k] < values[best] else best
    return best


@kernel
def _learn(table: TableArrays, keys: Indices, settings: _Pairs, floor: float, memo: Floats, actual: float) -> None:
    thresholds, discounts, losses = settings
    for pair in range(len(losses) if len(memo) else 0):
        losses[pair] += 0.002 * (abs(math.log((memo[pair] + floor) / (actual + floor))) - losses[pair])
    for catalogue in range(len(keys)):
        row, forecasts = table[1][claim_row(table, keys[catalogue])], memo[len(losses) + catalogue * len(thresholds) :]
        if len(forecasts) and not math.isnan(forecasts[0]):
            row[_SCORED] = min(row[_SCORED] + 1, 255)
            for pair in range(len(losses)):
                error = abs(forecasts[pair // len(discounts)] - actual) / max(actual, 1.0)
                row[_SCORES + pair] = error + discounts[pair % len(discounts)] * row[_SCORES + pair]
        for k in range(len(row) - WINDOW, len(row) - 1):
            row[k] = row[k + 1]
        row[-1], row[_COUNT] = actual, min(row[_COUNT] + 1, WINDOW)
