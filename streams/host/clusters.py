"""A process's engines, one for each cluster, fed with the log's raw messages."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import asdict, replace

from erelong_protocol.records import MAX_SECONDS_AHEAD, Event, Forecast, Outcome, RecordError, Rejection, Site
from erelong_protocol.scheduler_id import check_scheduler
from erelong_protocol.settings import Settings
from erelong_protocol.texts import FindTexts
from predictors.engine.engine import Engine
from predictors.training.request import TrainingRequest
from streams.config import Config
from streams.host.copies import Copier
from streams.host.decoding import Row, may_hold_script, refuse_after, rows_of
from streams.host.shard import Shard, ShardStats

log = logging.getLogger(__name__)

MAX_CLUSTERS = 100
"""In one shard. It bounds memory and metric labels against a producer that invents names."""
MAX_REJECTIONS = 10_000
"""For one message, in which half a million lines of garbage would fit. Further ones are only counted."""

UNNAMED = "default"
"""The cluster of a source that has no `--cluster`, and finds no name in its input."""

CONNECTOR_SOURCES = ("live-", "history-")
"""How the `source` of erelong's own connectors begins. One that names no scheduler is older than privacy rules."""

_MAX_REJECTIONS_LOGGED = 20
_EXCERPT_LENGTH = 1000

Weights = Mapping[tuple[str, str], bytes | None]
"""A trainer's released weights, by cluster and hash."""

Output = Forecast | Outcome | Rejection


class Clusters:
    """The engines. Their output depends only on the messages and their recorded arrival times, so a replay repeats it.

    A shard's id is its Kafka partition's number, or 0 in `serve`. `shard_id_of` gives a cluster's.
    """

    def __init__(self, config: Config, between_events: Callable[[], None] = lambda: None) -> None:
        self._config, self._between_events = config, between_events
        self._shards: dict[int, Shard] = {}
        self.settings = config.settings
        self.shard_id_of: Callable[[str], int] = lambda _: 0
        self.rejected = 0
        self.copier = Copier(config.sharing)

    def apply(
        self, message: bytes, arrived_at: float | None, origin: str, texts: Mapping[str, str] | None = None
    ) -> list[Output]:
        """Apply a whole message, where there is only one shard."""
        return [one for own in self.apply_each(message, arrived_at, origin, texts=texts) for one in own]

    def apply_each(
        self,
        message: bytes,
        arrived_at: float | None,
        origin: str,
        shard_id: int = 0,
        weights: Weights | None = None,
        texts: Mapping[str, str] | None = None,
        *,
        trusted_time: bool = True,
    ) -> Iterator[Sequence[Output]]:
        """Apply one JSON event, or several lines of them, and yield each step's output. A bad one is rejected.

        With `trusted_time`, `arrived_at` is not from a producer's clock, and may set back an engine that is ahead.
        """
        shard = self.shard(shard_id)
        shard.stats.changed()
        rejected_before, quotable, settled = self.rejected, None, set[str]()
        for row in _steps(rows_of(message, arrived_at, texts or {}), shard):
            self._between_events()
            try:
                if row.error:
                    raise row.error
                event = row.events[0]
                engine = shard.engines.get(event.cluster)
                # Such a producer sends no ticks, so the start of each message ends the batch before it.
                if event.cluster not in settled and _is_third_party(event):
                    settled.add(event.cluster)
                    if engine:
                        engine.settle()
                if arrived_at is not None:
                    _check_time(event, engine, arrived_at, trusted=trusted_time)
                records = self._apply(row.events, shard_id, weights or {})
            except Exception as error:
                # Even if the engine is at fault, stopping would not help: every restart would meet this event again.
                reason = str(error) if isinstance(error, RecordError) else f"the engine failed on it: {error!r}"
                quotable = not may_hold_script(message) if quotable is None else quotable
                for number, line in row.lines:
                    rejection = self.reject(f"{origin}, line {number}", reason, line if quotable else b"")
                    yield [rejection] if self.rejected - rejected_before <= MAX_REJECTIONS else []
            else:
                yield [one for one in records if not one.retrospective] if self._config.skip_history else records

    def _apply(self, events: Sequence[Event], shard_id: int, weights: Weights) -> list[Forecast | Outcome]:
        shard, event = self.shard(shard_id), events[0]
        engine = shard.engines.get(event.cluster) or self._new_engine(event, shard_id)
        sha256 = event.release and event.release.sha256
        run = engine.run_of(event) if self.copier.shares(event.cluster) else None
        records = engine.apply_decoded(events, weights.get((event.cluster, sha256)) if sha256 else None)
        if self._config.start_from and event.cluster not in shard.engines:
            log.warning("%s starts cold: --start-from has nothing under that name.", event.cluster)
        shard.engines[event.cluster] = engine  # only now, so that a rejected event creates no cluster
        if shard.rules_unknown and (event.scheduler or event.site or _is_third_party(event)):
            shard.rules_unknown.discard(event.cluster)
        if run:
            self.copier.add(run, event)
        return records

    def _new_engine(self, event: Event, shard_id: int) -> Engine:
        cluster, shard = event.cluster, self.shard(shard_id)
        if (event.kind, cluster) == ("load", UNNAMED):
            raise RecordError(f"there is no cluster {cluster!r}. Give the monitor its cluster's name, with --cluster.")
        if (right := self.shard_id_of(cluster)) != shard_id:
            raise RecordError(
                f"the events of {cluster!r} belong on Kafka partition {right}. Key each message by its cluster, and "
                "use Kafka's default partitioner (in librdkafka, partitioner=murmur2_random)."
            )
        if len(shard.engines) >= MAX_CLUSTERS:
            raise RecordError(f"there are already {MAX_CLUSTERS} clusters, which is the limit")
        return Engine(cluster, shard.settings or self.settings)

    def reject(self, origin: str, reason: str, line: bytes = b"") -> Rejection:
        self.rejected += 1
        rejection = Rejection(
            origin=origin, reason=reason[:_EXCERPT_LENGTH], text=line[:_EXCERPT_LENGTH].decode(errors="replace")
        )
        if self.rejected <= _MAX_REJECTIONS_LOGGED:
            log.warning("%s: rejected: %s", origin, rejection.reason)
        elif self.rejected == _MAX_REJECTIONS_LOGGED + 1:
            log.warning("further rejected events are counted, but not shown")
        return rejection

    def use_running_settings(self, shard_id: int = 0) -> None:
        """Rebuild the engines that have other settings. Like any restored engines, they then need `recall`."""
        shard = self.shard(shard_id)
        for name, engine in shard.engines.items():
            if engine.settings != self.settings:
                log.warning("%s changes its %s.", name, _differences(engine.settings, self.settings))
                shard.engines[name] = Engine.restore(engine.snapshot(), self.settings)
        shard.settings = self.settings

    def take_training_requests(self, shard_id: int = 0) -> list[TrainingRequest]:
        return [one for engine in self.shard(shard_id).engines.values() for one in engine.take_training_requests()]

    def recall(self, find: FindTexts, shard_id: int = 0) -> None:
        for engine in self.shard(shard_id).engines.values():
            engine.recall(find)

    def served(self) -> dict[str, Engine]:
        """All shards' engines, by cluster."""
        return dict(sorted(pair for shard in self._shards.values() for pair in shard.engines.items()))

    def site(self, cluster: str) -> Site:
        """A cluster's privacy rules. Where they are not known, or may be out of date, it is private."""
        for shard in list(self._shards.values()):
            if engine := shard.engines.get(cluster):
                uncertain = shard.behind or cluster in shard.rules_unknown
                return replace(engine.site, private=True) if uncertain else engine.site
        return Site(private=True)

    def check_scheduler(self, event: Event) -> None:
        """Raise the `RecordError` that an event would get if its cluster is another scheduler's."""
        if engine := self.served().get(event.cluster):
            check_scheduler(event.cluster, engine.scheduler, event.scheduler, event.replaces)

    def stats(self) -> dict[int, ShardStats]:
        return {shard_id: shard.stats for shard_id, shard in sorted(self._shards.items())}

    def shard(self, shard_id: int = 0) -> Shard:
        if shard_id not in self._shards:
            self._shards[shard_id] = Shard()
        return self._shards[shard_id]

    def add_shard(self, shard: Shard, shard_id: int = 0) -> None:
        self._shards[shard_id] = shard

    def drop_shard(self, shard_id: int) -> None:
        del self._shards[shard_id]


def _steps(rows: Iterable[Row], shard: Shard) -> Iterator[Row]:
    """The rows, cut into what an engine takes at once. Each part must be applied before the next is asked for."""
    for lines, events, error in rows:
        done = 0
        while done < len(lines):
            engine = shard.engines.get(events[0].cluster) if done else None
            end = done + (engine.together(events[done - 1], events[done:]) if engine else 1)
            yield Row(lines[done:end], events[done:end], error)
            done = end


def _check_time(event: Event, engine: Engine | None, arrived_at: float, *, trusted: bool) -> None:
    """Refuse an event that jumps ahead of its arrival. One that is on time sets back an engine that is ahead."""
    if event.kind in ("load", "copied", "release"):  # whose times are not the cluster's
        return
    now = engine.now if engine else 0
    refuse_after(max(now, arrived_at) + MAX_SECONDS_AHEAD, event, arrived_at)
    if engine and trusted and event.time <= arrived_at + MAX_SECONDS_AHEAD < now:
        engine.rewind(arrived_at)


def _is_third_party(event: Event) -> bool:
    """Whether it is a job's event from a producer other than erelong's connectors."""
    return event.job is not None and not (event.source or "").startswith(CONNECTOR_SOURCES)


def _differences(old: Settings, new: Settings) -> str:
    """Such as "members from last2 to last2,grtp"."""
    before, after = (
        {name: ",".join(value) if isinstance(value, tuple) else value for name, value in asdict(one).items()}
        for one in (old, new)
    )
    return ", and its ".join(
        f"{name} from {before[name]} to {after[name]}" for name in after if before[name] != after[name]
    )
