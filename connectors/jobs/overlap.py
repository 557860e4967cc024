"""History that overlaps what a feed has already emitted: what is new in it, and what was misread before."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from connectors.jobs.attempt import ENDED, JobAttempt
from connectors.jobs.emitted import EmittedState, submit_time_in

_HOUR, _DAY = 3600, 86400


class Unemitted(NamedTuple):
    """What a history adds.

    `begun` gives, by key, the stage up to which some of the `attempts` have been emitted. The `known` ones were
    emitted whole, and need only be recorded. It `is_old` if it ends too early to say which jobs are open.
    """

    attempts: list[JobAttempt]
    begun: dict[str, int]
    known: list[JobAttempt]
    is_old: bool


def unemitted(attempts: list[JobAttempt], emitted: EmittedState, source: str, *, is_current: bool) -> Unemitted:
    """Unless a history `is_current`, it may be older than what was emitted, and its open jobs long over."""
    if not (attempts and (emitted.open or emitted.ended)):
        return Unemitted(attempts, {}, [], is_old=False)
    ids = {_id_in(key) for key in (*emitted.open, *emitted.ended)}
    repeated = _repeated_days(attempts, emitted)
    last = max(attempt.job.latest_time for attempt in attempts)
    is_old = not is_current and last < _superseded_before(emitted.latest or 0, emitted)
    found = Unemitted([], {}, [], is_old)
    for each in attempts:
        attempt = emitted.match(each, source) if each.job.job_id in ids else each
        if attempt is None:
            continue
        job, end = attempt.job, attempt.job.end_time
        if known := emitted.open.get(job.key):
            if attempt.stage > known.stage:
                found.attempts.append(attempt.as_attempt(known.attempt))
                found.begun[job.key] = known.stage
        elif end is None:
            if not (is_old or job.key in emitted.ended):
                found.attempts.append(attempt)
        elif job.key in emitted.ended or (end // _DAY in repeated and emitted.is_forgotten(end)):
            found.known.append(attempt)
        else:
            found.attempts.append(attempt)
    return found


class Burst:
    """The lines that come to a followed file in one go. They may be older history, which opens no job for good."""

    def __init__(self, emitted: EmittedState) -> None:
        self._emitted, self._latest = emitted, emitted.latest or 0
        self._last, self._has_ended = 0.0, False
        self._opened: set[str] = set()

    def observe(self, attempt: JobAttempt) -> bool:
        """Take a record before `EmittedState` does. Returns whether its job is from well before what was emitted."""
        job, time, has_ended = attempt.job, attempt.job.latest_time, attempt.stage == ENDED
        self._last, self._has_ended = max(self._last, time), self._has_ended or has_ended
        if not has_ended and self._is_old(time) and self._emitted.is_new(job):
            self._opened.add(job.key)
        return bool(self._opened) and job.key in self._opened

    def left_open(self) -> list[str]:
        """Once it is over, the jobs to give up on. Only finished jobs date it, since a job may wait for weeks."""
        is_old = self._opened and self._has_ended and self._is_old(self._last)
        return sorted(self._opened & self._emitted.open.keys()) if is_old else []

    def _is_old(self, time: float) -> bool:
        return time < self._latest - _HOUR and time < self._cutoff

    @cached_property
    def _cutoff(self) -> float:
        return _superseded_before(self._latest, self._emitted)


def has_moved(attempts: Sequence[JobAttempt], emitted: EmittedState) -> bool:
    """Whether most of the emitted jobs that are among these attempts now have other keys. A few may be reruns."""
    keys, ids = {attempt.job.key for attempt in attempts}, {attempt.job.job_id for attempt in attempts}
    found = Counter(key in keys for key in (*emitted.open, *emitted.ended) if _id_in(key) in ids)
    return found[False] > found[True]


def without_abandoned(attempts: list[JobAttempt], emitted: EmittedState) -> list[JobAttempt]:
    """Of logs that are read again, leave out unfinished jobs that were given up on long ago."""
    ids, since = set(map(_id_in, emitted.open)), (emitted.latest or 0) - 2 * _DAY
    if ids.union(map(_id_in, emitted.ended)).isdisjoint(attempt.job.job_id for attempt in attempts):
        return attempts
    return [one for one in attempts if one.stage == ENDED or one.job.job_id in ids or one.job.latest_time >= since]


def correct(
    attempts: Sequence[JobAttempt], emitted: EmittedState, poller: str | None, *, has_new_files: bool
) -> list[str]:
    """Move the emitted jobs that have ended to their correct keys. Returns the open ones that were misread.

    What came from the `poller` is correct whatever the options.
    """
    keys, ids = {attempt.job.key for attempt in attempts}, {attempt.job.job_id for attempt in attempts}
    moved = has_moved(attempts, emitted) or keys.isdisjoint((*emitted.open, *emitted.ended))
    ended = [attempt for attempt in attempts if attempt.job.end_time is not None]
    pairs = _paired(ended, emitted)
    shift = pairs[0][1] - emitted.ended[pairs[0][0]][0] if pairs else 0
    emitted.ended |= {new: (end, emitted.ended.pop(old)[1]) for old, end, new in pairs}
    if emitted.forgotten_until is not None:
        since = (
            min(span.first for span in emitted.forgotten.values()) if has_new_files and emitted.forgotten else -math.inf
        )
        emitted.forgotten_until += shift
        record_forgotten((attempt for attempt in ended if attempt.job.latest_time >= since + shift), emitted)
    emitted.latest, emitted.leap, emitted.expired_at = None, None, 0
    return [
        key
        for key, known in emitted.open.items()
        if key not in keys and known.source != poller and (moved or _id_in(key) in ids)
    ]


def record_forgotten(attempts: Iterable[JobAttempt], emitted: EmittedState) -> None:
    """Rebuild `EmittedState.forgotten` from a history."""
    emitted.forgotten = {}
    for attempt in attempts:
        if (end := attempt.job.end_time) is not None and end <= (emitted.forgotten_until or -1):
            emitted.forget(attempt.job.job_id, end)


def drop_rejected(emitted: EmittedState) -> None:
    """Drop the rows from the future that release 0.1.0 recorded, though a service rejected them."""
    latest = emitted.latest or 0
    emitted.ended = {key: ended for key, ended in emitted.ended.items() if ended[0] <= latest}
    emitted.interrupted = {job_id: last for job_id, last in emitted.interrupted.items() if last[1] <= latest}
    emitted.open = {key: known for key, known in emitted.open.items() if (submit_time_in(key) or 0) <= latest}
    emitted.forgotten_until = emitted.forgotten_until and min(emitted.forgotten_until, latest)


def _paired(ended: Sequence[JobAttempt], emitted: EmittedState) -> list[tuple[str, float, str]]:
    """For each ended job that is found again, oldest first: its emitted key, its true end, and its true key."""
    ends = sorted((end, key) for key, (end, _) in emitted.ended.items())
    ids = {_id_in(key) for key in emitted.ended}
    runs: dict[str | float, list[JobAttempt]] = defaultdict(list)
    for attempt in ended:
        if attempt.job.job_id in ids:
            runs[attempt.job.job_id].append(attempt)
    by_id = bool(runs)
    if not by_id:  # so it is the ids that were misread
        for attempt in ended:
            runs[attempt.job.latest_time].append(attempt)
    candidates = [(end, key, runs[_id_in(key) if by_id else end]) for end, key in ends]
    shifts = Counter(found[0].job.latest_time - end for end, _, found in candidates if len(found) == 1)
    usual = shifts.most_common(1)[0][0] if shifts else 0
    pairs = []
    for end, key, found in candidates:
        if found:
            distances = [abs(attempt.job.latest_time - end - usual) for attempt in found]
            job = found.pop(distances.index(min(distances))).job
            pairs.append((key, job.latest_time, job.key))
    return pairs


def _superseded_before(latest: float, emitted: EmittedState) -> float:
    """A history that ends before this time is too old to say which jobs are open. A quiet log of today is not."""
    remembered_from = emitted.forgotten_until or min((end for end, _ in emitted.ended.values()), default=0)
    return max(latest - _DAY, min(latest - _HOUR, remembered_from))


def _repeated_days(attempts: Sequence[JobAttempt], emitted: EmittedState) -> set[int]:
    """The days on which a history has only the forgotten jobs, and not others instead or as well.

    Where it has more, nothing says which are new. All are emitted then, if an engine is sure to take them as older
    history, which it learns only where it knows nothing newer.
    """
    ends = [end for attempt in attempts if (end := attempt.job.end_time) is not None]
    first, last = min(ends, default=0), max(ends, default=0)
    samples = {span.job_id for span in emitted.forgotten.values() if first <= span.last <= last}
    if samples and not any(attempt.job.job_id in samples for attempt in attempts):
        return set()
    counts, recent = Counter(end // _DAY for end in ends if emitted.is_forgotten(end)), (emitted.latest or 0) - _DAY
    return {day for day, span in emitted.forgotten.items() if counts[day] <= span.jobs or span.last > recent}


def _id_in(key: str) -> str:
    return key.rpartition("/")[0]
