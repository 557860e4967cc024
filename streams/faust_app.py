"""Faust, set up as transport only: no tables, no web server, and our offsets in place of the group's."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import faust
from faust.transport.drivers.aiokafka import Consumer
from faust.types import TP

from connectors.brokers import Brokers
from streams.credentials import faust_options

StartOffsets = Callable[[set[TP]], Awaitable[dict[TP, int]]]
"""Says where to read each assigned partition from."""


def build_app(group: str, brokers: Brokers, folder: Path, start_offsets: StartOffsets) -> faust.App:
    """An app that asks `start_offsets` where to read, at its start and after every rebalance."""

    class ResumingConsumer(Consumer):
        logger = logging.getLogger("faust.resuming")  # or Faust's chatter would be logged, and shown, as ours

        # All of Faust's seeks to the group's offsets come through here. Those offsets may be ahead of
        # the checkpoint or another worker's, so they are committed only for the sake of lag monitors.
        async def seek_to_committed(self) -> Mapping[TP, int]:
            offsets = await start_offsets(self.assignment())
            await self.seek_wait(offsets)
            return offsets

    app = faust.App(
        group,
        **faust_options(brokers),
        datadir=folder,
        key_serializer="raw",
        value_serializer="raw",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,  # which also selects plain round-robin assignment
        stream_recovery_delay=0,
        # The group waits this long for a killed worker, even if that worker is already back.
        broker_session_timeout=10,
        broker_heartbeat_interval=2,
        # A message may hold a megabyte of events, so few are buffered.
        stream_buffer_maxsize=32,
    )
    app.transport.Consumer = ResumingConsumer  # type: ignore[misc]
    return app
