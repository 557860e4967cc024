"""When jobs will start and end, as moments on the clock."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from connectors.io.subprocess import CommandError
from connectors.writeback import SCHEDULERS, installed
from erelong.client import ClientError
from erelong.owner.cluster_client import ClusterClient, FeedStatus
from erelong.owner.reasons import is_blocked
from erelong_protocol.explanation import Explanation, QueuePosition
from erelong_protocol.paths import page_path
from erelong_protocol.plans import Progress
from erelong_protocol.records import OPEN_STATES, Cause, Confidence, Job, JobView, Quantiles, State

MAX_REASONS = 20
"""For how many jobs or arrays the scheduler is asked why they wait."""

T = TypeVar("T")
_Group = tuple[str, State, str | None, float | None]

_WAITING = ("pending", "held")
_LATEST = 10**11
_FIRST_PARTS = ("+0", ".0", "_0", "_1")
"""What follows the bare id of a heterogeneous job, an HTCondor cluster or an array, in the id of its first part."""
_AS_PRINTED = re.compile(r"(\d+)(?:_\[.*|_\*|\.|\.\*|\.\d+-\d+|;.*)|(\d+(?:[_+]\d+)?)\.(?:batch|extern|interactive)")
"""Several tasks in squeue and condor_q, the answers of condor_submit and `sbatch --parsable`, and sacct's steps."""


class Window(Struct, frozen=True):
    """Unix times: the moment is before `p10` one time in ten, and after `p90` one time in ten."""

    p10: int
    p50: int
    p90: int


class Eta(Struct, frozen=True, kw_only=True):
    """One job. `start` and `end` are forecasts, and the `_time` fields facts. Only its owner is shown its `name`."""

    job_id: str
    attempt: int
    name: str | None
    state: State
    partition: str | None
    submit_time: float | None
    start_time: float | None
    end_time: float | None
    start: Window | None
    end: Window | None
    runtime_seconds: Quantiles | None
    timeout_probability: float | None
    confidence: Confidence | None
    reason: str | None
    cause: Cause | None = None
    blocked: str | None = None
    standing: QueuePosition | None = None
    explanation: Explanation | None = None


class Etas(Struct, frozen=True, kw_only=True):
    """What `erelong eta --json` prints. `as_of` is the time of the cluster's latest event.

    `progress` is that of the array, chain or DAG of the id that was `asked` about, or of all the caller's open jobs.
    `url` shows the same on the web page.
    """

    cluster: str
    as_of: float
    stale: bool
    asked: str | None = None
    jobs: list[Eta]
    progress: Progress | None = None
    url: str


def eta_of(view: JobView, asker: str | None = None, reason: str | None = None) -> Eta:
    """`reason` is the one that the scheduler gives now. The one that the service last heard may be out of date."""
    job, start, end = view.job, None, None
    forecast = view.current if job.state in OPEN_STATES else None
    if forecast and job.state == "running":
        end = _window(forecast.issued_at, forecast.remaining_runtime_seconds, forecast.issued_at)
    elif forecast and not is_blocked(reason, job.partition):
        start = _window(forecast.issued_at, forecast.remaining_wait_seconds, forecast.issued_at)
        end = _window(job.submit_time or 0, forecast.response_seconds, forecast.issued_at) if job.submit_time else None
    return Eta(
        job_id=job.job_id,
        attempt=job.attempt,
        name=job.name if asker and job.user == asker else None,
        state=job.state,
        partition=job.partition,
        submit_time=job.submit_time,
        start_time=job.start_time,
        end_time=job.end_time,
        start=start,
        end=end,
        runtime_seconds=forecast.runtime_seconds if forecast else None,
        timeout_probability=forecast.timeout_probability if forecast else None,
        confidence=forecast.confidence if forecast else None,
        reason=(reason or job.reason) if job.state in _WAITING else None,
        cause=forecast.cause if forecast and start else None,
        blocked=forecast.blocked if forecast else None,
    )


def _window(origin: float, seconds: Quantiles | None, now: float) -> Window | None:
    if seconds is None:
        return None
    return Window(*(round(min(max(origin + each, now), _LATEST)) for each in (seconds.p10, seconds.p50, seconds.p90)))


def look_up(
    service: ClusterClient, feed: FeedStatus, job_id: str | None, asker: str, *, explain: bool, every_job: bool
) -> Etas:
    """A job or an array with the work that it belongs to, or with no id the asker's own open jobs.

    Of many jobs it gives only each step's next, unless it is to give `every_job`.
    """
    client, cluster = service.client, feed.cluster
    rights = client.rights(cluster)
    if rights.jobs == "own" and rights.user:
        asker = rights.user  # which may differ at the far end of a tunnel
    if job_id is not None:
        job_id = match[match.lastindex or 0] if (match := _AS_PRINTED.fullmatch(job_id.strip())) else job_id.strip()
        views, progress = _find(service, feed, job_id, every_job)
    elif rights.pseudonyms and rights.jobs == "all":
        raise ClientError(f"{cluster} sends pseudonyms, so erelong can't tell which jobs are yours. Name a job.")
    else:
        progress = client.work(cluster, asker)
        views = service.open_jobs(cluster, user=asker) if every_job else _next_of_steps(service, progress)
    reasons = _present_reasons([view.job for view in views])
    etas = [eta_of(view, asker, reasons.get(_group(view.job))) for view in views]
    if job_id is not None and etas:
        first = next((index for index, eta in enumerate(etas) if eta.state in _WAITING), 0)
        etas[first] = _in_detail(service, views[first].job, etas[first], explain)
    if progress and progress.manager and len(views) == 1 and views[0].job.array_id == progress.manager:
        end = _window(progress.issued_at, progress.remaining_seconds, progress.issued_at)
        etas = [replace(etas[0], end=end, confidence=None)]  # DAGMan runs for as long as its DAG
    stuck = [eta.job_id for eta in etas if eta.state in _WAITING and is_blocked(eta.reason, eta.partition)]
    if progress and progress.remaining_seconds and stuck:  # the service learns of it only at its next poll
        steps = [replace(step, start_seconds=None, finish_seconds=None) for step in progress.steps]
        progress = replace(progress, remaining_seconds=None, blocked=f"job {stuck[0]} can't start", steps=steps)
    if progress and any(view.job.user != asker for view in views):
        progress = replace(progress, steps=[replace(step, name=None) for step in progress.steps])
    stale = feed.doubt is not None
    url = client.url + page_path(cluster, **({"user": asker} if job_id is None else {"job": _own_id(job_id, views)}))
    return Etas(cluster=cluster, as_of=feed.as_of, stale=stale, asked=job_id, jobs=etas, progress=progress, url=url)


def _own_id(asked: str, views: list[JobView]) -> str:
    """A part of a heterogeneous job may have been found under another id than the one that was asked about."""
    return views[0].job.job_id if len(views) == 1 and views[0].job.array_id is None else asked


def _if_known(ask: Callable[[str, str], T], cluster: str, job_id: str) -> T | None:
    try:
        return ask(cluster, job_id)
    except ClientError as error:
        if error.status != 404:
            raise
        return None


def _next_of_steps(service: ClusterClient, progress: Progress) -> list[JobView]:
    ids = [step.job_id for step in sorted(progress.steps, key=lambda step: not step.blocked) if step.job_id]
    return [view for one in ids[:MAX_REASONS] if (view := _if_known(service.client.job, progress.cluster, one))]


def _find(
    service: ClusterClient, feed: FeedStatus, job_id: str, every_job: bool
) -> tuple[list[JobView], Progress | None]:
    client, cluster = service.client, feed.cluster

    def under(*ids: str) -> list[JobView]:
        return [view for each in ids if (view := _if_known(client.job, cluster, each))][:1]

    found, progress = under(job_id), _if_known(client.workflow, cluster, job_id)
    if not found and (progress := progress or _if_known(client.array, cluster, job_id)):
        found = service.open_jobs(cluster, array_id=job_id) if every_job else _next_of_steps(service, progress)
        if found or sum(progress.tasks.values()) > 1:
            return found, progress
    if job_id.isdecimal():
        found = found or under(*(job_id + end for end in _FIRST_PARTS))
    elif not found and (part := re.fullmatch(r"([0-9]{1,10})\+([0-9]{1,3})", job_id)):
        # While a heterogeneous job waits, Slurm 24.11 records its parts under plain ids in a row.
        leaders = [(view.job.user, view.job.submit_time) for view in under(part[1])]
        plain = under(str(int(part[1]) + int(part[2])))
        found = [view for view in plain if (view.job.user, view.job.submit_time) in leaders]
    if not found:
        whose = "" if client.rights(cluster).jobs == "all" else " that you may see"
        full = " The cluster has had more open jobs than erelong can follow, so it may have been refused."
        raise ClientError(
            f"erelong knows no job {job_id} on {cluster}{whose}. A new job takes a few seconds to show, "
            f"and one that has ended is soon forgotten.{full if feed.has_refused else ''}",
            404,
        )
    return found, progress


def _in_detail(service: ClusterClient, job: Job, eta: Eta, explain: bool) -> Eta:
    is_wanted = job.state == "pending" or (explain and job.state in OPEN_STATES)
    explanation = _if_known(service.client.explanation, job.cluster, job.job_id) if is_wanted else None
    return replace(
        eta,
        standing=explanation.standing if explanation else None,
        explanation=explanation if explain else None,
    )


def _group(job: Job) -> _Group:
    """An array's tasks wait for one reason, unless some were held or edited."""
    return job.array_id or job.job_id, job.state, job.partition, job.time_limit_seconds


def _present_reasons(jobs: list[Job]) -> dict[_Group, str | None]:
    """By group, from the scheduler itself where its commands work. Its logs give a reason late, or never."""
    firsts: dict[_Group, Job] = {}
    for job in jobs:
        if job.state in _WAITING:
            firsts.setdefault(_group(job), job)
    reasons: dict[_Group, str | None] = {}
    for scheduler in (SCHEDULERS[name]() for name in installed()):
        with suppress(CommandError):
            for group, job in islice(firsts.items(), MAX_REASONS):
                for queued in scheduler.jobs(job.job_id):
                    if scheduler.is_same_job(queued, job):
                        reasons[group] = queued.reason
    return reasons
