"""`erelong trainer`: refits the workers' models, on a machine of its own.

For each training request it fits a candidate, checks it against the current model on the newest examples, stores the
weights, and only then announces their hash in the cluster's events. It keeps no state, so it may stop at any moment.
"""

from __future__ import annotations

import logging
import threading
import time
from contextlib import ExitStack

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError
from prometheus_client import CollectorRegistry, Counter, Gauge

from connectors.io.retry import Backoff
from connectors.kafka.clients import broker_errors, new_consumer, new_producer
from connectors.kafka.config import BrokerError, Brokers
from connectors.kafka.topics import Topics, await_topics
from erelong_protocol.codec import encode
from erelong_protocol.records import Event, Release
from predictors.training.request import TrainingRequest, fit, to_hashed_bytes, with_texts
from streams.host.script_store import TextTopic
from streams.kafka.chunks import ChunkAssembler
from streams.training.transport import SEND_SECONDS, send_chunked, unpack_request, weights_key

log = logging.getLogger(__name__)

_POLL_MS = 300
_MAX_READ_SECONDS = 10
"""After reading for this long, it fits a request even if more keep coming."""


class Trainer:
    """The trainer of all clusters. A second would repeat its work, and the first release for a round is used."""

    def __init__(self, brokers: Brokers, topics: Topics, device: str) -> None:
        self._brokers, self._topics, self._device = brokers, topics, device
        self._assembler = ChunkAssembler(max_unfinished=32)
        self._texts = TextTopic(brokers, topics.scripts)
        self._waiting: dict[tuple[str, str], TrainingRequest] = {}
        registry = self.metrics = CollectorRegistry()
        self._results = Counter("erelong_trainer_requests", "Training requests handled.", ["result"], registry=registry)
        for result in ("released", "kept", "failed", "unreadable"):
            self._results.labels(result)
        self._fit_seconds = Counter("erelong_trainer_fit_seconds", "Time spent on fitting.", registry=registry)
        waiting = Gauge(
            "erelong_trainer_waiting_requests", "Models that wait for a fit or are in one.", registry=registry
        )
        waiting.set_function(lambda: len(self._waiting))

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set."""
        if await_topics(self._brokers, self._topics, stop) is None:
            return
        with ExitStack() as stack:
            stack.callback(self._texts.close)
            with broker_errors(f"cannot reach Kafka at {self._brokers}"):
                producer = new_producer(self._brokers, SEND_SECONDS)
                stack.callback(producer.close, timeout=1)
                consumer = new_consumer(self._brokers, group_id=f"{self._topics.examples}.trainers")
                stack.callback(consumer.close, timeout_ms=2000)
                self._assign_all(consumer)
            log.info("Training on %s, for the workers of %s", self._device, self._topics.events)
            uncommitted, backoff = False, Backoff(f"Kafka at {self._brokers}")
            while not stop.is_set():
                try:
                    uncommitted |= self._read_requests(consumer, stop)
                    if self._waiting and not stop.is_set():
                        key, request = next(iter(self._waiting.items()))
                        self._fit_and_release(producer, request)
                        del self._waiting[key]
                    if uncommitted and not self._waiting:
                        consumer.commit(timeout_ms=5000)
                        uncommitted = False
                    backoff.succeeded()
                except KafkaError as error:
                    stop.wait(backoff.failed(f"Kafka at {self._brokers} failed ({error})."))

    def _assign_all(self, consumer: KafkaConsumer) -> None:
        """The group only keeps offsets. kafka-python can lose an assignment that arrives between two short polls."""
        topic = self._topics.examples
        if not (numbers := consumer.partitions_for_topic(topic)):
            raise BrokerError(f"Kafka at {self._brokers} does not show the topic {topic}")
        consumer.assign([TopicPartition(topic, number) for number in numbers])

    def _read_requests(self, consumer: KafkaConsumer, stop: threading.Event) -> bool:
        """Read all that has come, and keep each model's newest request. Returns whether anything was read."""
        until, got_any = time.monotonic() + _MAX_READ_SECONDS, False
        while not stop.is_set() and time.monotonic() < until and (batches := consumer.poll(_POLL_MS)):
            got_any = True
            for record in (record for batch in batches.values() for record in batch):
                if payload := self._assembler.add(record.value):
                    try:
                        request = unpack_request(payload.data)
                        self._waiting[request.cluster, request.model] = request
                    except ValueError as error:
                        log.warning("%s, partition %d, offset %d: skipped: %s", *record[:2], record.offset, error)
                        self._results.labels("unreadable").inc()
        return got_any

    def _fit_and_release(self, producer: KafkaProducer, request: TrainingRequest) -> None:
        name, began = f"{request.cluster}: {request.model}, round {request.round}", time.monotonic()
        try:
            weights = fit(request.model, with_texts(request, self._texts.find), self._device, external=True)
        except Exception as error:
            # With no release, the worker fits it. One with no weights would leave the model stale for good.
            log.warning("%s: could not be fitted here, and is left to the worker: %r", name, error)
            self._results.labels("failed").inc()
            return
        finally:
            self._fit_seconds.inc(time.monotonic() - began)
        sha256 = None
        if weights is not None:
            data, sha256 = to_hashed_bytes(weights)
            send_chunked(producer, self._topics.releases, weights_key(request.cluster, sha256), data)
        release = Release(model=request.model, cut=request.round, sha256=sha256)
        event = Event(cluster=request.cluster, time=int(time.time()), kind="release", release=release)
        producer.send(self._topics.events, key=request.cluster.encode(), value=encode(event)).get()
        self._results.labels("released" if sha256 else "kept").inc()
        result = f"released {sha256[:12]}" if sha256 else "kept the current model, which did better"
        log.info("%s: %s, after %.1f s", name, result, time.monotonic() - began)
