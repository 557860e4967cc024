"""The usable CPUs that a site states, as `capacity` events."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Mapping

from connectors.errors import InputError
from erelong_protocol.records import Event

log = logging.getLogger(__name__)

Capacities = Mapping[str, int]
"""CPUs by partition."""

WHOLE_CLUSTER = ""
"""The key of the cluster's own capacity."""

_MAX_CPUS = 10**9


def parse_capacities(texts: Iterable[str]) -> dict[str, int]:
    """Read values of the form `[PARTITION=]CPUS`, or raise `InputError`."""
    capacities: dict[str, int] = {}
    for text in texts:
        partition, equals, cpus = (part.strip() for part in text.rpartition("="))
        if "," in text and "=" in partition:
            raise InputError(f"{text!r} holds several values. Repeat the option for each partition.")
        if (equals and not partition) or not partition.isprintable() or not re.fullmatch("[0-9]{1,18}", cpus):
            raise InputError(f"{text!r} is not CPUS or PARTITION=CPUS, such as 4096 or gpu=256.")
        if not 0 < int(cpus) <= _MAX_CPUS:
            raise InputError(f"{text!r} is out of range. Give from 1 to {_MAX_CPUS:,} CPUs.")
        if capacities.setdefault(partition, int(cpus)) != int(cpus):
            raise InputError(f"{repr(partition) if partition else 'the whole cluster'} is given two capacities.")
    return capacities


def capacity_events(before: Capacities, stated: Capacities, cluster: str, time: float, *, past: bool) -> list[Event]:
    """An event for each capacity that has changed. They are not numbered, since a repeat changes nothing."""
    return [
        Event(cluster=cluster, time=time, kind="capacity", retrospective=past, partition=key or None, cpus=cpus)
        for key in sorted({*before, *stated})
        if (cpus := stated.get(key)) != before.get(key)
    ]


def warn_of_unused(stated: Capacities, used: Iterable[str | None]) -> None:
    """Warn of a partition that no job asks for. It is more often misspelt than new, but may be either."""
    if named := stated.keys() - {WHOLE_CLUSTER}:
        for partition in sorted(named.difference(used)):
            log.warning("--capacity names the partition %r, but no job in the logs is in it.", partition)
