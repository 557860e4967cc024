"""`--start-from`: engines that have learned elsewhere, for the clusters that have no state yet."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from pathlib import Path

from connectors.files import write_atomically
from predictors.engine import Engine
from streams.checkpoints import Checkpoint, DamagedError, decode, encode, unseal
from streams.clusters import Clusters, Shard
from streams.errors import ServiceError

log = logging.getLogger(__name__)


def save_seed(path: Path, engine: Engine) -> None:
    write_atomically(path, encode(Checkpoint(0, Shard({engine.cluster: engine}))))


class Seeds:
    """The files are checked at once, and kept compressed until a cluster needs one."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._files: dict[str, tuple[Path, bytes]] = {}
        for path in paths:
            data = path.read_bytes()
            try:
                clusters = list(unseal(data).get("engines", ()))
            except DamagedError as error:
                raise ServiceError(
                    f"{path} is damaged, or is no checkpoint: {error}. `erelong backtest --save` writes one."
                ) from None
            for cluster in clusters:
                if cluster in self._files:
                    raise ServiceError(f"{self._files[cluster][0]} and {path} both hold {cluster!r}. Give only one.")
                self._files[cluster] = path, data

    def plant(self, clusters: Clusters, partition: int = 0) -> bool:
        """Add the engines that a shard lacks. If there were any, it must be saved before it takes an event."""
        shard = clusters.shard(partition)
        missing = [name for name in self._files if name not in shard.engines and clusters.home_of(name) == partition]
        for name in missing:
            path, data = self._files[name]
            engine = shard.engines[name] = decode(data, str(path)).shard.engines[name]
            shard.history_until[name] = engine.status().now
            log.info("%s starts from %s, and skips the history that this has learned.", name, path)
        return bool(missing)
