"""Expansion of rows such as `60_[2-4]` into an attempt for each task. A task that is unchanged is left out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeGuard

from msgspec.structs import astuple, replace

from connectors.jobs.attempt import JobAttempt
from connectors.parsing.row_attempt import RowAttempt
from connectors.slurm.formats.values import array_tasks
from erelong_protocol.records import Job

MAX_TASKS = 1_000_000
"""The most tasks in a file's ranges, or in those followed within an hour, so that memory is bounded."""
TOO_MANY = f"its array ranges stand for over {MAX_TASKS:,} jobs. Leave out the waiting arrays, or split the file."

_TaskState = tuple[Job, bool, bool]


def is_range(record: object) -> TypeGuard[RowAttempt]:
    return isinstance(record, RowAttempt) and record.rest is not None


@dataclass
class _Array:
    parts: list[tuple[_TaskState, set[int]]] = field(default_factory=list)
    last: tuple[_TaskState, str | None] | None = None


class Ranges:
    """The latest state of each task that has appeared in a range."""

    def __init__(self) -> None:
        self._size = 0
        self._arrays: dict[tuple[str | None, float | None], _Array] = {}

    def admits(self, attempt: RowAttempt) -> bool:
        """Whether there is room for a range. Once there is none, only one that adds no task gets in."""
        if self._size < MAX_TASKS:
            return True
        array = self._arrays.get((attempt.job.array_id, attempt.job.submit_time))
        return array is not None and not set(array_tasks(attempt.rest or "")).difference(
            *(own for _, own in array.parts)
        )

    def update(self, attempt: JobAttempt) -> set[int]:
        """Take in any row. For a range, return the tasks whose state has changed."""
        job = attempt.job
        key = job.array_id, job.submit_time
        if not is_range(attempt):
            if (array := self._arrays.get(key)) and (task := job.job_id.rpartition("_")[2]).isdecimal():
                self._remove(array, {int(task)})
            return set()
        array = self._arrays.setdefault(key, _Array())
        state = replace(job, job_id="-", priority=None, reason=None), attempt.held, attempt.unlimited
        if array.last == (state, attempt.rest):
            return set()
        own = next((tasks for other, tasks in array.parts if other == state), None)
        new = set(array_tasks(attempt.rest or "")).difference(own or ())
        self._remove(array, new)
        if own:
            own |= new
        else:
            array.parts.append((state, set(new)))
        array.last, self._size = (state, attempt.rest), self._size + len(new)
        return new

    def _remove(self, array: _Array, numbers: set[int]) -> None:
        for _, tasks in array.parts:
            self._size -= len(tasks & numbers)
            tasks -= numbers
        array.parts, array.last = [part for part in array.parts if part[1]], None


def tasks_of(attempt: JobAttempt, numbers: Iterable[int] | None = None) -> Iterator[JobAttempt]:
    """The attempt itself, or for a range one for each of these tasks, or else of all."""
    if not is_range(attempt):
        yield attempt
        return
    plain = _plain(attempt)
    for number in array_tasks(attempt.rest or "") if numbers is None else sorted(numbers):
        yield plain.renamed(f"{attempt.job.array_id}_{number}")


def expanded(attempts: list[JobAttempt]) -> list[JobAttempt]:
    """A history's rows with ranges expanded. Of a task's run of identical rows, the first and the last are kept."""
    # Every array that has run has a range of one task, its last. Only wider ones are worth the search.
    wide = {row.job.array_id for row in attempts if is_range(row) and not (row.rest or "")[1:-1].isdecimal()}
    places = [place for place, row in enumerate(attempts) if row.job.array_id in wide] if wide else []
    firsts, backwards = Ranges(), Ranges()
    lasts = {place: new for place in reversed(places) if (new := backwards.update(attempts[place]))}
    found: list[JobAttempt] = []
    for place, row in enumerate(attempts):
        if row.job.array_id in wide:
            found += tasks_of(row, firsts.update(row).union(lasts.get(place, ())))
        else:
            found.append(_plain(row) if type(row) is RowAttempt else row)
    return found


def _plain(attempt: JobAttempt) -> JobAttempt:
    return JobAttempt(*astuple(attempt)[: len(JobAttempt.__struct_fields__)])
