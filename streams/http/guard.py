"""Who gets in."""

from __future__ import annotations

import hashlib
import hmac
from ipaddress import ip_address
from typing import Literal

from aiohttp import web

from streams.access import Access
from streams.http.replies import RequestError

Right = Literal["probe", "read", "ingest"]
"""What a route needs. Probes tell only yes or no, and are open to all."""


def admit(access: Access, request: web.Request, right: Right) -> None:
    """Return if the request has the right, or raise `RequestError`."""
    if right == "ingest":
        if not access.ingest_token:
            raise RequestError(403, "sending events is off. It is on where the service has an --ingest-token-file")
        _check_token(request, access.ingest_token, right)
    elif right == "read":
        if access.read_token:
            _check_token(request, access.read_token, right)
        elif not access.allow_anonymous:
            _check_host(request)


def _check_token(request: web.Request, token: str, right: Right) -> None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(_digest(given.strip()), _digest(token)):
        raise RequestError(
            401,
            f"this needs the {right} token, in the header `Authorization: Bearer TOKEN`",
            {"WWW-Authenticate": 'Bearer realm="erelong"'},
        )


def _digest(token: str) -> bytes:
    """Digests are all of one length, so the time taken tells nothing of the token's."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _check_host(request: web.Request) -> None:
    """A web page can point its own name at loopback, and read us through the browser. It can't hide that name."""
    host = request.headers.get("Host", "localhost").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        if name != "localhost":
            ip_address(name)
    except ValueError:
        raise RequestError(
            403,
            "with no token, this service answers only as localhost or by IP address. Behind a proxy, give it a "
            "--read-token-file or --allow-anonymous",
        ) from None
