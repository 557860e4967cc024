"""A picture of a cluster: what is in use and waiting, coming maintenance, and the load over the next day."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from erelong_protocol.bounds import Time


class PoolUsage(Struct, frozen=True, kw_only=True):
    """The CPUs of a `partition`, or the GPUs of a `gpu_type`. With neither, it is all the cluster's.

    `size` is what can be used, where the scheduler has said, and `unusable` what is down or drained besides. `peak` is
    the most seen in use lately. A partition may be `shared_with` others, and those that have no other nodes add up to
    `used_by_others`. Held and dependent jobs are not among those `waiting`.

    `submitted` is what the open jobs are expected to use, now and at each of the next 24 hours. `expected` adds the
    jobs yet to be submitted, if they come as they lately have.
    """

    resource: Literal["cpus", "gpus"]
    partition: str | None
    gpu_type: str | None
    size: float | None
    unusable: float
    peak: float
    used: float
    shared_with: list[str]
    used_by_others: float
    waiting: float
    running_jobs: int
    waiting_jobs: int
    held_jobs: int
    submitted: list[float]
    expected: list[float]


class Maintenance(Struct, frozen=True, kw_only=True):
    """`nodes` is a host list, or `None` for all. It touches these `partitions` and `gpu_types`, with "" for no type."""

    start: Time
    end: Time
    nodes: str | None
    partitions: list[str]
    gpu_types: list[str]


class Usage(Struct, frozen=True, kw_only=True):
    """A cluster as of its latest event. It is `hidden`, and empty, for a caller who may not see every job."""

    cluster: str
    issued_at: Time
    hidden: bool = False
    pools: list[PoolUsage] = []
    maintenance: list[Maintenance] = []
