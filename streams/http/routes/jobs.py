"""Forecasts for jobs, submitted or not."""

from __future__ import annotations

from aiohttp import web

from predictors.records import Job, convert
from streams.http.directory import Directory
from streams.http.replies import RequestError, read_json, reply


async def look_up(request: web.Request, directory: Directory) -> web.Response:
    """An open or recently ended job, with its forecast."""
    return reply(await directory.job(request.match_info["cluster"], request.match_info["job_id"]))


async def what_if(request: web.Request, directory: Directory) -> web.Response:
    """The forecast that a job would get if it were submitted at the cluster's latest event."""
    return reply(await directory.forecast(await candidate(await read_json(request), directory)))


async def candidate(fields: object, directory: Directory) -> Job:
    """The job that a client describes. It needs no id, and no cluster where there is only one."""
    if not isinstance(fields, dict):
        raise RequestError(400, 'the body must be a JSON object of job fields, such as {"user": "ada", "cpus": 4}')
    # A misspelt field would otherwise give a confident forecast for some other job.
    if unknown := sorted(fields.keys() - set(Job.__struct_fields__)):
        raise RequestError(400, f"a job has no field {unknown[0]!r}; its fields are {', '.join(Job.__struct_fields__)}")
    given = {"job_id": "what-if"} | {name: value for name, value in fields.items() if value is not None}
    if "cluster" not in given:
        given["cluster"] = await directory.only_cluster()
    return convert(given, Job)
