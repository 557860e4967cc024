"""`erelong worker`."""

from __future__ import annotations

from erelong.commands import common
from erelong.commands.access import access_options
from erelong.commands.groups import with_groups
from erelong.commands.kafka import Kafka, kafka_options
from erelong.commands.models import model_options
from predictors.settings import Settings
from streams.access import Access
from streams.config import CHECKPOINT_SECONDS, Config


@with_groups(kafka=kafka_options, access=access_options, settings=model_options)
def worker(
    kafka: Kafka,
    state: common.State,
    access: Access,
    settings: Settings,
    skip_history: common.SkipHistory = False,
    checkpoint_every: common.CheckpointEvery = CHECKPOINT_SECONDS,
) -> None:
    """Read events from Kafka, and publish and serve forecasts."""
    config = Config(
        state=state,
        access=access,
        settings=settings,
        skip_history=skip_history,
        checkpoint_seconds=checkpoint_every,
    )

    with common.stop_on_signal() as stop:
        import asyncio

        from streams.worker import Worker

        async def run() -> None:
            await Worker(config, kafka.brokers, kafka.topics).run(stop)

        asyncio.run(run())
