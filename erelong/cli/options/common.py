"""Options and helpers that several commands share."""

from __future__ import annotations

import logging
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Self

import typer

from connectors.errors import InputError, Rejected
from connectors.feed.capacity import parse_capacities
from erelong.cli import logs
from erelong_protocol.codec import encode

log = logging.getLogger("erelong")

stdout = logs.stdout
stderr = logs.stderr

Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Scheduler logs: plain, .gz or .xz.")]
Capacity = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[PARTITION=]CPUS",
        help="The usable CPUs of the cluster, or of a partition. Repeat it for several.",
        show_default="learned",
    ),
]
State = Annotated[Path, typer.Option(metavar="DIR", help="A folder of this process's own, kept between runs.")]
Listen = Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to serve HTTP. Port 0 takes a free one.")]
SkipHistory = Annotated[bool, typer.Option("--skip-history", help="Learn from history, but put out nothing for it.")]
CheckpointEvery = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How often to save the state. It is also saved at shutdown.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

DEFAULT_LISTEN = "127.0.0.1:8642"


def say(text: str, style: str | None = None) -> None:
    """Tell the user something, through the log. Yellow marks a warning, and red an error."""
    level = {"yellow": "warning", "red": "error"}.get(style or "", "info")
    getattr(log, level)("%s", text.removeprefix(f"{level}: "))


def print_json(record: object) -> None:
    sys.stdout.buffer.write(encode(record) + b"\n")


def capacities(texts: list[str] | None) -> dict[str, int]:
    """The CPUs that `--capacity` gives each partition."""
    try:
        return parse_capacities(texts or ())
    except InputError as error:
        raise typer.BadParameter(str(error), param_hint="--capacity") from None


def listen_address(text: str, option: str = "--listen") -> tuple[str, int]:
    """The host and port that an option gives. An IPv6 host goes in brackets."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})", text, re.ASCII)
    if match is None or int(match[3]) > 65535:
        raise typer.BadParameter(f"{text!r} is not HOST:PORT, such as {DEFAULT_LISTEN}", param_hint=option)
    return match[1] or match[2], int(match[3])


class RejectReporter:
    """An `on_reject` that prints the first few unreadable records and, on leaving its `with` block, the total."""

    def __init__(self, shown: int = 20) -> None:
        self.count = 0
        self._shown = shown

    def __call__(self, rejected: Rejected) -> None:
        self.count += 1
        if self.count <= self._shown:
            log.warning("%s", rejected, extra={"file": rejected.file, "line": rejected.line})
        elif self.count == self._shown + 1:
            log.warning("further unreadable records are counted, but not shown")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.count:
            say(f"Skipped {self.count:,} unreadable record{'s' * (self.count != 1)}.", style="yellow")


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """An event that SIGINT or SIGTERM sets. A second signal ends the process at once, as a crash would."""
    stop = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM)

    def handle(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        # The handler may have interrupted this thread inside `stop.wait`, with the event's lock held.
        threading.Thread(target=stop.set).start()

    before = [signal.signal(number, handle) for number in signals]
    try:
        yield stop
    finally:
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)
