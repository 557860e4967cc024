"""What a log tells of one attempt of a job, and the events that follow from it.

Every event's job is built here, so this is the one place that decides what is known when.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from predictors.records import OPEN_STATES, Job, Kind

WAITING, RUNNING, ENDED = range(3)

RETURN_SECONDS = 3600
"""A job id that is back this soon after an interruption is the same job. Later, the id has been reused."""


class Story(Struct, frozen=True, gc=False):
    """One attempt, as far as a log has told it."""

    job: Job
    line: int = 0
    request: Job | None = None
    """The job as known at submit, where that is less than, or not the same as, `job.request()`."""
    held: bool = False
    """Whether it was not eligible to run when submitted."""
    holds: tuple[tuple[int, bool], ...] = ()
    """When it was held (`True`) and released (`False`) while waiting, if the log says."""
    interrupted: bool = False
    """Whether it ended in a way that can put the job back in the queue, in a log that doesn't count attempts."""
    origin: str | None = None
    """The log's own name for the cluster."""

    @property
    def stage(self) -> int:
        if self.job.state not in OPEN_STATES:
            return ENDED
        return RUNNING if self.job.state == "running" else WAITING

    def as_attempt(self, attempt: int) -> Story:
        if attempt <= self.job.attempt:
            return self
        request = self.request and replace(self.request, attempt=attempt)
        return replace(self, job=replace(self.job, attempt=attempt), request=request)

    def known_at(self, kind: Kind, time: float) -> Job:
        """The job that an event of this kind may carry."""
        if kind == "ended":
            return self.job
        request = self.request or self.job.request()
        if kind == "started":
            # A job may ask for several partitions. By now it is in one.
            partition, eligible = self.job.partition or request.partition, self.job.eligible_time
            return replace(request, state="running", partition=partition, eligible_time=eligible, start_time=time)
        if kind == "eligible":
            return replace(request, eligible_time=time)
        return replace(request, state="held") if kind == "held" or self.held else request
