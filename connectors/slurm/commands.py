"""Running Slurm's commands so that their output has one form, and splitting that into rows."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from typing import IO

from connectors.io.subprocess import CommandError, CommandRunner
from connectors.io.text import decode_lines

DELIMITER = f"~{secrets.token_hex(4)}~"
"""Ends each field. Slurm escapes nothing, so a job's name could forge a row with any delimiter that is known."""

_USER_PREFERENCES = ("SACCT_", "SQUEUE_", "SINFO_", "SLURM_CLUSTERS", "SLURM_DEBUG")
_FIXED = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC"}
# Some versions of sacct report these and still exit with 0.
_FAILURE = re.compile(r"error: .*(slurmdbd|database|persist|connect|query)", re.I)


class SlurmRunner(CommandRunner):
    """Runs Slurm's commands with times in Unix seconds, and without the user's own filters and formats."""

    def _environment(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if not name.startswith(_USER_PREFERENCES)} | _FIXED

    def _has_failed(self, status: int, stderr: str) -> bool:
        return status != 0 or bool(_FAILURE.search(stderr))


def output_of(*arguments: str) -> str:
    """What one of Slurm's commands prints, or `CommandError`. It blocks."""
    return SlurmRunner().output_of(*arguments)


def squeue_format(fields: Iterable[str]) -> str:
    """The option that makes squeue print these fields for `rows`."""
    return f"--Format={','.join(f'{field}:{DELIMITER}' for field in fields)}"


def rows(output: IO[bytes], width: int) -> Iterator[list[str]]:
    """The rows of output in which `DELIMITER` ends each field. One may span several lines."""
    text = ""
    for _, line in decode_lines(output):
        text += line
        if text.count(DELIMITER) >= width:
            *values, rest = text.split(DELIMITER)
            if len(values) != width or rest.strip():
                break
            yield [value.replace("\x1f", " ") for value in values]
            text = ""
    if text.strip():
        raise CommandError("Slurm's output was cut short, or a wrapper changed its form")
