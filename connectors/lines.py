"""Files to lines of bytes, with limits, whether or not they are compressed."""

from __future__ import annotations

import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from connectors.errors import InputError

LONGEST_LINE = 2**20
_LONGEST_SKIP = 64 * LONGEST_LINE
_GZIP, _XZ = b"\x1f\x8b", b"\xfd7zXZ\x00"
MAGIC_BYTES = len(_XZ)


def is_compressed(start: bytes) -> bool:
    return start.startswith((_GZIP, _XZ))


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn whatever can go wrong in reading `path` into an `InputError`."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path}: is a directory. Name the log files in it.") from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: the compressed data is truncated or corrupt ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}). Check the file.") from None


def read_line(stream: IO[bytes]) -> bytes:
    """The next line. One that is too long is cut to just over `LONGEST_LINE`, and keeps its newline."""
    line = rest = stream.readline(LONGEST_LINE + 1)
    if len(line) <= LONGEST_LINE:
        return line
    for _ in range(_LONGEST_SKIP // LONGEST_LINE):
        if not rest or rest.endswith(b"\n"):
            return line + rest[-1:]
        rest = stream.readline(LONGEST_LINE)
    raise OSError(f"a line is over {_LONGEST_SKIP // 2**20} MiB long, so this is not a log")


def read_lines(stream: IO[bytes], size: int | None = None) -> Iterator[bytes]:
    """The lines in the next `size` bytes of a file or pipe, or in all of it."""
    start = stream.read(MAGIC_BYTES if size is None else min(size, MAGIC_BYTES))
    with io.BufferedReader(_Excerpt(start, stream, size), 2**16) as raw, _unpacked(raw, start) as text:
        while line := read_line(text):
            yield line


def _unpacked(stream: IO[bytes], start: bytes) -> IO[bytes]:
    if start.startswith(_GZIP):
        return cast(IO[bytes], gzip.GzipFile(fileobj=stream))
    return lzma.LZMAFile(stream) if start.startswith(_XZ) else stream


class _Excerpt(io.RawIOBase):
    """Bytes already taken from a stream (a pipe can't seek back), then the rest of it, up to `size` in all."""

    def __init__(self, start: bytes, stream: IO[bytes], size: int | None) -> None:
        self._start, self._stream = io.BytesIO(start), stream
        self._left = 2**63 if size is None else size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._left)
        data = self._start.read(wanted) or self._stream.read(wanted)
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)
