"""The options of every command that serves HTTP."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from erelong.commands import common
from erelong.commands.groups import panel
from erelong.commands.secrets import read_secret
from streams.access import Access
from streams.errors import ServiceError

_option = panel("Who may ask")


def access_options(
    listen: common.Listen = common.DEFAULT_LISTEN,
    read_token_file: Annotated[Path | None, _option("FILE", "Holds the bearer token that readers must send.")] = None,
    ingest_token_file: Annotated[Path | None, _option("FILE", "Holds the token that opens POST /v1/events.")] = None,
    private: Annotated[bool, _option(None, "Show no user, account or job name. Needs a token.", "--private")] = False,
    allow_anonymous: Annotated[
        bool, _option(None, "Answer with no token on any address, and under any host name.", "--allow-anonymous")
    ] = False,
) -> Access:
    try:
        return Access(
            listen=common.listen_address(listen),
            read_token=read_secret("read_token", read_token_file),
            ingest_token=read_secret("ingest_token", ingest_token_file),
            private=private,
            allow_anonymous=allow_anonymous,
        )
    except ServiceError as error:
        raise typer.BadParameter(str(error)) from None
