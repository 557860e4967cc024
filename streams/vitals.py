"""How the reading and saving of one partition is going, and when its next checkpoint is due."""

from __future__ import annotations

import time
from dataclasses import dataclass

LONGEST_REPLAY_SECONDS = 10.0


@dataclass
class Vitals:
    """What the metrics show of a partition, since this process took it on. None of it is saved."""

    lag: int | None = None
    gaps: int = 0
    gap_messages: int = 0
    damaged: int = 0
    checkpoints: int = 0
    checkpoint_failures: int = 0
    checkpoint_bytes: int | None = None
    checkpoint_seconds: float | None = None
    checkpointed_at: float | None = None

    def checkpointed(self, size: int, began: float) -> None:
        """`began` is a reading of `time.monotonic`."""
        self.checkpoints += 1
        self.checkpoint_bytes, self.checkpoint_seconds = size, time.monotonic() - began
        self.checkpointed_at = time.time()


class Pace:
    """A checkpoint is due at an interval, and sooner where a crash would leave too much to replay.

    Under a backlog only the interval counts: nobody is waiting for a quick takeover, and checkpoints would slow it.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._since = time.monotonic()
        self._work = 0.0
        self.unsaved = False

    def worked(self, seconds: float) -> None:
        self._work += seconds
        self.unsaved = True

    def due(self, *, caught_up: bool) -> bool:
        late = time.monotonic() - self._since >= self._interval
        return self.unsaved and (late or (caught_up and self._work >= LONGEST_REPLAY_SECONDS))

    def restart(self) -> None:
        self._since, self._work, self.unsaved = time.monotonic(), 0.0, False
