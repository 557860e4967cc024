"""One prediction for several like jobs that come together, as an array's tasks do.

A job's wait depends on its place among them, so a prediction serves only a stretch, and is made for the job in its
middle. The stretches grow with the place: 1,000 tasks take 92 predictions, and 100,000 take 305.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from erelong_protocol.records import Event
from predictors.engine.job_store import JobStore
from predictors.engine.open_job import Borrowed, OpenJob

UNSHARED = 50
"""So many come first with a prediction each. To share among so few saves little time, and costs accuracy."""
GROWTH = 0.6


def stretch_at(place: int) -> int:
    """How many jobs, from this place in a row of like ones, differ too little to tell apart."""
    return max(int(max(place - UNSHARED, 0) ** GROWTH), 1)


def is_next_task(before: Event, event: Event) -> bool:
    """Whether two events submit tasks of one array, and differ only in the task's id and a rising sequence."""
    job, sequence = event.job, event.sequence
    if not (event.kind == "submitted" and job and job.array_id and before.job):
        return False
    is_next = before.sequence == sequence if before.sequence is None or sequence is None else before.sequence < sequence
    return is_next and replace(before, sequence=sequence, job=replace(before.job, job_id=job.job_id)) == event


class Sharing(Struct):
    """`key` is the job that was forecast last, `place` how many like it came just before, and `left` how many more
    may share its prediction. It `has_borrowed` if it took the prediction of the job before.
    """

    key: str = ""
    place: int = 0
    left: int = 0
    has_borrowed: bool = False

    def take(
        self, entries: Sequence[OpenJob], store: JobStore, now: float, *, retrospective: bool
    ) -> tuple[Borrowed | None, int]:
        """For like jobs that are to be forecast: what the first so many share with the last one, or else `None, 1`."""
        entry = entries[0]
        last, self.key, self.has_borrowed = store.jobs.get(self.key), entry.key, False
        if last is None or last is entry or not _became_alike(entry, last):
            self.place = self.left = 0
            return None, 1
        lent = last.lend() if self.left else None
        wanted = now, retrospective, entry.issued
        if not lent or (lent.scored.issued_at, lent.scored.retrospective, lent.scored.revision) != wanted:
            self.place += 1
            return None, 1
        count = min(self.left, len(entries))
        self.key, self.has_borrowed = entries[count - 1].key, True
        self.place, self.left = self.place + count, self.left - count
        return lent, count

    def begin_stretch(self) -> int:
        """For a job that gets a prediction of its own: for how many jobs that is, itself included."""
        self.left = stretch_at(self.place) - 1
        return self.left + 1

    def middle_of(self, jobs: int, count: int) -> int:
        """The place, among the latest `count`, of the job that a prediction for so many `jobs` was made for."""
        return jobs // 2 - (jobs - self.left - count)


def _became_alike(entry: OpenJob, last: OpenJob) -> bool:
    """Whether two jobs differ only in their ids. If so, the first takes the second's copies of what they share."""
    if entry.queued_at != last.queued_at or entry.started_at != last.started_at or entry.older != last.older:
        return False
    request = replace(last.request, job_id=entry.request.job_id)
    if request != entry.request or entry.job.state != last.job.state or entry.edited_running:
        return False
    if entry.job is entry.request:
        entry.job = request
    elif (job := replace(last.job, job_id=request.job_id)) == entry.job:
        entry.job = job
    entry.request, entry.known_scopes, entry.queued_at = request, last.scopes, last.queued_at
    if entry.batch == last.batch and entry.changed_at == last.changed_at:
        entry.batch, entry.changed_at = last.batch, last.changed_at
    return True
