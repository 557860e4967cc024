"""Wall-clock times, as schedulers print them, to Unix seconds."""

from __future__ import annotations

from datetime import datetime
from zoneinfo import ZoneInfo

from connectors.errors import InputError

YEARS = range(1971, 5000)
"""The years whose times a record can hold, in any zone."""


def find_zone(name: str | None) -> ZoneInfo | None:
    """The zone of that name. `None` stands for the machine's own, as it does in `datetime`."""
    if name is None:
        return None
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"unknown time zone {name!r}. Give --timezone a name such as UTC or Europe/Berlin.") from None


def unix_seconds(moment: datetime, zone: ZoneInfo | None, not_before: float = 0) -> int:
    """Whole seconds since 1970. When clocks go back an hour occurs twice, and `not_before` picks which."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
    seconds = int(moment.timestamp())
    return seconds if seconds >= not_before else max(seconds, int(moment.replace(fold=1).timestamp()))
