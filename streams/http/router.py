"""Routing a question about a cluster to its engine, in this process or in another worker."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from connectors.feed.status import FeedStatus
from erelong_protocol.advice import AdviceReport
from erelong_protocol.explanation import Explanation
from erelong_protocol.messages import (
    AdviceQuestion,
    ClusterList,
    JobFilter,
    JobList,
    OutlookQuestion,
    PlanQuestion,
    QueueFilter,
    QueueList,
    Rights,
    UserFilter,
    WhatIf,
)
from erelong_protocol.outlook import Outlook
from erelong_protocol.paths import cluster_path
from erelong_protocol.plans import FamilyList, Plan, Progress
from erelong_protocol.records import CannotRunError, Event, Forecast, JobView
from erelong_protocol.trends import Trends
from erelong_protocol.usage import Usage
from predictors.engine.grouping import RecentProgress
from streams.host.clusters import Clusters
from streams.host.engine_thread import EngineThread
from streams.http.access import Access
from streams.http.peers import Peers
from streams.http.privacy import Caller, Scope, View
from streams.http.replies import RequestError, try_later

A = TypeVar("A")
R = TypeVar("R", bound=Struct)


class Runner(Protocol):
    """What the routes need of the process that feeds the engines: `serve`, or a worker."""

    @property
    def feed(self) -> FeedStatus | None:
        """How its logs and poller are doing, if it has any."""

    async def ready(self) -> bool:
        """Whether the backlog is cleared."""

    async def owner(self, cluster: str) -> str | None:
        """The base URL of the worker that has a cluster, or None for this one."""

    async def peers(self) -> list[str]:
        """The base URLs of the other workers."""

    async def ingest(self, events: list[Event]) -> None:
        """Add events to the log. They are durable on return."""


@dataclass(frozen=True)
class ClusterRouter:
    """Answers with what the `caller` may see. A `forwarded` question is answered only from this worker's engines."""

    engines: EngineThread
    runner: Runner
    peers: Peers
    caller: Caller
    forwarded: bool = False
    recent: RecentProgress = field(default_factory=RecentProgress)

    async def names(self) -> ClusterList:
        own = await self.engines.ask(lambda clusters: list(clusters.served()))
        others, unreachable = await self.ask_all("/v1/clusters", ClusterList)
        return ClusterList(sorted({*own, *(name for other in others for name in other.clusters)}), unreachable)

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

    async def rights(self, cluster: str) -> Rights:
        return await self._ask(cluster, View.rights, cluster_path(cluster, "rights"), Rights)

    async def trends(self, cluster: str) -> Trends:
        return await self._ask(cluster, View.trends, cluster_path(cluster, "trends"), Trends)

    async def job(self, cluster: str, job_id: str) -> JobView:
        path = cluster_path(cluster, "jobs", job_id)
        if found := await self._ask(cluster, lambda view: view.job(job_id), path, JobView):
            return found
        raise await self._missing(f"job {job_id!r} is not among the open or recently ended jobs of {cluster!r}")

    async def jobs(self, cluster: str, wanted: JobFilter) -> JobList:
        path = f"{cluster_path(cluster, 'jobs')}?{urlencode(msgspec.to_builtins(wanted))}"
        return await self._ask(cluster, lambda view: view.jobs(wanted), path, JobList)

    async def queue(self, cluster: str, wanted: QueueFilter) -> QueueList:
        path = f"{cluster_path(cluster, 'queue')}?{urlencode(msgspec.to_builtins(wanted))}"
        return await self._ask(cluster, lambda view: view.queue(wanted, self.recent), path, QueueList)

    async def usage(self, cluster: str) -> Usage:
        return await self._ask(cluster, View.usage, cluster_path(cluster, "usage"), Usage)

    async def explanation(self, cluster: str, job_id: str) -> Explanation:
        path = cluster_path(cluster, "jobs", job_id, "explanation")
        found = await self._ask(cluster, lambda view: view.explanation(job_id), path, Explanation)
        return await self._explained(found, cluster, job_id)

    async def array(self, cluster: str, array_id: str) -> Progress:
        path = cluster_path(cluster, "arrays", array_id)
        if found := await self._ask(cluster, lambda view: view.array(array_id), path, Progress):
            return found
        raise await self._missing(f"{array_id!r} is not among the open or recently ended arrays of {cluster!r}")

    async def workflow(self, cluster: str, job_id: str) -> Progress:
        path = cluster_path(cluster, "workflows", job_id)
        if found := await self._ask(cluster, lambda view: view.workflow(job_id), path, Progress):
            return found
        raise await self._missing(f"{job_id!r} is not among the open jobs or arrays of {cluster!r}")

    async def work(self, cluster: str, whose: UserFilter) -> Progress:
        path = f"{cluster_path(cluster, 'work')}?{urlencode(msgspec.to_builtins(whose))}"
        return await self._ask(cluster, lambda view: view.work(whose.user), path, Progress)

    async def families(self, cluster: str, whose: UserFilter) -> FamilyList:
        path = f"{cluster_path(cluster, 'families')}?{urlencode(msgspec.to_builtins(whose))}"
        return await self._ask(cluster, lambda view: view.families(whose.user), path, FamilyList)

    async def plan(self, question: PlanQuestion) -> Plan:
        return await self._ask(question.cluster, lambda view: view.plan(question), "/v1/plan", Plan, question)

    async def advice(self, question: AdviceQuestion) -> AdviceReport:
        cluster = question.job.cluster
        return await self._ask(cluster, lambda view: view.advice(question), "/v1/advice", AdviceReport, question)

    async def forecast(self, job: WhatIf) -> Forecast:
        return await self._ask(job.cluster, lambda view: view.forecast(job), "/v1/forecast", Forecast, job)

    async def outlook(self, question: OutlookQuestion) -> Outlook:
        job = question.job
        if owner := await self._owner(job.cluster):
            return await self.peers.ask(owner, self.caller, "/v1/outlook", Outlook, question)
        look = partial(View.outlook, what_if=job, risk=question.risk, deadline=question.deadline_seconds)
        outlook = await self._ask_engine(job.cluster, partial(look, transfer=True))
        if outlook.transfer and not await self._may_see_runs(outlook.transfer.source_cluster, job):
            return await self._ask_engine(job.cluster, partial(look, transfer=False))
        return outlook

    async def _may_see_runs(self, source: str, job: WhatIf) -> bool:
        """Whether the caller may see a transfer estimate, which reveals a run on a cluster with rules of its own."""
        if self.caller.scope == "all" or (self.caller.user and self.caller.user == job.user):
            return True
        try:
            rights = await replace(self, forwarded=False).rights(source)
            # Where the caller sees only their own jobs, a what-if is in their name.
            return rights.jobs == "all" or (await self.rights(job.cluster)).jobs == "own"
        except RequestError:
            return False

    async def explain(self, job: WhatIf) -> Explanation:
        found = await self._ask(job.cluster, lambda view: view.explain(job), "/v1/explain", Explanation, job)
        return await self._explained(found, job.cluster, job.job_id)

    async def _explained(self, explanation: Explanation | None, cluster: str, job_id: str) -> Explanation:
        if explanation is None:
            raise await self._missing(f"job {job_id!r} is not among the open jobs of {cluster!r}")
        return explanation

    async def _ask(
        self, cluster: str, question: Callable[[View], A], path: str, kind: type[R], body: Struct | None = None
    ) -> A | R:
        """Put the `question` to the cluster's engine. If another worker has that, ask it the same at `path`."""
        if owner := await self._owner(cluster):
            return await self.peers.ask(owner, self.caller, path, kind, body)
        return await self._ask_engine(cluster, question)

    async def _owner(self, cluster: str) -> str | None:
        owner = await self.runner.owner(cluster)
        if owner and self.forwarded:
            raise try_later(f"cluster {cluster!r} is moving between workers")
        return owner

    async def _ask_engine(self, cluster: str, question: Callable[[View], A]) -> A:
        def ask(clusters: Clusters) -> tuple[A] | None:
            engine = clusters.served().get(cluster)
            return None if engine is None else (question(View(engine, clusters.site(cluster), self.caller)),)

        try:
            if answer := await self.engines.ask(ask):
                return answer[0]
        except CannotRunError as error:
            raise RequestError(422, str(error)) from None
        # Listing the names forwards no question about a cluster, so it can't go in circles.
        known = (await replace(self, forwarded=False).names()).clusters
        if cluster in known:
            raise try_later(f"cluster {cluster!r} is moving between workers")
        raise await self._missing(f"there is no cluster {cluster!r}, only: {', '.join(known) or 'none yet'}")

    async def _missing(self, message: str) -> RequestError:
        """A 404, or a 503 until the backlog is cleared, since what is missing may still be in it."""
        if await self.runner.ready():
            return RequestError(404, message)
        return try_later(f"{message}, but the service is still catching up")

    async def ask_all(self, path: str, kind: type[R]) -> tuple[list[R], list[str]]:
        """The other workers' answers, and the workers that gave none."""

        async def ask(worker: str) -> R | None:
            try:
                return await self.peers.ask(worker, self.caller, path, kind)
            except RequestError:
                return None

        workers = [] if self.forwarded else await self.runner.peers()
        answers = dict(zip(workers, await asyncio.gather(*map(ask, workers)), strict=True))
        return [one for one in answers.values() if one], [worker for worker in workers if not answers[worker]]


@asynccontextmanager
async def open_router(access: Access, engines: EngineThread, runner: Runner) -> AsyncIterator[ClusterRouter]:
    """A router for requests over Kafka, which are anonymous. Each HTTP request gets a copy with its own caller."""
    scope: Scope = "all" if access.trust_requests else "own" if access.private else "open"
    async with Peers(access.operator_token or access.read_token) as peers:
        yield ClusterRouter(engines, runner, peers, Caller(scope=scope))
