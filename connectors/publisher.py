"""From a source to the events topic. The position is saved only once the broker has confirmed what came before it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path
from typing import Any

import orjson
from kafka import KafkaProducer

from connectors.brokers import Brokers
from connectors.errors import InputError
from connectors.files import claim, write_atomically
from connectors.source import Source
from connectors.topics import Topics, broker_errors, ensure_topics
from predictors.records import Event, encode

MESSAGE_BYTES = 500_000
"""Half of what a broker accepts by default."""

POLL_SECONDS = 0.05
DELIVERY_SECONDS = 120


def publish(
    open_source: Callable[[dict[str, Any] | None], Source],
    brokers: Brokers,
    topics: Topics,
    state_dir: Path,
    *,
    once: bool,
    stop: threading.Event,
) -> int:
    """Send a source's events until `stop` is set or, with `once`, until it has no more. Returns how many were sent.

    After a crash, the last batch may be sent again, under the same numbers.
    """
    state_file = state_dir / "position.json"
    with claim(state_dir), ExitStack() as resources:
        saved = _load(state_file)
        ensure_topics(brokers, topics)
        source = resources.enter_context(closing(open_source(saved)))
        with broker_errors(f"cannot reach Kafka at {brokers}"):
            producer = KafkaProducer(
                **brokers.client_options(),
                delivery_timeout_ms=DELIVERY_SECONDS * 1000,
                acks="all",
                enable_idempotence=True,  # so that a retry can't reorder a cluster's events
                allow_auto_create_topics=False,
            )
        resources.callback(producer.close, timeout=1)

        sent = 0
        while not stop.is_set():
            events = source.next_batch()
            with broker_errors(f"Kafka at {brokers} did not take the events; a restart will send them again"):
                if not _deliver(producer, topics.events, events, stop):
                    break
            sent += len(events)
            if (position := source.snapshot()) != saved:
                _store(state_file, saved := position)
            if once and source.caught_up:
                break
            if not events:
                stop.wait(POLL_SECONDS)
        return sent


def messages(events: Iterable[Event]) -> Iterator[tuple[bytes, bytes]]:
    """Keys and values. Consumers pay by the message, so each holds as many lines of JSON as fit."""
    for cluster, run in groupby(events, key=lambda event: event.cluster):
        lines: list[bytes] = []
        size = 0
        for line in map(encode, run):
            if lines and size + len(line) > MESSAGE_BYTES:
                yield cluster.encode(), b"\n".join(lines)
                lines, size = [], 0
            lines.append(line)
            size += len(line) + 1
        yield cluster.encode(), b"\n".join(lines)


def _deliver(producer: KafkaProducer, topic: str, events: list[Event], stop: threading.Event) -> bool:
    """Send a batch, and wait until it is confirmed. False if told to stop while the broker is not answering."""
    for key, value in messages(events):
        # One at a time: were a message to fail and the next to arrive, the engine would skip the first when resent.
        confirmation = producer.send(topic, key=key, value=value)
        done = threading.Event()
        confirmation.add_both(lambda _, done=done: done.set())
        while not done.wait(1):
            if stop.is_set():
                return False
        confirmation.get()
    return True


def _load(path: Path) -> dict[str, Any] | None:
    try:
        saved = orjson.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from None
    except orjson.JSONDecodeError:
        saved = None
    if not isinstance(saved, dict):
        raise InputError(f"{path}: the saved position is damaged. Delete it to send the logs again from their start.")
    return saved


def _store(path: Path, position: dict[str, Any]) -> None:
    try:
        write_atomically(path, orjson.dumps(position))
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Check the disk, then restart.") from None
