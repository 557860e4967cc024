"""The jobs that an engine knows: the open ones, and those that closed lately."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct, field
from msgspec.structs import replace

from erelong_protocol.lru import LruDict
from erelong_protocol.records import Job, JobView
from predictors.engine.open_job import OpenJob
from predictors.engine.saved_jobs import SavedJobs
from predictors.state.codec import Number

MAX_OPEN_JOBS = 250_000
LARGE_SHARE, RESERVED_SHARE = 0.01, 0.1
"""An array that has the first share of that room can't grow into the second, so other people keep their forecasts."""
MAX_CLOSED_KEYS = 200_000
"""Closed jobs are recognised when their events come again. Each takes two keys: with its submit time and without."""
MAX_CLOSED_VIEWS = 2_000
"""How many closed jobs can still be looked up."""
MAX_UNPACKED = 2_000
"""Beyond this many open jobs, those that were needed longest ago have their forecasts packed."""


class JobStore(Struct, dict=True):
    """Finds the job that an event is about, and keeps each open job's timer and review time.

    The open `jobs` are saved by themselves. `expired` has the number of forecasts that were issued for each job that
    was dropped without an end. `cleared_at` is when a full store was last cleared of stale jobs.
    """

    reviews: LruDict[str, Number] = field(default_factory=LruDict)
    closed: LruDict[str, None] = field(default_factory=LruDict)
    expired: LruDict[str, int] = field(default_factory=LruDict)
    views: LruDict[str, JobView] = field(default_factory=LruDict)
    cleared_at: Number | None = None

    def __post_init__(self) -> None:
        self.jobs: dict[str, OpenJob] = {}
        self.states = Counter[str]()
        self._unpacked: LruDict[str, OpenJob] = LruDict()
        self._latest: dict[str, OpenJob] = {}
        self._timers: list[tuple[float, str]] = []

    def restore(self, saved: SavedJobs) -> None:
        for entry in saved.entries(self._unpacked):
            self._list(entry)
        self._rebuild_timers()

    def __len__(self) -> int:
        return len(self.jobs)

    def __iter__(self) -> Iterator[OpenJob]:
        return iter(self.jobs.values())

    def sweep(self) -> Iterator[OpenJob]:
        """All jobs, for reading their forecasts. They are packed again on the way."""
        for entry in list(self):
            yield entry
            self.pack()

    def may_pack(self, entry: OpenJob) -> None:
        self._unpacked[entry.key] = entry

    def pack(self) -> None:
        """Call it only while no job's `forecasts` are in use."""
        while len(self._unpacked) > MAX_UNPACKED:
            self._unpacked.popitem(last=False)[1].pack(self._unpacked)

    def update(self, entry: OpenJob, job: Job) -> None:
        """Set what is known of a job, where that may change its state."""
        if self.jobs.get(entry.key) is entry:
            self.states[entry.job.state] -= 1
            self.states[job.state] += 1
        entry.job = job

    @property
    def is_crowded(self) -> bool:
        """Whether only the reserved room is left, if any."""
        return len(self.jobs) >= MAX_OPEN_JOBS * (1 - RESERVED_SHARE)

    def has_room(self, siblings: int) -> bool:
        """For one more job, whose array has so many open tasks."""
        return not self.is_crowded if siblings > LARGE_SHARE * MAX_OPEN_JOBS else len(self.jobs) < MAX_OPEN_JOBS

    def find(self, job: Job) -> OpenJob | None:
        """The open attempt that `job` describes. Where either lacks a submit time, the id alone decides."""
        if entry := self.jobs.get(job.key):
            return entry
        entry = self._latest.get(job.job_id)
        if entry is None or job.key in self.closed:
            return None
        if job.submit_time is None:
            return entry
        started = entry.started_at
        return entry if entry.request.submit_time is None and (started is None or job.submit_time < started) else None

    def latest(self, job_id: str) -> OpenJob | JobView | None:
        return self._latest.get(job_id) or self.views.get(job_id)

    def is_closed(self, job: Job) -> bool:
        return job.key in self.closed

    def can_open_all(self, jobs: Sequence[Job]) -> bool:
        """Whether there is plenty of room for these jobs, and none is known or among them twice."""
        ids, keys = {job.job_id for job in jobs}, [job.key for job in jobs]
        return (
            len(ids) == len(jobs) <= MAX_OPEN_JOBS * (1 - RESERVED_SHARE) - len(self.jobs)
            and all(table.keys().isdisjoint(ids) for table in (self._latest, self.views))
            and all(table.keys().isdisjoint(keys) for table in (self.jobs, self.closed, self.expired))
        )

    def open(self, entry: OpenJob) -> None:
        before = self._latest.get(entry.request.job_id)
        if before:
            before.is_latest, entry.is_latest = entry.older, not entry.older
        self._list(entry)
        self.closed.pop(f"{entry.request.job_id}/", None)
        entry.issued += self.expired.pop(entry.key, 0)

    def close(self, entry: OpenJob, *, ended: bool) -> None:
        """Remove an open job. One that expired, and has not `ended`, may still report its end."""
        job_id = entry.request.job_id
        if listed := self.jobs.pop(entry.key, None):
            self.states[listed.job.state] -= 1
        forecast = entry.forecast
        self._unpacked.pop(entry.key, None)
        self.reviews.pop(entry.key, None)
        if self._latest.get(job_id) is entry:
            del self._latest[job_id]
        if entry.older and not entry.issued:
            return  # it would push out the recent jobs, and its date is enough to know it by
        if not ended:
            # If it comes back, its forecasts must not take ids that were already used.
            self.expired.put(entry.key, entry.issued, MAX_CLOSED_KEYS)
        else:
            for key in (entry.key, entry.job.key, f"{job_id}/"):
                self.closed.put(key, None, MAX_CLOSED_KEYS)
            self.views.put(job_id, JobView(entry.job, forecast), MAX_CLOSED_VIEWS)

    def forget_closed(self) -> None:
        for table in (self.closed, self.expired, self.views):
            table.clear()

    def rename_cluster(self, name: str) -> None:
        """Forecasts that were issued keep their ids, since outcomes name them by those."""
        for entry in self.sweep():
            entry.request, entry.job = replace(entry.request, cluster=name), replace(entry.job, cluster=name)
            own = entry.forecasts
            own.scored, own.update = (one and replace(one, cluster=name) for one in (own.scored, own.update))
        for job_id, view in list(self.views.items()):
            forecast = view.forecast and replace(view.forecast, cluster=name)
            self.views[job_id] = JobView(replace(view.job, cluster=name), forecast)

    def recent(self) -> list[Job]:
        """The open jobs, and the closed ones that can be looked up."""
        return [*(entry.job for entry in self), *(view.job for view in self.views.values())]

    def set_timer(self, entry: OpenJob, time: float) -> None:
        """Set a job's one timer. The heap keeps replaced timers until they surface or pile up."""
        entry.due = time
        heapq.heappush(self._timers, (time, entry.key))
        if len(self._timers) > 4 * len(self.jobs) + 1000:
            self._rebuild_timers()

    @property
    def next_due(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def due_before(self, time: float) -> Iterator[OpenJob]:
        while self._timers and self._timers[0][0] < time:
            due, key = heapq.heappop(self._timers)
            if (entry := self.jobs.get(key)) and entry.due == due:
                yield entry

    def review_at(self, entry: OpenJob, time: float | None) -> None:
        """Put a job at the back of the review queue, or with `None` take it out."""
        self.reviews.pop(entry.key, None)
        if time is not None:
            self.reviews[entry.key] = time

    def rewind_reviews(self, time: float) -> None:
        self.reviews = LruDict((key, min(due, time)) for key, due in self.reviews.items())

    def due_for_review(self, time: float, limit: int) -> list[OpenJob]:
        return [self.jobs[key] for key, due in islice(self.reviews.items(), limit) if due <= time]

    def _list(self, entry: OpenJob) -> None:
        self.jobs[entry.key] = entry
        self.states[entry.job.state] += 1
        if entry.is_latest:
            self._latest[entry.request.job_id] = entry

    def _rebuild_timers(self) -> None:
        self._timers = sorted((entry.due, key) for key, entry in self.jobs.items())
