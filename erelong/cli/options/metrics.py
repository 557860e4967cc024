"""The options of the commands that serve nothing but metrics: `connect` and `trainer`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from erelong.cli.options import common
from erelong.cli.options.groups import panel
from erelong.cli.options.secrets import read_secret
from streams.errors import ServiceError
from streams.http.access import MetricsAccess

_option = panel("Metrics")


def metrics_options(
    metrics_listen: Annotated[
        str | None, _option("HOST:PORT", "Where to serve /metrics, such as 127.0.0.1:8643. By default, nowhere.")
    ] = None,
    read_token_file: Annotated[Path | None, _option("FILE", "Holds the bearer token that scrapes must send.")] = None,
    allow_anonymous: Annotated[
        bool, _option(None, "Answer with no token on any address, and under any host name.", "--allow-anonymous")
    ] = False,
) -> MetricsAccess | None:
    if metrics_listen is None:
        return None  # a shared settings file may name a token's file that only the workers' machines have
    try:
        return MetricsAccess(
            listen=common.listen_address(metrics_listen, "--metrics-listen"),
            read_token=read_secret("read_token", read_token_file),
            allow_anonymous=allow_anonymous,
        )
    except ServiceError as error:
        raise typer.BadParameter(str(error)) from None
