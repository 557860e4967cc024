"""How the service is doing."""

from __future__ import annotations

import asyncio
from importlib.metadata import version

from aiohttp import web
from msgspec.structs import asdict
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from streams import metrics
from streams.http.directory import Directory
from streams.http.replies import reply

_VERSION = version("erelong")


async def overview(_: web.Request, directory: Directory) -> web.Response:
    """The version, this process's readiness, and the counters and recent accuracy of all workers' clusters."""
    ready, statuses = await asyncio.gather(directory.runner.ready(), directory.statuses())
    return reply({"version": _VERSION, "ready": ready, **asdict(statuses)})


async def clusters(_: web.Request, directory: Directory) -> web.Response:
    """The names of all workers' clusters."""
    return reply(await directory.names())


async def healthz(_: web.Request, __: Directory) -> web.Response:
    """200 while the process answers."""
    return reply({"alive": True})


async def readyz(_: web.Request, directory: Directory) -> web.Response:
    """200 once the backlog is cleared, else 503."""
    ready = await directory.runner.ready()
    return reply({"ready": ready}, 200 if ready else 503)


async def scrape(_: web.Request, directory: Directory) -> web.Response:
    """Prometheus text, for this process's own clusters."""
    body = await metrics.scrape(directory.engines, directory.runner)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
