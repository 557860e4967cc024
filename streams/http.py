"""The HTTP routes, the same for `serve` and `worker`."""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, Protocol

import msgspec
import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from predictors.engine import Engine
from predictors.records import Forecast, Job, JobView, RecordError, convert
from streams import metrics
from streams.access import Access
from streams.clusters import Clusters, EngineThread
from streams.errors import ServiceError

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 256 * 1024


class Runner(Protocol):
    """What the routes ask of whatever feeds the engines."""

    @property
    def unreadable(self) -> int:
        """How many log records never became events."""

    async def ready(self) -> bool:
        """Whether the backlog is cleared."""


class _RequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _json(data: object, status: int = 200) -> web.Response:
    body = orjson.dumps(msgspec.to_builtins(data), option=orjson.OPT_APPEND_NEWLINE)
    return web.Response(body=body, status=status, content_type="application/json")


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except _RequestError as error:
        return _json({"error": str(error)}, error.status)
    except (RecordError, web.RequestPayloadError, ConnectionError) as error:
        return _json({"error": str(error)}, 400)
    except web.HTTPError as error:
        response = _json({"error": error.text}, error.status)
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response
    except Exception as error:
        log.exception("%s %s failed: %r", request.method, request.raw_path, error)
        return _json({"error": "internal error; the service's log has the cause"}, 500)


class _Routes:
    def __init__(self, engines: EngineThread, runner: Runner) -> None:
        self._engines = engines
        self._runner = runner
        self._version = version("erelong")

    async def index(self, _: web.Request) -> web.Response:
        ready = await self._runner.ready()
        statuses = await self._engines.call(Clusters.statuses)
        return _json({"version": self._version, "ready": ready, "clusters": {one.cluster: one for one in statuses}})

    async def healthz(self, _: web.Request) -> web.Response:
        return _json({"alive": True})

    async def readyz(self, _: web.Request) -> web.Response:
        ready = await self._runner.ready()
        return _json({"ready": ready}, 200 if ready else 503)

    async def metrics(self, _: web.Request) -> web.Response:
        statuses, rejected = await self._engines.call(lambda clusters: (clusters.statuses(), clusters.rejected))
        body = metrics.render(statuses, {"log": self._runner.unreadable, "event": rejected})
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def job(self, request: web.Request) -> web.Response:
        return _json(await self._engines.call(_look_up, request.match_info["cluster"], request.match_info["job_id"]))

    async def forecast(self, request: web.Request) -> web.Response:
        return _json(await self._engines.call(_what_if, _job_fields(await request.read())))


def _job_fields(body: bytes) -> dict[str, Any]:
    try:
        fields = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise _RequestError(400, f"the body is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise _RequestError(400, 'the body must be a JSON object of job fields, such as {"user": "ada", "cpus": 4}')
    # A misspelt field would otherwise give a confident forecast for some other job.
    if unknown := sorted(fields.keys() - set(Job.__struct_fields__)):
        raise _RequestError(
            400, f"a job has no field {unknown[0]!r}; its fields are {', '.join(Job.__struct_fields__)}"
        )
    return {name: value for name, value in fields.items() if value is not None}


def _engine(clusters: Clusters, name: str) -> Engine:
    served = clusters.served()
    if name not in served:
        raise _RequestError(404, f"there is no cluster {name!r} here, only: {', '.join(served) or 'none yet'}")
    return served[name]


def _look_up(clusters: Clusters, cluster: str, job_id: str) -> JobView:
    view = _engine(clusters, cluster).lookup(job_id)
    if view is None:
        raise _RequestError(404, f"job {job_id!r} is not among the open or recently ended jobs of {cluster!r}")
    return view


def _what_if(clusters: Clusters, fields: dict[str, Any]) -> Forecast:
    defaults = {"job_id": "what-if"}
    if "cluster" not in fields:
        served = list(clusters.served())
        if not served:
            raise _RequestError(404, "no cluster has sent an event yet")
        if len(served) > 1:
            raise _RequestError(400, f"`cluster` is needed, since there are several: {', '.join(served)}")
        defaults["cluster"] = served[0]
    job = convert(defaults | fields, Job)
    return _engine(clusters, job.cluster).forecast(job)


@asynccontextmanager
async def listening(access: Access, engines: EngineThread, runner: Runner) -> AsyncIterator[str]:
    """Serve the routes during the block. Yields the URL, whose port is the real one where 0 was asked for."""
    routes = _Routes(engines, runner)
    app = web.Application(middlewares=[_errors_as_json], client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/", routes.index)
    app.router.add_get("/healthz", routes.healthz)
    app.router.add_get("/readyz", routes.readyz)
    app.router.add_get("/metrics", routes.metrics)
    app.router.add_get("/v1/clusters/{cluster}/jobs/{job_id}", routes.job)
    app.router.add_post("/v1/forecast", routes.forecast)

    host, port = access.listen
    shown = f"[{host}]" if ":" in host else host
    server = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await server.setup()
    try:
        try:
            await web.TCPSite(server, host, port).start()
        except OSError as error:
            # Failed look-ups have negative numbers, and their own text.
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
            raise ServiceError(f"cannot listen on {shown}:{port}: {reason}. Give --listen another address.") from None
        url = f"http://{shown}:{server.addresses[0][1]}"
        log.info("Listening on %s", url)
        yield url
    finally:
        await server.cleanup()
