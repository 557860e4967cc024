"""A cluster's logs and poller as one `Source`: first the past, in history's order, and then new events as they come."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from connectors.errors import InputError, Rejected
from connectors.feed.backfill import Backfill
from connectors.feed.capacity import Capacities, capacity_events, warn_of_unused
from connectors.feed.history import future_dated_reason, in_reading_order
from connectors.feed.liveness import is_replay
from connectors.feed.logs import Logs
from connectors.feed.migration import migrate
from connectors.feed.packing import Tables, pack, unpack
from connectors.feed.protocols import FactSource, Gone, OpenPoller, Poller
from connectors.feed.state import FeedState, SavedOptions, file_key, position_errors, to_json
from connectors.feed.status import FeedStatus, SourceStatus
from connectors.formats import FORMATS
from connectors.io.lines import input_errors
from connectors.jobs.attempt import is_ahead
from connectors.jobs.news import JobEvents
from connectors.jobs.overlap import Burst
from connectors.jobs.source_priority import SourcePriority
from connectors.parsing.families import FamilyPatterns
from connectors.parsing.format import Record, Sample
from connectors.parsing.options import ReadOptions
from connectors.parsing.reader import check_options
from connectors.tailing.followed import FollowedFile, new_source
from erelong_protocol.facts import Resources
from erelong_protocol.records import JOB_KINDS, MAX_SECONDS_AHEAD, Event

log = logging.getLogger(__name__)

BATCH = 1000
TICK_SECONDS = 10
_REPLAY_SECONDS = 60

SMALL_STATE_JOBS = 2000
JOBS_SAVED_PER_SECOND = 4000
"""A snapshot's cost grows with its jobs. Above `SMALL_STATE_JOBS`, a busy feed takes one only at this rate."""
_IDLE_SECONDS = 1
_BURST_SECONDS = 60
_MAX_EVENTS = 2 * BATCH
"""The most events in a batch. One line can stand for a whole array."""


class Feed:
    """The events of one cluster. `saved` is an earlier `snapshot()`; a file that it doesn't know is history."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        on_reject: Callable[[Rejected], None],
        saved: dict[str, Any] | None = None,
        *,
        follow: bool = True,
        capacities: Capacities | None = None,
        poller: OpenPoller | None = None,
        facts: FactSource | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        check_options(options)
        self._options, self._on_reject, self._follow, self._clock = options, on_reject, follow, clock
        self._capacities, self._fact_source = dict(capacities or {}), facts
        self._families = FamilyPatterns(options.family_patterns)
        self.rejected = 0
        self.caught_up = self._started = self._changed = False
        self._active_at = self._ticked_at = self._saved_at = self._settled_at = clock()
        self._poller: Poller | None = None
        self._backfill: Backfill | None = None
        self._unsent: Iterator[Event] | None = None
        """The rest of the events of lines that have been read. No position can be taken until they are all out."""
        self._bursts: dict[FollowedFile, Burst] = {}
        self._snapshot: dict[str, Any] | None = None
        self._has_new_file = self._is_clock_checked = self._has_ticked = self._is_stale = False
        self._replayed_at: float | None = None
        # What can't be replayed is numbered afresh in each run, so a new event never takes an old one's number.
        self._source, self._numbers = new_source(), count(1)

        if not follow:
            for path in paths:
                with input_errors(path):
                    path.stat()
        self._logs = Logs({file_key(path): path for path in in_reading_order(paths)}, options, self._reject)
        self._files = self._logs.files
        self._labels = {file_key(path): f"log-{number}" for number, path in enumerate(paths, 1)}
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._restore(saved, poller)
            self._load_history()
            on_failure.pop_all()

    @property
    def formats(self) -> set[str]:
        """The formats that have been detected in the logs so far."""
        return {file.reader.format for file in self._files.values() if file.reader.format}

    @property
    def origin(self) -> str | None:
        """The logs' own name for their cluster, once they have given one."""
        return (self._backfill.history.origin if self._backfill else None) or self._emitted.origin

    @property
    def status(self) -> FeedStatus:
        sources = {self._labels[key]: file.status for key, file in self._files.items()}
        if poller := self._poller:
            is_silent, is_failing = self._emitted.latest is None, poller.failures > 0 and poller.polled_at is None
            sources[poller.name] = SourceStatus(is_silent, failures=poller.failures, is_failing=is_failing)
        return FeedStatus(self._options.cluster, self.rejected, sources)

    def next_batch(self) -> list[Event]:
        if not self._started:
            self._started = True
            return []  # so that the runner stores history's extent before it sends any of it
        now = self._clock()
        events = self._send_history(self._backfill, now) if self._backfill else self._poll(now)
        if events or now < self._active_at:
            self._active_at = now
        return (
            self._capacity_changes(events) + self._facts(now) + [*map(self._families.event, events)] + self._tick(now)
        )

    def snapshot(self) -> dict[str, Any]:
        if self._snapshot is None or (self._changed and self._unsent is None and self._may_save()):
            self._snapshot, self._changed, self._saved_at = self._save(), False, self._clock()
            self._has_new_file = False
        # Until history is all sent, the rest stays as it was before history was read.
        backfill = self._state.backfill and to_json(self._state.backfill)
        return self._snapshot | {"backfill": backfill, "capacities": dict(self._state.capacities)}

    def close(self) -> None:
        self._logs.close()
        for source in filter(None, (self._poller, self._fact_source)):
            source.close()

    def _reject(self, rejected: Rejected) -> None:
        self.rejected += 1
        self._on_reject(rejected)

    def _restore(self, saved: dict[str, Any] | None, poller: OpenPoller | None) -> None:
        options = self._options
        with position_errors():
            fresh = FeedState(cluster=options.cluster, options=SavedOptions.of(options))
            state = self._state = msgspec.convert(migrate(saved), FeedState) if saved else fresh
            if state.cluster != options.cluster:
                raise InputError(
                    f"the saved state is for cluster {state.cluster!r}. Give that --cluster, or another --state."
                )
            tables, state.tables = unpack(state.tables), ""
            self._emitted, self._priority = tables.emitted, SourcePriority(tables.emitted, tables.waiting)
            for name, tracker in tables.trackers.items():
                self._logs.trackers[name] = FORMATS[name].tracker(options, tracker)
            self._logs.resume(state, self._clock())
            self._poller = poller(self._emitted, self._reject, state.pollers) if poller else None

    def _may_save(self) -> bool:
        jobs, now = len(self._emitted) + 10 * len(self._priority.waiting), self._clock()
        if jobs <= SMALL_STATE_JOBS or self._has_new_file or (self.caught_up and not self._follow):
            return True
        # An idle feed has time to spare, and what it saves then is all that a clean shutdown leaves.
        idle = self.caught_up and self._saved_at < self._active_at + _IDLE_SECONDS <= now
        return idle or abs(now - self._saved_at) >= jobs / JOBS_SAVED_PER_SECOND

    def _save(self) -> dict[str, Any]:
        state, poller = self._state, self._poller
        files = state.files | {key: file.save() for key, file in self._files.items()}
        pollers = state.pollers | ({poller.name: poller.snapshot()} if poller else {})
        trackers = {name: tracker.snapshot() for name, tracker in self._logs.trackers.items()}
        tables = pack(Tables(self._emitted, trackers, self._priority.waiting))
        return to_json(replace(state, files=files, pollers=pollers, tables=tables, backfill=None))

    def _load_history(self) -> None:
        state, logs, emitted, now = self._state, self._logs, self._emitted, self._clock()
        is_correction = logs.were_misread(state, emitted, self._poller, now)
        progress, state.backfill = state.backfill, None
        if is_correction:
            log.warning("The logs were read with other options before, so they are being read again.")
            self._priority.waiting.clear()
        elif logs.are_all_open:
            return
        self._snapshot = self._save()
        self._backfill = backfill = logs.backfill(
            progress, emitted, self._poller, now, follow=self._follow, is_correction=is_correction
        )
        state.backfill = backfill.state
        if backfill.history.jobs and not (is_correction or backfill.is_old):
            warn_of_unused(self._capacities, (attempt.job.partition for attempt in backfill.history.attempts))

    def _send_history(self, backfill: Backfill, now: float) -> list[Event]:
        events, state, latest = backfill.next_batch(BATCH), self._state, self._emitted.latest
        if backfill.is_sent:
            backfill.record_all(now)
            if self._emitted.latest != latest:
                state.latest_read_at = now
            if backfill.is_old:
                for key in backfill.state.files:
                    self._files[key].modified_at()  # so that adding an old file does not count as a write
            else:
                state.liveness.learn(backfill.history.seconds_backwards())
            state.options = SavedOptions.of(self._options)
            self._backfill = state.backfill = self._snapshot = None
        return events

    def _poll(self, now: float) -> list[Event]:
        latest, poller, files = self._emitted.latest, self._poller, self._files.values()
        events = self._rewind(now)
        # A poller that has history sends it first, or the logs' new events would overtake it.
        if not (poller and poller.history_from is not None and not poller.caught_up):
            self._unsent = self._unsent or chain.from_iterable(self._read_file(file, now) for file in files)
            events += islice(self._unsent, _MAX_EVENTS)
            self._unsent = self._unsent if len(events) >= _MAX_EVENTS else None
        # The rest of a live array is no backlog.
        caught_up = (self._unsent is None or (self._follow and self.caught_up)) and all(
            file.caught_up for file in files
        )
        if poller and (caught_up or poller.caught_up or poller.history_from is not None):
            events += self._read_poller(poller, now)
        caught_up &= poller is None or poller.caught_up
        if self._priority.waiting:
            events += self._release(now, everything=caught_up and not self._follow)
        self.caught_up = caught_up and (self._follow or not self._priority.waiting)
        if self._emitted.latest != latest:
            if not poller and is_replay(latest, self._state.latest_read_at, self._emitted.latest, now):
                self._replayed_at = now
            self._state.latest_read_at = now
        quiet = all(file.unflushed_at is None for file in files)
        if settled := quiet or (caught_up and abs(now - self._settled_at) >= _BURST_SECONDS):
            self._settled_at = now
        self._emitted.prune(settled=settled)
        events += self._withdraw_all(self._emitted.overdue(), past=not caught_up)
        self._emitted.limit_open()
        return events

    def _rewind(self, now: float) -> list[Event]:
        """Recover from a position that is ahead, as it also is once the machine's clock has been put back."""
        if self._is_clock_checked and (self._emitted.latest or 0) <= now + MAX_SECONDS_AHEAD:
            return []
        self._is_clock_checked, liveness = True, self._state.liveness
        liveness.written_at = min(liveness.written_at, now)
        return self._withdraw_all(self._emitted.rewind(now), past=True)

    def _withdraw_all(self, keys: list[str], *, past: bool) -> list[Event]:
        self._changed |= bool(keys)
        return self._numbered([event for key in keys for event in self._withdraw(Gone(key, past))])

    def _withdraw(self, gone: Gone) -> Iterator[Event]:
        """Withdraw a job. Nothing says when it left, so that is dated at the latest known event."""
        if job := self._emitted.withdraw(gone.key, self._options.cluster):
            yield from _events([("withdrawn", self._emitted.latest or 0, job)], past=gone.retrospective)

    def _read_file(self, file: FollowedFile, now: float) -> Iterator[Event]:
        before, began = (file.tail.position, file.unflushed_at), (file.state.source, file.state.lines_before)
        records = file.poll(BATCH, now, follow=self._follow)
        self._changed |= before != (file.tail.position, file.unflushed_at)
        if began != (file.state.source, file.state.lines_before):
            self._changed = self._has_new_file = True  # a position must name a file before its lines go out
        if file.last_line_at == now and file.state.lines > file.backlog_lines:
            self._state.liveness.record_write(now, watched=self._has_ticked)
        self._priority.last_seen = self._last_seen()
        if records and file not in self._bursts:
            self._bursts[file] = Burst(self._emitted)
        for record in records:
            past = record.line <= file.backlog_lines
            if type(record) is Sample:
                yield record.event(self._options.cluster, file.state.source, file.number(record), past=past)
            else:
                yield from self._events_of(file, record, now, past=past)
        if file.unflushed_at is None and (burst := self._bursts.pop(file, None)):
            yield from self._withdraw_all(burst.left_open(), past=True)

    def _events_of(self, file: FollowedFile, record: Record, now: float, *, past: bool) -> Iterator[Event]:
        name, ahead, seen_at = file.reader.format or "", None, self._time(now) or 0
        for attempt in self._logs.attempts(file, record, now):
            if is_ahead(attempt.job, now):
                ahead = attempt.job
                continue
            self._emitted.begin_timeline(attempt.timeline)
            is_past = self._bursts[file].observe(attempt) or past
            for kind, moment, job in self._priority.new_events(attempt, name, now, seen_at, past=is_past):
                yield Event(
                    cluster=job.cluster,
                    source=file.state.source,
                    sequence=file.number(record),
                    time=moment,
                    kind=kind,
                    retrospective=is_past,
                    timeline=attempt.timeline,
                    job=job,
                )
        if ahead:
            file.reject(record.line, future_dated_reason(ahead, now))

    def _read_poller(self, poller: Poller, now: float) -> list[Event]:
        before, results = poller.snapshot(), poller.poll()
        self._priority.last_seen = self._last_seen()
        self._changed |= bool(results) or before != poller.snapshot()
        events: list[Event] = []
        for found in results:
            if isinstance(found, Gone):
                events += self._withdraw(found)
                continue
            attempt, past, moment, script = found
            if moment is not None:
                if moment[1] > now + MAX_SECONDS_AHEAD:
                    continue
                job_events = self._priority.past_event(attempt, moment, poller.name)
            elif is_ahead(attempt.job, now):
                self._reject(Rejected(poller.name, attempt.line, future_dated_reason(attempt.job, now)))
                continue
            else:
                job_events = self._priority.new_events(attempt, poller.name, now, poller.polled_at or 0, past=past)
            events += _events(job_events, past=past, script=script)
        return self._numbered(events)

    def _last_seen(self) -> dict[str, float]:
        """When each kind of source last gave anything."""
        files = sorted(self._files.values(), key=lambda file: file.last_line_at)
        seen = {file.reader.format: file.last_line_at for file in files if file.reader.format}
        return seen | ({self._poller.name: self._poller.polled_at or 0} if self._poller else {})

    def _release(self, now: float, *, everything: bool) -> list[Event]:
        """Emit what lower-priority sources saw, where no better one has reported it in time."""
        released = list(islice(self._priority.release(now, everything=everything), BATCH))
        self._changed |= bool(released)
        return self._numbered([event for job_events, past in released for event in _events(job_events, past=past)])

    def _numbered(self, events: list[Event]) -> list[Event]:
        """Events that were found together, sorted by time and numbered."""
        events.sort(key=lambda event: (event.time, JOB_KINDS.index(event.kind)))
        return [replace(event, source=self._source, sequence=next(self._numbers)) for event in events]

    def _capacity_changes(self, following: list[Event]) -> list[Event]:
        """Events for the capacities that have changed. They wait until the sources have given a time."""
        state, capacities = self._state, self._capacities
        moment = following[0].time if following else self._emitted.latest
        if moment is None or state.capacities == capacities:
            return []
        before, state.capacities = state.capacities, capacities
        past = bool(following) and following[0].retrospective
        events = capacity_events(before, capacities, state.cluster, moment, past=past)
        return [replace(event, timeline=self._emitted.timeline) for event in events]

    def _facts(self, now: float) -> list[Event]:
        """Events for what the scheduler says of itself. They are not numbered, since a repeat changes nothing."""
        source = self._poller or self._fact_source
        event = partial(Event, cluster=self._options.cluster, time=int(now))
        return [
            event(kind="resources", resources=fact) if isinstance(fact, Resources) else event(kind="queue", queue=fact)
            for fact in (source.take_facts() if source else ())
        ]

    def _time(self, now: float) -> float | None:
        """The time by the sources. An archived log has its own, so that it does not move the engine on by years."""
        if self._poller:
            return self._poller.polled_at
        latest = self._emitted.latest
        return None if latest is None else int(self._state.liveness.time(latest, self._state.latest_read_at, now))

    def _tick(self, now: float) -> list[Event]:
        """A tick, if one is due. A busy feed ticks too, since ticks set the pace of an engine's updates."""
        if self._replayed_at is not None and abs(now - self._replayed_at) < _REPLAY_SECONDS:
            return []  # a tick would move the clock past the rows that are still to come, or back from the last
        if self._unsent or not (self._follow and self.caught_up) or (moment := self._time(now)) is None:
            return []
        is_first, liveness = not (self._has_ticked or self._poller), self._state.liveness
        if not (is_first and liveness.is_current) and abs(now - self._ticked_at) < TICK_SECONDS:
            return []
        if self._poller and moment <= self._ticked_at <= now:
            return []
        is_alive = bool(self._poller) or self._is_written(now)
        self._ticked_at, self._has_ticked = now, True
        if not (is_alive or is_first):
            return []
        # Even a stale log ticks once, at its last write, so that a service learns of its cluster.
        time = moment if is_alive else liveness.written_at if liveness.is_current else self._emitted.latest or 0
        return [Event(cluster=self._options.cluster, time=int(time), kind="tick")]

    def _is_written(self, now: float) -> bool:
        """Whether the logs have been written to recently."""
        liveness = self._state.liveness
        for file in self._files.values():
            if (modified := file.modified_at()) is not None:
                self._changed = True
                if not self._has_ticked:
                    liveness.record_write(min(modified, now), watched=False)
                elif file.last_line_at < self._ticked_at:
                    liveness.record_write(now, watched=True)  # by our own clock, since a file server's may be wrong
        was_stale, self._is_stale = self._is_stale, now - liveness.written_at > liveness.timeout
        if self._is_stale and not was_stale:
            log.warning(
                "No log has been written to for %.0f minutes, so the cluster will show as stale. Check what writes it.",
                (now - liveness.written_at) / 60,
            )
        return not self._is_stale


def _events(job_events: JobEvents, *, past: bool, script: str | None = None) -> Iterator[Event]:
    for kind, moment, job in job_events:
        yield Event(cluster=job.cluster, time=moment, kind=kind, retrospective=past, job=job, script=script)
        script = None
