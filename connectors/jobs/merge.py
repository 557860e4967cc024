"""Merging history: the records from any number of files and formats become one `JobAttempt` for each attempt.

This module finds which records belong together. `combine` merges each pair.
"""

from __future__ import annotations

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from msgspec.structs import replace

from connectors.jobs.attempt import (
    ENDED,
    RETURN_SECONDS,
    RUNNING,
    SLACK_SECONDS,
    WAITING,
    JobAttempt,
    is_rerun,
    is_same_attempt,
    requeue_time,
)
from connectors.jobs.combine import combine_snapshots, combine_sources, link
from connectors.jobs.edits import with_snapshot_edits
from connectors.jobs.snapshots import event_times, next_time
from erelong_protocol.records import Job

log = logging.getLogger(__name__)

_DIGITS = re.compile(r"[0-9]+")
_PARENT_ID = re.compile(r"[0-9]+(?=[_+])")


def merged(sources: Iterable[Iterable[JobAttempt]], *, up_to_date: bool = False) -> list[JobAttempt]:
    """The attempts in some sources, in order of submission. Of sources with equal rank, the first is trusted.

    An edit that nothing is known to follow has no date, and is left out. A service must be `up_to_date`, so for
    one it comes last.
    """
    records = [list(source) for source in sources]
    latest = cache(lambda: max(one.job.latest_time for each in records for one in each) if up_to_date else math.inf)
    ranked = sorted((_merge_by_key(each, latest) for each in records if each), key=lambda each: each[0].source_rank)
    attempts = ranked.pop(0) if ranked else []
    if ranked:
        while ranked:
            _add_source(attempts, ranked.pop(0))
        attempts = _merge_by_key(attempts, latest)
    attempts = _fold_plain_ids(attempts)
    attempts.sort(key=_submit_order)
    link_attempts(attempts)
    return attempts


def _merge_by_key(records: list[JobAttempt], latest: Callable[[], float]) -> list[JobAttempt]:
    """One source's records, merged. `latest` dates an edit that nothing follows."""
    times = cache(lambda with_ended: event_times(records, with_ended=with_ended))

    def date(record: JobAttempt) -> float:
        """An edit that only a snapshot shows is dated at the first thing that must have happened after the snapshot."""
        after, before, lists_ended = record.snapshot or (math.inf, None, False)
        own = next_time(event_times([known[record.job.key]], with_ended=True), after)
        return min(filter(None, (own, before or next_time(times(lists_ended), after))), default=0) or latest()

    known: dict[str, JobAttempt] = {}
    versions: dict[str, list[JobAttempt]] = {}
    clashes: set[str] = set()
    for record in records:
        key = record.job.key
        while (seen := known.get(key)) and (runs := _separate_runs(seen, record)):
            if runs[0] is not seen:
                versions.pop(key, None)
            known[key], record = runs
            key = record.job.key
        if seen and seen.stage == record.stage == ENDED and _started_apart(seen.job, record.job):
            clashes.add(record.job.job_id)
        if seen or (record.edits and record.snapshot):
            versions.setdefault(key, [seen] if seen else []).append(record)
        known[key] = combine_snapshots(seen, record) if seen else record
    for key, each in versions.items():
        known[key] = with_snapshot_edits(known[key], each, date)
    if clashes:
        log.warning(
            "Records of different runs share a job id and a submit time, so only the last to end is kept. "
            "Ids affected: %d, such as %r. If they are tasks of an array, export an id for each.",
            len(clashes),
            min(clashes),
        )
    return list(known.values())


def _separate_runs(one: JobAttempt, other: JobAttempt) -> tuple[JobAttempt, JobAttempt] | None:
    """Two records with one key as two attempts, if the log left a rerun with the first run's submit time."""
    first, second = sorted((one, other), key=lambda each: (each.job.start_time or math.inf, each.job.attempt))
    job = first.job
    if job.end_time is None or (job.start_time is not None and job.start_time == second.job.start_time):
        return None
    if not is_rerun(second.job, job.attempt, job.end_time, interrupted=first.interrupted):
        return None
    return first, second.as_submitted(requeue_time(second.job, job.end_time))


def _started_apart(one: Job, other: Job) -> bool:
    return bool(one.start_time and other.start_time and abs(one.start_time - other.start_time) > SLACK_SECONDS)


def _add_source(attempts: list[JobAttempt], source: Sequence[JobAttempt]) -> None:
    """Match each attempt of a further source with at most one that is known, the nearest."""
    indices: dict[str, list[int]] = defaultdict(list)
    for index, attempt in enumerate(attempts):
        indices[attempt.job.job_id].append(index)
    taken: set[int] = set()
    for new in source:
        matches = [
            (_distance(attempts[index].job, new.job), index)
            for index in indices.get(new.job.job_id, ())
            if index not in taken and is_same_attempt(attempts[index], new)
        ]
        if matches:
            _, index = min(matches)
            taken.add(index)
            attempts[index] = combine_sources(attempts[index], new)
        else:
            attempts.append(new)


def _distance(one: Job, other: Job) -> float:
    pairs = ((one.submit_time, other.submit_time), (one.start_time, other.start_time))
    return sum(SLACK_SECONDS if a is None or b is None else abs(a - b) for a, b in pairs)


def _fold_plain_ids(attempts: list[JobAttempt]) -> list[JobAttempt]:
    """Fold a plain `12` into `12_3` or `12+0`. It is a raw id, or else stands for the tasks that have not started."""
    members: dict[str, list[int]] = defaultdict(list)
    for index, attempt in enumerate(attempts):
        if parent := _PARENT_ID.match(attempt.job.job_id):
            for name in {parent[0], attempt.raw_id or parent[0]}:
                members[name].append(index)
    folded = set()
    for index, plain in enumerate(attempts):
        if candidates := members.get(plain.job.job_id):
            same = [each for each in candidates if is_same_attempt(attempts[each], plain)]
            if plain.job.start_time is not None:
                same = same if len(same) == 1 else []  # one run can't be that of several tasks
            elif plain.stage == ENDED:
                same = [each for each in same if attempts[each].job.start_time is None]
            for each in same:
                member = attempts[each]
                renamed = plain.with_fields(job_id=member.job.job_id, array_id=member.job.array_id)
                attempts[each] = combine_sources(member, replace(renamed, raw_id=member.raw_id))
            if same or (plain.stage == WAITING and any(_is_task_of(attempts[each], plain) for each in candidates)):
                folded.add(index)
    return [attempt for index, attempt in enumerate(attempts) if index not in folded] if folded else attempts


def _is_task_of(task: JobAttempt, array: JobAttempt) -> bool:
    return task.raw_id is None and is_same_attempt(replace(task, raw_id=array.job.job_id), array)


def _submit_order(attempt: JobAttempt) -> tuple[float, tuple[int, ...], str]:
    job = attempt.job
    plain = job.job_id.isascii() and job.job_id.isdecimal()
    numbers = (int(job.job_id),) if plain else tuple(map(int, _DIGITS.findall(job.job_id)))
    return job.submit_time or 0, numbers, job.job_id


def link_attempts(attempts: list[JobAttempt]) -> None:
    """Number the attempts of jobs that went back to the queue, where the log did not."""
    repeated = {job_id for job_id, count in Counter(each.job.job_id for each in attempts).items() if count > 1}
    latest: dict[str, int] = {}
    for index, attempt in enumerate(attempts):
        job = attempt.job
        if job.job_id not in repeated or job.submit_time is None:
            continue
        if (before := latest.get(job.job_id)) is not None:
            earlier = attempts[before]
            gap = job.submit_time - earlier.job.latest_time
            # Without -D, sacct drops an attempt from view the moment it is requeued, so it was last seen running.
            vanished = earlier.stage == RUNNING and earlier.job.user == job.user and gap >= 0
            if vanished or (earlier.interrupted and gap <= RETURN_SECONDS):
                attempts[before], attempts[index] = link(earlier, attempt)
        latest[job.job_id] = index


def may_return(attempts: Iterable[JobAttempt], after: float) -> list[JobAttempt]:
    """Of attempts in order of submission, those whose job may be back in the queue `after` a time."""
    last = {attempt.job.job_id: attempt for attempt in attempts}.values()
    return [attempt for attempt in last if attempt.interrupted and attempt.job.latest_time + RETURN_SECONDS >= after]
