"""The topics' replication factor. It never depends on which brokers happen to be up."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from kafka import KafkaAdminClient
from kafka.errors import InvalidReplicationFactorError, KafkaError

from connectors.kafka.config import NotReadyError

MAX_REPLICAS = 3
_BROKERS_DEFAULT = -1


class Replication(NamedTuple):
    replicas: int
    configs: dict[str, str]


def replication(admin: KafkaAdminClient, name: str) -> Replication:
    """For a new topic: the brokers' default, unless that is Kafka's stock single copy and there is room for more.

    The controller is asked in a dry run, since it also counts the brokers that are down.
    """

    def dry_run(replicas: int) -> int:
        layout = {name: {"num_partitions": 1, "replication_factor": replicas}}
        return int(admin.create_topics(layout, validate_only=True)["topics"][0]["replication_factor"])

    try:
        default = dry_run(_BROKERS_DEFAULT)
    except InvalidReplicationFactorError as error:
        raise NotReadyError(
            f"Kafka has fewer brokers than its default.replication.factor, so {name} can't be created yet. "
            "Start the other brokers."
        ) from error
    if default == 1:
        for replicas in range(MAX_REPLICAS, 1, -1):
            with suppress(InvalidReplicationFactorError):
                return Replication(dry_run(replicas), {"min.insync.replicas": str(replicas - 1)})
    return Replication(default, {})


def replication_warnings(admin: KafkaAdminClient, names: list[str]) -> list[str]:
    """A warning, if any of these topics has fewer replicas than it would get today."""
    try:
        wanted = min(replication(admin, f"{names[0]}.dry-run").replicas, MAX_REPLICAS)
    except (KafkaError, NotReadyError):  # a dry run needs the right to create topics
        wanted = min(len(admin.describe_cluster()["brokers"]), MAX_REPLICAS)
    too_few = [
        topic["name"]
        for topic in admin.describe_topics(names)
        if any(len(partition["replica_nodes"]) < wanted for partition in topic["partitions"])
    ]
    if not too_few:
        return []
    return [
        f"Kafka keeps fewer than {wanted} copies of {', '.join(sorted(too_few))}, so losing a broker may lose data. "
        "Add replicas, as docs/runbook.md says under `Topics with too few replicas`."
    ]
