"""The JSON Lines files that `erelong serve` appends to: `--forecasts`, and the rejected events."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from connectors.io.atomic import open_private
from erelong_protocol.codec import encode_lines
from erelong_protocol.records import Forecast, Rejection
from streams.errors import ServiceError, writing

MAX_REJECTED_BYTES = 4 * 2**20


class ForecastFile:
    """The file of `--forecasts`. The path may also be a pipe or a terminal, such as /dev/stdout.

    Forecasts name no user, but show which jobs there are. So a new file is for its owner and group, and one that
    exists keeps the mode that its readers rely on.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        if path.is_file() and path.stat().st_size:
            _drop_torn_line(path)
        self._file = open(path, "ab", opener=partial(os.open, mode=0o640))  # noqa: SIM115
        self._durable = path.is_file()

    def append(self, forecasts: Iterable[Forecast]) -> None:
        with writing(self._path):
            self._file.write(encode_lines(forecasts))
            self._file.flush()

    def sync(self) -> None:
        if self._durable:
            with writing(self._path):
                os.fsync(self._file.fileno())

    def close(self) -> None:
        with writing(self._path):
            self._file.close()


def _drop_torn_line(path: Path) -> None:
    """Drop a last line that a crash cut short. It lies after the checkpoint, so the replay writes it again."""
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0) as content:
            whole = content.rfind(b"\n") + 1
            torn_start = content[whole : whole + 1]
        # A power cut can leave zeros. Text that is not JSON means that the wrong file was named.
        if torn_start not in (b"", b"\0", b"{"):
            raise ServiceError(f"{path} does not look like a file of forecasts. Give --forecasts another path.")
        file.truncate(whole)


def append_rejections(folder: Path, rejections: Iterable[Rejection]) -> None:
    """Append to `rejected.jsonl`. When that is full, it replaces `rejected.1.jsonl`."""
    path = folder / "rejected.jsonl"
    with writing(path):
        if path.exists() and path.stat().st_size >= MAX_REJECTED_BYTES:
            path.replace(folder / "rejected.1.jsonl")
        with open(path, "a+b", opener=open_private) as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.write(b"\n")  # a crash cut the last line short
            file.write(encode_lines(rejections))
