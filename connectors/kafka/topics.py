"""The Kafka topics, their creation, and which partition a cluster belongs on."""

from __future__ import annotations

import math
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import KafkaTimeoutError, TopicAlreadyExistsError
from kafka.partitioner import murmur2

from connectors.io.retry import retry
from connectors.kafka.clients import admin_client
from connectors.kafka.config import BrokerError, Brokers, NotReadyError
from connectors.kafka.replicas import replication, replication_warnings

PARTITIONS = 8
EVENT_RETENTION_DAYS = 30

_TOPIC_READY_SECONDS = 30
_HOUR_MS = 3_600_000
_DAY_MS = 24 * _HOUR_MS


@dataclass(frozen=True)
class Topics:
    """The names of the topics under one prefix."""

    prefix: str = "erelong"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", self.prefix):
            raise BrokerError(
                f"{self.prefix!r} can't be a topic prefix. Use 1 to 200 letters, digits, '.', '_' or '-'."
            )

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def forecasts(self) -> str:
        return f"{self.prefix}.forecasts"

    @property
    def outcomes(self) -> str:
        return f"{self.prefix}.outcomes"

    @property
    def rejected(self) -> str:
        return f"{self.prefix}.rejected"

    @property
    def requests(self) -> str:
        return f"{self.prefix}.requests"

    @property
    def replies(self) -> str:
        return f"{self.prefix}.replies"

    @property
    def scripts(self) -> str:
        return f"{self.prefix}.scripts"

    @property
    def examples(self) -> str:
        return f"{self.prefix}.examples"

    @property
    def releases(self) -> str:
        return f"{self.prefix}.releases"

    @property
    def checkpoints(self) -> str:
        return f"{self.prefix}.checkpoints"


def partition_of(key: str, partitions: int) -> int:
    """Where Kafka's own default partitioner puts a key, as kafka-python's and aiokafka's do."""
    return int(murmur2(key.encode()) & 0x7FFFFFFF) % partitions


def _retention(millis: int) -> dict[str, str]:
    # By the broker's clock, so that a producer with a wrong one can't make a record expire early or never.
    return {"cleanup.policy": "delete", "retention.ms": str(millis), "message.timestamp.type": "LogAppendTime"}


def _settings(topics: Topics) -> dict[str, dict[str, str]]:
    return {
        topics.events: _retention(EVENT_RETENTION_DAYS * _DAY_MS) | {"retention.bytes": "-1"},
        topics.forecasts: {"cleanup.policy": "delete"},
        topics.outcomes: {"cleanup.policy": "delete"},
        topics.rejected: {"cleanup.policy": "delete"},
        # Only whole segments expire, so short-lived topics need short ones.
        topics.scripts: _retention(_DAY_MS) | {"segment.ms": str(_HOUR_MS)},
        topics.examples: _retention(_DAY_MS) | {"segment.ms": str(_HOUR_MS)},
        # A request may hold a script, and neither it nor its reply is of use for long.
        topics.requests: _retention(_HOUR_MS) | {"segment.ms": str(_HOUR_MS // 6)},
        topics.replies: _retention(_HOUR_MS) | {"segment.ms": str(_HOUR_MS // 6)},
        # Weights must outlive the event that announces them, which may lie in a segment for a week longer.
        topics.releases: _retention((EVENT_RETENTION_DAYS + 10) * _DAY_MS) | {"retention.bytes": "-1"},
        # Workers delete old checkpoints themselves. Expiry would take an idle cluster's, and compaction the fallback.
        topics.checkpoints: {
            "cleanup.policy": "delete",
            "retention.ms": "-1",
            "retention.bytes": "-1",
            "segment.bytes": str(128 * 2**20),
        },
    }


def ensure_topics(brokers: Brokers, topics: Topics) -> int:
    """Create the topics that are missing, and return how many partitions the events have.

    Those that exist are left as they are, so a site that wants other settings creates them first.
    """
    settings = _settings(topics)
    with admin_client(brokers, f"cannot create the topics {topics.prefix}.* at {brokers}") as admin:
        missing = settings.keys() - set(admin.list_topics())
        _create(admin, {name: settings[name] for name in missing & {topics.events}}, PARTITIONS)
        partitions = _count_partitions(admin, topics.events)
        _create(admin, {name: settings[name] for name in missing - {topics.events}}, partitions)
        admin.wait_for_topics(list(settings), timeout_ms=_TOPIC_READY_SECONDS * 1000)
        before = _count_partitions(admin, topics.checkpoints)
    if before != partitions:
        raise BrokerError(
            f"{topics.events} has {partitions} partitions, and {topics.checkpoints} has {before}. A changed count "
            "would separate clusters from their state. Start anew under another --topic-prefix."
        )
    return partitions


def await_topics(brokers: Brokers, topics: Topics, stop: threading.Event) -> int | None:
    """Like `ensure_topics`, but it waits for a cluster that is still coming up. Returns None if stopped."""
    return retry(f"Kafka at {brokers}", lambda: ensure_topics(brokers, topics), NotReadyError, stop)


def risky_settings(brokers: Brokers, topics: Topics) -> list[str]:
    """Warnings about existing topics' settings that could lose state. There are none without the right to look."""
    risks = []
    with suppress(BrokerError), admin_client(brokers, "cannot see the topics' replicas") as admin:
        risks += replication_warnings(admin, list(_settings(topics)))
    return risks + _risky_retention(brokers, topics)


def _risky_retention(brokers: Brokers, topics: Topics) -> list[str]:
    names = (topics.events, topics.releases, topics.checkpoints)
    try:
        with admin_client(brokers, "cannot see the topics' settings") as admin:
            found = admin.describe_configs([ConfigResource("TOPIC", name) for name in names], config_filter="all")
        policy, retention = (
            {name: found["topic"][name][key]["value"] for name in names} for key in ("cleanup.policy", "retention.ms")
        )
    except (BrokerError, KeyError):
        return []
    events, releases, checkpoints = (math.inf if int(retention[name]) < 0 else int(retention[name]) for name in names)
    risks = [
        f"{name} is compacted, which deletes records that are still needed. Set its cleanup.policy to delete."
        for name in names
        if "compact" in policy[name]
    ]
    if events < _DAY_MS:
        risks.append(f"{topics.events} is kept for under a day, so an outage can lose events. Raise its retention.ms.")
    if releases < events:
        risks.append(f"{topics.releases} expires before the events that announce its weights. Raise its retention.ms.")
    if checkpoints < math.inf:
        risks.append(f"{topics.checkpoints} expires, and an idle cluster's state with it. Set its retention.ms to -1.")
    return risks


def _create(admin: KafkaAdminClient, settings: dict[str, dict[str, str]], partitions: int) -> None:
    chosen = None
    for name, configs in sorted(settings.items()):
        with suppress(TopicAlreadyExistsError):  # another process got there first
            replicas, quorum = chosen = chosen or replication(admin, name)
            layout = {"num_partitions": partitions, "replication_factor": replicas, "configs": configs | quorum}
            admin.create_topics({name: layout})


def _count_partitions(admin: KafkaAdminClient, topic: str) -> int:
    """Any broker may answer, and one that has not yet heard of a new topic says that it has no partitions."""
    deadline = time.monotonic() + _TOPIC_READY_SECONDS
    while not (partitions := admin.describe_topics([topic])[0]["partitions"]):
        if time.monotonic() > deadline:
            raise KafkaTimeoutError(f"{topic} did not appear in {_TOPIC_READY_SECONDS} s")
        time.sleep(0.1)
    return len(partitions)
