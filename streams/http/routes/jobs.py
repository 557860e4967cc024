"""Jobs that have been submitted."""

from __future__ import annotations

from aiohttp import web

from erelong_protocol.messages import JobFilter, QueueFilter, UserFilter
from streams.http.replies import read_query, reply
from streams.http.router import ClusterRouter


async def rights(request: web.Request, router: ClusterRouter) -> web.Response:
    """Who the service takes the caller for, and which of a cluster's jobs it shows them."""
    return reply(await router.rights(request.match_info["cluster"]))


async def listing(request: web.Request, router: ClusterRouter) -> web.Response:
    """A cluster's open jobs, oldest first, with their forecasts."""
    return reply(await router.jobs(request.match_info["cluster"], read_query(request, JobFilter)))


async def queue(request: web.Request, router: ClusterRouter) -> web.Response:
    """A cluster's open jobs, oldest first, with each array or workflow as one entry."""
    return reply(await router.queue(request.match_info["cluster"], read_query(request, QueueFilter)))


async def usage(request: web.Request, router: ClusterRouter) -> web.Response:
    """What is in use and waiting in each partition and kind of GPU, coming maintenance, and the next day's load."""
    return reply(await router.usage(request.match_info["cluster"]))


async def look_up(request: web.Request, router: ClusterRouter) -> web.Response:
    """An open or recently ended job, with its forecast."""
    return reply(await router.job(request.match_info["cluster"], request.match_info["job_id"]))


async def explanation(request: web.Request, router: ClusterRouter) -> web.Response:
    """Why an open job has its forecast."""
    return reply(await router.explanation(request.match_info["cluster"], request.match_info["job_id"]))


async def array(request: web.Request, router: ClusterRouter) -> web.Response:
    """An array's tasks by state, and when the last will end."""
    return reply(await router.array(request.match_info["cluster"], request.match_info["array_id"]))


async def workflow(request: web.Request, router: ClusterRouter) -> web.Response:
    """The steps of the chain or DAG that an open job or array belongs to, and when the last will end."""
    return reply(await router.workflow(request.match_info["cluster"], request.match_info["job_id"]))


async def work(request: web.Request, router: ClusterRouter) -> web.Response:
    """All of a user's open jobs as steps, and when the last will end."""
    return reply(await router.work(request.match_info["cluster"], read_query(request, UserFilter)))


async def families(request: web.Request, router: ClusterRouter) -> web.Response:
    """A user's families that have finished jobs."""
    return reply(await router.families(request.match_info["cluster"], read_query(request, UserFilter)))
