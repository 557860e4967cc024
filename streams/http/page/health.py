"""The lag and the rejected records, summed over all workers. `/metrics` has the same for one process."""

from __future__ import annotations

import asyncio

from aiohttp import web
from msgspec import Struct

from streams.http.replies import reply
from streams.http.router import ClusterRouter
from streams.http.routes.status import STATUS_CACHE


class FeedHealth(Struct, frozen=True, kw_only=True):
    """Sums over the `workers` that answered, counted since each one started.

    `lag_messages` wait to be applied, and `lost_messages` expired unread. `unreadable_records` are log records that
    never became events, and `rejected_events` are events that could not be applied.
    """

    workers: int
    ready_workers: int
    lag_messages: int
    lost_messages: int
    unreadable_records: int
    rejected_events: int
    unreachable: list[str] = []


async def feed(request: web.Request, router: ClusterRouter) -> web.Response:
    """The readiness, lag and rejected records of all workers."""
    ready, status, (others, unreachable) = await asyncio.gather(
        router.runner.ready(), request.app[STATUS_CACHE].read(), router.ask_all("/v1/feed", FeedHealth)
    )
    own = FeedHealth(
        workers=1,
        ready_workers=int(ready),
        lag_messages=sum(one.lag or 0 for one in status.stats.values()),
        lost_messages=sum(one.gap_messages for one in status.stats.values()),
        unreadable_records=source.rejected if (source := router.runner.feed) else 0,
        rejected_events=status.rejected,
    )
    workers = [own, *others]
    counts = [name for name in FeedHealth.__struct_fields__ if name != "unreachable"]
    sums = {name: sum(getattr(worker, name) for worker in workers) for name in counts}
    return reply(FeedHealth(**sums, unreachable=unreachable))
