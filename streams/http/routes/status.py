"""How the service is doing. Only `trends` waits for a busy engine."""

from __future__ import annotations

import asyncio
from importlib.metadata import version

from aiohttp import web
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from erelong_protocol.messages import ClusterList, Overview
from streams.host import metrics
from streams.host.status_cache import StatusCache
from streams.http.connections import CONNECTIONS
from streams.http.privacy import shown_trends
from streams.http.replies import RequestError, reply
from streams.http.request_metrics import REQUEST_METRICS
from streams.http.router import ClusterRouter

STATUS_CACHE = web.AppKey("cache", StatusCache)
_VERSION = version("erelong")


class Health(Struct):
    alive: bool


class Readiness(Struct):
    ready: bool


async def overview(request: web.Request, router: ClusterRouter) -> web.Response:
    """The version, this process's readiness, and the counters and recent accuracy of all workers' clusters."""
    ready, own, (others, unreachable) = await asyncio.gather(
        router.runner.ready(), request.app[STATUS_CACHE].read(), router.ask_all("/v1/status", Overview)
    )
    found = {name: status for other in others for name, status in other.clusters.items()}
    found |= {name: one.status for name, one in own.clusters.items()}
    statuses, busy = dict(sorted(found.items())), request.app[STATUS_CACHE].busy_seconds
    return reply(Overview(version=_VERSION, ready=ready, busy_seconds=busy, clusters=statuses, unreachable=unreachable))


async def clusters(request: web.Request, router: ClusterRouter) -> web.Response:
    """The names of all workers' clusters."""
    own, (others, unreachable) = await asyncio.gather(
        request.app[STATUS_CACHE].read(), router.ask_all("/v1/clusters", ClusterList)
    )
    return reply(
        ClusterList(sorted({*own.clusters, *(name for other in others for name in other.clusters)}), unreachable)
    )


async def trends(request: web.Request, router: ClusterRouter) -> web.Response:
    """A cluster's accuracy over time, its drift, and its forecasts of the moment."""
    return reply(await router.trends(request.match_info["cluster"]))


async def healthz(_: web.Request, __: ClusterRouter) -> web.Response:
    """200 while the process answers."""
    return reply(Health(alive=True))


async def readyz(_: web.Request, router: ClusterRouter) -> web.Response:
    """200 once the backlog is cleared, else 503."""
    if not await router.runner.ready():
        raise RequestError(503, "the service is not ready", ready=False)
    return reply(Readiness(ready=True))


async def scrape(request: web.Request, router: ClusterRouter) -> web.Response:
    """Prometheus text, for this process's own clusters."""
    cache, connections = request.app[STATUS_CACHE], request.app[CONNECTIONS]
    figures = await cache.read()
    shown = {
        name: one._replace(trends=shown_trends(one.trends, one.site, router.caller))
        for name, one in figures.clusters.items()
    }
    process = metrics.Process(router.runner.feed, cache.busy_seconds, len(connections), connections.dropped)
    body = metrics.render(figures._replace(clusters=shown), process, request.app[REQUEST_METRICS].registry)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
