"""The table of routes. A new one is a handler, in the module for its subject, and a line here."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aiohttp import web

from streams.http.directory import Directory
from streams.http.guard import Right
from streams.http.routes import events, jobs, status


class Route(NamedTuple):
    method: str
    path: str
    handler: Callable[[web.Request, Directory], Awaitable[web.Response]]
    needs: Right = "read"


ROUTES = (
    Route("GET", "/", status.overview),
    Route("GET", "/healthz", status.healthz, "probe"),
    Route("GET", "/readyz", status.readyz, "probe"),
    Route("GET", "/metrics", status.scrape),
    Route("GET", "/v1/status", status.overview),
    Route("GET", "/v1/clusters", status.clusters),
    Route("GET", "/v1/clusters/{cluster}/jobs/{job_id}", jobs.look_up),
    Route("POST", "/v1/forecast", jobs.what_if),
    Route("POST", "/v1/events", events.ingest, "ingest"),
)
