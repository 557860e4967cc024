"""The queue as people think of it, with an array or a workflow as one entry. It changes nothing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from operator import attrgetter

from erelong_protocol.lru import LruDict
from erelong_protocol.messages import QueueEntry, QueueFilter, QueueList
from erelong_protocol.plans import Progress
from predictors.engine.lifecycle import Lifecycle
from predictors.engine.listing import views_of
from predictors.engine.open_job import OpenJob
from predictors.engine.saved_state import Facts
from predictors.engine.steps import awaited_by, row_of

LARGE_JOBS, REUSE_SECONDS, MAX_REUSED = 1000, 60, 200
"""The progress of more jobs than this takes long to work out, so an asker may reuse it for so long."""

RecentProgress = LruDict[Hashable, Progress]

_Jobs = list[OpenJob]
_Name = tuple[str | None, str]
"""A user, and the id of a job or an array. Only one user's jobs make a workflow."""

_traits_of = attrgetter("job.partition", "job.state", "job.account")


def queue_of(
    entries: Iterable[OpenJob], wanted: QueueFilter, jobs: Lifecycle, facts: Facts, recent: RecentProgress
) -> QueueList:
    """An entry is listed whole if any of its jobs matches. `entries` are oldest first."""
    if wanted.array_id is not None:
        entries = [entry for entry in entries if entry.job.array_id == wanted.array_id]
    works = _grouped(entries, facts)
    if fields := [name for name in ("user", "partition", "state") if getattr(wanted, name) is not None]:
        values_of, values = attrgetter(*(f"job.{name}" for name in fields)), attrgetter(*fields)(wanted)
        works = [work for work in works if values in map(values_of, work)]
    if (job_id := wanted.job_id) is not None:
        works = [work for work in works if any(job_id in (one.job.job_id, one.job.array_id) for one in work)]
    page = works[wanted.offset : wanted.offset + wanted.limit]
    return QueueList([_entry(work, jobs, facts, recent) for work in page], len(works))


def _name_of(entry: OpenJob) -> _Name:
    return entry.job.user, entry.request.array_id or entry.job.job_id


def _grouped(entries: Iterable[OpenJob], facts: Facts) -> list[_Jobs]:
    """In the order of each one's oldest job. An array's tasks stand next to each other."""
    batches = facts.batches
    arrays = {batch for batch, members in batches.members.items() if batches.is_task(next(iter(members.values())))}
    units: defaultdict[str, _Jobs] = defaultdict(list)
    for entry in entries:
        units[entry.batch if entry.batch in arrays else entry.key].append(entry)
    # The last task of an array is the last to start, and so the last to show what the array waits for.
    leaders = _leaders((unit[-1] for unit in units.values()), facts)
    if not leaders:
        return list(units.values())
    works: defaultdict[Hashable, _Jobs] = defaultdict(list)
    for key, unit in units.items():
        works[leaders.get(_name_of(unit[0]), key)] += unit
    return list(works.values())


def _leaders(entries: Iterable[OpenJob], facts: Facts) -> dict[_Name, _Name]:
    """For each job or array that a dependency or a manager links to another, one name for all that are so linked."""
    workload, links = facts.features.workload, defaultdict[_Name, list[_Name]](list)
    linking = {job_id for job_id, (row, _) in workload.queue_rows.items() if row.depends_on or row.workflow}
    for entry in entries:
        job = entry.request
        if job.depends_on or job.job_id in linking or job.array_id in linking:
            for job_id in filter(None, (row_of(entry, workload).workflow, *awaited_by(entry, workload))):
                found = facts.jobs.latest(job_id)
                own, other = _name_of(entry), (entry.job.user, (found and found.job.array_id) or job_id)
                links[own].append(other)
                links[other].append(own)
    leaders: dict[_Name, _Name] = {}
    for leader in links:
        reached = [leader]
        while reached:
            if (name := reached.pop()) not in leaders:
                leaders[name] = leader
                reached += links[name]
    return leaders


def _entry(work: _Jobs, jobs: Lifecycle, facts: Facts, recent: RecentProgress) -> QueueEntry:
    first, last, traits = work[0], work[-1], frozenset(map(_traits_of, work))
    view, row = next(views_of([first], jobs, facts)), row_of(first, facts.features.workload)
    partitions = sorted({partition for partition, _, _ in traits if partition})
    is_workflow = _name_of(first) != _name_of(last) or (row.local and (row.steps or row.unsubmitted))
    if not (is_workflow or facts.batches.is_task(first)):
        return QueueEntry(id=first.job.job_id, kind="job", first=view, partitions=partitions)
    # Users and accounts decide who sees which jobs, so askers who see different ones never share an answer.
    cluster, now = first.job.cluster, facts.clock.now
    likeness = cluster, _name_of(first), _name_of(last), traits, round(20 * math.log(len(work)))
    progress = recent.get(likeness)
    if progress is None or not 0 <= now - progress.issued_at < REUSE_SECONDS:
        progress = jobs.work.of(cluster, work, now)
        if len(work) > LARGE_JOBS:
            recent.put(likeness, progress, MAX_REUSED)
    # A workflow goes by its last job, so that its id is good until its end.
    own_id = (is_workflow and progress.manager) or _name_of(last)[1]
    return QueueEntry(
        id=own_id, kind="workflow" if is_workflow else "array", first=view, partitions=partitions, progress=progress
    )
