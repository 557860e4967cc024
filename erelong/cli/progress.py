"""How far long work has come, and the time left: as bars on a terminal, and elsewhere as a line each minute."""

from __future__ import annotations

import logging
import time
from typing import Self

from rich import progress

from erelong.cli.logs import printable, stderr
from erelong.formatting import duration, percent

log = logging.getLogger(__name__)

LINE_SECONDS = 60


class Progress:
    def __init__(self) -> None:
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=stderr,
            refresh_per_second=2,
            speed_estimate_period=600,
            disable=not stderr.is_terminal,
        )
        self._said_at = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if stderr.is_terminal:
            self._bars.stop()

    def begin(self, title: str, total: int | None) -> progress.TaskID:
        return self._bars.add_task(printable(title), total=total)

    def remove(self, task: progress.TaskID) -> None:
        self._bars.remove_task(task)

    def update(self, task: progress.TaskID, done: int, title: str | None = None) -> None:
        self._bars.update(task, completed=done, description=title)
        if not stderr.is_terminal and time.monotonic() - self._said_at >= LINE_SECONDS:
            self._said_at = time.monotonic()
            for one in self._bars.tasks:
                if one.total is None:
                    log.info("%s.", one.description)
                elif one.time_remaining:
                    share, left = percent(one.completed / one.total), duration(one.time_remaining)
                    log.info("%s: %s done, and about %s left.", one.description, share, left)
