"""The Kafka partitions that a worker owns: loading them, applying their messages, saving them and handing them over.

"Partition" here always means Kafka's, never Slurm's. The step numbers are docs/guarantees.md's.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeVar

from connectors.io.retry import retry_async
from connectors.kafka.config import BrokerError, Brokers
from connectors.kafka.topics import Topics, partition_of
from erelong_protocol.records import RecordError
from predictors.training.request import TrainingRequest
from streams.checkpoints.checkpointer import Checkpointer
from streams.checkpoints.kafka_store import KafkaCheckpointStore
from streams.checkpoints.warm_start import WarmStart
from streams.config import Config
from streams.errors import ServiceError
from streams.host.clusters import Clusters, Weights
from streams.host.decoding import lines_of, read_event, releases_in, texts_in
from streams.host.engine_thread import EngineThread
from streams.host.script_store import TextTopic
from streams.kafka.log import KafkaLog, Record
from streams.training.transport import TrainerClient
from streams.worker.output import OutputProducer, ProducerRecord, Unsent, to_producer_records

log = logging.getLogger(__name__)

T = TypeVar("T")
_Step = tuple[list[ProducerRecord], list[TrainingRequest]]

_MAX_RETRY_SECONDS = 1
_MAX_FETCHED_RECORDS = 64


class StoppedError(Exception):
    """The worker was told to stop while it waited for Kafka."""


@dataclass
class OwnedPartition:
    """A Kafka partition that this worker owns. `end` is its end offset, as last fetched."""

    number: int
    store: KafkaCheckpointStore
    checkpointer: Checkpointer
    end: int = 0
    moved_at: float = field(default_factory=time.monotonic)

    @property
    def offset(self) -> int:
        """The next offset to apply."""
        return self.checkpointer.position

    @property
    def caught_up(self) -> bool:
        return self.offset >= self.end

    def set_end(self, end: int) -> None:
        if self.caught_up:
            self.moved_at = time.monotonic()  # idle time is no stall
        self.end = end
        self._update_shard()

    def advance(self, offset: int, cpu_seconds: float = 0) -> None:
        self.checkpointer.advance(offset, cpu_seconds)
        self.moved_at = time.monotonic()
        self._update_shard()

    def _update_shard(self) -> None:
        shard = self.checkpointer.shard
        shard.stats.lag, shard.behind = max(self.end - self.offset, 0), self.checkpointer.replaying


class KafkaPartitions:
    """A worker's partitions of the events topic. After the first `failure`, nothing is applied or saved."""

    producer: OutputProducer

    def __init__(self, config: Config, brokers: Brokers, topics: Topics, engines: EngineThread) -> None:
        self._config, self._brokers, self._topics, self._engines = config, brokers, topics, engines
        self._events, self._checkpoints = KafkaLog(brokers, topics.events), KafkaLog(brokers, topics.checkpoints)
        self._warm_start = WarmStart(config.start_from)
        self._trainer = TrainerClient(brokers, topics)
        self._texts = TextTopic(brokers, topics.scripts)
        self._applying = asyncio.Lock()
        """Held while the engines and the offsets disagree, and while a checkpoint needs them to agree."""
        self._saving = asyncio.Lock()
        self._generation = -1
        self.count = 1
        """How many partitions the topic has, whoever owns them."""
        self.owned: dict[int, OwnedPartition] = {}
        self.in_use: set[int] = set()
        self.paused = True
        self.stopping = False
        self.failure: BaseException | None = None

    def close(self) -> None:
        self._trainer.close()
        self._texts.close()

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error

    @property
    def busy(self) -> bool:
        return self._applying.locked()

    async def idle(self) -> None:
        """Wait for the message that is being applied."""
        async with self._applying:
            pass

    async def find_in_use(self) -> None:
        """Set `in_use` to the topic's partitions that have ever had a message, whoever owns them."""
        with suppress(BrokerError):  # it only evens out the workers' shares
            spans = await asyncio.to_thread(self._events.spans, range(self.count))
            self.in_use = {number for number, span in spans.items() if span.stop}

    async def assign(self, numbers: set[int], generation: int) -> None:
        """Keep the engines of the partitions that stay, and load those of the new ones."""
        async with self._applying:
            saved = await self._retrying(self._checkpoints.spans, numbers) if numbers else {}
            for owned in list(self.owned.values()):
                # In a generation that this worker missed, another may have had the partition, and got further.
                kept = owned.number in numbers and not owned.store.fenced
                if kept and (generation == self._generation + 1 or saved[owned.number].stop == owned.store.seen_to):
                    owned.store.generation = max(owned.store.generation, generation)
                else:
                    del self.owned[owned.number]
                    await self._engines.call(Clusters.drop_shard, owned.number)
            self._generation = generation
            new = sorted(numbers - self.owned.keys())
            events = await self._retrying(self._events.spans, new) if new else {}
            for number in new:
                await self._load(number, saved[number], events[number])
            self.paused = False
        log.info("Serving the partitions %s of %s.", sorted(numbers), self._topics.events)

    async def _load(self, number: int, saved: range, events: range) -> None:
        store = KafkaCheckpointStore(self._checkpoints, number, self._generation)
        await self._retrying(store.fetch, saved)
        checkpointer = Checkpointer(
            self._config,
            self._engines,
            store,
            flush_output=self._flush_output,
            find_texts=self._texts.find,
            must_succeed=self._retrying,
            shard_id=number,
        )
        await checkpointer.restore(events.stop)
        if checkpointer.position > events.stop:
            raise ServiceError(
                f"the checkpoint of Kafka partition {number} is at offset {checkpointer.position}, and "
                f"{self._topics.events} ends at {events.stop}: the topic was made anew. Delete "
                f"{self._topics.checkpoints} too, or use another --topic-prefix."
            )
        owned = self.owned[number] = OwnedPartition(number, store, checkpointer)
        owned.set_end(events.stop)
        self._skip_expired(owned, events.start)
        if await self._engines.call(self._warm_start.add_named, number, await_rules=True):
            await checkpointer.save_now()
        await checkpointer.recall_texts()

    async def _warm_start_unnamed(self, owned: OwnedPartition, record: Record) -> None:
        """An engine saved with no `--cluster` goes to a new cluster of its name, or else to the topic's first."""
        try:
            cluster = read_event(lines_of(record.value)[0][1], record.arrived_at).cluster
        except RecordError:
            return
        engines = owned.checkpointer.shard.engines
        if cluster in engines or partition_of(cluster, self.count) != owned.number:
            return
        if cluster != self._warm_start.unnamed:
            others = await self._retrying(self._events.spans, set(range(self.count)) - {owned.number})
            if engines or any(span.stop for span in others.values()):
                return
        await self._engines.call(self._warm_start.add_unnamed, cluster, owned.number)
        await owned.checkpointer.save_now()
        await owned.checkpointer.recall_texts()

    async def receive(self, number: int, record: Record) -> None:
        """Apply a message of Faust's stream, which may repeat some and leave some out around a rebalance."""
        await self.read_up_to(number, record.offset)
        async with self._applying:
            if (owned := self._active(number)) and owned.offset == record.offset:
                await self._apply(owned, record)

    async def read_up_to(self, number: int, end: int) -> None:
        """Fetch and apply what the stream has left out. It may have expired, or be only transaction markers."""
        while (owned := self._active(number)) and owned.offset < end:
            start = owned.offset
            records, first_kept = await self._retrying(self._fetch, number, range(start, end))
            async with self._applying:
                if self._active(number) is not owned or owned.offset != start:
                    continue
                self._skip_expired(owned, min(first_kept, records[0].offset) if records else first_kept)
                for record in records:
                    if self._active(number):
                        await self._apply(owned, record)
                if not records and owned.offset < end:
                    owned.advance(end)

    def _fetch(self, number: int, span: range) -> tuple[list[Record], int]:
        with closing(self._events.read(number, span)) as reading:
            records = list(islice(reading, _MAX_FETCHED_RECORDS))
        return records, self._events.spans([number])[number].start

    def _skip_expired(self, owned: OwnedPartition, first_kept: int) -> None:
        if (lost := first_kept - owned.offset) > 0:
            log.warning(
                "%s, partition %d has a gap: %d messages expired unread, from offset %d. Going on after them.",
                *(self._topics.events, owned.number, lost, owned.offset),
            )
            stats = owned.checkpointer.shard.stats
            stats.gaps += 1
            stats.gap_messages += lost
            owned.advance(first_kept)

    def _active(self, number: int) -> OwnedPartition | None:
        """The partition, if this worker may apply its messages now."""
        return None if self.paused or self.stopping or self.failure else self.owned.get(number)

    async def _apply(self, owned: OwnedPartition, record: Record) -> None:
        await owned.checkpointer.sync_settings()
        if self._warm_start.unnamed and record.key.decode(errors="replace") not in owned.checkpointer.shard.engines:
            await self._warm_start_unnamed(owned, record)
        weights = {key: await self._retrying(self._trainer.weights, *key) for key in releases_in(record.value)}
        texts = await self._retrying(self._texts.find, wanted) if (wanted := texts_in(record.value)) else {}
        work = 0.0
        try:
            steps = self._engines.steps(self._apply_to_engines, owned.number, record, weights, texts)
            async for (outputs, requests), cpu_seconds in steps:  # step 2
                await self.producer.send(outputs)  # step 3
                self._trainer.send(requests)
                work += cpu_seconds
        except BaseException as error:
            self.fail(error)  # before the lock is released, since the engines are now ahead of the offset
            raise
        owned.advance(record.offset + 1, work)

    def _apply_to_engines(
        self, clusters: Clusters, number: int, record: Record, weights: Weights, texts: dict[str, str]
    ) -> Generator[_Step, None, _Step]:
        origin = f"{self._topics.events}, partition {number}, offset {record.offset}"
        unsent, reject = Unsent(), partial(clusters.reject, origin)
        for outputs in clusters.apply_each(
            record.value, record.arrived_at, origin, number, weights, texts, trusted_time=record.by_broker
        ):
            unsent.add(outputs)
            if unsent.is_due:
                yield to_producer_records(unsent.take(), self._topics, reject), []
        records = to_producer_records(unsent.take(), self._topics, reject)
        for cluster, message in clusters.copier.take(f"{self._topics.events}/{number}", record.offset):
            records.append((self._topics.events, cluster.encode(), message))
        return records, clusters.take_training_requests(number)

    async def save_due(self) -> None:
        """Write the checkpoints that are due, beginning with the partition that would take longest to replay."""
        waiting = sorted(self.owned.values(), key=lambda one: one.checkpointer.schedule.work)
        while waiting:
            owned = waiting.pop()
            checkpointer = owned.checkpointer
            if checkpointer.has_old_settings and not checkpointer.replaying:  # or an idle partition would keep them
                async with self._applying:
                    if self._active(owned.number) is owned:
                        await checkpointer.sync_settings()
            if self._active(owned.number) and checkpointer.due(sum(one.checkpointer.schedule.work for one in waiting)):
                await self._save(owned)

    async def save_all(self) -> bool:
        """Save every partition, and return whether all that was applied is now in a checkpoint."""
        for owned in list(self.owned.values()):
            await self._save(owned)
        return not any(owned.checkpointer.schedule.unsaved for owned in self.owned.values())

    async def _save(self, owned: OwnedPartition) -> None:
        async with self._saving:  # one at a time, since each forked child takes memory
            async with self._applying:
                if self.failure or not owned.checkpointer.schedule.unsaved or self.owned.get(owned.number) is not owned:
                    return
                await owned.checkpointer.begin()
            await owned.checkpointer.wait()

    async def _flush_output(self) -> None:
        await self.producer.flush()
        if self.failure:
            raise self.failure

    async def _retrying(self, call: Callable[..., T], *args: object) -> T:
        """Call on a thread until Kafka answers. What a replay does must not depend on whether the broker was up."""

        async def attempt() -> T:
            if self.stopping or self.failure:
                raise StoppedError
            return await asyncio.to_thread(call, *args)

        return await retry_async(f"Kafka at {self._brokers}", attempt, BrokerError, max_seconds=_MAX_RETRY_SECONDS)
