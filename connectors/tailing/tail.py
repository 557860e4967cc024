"""Following one growing log through rotation, compression, truncation and restarts."""

from __future__ import annotations

import logging
import os
import stat
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from connectors.errors import InputError
from connectors.io.lines import MAX_LINE, input_errors, is_compressed
from connectors.tailing.logfile import LogFile, UnreadableError, head_hash_in
from connectors.tailing.position import Position, first_new, head_hashes, open_at, position_at
from connectors.tailing.rotation import (
    Entry,
    RotationInProgressError,
    find_by_inode,
    folder_changed_ns,
    generations,
    has_gap,
    index_of,
    listing_signature,
    stable_generations,
    written_later,
)

log = logging.getLogger(__name__)

_COARSEST_CLOCK_NS = 2 * 10**9
_NEVER = (-1, 0)

Lines = list[tuple[bytes, bool]]


class Tail:
    """Reads a log's whole lines in order, each once. Where it can't promise that, it warns and counts a gap."""

    def __init__(self, path: Path, saved: Position | None = None) -> None:
        self.path = path
        self.position = saved or Position()
        self.at_end = False
        self.gaps = 0
        """How many times lines may have been missed."""
        self.last_gap_at = 0.0
        self.lost = False
        """Whether the saved position could not be found again."""
        self.moved = False
        """Whether the path had stopped leading to the saved position when this tail was made."""
        self._current: LogFile | None = None
        self._previous: tuple[LogFile, int] | None = None
        """The last file and how far it was read, in case a writer still has it open."""
        self._backlog: dict[int, int] = {}
        """The sizes of the files at a restart, by inode."""
        self._listing: list[Entry] = []
        self._listed_at = _NEVER
        """The folder's time and the clock's, when the listing was made."""
        self._warned = False
        with input_errors(path):
            self._check_path()
            if saved is None:
                self._start()
            else:
                self._resume(saved)

    @property
    def file(self) -> IO[bytes] | None:
        """The file that `position` is in."""
        return self._current.stream if self._current else None

    def skip_existing(self, *, whole_lines: bool) -> None:
        """Move past what the file holds now, which is history."""
        if self._current is None:
            return
        with input_errors(self.path):
            end = self._current.status().st_size
            if whole_lines and not self.is_compressed():
                start = max(end - MAX_LINE, 0)
                end = start + os.pread(self._current.stream.fileno(), end - start, start).rfind(b"\n") + 1
            self.position = position_at(self._current, end, self.position.older)

    def is_compressed(self) -> bool:
        """Whether the log was compressed to begin with, and not by rotation."""
        return self._current is not None and is_compressed(self._current.head())

    def read(self, limit: int, *, final: bool = False) -> tuple[Lines, bool]:
        """Up to `limit` lines, each with whether it came while we were down, and whether a new file follows them.

        A line with no newline is left for later, unless this is the `final` reading of its file. No
        call both begins a file and reads from it, so a position can name a file before its lines go out.
        """
        was_at_end, self.at_end = self.at_end, False
        lines: Lines = []
        with input_errors(self.path):
            try:
                self._watch_previous()
                new_file = self._step(lines, limit, final, was_at_end)
            except RotationInProgressError:
                self._listed_at, new_file = _NEVER, False
        if self.at_end:
            self._backlog.clear()  # or a later file might take one of its inodes
        return lines, new_file

    def close(self) -> None:
        self._forget_previous()
        if self._current is not None:
            self._current.close()
            self._current = None

    def _step(self, lines: Lines, limit: int, final: bool, was_at_end: bool) -> bool:
        """Add to `lines`. Returns whether a new file follows them."""
        current = self._current
        changed = self._relist()
        if current is None or not (current.entry.compression or self.position.is_in(current)):
            self._check_path()
            return self._find_position()
        if changed and self._move_to_copy(current):
            return False
        fault = self._read_lines(current, lines, limit, final)
        if len(lines) == limit or (lines and current.entry.compression):
            return False
        if self._is_live(current) or (was_at_end and not (changed or self._has_grown())):
            self.at_end = True
            return False
        return self._move_on(current, lines, limit, fault)

    def _read_lines(self, file: LogFile, lines: Lines, limit: int, final: bool) -> str | None:
        """Add to `lines`. Returns the reason, if the rest of the file is unreadable."""
        before = self.position
        if self.is_compressed():
            if file.status().st_size > before.offset:
                self._warn_once("%s is compressed, so it can't be followed. It is read only as history.")
            return None
        try:
            found = file.lines(before.offset, limit - len(lines), final=final)
        except UnreadableError as error:
            return str(error)
        if found:
            after = position_at(file, found[-1][1], before.older)
            if not (file.entry.compression or self.position.is_in(file)):
                raise RotationInProgressError  # it was truncated while we read
            self.position, backlog = after, self._backlog.get(after.inode, 0)
            lines += [(line, end <= backlog) for line, end in found]
        return None

    def _start(self) -> None:
        while True:
            with suppress(RotationInProgressError):
                entries = generations(self.path)
                if entries and entries[-1].live:
                    self._begin(entries, len(entries) - 1)
                else:
                    self.position = Position(older=head_hashes(entries))
                    self._warn_once("%s does not exist. Waiting for it.")
                return

    def _resume(self, saved: Position) -> None:
        self._relist()
        self._backlog = {entry.inode: 2**62 if entry.compression else entry.size for entry in self._listing}
        try:
            began = self._find_position()
        except RotationInProgressError:
            began = True
        self.lost = saved.offset > 0 and (began or self._current is None)
        stayed = not began and self._current and self._is_live(self._current) and self.position.inode == saved.inode
        self.moved = bool(saved.inode) and not stayed
        self._listed_at = _NEVER

    def _find_position(self) -> bool:
        """Open the file that holds the position, or else the oldest that is new. Returns whether one was begun."""
        saved, entries = self.position, stable_generations(self.path)
        if saved.inode:
            index = self.position.find(entries)
            if index is None and (other := find_by_inode(self.path, saved.inode)) and saved.is_in_entry(other):
                self._backlog[other.inode] = other.size
                self._switch(other)
                return False
            if index is not None:
                truncated = self._current is not None
                self._switch(entries[index])
                if truncated:
                    self._warn_of_copy()
                elif index == 0 and self._may_be_another(saved):
                    self._report_gap("was rotated, and had too little in it to be recognised")
                return False

        index = first_new(entries, (*saved.older, head_hash_in(saved.fingerprint)))
        if index is not None:
            self._begin(entries, index)
        else:
            self.close()
            self.position, self.at_end = Position(older=saved.older), True
            self._warn_once("%s does not exist. Waiting for it.")
        if saved.inode:
            self._report_gap("was truncated, or rotated out of reach")
        return index is not None

    def _may_be_another(self, saved: Position) -> bool:
        """A header alone can't show that the oldest file left is the one that we were in."""
        return self.position.inode != saved.inode and self._current is not None and self._current.is_header(saved.known)

    def _move_to_copy(self, current: LogFile) -> bool:
        """Notice a `copytruncate` after which the log begins just as it did before, as with a header."""
        entries = self._listing
        held = index_of(entries, current.entry.inode)
        if held is None or (index := self.position.find(entries, held)) is None:
            return False
        self._switch(entries[index])
        self._warn_of_copy()
        return True

    def _move_on(self, current: LogFile, lines: Lines, limit: int, fault: str | None) -> bool:
        """Leave a rotated file for the next. Until that has content, the writer may still be using this one."""
        entries = stable_generations(self.path)
        index = index_of(entries, current.entry.inode)
        if index is None and not current.status().st_nlink:
            index = self.position.find(entries)
            if index is not None and entries[index].live:
                index = None  # a new log under the same header
        start = first_new(entries, self.position.older) if index is None else index + 1
        problems = [f"was rotated, and {fault}"] if fault else []
        for following in range(len(entries) if start is None else start, len(entries)):
            try:
                with closing(LogFile(entries[following])) as file:
                    if file.head():
                        break
            except UnreadableError as error:
                problems.append(f"was rotated, and {error}")
        else:
            self.at_end = True
            return False

        self._read_lines(current, lines, limit, final=True)
        if len(lines) == limit:
            return False
        if index is None:
            if not current.status().st_nlink:
                problems.append("was replaced, and the old file is gone")
        elif has_gap(entries[index : following + 1]):
            problems.append(f"was rotated, and a file after {entries[index].path} is gone")
        elif late := written_later(entries, index):
            problems.append(f"was rotated, and {late} was written out of turn")
        self._begin(entries, following, keep_previous=not current.entry.compression)
        for problem in problems:
            self._report_gap(problem)
        return True

    def _begin(self, entries: Sequence[Entry], index: int, *, keep_previous: bool = False) -> None:
        self._enter(*open_at(entries[index], 0, head_hashes(entries[:index])), keep_previous=keep_previous)

    def _switch(self, entry: Entry) -> None:
        """Carry on at the same offset in another file."""
        self._enter(*open_at(entry, self.position.offset, self.position.older))

    def _enter(self, file: LogFile, position: Position, *, keep_previous: bool = False) -> None:
        self._forget_previous()
        if self._current is not None:
            self._backlog.pop(self._current.entry.inode, None)
            if keep_previous:
                self._previous = (self._current, self.position.offset)
            else:
                self._current.close()
        self._current, self.position, self._listed_at = file, position, _NEVER

    def _relist(self) -> bool:
        """List the folder again if it has changed. Returns whether rotation may have changed anything."""
        changed_ns, listed_ns = self._listed_at
        # Two changes within one tick of the file system's clock leave the folder with the same time.
        if changed_ns == (latest_ns := folder_changed_ns(self.path)) and listed_ns - changed_ns > _COARSEST_CLOCK_NS:
            return False
        self._listed_at = (latest_ns, time.time_ns())
        before, self._listing = self._listing, generations(self.path)
        return changed_ns < 0 or listing_signature(before) != listing_signature(self._listing)

    def _is_live(self, file: LogFile) -> bool:
        with suppress(FileNotFoundError):
            return self.path.stat().st_ino == file.entry.inode
        return False

    def _has_grown(self) -> bool:
        with suppress(FileNotFoundError):
            return self.path.stat().st_size > 0
        return False

    def _check_path(self) -> None:
        with suppress(FileNotFoundError):
            mode = self.path.stat().st_mode
            if stat.S_ISDIR(mode):
                raise IsADirectoryError
            if not stat.S_ISREG(mode):
                raise InputError(f"{self.path}: a pipe or device can't be followed. Write the log to a file.")

    def _watch_previous(self) -> None:
        if self._previous is not None:
            status = self._previous[0].status()
            if grown := status.st_size > self._previous[1]:
                self._report_gap("was rotated, and the old file was written to after the new one")
            if grown or not status.st_nlink:
                self._forget_previous()

    def _forget_previous(self) -> None:
        if self._previous is not None:
            self._previous[0].close()
            self._previous = None

    def _report_gap(self, cause: str) -> None:
        self.gaps, self.last_gap_at = self.gaps + 1, time.time()
        log.warning("%s %s. Lines may have been missed.", self.path, cause)

    def _warn_of_copy(self) -> None:
        log.warning("%s was copied and truncated. A line written between the two is lost to any reader.", self.path)

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning(message, self.path)
