"""The requests and replies of a service's API, over HTTP or Kafka."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal

from msgspec import Meta, Struct

from erelong_protocol.advice import DEFAULT_RISK as ADVICE_RISK
from erelong_protocol.advice import AdviceReport
from erelong_protocol.bounds import Amount, Count, Name
from erelong_protocol.explanation import Explanation
from erelong_protocol.facts import MAX_STEPS, MAX_TASKS
from erelong_protocol.outlook import Outlook
from erelong_protocol.plans import Plan, Progress
from erelong_protocol.ranking import STALE_SECONDS, Order, Prices, Ranked
from erelong_protocol.records import Forecast, Job, JobView, RecordError, Texts
from erelong_protocol.splitting import Split
from erelong_protocol.status import Status
from erelong_protocol.texts import MAX_TEXT

DEFAULT_RISK = 0.1
MAX_CANDIDATES, MAX_PLAN_CANDIDATES = 100, 10
MAX_LISTED, MAX_QUEUE_ENTRIES = 1000, 50

Risk = Annotated[float, Meta(ge=0.001, le=0.999)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]


class WhatIf(Job, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A job not yet submitted, perhaps with its batch `script` and input `deck`, which are never shown or saved.

    It needs no `cluster` where the service has only one.
    """

    job_id: Name = "what-if"
    cluster: Annotated[str, Meta(max_length=255)] = ""
    script: Text | None = None
    deck: Text | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.job!r})"

    @property
    def job(self) -> Job:
        return Job(**{field: getattr(self, field) for field in Job.__struct_fields__})

    @property
    def texts(self) -> Texts | None:
        return Texts(self.script, self.deck) if self.script or self.deck else None


class Candidate(WhatIf, frozen=True, kw_only=True):
    """One way to run a job: a cluster, a partition, a shape, and what it costs there."""

    prices: Prices | None = None


Candidates = Annotated[list[Candidate], Meta(min_length=1, max_length=MAX_CANDIDATES)]


class OutlookQuestion(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A request for an outlook, whose values are exceeded with probability `risk`. A deadline counts from now."""

    job: WhatIf
    risk: Risk = DEFAULT_RISK
    deadline_seconds: Amount | None = None


class Step(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`count` like jobs, which may start once all jobs of the steps that it comes `after` have ended."""

    id: Name
    job: WhatIf
    count: Annotated[int, Meta(ge=1, le=MAX_TASKS)] = 1
    after: Annotated[tuple[Name, ...], Meta(max_length=MAX_STEPS)] = ()


Steps = Annotated[list[Step], Meta(min_length=1, max_length=MAX_STEPS)]


def in_order(steps: Sequence[Step]) -> list[Step]:
    """The steps, each after those that it waits for, or a `RecordError` that says why there is no such order."""
    by_id = {step.id: step for step in steps}
    for step in steps:
        if by_id[step.id] is not step:
            raise RecordError(f"two steps have the id {step.id!r}")
        if unknown := [other for other in step.after if other not in by_id]:
            raise RecordError(f"step {step.id!r} comes after {unknown[0]!r}, but no step has that id")
    try:
        return [by_id[name] for name in TopologicalSorter({step.id: step.after for step in steps}).static_order()]
    except CycleError as error:
        raise RecordError(f"the steps form a cycle: {', then '.join(map(repr, error.args[1]))}") from None


class PlanQuestion(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A request for the finish of `steps` on one cluster. A deadline counts from now."""

    steps: Steps
    cluster: Annotated[str, Meta(max_length=255)] = ""
    risk: Risk = DEFAULT_RISK
    deadline_seconds: Amount | None = None


class RankQuestion(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A request to rank `candidates`. `job` has the fields that they share, and each has those that differ.

    With `steps`, the candidates are places for that plan, and `job` has the fields that its steps share.
    """

    job: Candidate | None = None
    steps: Steps | None = None
    candidates: Candidates
    risk: Risk = DEFAULT_RISK
    deadline_seconds: Amount | None = None
    order_by: Order = "finish"
    stale_after_seconds: Amount = STALE_SECONDS


class Unranked(Struct, frozen=True, kw_only=True):
    """A candidate whose cluster gave no answer, or can't run it. `status` is what it would have got alone."""

    index: int
    cluster: str
    status: int
    error: str


class Ranking(Struct, frozen=True, kw_only=True):
    """The candidates, best first. `ranked` is never empty. A plan of one step may end sooner as a `split`."""

    ranked: list[Ranked]
    unranked: list[Unranked]
    split: Split | None = None


class AdviceQuestion(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A request for the time and memory that a job should ask for, each too little with the chance `risk`."""

    job: WhatIf
    risk: Annotated[float, Meta(ge=0.001, le=0.5)] = ADVICE_RISK


class UserFilter(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Whose work. It is the caller's by default, where the service knows who that is."""

    user: str | None = None


class JobFilter(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which open jobs to list."""

    user: str | None = None
    state: Literal["pending", "held", "running"] | None = None
    partition: str | None = None
    array_id: str | None = None
    limit: Annotated[int, Meta(ge=0, le=MAX_LISTED)] = 100
    offset: Count = 0


class JobList(Struct, frozen=True):
    """Open jobs, oldest first, without their `attributes` and `results`. `total` counts all that match."""

    jobs: list[JobView]
    total: int


class QueueFilter(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which entries of the queue to list: those with a job that matches.

    `job_id` may also be an array's. With `array_id`, that array is listed without the rest of its workflow.
    """

    user: str | None = None
    state: Literal["pending", "held", "running"] | None = None
    partition: str | None = None
    job_id: str | None = None
    array_id: str | None = None
    limit: Annotated[int, Meta(ge=0, le=MAX_QUEUE_ENTRIES)] = 20
    offset: Count = 0


class QueueEntry(Struct, frozen=True, kw_only=True):
    """A job by itself, or an array or a workflow with its `progress`. `first` is its oldest open job.

    A workflow has the `id` of its manager, or else of its last job or array.
    """

    id: str
    kind: Literal["job", "array", "workflow"]
    first: JobView
    partitions: list[str]
    progress: Progress | None = None


class QueueList(Struct, frozen=True):
    """The queue's entries, oldest first. `total` counts all that match."""

    entries: list[QueueEntry]
    total: int


class Rights(Struct, frozen=True, kw_only=True):
    """Which `jobs` of a cluster the caller sees. With `own`, those of `user` and of the `accounts` it coordinates.

    With `pseudonyms`, no job has a login name.
    """

    user: str | None
    jobs: Literal["all", "own", "none"]
    accounts: list[str] = []
    pseudonyms: bool = False


class Receipt(Struct, frozen=True):
    accepted: int


class ClusterList(Struct, frozen=True):
    """The clusters' names. `unreachable` lists the workers whose clusters are missing."""

    clusters: list[str]
    unreachable: list[str] = []


class Overview(Struct, frozen=True, kw_only=True):
    """A service's status. `ready` is about the worker that answers.

    `unreachable` lists the workers whose clusters are missing. Above 0, `busy_seconds` is the age of the figures: the
    engines have been too busy to be read for that long.
    """

    version: str
    ready: bool
    busy_seconds: float = 0
    clusters: dict[str, Status]
    unreachable: list[str] = []


class ErrorReply(Struct, frozen=True):
    """Why there is no answer."""

    error: str


class Request(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A message on the requests topic, with one question: the body of the route that has the field's name.

    One that is not read within `timeout_seconds` of reaching the broker gets only an error.
    """

    schema: Literal[1] = 1
    id: Name
    timeout_seconds: Annotated[float, Meta(gt=0, le=600)] = 30
    forecast: WhatIf | None = None
    outlook: OutlookQuestion | None = None
    rank: RankQuestion | None = None
    explain: WhatIf | None = None
    plan: PlanQuestion | None = None
    advice: AdviceQuestion | None = None


class Reply(Struct, frozen=True, kw_only=True):
    """A message on the replies topic. `status` is as over HTTP: with 200, the answer is under its question's name.

    Where a request's `id` can't be read, its message's key is used, if it has one.
    """

    schema: Literal[1] = 1
    id: str | None
    status: int
    error: str | None = None
    forecast: Forecast | None = None
    outlook: Outlook | None = None
    rank: Ranking | None = None
    explain: Explanation | None = None
    plan: Plan | None = None
    advice: AdviceReport | None = None
