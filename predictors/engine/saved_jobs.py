"""Open jobs as they are saved. What an array's tasks have in common is saved once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from erelong_protocol.lru import LruDict
from predictors.engine.open_job import Forecasts, JobFacts, OpenJob, Packed
from predictors.engine.prediction import JobPrediction
from predictors.state.codec import from_bytes, to_bytes

_FACTS = len(JobFacts.__struct_fields__)


class SavedJob(JobFacts, kw_only=True):
    """A prediction that is `shared` is given by its index, and is not among the `forecasts`.

    `followers` are the ids of the next jobs, which differ from this one in nothing else.
    """

    forecasts: bytes | Forecasts
    shared: int | None = None
    followers: list[str] = field(default_factory=list)


class SavedJobs(Struct):
    jobs: list[SavedJob] = []
    shared: list[bytes] = []

    @classmethod
    def of(cls, entries: Iterable[OpenJob]) -> SavedJobs:
        saved, indices, first = cls(), dict[int, int](), None
        for entry in entries:
            stored, index = entry.stored if isinstance(entry.stored, Packed) else entry.read(), None
            if isinstance(stored, Forecasts) and stored.prediction and stored.prediction.jobs > 1:
                if first and _can_follow(entry, stored, first):
                    saved.jobs[-1].followers.append(entry.request.job_id)
                    continue
                if (index := indices.setdefault(id(stored.prediction), len(indices))) == len(saved.shared):
                    saved.shared.append(to_bytes(stored.prediction))
                stored = replace(stored, prediction=None)
            first, data = (
                None if index is None else entry,
                stored.data if isinstance(stored, Packed) else to_bytes(stored),
            )
            saved.jobs.append(SavedJob(*astuple(entry)[:_FACTS], forecasts=data, shared=index))
        return saved

    def entries(self, unpacked: LruDict[str, OpenJob]) -> Iterator[OpenJob]:
        shared = [from_bytes(data, JobPrediction) for data in self.shared]
        for saved in self.jobs:
            entry, stored = OpenJob(*astuple(saved)[:_FACTS]), saved.forecasts
            entry.job = entry.request if entry.job == entry.request else entry.job
            entry.stored = Packed(stored if isinstance(stored, bytes) else to_bytes(stored), unpacked)
            if saved.shared is not None:
                entry.forecasts.prediction = shared[saved.shared]
            yield entry
            if saved.followers:
                if (lent := entry.lend()) is None:
                    raise ValueError(f"job {entry.key} has no forecast for its followers to share")
                yield from (entry.copy(job_id, lent) for job_id in saved.followers)


def _can_follow(entry: OpenJob, own: Forecasts, first: OpenJob) -> bool:
    if own.prediction is not first.prediction or own.update or own.scores or own.questions or own.finishes:
        return False
    if (lent := first.lend()) is None:
        return False
    follower = first.copy(entry.request.job_id, lent)
    return astuple(follower)[:_FACTS] == astuple(entry)[:_FACTS] and follower.forecast == own.scored
