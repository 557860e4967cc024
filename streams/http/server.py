"""The HTTP server: the routes, each behind its authorisation, on a port."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from streams.host.engine_thread import EngineThread
from streams.host.status_cache import StatusCache
from streams.http.access import Access, cannot_listen, url_of
from streams.http.auth import authorize
from streams.http.connections import CONNECTIONS, Connections
from streams.http.peers import FORWARDED
from streams.http.replies import errors_as_json
from streams.http.request_metrics import REQUEST_METRICS, RequestMetrics
from streams.http.route import Route
from streams.http.router import ClusterRouter, Runner, open_router
from streams.http.routes import ROUTES
from streams.http.routes.status import STATUS_CACHE

log = logging.getLogger(__name__)


@asynccontextmanager
async def listening(access: Access, engines: EngineThread, runner: Runner) -> AsyncIterator[str]:
    """Serve the routes during the block. Yields the URL, whose port is the real one where 0 was asked for."""
    async with AsyncExitStack() as stack:
        router = await stack.enter_async_context(open_router(access, engines, runner))
        connections, requests = Connections(), RequestMetrics()
        app = web.Application(middlewares=[connections.middleware, requests.middleware, errors_as_json])
        app[REQUEST_METRICS] = requests
        app[CONNECTIONS], app[STATUS_CACHE] = connections, await stack.enter_async_context(StatusCache(engines))
        for route in ROUTES:
            path = route.path.replace("}", ":[^/]+}")  # aiohttp's own pattern matches no id with a brace in it
            app.add_routes([web.route(route.method, path, _authorized(route, access, router))])
        # A question whose client has gone is cancelled, or such questions would pile up behind a busy engine.
        server = web.AppRunner(app, shutdown_timeout=2, handler_cancellation=True)
        await server.setup()
        stack.push_async_callback(server.cleanup)
        url = await _bind(stack, connections, cast(web.Server, server.server), *access.listen)
        log.info("Listening on %s", url, extra={"url": url})
        yield url


def _authorized(route: Route, access: Access, router: ClusterRouter) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        caller, forwarded = await authorize(access, request, route.needs), FORWARDED in request.headers
        response = await route.handler(request, replace(router, caller=caller, forwarded=forwarded))
        response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
        return response

    return handle


async def _bind(stack: AsyncExitStack, connections: Connections, server: web.Server, host: str, port: int) -> str:
    try:
        return url_of(host, await stack.enter_async_context(connections.accepting(server, host, port)))
    except OSError as error:
        raise cannot_listen((host, port), error, "--listen") from None
