"""The evidence that a sample of recent jobs gives of a change, in each group that they are in.

A job's evidence is a log likelihood ratio: how much likelier its outcome would be if it were some factor times what was
forecast. A job that is still open counts by having lasted so long. A group's score is the largest sum over its latest
jobs, which is the CUSUM of Page, "Continuous inspection schemes". While forecasts hold, a sum from any one moment
reaches `h` with a probability under `exp(-h)`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from predictors.distribution import LEVELS, hazard_at
from predictors.features.scopes import Scopes
from predictors.kernel import kernel, routine
from predictors.state.arrays import Floats, Indices
from predictors.targets import RUNTIME

FACTORS = np.array([(1 / 2.8, 1 / 1.4), (1 / 30, 1 / 2), (1.4, 2.8), (2, 15), (1 / 4, 4)])
"""The changes that are looked for, each as a range of factors, even on the log scale: shorter, longer, more spread."""
UNCHANGED = 0.1, 0.7
"""The share of jobs that a change is taken to leave as they were forecast, which bounds one job's evidence against it.

It is larger for a job that was forecast after a like one had shown the change, since the models soon follow.
"""
MAX_EVIDENCE = 2.5
SLACK = 0.07
"""Taken off each job's evidence. No forecast is exact, and over many jobs a slight bias would pass for a change."""
SUMMED_SECONDS = 5 * 86400
CLOSE = 1.1
"""Outcomes within this factor of each other count as the same."""

CLUSTER, PARTITION, ACCOUNT, USER, FAMILY = LEVELS_OF_GROUP = range(5)
OPEN, EXACT, AT_LEAST = range(3)
SAMPLE = np.dtype(
    [
        ("began", "f8"),
        ("seconds", "f8"),  # its outcome, or for how long it has lasted
        ("limit", "f8"),
        ("state", "i8"),
        ("jobs", "i8"),  # how many it stands for
        ("levels", "i1"),  # for how many of its groups it counts, the widest first
        ("weighed", "?"),  # for good
        ("groups", "i4", len(LEVELS_OF_GROUP)),  # 0 for none
        ("previous", "i4"),  # how far back the latest like job lies, or 0
        ("behind", "i4"),  # the same, of those that ended before its forecast
        ("evidence", "f4", (len(UNCHANGED), len(FACTORS))),
        ("logs", "f4", len(LEVELS)),
        ("keys", "i8", len(Scopes._fields) - 1),
    ],
    align=True,
)
Samples = NDArray[Any]

_UNLIKELY = 1e-3
_FLOOR = float(RUNTIME.floor)
"""A wait has the same."""


@routine
def _survival(logs: Floats, seconds: float) -> float:
    return math.exp(-hazard_at(logs, math.log(seconds + _FLOOR))) if seconds > 0 else 1.0


@routine
def _likelihood(sample: Any, least: float, most: float) -> float:
    """That of a job's outcome, if it is from `least` to `most` times what was forecast.

    A job that reached its limit would have run at least that long.
    """
    logs, seconds = sample["logs"], min(sample["seconds"], 0.98 * sample["limit"])
    low, high = max(seconds / CLOSE - 1, 0.0), seconds * CLOSE + 1
    if sample["state"] != EXACT or seconds < sample["seconds"]:
        lasted = 0.0
        for share in (1 / 6, 1 / 2, 5 / 6):
            lasted += _survival(logs, low / least / (most / least) ** share) / 3
        return lasted + _UNLIKELY
    width = math.log((high + 1) / (low + 1))
    between = _survival(logs, low / most) - _survival(logs, high / least)
    return between * width / (width + math.log(most / least)) + _UNLIKELY


@routine
def _weigh(sample: Any) -> None:
    usual = _likelihood(sample, 1.0, 1.0)
    for change in range(len(FACTORS)):
        ratio = _likelihood(sample, FACTORS[change, 0], FACTORS[change, 1]) / usual
        for k, unchanged in enumerate(UNCHANGED):
            sample["evidence"][k, change] = min(math.log(unchanged + (1 - unchanged) * ratio) - SLACK, MAX_EVIDENCE)


@kernel
def weigh(samples: Samples, now: float) -> None:
    """Bring the samples' evidence up to `now`."""
    for index in range(len(samples)):
        sample = samples[index]
        if sample["state"] == OPEN:
            sample["seconds"] = max(now - sample["began"], 0.0)
        if not sample["weighed"]:
            _weigh(sample)
            sample["weighed"] = sample["state"] != OPEN


@kernel
def scores_of(samples: Samples, groups: int, now: float) -> tuple[Floats, Indices]:
    """For each group and change: its score, and the index of the sample from which that counts."""
    shape = groups, len(FACTORS)
    sums, scores, firsts = np.zeros(shape), np.zeros(shape), np.full(shape, len(samples))
    corrections = np.zeros((len(samples), len(FACTORS)))  # to later jobs' evidence, had this one shown the change
    for index in range(len(samples) - 1, -1, -1):
        sample = samples[index]
        evidence = sample["evidence"]
        if sample["began"] < now - SUMMED_SECONDS:
            break
        for change in range(len(FACTORS)):
            if 0 < sample["behind"] <= index:
                corrections[index - sample["behind"], change] += evidence[1, change] - evidence[0, change]
            for level in range(sample["levels"]):
                group = sample["groups"][level]
                sums[group, change] += evidence[0, change] + corrections[index, change]
                if sums[group, change] > scores[group, change]:
                    scores[group, change], firsts[group, change] = sums[group, change], index
    return scores, firsts
