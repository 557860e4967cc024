"""Authentication and authorisation: who the caller is, and whether they may use a route."""

from __future__ import annotations

import os
from typing import Literal

from aiohttp import web
from msgspec.structs import replace

from erelong_protocol.codec import decode
from erelong_protocol.records import RecordError
from streams.http.access import Access, bearer, is_local_or_ip, is_token
from streams.http.accounts import Account, account_of
from streams.http.peers import FORWARDED
from streams.http.privacy import Caller, Scope
from streams.http.replies import RequestError

Right = Literal["probe", "read", "ingest"]
"""What a route needs. Probes reveal only yes or no, and are open to all."""

PROXY_HEADER = "X-Forwarded-User"
MIN_PERSONAL_UID = 1000
"""Lower ones are system accounts, under which web servers and relays run."""

_RELAY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Real-IP")


async def authorize(access: Access, request: web.Request, right: Right) -> Caller:
    """The caller, if the request has the `right`. Otherwise it raises `RequestError`."""
    if right == "read":
        caller = await _identify(access, request)
        if FORWARDED in request.headers:
            caller = _forwarded_for(caller, request.headers[FORWARDED])
        return replace(caller, scope="own") if access.private and caller.scope == "open" else caller
    if right == "ingest":
        if not access.ingest_token:
            raise RequestError(403, "sending events is off. It is on where the service has an --ingest-token-file")
        if not _has_token(request, access.ingest_token):
            raise _token_needed("ingest")
    return Caller()


async def _identify(access: Access, request: web.Request) -> Caller:
    if _has_token(request, access.operator_token):
        return Caller(scope="all")
    if _has_token(request, access.proxy_token):
        return Caller(user=_proxied_user(request), scope="open")
    has_token = _has_token(request, access.read_token)
    scope: Scope = "open" if has_token or access.needs_no_token else "own"
    account = await account_of(request)
    if account and account.name in access.proxy_users:
        if user := _proxied_user(request):
            return Caller(user=user, scope=scope)
        account = None
    if _bearer(request) and not has_token and (access.read_token or access.operator_token or access.proxy_token):
        raise _token_needed("read")
    if access.needs_no_token and not (access.allow_anonymous or _host_is_local_or_ip(request)):
        raise RequestError(
            403,
            "with no token, this service answers only as localhost or by IP address. Behind a proxy, give it a "
            "--proxy-user, a --read-token-file or --allow-anonymous",
        )
    lacks_token = bool(access.read_token) and not has_token
    if account and _is_the_caller(account, request, lacks_token):
        # Root and the service's own account can read the state folder anyway.
        return Caller(user=account.name, scope="all" if _is_root_or_self(account) and not lacks_token else scope)
    if scope == "open":
        return Caller(scope=scope)
    if lacks_token:
        raise _token_needed("read")
    raise RequestError(401, "this service answers only those whom it knows: on its machine, by MUNGE, or by a token")


def _is_the_caller(account: Account, request: web.Request, lacks_token: bool) -> bool:
    """Whether a socket's owner is the caller, and not a proxy or a browser that runs a foreign page's script."""
    if account.by_munge:
        return True
    if lacks_token and (account.uid < MIN_PERSONAL_UID or _is_root_or_self(account)):
        return False
    return _host_is_local_or_ip(request) and not any(name in request.headers for name in _RELAY_HEADERS)


def _is_root_or_self(account: Account) -> bool:
    return account.uid in (0, os.geteuid())


def _proxied_user(request: web.Request) -> str | None:
    names = request.headers.getall(PROXY_HEADER, [])
    if len(names) > 1:
        raise RequestError(400, f"there are several {PROXY_HEADER} headers. The proxy must replace the client's own")
    return names[0] if names and names[0] and names[0].isprintable() else None


def _forwarded_for(worker: Caller, header: str) -> Caller:
    """The caller that a worker names, if that worker may see everything itself. Otherwise an anonymous one."""
    try:
        caller = decode(header, Caller)
    except RecordError:
        caller = Caller(scope="open")
    if worker.scope == "all":
        return caller
    return Caller(scope="own" if caller.scope == "own" else worker.scope, unverified=True)


def _bearer(request: web.Request) -> str:
    return bearer(request.headers.get("Authorization", ""))


def _has_token(request: web.Request, token: str | None) -> bool:
    return token is not None and is_token(request.headers.get("Authorization", ""), token)


def _token_needed(name: str) -> RequestError:
    return RequestError(401, f"this needs the {name} token, in the header `Authorization: Bearer TOKEN`")


def _host_is_local_or_ip(request: web.Request) -> bool:
    return is_local_or_ip(request.headers.get("Host", "localhost"))
