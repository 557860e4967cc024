"""Open jobs sorted into the steps of their arrays, chains and workflows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from erelong_protocol.facts import MAX_STEPS, FutureStep, QueueRow
from erelong_protocol.families import step_of
from erelong_protocol.records import Cause, Job
from predictors.engine.batches import Batches
from predictors.engine.open_job import OpenJob
from predictors.scheduler.inventory import NO_ROW
from predictors.scheduler.workload import Workload

MAX_LINKED = 1000
"""Beyond `MAX_STEPS`, steps at one depth are taken together. This is the most that may then remain."""
UNREAD = "its manager has more jobs to submit, and its DAG can't be read or followed"


@dataclass
class WorkStep:
    """Open `entries`, or else a `future` step. `like` is one of its jobs, or their manager."""

    id: str
    name: str | None
    like: Job
    tasks: Counter[str]
    after: list[int]
    entries: list[OpenJob] = field(default_factory=list)
    future: FutureStep | None = None
    array_id: str | None = None
    manager: str | None = None
    cause: Cause | None = None
    blocked: str | None = None


def row_of(entry: OpenJob, workload: Workload) -> QueueRow:
    group = workload.group_of(entry.key)
    return workload.own_row(entry.job.job_id, group) if group else NO_ROW


def awaited_by(entry: OpenJob, workload: Workload) -> tuple[str, ...]:
    """The ids of the jobs and arrays that a job waits for."""
    return _awaited(entry, row_of(entry, workload))


def _awaited(entry: OpenJob, row: QueueRow) -> tuple[str, ...]:
    if entry.started_at is not None:
        return ()
    return entry.request.depends_on if row is NO_ROW else row.depends_on


def linked_to(job_id: str, entries: Sequence[OpenJob], workload: Workload) -> list[OpenJob]:
    """Those of `entries` that arrays, dependencies and a manager link to the job or array with this id."""
    links: defaultdict[str, list[str]] = defaultdict(list)
    for entry in entries:
        own = entry.job.job_id
        for other in filter(
            None, (entry.request.array_id, row_of(entry, workload).workflow, *awaited_by(entry, workload))
        ):
            links[own].append(other)
            links[other].append(own)
    found, reached = {job_id}, [job_id]
    for one in reached:
        new = [other for other in dict.fromkeys(links[one]) if other not in found]
        found.update(new)
        reached += new
    return [entry for entry in entries if entry.job.job_id in found]


def steps_of(
    entries: Sequence[OpenJob], workload: Workload, batches: Batches, *, whole: bool = False
) -> list[WorkStep]:
    """The steps, each after those that it waits for. `entries` are oldest first, and if `whole` are one step."""
    if whole:
        return [_step(list(entries), [], batches)]
    rows = {entry.key: row_of(entry, workload) for entry in entries} if workload.queue_rows else {}
    local = {key for key, row in rows.items() if row.local and (row.steps or row.unsubmitted)}
    managers = [entry for entry in entries if entry.key in local] if local else []
    managed = {row.workflow for row in rows.values() if row.workflow}
    jobs = (
        [entry for entry in entries if entry.key not in local and entry.request.array_id not in managed]
        if managers or managed
        else list(entries)
    )
    steps = _submitted_steps(jobs, rows, batches)
    places = _places(steps) if managers else {}
    for step in list(steps):
        step.manager = rows.get(step.entries[0].key, NO_ROW).workflow
        if step.array_id and (count := workload.queue_rows.get(step.array_id, (NO_ROW,))[0].unsubmitted):
            future = FutureStep(family="-", count=count)
            steps.append(
                WorkStep(f"{step.id}+", step.name, step.like, Counter(unsubmitted=count), [], [], future, step.array_id)
            )
    for manager in managers:
        row = rows[manager.key]
        steps += (replace(step, manager=row.job_id) for step in _future_steps(manager, row, places, len(steps)))
    return steps


def _submitted_steps(jobs: list[OpenJob], rows: dict[str, QueueRow], batches: Batches) -> list[WorkStep]:
    awaited = {entry.key: own for entry in jobs if (own := _awaited(entry, rows.get(entry.key, NO_ROW)))}
    named = {job_id for ids in awaited.values() for job_id in ids}
    depths = _depths(jobs, awaited) if awaited else {}

    def own_kind(entry: OpenJob) -> Hashable:
        if batches.is_task(entry):
            return entry.request.array_id
        return entry.scopes.exact, awaited.get(entry.key), entry.job.job_id in named and entry.job.job_id

    kinds: tuple[Callable[[OpenJob], Hashable], ...] = (own_kind, lambda entry: entry.scopes.family, lambda _: None)
    for kind_of in kinds:
        grouped: defaultdict[tuple[int, Hashable], list[OpenJob]] = defaultdict(list)
        for entry in jobs:
            grouped[depths.get(entry.key, 0), kind_of(entry)].append(entry)
        if len(grouped) <= MAX_STEPS:
            break
    steps = [_step(members, [], batches) for _, members in sorted(grouped.items(), key=lambda item: item[0][0])]
    if not awaited:
        return steps
    places, tasks = _places(steps), {entry.job.job_id for entry in jobs if batches.is_task(entry)}
    for number, step in enumerate(steps):
        # What waits for one task of an array does not wait for the array.
        ids = {job_id for one in step.entries for job_id in awaited.get(one.key, ())} - tasks
        before = {places.get(job_id, number) for job_id in ids}
        step.after = sorted(place for place in before if place < number)
    return steps


def _depths(jobs: list[OpenJob], awaited: dict[str, tuple[str, ...]]) -> dict[str, int]:
    """By key, the longest path to each job or to its array. Where they form a cycle, none of them has one."""
    units = {entry.job.job_id: entry.request.array_id or entry.job.job_id for entry in jobs}
    parents: defaultdict[str, set[str]] = defaultdict(set)
    for entry in jobs:
        unit = units[entry.job.job_id]
        parents[unit] |= {units.get(job_id, job_id) for job_id in awaited.get(entry.key, ())} - {unit}
    depths: dict[str, int] = {}
    try:
        for unit in TopologicalSorter(parents).static_order():
            depths[unit] = max((depths[parent] + 1 for parent in parents.get(unit, ()) if parent in parents), default=0)
    except CycleError:
        return {}
    return {entry.key: depths[units[entry.job.job_id]] for entry in jobs}


def _step(entries: list[OpenJob], after: list[int], batches: Batches) -> WorkStep:
    first, tasks = entries[0], Counter[str](entry.job.state for entry in entries)
    one_of_each = {(entry.batch, entry.request.array_id): entry for entry in entries}.values()
    arrays = {entry.request.array_id for entry in one_of_each if batches.is_task(entry)}
    for array_id in filter(None, arrays):
        tasks.update(batches.arrays[array_id].ended)
    step_id = (batches.is_task(first) and first.request.array_id) or first.job.job_id
    name = step_of(first.request) or first.request.name
    return WorkStep(step_id, name, first.request, tasks, after, entries, array_id=first.request.array_id)


def _places(steps: Iterable[WorkStep]) -> dict[str, int]:
    """The step of each job and array."""
    return {
        job_id: number
        for number, step in enumerate(steps)
        for entry in step.entries
        for job_id in (entry.job.job_id, entry.request.array_id)
        if job_id
    }


def _future_steps(manager: OpenJob, row: QueueRow, places: dict[str, int], first: int) -> list[WorkStep]:
    job, steps = manager.request, []
    for number, future in enumerate(row.steps):
        after = {first + k for k in future.after if k < number}
        after |= {places[job_id] for job_id in future.depends_on if job_id in places}
        tasks = Counter(unsubmitted=future.count)
        steps.append(WorkStep(f"{row.job_id}/{number + 1}", future.family, job, tasks, sorted(after), [], future))
    if row.unsubmitted:
        steps.append(
            WorkStep(row.job_id, job.name, job, Counter(unsubmitted=row.unsubmitted), [], [manager], blocked=UNREAD)
        )
    return steps
