"""`erelong doctor`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import typer

from connectors.errors import InputError
from connectors.options import ReadOptions
from erelong.commands import common
from erelong.commands.groups import with_groups
from erelong.commands.reading import read_options


@with_groups(options=read_options)
def doctor(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Logs, or `sacct` or `squeue`.")],
    options: ReadOptions,
) -> None:
    """Say what erelong reads from a source, what it can forecast from that, and what would add the rest."""
    from erelong.doctor.evidence import Evidence
    from erelong.doctor.report import report

    evidence = Evidence(options, time.time())
    evidence.read_files(sources)
    common.stdout.print(report(evidence), soft_wrap=True)
    if error := next((one.error for one in evidence.inputs if one.error), None):
        raise InputError(error)
    if not evidence.jobs:
        raise InputError(f"there are no jobs in {', '.join(map(str, sources))}")
