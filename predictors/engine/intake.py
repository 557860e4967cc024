"""The way of an event into an engine: past the repeats, through the clock, and to the part that it concerns."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from erelong_protocol.lru import LruDict
from erelong_protocol.records import (
    JOB_KINDS,
    MAX_SECONDS_AHEAD,
    Event,
    Job,
    RecordError,
    Release,
    Site,
    Texts,
)
from erelong_protocol.scheduler_id import check_scheduler
from predictors.engine.clock import MAX_STEP
from predictors.engine.forecaster import Forecaster
from predictors.engine.lifecycle import Lifecycle
from predictors.engine.open_job import OpenJob
from predictors.engine.publishing import Output
from predictors.engine.saved_state import Facts
from predictors.training.request import from_hashed_bytes
from predictors.transfer.model import TransferModel

MAX_SOURCES = 10_000
MAX_TIMELINES = 1000
EVENTS_AN_ARRAY_REVIEW = 8
"""A review costs as much as several events, so besides each tick only one in so many brings one. No submit does."""

_TIMELESS_KINDS = frozenset(("site", "release", "load", "copied", "resources", "queue"))
"""These leave the clock alone. The time of a trainer, a node or another cluster says nothing of this cluster's, and
must not hide that its scheduler has gone silent."""


class Intake:
    def __init__(
        self, cluster: str, facts: Facts, forecaster: Forecaster, jobs: Lifecycle, transfer: TransferModel
    ) -> None:
        self._cluster, self._facts, self._forecaster = cluster, facts, forecaster
        self._jobs, self._transfer = jobs, transfer
        self._store, self._clock, self._counts, self._trends = facts.jobs, facts.clock, facts.counts, facts.trends

    def together(self, before: Event, events: Sequence[Event]) -> int:
        events = events[: self._jobs.room_behind(job) if (job := _job_of(before)) else 0]
        if len(events) < 2 or self.is_repeat(events[0]):
            return 1
        return len(events) if self._store.can_open_all([*filter(None, map(_job_of, events))]) else 1

    def apply(self, events: Sequence[Event], weights: bytes | None) -> Output:
        """Several events are of new tasks that share a prediction. Time and sequence move on to the last one's."""
        event = events[-1]
        if event.cluster != self._cluster:
            raise RecordError(f"this engine is for cluster {self._cluster!r}, not {event.cluster!r}")
        if event.private or event.scheduler != self._facts.scheduler:
            self._identify(event)
        if self.is_repeat(event) or (event.retrospective and event.timeline in self._facts.timelines[:-1]):
            self._counts["duplicates"] += len(events)
            return []
        if event.kind in _TIMELESS_KINDS:
            output = self._take_timeless(event, weights)
            self._count(event)
            return output
        if event.timeline and [event.timeline] != self._facts.timelines[-1:]:
            self._begin_timeline(event.timeline, event.time)
        if self._begins_run(event):
            self._clock.settle()
        job = _job_of(events[0])
        entry = self._store.find(job) if job else None
        if job and not self._jobs.is_new(event, job, entry):
            self._count(event, "duplicates")
            return []
        self._count(event, events=len(events))
        if job:
            output = self._follow(event, job, entry, [one.job.job_id for one in events[1:] if one.job])
        elif event.kind == "capacity":
            self._clock.move_until_next(event.time)
            output = self._jobs.take_facts(event)
        else:
            output = (
                self._advance(event) + self._jobs.take_facts(event) + self._jobs.publisher.review(event.retrospective)
            )
        if event.kind == "submitted" and self._facts.sharing.has_borrowed and len(output) == len(events):
            return output  # which tells the trends nothing new
        self._trends.observe(event, output, self._clock.now)
        # Only after news of a job: while a feed is cut, every open job would seem to outlast its forecast.
        for finding in self._trends.scan(float(self._clock.latest_job)) if job else ():
            self._forecaster.on_finding(finding)
        self._store.pack()
        return output

    def rewind(self, now: float) -> None:
        latest = now + MAX_SECONDS_AHEAD
        if self._clock.now <= latest:
            return
        self._jobs.expire([entry for entry in self._store if entry.job.latest_time > latest])
        # Not to `now` itself, or all that has happened since the last true event would pass for older history.
        times = [job.latest_time for job in self._store.recent()]
        self._clock.set_back(max((time for time in times if time <= now), default=now))
        self._rewind()

    def is_repeat(self, event: Event) -> bool:
        if event.source is None or event.sequence is None:
            return False
        return event.sequence <= self._sources(event).get(event.source, -1)

    def _take_timeless(self, event: Event, weights: bytes | None) -> Output:
        if event.kind == "site" and event.site:
            self._facts.site = event.site
        elif event.kind == "release" and event.release:
            self._apply_release(event.release, weights)
        elif event.kind in ("load", "copied"):
            self._transfer.take(event)
        else:
            return self._jobs.take_facts(event)
        return []

    def _identify(self, event: Event) -> None:
        self._facts.scheduler = check_scheduler(self._cluster, self._facts.scheduler, event.scheduler, event.replaces)
        if event.private and not self._facts.site.private:
            self._facts.site = Site(private=True)

    def _begins_run(self, event: Event) -> bool:
        """Without a source, history and submits are taken to come in order of time."""
        if event.source is not None and event.sequence is not None:
            return event.kind == "tick" or event.source not in self._facts.sequences
        return event.retrospective or event.kind in ("tick", "submitted")

    def _begin_timeline(self, timeline: str, time: float) -> None:
        """A simulator's next run. What was learned stays, while its time and its job ids begin again."""
        self._facts.timelines = [
            *(known for known in self._facts.timelines[1 - MAX_TIMELINES :] if known != timeline),
            timeline,
        ]
        if self._store.recent():
            self._jobs.expire(list(self._store))
            self._facts.run += 1
            self._jobs.learner.even_out(self._store.recent())
            self._store.forget_closed()
            self._facts.batches.ended_arrays.clear()
            self._clock.restart(time)
            self._rewind()

    def _advance(self, event: Event) -> Output:
        before = self._clock.now
        self._clock.move(event)
        if self._clock.now > before:
            self._jobs.remaining.pass_time(float(before), self._clock.for_models)
        self._jobs.work.pass_time(float(before), self._clock.for_models)
        if self._clock.now < before - MAX_STEP:
            self._rewind()
        output = self._jobs.fire_timers(event) if self._store.next_due < self._clock.now else []
        is_passed = event.job and (event.kind == "submitted" or self._counts[event.kind] % EVENTS_AN_ARRAY_REVIEW)
        return output if event.retrospective or is_passed else output + self._jobs.publisher.review_array()

    def _rewind(self) -> None:
        for part in (self._forecaster, self._trends):
            part.rewind(self._clock.now)
        self._jobs.rewind()

    def _follow(self, event: Event, job: Job, entry: OpenJob | None, like: Sequence[str]) -> Output:
        is_history = self._clock.is_history(event)
        output = [] if is_history else self._advance(event)
        if entry and entry.key not in self._store.jobs:  # it has just expired
            entry = self._store.find(job)
        if entry or not (event.script or event.deck):  # texts count when a job is first seen
            return output + self._jobs.follow(event, job, entry, like, is_history=is_history)
        with self._forecaster.features.texts.read(job, Texts(event.script, event.deck), strict=False) as job:
            return output + self._jobs.follow(event, job, None, like, is_history=is_history)

    def _apply_release(self, release: Release, weights: bytes | None) -> None:
        refit = self._forecaster.refits.get(release.model)
        if refit is None:
            raise RecordError(f"this engine has no model named {release.model!r}")
        try:
            arrays = None if release.sha256 is None else from_hashed_bytes(weights, release.sha256)
            refit.apply_release(release.cut, arrays, float(self._clock.now))
        except ValueError as error:
            raise RecordError(f"the release for {release.model} can't be used: {error}") from None

    def _count(self, event: Event, counter: str | None = None, events: int = 1) -> None:
        self._counts[counter or event.kind] += events
        if event.source is not None and event.sequence is not None:
            self._sources(event).put(event.source, event.sequence, MAX_SOURCES)

    def _sources(self, event: Event) -> LruDict[str, int]:
        """Monitors have a table of their own, so that thousands of nodes can't push a scheduler's feed out."""
        return self._facts.monitors if event.kind == "load" else self._facts.sequences


def _job_of(event: Event) -> Job | None:
    if event.kind == "submitted" and event.job and event.job.submit_time is None:
        return replace(event.job, submit_time=event.time)
    return event.job if event.kind in JOB_KINDS else None
