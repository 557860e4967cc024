"""The table of routes. A new one is a handler, in the module for its subject, and a line here."""

from __future__ import annotations

from typing import Any

from aiohttp import web

from erelong_protocol.advice import AdviceReport
from erelong_protocol.explanation import Explanation
from erelong_protocol.messages import (
    AdviceQuestion,
    Candidates,
    ClusterList,
    JobFilter,
    JobList,
    OutlookQuestion,
    Overview,
    PlanQuestion,
    QueueFilter,
    QueueList,
    Ranking,
    RankQuestion,
    Receipt,
    Rights,
    UserFilter,
    WhatIf,
)
from erelong_protocol.outlook import Outlook
from erelong_protocol.plans import FamilyList, Plan, Progress
from erelong_protocol.records import Forecast, JobView
from erelong_protocol.trends import Trends
from erelong_protocol.usage import Usage
from streams.http.openapi import document
from streams.http.page import export, files, health
from streams.http.replies import reply
from streams.http.route import Route
from streams.http.router import ClusterRouter
from streams.http.routes import events, jobs, runbook, status, what_ifs


async def describe(_: web.Request, __: ClusterRouter) -> web.Response:
    """This description of the routes."""
    return reply(document(ROUTES))


ROUTES = (
    Route("GET", "/", files.shell, "probe", gives="text/html"),
    Route("GET", "/page/{file}", files.asset, "probe"),
    Route("GET", "/runbook", runbook.page, "probe", gives="text/html"),
    Route("GET", "/healthz", status.healthz, "probe", gives=status.Health),
    Route("GET", "/readyz", status.readyz, "probe", gives=status.Readiness),
    Route("GET", "/metrics", status.scrape, gives="text/plain"),
    Route("GET", "/openapi.json", describe, gives=dict[str, Any]),
    Route("GET", "/v1/status", status.overview, gives=Overview),
    Route("GET", "/v1/feed", health.feed, gives=health.FeedHealth),
    Route("GET", "/v1/clusters", status.clusters, gives=ClusterList),
    Route("GET", "/v1/clusters/{cluster}/trends", status.trends, gives=Trends),
    Route("GET", "/v1/clusters/{cluster}/rights", jobs.rights, gives=Rights),
    Route("GET", "/v1/clusters/{cluster}/usage", jobs.usage, gives=Usage),
    Route("GET", "/v1/clusters/{cluster}/queue", jobs.queue, gives=QueueList, query=QueueFilter),
    Route("GET", "/v1/clusters/{cluster}/jobs", jobs.listing, gives=JobList, query=JobFilter),
    Route("GET", "/v1/clusters/{cluster}/jobs.csv", export.jobs, gives="text/csv", query=export.ExportFilter),
    Route("GET", "/v1/clusters/{cluster}/jobs/{job_id}", jobs.look_up, gives=JobView),
    Route("GET", "/v1/clusters/{cluster}/jobs/{job_id}/explanation", jobs.explanation, gives=Explanation),
    Route("GET", "/v1/clusters/{cluster}/arrays/{array_id}", jobs.array, gives=Progress),
    Route("GET", "/v1/clusters/{cluster}/workflows/{job_id}", jobs.workflow, gives=Progress),
    Route("GET", "/v1/clusters/{cluster}/work", jobs.work, gives=Progress, query=UserFilter),
    Route("GET", "/v1/clusters/{cluster}/families", jobs.families, gives=FamilyList, query=UserFilter),
    Route("POST", "/v1/forecast", what_ifs.forecast, gives=Forecast, takes=WhatIf),
    Route("POST", "/v1/outlook", what_ifs.outlook, gives=Outlook, takes=OutlookQuestion),
    Route("POST", "/v1/rank", what_ifs.rank, gives=Ranking, takes=RankQuestion | Candidates),
    Route("POST", "/v1/explain", what_ifs.explain, gives=Explanation, takes=WhatIf),
    Route("POST", "/v1/plan", what_ifs.plan, gives=Plan, takes=PlanQuestion),
    Route("POST", "/v1/advice", what_ifs.advice, gives=AdviceReport, takes=AdviceQuestion),
    Route("POST", "/v1/events", events.ingest, "ingest", gives=Receipt, takes="application/x-ndjson"),
)
