"""When an open job is next updated, and when it is given up for lost."""

from __future__ import annotations

from predictors.distribution import P90
from predictors.engine.forecaster import MAX_WAIT
from predictors.engine.open_job import OpenJob
from predictors.targets import RUNTIME, WAIT

GRACE = 7 * 86400
"""A running job expires this long after twice its limit, which leaves room for being suspended."""
UPDATE_GAP = 300
"""The least time between a job's updates, in seconds."""
LONG_QUEUE = 10_000
"""Updates are spaced further apart for every so many open jobs, so that they can't swamp the events."""


def expiry_of(entry: OpenJob) -> float:
    if entry.superseded:
        return 0
    if entry.started_at is None:
        return entry.changed_at + MAX_WAIT
    limit = entry.request.time_limit_seconds
    return entry.started_at + (2 * limit + GRACE if limit else MAX_WAIT)


def next_due(entry: OpenJob, open_jobs: int) -> float:
    """A job is updated whenever it outlasts its latest p90, and once it is under way after a real wait."""
    expiry, own = expiry_of(entry), entry.read()
    since, target = (entry.queued_at, WAIT) if entry.started_at is None else (entry.started_at, RUNTIME)
    if since is None or not (own.prediction and (latest := own.update or own.scored)):
        return expiry
    if target is RUNTIME and since - entry.changed_at > UPDATE_GAP and latest.remaining_runtime_seconds is None:
        return min(expiry, since + UPDATE_GAP)
    spent = own.update.issued_at - since if own.update else 0
    p90 = own.prediction.targets[target].distribution.beyond(spent).at(P90)
    backoff = 1.25 + open_jobs / LONG_QUEUE
    return min(expiry, since + max(p90, backoff * (spent + UPDATE_GAP)))
