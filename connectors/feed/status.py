"""How a feed's logs and poller are doing, for metrics."""

from __future__ import annotations

from typing import NamedTuple


class SourceStatus(NamedTuple):
    """One log or poller. Its counts begin with the process.

    It `is_silent` until its first record, in this run or an earlier one. `gaps` are the times that a log's lines may
    have been missed. A poller `is_failing` from one of its `failures` until a poll works.
    """

    is_silent: bool
    gaps: int = 0
    last_gap_at: float = 0
    failures: int = 0
    is_failing: bool = False


class FeedStatus(NamedTuple):
    """`rejected` counts the unreadable records that were skipped. `cluster` is empty until it has a name.

    `sources` are keyed by a poller's name, or by `log-1`, `log-2` and so on, since a path may name a user or a job.
    """

    cluster: str
    rejected: int
    sources: dict[str, SourceStatus]
