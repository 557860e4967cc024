"""Whether the jobs that users repeat now run longer or shorter than they did, and by one factor for many users.

The models follow a change within a job or two of each kind, and their ranges are wide. A kind's own runtimes from
before the change are a sharper reference, and one that stays put. Kinds shift all the time, but each its own way.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from predictors.kernel import kernel, routine
from predictors.monitoring.evidence import EXACT, USER, Samples
from predictors.state.arrays import Floats, Indices

LAGS = 3600.0 * np.array([4, 7, 10, 14, 18, 24, 32, 44, 56, 70])
"""How long ago a change may have begun."""
BEFORE, AFTER, FADE = 8, 24, 0.8
"""So many of a kind's samples are compared from either side of a change. Each older one before it counts less."""
STRAYING = 0.3
"""The share of kinds that shift for reasons of their own."""
UNTOUCHED_KINDS, UNTOUCHED_USERS = 0.03, 0.03
"""The shares that a change is taken to pass by, which bound the evidence of each against it."""
PER_USER = 2.5
"""The most that one user adds to a score."""
LONGER_ODDS = 0.3
"""Longer jobs need more evidence, since many users at once go from trial runs to real ones, as at the end of a day."""

_STEP = math.log(2) / 6
_UNSHIFTED = 40
_SHIFTS = _STEP * np.arange(-_UNSHIFTED, _UNSHIFTED + 1)
_NEAR_LIMIT = 0.98
_SHORTEST, _SMALLEST, _LONGEST = 20, 4, 12
"""In steps: a change is by a tenth to four times, and by at least 1.6."""
_FACTORS = np.exp(_STEP * np.array([0, *range(-_SHORTEST, 1 - _SMALLEST), *range(_SMALLEST, _LONGEST + 1)]))
_FLOOR, _UNLIKELY = 10.0, 0.01
_NOISE = (0.45, 0.025), (0.3, 0.17), (0.25, 1.1)
"""The log ratio of two runtimes of one kind, as the weights and scales of logistic distributions."""
_GAP_STEP, _GAP_STEPS = 0.02, 400


class Shift(NamedTuple):
    """The change that fits a group best. `score` is the log of its likelihood ratio."""

    score: float
    since: float
    factor: float


def _noise() -> Floats:
    """The density of a log ratio and the chance of a larger one, by that ratio and by the kind's shift."""
    rest = _GAP_STEP * np.arange(-_GAP_STEPS, _GAP_STEPS + 1)[:, None] - _SHIFTS
    table = np.zeros((2, *rest.shape), np.float32)
    for weight, scale in _NOISE:
        above = (1 - np.tanh(rest / scale / 2)) / 2
        table += weight * np.array([above * (1 - above) / scale, above])
    return table


def _changes() -> Floats:
    """The chance of each shift of a kind: with no change, and with each factor."""

    def around(middle: float, scale: float) -> Floats:
        weights = np.exp(-np.abs(_SHIFTS - middle) / scale)
        return np.asarray(weights / weights.sum())

    return np.array([(1 - STRAYING) * around(log, 0.07) + STRAYING * around(log, 2) for log in np.log(_FACTORS)])


_TABLES = _noise(), _changes()


def shifts_of(samples: Samples, groups: int, now: float) -> dict[int, Shift]:
    """By the number of each group of several users that shows any sign of a change."""
    is_last = samples["began"] >= now - LAGS[-1]
    earlier = np.arange(len(samples)) - samples["previous"]
    is_last[earlier[(samples["previous"] > 0) & (earlier >= 0)]] = False
    lasts = np.flatnonzero(is_last)
    lasts = lasts[samples["groups"][lasts, USER].argsort(kind="stable")]
    ratios, places = _best_changes(samples, lasts, groups, now, *_TABLES)
    return {
        number: Shift(min(math.log(ratios[number]), 700), now - LAGS.item(lag), float(f"{_FACTORS[change]:.2g}"))
        for number in np.flatnonzero(ratios > 1).tolist()
        for lag, change in [places[number].tolist()]
    }


@routine
def _earlier(samples: Samples, index: int) -> int:
    """The sample of the same kind before this one, or a negative number."""
    return index - int(samples[index]["previous"]) if samples[index]["previous"] else -1


@routine
def _count_since(samples: Samples, index: int, since: float) -> int:
    """Of the kind whose last sample has this `index`. Samples are in order, since a job seen late gives none."""
    count = 0
    while index >= 0 and samples[index]["began"] >= since:
        index, count = _earlier(samples, index), count + 1
    return count


@routine
def _runtimes_before(samples: Samples, index: int, since: float, logs: Floats) -> int:
    """Write the latest `logs` from before `since`, of the kind whose last sample has this `index`. Returns how many.

    The search ends at a sample that was blamed, so that a change is not found a second time.
    """
    count = 0
    while index >= 0 and count < len(logs) and samples[index]["levels"]:
        if samples[index]["began"] < since and samples[index]["state"] == EXACT:
            logs[count] = math.log(samples[index]["seconds"] + _FLOOR)
            count += 1
        index = _earlier(samples, index)
    return count


@routine
def _fit_of_job(sample: Any, before: Floats, noise: Floats, fit: Floats) -> None:
    """Write how likely a job's runtime is under each shift from those `before`."""
    is_cut = sample["seconds"] >= _NEAR_LIMIT * sample["limit"]
    log = math.log((0.9 * sample["limit"] if is_cut else sample["seconds"]) + _FLOOR)
    table, weight = noise[int(is_cut or sample["state"] != EXACT)], (1 - FADE) / (1 - FADE ** len(before))
    limit = math.log(_NEAR_LIMIT * sample["limit"] + _FLOOR)
    fit.fill(_UNLIKELY)
    for k in range(len(before)):
        row = table[min(max(round((log - before[k]) / _GAP_STEP) + _GAP_STEPS, 0), 2 * _GAP_STEPS)]
        top = _UNSHIFTED if before[k] >= limit else len(row) - 1  # one that reached its limit can't become longer
        for shift in range(top):
            fit[shift] += weight * row[shift]
        for shift in range(top, len(row)):
            fit[shift] += weight * row[top]
        weight *= FADE


@routine
def _fit_of_kind(
    samples: Samples, index: int, since: float, before: Floats, noise: Floats, of_job: Floats, fit: Floats
) -> None:
    """The same for a kind's samples from `since` on. They share much of their luck, so n count for about its root."""
    fit.fill(1)
    count = 0
    while index >= 0 and count < AFTER and samples[index]["began"] >= since:
        _fit_of_job(samples[index], before, noise, of_job)
        for shift in range(len(fit)):
            fit[shift] *= of_job[shift]
        index, count = _earlier(samples, index), count + 1
    for _ in range(int(count > 1) + int(count > 8)):
        for shift in range(len(fit)):
            fit[shift] = math.sqrt(fit[shift])


@routine
def _weigh_changes(fit: Floats, changes: Floats, ratios: Floats) -> None:
    """Write each change's likelihood ratio against none."""
    for change in range(len(changes)):
        total = 0.0
        for shift in range(len(fit)):
            total += fit[shift] * changes[change, shift]
        ratios[change] = total
    usual = ratios[0]
    for change in range(len(changes)):
        ratios[change] = UNTOUCHED_KINDS + (1 - UNTOUCHED_KINDS) * ratios[change] / usual


@routine
def _pool(own: Floats, pooled: Floats) -> None:
    """Move one user's likelihood ratios into the group's."""
    for change in range(len(own)):
        ratio = UNTOUCHED_USERS + (1 - UNTOUCHED_USERS) * own[change]
        pooled[change] *= ratio / (1 + (ratio - 1) * math.exp(-PER_USER))
        own[change] = 1


@kernel
def _best_changes(
    samples: Samples, lasts: Indices, groups: int, now: float, noise: Floats, changes: Floats
) -> tuple[Floats, Indices]:
    """For each group, the largest likelihood ratio, and its lag and change. `lasts` come user by user."""
    best, places = np.ones(groups), np.zeros((groups, 2), np.int64)
    own, pooled = np.ones((groups, len(changes))), np.ones((groups, len(changes)))
    in_own, in_pooled = np.zeros(groups, np.bool_), np.zeros(groups, np.bool_)
    before, of_job, fit = np.ones(BEFORE), np.ones(len(_SHIFTS)), np.ones(len(_SHIFTS))
    ratios, counts = np.ones((len(lasts), len(changes))), np.zeros((len(lasts), 2), np.int64)
    for lag in range(len(LAGS)):
        since, first = now - LAGS[lag], 0
        for k in range(len(lasts)):
            sample = samples[lasts[k]]
            after, known = _count_since(samples, lasts[k], since), counts[k, 1]
            if after != counts[k, 0]:  # or else this lag splits the kind's samples where the last one did
                known = _runtimes_before(samples, lasts[k], since, before)
                counts[k, 0], counts[k, 1] = after, known
                if known:
                    _fit_of_kind(samples, lasts[k], since, before[:known], noise, of_job, fit)
                    _weigh_changes(fit, changes, ratios[k])
            if known:
                for level in range(min(sample["levels"], USER)):
                    group = sample["groups"][level]
                    in_own[group] = group > 0
                    for change in range(len(changes)):
                        own[group, change] = min(own[group, change] * ratios[k, change], 1e30)
            user = sample["groups"][USER]  # a job with no user may be anyone's
            if user == 0 or k + 1 == len(lasts) or samples[lasts[k + 1]]["groups"][USER] != user:
                for other in range(first, k + 1):
                    for level in range(USER):
                        group = samples[lasts[other]]["groups"][level]
                        if in_own[group]:
                            _pool(own[group], pooled[group])
                            in_own[group], in_pooled[group] = False, True
                first = k + 1
        for group in range(groups):
            for change in range(len(changes) if in_pooled[group] else 0):
                ratio = pooled[group, change] * (LONGER_ODDS if _FACTORS[change] > 1 else 1.0)
                if ratio > best[group]:
                    best[group], places[group, 0], places[group, 1] = ratio, lag, change
                pooled[group, change] = 1
            in_pooled[group] = False
    return best, places
