"""The options of every command that runs an engine."""

from __future__ import annotations

from typing import Annotated

import typer

from predictors.settings import Settings


def model_options(
    members: Annotated[
        str | None, typer.Option(metavar="A,B", help="The models to use.", show_default="all that are installed")
    ] = None,
) -> Settings:
    if members is None:
        return Settings()
    try:
        return Settings(members=tuple(name.strip() for name in members.split(",") if name.strip()))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--members") from None
