"""The records that cross every boundary: jobs, events, forecasts and outcomes.

Times are Unix seconds, durations seconds and sizes bytes. Unknown is `None`, never 0 or -1.
"""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

from erelong_protocol.bounds import Amount, Count, Integer, JobIds, Name, Time
from erelong_protocol.facts import QueueRows, Resources

Value = str | bool | Integer | Annotated[float, Meta(ge=-1e300, le=1e300)] | None

State = Literal[
    "pending", "held", "running", "completed", "failed", "timeout", "out_of_memory", "cancelled", "requeued"
]
Kind = Literal[
    "submitted", "held", "eligible", "started", "changed", "ended", "withdrawn",
    "tick", "capacity", "resources", "queue", "site", "load", "release", "copied",
]  # fmt: skip
Confidence = Literal["cold", "uncertain", "established"]

MAX_SECONDS_AHEAD = 300
"""How far a scheduler's clock may be ahead of a service's. An event from further ahead has a wrong date or zone."""

OPEN_STATES = frozenset({"pending", "held", "running"})
FAILED_STATES = frozenset({"failed", "cancelled", "out_of_memory"})
JOB_KINDS = ("submitted", "held", "eligible", "started", "changed", "ended", "withdrawn")
"""The kinds of event that carry a job, in the order that they take within one second of history."""
_NEEDED = dict.fromkeys(JOB_KINDS, "job") | {
    "release": "release",
    "site": "site",
    "resources": "resources",
    "copied": "run",
}


class RecordError(ValueError):
    """A record that breaks its schema. The message names the field and the cause."""


class CannotRunError(RecordError):
    """A question about a job that the cluster can't run. The message says why."""


class Job(Struct, frozen=True, kw_only=True, gc=False):
    """One attempt of one job, as known at some moment.

    `cpus` is what it asked for, and `cpus_allocated` what it holds from its start. `attributes` holds further fields
    known at submit, which may become features. `results` holds all the rest, which never do.

    `family`, where it is given, replaces the one that is made from its name. It may not start before `not_before`, nor
    until the jobs and arrays in `depends_on` have ended. At most `array_limit` tasks of its array run at once.
    """

    job_id: Name
    cluster: Name
    user: str | None = None
    name: str | None = None
    family: str | None = None
    partition: str | None = None
    submit_time: Time | None = None
    eligible_time: Time | None = None
    start_time: Time | None = None
    end_time: Time | None = None
    runtime_seconds: Time | None = None
    time_limit_seconds: Time | None = None
    cpus: Amount | None = None
    cpus_allocated: Amount | None = None
    gpus: Amount | None = None
    gpu_type: str | None = None
    nodes: Amount | None = None
    account: str | None = None
    qos: str | None = None
    priority: Integer | None = None
    array_id: str | None = None
    array_limit: Count | None = None
    depends_on: JobIds = ()
    not_before: Time | None = None
    attempt: Count = 1
    reason: str | None = None
    cpu_seconds: Amount | None = None
    memory_requested_bytes: Amount | None = None
    memory_used_bytes: Amount | None = None
    state: State = "pending"
    attributes: dict[str, Value] = {}
    results: dict[str, Value] = {}

    @property
    def key(self) -> str:
        """A key that is unique to this attempt: ids are reused, and a requeue resets the submit time."""
        return f"{self.job_id}/{'' if self.submit_time is None else int(self.submit_time)}"

    @property
    def latest_time(self) -> float:
        """When the last thing happened to it."""
        return self.end_time or self.start_time or self.submit_time or 0

    def request(self) -> Job:
        """The job as it could be known at submit: the allow-list that keeps outcomes out of forecasts."""
        return Job(
            job_id=self.job_id,
            cluster=self.cluster,
            user=self.user,
            name=self.name,
            family=self.family,
            partition=self.partition,
            submit_time=self.submit_time,
            time_limit_seconds=self.time_limit_seconds,
            cpus=self.cpus,
            gpus=self.gpus,
            gpu_type=self.gpu_type,
            nodes=self.nodes,
            account=self.account,
            qos=self.qos,
            array_id=self.array_id,
            array_limit=self.array_limit,
            depends_on=self.depends_on,
            not_before=self.not_before,
            attempt=self.attempt,
            memory_requested_bytes=self.memory_requested_bytes,
            attributes=self.attributes,
        )


class Texts(Struct, frozen=True):
    """A job's batch script and input deck, unparsed. They may hold secrets, so they are never shown or saved."""

    script: str | None = None
    deck: str | None = None

    def __repr__(self) -> str:
        return "Texts(...)"


class Release(Struct, frozen=True, kw_only=True):
    """A trainer's result for one round of training, numbered `cut`: the hash of the new weights, or none."""

    model: Name
    cut: Count
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)] | None = None


class Measures(Struct, frozen=True, kw_only=True, gc=False):
    """How busy a node, a cluster or a job is. A utilisation is a share of what it has or asked for: 1 is all."""

    cpu_utilisation: Amount | None = None
    gpu_utilisation: Amount | None = None
    memory_utilisation: Amount | None = None
    network_in_bytes_per_second: Amount | None = None
    network_out_bytes_per_second: Amount | None = None
    disk_read_bytes_per_second: Amount | None = None
    disk_write_bytes_per_second: Amount | None = None


class Run(Struct, frozen=True, kw_only=True, gc=False):
    """A completed job, as it is copied to the clusters that share identities with its own `cluster`.

    It holds no names: `family` is a hash, and `marks` are hashes of the job's exact name and of each attribute.
    `used` is the job's own load. `before` and `during` are its cluster's, shortly before the run and while it lasted.
    """

    cluster: Name
    job_id: Name
    family: Name
    marks: Annotated[tuple[Count, ...], Meta(max_length=32)] = ()
    runtime_seconds: Time
    cpus: Amount | None = None
    gpus: Amount | None = None
    used: Measures | None = None
    before: Measures | None = None
    during: Measures | None = None


class Site(Struct, frozen=True, kw_only=True):
    """A site's privacy rules: whose jobs the scheduler shows to whom.

    On a `private` site a user sees only their own. `operators` see all, and `coordinators` those of each account.
    With `pseudonyms`, no name in the cluster's events is a login name.
    """

    private: bool = False
    operators: tuple[str, ...] = ()
    coordinators: dict[str, tuple[str, ...]] = {}
    pseudonyms: bool = False


class Event(Struct, frozen=True, kw_only=True, gc=False):
    """Something that happened on a cluster. Events are the only thing that changes an engine.

    An engine skips an event whose `sequence` is not above the highest that it has from that `source`.
    `retrospective` marks history and catching up. A `capacity` event gives the usable `cpus` of
    `partition`, or of the whole cluster where that is `None`. A job's `script` and its input `deck` may hold secrets:
    they are taken off the event before that is stored or published. A `load` event gives the `load` of one `node`, and
    a `copied` event a `run` that ended at `time`. Neither moves the engine's time.

    A `resources` event describes the cluster's nodes and limits, and a `queue` event gives the rows of the scheduler's
    queue that have changed. These move no time either.

    A `changed` event gives an open job's request after an edit. A `withdrawn` job is gone with no outcome, and nothing
    is learned from it. A `site` event states the `site`'s rules, and moves no time either. Any event marked `private`
    makes its cluster private, until a `site` event says otherwise. A cluster takes events from one `scheduler` only,
    written `KIND/NAME/HOST/FIRST_JOB` with unknown parts empty, until an event names that in `replaces`. A `timeline`
    names one run of a simulator: with a new one, time and job ids begin again.
    """

    schema: Literal[1] = 1
    cluster: Name
    source: Name | None = None
    sequence: Count | None = None
    time: Time
    kind: Kind
    retrospective: bool = False
    scheduler: Name | None = None
    replaces: Name | None = None
    timeline: Name | None = None
    private: bool = False
    site: Site | None = None
    job: Job | None = None
    partition: str | None = None
    cpus: Amount | None = None
    resources: Resources | None = None
    queue: QueueRows = ()
    release: Release | None = None
    node: Name | None = None
    load: Measures | None = None
    run: Run | None = None
    script: str | None = None
    deck: str | None = None

    def __post_init__(self) -> None:
        if (field := _NEEDED.get(self.kind)) and getattr(self, field) is None:
            raise RecordError(f"an event of kind `{self.kind}` needs {'a ' * (field != 'resources')}`{field}`")
        if self.job and self.job.cluster != self.cluster:
            raise RecordError(f"the event is for cluster {self.cluster!r}, but its job for {self.job.cluster!r}")


class Quantiles(Struct, frozen=True, gc=False):
    """A range: the outcome stays at or under `p90` nine times in ten, and so on."""

    p10: Amount
    p50: Amount
    p90: Amount
    p95: Amount
    p99: Amount


class Cause(Struct, frozen=True, kw_only=True, gc=False):
    """Why a job waits, in plain words. `then` says what is expected at `time`, as in "the first is free"."""

    kind: str
    text: str
    then: str | None = None
    time: Time | None = None


class ArrayUpdate(Struct, frozen=True, kw_only=True):
    """An array's `tasks` by state, and the time until the last has ended, if that is in sight."""

    array_id: str
    tasks: dict[str, int]
    remaining_seconds: Quantiles | None


class Forecast(Struct, frozen=True, kw_only=True, gc=False):
    """An engine's forecast for one job.

    Wait and response time count from the job's submit time. An update allows for the time already spent, and
    its `remaining_` ranges count from `issued_at`. For a job that has yet to start, it gives the `cause`, or else says
    why the job is `blocked`, with no start in sight. An `array`'s waiting tasks have no updates of their own: its last
    task's speaks for all.
    """

    schema: Literal[1] = 1
    id: str
    cluster: str
    job_id: str
    attempt: Count = 1
    issued_at: Time
    kind: Literal["submit", "update"] = "submit"
    revision: int = 0
    retrospective: bool = False
    runtime_seconds: Quantiles
    wait_seconds: Quantiles | None = None
    response_seconds: Quantiles | None = None
    memory_bytes: Quantiles | None = None
    cpu_efficiency: Quantiles | None = None
    remaining_wait_seconds: Quantiles | None = None
    remaining_runtime_seconds: Quantiles | None = None
    cause: Cause | None = None
    blocked: str | None = None
    array: ArrayUpdate | None = None
    timeout_probability: float | None = None
    wait_class_probabilities: tuple[float, ...] | None = None
    confidence: Confidence
    members: dict[str, dict[str, Amount]] = {}


class Score(Struct, frozen=True, kw_only=True, gc=False):
    """One target's forecast beside its actual value.

    `log_error` is |ln((p50 + floor) / (actual + floor))|. `drift` marks the score at which drift was found.
    """

    actual: Amount
    forecast: Quantiles
    log_error: float
    members: dict[str, Amount] = {}
    baselines: dict[str, Amount] = {}
    drift: bool = False


class Outcome(Struct, frozen=True, kw_only=True, gc=False):
    """A finished job, with the scores of the forecast named by `id`."""

    schema: Literal[1] = 1
    id: str
    cluster: str
    retrospective: bool = False
    job: Job
    errors: dict[str, Score]
    wait_class_probabilities: tuple[float, ...] | None = None


class JobView(Struct, frozen=True, gc=False):
    """A job as an engine knows it, with its latest published forecast if it had one.

    While the job is open, `current` is that forecast brought up to the latest event's time.
    """

    job: Job
    forecast: Forecast | None
    current: Forecast | None = None


class Rejection(Struct, frozen=True, kw_only=True):
    """An event that was not applied. `origin` says where it lies in the log.

    `text` is how it begins, or is empty where its message may hold a job's script or deck.
    """

    schema: Literal[1] = 1
    origin: str
    reason: str
    text: str
