"""Live merging of one cluster's sources. A poorer source's record waits, in case a richer one has the same job."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct

from connectors.jobs.attempt import ENDED, JobAttempt
from connectors.jobs.emitted import EmittedState
from connectors.jobs.news import JobEvents
from erelong_protocol.records import Kind

HEAD_START = 30
"""Seconds for which a richer source must have been active without the job, before a poorer one's record is used."""
MAX_DELAY = 900
"""How long a record waits for a richer source that is not active at all."""
MAX_WAITING = 20_000

_NEVER = 9
# By the start of a source's name: its rank for open jobs and for outcomes, best first.
_RANKS = {"sacct": (0, 0), "squeue": (0, 2), "jobcomp": (_NEVER, 1), "slurmctld": (3, 3)}


def _rank(source: str, attempt: JobAttempt) -> int | None:
    return next((ranks[attempt.stage == ENDED] for name, ranks in _RANKS.items() if source.startswith(name)), None)


class Deferred(Struct, frozen=True, array_like=True):
    """A poorer source's record that is waiting."""

    attempt: JobAttempt
    source: str
    arrived_at: float
    retrospective: bool


class SourcePriority:
    """Passes records on to an `EmittedState`. A `source` is the name of a format, or of a poller."""

    def __init__(self, emitted: EmittedState, waiting: dict[str, Deferred]) -> None:
        self._emitted, self.waiting = emitted, waiting
        self.last_seen: Mapping[str, float] = {}
        """The feed's sources, and when each was last active."""

    def new_events(self, attempt: JobAttempt, source: str, now: float, seen_at: float, *, past: bool) -> JobEvents:
        """The events that a record from `seen_at` adds, or none yet if a richer source may give them."""
        if not self._richer(attempt, source):
            matched = self._match(attempt, source)
            return self._emitted.new_events(matched, now, source, 0 if past else seen_at) if matched else []
        # Without its submit time, a record can't be matched with those of the richer source.
        if attempt.job.submit_time is not None and not self._emitted.has_ended(attempt.job):
            key = f"{source} {attempt.job.key} {attempt.stage}"
            arrived_at = self.waiting[key].arrived_at if key in self.waiting else now
            self.waiting[key] = Deferred(attempt, source, arrived_at, past)
        return []

    def past_event(self, attempt: JobAttempt, event: tuple[Kind, float], source: str) -> JobEvents:
        matched = self._match(attempt, source)
        return self._emitted.past_event(matched, *event, source) if matched else []

    def release(self, now: float, *, everything: bool) -> Iterator[tuple[JobEvents, bool]]:
        """For each record that has waited long enough: the events it still adds, and whether they are retrospective."""
        while self.waiting:
            key, first = next(iter(self.waiting.items()))
            if not (everything or len(self.waiting) > MAX_WAITING or self._is_due(first, now)):
                return
            del self.waiting[key]
            matched = self._match(first.attempt, first.source)
            fresh = matched is not None and self._emitted.is_progress(matched)
            events = self._emitted.new_events(matched, now, first.source) if matched and fresh else []
            yield events, first.retrospective

    def _match(self, attempt: JobAttempt, source: str) -> JobAttempt | None:
        return self._emitted.match(attempt, source) if len(self.last_seen) > 1 else attempt

    def _richer(self, attempt: JobAttempt, source: str) -> list[str]:
        own = len(self.last_seen) > 1 and _rank(source, attempt)
        return [other for other in self.last_seen if (_rank(other, attempt) or 0) < own] if own else []

    def _is_due(self, one: Deferred, now: float) -> bool:
        richer = self._richer(one.attempt, one.source)
        passed = all(self.last_seen[other] >= one.arrived_at + HEAD_START for other in richer)
        return passed or abs(now - one.arrived_at) >= MAX_DELAY
