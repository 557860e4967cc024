"""`erelong worker`."""

from __future__ import annotations

from erelong.commands import common
from streams.config import CHECKPOINT_SECONDS, Config


def worker(
    brokers: common.Servers,
    state: common.State,
    listen: common.Listen = common.DEFAULT_LISTEN,
    topic_prefix: common.TopicPrefix = common.DEFAULT_PREFIX,
    members: common.Members = None,
    skip_history: common.SkipHistory = False,
    checkpoint_every: common.CheckpointEvery = CHECKPOINT_SECONDS,
) -> None:
    """Read events from Kafka, and publish and serve forecasts."""
    kafka, topics = common.kafka_topics(brokers, topic_prefix)
    config = Config(
        state=state,
        listen=common.listen_address(listen),
        settings=common.engine_settings(members),
        skip_history=skip_history,
        checkpoint_seconds=checkpoint_every,
    )

    with common.stop_on_signal() as stop:
        import asyncio

        from streams.worker import Worker

        async def run() -> None:
            await Worker(config, kafka, topics).run(stop)

        asyncio.run(run())
