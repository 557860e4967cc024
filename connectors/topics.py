"""The Kafka topics, and their creation."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from kafka import KafkaAdminClient
from kafka.errors import KafkaError, TopicAlreadyExistsError

from connectors.brokers import BrokerError, Brokers

PARTITIONS = 8
EVENT_RETENTION_DAYS = 30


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


@contextmanager
def broker_errors(what: str) -> Iterator[None]:
    """Turn the client's errors into a `BrokerError` that begins with `what`."""
    try:
        yield
    except (KafkaError, OSError) as error:
        raise BrokerError(f"{what} ({error}). Check --brokers, and that Kafka is running.") from None


def ensure_topics(brokers: Brokers, topics: Topics) -> None:
    """Create the topics that are missing. Those that exist are left as they are."""
    configs = {
        topics.events: {"retention.ms": str(EVENT_RETENTION_DAYS * 86_400_000)},
        topics.forecasts: {},
        topics.outcomes: {},
        topics.rejected: {},
    }
    with broker_errors(f"cannot reach Kafka at {brokers}"):
        admin = KafkaAdminClient(**brokers.client_options())
    with broker_errors(f"cannot create the topics {topics.prefix}.* at {brokers}"), closing(admin):
        for name in sorted(configs.keys() - set(admin.list_topics())):
            with suppress(TopicAlreadyExistsError):  # another process got there first
                admin.create_topics({name: {"num_partitions": PARTITIONS, "configs": configs[name]}})
        admin.wait_for_topics(list(configs), timeout_ms=30_000)
