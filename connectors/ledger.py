"""What has been told of each job, so that a live log gives only what is new."""

from __future__ import annotations

import logging
from itertools import islice
from typing import Any

from msgspec import Struct

from connectors.story import ENDED, RETURN_SECONDS, RUNNING, WAITING, Story
from predictors.records import Job, Kind

log = logging.getLogger(__name__)

MOST_OPEN, MOST_ENDED = 200_000, 20_000

News = list[tuple[Kind, float, Job]]


class _Told(Struct, frozen=True, array_like=True):
    stage: int
    attempt: int
    held: bool
    eligible_time: int | float | None


class Ledger(Struct):
    """Bounded, plain data. Jobs are listed by `Job.key`."""

    open: dict[str, _Told] = {}
    ended: dict[str, int | float] = {}
    """The end times of the jobs that ended last."""
    forgotten_until: int | float | None = None
    """Jobs that ended at or before this time have been dropped from `ended`, and count as told."""
    interrupted: dict[str, tuple[int, int | float]] = {}
    """By job id: the number and end time of an attempt that another may follow."""
    origin: str | None = None
    other_origins: list[str] = []
    latest: int | float | None = None
    """The time of the latest event."""

    def news(self, story: Story, now: float) -> News:
        """The events that a sighting adds to what has been told, which from now on includes them."""
        job = story.job
        told = self.open.get(job.key)
        if not self._is_ours(story) or (story.stage < told.stage if told else self._is_over(job)):
            return []
        story = story.as_attempt(told.attempt if told else self._attempt(job))
        horizon = max(now, self.latest or 0, job.submit_time or 0)
        moments = self._since(told, story, horizon) if told else _first_sight(story, horizon)
        self.enter(story, horizon)
        news: News = [(kind, time, story.known_at(kind, time)) for kind, time in moments if time is not None]
        if news:
            self.latest = max(self.latest or 0, *(time for _, time, _ in news))
        return news

    def enter(self, story: Story, horizon: float) -> None:
        """Record a story as told."""
        job = story.job
        self.origin = self.origin or story.origin
        if job.end_time is None:
            self.open[job.key] = _Told(story.stage, job.attempt, _is_held(story, horizon), job.eligible_time)
            return
        self.open.pop(job.key, None)
        self.ended[job.key] = job.end_time
        if story.interrupted:
            self.interrupted[job.job_id] = (job.attempt, job.end_time)

    def prune(self, *, settled: bool) -> None:
        """Forget the oldest jobs. Rows of one burst come in any order, so until it has `settled` there is more room."""
        if len(self.ended) > MOST_ENDED * (1 if settled else 10):
            self.forgotten_until = limit = sorted(self.ended.values())[-(MOST_ENDED * 9 // 10) - 1]
            self.ended = {key: end for key, end in self.ended.items() if end > limit}
        tables: tuple[tuple[dict[str, Any], int], ...] = ((self.open, MOST_OPEN), (self.interrupted, MOST_ENDED))
        for table, most in tables:
            for key in list(islice(table, max(len(table) - most, 0))):
                del table[key]

    def _is_ours(self, story: Story) -> bool:
        if story.origin == story.job.cluster:
            self.origin = story.origin
        if story.origin is None or self.origin in (None, story.origin):
            return True
        if story.origin not in self.other_origins and len(self.other_origins) < 100:
            self.other_origins.append(story.origin)
            log.warning(
                "Reading jobs of cluster %r and skipping those of %r. See --cluster.", self.origin, story.origin
            )
        return False

    def _is_over(self, job: Job) -> bool:
        if job.end_time is not None and self.forgotten_until is not None and job.end_time <= self.forgotten_until:
            return True
        return job.key in self.ended

    def _attempt(self, job: Job) -> int:
        if job.job_id in self.interrupted and job.submit_time is not None:
            attempt, end = self.interrupted[job.job_id]
            if abs(job.submit_time - end) <= RETURN_SECONDS:
                return attempt + 1
        return 1

    def _since(self, told: _Told, story: Story, horizon: float) -> list[tuple[Kind, float | None]]:
        job = story.job
        moments: list[tuple[Kind, float | None]] = []
        if told.stage == WAITING:
            if _is_held(story, horizon):
                if not told.held:
                    # sacct doesn't say when: it was no earlier than the last thing that is known.
                    moments.append(("held", story.holds[-1][0] if story.holds else self.latest or job.submit_time))
            elif told.held or (told.eligible_time is not None and (job.eligible_time or 0) > told.eligible_time):
                moments.append(("eligible", job.eligible_time or (self.latest if story.stage == WAITING else None)))
            moments.append(("started", job.start_time))
        return [*moments, ("ended", job.end_time)]


def _is_held(story: Story, horizon: float) -> bool:
    return story.stage == WAITING and (story.job.state == "held" or (story.job.eligible_time or 0) > horizon)


def _first_sight(story: Story, horizon: float) -> list[tuple[Kind, float | None]]:
    """A job that is past waiting gets no `submitted`: a forecast made now could not be an honest one."""
    job = story.job
    if story.stage == ENDED:
        return [("ended", job.end_time)]
    if story.stage == RUNNING:
        return [("started", job.start_time)]
    released = story.held and not _is_held(story, horizon)
    return [("submitted", job.submit_time), ("eligible", job.eligible_time if released else None)]
