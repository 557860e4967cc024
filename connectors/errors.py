"""Errors in input: an unusable file or option, and a single unreadable record."""

from __future__ import annotations

from dataclasses import dataclass


class InputError(Exception):
    """A file or an option that cannot be used. The message names it, the cause and the fix."""


@dataclass(frozen=True)
class Rejected:
    """A record that could not be read, and was skipped."""

    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"


class SeveralRunsError(InputError):
    """A simulator's outputs that can't be one history, since each has a clock of its own."""


class SeveralClustersError(InputError):
    """Logs that name these `clusters`, where one is wanted."""

    def __init__(self, clusters: list[str]) -> None:
        super().__init__(
            f"the input holds jobs of several clusters ({', '.join(clusters[:10])}), whose ids could collide. "
            "Give one of these names as --cluster."
        )
        self.clusters = clusters
