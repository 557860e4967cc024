"""The runbook, to which alerts link. `python -m deploy.monitoring` makes its page from docs/runbook.md."""

from __future__ import annotations

from importlib.resources import files

from aiohttp import web

from streams.http.router import ClusterRouter

_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"}


async def page(_: web.Request, __: ClusterRouter) -> web.Response:
    """What each alert means, and what to do about it."""
    body = (files("streams.http") / "assets" / "runbook.html").read_bytes()
    return web.Response(body=body, content_type="text/html", charset="utf-8", headers=_HEADERS)
