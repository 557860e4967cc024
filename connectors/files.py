"""State on disk that survives a crash, and has one writer."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from connectors.errors import InputError


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path`, so that a crash or power cut leaves all of the old content or all of the new."""
    draft = path.with_name(f"{path.name}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        with suppress(OSError):
            draft.unlink()  # on a full disk, it holds the last free space
        error.filename = str(path)
        raise
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # the rename is itself a write, to the folder
    finally:
        os.close(folder)


@contextmanager
def claim(state_dir: Path) -> Iterator[None]:
    """Create a state folder and keep other processes out of it. The lock ends with its process."""
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
        lock = (state_dir / "lock").open("ab")
    except OSError as error:
        raise InputError(f"{state_dir}: cannot keep state here ({error.strerror}). Give another --state.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{state_dir}: in use by another process. Stop it, or give another --state.") from None
        except OSError as error:
            raise InputError(f"{state_dir}: cannot be locked ({error.strerror}). Use a local disk.") from None
        yield
