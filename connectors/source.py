"""What a runner needs of anything that yields events."""

from __future__ import annotations

from typing import Any, Protocol

from predictors.records import Event


class Source(Protocol):
    """Events with a position.

    A runner takes a batch, makes it durable, and only then stores `snapshot()`. It stores a snapshot
    after an empty batch too, if that has changed. A source rebuilt from a stored snapshot yields
    every later event again, under the same `source` and `sequence`, so an engine can skip repeats.
    """

    @property
    def caught_up(self) -> bool:
        """Whether all that could be read at the last call has been handed over."""

    @property
    def rejected(self) -> int:
        """How many unreadable records were skipped."""

    def next_batch(self) -> list[Event]:
        """The next events, or none if there is nothing new. It never waits for input."""

    def snapshot(self) -> dict[str, Any]:
        """The position after the last batch, as plain JSON data."""

    def close(self) -> None:
        """Release what the source holds open."""
