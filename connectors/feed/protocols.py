"""The interfaces of a source of events, which `connect` and `serve` run, and of a poller, which a feed runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from connectors.errors import Rejected
from connectors.feed.status import FeedStatus
from connectors.jobs.attempt import JobAttempt
from connectors.jobs.emitted import EmittedState
from erelong_protocol.facts import QueueRow, Resources
from erelong_protocol.records import Event, Kind

Fact = Resources | tuple[QueueRow, ...]


class Source(Protocol):
    """Events with a position.

    A runner takes a batch, makes it durable, and only then stores `snapshot()`. It stores a snapshot
    after an empty batch too, if that has changed. A source rebuilt from a stored snapshot yields
    every later event again. One from a file has the same `source` and `sequence`, so an engine skips it.
    A poll can't be replayed, so one from a poll has a new `source`, and an engine finds that it adds nothing.
    """

    @property
    def caught_up(self) -> bool:
        """Whether all that could be read at the last call has been handed over."""

    @property
    def status(self) -> FeedStatus:
        """How its logs and poller are doing. Any thread may ask."""

    def next_batch(self) -> list[Event]:
        """The next events, or none if there is nothing new. It never waits for input."""

    def snapshot(self) -> dict[str, Any]:
        """The position after the last batch, or a recent one, as plain JSON data."""

    def close(self) -> None:
        """Release what the source holds open."""


class FactSource(Protocol):
    """Asks a scheduler for its facts, where its jobs come from logs."""

    def take_facts(self) -> list[Fact]:
        """What has changed since the last call. It never waits for the scheduler."""

    def close(self) -> None:
        """End any command that is running."""


class PollResult(NamedTuple):
    """A job as a poll found it. With a `moment`, only that past event of it is emitted."""

    attempt: JobAttempt
    retrospective: bool = False
    moment: tuple[Kind, float] | None = None
    script: str | None = None


class Gone(NamedTuple):
    """An open job, by its `Job.key`, that the scheduler no longer has and gives no outcome for."""

    key: str
    retrospective: bool = False


class Poller(Protocol):
    """Asks a scheduler for its jobs. It only reads the `EmittedState`, which the feed updates between polls."""

    name: str

    @property
    def caught_up(self) -> bool:
        """Whether the past has been handed over, and the present asked for."""

    @property
    def polled_at(self) -> float | None:
        """When the last poll began, or `None` if that failed."""

    @property
    def failures(self) -> int:
        """How many polls have failed."""

    @property
    def history_from(self) -> float | None:
        """The time from which it reports finished jobs, if it reports history at all."""

    def take_facts(self) -> list[Fact]:
        """What it has learned of the cluster and its queue since the last call."""

    def poll(self) -> Sequence[PollResult | Gone]:
        """The next results, and the jobs found missing. It never waits for the scheduler."""

    def snapshot(self) -> dict[str, Any]:
        """Small, plain JSON data from which it can go on."""

    def close(self) -> None:
        """End any command that is running."""


OpenPoller = Callable[[EmittedState, Callable[[Rejected], None], dict[str, Any]], Poller]
"""Builds a poller from the feed's `EmittedState`, a callback for unreadable records, and snapshots by poller name."""
