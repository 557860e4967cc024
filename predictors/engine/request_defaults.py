"""What people usually ask for, to fill the gaps in a what-if.

A scheduler gives every job its defaults, so the models never learn from one with half a request, nor forecast one.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from erelong_protocol.lru import LruDict
from erelong_protocol.records import Job
from predictors.features.scopes import Scopes
from predictors.state.codec import Number

CAPACITY = 10_000


class Request(NamedTuple):
    account: str | None
    partition: str | None
    qos: str | None
    time_limit_seconds: Number | None
    cpus: Number | None
    nodes: Number | None
    memory_requested_bytes: Number | None


_request_of = attrgetter(*Request._fields)


class RequestDefaults(Struct):
    """The latest request of each family and each user."""

    latest: LruDict[str, Request] = field(default_factory=LruDict)

    def add(self, job: Job, scopes: Scopes) -> None:
        request = Request._make(_request_of(job))
        self.latest.put(scopes.family, request, CAPACITY)
        self.latest.put(scopes.user, request, CAPACITY)

    def complete(self, job: Job, scopes: Scopes) -> Job:
        """The job, with what it leaves out as in its family's latest request, or else its user's."""
        values = self.latest.get(scopes.family) or self.latest.get(scopes.user) or ()
        usual: dict[str, Any] = dict(zip(Request._fields, values, strict=False))
        if usual and job.partition not in (None, usual["partition"]):
            usual["qos"] = None
        if usual and job.cpus and usual["cpus"] and job.cpus != usual["cpus"]:
            for name in ("nodes", "memory_requested_bytes"):
                usual[name] = usual[name] and min(max(round(usual[name] * job.cpus / usual["cpus"]), 1), 10**18)
        return replace(job, **{name: value for name, value in usual.items() if getattr(job, name) is None})
