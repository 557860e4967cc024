"""The routes on real ports, with real engines. `FakeRunner` stands where a worker's group membership would."""

import asyncio
import json
import re
from contextlib import AsyncExitStack, asynccontextmanager
from functools import wraps
from pathlib import Path

import aiohttp
from msgspec.structs import replace
from yarl import URL

from erelong_protocol.codec import encode
from erelong_protocol.settings import Settings
from streams.config import Config
from streams.host.clusters import Clusters
from streams.host.engine_thread import EngineThread
from streams.http.access import Access
from streams.http.server import listening
from tests.predictors.support import events_of, finished

READ, INGEST = "read-0123456789abcdef", "ingest-0123456789abcdef"
OPERATOR, PROXY = "operator-0123456789abcdef", "proxy-0123456789abcdef"
RELAYED = {"X-Forwarded-For": "192.0.2.1"}
"""With this, a test is not known by its uid, which is the service's own."""
NOW = 1_700_000_000
BODIES = {
    "/v1/forecast": {"cluster": "east", "user": "ada", "cpus": 2},
    "/v1/explain": {"cluster": "east", "user": "ada", "cpus": 2},
    "/v1/outlook": {"job": {"cluster": "east", "user": "ada"}, "risk": 0.05, "deadline_seconds": 600},
    "/v1/plan": {"cluster": "east", "steps": [{"id": "fit", "job": {"user": "ada"}, "count": 3}]},
    "/v1/advice": {"job": {"cluster": "east", "user": "ada"}},
    "/v1/rank": {
        "job": {"user": "ada"},
        "candidates": [{"cluster": "east", "prices": {"cpu_hour": 1}}, {"cluster": "no"}],
    },
}


def event(job_id="1", cluster="east", kind="submitted", time=NOW, **fields):
    job = {"job_id": job_id, "cluster": cluster, "submit_time": NOW, "cpus": 2} | fields
    return json.dumps({"cluster": cluster, "time": time, "kind": kind, "job": job})


def site(cluster="east", **rules):
    return json.dumps({"cluster": cluster, "time": NOW, "kind": "site", "site": {"private": True} | rules})


def facts(cluster="east", time=NOW):
    """Two partitions that share 32 CPUs, and one of 4 A100s, half of which have maintenance in two to four hours."""
    nodes = [
        {"count": 2, "cpus": 16, "partitions": ["long", "short"]},
        {"count": 1, "cpus": 16, "partitions": ["long", "short"], "usable": False},
        {"count": 2, "cpus": 8, "gpus": {"a100": 2}, "partitions": ["gpu"], "names": "g[1-2]"},
    ]
    window = {"name": "m", "start": time + 7000, "end": time + 15_000, "nodes": "g1", "maintenance": True}
    partitions = [{"name": name} for name in ("long", "short", "gpu")]
    resources = {"nodes": nodes, "partitions": partitions, "caps": [], "reservations": [window]}
    return json.dumps({"cluster": cluster, "time": time, "kind": "resources", "resources": resources})


def history(cluster, runtime, count=120, until=NOW, wait=60, **fields):
    """The events of jobs that ran one after another, each after a `wait`."""
    gap = runtime + 100
    jobs = [finished(f"h{k}", until - (count - k) * gap, wait, runtime + k % 7, **fields) for k in range(count)]
    return [replace(one, cluster=cluster, job=replace(one.job, cluster=cluster)) for one in events_of(jobs)]


def as_lines(events):
    return b"\n".join(map(encode, events)).decode()


class FakeRunner:
    feed = None

    def __init__(self, engines, session):
        self.engines, self._session = engines, session
        self.owners, self.ingested, self.caught_up = {}, [], True

    async def ready(self):
        return self.caught_up

    async def owner(self, cluster):
        return self.owners.get(cluster)

    async def peers(self):
        return sorted(set(self.owners.values()))

    async def ingest(self, events):
        self.ingested += events
        await self.apply(*(encode(one).decode() for one in events))

    async def apply(self, *lines):
        await self.engines.call(Clusters.apply, "\n".join(lines).encode(), None, "test")

    async def ask(self, path, body=None, token=None, method=None, **headers):
        if token:
            headers["Authorization"] = f"Bearer {token}"
        method = method or ("GET" if body is None else "POST")
        data = json.dumps(body) if isinstance(body, dict | list) else body
        url = URL(self.url + path, encoded=True)
        async with self._session.request(method, url, data=data, headers=headers) as response:
            self.headers, text = response.headers, await response.text()
        return response.status, json.loads(text) if response.content_type == "application/json" else text


def path_of(route, **values):
    return re.sub(r"\{(\w+).*?\}", lambda match: values.get(match[1], "x"), route.path)


@asynccontextmanager
async def http_service(*lines, members=("last2",), **rules):
    access = Access(listen=("127.0.0.1", 0), **rules)
    async with AsyncExitStack() as stack:
        config = Config(state=Path(), access=access, settings=Settings(members=members))
        engines = stack.enter_context(EngineThread(config))
        one = FakeRunner(engines, await stack.enter_async_context(aiohttp.ClientSession()))
        for line in lines:
            await one.apply(line)
        one.url = await stack.enter_async_context(listening(access, engines, one))
        yield one


@asynccontextmanager
async def pair(**rules):
    async with (
        http_service(event(), **rules) as east,
        http_service(event("7+1/a", "west ø", user="ada"), **rules) as west,
    ):
        east.owners, west.owners = {"west ø": west.url}, {"east": east.url}
        yield east, west


WEST_JOB = "/v1/clusters/west%20%C3%B8/jobs/7%2B1%2Fa"


def in_loop(test):
    @wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run
