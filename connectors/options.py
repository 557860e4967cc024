"""What a reader must be told, because the file does not say."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """Options common to all readers."""

    cluster: str = "default"
    """The name that every job and event is given."""

    format: str | None = None
    """A name from `connectors.formats.FORMATS`, or `None` to tell from the content."""

    timezone: str | None = None
    """The IANA zone of times that carry none, or `None` for this machine's."""

    year: int | None = None
    """The year in which a log begins, if its dates have none."""

    fields: str | None = None
    """The columns of `sacct` output that has no header, separated by commas."""
