"""Questions about any cluster, whichever worker has it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from predictors.engine import Engine
from predictors.records import Event, Forecast, Job, JobView, Status
from streams.clusters import Clusters, EngineThread
from streams.http.peers import Peers
from streams.http.privacy import anonymous
from streams.http.replies import RequestError, try_later
from streams.metrics import Reading

A = TypeVar("A")
R = TypeVar("R", bound=Struct)


class Runner(Reading, Protocol):
    """What the routes ask of whatever feeds the engines."""

    async def ready(self) -> bool:
        """Whether the backlog is cleared."""

    async def owner(self, cluster: str) -> str | None:
        """The base URL of the worker that has a cluster, or None for this one."""

    async def peers(self) -> list[str]:
        """The base URLs of the other workers."""

    async def ingest(self, events: list[Event]) -> None:
        """Add events to the log. They are durable on return."""


class Names(Struct):
    """`unreachable` lists the workers whose clusters are missing."""

    clusters: list[str]
    unreachable: list[str] = []


class Statuses(Struct):
    clusters: dict[str, Status]
    unreachable: list[str] = []


@dataclass(frozen=True)
class Directory:
    """With `forwarded`, another worker is asking, and gets only what is here."""

    engines: EngineThread
    runner: Runner
    peers: Peers
    private: bool
    forwarded: bool = False

    async def names(self) -> Names:
        own = await self.engines.call(lambda clusters: list(clusters.served()))
        others, unreachable = await self._ask_all("/v1/clusters", Names)
        return Names(sorted({*own, *(name for other in others for name in other.clusters)}), unreachable)

    async def statuses(self) -> Statuses:
        others, unreachable = await self._ask_all("/v1/status", Statuses)
        found = {name: status for other in others for name, status in other.clusters.items()}
        found |= {status.cluster: status for status in await self.engines.call(Clusters.statuses)}
        return Statuses(dict(sorted(found.items())), unreachable)

    async def only_cluster(self) -> str:
        """The cluster that is meant where none is named."""
        names = await self.names()
        if len(names.clusters) > 1:
            raise RequestError(400, f"`cluster` is needed, since there are several: {', '.join(names.clusters)}")
        if names.unreachable:
            raise try_later(f"`cluster` is needed while the worker at {names.unreachable[0]} does not answer")
        if not names.clusters:
            raise await self._missing("no cluster has sent an event yet")
        return names.clusters[0]

    async def job(self, cluster: str, job_id: str) -> JobView:
        path = f"/v1/clusters/{quote(cluster, safe='')}/jobs/{quote(job_id, safe='')}"
        if owner := await self._owner(cluster):
            view = await self.peers.ask(owner, path, JobView)
        elif found := await self._ask_engine(cluster, lambda engine: engine.lookup(job_id)):
            view = found
        else:
            raise await self._missing(f"job {job_id!r} is not among the open or recently ended jobs of {cluster!r}")
        return replace(view, job=anonymous(view.job)) if self.private else view

    async def forecast(self, job: Job) -> Forecast:
        if owner := await self._owner(job.cluster):
            return await self.peers.ask(owner, "/v1/forecast", Forecast, job)
        return await self._ask_engine(job.cluster, lambda engine: engine.forecast(job))

    async def _owner(self, cluster: str) -> str | None:
        owner = await self.runner.owner(cluster)
        if owner and self.forwarded:
            raise try_later(f"cluster {cluster!r} is moving between workers")
        return owner

    async def _ask_engine(self, cluster: str, question: Callable[[Engine], A]) -> A:
        def ask(clusters: Clusters) -> tuple[A] | None:
            engine = clusters.served().get(cluster)
            return None if engine is None else (question(engine),)

        if answer := await self.engines.call(ask):
            return answer[0]
        # Listing the names forwards no question about a cluster, so it can't go in circles.
        known = (await Directory(self.engines, self.runner, self.peers, self.private).names()).clusters
        if cluster in known:
            raise try_later(f"cluster {cluster!r} is moving between workers")
        raise await self._missing(f"there is no cluster {cluster!r}, only: {', '.join(known) or 'none yet'}")

    async def _missing(self, message: str) -> RequestError:
        """Until the backlog is cleared, as during a takeover, what is missing may yet come."""
        if await self.runner.ready():
            return RequestError(404, message)
        return try_later(f"{message}, but the service is still catching up")

    async def _ask_all(self, path: str, kind: type[R]) -> tuple[list[R], list[str]]:
        """The other workers' answers, and the workers that gave none."""

        async def ask(worker: str) -> R | None:
            try:
                return await self.peers.ask(worker, path, kind)
            except RequestError:
                return None

        workers = [] if self.forwarded else await self.runner.peers()
        answers = dict(zip(workers, await asyncio.gather(*map(ask, workers)), strict=True))
        return [one for one in answers.values() if one], [worker for worker in workers if not answers[worker]]
