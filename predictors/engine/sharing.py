"""One prediction for several like jobs that come together, as an array's tasks do.

A job's wait depends on its place among them, so a prediction serves only a stretch, and is made for the job in its
middle. The stretches grow with the place: 1,000 tasks take 92 predictions, and 100,000 take 305.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from erelong_protocol.records import Event
from erelong_protocol.texts import hashes_of
from predictors.engine.job_store import JobStore
from predictors.engine.open_job import Borrowed, OpenJob

UNSHARED = 50
"""So many come first with a prediction each. To share among so few saves little time, and costs accuracy."""
GROWTH = 0.6


def stretch_at(place: int) -> int:
    """How many jobs, from this place in a row of like ones, differ too little to tell apart."""
    return max(int(max(place - UNSHARED, 0) ** GROWTH), 1)


class Sharing(Struct):
    """`key` is the job that was forecast last, `place` how many like it came just before, and `left` how many more
    may share its prediction. `event` is that job's submit, until the engine takes another event.
    """

    key: str = ""
    place: int = 0
    left: int = 0
    event: Event | None = None

    def take(self, entry: OpenJob, store: JobStore, now: float, *, retrospective: bool) -> Borrowed | None:
        """Count a job that is to be forecast, and return what it can share with the last one."""
        last, self.key = store.jobs.get(self.key), entry.key
        if last is None or last is entry or not _became_alike(entry, last):
            self.place = self.left = 0
            return None
        self.place += 1
        if not (self.left and (lent := last.lend())):
            return None
        if (lent.scored.issued_at, lent.scored.retrospective, lent.scored.revision) != (
            now,
            retrospective,
            entry.issued,
        ):
            return None
        self.left -= 1
        return lent

    def repeated(self, event: Event, store: JobStore) -> OpenJob | None:
        """For a submit that is the last event over again but for a new id: its job, as a copy of the last one's.

        The job in the middle of a stretch is no mere copy, since the models learn from it.
        """
        before, job, last = self.event, event.job, store.jobs.get(self.key)
        if not (before and before.job and job and last and self.left):
            return None
        like = replace(before.job, job_id=job.job_id)
        if event != replace(before, sequence=event.sequence, job=like, script=event.script, deck=event.deck):
            return None
        if not (lent := last.lend()) or _is_middle(self.left - 1, lent.prediction.jobs):
            return None
        if (event.script or event.deck) and not any(hashes_of(job)):  # or else equal hashes show equal texts
            return None
        entry = last.copy(job.job_id)
        if store.has_seen(entry):
            return None
        entry.teaches, entry.unseen = False, True
        self.key, self.place, self.left = entry.key, self.place + 1, self.left - 1
        return entry

    def begin_stretch(self) -> int:
        """For a job that gets a prediction of its own: for how many jobs that is, itself included."""
        self.left = stretch_at(self.place) - 1
        return self.left + 1

    def is_middle(self, jobs: int) -> bool:
        """Whether the latest job is the one that a prediction for so many was made for."""
        return _is_middle(self.left, jobs)


def _is_middle(left: int, jobs: int) -> bool:
    return jobs - 1 - left == jobs // 2


def _became_alike(entry: OpenJob, last: OpenJob) -> bool:
    """Whether two jobs differ only in their ids. If so, the first takes the second's copies of what they share."""
    if (entry.queued_at, entry.started_at, entry.older) != (last.queued_at, last.started_at, last.older):
        return False
    request = replace(last.request, job_id=entry.request.job_id)
    if request != entry.request or entry.job.state != last.job.state or entry.edited_running:
        return False
    entry.request, entry.known_scopes, entry.queued_at = request, last.scopes, last.queued_at
    if (entry.batch, entry.changed_at) == (last.batch, last.changed_at):
        entry.batch, entry.changed_at = last.batch, last.changed_at
    if (job := request if last.job is last.request else replace(last.job, job_id=request.job_id)) == entry.job:
        entry.job = job
    return True
