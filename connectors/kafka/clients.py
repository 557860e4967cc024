"""The factory of Kafka clients. No client creates a topic by itself, or commits an offset unasked."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError, RetriableError

from connectors.kafka.config import BrokerError, Brokers, NotReadyError


class _Producer(KafkaProducer):  # type: ignore[misc]
    def flush(self, timeout: float | None = None) -> None:
        # `close` begins with this. If it raised, the producer would stay open, and go on sending.
        with suppress(KafkaTimeoutError):
            super().flush(timeout)


def new_producer(brokers: Brokers, timeout_seconds: int, **options: Any) -> KafkaProducer:
    """A producer whose messages count as sent once all replicas have them, and fail after `timeout_seconds`."""
    defaults = {
        "acks": "all",
        "enable_idempotence": True,  # so that the client's own retries leave no duplicates
        "allow_auto_create_topics": False,
        "delivery_timeout_ms": timeout_seconds * 1000,
        "request_timeout_ms": timeout_seconds * 500,
        "max_block_ms": timeout_seconds * 1000,
        "reconnect_backoff_max_ms": 2000,
        "metrics_enabled": False,
    }
    return _Producer(**brokers.client_options() | defaults | options)


def new_consumer(brokers: Brokers, **options: Any) -> KafkaConsumer:
    """A consumer that starts at the earliest offset, unless its group has committed one."""
    defaults = {"enable_auto_commit": False, "auto_offset_reset": "earliest", "allow_auto_create_topics": False}
    return KafkaConsumer(**brokers.client_options() | defaults | options)


@contextmanager
def admin_client(brokers: Brokers, failure: str) -> Iterator[KafkaAdminClient]:
    """An admin client. If a call on it fails, the `BrokerError` begins with `failure`."""
    with broker_errors(f"cannot reach Kafka at {brokers}"):
        admin = KafkaAdminClient(**brokers.client_options())
    with broker_errors(failure), closing(admin):
        try:
            yield admin
        except RetriableError as error:  # Kafka lists a broker before it listens, and for a while after it has died
            causes = "A broker is starting or down, or its advertised.listeners can't be reached from here."
            raise NotReadyError(f"{failure} ({error}). {causes}") from None


@contextmanager
def broker_errors(failure: str) -> Iterator[None]:
    """Turn a client's errors into a `BrokerError` that begins with `failure`."""
    try:
        yield
    except (KafkaError, OSError) as error:
        raise BrokerError(f"{failure} ({error}). Check --brokers, and that Kafka is running.") from None
