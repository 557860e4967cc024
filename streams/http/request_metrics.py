"""Counting and timing HTTP requests. A request's label is its route's pattern, so no id or name gets into one."""

from __future__ import annotations

import time

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Counter, Histogram

_NO_ROUTE = "(other)"
_CLIENT_GONE = 499
"""nginx's status for a client that left before its answer."""
_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class RequestMetrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        self._requests = Counter("erelong_http_requests", "HTTP requests.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "erelong_http_request_duration_seconds",
            "From a request's headers until its answer is ready.",
            ["route"],
            buckets=_BUCKETS,
            registry=registry,
        )

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        route, status, began = resource.canonical if resource else _NO_ROUTE, _CLIENT_GONE, time.monotonic()
        try:
            response = await handler(request)
            status = response.status
            return response
        finally:
            self._requests.labels(route, status).inc()
            self._seconds.labels(route).observe(time.monotonic() - began)


REQUEST_METRICS = web.AppKey("request_metrics", RequestMetrics)
