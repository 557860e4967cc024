"""Checks of the files that a command will write, made before the work so that none is wasted."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryFile

import typer

from connectors.errors import InputError


def check_distinct(inputs: Sequence[Path], outputs: dict[str, Path | None]) -> None:
    """No output, named by its option, may be an input or another output."""
    given = {option: output for option, output in outputs.items() if output}
    for option, output in given.items():
        if any(_same(output, file) for file in inputs):
            raise typer.BadParameter(f"{output} is one of the inputs, and would be overwritten", param_hint=option)
    for first, second in combinations(given, 2):
        if _same(given[first], given[second]):
            raise typer.BadParameter(f"{given[second]} is also given to {first}", param_hint=second)


def check_replaceable(path: Path, option: str) -> None:
    """For a file that is renamed into place, which would put an end to a device or a pipe."""
    if path.exists() and not path.is_file():
        raise typer.BadParameter(f"{path} is not a regular file", param_hint=option)
    try:
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Give another {option}.") from None


def check_writable(path: Path, option: str) -> None:
    """For a file that is written in place, and so may be a pipe. It leaves nothing behind."""
    if str(path) == "-":
        raise typer.BadParameter("for standard output, give /dev/stdout", param_hint=option)
    if not path.exists():
        path.touch()
        path.resolve().unlink()
    elif path.is_dir():
        raise typer.BadParameter(f"{path} is a folder. Name a file in it", param_hint=option)
    elif not os.access(path, os.W_OK):
        raise InputError(f"{path}: cannot be written. Give another {option}.")


def is_stdout(path: Path | None) -> bool:
    """Whether it is the pipe or file that standard output goes to."""
    if path is None or not path.exists() or path.is_char_device():
        return False
    return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()
