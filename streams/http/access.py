"""An HTTP port's address, tokens and access options, and the checks that all of erelong's ports share."""

from __future__ import annotations

import hashlib
import hmac
import os
import pwd
import re
from dataclasses import dataclass, field
from ipaddress import ip_address

from streams.errors import ServiceError

_TOKEN = re.compile(r"[!-~]{16,}")
_CONTRADICTION = "--allow-anonymous and a read token contradict each other. Give only one."


@dataclass(frozen=True, kw_only=True)
class Access:
    """The access options. An unsafe combination raises `ServiceError`.

    The `read_token` opens the jobs of clusters that are not private. With none, whoever can connect on loopback has
    that right, and with `allow_anonymous` on any address. The `operator_token` opens all jobs. A proxy with the
    `proxy_token`, or under one of `proxy_users`, says who asks. With no `ingest_token`, nobody may send events.
    `private` makes every cluster private. With `trust_requests`, questions over Kafka count as an operator's.
    """

    listen: tuple[str, int]
    read_token: str | None = field(default=None, repr=False)
    operator_token: str | None = field(default=None, repr=False)
    proxy_token: str | None = field(default=None, repr=False)
    ingest_token: str | None = field(default=None, repr=False)
    proxy_users: tuple[str, ...] = ()
    private: bool = False
    allow_anonymous: bool = False
    trust_requests: bool = False

    def __post_init__(self) -> None:
        self._check_tokens()
        for name in self.proxy_users:
            _check_proxy_user(name)
        if self.read_token and self.allow_anonymous:
            raise ServiceError(_CONTRADICTION)
        if not (self.read_token or self.private or self.needs_no_token):
            raise ServiceError(
                f"{self.listen[0]} is not loopback, so other machines could read users' jobs. Give a read token, from "
                "--read-token-file or ERELONG_READ_TOKEN; or --private, to show users only their own; or "
                "--allow-anonymous if that is what you want."
            )

    @property
    def needs_no_token(self) -> bool:
        """Whether anyone who can connect has a reader's rights."""
        return self.allow_anonymous or (not self.read_token and _is_loopback(self.listen[0]))

    def _check_tokens(self) -> None:
        names: dict[str, str] = {}
        for name in ("read", "operator", "proxy", "ingest"):
            if (token := getattr(self, f"{name}_token")) is None:
                continue
            _check_token(name, token)
            if (other := names.setdefault(token, name)) != name:
                raise ServiceError(
                    f"the {other} and {name} tokens are the same, so each would give the other's rights."
                )


@dataclass(frozen=True, kw_only=True)
class MetricsAccess:
    """The same rules, for a port that has only metrics."""

    listen: tuple[str, int]
    read_token: str | None = field(default=None, repr=False)
    allow_anonymous: bool = False

    def __post_init__(self) -> None:
        if self.read_token:
            _check_token("read", self.read_token)
            if self.allow_anonymous:
                raise ServiceError(_CONTRADICTION)
        elif not (self.allow_anonymous or _is_loopback(self.listen[0])):
            raise ServiceError(
                f"{self.listen[0]} is not loopback, so other machines could read the metrics. Give a read token, from "
                "--read-token-file or ERELONG_READ_TOKEN; or --allow-anonymous if that is what you want."
            )


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def cannot_listen(address: tuple[str, int], error: OSError, option: str) -> ServiceError:
    # Failed look-ups have negative numbers, and their own text.
    reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
    shown = url_of(*address).removeprefix("http://")
    return ServiceError(f"cannot listen on {shown}: {reason}. Give {option} another address.")


def bearer(authorization: str) -> str:
    """The token in an `Authorization` header, if there is one."""
    scheme, _, given = authorization.partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def is_token(authorization: str, token: str) -> bool:
    """Hashes of a fixed length are compared, so that the time that it takes does not reveal the token's length."""
    given, wanted = (hashlib.sha256(one.encode(errors="replace")).digest() for one in (bearer(authorization), token))
    return hmac.compare_digest(given, wanted)


def is_local_or_ip(host: str) -> bool:
    """A guard against DNS rebinding: a web page can point its own name at loopback, but can't hide it in `Host`."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return name.lower() == "localhost" or bool(ip_address(name))
    except ValueError:
        return False


def _check_token(name: str, token: str) -> None:
    if not _TOKEN.fullmatch(token):
        raise ServiceError(
            f"the {name} token must be 16 or more ASCII characters, with no spaces. `openssl rand -hex 32` makes one."
        )


def _check_proxy_user(name: str) -> None:
    try:
        uid = pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        raise ServiceError(f"--proxy-user names {name!r}, which is no account on this machine.") from None
    if uid == os.geteuid():
        raise ServiceError(
            f"--proxy-user names {name!r}, under which the service itself runs. Give the proxy an account of its own, "
            "or use --proxy-token-file."
        )


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
