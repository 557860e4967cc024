"""A target's jobs in groups, for the report's breakdown."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from erelong.backtest.metrics import Column, Sheet

MAX_PARTITIONS = 12

Groups = list[tuple[str, Sheet]]

# Each class holds the values up to its number. What a log does not give counts as 0.
_SIZES = {
    0: "not stated",
    1: "1 CPU",
    8: "2 to 8 CPUs",
    64: "9 to 64 CPUs",
    512: "65 to 512 CPUs",
    np.inf: "over 512 CPUs",
}
_GPUS = {0: "none stated", 1: "1 GPU", np.inf: "several GPUs"}
_ARRAYS: dict[float, str] = {0: "jobs in no array", 1: "tasks of arrays"}


def breakdown(sheet: Sheet, partitions: Sequence[str]) -> dict[str, Groups]:
    """The groups that have jobs, for each way of dividing them."""
    return {
        "partition": _by_partition(sheet, partitions),
        "size": _by_class(sheet, sheet.cpus, _SIZES),
        "GPUs": _by_class(sheet, sheet.gpus, _GPUS),
        "array": _by_class(sheet, sheet.in_array, _ARRAYS),
    }


def _by_class(sheet: Sheet, values: Column, classes: dict[float, str]) -> Groups:
    numbers = np.searchsorted(list(classes), values)
    return [(label, part) for k, label in enumerate(classes.values()) if (part := sheet.part(numbers == k))]


def _by_partition(sheet: Sheet, names: Sequence[str]) -> Groups:
    """The busiest partitions, and then all the others as one."""
    numbers, jobs = np.unique(sheet.partition, return_counts=True)
    ranked = numbers[np.argsort(-jobs, kind="stable")]
    shown = ranked if len(ranked) <= MAX_PARTITIONS else ranked[: MAX_PARTITIONS - 1]
    parts = [(names[int(number)] or "(none)", sheet.part(sheet.partition == number)) for number in shown]
    if others := len(ranked) - len(shown):
        parts.append((f"({others:,} others)", sheet.part(~np.isin(sheet.partition, shown))))
    return parts
