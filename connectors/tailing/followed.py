"""One followed path: its tail, its parser, and the numbering of its lines."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from connectors.errors import Rejected
from connectors.feed.status import SourceStatus
from connectors.io.lines import input_errors, read_lines
from connectors.jobs.attempt import ENDED, JobAttempt
from connectors.parsing.format import Record
from connectors.parsing.options import ReadOptions
from connectors.parsing.reader import Reader
from connectors.tailing.position import Position
from connectors.tailing.rotation import RotationInProgressError, generations
from connectors.tailing.tail import Tail

QUIET_SECONDS = 0.2

_EVENTS_PER_LINE = 10**6
"""A live event is numbered from its line, so its number does not depend on how reading was batched."""


def new_source() -> str:
    return f"live-{uuid.uuid4().hex[:16]}"


class FileState(Struct, kw_only=True):
    """What is stored of a followed path. Its events are numbered under the name `source`."""

    source: str
    position: Position | None = None
    reader: Any = None
    lines: int = 0
    """Lines read under this path, counting on through rotations."""
    lines_before: tuple[int, int] = (0, 0)
    """What `lines` was when the previous file began, and when this one did."""
    sequence: int = 0
    early_line: int = 0
    """The line of the last attempt that was taken from the parser before it was flushed."""
    opened_at: float = 0
    modified_ns: int = 0
    """The file's modification time when it was last looked at."""
    is_silent: bool = False
    """Whether it has yet to give a record."""


def contains_position(path: Path, saved: FileState) -> bool:
    """Whether a log, or a file rotated from it, has what was read up to a position. A header alone proves nothing."""
    with suppress(RotationInProgressError), input_errors(path):
        return saved.lines > 1 and saved.position is not None and saved.position.find(generations(path)) is not None
    return False


class FollowedFile:
    """The records of one path. The first `backlog_lines` of its lines were written before this run began."""

    def __init__(
        self, path: Path, state: FileState, options: ReadOptions, on_reject: Callable[[Rejected], None], now: float
    ) -> None:
        self.path, self.state, self._options, self._on_reject = path, state, options, on_reject
        self.reader = Reader(path, options, self.reject, state.reader)
        self.tail = Tail(path, state.position)
        self.backlog_lines = state.lines
        self.unflushed_at: float | None = now if state.reader else None
        """When lines last came, if the parser may be keeping records back."""
        self.last_line_at = 0.0
        self._needs_source = self.tail.moved
        if self._needs_source and self.tail.position.offset == 0:
            self._begin_file()

    def poll(self, limit: int, now: float, *, follow: bool) -> list[Record]:
        state = self.state
        lines, new_file = self.tail.read(limit, final=not follow)
        records: list[Record] = []
        for raw, is_backlog in lines:
            state.lines += 1
            self.backlog_lines = state.lines if is_backlog else self.backlog_lines
            records += self.reader.feed(raw, state.lines)
            self.unflushed_at = self.last_line_at = now
        if new_file:
            self._begin_file()
        is_quiet = self.unflushed_at is not None and (not follow or abs(now - self.unflushed_at) >= QUIET_SECONDS)
        if is_quiet and self.tail.at_end:
            records += self.reader.flush(final=not follow)
            self.unflushed_at = None
        records = [
            record for record in records if not (isinstance(record, JobAttempt) and 0 < record.line <= state.early_line)
        ]
        if lines and self.unflushed_at is not None and self.tail.at_end:
            records += self._take_early()
        return records

    @property
    def caught_up(self) -> bool:
        return self.tail.at_end and (self.unflushed_at is None or self.state.lines > self.backlog_lines)

    @property
    def status(self) -> SourceStatus:
        return SourceStatus(self.state.is_silent and not self.reader.has_records, self.tail.gaps, self.tail.last_gap_at)

    def number(self, record: Record) -> int:
        """The sequence number of the next event from a record."""
        self.state.sequence = max(self.state.sequence + 1, record.line * _EVENTS_PER_LINE)
        return self.state.sequence

    def lines_so_far(self) -> Iterator[bytes]:
        """The lines of the present file, up to the position."""
        if (stream := self.tail.file) is not None:
            with input_errors(self.path):
                stream.seek(0)
                yield from read_lines(stream, self.tail.position.offset)

    def rotated_since_opened(self) -> list[Path]:
        """The rotated files that were written while the path was being followed."""
        if not (self.tail.moved or any(self.state.lines_before)):
            return []
        since_ns = self.state.opened_at * 10**9
        return [entry.path for entry in generations(self.path) if not entry.live and entry.modified_ns >= since_ns]

    def modified_at(self) -> float | None:
        """The file's modification time, if that has changed since the last call."""
        with suppress(OSError):
            before, self.state.modified_ns = self.state.modified_ns, self.path.stat().st_mtime_ns
            return None if self.state.modified_ns == before else self.state.modified_ns / 10**9
        return None

    def save(self) -> FileState:
        return replace(
            self.state, position=self.tail.position, reader=self.reader.snapshot(), is_silent=self.status.is_silent
        )

    def _take_early(self) -> list[JobAttempt]:
        """What sacct's parser need not hold back: only the last row can gain steps, and only if it has ended."""
        if self.reader.format != "sacct":
            return []
        copy = Reader(self.path, self._options, lambda *_: None, self.reader.snapshot())
        attempts = [
            one for one in copy.flush(final=False) if isinstance(one, JobAttempt) and one.line > self.state.early_line
        ]
        if attempts and attempts[-1].stage == ENDED:
            attempts = [attempt for attempt in attempts if attempt.line < attempts[-1].line]
        if attempts:
            self.state.early_line = attempts[-1].line
        return attempts

    def _begin_file(self) -> None:
        state = self.state
        state.lines_before = (state.lines_before[1], state.lines)
        if self._needs_source:
            # Before the restart we may have sent lines, since lost, whose numbers this file's lines would take.
            state.source, self._needs_source = new_source(), False

    def reject(self, line: int, reason: str) -> None:
        previous, current = self.state.lines_before
        self._on_reject(Rejected(str(self.path), line - (current if line > current else previous), reason))
