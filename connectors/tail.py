"""Following one growing file through renames, truncation and restarts."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO, Annotated

from msgspec import Meta, Struct

from connectors.errors import InputError
from connectors.lines import LONGEST_LINE, MAGIC_BYTES, explained, is_compressed, read_line

log = logging.getLogger(__name__)

_WINDOW = 1024


class Position(Struct, frozen=True):
    """A place in a file. Inodes are reused, so the file is known by its content, and the inode is only a hint."""

    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0
    fingerprint: str = ""
    inode: int = 0


class Tail:
    """Hands out whole lines, each once. Where that can't be promised, it logs a warning."""

    def __init__(self, path: Path, saved: Position | None = None) -> None:
        self.path = path
        self.position = saved or Position()
        self.file: IO[bytes] | None = None
        self.at_end = False
        self.lost = False
        """Whether the saved position could not be found again."""
        self.moved = False
        """Whether the path had stopped leading to the saved position when this tail was made."""
        self._backlog: dict[int, int] = {}
        self._warned = False
        if saved is None:
            self._open_path()
        else:
            self._resume(saved)

    def skip_existing(self, *, whole_lines: bool) -> None:
        """Move past what the file holds now, which is history."""
        if self.file is None:
            return
        with explained(self.path):
            end = os.fstat(self.file.fileno()).st_size
            if whole_lines and not self.is_compressed():
                start = max(end - LONGEST_LINE, 0)
                end = start + os.pread(self.file.fileno(), end - start, start).rfind(b"\n") + 1
            self._move_to(end)

    def is_compressed(self) -> bool:
        return self.file is not None and is_compressed(os.pread(self.file.fileno(), MAGIC_BYTES, 0))

    def read(self, most: int, *, final: bool = False) -> tuple[list[tuple[bytes, bool]], bool]:
        """Up to `most` lines, each with whether it came while we were down, and whether a new file follows them.

        A line with no newline is left for later, unless this is the `final` reading of its file. No
        call both begins a file and reads from it, so a position can name a file before its lines go out.
        """
        with explained(self.path):
            if self.file is None:
                self._open_path()
                self.at_end = self.file is None
                return [], self.file is not None
            if not self._holds_position(self.file, self.position):
                self._recover()
                self.at_end = False
                return [], self.position.offset == 0
            # Asked first: whatever was written before the new file began is then sure to be read.
            replaced = self._is_replaced()
            lines = self._read_lines(most, final or replaced)
            self.at_end = len(lines) < most and not replaced
            if replaced and len(lines) < most:
                self._warn_of_skipped_files()
                self._open_path()
                return lines, True
            return lines, False

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
            self.file = None

    def _read_lines(self, most: int, final: bool) -> list[tuple[bytes, bool]]:
        file, offset = self.file, self.position.offset
        if file is None or os.fstat(file.fileno()).st_size <= offset:
            return []
        if self.is_compressed():
            self._warn_once("%s is compressed, so it can't be followed. It is read only as history.")
            return []
        backlog = self._backlog.get(self.position.inode, 0)
        lines: list[tuple[bytes, bool]] = []
        # A buffer of its own each time: one kept from the last reading could hold bytes since overwritten.
        with open(file.fileno(), "rb", closefd=False) as stream:
            stream.seek(offset)
            while len(lines) < most and (line := read_line(stream)) and (final or line.endswith(b"\n")):
                offset = stream.tell()
                lines.append((line, offset <= backlog))
        self._move_to(offset)
        return lines

    def _move_to(self, offset: int) -> None:
        if self.file is not None:
            self.position = Position(offset, _fingerprint(self.file, offset), os.fstat(self.file.fileno()).st_ino)

    def _open_path(self) -> None:
        """Start on whatever file has the name now, if one has."""
        with explained(self.path):
            try:
                mode = self.path.stat().st_mode
                if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                    raise InputError(f"{self.path}: a pipe or device can't be followed. Write the log to a file.")
                file = self.path.open("rb", buffering=0)
            except FileNotFoundError:
                self._warn_once("%s does not exist. Waiting for it.")
                return
            if self.file is not None:
                self._backlog.pop(self.position.inode, None)
            self.close()
            self.file = file
            self._move_to(0)

    def _resume(self, saved: Position) -> None:
        with explained(self.path):
            self.file = self._find(saved)
            if self.file is not None:
                self._move_to(saved.offset)
            else:
                self.lost, self.position = saved.offset > 0, Position()
                if self.lost:
                    self._warn_of_gap()
                self._open_path()
            self.moved = bool(saved.inode)
            with suppress(FileNotFoundError):
                named = self.path.stat()
                self._backlog[named.st_ino] = named.st_size
                self.moved &= self.lost or not named.st_ino == self.position.inode == saved.inode
            if self.file is not None:
                self._backlog[self.position.inode] = os.fstat(self.file.fileno()).st_size

    def _recover(self) -> None:
        """The open file was truncated or rewritten. Logrotate's `copytruncate` leaves the rest of it in a copy."""
        self._backlog.clear()
        if copy := self._find(self.position):
            self.close()
            self.file = copy
            self._move_to(self.position.offset)
            log.warning("%s was truncated. Lines written after it was copied may have been missed.", self.path)
        else:
            self._warn_of_gap()
            self._move_to(0)

    def _find(self, position: Position) -> IO[bytes] | None:
        """The file that holds a position, under this name or one that rotation gave it."""
        candidates = self._relatives()
        for path in sorted(candidates, key=lambda p: (candidates[p].st_ino != position.inode, p != self.path)):
            if position.offset == 0 and candidates[path].st_ino != position.inode:
                break  # there is no content to know it by
            with suppress(OSError):
                file = path.open("rb", buffering=0)
                if self._holds_position(file, position):
                    return file
                file.close()
        return None

    def _relatives(self) -> dict[Path, os.stat_result]:
        rotated = re.compile(rf"{re.escape(self.path.name)}(\.old|\.bak|[.-]\d[\dT_-]*)")
        paths, found = [self.path], {}
        with suppress(OSError):
            paths += sorted(path for path in self.path.parent.iterdir() if rotated.fullmatch(path.name))
        for path in paths:
            with suppress(OSError):
                if stat.S_ISREG((status := path.stat()).st_mode):
                    found[path] = status
        return found

    @staticmethod
    def _holds_position(file: IO[bytes], position: Position) -> bool:
        if os.fstat(file.fileno()).st_size < position.offset:
            return False
        return _fingerprint(file, position.offset) == position.fingerprint

    def _is_replaced(self) -> bool:
        """Whether another file has the name. Until it has content, the writer may still be using the old one."""
        try:
            named = self.path.stat()
        except FileNotFoundError:
            return False
        return named.st_ino != self.position.inode and named.st_size > 0

    def _warn_of_skipped_files(self) -> None:
        finished = os.fstat(self.file.fileno()).st_mtime_ns if self.file else 0
        for path, status in self._relatives().items():
            if path != self.path and status.st_ino != self.position.inode and status.st_mtime_ns > finished:
                log.warning("%s was rotated more than once, and the lines in %s were missed.", self.path, path)

    def _warn_of_gap(self) -> None:
        log.warning("%s was truncated or replaced. Reading it from its start; lines may have been missed.", self.path)

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning(message, self.path)


def _fingerprint(file: IO[bytes], offset: int) -> str:
    """A hash of how a file begins, and of the bytes just before `offset`.

    The first line is left out where there is more: sacct's never changes, and HTCondor rewrites its own on rotation.
    """
    head = os.pread(file.fileno(), min(offset, 4 * _WINDOW), 0)
    skip = head.find(b"\n", 0, len(head) - 1) + 1
    start = max(offset - _WINDOW, skip)
    return hashlib.sha256(head[skip : skip + _WINDOW] + os.pread(file.fileno(), offset - start, start)).hexdigest()[:32]
