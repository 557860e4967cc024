"""Who may ask what over HTTP."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from ipaddress import ip_address

from streams.errors import ServiceError

_TOKEN = re.compile(r"[!-~]{16,}")
_READ_TOKEN = "a read token, from --read-token-file or ERELONG_READ_TOKEN"


@dataclass(frozen=True, kw_only=True)
class Access:
    """Only safe combinations can be built.

    With no `read_token`, whoever can connect may read, and that must be on loopback unless `allow_anonymous`. With no
    `ingest_token`, nobody may send events. `private` keeps users and jobs' names out of every answer.
    """

    listen: tuple[str, int]
    read_token: str | None = field(default=None, repr=False)
    ingest_token: str | None = field(default=None, repr=False)
    private: bool = False
    allow_anonymous: bool = False

    def __post_init__(self) -> None:
        for name, token in (("read", self.read_token), ("ingest", self.ingest_token)):
            if token is not None and not _TOKEN.fullmatch(token):
                raise ServiceError(
                    f"the {name} token must be 16 or more ASCII characters, with no spaces. "
                    "`openssl rand -hex 32` makes one."
                )
        if self.read_token:
            if self.read_token == self.ingest_token:
                raise ServiceError("the read and ingest tokens are the same, so any reader could send events.")
            if self.allow_anonymous:
                raise ServiceError("--allow-anonymous and a read token contradict each other. Give only one.")
        elif self.private:
            raise ServiceError(f"--private needs {_READ_TOKEN}.")
        elif not (self.allow_anonymous or _is_loopback(self.listen[0])):
            raise ServiceError(
                f"{self.listen[0]} is not loopback, so other machines could read users' jobs. Give {_READ_TOKEN}, "
                "or --allow-anonymous if that is what you want."
            )


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
