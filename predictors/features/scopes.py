"""The groups of similar jobs that a job belongs to, from identical requests out to the whole cluster."""

from __future__ import annotations

import math
import zlib
from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from erelong_protocol.families import SEPARATOR, family_of, text_of
from erelong_protocol.lru import LruDict
from erelong_protocol.records import Job
from predictors.state.arrays import Indices
from predictors.state.table import key_of

CLUSTER, FAMILY = "c", "f"
_CACHED = 4096
_fields_of = attrgetter(
    "user", "name", "family", "account", "partition", "qos", "array_id",
    "time_limit_seconds", "cpus", "gpus", "memory_requested_bytes",
)  # fmt: skip


class Scopes(NamedTuple):
    """For each kind of group, the name of the one that holds a job. Names of different kinds never clash.

    `exact` is the same family and request, `twin` also the same name and attributes, and `anyone` any user's like job.
    `keys` has them all as the keys of a `Table`, in this order.
    """

    cluster: str
    partition: str
    user: str
    queue: str
    size_class: str
    exact: str
    account: str
    anyone: str
    user_limit: str
    family: str
    family_cpus: str
    twin: str
    array: str
    keys: Indices


_cache: LruDict[Hashable, Scopes] = LruDict()


def places_of(names: Iterable[str]) -> Indices:
    """Where these scopes are in `Scopes.keys`."""
    return np.array([*map(Scopes._fields.index, names)])


def partition_key(partition: str | None) -> str:
    return f"p{text_of(partition)}"


def scopes_of(job: Job) -> Scopes:
    """Like jobs get the same object, while they keep coming."""
    attributes = repr(sorted(job.attributes.items())) if job.attributes else None
    fields = _fields_of(job), attributes
    return _cache.get(fields) or _cache.put(fields, _scopes(job, attributes), _CACHED)


def _scopes(job: Job, attributes: str | None) -> Scopes:
    user, family = text_of(job.user), family_of(job)
    limit, cpus = text_of(job.time_limit_seconds), text_of(job.cpus)
    partition = text_of(job.partition)
    queue = f"{partition}{SEPARATOR}{text_of(job.qos)}"
    shape = f"{limit}/{cpus}/{text_of(job.gpus)}/{text_of(job.memory_requested_bytes)}/{queue}"
    size_class = f"{int(math.log2((job.cpus or 0) + 1))}/{int(math.log(1 + (job.time_limit_seconds or 0), 4))}"
    twin = f"{shape}/{user}/{text_of(job.name)}{f'/{zlib.crc32(attributes.encode())}' if attributes else ''}"
    names = {
        "cluster": CLUSTER,
        "partition": partition_key(job.partition),
        "user": f"u{user}",
        "queue": f"q{queue}",
        "size_class": f"z{size_class}/{partition}",
        "exact": f"e{shape}/{family}",
        "account": f"a{text_of(job.account)}",
        "anyone": f"n{limit}/{cpus}/{family[len(user) :]}",
        "user_limit": f"l{limit}/{user}",
        "family": FAMILY + family,
        "family_cpus": f"s{cpus}/{family}",
        "twin": f"t{twin}",
        "array": f"r{twin}" if job.array_id is None else f"r{user}/{text_of(job.array_id)}",
    }
    return Scopes(**names, keys=np.array([key_of(names[name]) for name in Scopes._fields[:-1]]))
