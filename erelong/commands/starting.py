"""The option of the commands that can start from a backtest's models: `serve` and `worker`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

StartFrom = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        readable=False,
        help="A checkpoint from `backtest --save`, for a cluster that has no state yet. Repeat it for several.",
    ),
]
