"""Batches: the open tasks of an array, or a user's open jobs of one family and request."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct, field

from erelong_protocol.lru import LruDict
from erelong_protocol.records import Job
from predictors.engine.open_job import OpenJob
from predictors.scheduler.siblings import Siblings
from predictors.state.codec import Number

MAX_ENDED_ARRAYS = 2000
REUSE_SECONDS = 86400
"""An id that comes back this long after its array's last task is another array's."""

_ARRAY = "a"


def array_of(entry: OpenJob) -> str | None:
    """The id of a job's array, unless another user's array had that id first."""
    return entry.request.array_id if entry.batch.startswith(_ARRAY) else None


class ArrayRecord(Struct):
    """`ended` counts its tasks by how they ended. `published` has the p50 and p90 of its end, as last published."""

    user: str | None
    account: str | None
    ended: dict[str, int] = {}
    ended_at: Number = 0
    published: tuple[Number, ...] = ()

    def like(self, array_id: str, cluster: str) -> Job:
        """As much of a task as decides who may see it."""
        return Job(job_id=array_id, cluster=cluster, user=self.user, account=self.account, array_id=array_id)


class Batches(Struct, dict=True):
    """`arrays` have open tasks, and `reviews` has when each of several tasks is next looked at.

    `arrivals` has when each batch last grew, until it is asked about. It is asked about again at its size in `ask_at`.
    `credit` is how many such questions may be asked, and `asked` how many have been.
    """

    arrays: dict[str, ArrayRecord] = {}
    ended_arrays: LruDict[str, ArrayRecord] = field(default_factory=LruDict)
    reviews: LruDict[str, Number] = field(default_factory=LruDict)
    arrivals: LruDict[str, float] = field(default_factory=LruDict)
    ask_at: dict[str, int] = {}
    siblings: dict[str, Siblings] = {}
    credit: float = 0.0
    asked: int = 0

    def __post_init__(self) -> None:
        self.members: dict[str, dict[str, OpenJob]] = {}
        """Each batch's jobs, oldest first."""

    def restore(self, entries: Iterable[OpenJob]) -> None:
        for entry in entries:
            self._add(entry, entry.request.submit_time or 0)

    def tasks_of(self, array_id: str) -> list[OpenJob]:
        return list(self.members.get(_ARRAY + array_id, {}).values())

    def siblings_of(self, entry: OpenJob) -> Siblings:
        return self.siblings.get(entry.batch) or Siblings()

    def size_of(self, array_id: str | None) -> int:
        return len(self.members.get(_ARRAY + array_id, ())) if array_id else 0

    def is_task(self, entry: OpenJob) -> bool:
        """Whether a job is one of an array of several. In HTCondor, every job has an array's id."""
        return array_of(entry) in self.reviews

    def add(self, entry: OpenJob, now: float, ended_as: str | None = None) -> None:
        """A task that was requeued after it had `ended_as` something no longer counts as that."""
        self._add(entry, now)
        if (
            ended_as
            and self.is_task(entry)
            and (ended := self.arrays[entry.batch.removeprefix(_ARRAY)].ended).get(ended_as)
        ):
            ended[ended_as] -= 1
        self.arrivals.pop(entry.batch, None)
        self.arrivals[entry.batch] = float(now)

    def remove(self, entry: OpenJob, now: float, *, ended: bool) -> None:
        members, array_id = self.members[entry.batch], entry.batch.removeprefix(_ARRAY)
        del members[entry.key]
        record = self.arrays.get(array_id) if entry.batch.startswith(_ARRAY) else None
        if record and ended and entry.job.state != "requeued":
            record.ended[entry.job.state], record.ended_at = record.ended.get(entry.job.state, 0) + 1, now
        if members:
            if ended and (runtime := entry.runtime) is not None:
                self.siblings.setdefault(entry.batch, Siblings()).add(runtime)
            return
        self.siblings.pop(entry.batch, None)
        del self.members[entry.batch]
        self.arrivals.pop(entry.batch, None)
        self.ask_at.pop(entry.batch, None)
        if record:
            self.reviews.pop(array_id, None)
            self.ended_arrays.put(array_id, self.arrays.pop(array_id), MAX_ENDED_ARRAYS)

    def rewind(self, time: float) -> None:
        self.reviews = LruDict((array_id, min(due, time)) for array_id, due in self.reviews.items())
        self.arrivals = LruDict((batch, min(at, float(time))) for batch, at in self.arrivals.items())

    def _add(self, entry: OpenJob, now: float) -> None:
        job = entry.request
        if not entry.batch:
            # Not every source's array ids are unique, and another user's jobs are not the same array's.
            is_own = job.array_id and self.arrays.get(job.array_id, job).user == job.user
            entry.batch = f"{_ARRAY}{job.array_id}" if is_own else entry.scopes.exact
        members = self.members.setdefault(entry.batch, {})
        members[entry.key] = entry
        if len(members) > 2:
            return
        if not entry.batch.startswith(_ARRAY):
            return
        if (array_id := entry.batch.removeprefix(_ARRAY)) not in self.arrays:
            before = self.ended_arrays.pop(array_id, None)
            is_same = before and before.user == job.user and 0 <= now - before.ended_at < REUSE_SECONDS
            self.arrays[array_id] = before if before and is_same else ArrayRecord(job.user, job.account)
        if len(members) > 1 or self.arrays[array_id].ended:
            self.reviews.setdefault(array_id, now)
