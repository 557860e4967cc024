"""The engines' state together with the input position that produced it, as gzipped JSON."""

from __future__ import annotations

import asyncio
import gzip
import time
import zlib
from typing import Any

import orjson

from connectors.files import write_atomically
from streams.clusters import Clusters, EngineThread
from streams.config import Config
from streams.errors import ServiceError

VERSION = 1


class Checkpoints:
    """Keeps the latest checkpoint in the state folder. `owner` is the command whose positions it holds."""

    def __init__(self, config: Config, engines: EngineThread, owner: str) -> None:
        self._path = config.state / "checkpoint.json.gz"
        self._interval = config.checkpoint_seconds
        self._engines = engines
        self._owner = owner
        self._saved_at = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._interval

    async def save(self, position: dict[str, Any]) -> None:
        """The caller applies nothing meanwhile, and has made all output up to `position` durable."""
        text = await self._engines.call(self._encode, position)
        await asyncio.to_thread(lambda: write_atomically(self._path, gzip.compress(text, compresslevel=1)))
        self._saved_at = time.monotonic()

    async def restore(self) -> dict[str, Any] | None:
        """Load the engines and return their position, or `None` if there is no checkpoint."""
        return await self._engines.call(self._restore) if self._path.exists() else None

    def _encode(self, clusters: Clusters, position: dict[str, Any]) -> bytes:
        return orjson.dumps(
            {"version": VERSION, "owner": self._owner, "position": position, "clusters": clusters.snapshot()}
        )

    def _restore(self, clusters: Clusters) -> dict[str, Any]:
        try:
            data = orjson.loads(gzip.decompress(self._path.read_bytes()))
            if data["version"] != VERSION:
                raise ValueError(f"its version is {data['version']}, and this erelong reads version {VERSION}")
            if data["owner"] != self._owner:
                raise ServiceError(
                    f"{self._path.parent} belongs to `erelong {data['owner']}`. Give each process its own --state."
                )
            clusters.restore(data["clusters"])
            return dict(data["position"])
        except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError) as error:
            raise ServiceError(
                f"{self._path} cannot be loaded ({error}). Restore the folder from a backup, or use a new one."
            ) from None
