"""What a caller may see of a cluster. The worker that has the cluster applies this, whichever one was asked."""

from __future__ import annotations

import time
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from erelong_protocol.advice import AdviceReport, advise
from erelong_protocol.explanation import Explanation
from erelong_protocol.messages import (
    AdviceQuestion,
    JobFilter,
    JobList,
    PlanQuestion,
    QueueFilter,
    QueueList,
    Rights,
    WhatIf,
)
from erelong_protocol.outlook import Outlook
from erelong_protocol.plans import FamilyList, Plan, Progress
from erelong_protocol.ranking import STALE_SECONDS
from erelong_protocol.records import Cause, Forecast, Job, JobView, Site
from erelong_protocol.trends import Drift, Trends
from erelong_protocol.usage import Usage
from predictors.engine.engine import Engine
from predictors.engine.grouping import RecentProgress
from streams.http.replies import HiddenError, RequestError, try_later

MIN_GROUP_JOBS = 10
"""A figure over fewer jobs says too much about each of them."""

_NEW_NAME = "(a new job)"
_PRIVATE_CAUSES = {
    "cpus": "the CPUs that it needs are in use",
    "memory": "the memory that it needs is in use",
    "gpus": "the GPUs that it needs are in use",
    "reservation": "its nodes are reserved, now or before it would end",
}
"""These stand for the causes that tell of other people's jobs and reservations."""

Scope = Literal["own", "open", "all"]


class Caller(Struct, frozen=True, kw_only=True):
    """Who asks. `user` is a login name, if that is known.

    `scope` gives the clusters on which it sees every job: none, those that are not private, or all. An `unverified`
    caller comes through a worker that could not prove that it is one.
    """

    user: str | None = None
    scope: Scope = "own"
    unverified: bool = False

    def sees_all(self, site: Site) -> bool:
        is_operator = self.user in site.operators and not site.pseudonyms
        return self.scope == "all" or is_operator or (self.scope == "open" and not site.private)


class View:
    """One cluster's engine, as one caller sees it. The rule is Slurm's for `PrivateData=jobs`."""

    def __init__(self, engine: Engine, site: Site, caller: Caller) -> None:
        self._engine, self._site, self._caller = engine, site, caller
        self._user = user = None if site.pseudonyms else caller.user
        self._sees_all = caller.sees_all(site)
        self._accounts = {account for account, users in site.coordinators.items() if user in users}

    def rights(self) -> Rights:
        return Rights(
            user=self._caller.user,
            jobs="all" if self._sees_all else "own" if self._user else "none",
            accounts=sorted(self._accounts),
            pseudonyms=self._site.pseudonyms,
        )

    def trends(self) -> Trends:
        return shown_trends(self._engine.trends(), self._site, self._caller)

    def job(self, job_id: str) -> JobView | None:
        """The job, or `None` both if it is unknown and if the caller may not see it."""
        self._require_user()
        view = self._engine.lookup(job_id)
        return self._shown(view) if view and self._may_see(view.job) else None

    def jobs(self, wanted: JobFilter) -> JobList:
        self._require_user()
        fields = {name: getattr(wanted, name) for name in wanted.__struct_fields__ if name in Job.__struct_fields__}
        fields = {name: value for name, value in fields.items() if value is not None}
        where = None if self._sees_all else self._may_see
        found = self._engine.job_list(wanted.limit, wanted.offset, where, fields)
        return JobList([self._shown(view) for view in found.jobs], found.total)

    def queue(self, wanted: QueueFilter, recent: RecentProgress) -> QueueList:
        self._require_user()
        found = self._engine.queue(wanted, None if self._sees_all else self._may_see, recent)
        entries = [
            replace(one, first=self._shown(one.first), progress=one.progress and self._progress(one.progress))
            for one in found.entries
        ]
        return replace(found, entries=entries)

    def usage(self) -> Usage:
        """All of it tells of other people's jobs and reservations."""
        engine = self._engine
        return engine.usage() if self._sees_all else Usage(cluster=engine.cluster, issued_at=engine.now, hidden=True)

    def explanation(self, job_id: str) -> Explanation | None:
        view = self.job(job_id)
        return self._explained(self._engine.explain(job_id), view.job) if view else None

    def array(self, array_id: str) -> Progress | None:
        self._require_user()
        return self._progress(found) if (found := self._engine.array(array_id, self._may_see)) else None

    def workflow(self, job_id: str) -> Progress | None:
        self._require_user()
        return self._progress(found) if (found := self._engine.workflow(job_id, self._may_see)) else None

    def work(self, user: str | None) -> Progress:
        return self._progress(self._engine.progress(self._may_see, user=self._named(user)))

    def families(self, user: str | None) -> FamilyList:
        """A coordinator does not see these, since they span the user's accounts."""
        return FamilyList(
            self._engine.families(self._own(WhatIf(cluster=self._engine.cluster, user=self._named(user))).user)
        )

    def plan(self, question: PlanQuestion) -> Plan:
        steps = [
            replace(step, job=replace(step.job, **asdict(self._own(replace(step.job, cluster=question.cluster)))))
            for step in question.steps
        ]
        return self._engine.plan(steps, question.risk, question.deadline_seconds)

    def advice(self, question: AdviceQuestion) -> AdviceReport:
        job, engine = self._own(question.job), self._engine

        def ask(job: Job, risk: float) -> Outlook:
            return engine.outlook(job, risk, None, question.job.texts, transfer=False)

        explanation = engine.explain(job, question.job.texts)
        advice = advise(job, question.risk, ask, explanation.similar_jobs if explanation else ())
        advised = advice.applied_to(job)
        return AdviceReport(
            **asdict(advice),
            cluster=engine.cluster,
            as_of=engine.now,
            stale=time.time() - engine.now > STALE_SECONDS,
            job=question.job.job,
            lines=[],
            advised_wait_seconds=None if advised == job else ask(advised, question.risk).forecast.wait_seconds,
            notes=[],
            explanation=None,
        )

    def forecast(self, what_if: WhatIf) -> Forecast:
        return self._forecast(self._engine.forecast(self._own(what_if), what_if.texts))

    def outlook(self, what_if: WhatIf, risk: float, deadline: float | None, *, transfer: bool) -> Outlook:
        outlook = self._engine.outlook(self._own(what_if), risk, deadline, what_if.texts, transfer=transfer)
        return replace(outlook, forecast=self._forecast(outlook.forecast))

    def explain(self, what_if: WhatIf) -> Explanation | None:
        job = self._own(what_if)
        return self._explained(self._engine.explain(job, what_if.texts), job)

    def _require_user(self) -> None:
        if self._sees_all:
            return
        if self._caller.scope == "open" and not self._engine.site.private:  # so the `site` is only a precaution
            raise try_later(
                f"cluster {self._engine.cluster!r} shows no job until its source has reported who may see them"
            )
        if self._user:
            return
        rule = f"cluster {self._engine.cluster!r} shows each user only their own jobs"
        if self._caller.unverified:
            raise RequestError(502, f"{rule}, so all its workers need the same --operator-token-file")
        if self._site.pseudonyms:
            raise HiddenError(403, f"{rule}, and sends pseudonyms, so erelong can't tell which are yours")
        raise HiddenError(
            401, f"{rule}, and can't tell who asks. Ask on its machine, with MUNGE, or through the site's portal"
        )

    def _named(self, user: str | None) -> str:
        self._require_user()
        if not (user := user or self._user):
            raise RequestError(400, "`user` is needed, since the service does not know who asks")
        return user

    def _has_array(self, array_id: str) -> bool:
        return self._engine.count_open_jobs(self._may_see, array_id=array_id) > 0

    def _may_see(self, job: Job) -> bool:
        return self._sees_all or job.user == self._user or job.account in self._accounts

    def _own(self, what_if: WhatIf) -> Job:
        """The job in the caller's name, with nothing that would look up other people's history."""
        self._require_user()
        job, user = what_if.job, self._user
        if self._sees_all or user is None:
            return job
        if job.user and job.user != user:
            raise HiddenError(403, f"on cluster {self._engine.cluster!r}, {user} may ask only in their own name")
        # An account that is left out is taken from the caller's latest request.
        account = job.account
        if account and not (account in self._accounts or self._engine.count_open_jobs(user=user, account=account)):
            account = None
        # The start would tell when the job or the array that it names will end.
        after = tuple(job_id for job_id in job.depends_on if self.job(job_id) or self._has_array(job_id))
        array_id = (
            job.array_id if job.array_id and self._engine.count_open_jobs(user=user, array_id=job.array_id) else None
        )
        job = replace(job, user=user, account=account, depends_on=after, array_id=array_id)
        outlook = self._engine.outlook(job)
        if outlook.similar_jobs or outlook.transfer:
            return job
        # A name that the caller has never run could only match other people's jobs.
        amounts = {name: value for name, value in job.attributes.items() if not isinstance(value, str)}
        return replace(job, name=_NEW_NAME, family=None, attributes=amounts)

    def _shown(self, view: JobView) -> JobView:
        """A job with no more than a plain `squeue` shows, since a command's arguments may hold secrets."""
        forecasts = (one and self._forecast(one) for one in (view.forecast, view.current))
        return JobView(replace(view.job, attributes={}, results={}), *forecasts)

    def _forecast(self, forecast: Forecast) -> Forecast:
        """For a new user, a member's own prediction may be the very runtime of somebody else's last job."""
        if self._sees_all:
            return forecast
        return replace(forecast, members={}, cause=_private(forecast.cause))

    def _progress(self, progress: Progress) -> Progress:
        if self._sees_all:
            return progress
        return replace(progress, steps=[replace(step, cause=_private(step.cause)) for step in progress.steps])

    def _explained(self, explanation: Explanation | None, job: Job) -> Explanation | None:
        """An explanation without the queue, which is other people's jobs. Only the owner sees its similar jobs."""
        if explanation is None or self._sees_all:
            return explanation
        own = job.user == self._user  # a coordinator may not see the owner's other accounts
        return Explanation(
            cluster=explanation.cluster,
            job_id=explanation.job_id,
            similar_jobs=explanation.similar_jobs if own else [],
            catalogue=explanation.catalogue if own else None,
            influences=explanation.influences,
            standing=None,
            attended={},
        )


def _private(cause: Cause | None) -> Cause | None:
    return (
        Cause(kind=cause.kind, text=_PRIVATE_CAUSES[cause.kind]) if cause and cause.kind in _PRIVATE_CAUSES else cause
    )


def shown_trends(trends: Trends, site: Site, caller: Caller) -> Trends:
    if caller.sees_all(site):
        return trends
    user = None if site.pseudonyms else caller.user
    return replace(
        trends,
        drifts=[drift for drift in trends.drifts if _may_see_drift(drift, site, user)],
        shifts=[one for one in trends.shifts if not one.partition or one.drifting or one.samples >= MIN_GROUP_JOBS],
        current=[row for row in trends.current if row.jobs >= MIN_GROUP_JOBS],
    )


def _may_see_drift(drift: Drift, site: Site, user: str | None) -> bool:
    if drift.user is not None:
        return drift.user == user
    if drift.account is not None:
        return user in site.coordinators.get(drift.account, ())
    return drift.jobs is None or drift.jobs >= MIN_GROUP_JOBS
