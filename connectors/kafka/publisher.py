"""Publishing a source's events to Kafka. Its position is saved only once the broker has confirmed them."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

import orjson

from connectors.errors import InputError
from connectors.feed.protocols import Source
from connectors.io.atomic import lock_state_dir, write_atomically
from connectors.kafka.config import Brokers
from connectors.kafka.producer import Producer
from connectors.kafka.topics import Topics
from erelong_protocol.codec import encode
from erelong_protocol.records import Event, Kind, RecordError
from erelong_protocol.texts import detach

log = logging.getLogger(__name__)

MESSAGE_BYTES = 500_000
"""Half of what a broker accepts by default."""

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.003, 0.05
"""The time between live batches. Within these, it is a hundredth of the time since the last news of a job.

A batch is confirmed before the next is read, so batches grow by themselves when the broker is slow.
"""

STORE_SECONDS = 2
"""How far the stored position may lag, and so how much a crash makes us send again."""

POSITION_FILE = "position.json"

_SCRIPT_REPEAT_SECONDS = 3600


class PublisherStats:
    """What `publish` has done so far, for another thread to read. `events` counts those confirmed, by kind."""

    def __init__(self) -> None:
        self.source: Source | None = None
        self.events: dict[str, int] = dict.fromkeys(get_args(Kind), 0)
        self._waiting_since: float | None = None

    @property
    def wait_seconds(self) -> float:
        since = self._waiting_since
        return 0 if since is None else time.monotonic() - since

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._waiting_since = time.monotonic()
        try:
            yield
        finally:
            self._waiting_since = None


def publish(
    open_source: Callable[[dict[str, Any] | None], Source],
    brokers: Brokers,
    topics: Topics,
    state_dir: Path,
    *,
    once: bool,
    stop: threading.Event,
    check: Callable[[Event], None] = lambda _: None,
    stats: PublisherStats | None = None,
) -> int:
    """Send a source's events until `stop` is set or, with `once`, until it has no more. Returns how many were sent.

    An outage is waited out, except at the start with `once`. After a crash, the last events may be sent again,
    under the same numbers. `check` may refuse the first event with a `RecordError`, before anything is sent.
    """
    stats = stats or PublisherStats()
    with lock_state_dir(state_dir), ExitStack() as resources:
        position_file = PositionFile(state_dir / POSITION_FILE)
        producer = resources.enter_context(closing(Producer(brokers, topics, stop)))
        if once:
            producer.connect()
        source = stats.source = resources.enter_context(closing(open_source(position_file.position)))
        resources.callback(position_file.store)
        scripts = _SentTexts()

        sent, news_at, first_position = 0, time.monotonic(), position_file.position
        while not stop.is_set():
            began, events = time.monotonic(), source.next_batch()
            with stats.waiting():
                # Scripts go first, so that whoever reads of a job finds its script.
                if not producer.send(topics.scripts, scripts.new(events), ordered=False):
                    break
                if events and not sent:
                    try:
                        check(events[0])
                    except RecordError:
                        # Back to the first position, so that it can start again under another name.
                        position_file.update(first_position or {}, after_events=False)
                        raise
                if not producer.send(topics.events, list(messages(events)), ordered=True):
                    break
            for event in events:
                stats.events[event.kind] += 1
            sent += len(events)
            position_file.update(source.snapshot(), after_events=bool(events))
            if once and source.caught_up:
                break
            if any(event.job for event in events):
                news_at = began
            if source.caught_up or not events:
                gap = min(max((began - news_at) / 100, MIN_POLL_SECONDS), MAX_POLL_SECONDS)
                stop.wait(max(began + gap - time.monotonic(), 0))
        return sent


def messages(events: Iterable[Event]) -> Iterator[tuple[bytes, bytes]]:
    """Message keys and values, without scripts or decks. Each message costs a consumer, so it holds all that fit."""
    for cluster, run in groupby(events, key=lambda event: event.cluster):
        lines: list[bytes] = []
        size = 0
        for event in run:
            line = encode(detach(event)[0])
            if not _fits(line, event):
                continue
            if size + len(line) > MESSAGE_BYTES:
                yield cluster.encode(), b"\n".join(lines)
                lines, size = [], 0
            lines.append(line)
            size += len(line) + 1
        if lines:
            yield cluster.encode(), b"\n".join(lines)


def _fits(line: bytes, event: Event) -> bool:
    """What the broker would refuse must be left out, or it would stop the feed at every restart."""
    if len(line) > MESSAGE_BYTES:
        about = event.kind, event.job and event.job.job_id, len(line), MESSAGE_BYTES
        log.warning("The `%s` event of job %s is not sent: it has %d bytes, over %d.", *about)
    return len(line) <= MESSAGE_BYTES


class _SentTexts:
    """The scripts and decks sent lately. Many jobs share one, so it is repeated only to outlive its retention."""

    def __init__(self) -> None:
        self._sent: set[str] = set()
        self._since = time.monotonic()

    def new(self, events: list[Event]) -> list[tuple[bytes, bytes]]:
        """The scripts and decks not sent lately, each under its SHA-256 in hexadecimal."""
        if time.monotonic() - self._since > _SCRIPT_REPEAT_SECONDS:
            self._sent, self._since = set(), time.monotonic()
        texts = {key: text for event in events for key, text in detach(event)[1].items() if key not in self._sent}
        self._sent.update(texts)
        return [(key.encode(), text.encode()) for key, text in texts.items()]


class PositionFile:
    """The position after the last confirmed batch. Storing it takes two syncs: too slow to do for each line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.position = _load(path)
        self._stored = True
        self._stored_at = time.monotonic()

    def update(self, position: dict[str, Any], *, after_events: bool) -> None:
        moved = position != self.position
        self.position, self._stored = position, self._stored and not moved
        # A source that moves with no events may be fixing how it numbers the next, which must not go out before that.
        if (moved and not after_events) or time.monotonic() - self._stored_at >= STORE_SECONDS:
            self.store()

    def store(self) -> None:
        if self._stored:
            return
        try:
            write_atomically(self._path, orjson.dumps(self.position))
        except OSError as error:
            raise InputError(f"{self._path}: cannot be written ({error.strerror}). Check the disk.") from None
        self._stored, self._stored_at = True, time.monotonic()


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
