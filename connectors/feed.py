"""Log files as a `Source`: what they hold already, in history's order, and then each line as it comes."""

from __future__ import annotations

import hashlib
import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from connectors.capacity import Capacities, capacity_events, warn_of_unused
from connectors.errors import InputError, Rejected
from connectors.formats import FORMATS
from connectors.formats.base import FormatError, Record, Tracker
from connectors.history import Collector, History, in_reading_order
from connectors.ledger import Ledger
from connectors.lines import explained, read_lines
from connectors.options import ReadOptions
from connectors.reader import Reader, check_options
from connectors.tail import Position, Tail
from predictors.records import Event

log = logging.getLogger(__name__)

BATCH = 1000
QUIET_SECONDS = 0.2
TICK_SECONDS = 10

_EVENTS_A_LINE = 10**6
"""A live event is numbered from its line, so its number does not depend on how reading was batched."""


class _FileState(Struct, kw_only=True):
    source: str
    position: Position | None = None
    reader: Any = None
    lines: int = 0
    """Lines read under this path, counting on through rotations."""
    lines_before: tuple[int, int] = (0, 0)
    """What `lines` was when the previous file began, and when this one did."""
    sequence: int = 0


class _Replay(Struct, kw_only=True):
    """History that is being sent. It is all that is needed to rebuild the same events under the same numbers."""

    files: dict[str, _FileState]
    now: float
    final: bool
    source: str = ""
    sent: int = 0


class _State(Struct, kw_only=True):
    version: Literal[1] = 1
    cluster: str
    files: dict[str, _FileState] = {}
    trackers: dict[str, Any] = {}
    ledger: Ledger = msgspec.field(default_factory=Ledger)
    latest_read_at: float = 0
    history: _Replay | None = None
    capacities: dict[str, int] = {}
    """As last sent."""


def _new_source() -> str:
    return f"live-{uuid.uuid4().hex[:16]}"


def _key(path: Path) -> str:
    return path.absolute().as_uri()  # which, unlike a path, is always valid text


class _File:
    """One path, with all that is kept for it."""

    def __init__(
        self, path: Path, state: _FileState, options: ReadOptions, on_reject: Callable[[Rejected], None], now: float
    ) -> None:
        self.path, self.state, self._on_reject = path, state, on_reject
        self.reader = Reader(path, options, self._reject, state.reader)
        self.tail = Tail(path, state.position)
        self.backlog_lines = state.lines
        self.read_at: float | None = now if state.reader else None
        """When lines last came, if the parser may be keeping records back."""
        self._needs_source = self.tail.moved
        if self._needs_source and self.tail.position.offset == 0:
            self._begin_file()

    def poll(self, now: float, *, follow: bool) -> list[Record]:
        state = self.state
        lines, new_file = self.tail.read(BATCH, final=not follow)
        records: list[Record] = []
        for raw, is_backlog in lines:
            state.lines += 1
            self.backlog_lines = state.lines if is_backlog else self.backlog_lines
            records += self.reader.feed(raw, state.lines)
            self.read_at = now
        if new_file:
            self._begin_file()
        if self.read_at is not None and self.tail.at_end and (not follow or abs(now - self.read_at) >= QUIET_SECONDS):
            records += self.reader.flush(final=not follow)
            self.read_at = None
        return records

    @property
    def caught_up(self) -> bool:
        return self.tail.at_end and (self.read_at is None or self.state.lines > self.backlog_lines)

    def save(self) -> _FileState:
        return replace(self.state, position=self.tail.position, reader=self.reader.snapshot())

    def _begin_file(self) -> None:
        state = self.state
        state.lines_before = (state.lines_before[1], state.lines)
        if self._needs_source:
            # Before the restart we may have sent lines, since lost, whose numbers this file's lines would take.
            state.source, self._needs_source = _new_source(), False

    def _reject(self, line: int, reason: str) -> None:
        previous, current = self.state.lines_before
        self._on_reject(Rejected(str(self.path), line - (current if line > current else previous), reason))


class Feed:
    """The events of some log files. `saved` is an earlier `snapshot()`; a path that it doesn't know is history."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        on_reject: Callable[[Rejected], None],
        saved: dict[str, Any] | None = None,
        *,
        follow: bool = True,
        capacities: Capacities | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        check_options(options)
        self._options, self._on_reject, self._follow, self._clock = options, on_reject, follow, clock
        self._capacities = dict(capacities or {})
        self._rejected = 0
        self._caught_up = self._announced = False
        self._active_at = clock()
        self._files: dict[str, _File] = {}
        self._history: History | None = None
        self._snapshot: dict[str, Any] | None = None

        by_key = {_key(path): path for path in in_reading_order(paths)}
        if not follow:
            for path in by_key.values():
                with explained(path):
                    path.stat()
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._restore(saved, by_key)
            self._load_history({key: path for key, path in by_key.items() if key not in self._files})
            on_failure.pop_all()

    @property
    def caught_up(self) -> bool:
        return self._caught_up

    @property
    def rejected(self) -> int:
        return self._rejected

    def next_batch(self) -> list[Event]:
        if not self._announced:
            self._announced = True
            return []  # so that the runner stores history's extent before it sends any of it
        now = self._clock()
        if self._history is not None and self._state.history is not None:
            events = self._replay(self._history, self._state.history, now)
        else:
            events = self._poll(now)
        if events or now < self._active_at:
            self._active_at = now
        return self._capacity_news(events) + (events or self._tick(now))

    def snapshot(self) -> dict[str, Any]:
        if self._snapshot is None:
            self._snapshot = self._save()
        # Until history is all sent, the rest stays as it was before history was read.
        history = self._state.history and _plain(self._state.history)
        return self._snapshot | {"history": history, "capacities": dict(self._state.capacities)}

    def close(self) -> None:
        for file in self._files.values():
            file.tail.close()

    def _reject(self, rejected: Rejected) -> None:
        self._rejected += 1
        self._on_reject(rejected)

    def _open(self, key: str, path: Path, state: _FileState) -> _File:
        file = self._files[key] = _File(path, state, self._options, self._reject, self._clock())
        return file

    def _restore(self, saved: dict[str, Any] | None, paths: dict[str, Path]) -> None:
        options = self._options
        try:
            state = self._state = msgspec.convert(saved, _State) if saved else _State(cluster=options.cluster)
            if state.cluster != options.cluster:
                raise InputError(
                    f"the saved state is for cluster {state.cluster!r}. Give that --cluster, or another --state."
                )
            self._trackers: dict[str, Tracker] = {
                name: FORMATS[name].tracker(options, tracker) for name, tracker in state.trackers.items()
            }
            for key, path in paths.items():
                if key in state.files:
                    self._open(key, path, state.files[key]).reader.strict = False
        except (FormatError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"the saved position is damaged ({error}). Start with an empty --state.") from None

    def _save(self) -> dict[str, Any]:
        files = self._state.files | {key: file.save() for key, file in self._files.items()}
        trackers = {name: tracker.snapshot() for name, tracker in self._trackers.items()}
        return _plain(replace(self._state, files=files, trackers=trackers, history=None))

    def _load_history(self, paths: dict[str, Path]) -> None:
        replay, self._state.history = self._state.history, None
        if not paths:
            return
        self._snapshot = self._save()
        if replay is None or not self._reopen(paths, replay):
            if replay is not None:
                log.warning("The files changed before their history was all sent, so it is being sent afresh.")
            replay = _Replay(files={}, now=self._clock(), final=not self._follow)
            for key, path in paths.items():
                file = self._open(key, path, _FileState(source=_new_source()))
                file.tail.skip_existing(whole_lines=self._follow)
                replay.files[key] = replace(file.state, position=file.tail.position)

        collector = Collector(self._options, self._trackers)
        digest = hashlib.sha256(ascii(astuple(self._options)).encode())
        for key in paths:
            file = self._files[key]
            if (stream := file.tail.file) is not None:
                with explained(file.path):
                    stream.seek(0)
                    lines = _hashed(read_lines(stream, file.tail.position.offset), digest.update)
                    file.state.lines = file.backlog_lines = collector.read(file.reader, lines, final=replay.final)
            file.reader.strict = False
        self._history = History(collector.stories(replay.now), replay.now)
        if self._history.jobs:
            warn_of_unused(self._capacities, self._history.stories)
        source = f"history-{digest.hexdigest()[:32]}"
        self._state.history = replace(replay, source=source, sent=replay.sent if source == replay.source else 0)

    def _reopen(self, paths: dict[str, Path], replay: _Replay) -> bool:
        """Find the files of an unfinished history again, as they were."""
        if paths.keys() != replay.files.keys():
            return False
        files = [self._open(key, path, replace(replay.files[key])) for key, path in paths.items()]
        if not any(file.tail.lost for file in files):
            return True
        for file in files:
            file.tail.close()
        return False

    def _replay(self, history: History, replay: _Replay, now: float) -> list[Event]:
        start, replay.sent = replay.sent, min(replay.sent + BATCH, len(history))
        events = [history.event(index, replay.source) for index in range(start, replay.sent)]
        if replay.sent == len(history):
            ledger = self._state.ledger
            for story in history.stories:
                ledger.enter(story, history.horizon)
            ledger.prune(settled=True)
            if len(history):
                ledger.latest = max(ledger.latest or 0, history.event(len(history) - 1).time)
                self._state.latest_read_at = now
            self._history = self._state.history = self._snapshot = None
        return events

    def _poll(self, now: float) -> list[Event]:
        events: list[Event] = []
        ledger = self._state.ledger
        latest = ledger.latest
        for file in self._files.values():
            before = (file.tail.position, file.read_at, file.state.lines_before)
            for record in file.poll(now, follow=self._follow):
                events += self._events(file, record, now)
            if before != (file.tail.position, file.read_at, file.state.lines_before):
                self._snapshot = None
        self._caught_up = all(file.caught_up for file in self._files.values())
        if ledger.latest != latest:
            self._state.latest_read_at = now
        if self._snapshot is None:
            ledger.prune(settled=all(file.read_at is None for file in self._files.values()))
        return events

    def _events(self, file: _File, record: Record, now: float) -> Iterator[Event]:
        name = file.reader.format or ""
        if name not in self._trackers:
            self._trackers[name] = FORMATS[name].tracker(self._options, None)
        for story in self._trackers[name].add(record, now):
            for kind, moment, job in self._state.ledger.news(story, now):
                file.state.sequence = max(file.state.sequence + 1, record.line * _EVENTS_A_LINE)
                yield Event(
                    cluster=job.cluster,
                    source=file.state.source,
                    sequence=file.state.sequence,
                    time=moment,
                    kind=kind,
                    retrospective=record.line <= file.backlog_lines,
                    job=job,
                )

    def _capacity_news(self, following: list[Event]) -> list[Event]:
        """What has changed in the stated capacities. It waits until the logs have given it a time."""
        state = self._state
        moment = following[0].time if following else state.ledger.latest
        if moment is None or state.capacities == self._capacities:
            return []
        before, state.capacities = state.capacities, self._capacities
        past = bool(following) and following[0].retrospective
        return capacity_events(before, self._capacities, state.cluster, moment, past=past)

    def _tick(self, now: float) -> list[Event]:
        latest = self._state.ledger.latest
        if not (self._follow and self._caught_up) or latest is None or now - self._active_at < TICK_SECONDS:
            return []
        self._active_at = now
        # On the log's own clock, so that following an old capture does not jump the engine by years.
        moment = min(now, latest + max(now - self._state.latest_read_at, 0))
        return [Event(cluster=self._options.cluster, time=int(moment), kind="tick")]


def _plain(state: Struct) -> dict[str, Any]:
    """A deep copy made of JSON's own types, so that it equals what a runner reads back."""
    data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(state))
    return data


def _hashed(lines: Iterable[bytes], update: Callable[[bytes], None]) -> Iterator[bytes]:
    for line in lines:
        update(line)
        yield line
    update(b"\0")
