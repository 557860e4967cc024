"""A client of `erelong serve` and `erelong worker`. It needs no more than the head node's install."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, Self, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
import urllib3
from msgspec import Struct
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError, ProtocolError, SSLError

from erelong_protocol import munge
from erelong_protocol.advice import DEFAULT_RISK as ADVICE_RISK
from erelong_protocol.advice import AdviceReport
from erelong_protocol.codec import as_plain, decode, encode
from erelong_protocol.explanation import Explanation
from erelong_protocol.messages import (
    DEFAULT_RISK,
    ClusterList,
    ErrorReply,
    JobList,
    Overview,
    Ranking,
    Receipt,
    Rights,
    Step,
)
from erelong_protocol.outlook import Outlook
from erelong_protocol.paths import cluster_path
from erelong_protocol.plans import Family, FamilyList, Plan, Progress
from erelong_protocol.ranking import STALE_SECONDS, Order
from erelong_protocol.records import Event, Forecast, Job, JobView, RecordError
from erelong_protocol.trends import Trends

DEFAULT_URL = "http://127.0.0.1:8642"
MAX_IDLE_CONNECTIONS = 8
MAX_IDLE_SECONDS = 30
"""A firewall may drop a connection that has been idle for longer, and tell neither end."""

JobFields = Job | Mapping[str, object]
"""A `Job`, a `WhatIf` or a `Candidate`, or a mapping of their fields."""

StepFields = Step | Mapping[str, object]

R = TypeVar("R", bound=Struct)


class ClientError(Exception):
    """A failed request. `status` is the HTTP status, or `None` if there was none. After 503, a retry may succeed."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """A client of the service at `url`, with a read or operator `token` if it needs one.

    It uses no proxy and follows no redirect, so that the token and any script go nowhere else. It keeps connections
    open until it is closed or dropped. Threads may share it, and a fork or a copy opens connections of its own.
    A service that must know the caller gets a MUNGE credential, which only the account `service_user` can decode.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        token: str | None = None,
        timeout_seconds: float = 30,
        *,
        service_user: str = munge.DEFAULT_SERVICE_USER,
    ) -> None:
        if "@" in url:  # not quoted, since what comes before it may be a password
            raise ClientError("the service's URL must not hold a login. Give the read token by itself.")
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        try:
            parts = urlsplit(self.url)
            host, _ = parts.hostname, parts.port  # reading the port checks it
        except ValueError:
            host = None
        if not (host and parts.scheme in ("http", "https") and re.fullmatch(r"[!-~]+", url)):
            raise ClientError(f"{url!r} is not a service's URL. Give one such as {DEFAULT_URL}.")
        if token is not None and not re.fullmatch(r"[!-~]+", token := token.strip()):
            raise ClientError("the token must be one word of ASCII characters.")
        self._prefix, self._timeout_seconds, self._service_user = parts.path, timeout_seconds, service_user
        self._pools: dict[int, urllib3.HTTPConnectionPool] = {}  # by process id, so that a fork shares no socket
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    def close(self) -> None:
        """Close its idle connections. A later request opens a new one."""
        # A pool closes its connections once it is dropped. `pool.close()` would fail other threads' requests.
        self._pools = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_pools": {}}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def forecast(self, job: JobFields) -> Forecast:
        """The forecast that a job would get if it were submitted now."""
        return self._ask("/v1/forecast", Forecast, _plain(job))

    def outlook(self, job: JobFields, risk: float = DEFAULT_RISK, deadline_seconds: float | None = None) -> Outlook:
        """The values that a job exceeds with probability `risk`, and its chance of meeting `deadline_seconds`."""
        question = {"job": _plain(job), "risk": risk, "deadline_seconds": deadline_seconds}
        return self._ask("/v1/outlook", Outlook, question)

    def rank(
        self,
        job: JobFields,
        candidates: Iterable[JobFields],
        risk: float = DEFAULT_RISK,
        deadline_seconds: float | None = None,
        *,
        steps: Iterable[StepFields] | None = None,
        order_by: Order = "finish",
        stale_after_seconds: float = STALE_SECONDS,
    ) -> Ranking:
        """Several ways to run a job, best first. Each candidate gives the fields in which it differs from `job`.

        With `steps`, the candidates are places for that plan, and `job` has the fields that its steps share.
        """
        question = {
            "job": _plain(job),
            **({} if steps is None else {"steps": [*map(_plain, steps)]}),
            "candidates": [_plain(candidate) for candidate in candidates],
            "risk": risk,
            "deadline_seconds": deadline_seconds,
            "order_by": order_by,
            "stale_after_seconds": stale_after_seconds,
        }
        ranking = self._ask("/v1/rank", Ranking, question)
        if any(one.status == 401 for one in ranking.unranked):
            with suppress(munge.MungeError, ClientError):
                return self._call("/v1/rank", Ranking, question, with_munge=True)
        return ranking

    def plan(
        self,
        steps: Iterable[StepFields],
        risk: float = DEFAULT_RISK,
        deadline_seconds: float | None = None,
        *,
        cluster: str | None = None,
    ) -> Plan:
        """When steps with counts and dependencies would start and finish, if they were submitted now."""
        question = {"steps": [*map(_plain, steps)], "risk": risk, "deadline_seconds": deadline_seconds}
        return self._ask("/v1/plan", Plan, question | {"cluster": cluster})

    def advice(self, job: JobFields, risk: float = ADVICE_RISK) -> AdviceReport:
        """The time and the memory that a job should ask for, for each to be too little with probability `risk`."""
        return self._ask("/v1/advice", AdviceReport, {"job": _plain(job), "risk": risk})

    def explain(self, job: JobFields) -> Explanation:
        """Why a job not yet submitted would get its forecast."""
        return self._ask("/v1/explain", Explanation, _plain(job))

    def job(self, cluster: str, job_id: str) -> JobView:
        """An open or recently ended job, with its forecast."""
        return self._ask(cluster_path(cluster, "jobs", job_id), JobView)

    def explanation(self, cluster: str, job_id: str) -> Explanation:
        """Why an open job has its forecast."""
        return self._ask(cluster_path(cluster, "jobs", job_id, "explanation"), Explanation)

    def jobs(
        self,
        cluster: str,
        *,
        user: str | None = None,
        state: str | None = None,
        partition: str | None = None,
        array_id: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> JobList:
        """Up to 1,000 of a cluster's open jobs, oldest first, and how many match in all."""
        wanted = {"user": user, "state": state, "partition": partition, "array_id": array_id}
        query = {name: value for name, value in wanted.items() if value} | {"limit": limit, "offset": offset}
        return self._ask(f"{cluster_path(cluster, 'jobs')}?{urlencode(query)}", JobList)

    def array(self, cluster: str, array_id: str) -> Progress:
        """An open or recently ended array's tasks by state, and when the last will end."""
        return self._ask(cluster_path(cluster, "arrays", array_id), Progress)

    def workflow(self, cluster: str, job_id: str) -> Progress:
        """The chain or DAG that an open job or array belongs to, and when it will end."""
        return self._ask(cluster_path(cluster, "workflows", job_id), Progress)

    def work(self, cluster: str, user: str | None = None) -> Progress:
        """All of a user's open jobs, and when the last will end."""
        return self._ask(f"{cluster_path(cluster, 'work')}?{urlencode({'user': user or ''})}", Progress)

    def families(self, cluster: str, user: str | None = None) -> list[Family]:
        """A user's families that have finished jobs, the most recent first."""
        return self._ask(f"{cluster_path(cluster, 'families')}?{urlencode({'user': user or ''})}", FamilyList).families

    def rights(self, cluster: str) -> Rights:
        """The user that the service identifies this client as, and which of a cluster's jobs that user sees."""
        return self._ask(cluster_path(cluster, "rights"), Rights)

    def trends(self, cluster: str) -> Trends:
        """A cluster's accuracy over time, its drift, and its current forecasts."""
        return self._ask(cluster_path(cluster, "trends"), Trends)

    def status(self) -> Overview:
        """The service's version and readiness, and each cluster's counters and recent accuracy."""
        return self._ask("/v1/status", Overview)

    def clusters(self) -> list[str]:
        return self._ask("/v1/clusters", ClusterList).clusters

    def ingest(self, events: Iterable[Event]) -> None:
        """Store up to 5,000 events, all or none. The client's token must be the service's ingest token."""
        self._call(
            "/v1/events",
            Receipt,
            msgspec.Raw(b"\n".join(encode(as_plain(event)) for event in events)),
            idempotent=False,
        )

    def _ask(self, path: str, kind: type[R], question: object = None) -> R:
        """The answer to a request. One that is refused with 401 is sent again with a MUNGE credential."""
        try:
            return self._call(path, kind, question)
        except ClientError as refusal:
            if refusal.status != 401 or not shutil.which("munge"):
                raise
            try:
                return self._call(path, kind, question, with_munge=True)
            except munge.MungeError as error:
                cause = str(error)
            except ClientError as error:
                if error.status != 401 or str(error) == str(refusal):
                    raise error from None
                cause = str(error)
            raise ClientError(
                f"{refusal}. MUNGE did not help, for a service that runs as {self._service_user!r} ({cause}). "
                "If it runs as another account, give that as --service-user.",
                401,
            ) from None

    def _call(
        self, path: str, kind: type[R], question: object, *, idempotent: bool = True, with_munge: bool = False
    ) -> R:
        try:
            body = None if question is None else msgspec.json.encode(as_plain(question))
        except (TypeError, UnicodeError) as error:
            raise ClientError(f"the question can't be sent as JSON: {error}") from None
        if with_munge:
            self.close()  # the service remembers the caller by connection, and the idle ones are anonymous
        headers = self._headers | ({munge.HEADER: self._service_user} if with_munge else {})
        try:
            status, content = self._send(self._prefix + path, body, headers, idempotent)
        except (HTTPError, UnicodeError) as error:
            cause = error.__cause__ or next((one for one in error.args if isinstance(one, Exception)), error)
            reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
            raise ClientError(f"no answer from {self.url} ({reason}). Check that the service runs there.") from None
        try:
            if status == 200:
                return decode(content, kind)
            raise ClientError(decode(content, ErrorReply).error, status)
        except RecordError as error:
            raise ClientError(f"{self.url} did not answer as erelong does (status {status}: {error})", status) from None

    def _send(self, path: str, body: bytes | None, headers: dict[str, str], idempotent: bool) -> tuple[int, bytes]:
        """The reply's status and content. A kept connection may be dead, so only an idempotent request uses one."""

        def send(pool: urllib3.HTTPConnectionPool) -> tuple[int, bytes]:
            method = "GET" if body is None else "POST"
            reply = pool.urlopen(method, path, body, headers, retries=False, redirect=False, decode_content=False)
            return reply.status, reply.data

        if not idempotent:
            with self._new_pool() as pool:
                return send(pool)
        if kept := self._pools.get(os.getpid()):
            # The service may have closed the connection just now. A timeout is another error, and is not retried.
            with suppress(ProtocolError, SSLError):
                return send(kept)
        pool = self._new_pool()
        self._pools = {os.getpid(): pool}
        return send(pool)

    def _new_pool(self) -> urllib3.HTTPConnectionPool:
        pool = urllib3.connection_from_url(self.url, timeout=self._timeout_seconds, maxsize=MAX_IDLE_CONNECTIONS)
        pool.ConnectionCls = _TlsConnection if pool.scheme == "https" else _Connection  # type: ignore[assignment]
        return pool


class _Connection(HTTPConnection):
    """A connection that expires when idle, and that makes its own MUNGE credential."""

    _used_at = 0.0

    @property
    def is_connected(self) -> bool:
        return monotonic() - self._used_at < MAX_IDLE_SECONDS and super().is_connected

    def request(self, method: str, url: str, *, headers: Mapping[str, str], **options: Any) -> None:  # type: ignore[override]
        """The MUNGE header comes in holding the service's account, since a credential needs the socket's addresses."""
        self._used_at = monotonic()
        if munge.HEADER in headers:
            if self.is_closed:
                self.connect()
            ends = self.sock.getsockname()[:2], self.sock.getpeername()[:2]
            headers = {**headers, munge.HEADER: munge.encode(*ends, headers[munge.HEADER])}
        super().request(method, url, headers=headers, **options)


class _TlsConnection(_Connection, HTTPSConnection):
    pass


def _plain(fields: JobFields | StepFields) -> Struct | dict[str, object]:
    return fields if isinstance(fields, Struct) else dict(fields)
