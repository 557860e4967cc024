"""The event log of `erelong serve`: what Kafka is to the worker."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from streams.errors import ServiceError

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, also after pruning
    arrived_at REAL NOT NULL,
    body BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS source (id INTEGER PRIMARY KEY CHECK (id = 1), position BLOB NOT NULL);
"""


class Entry(NamedTuple):
    """Lines of events. Ids count up from 1."""

    id: int
    arrived_at: float
    body: bytes


class Journal:
    """Messages not yet covered by a checkpoint, and the source's position after the last. One caller at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._explained():
            self._db = sqlite3.connect(path, check_same_thread=False)
            try:
                self._db.executescript(_SCHEMA)
            except sqlite3.Error:
                self._db.close()
                raise

    def append(self, body: bytes, arrived_at: float, position: dict[str, Any]) -> None:
        """Store a message, if there is one, and the position after it: both or neither."""
        with self._explained(), self._db:
            if body:
                self._db.execute("INSERT INTO messages (arrived_at, body) VALUES (?, ?)", (arrived_at, body))
            self._db.execute("REPLACE INTO source VALUES (1, ?)", (orjson.dumps(position),))

    def position(self) -> dict[str, Any] | None:
        row = self._first("SELECT position FROM source")
        return None if row is None else dict(orjson.loads(row[0]))

    def after(self, applied: int) -> Entry | None:
        """The entry that follows the one with id `applied`, or `None` if that is the last."""
        if row := self._first("SELECT id, arrived_at, body FROM messages WHERE id = ?", applied + 1):
            return Entry(*row)
        [last] = self._first("SELECT seq FROM sqlite_sequence") or [0]
        if last != applied:
            raise ServiceError(
                f"{self._path} does not continue from the checkpoint: one of them was deleted or replaced. "
                "Restore the folder from a backup, or use a new one."
            )
        return None

    def prune(self, through: int) -> None:
        with self._explained(), self._db:
            self._db.execute("DELETE FROM messages WHERE id <= ?", (through,))

    def close(self) -> None:
        self._db.close()

    def _first(self, query: str, *parameters: int) -> Any:
        with self._explained():
            return self._db.execute(query, parameters).fetchone()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise ServiceError(f"{self._path}: {error}") from None
