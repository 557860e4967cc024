"""An open job: what is known of it, and what was forecast for it."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from erelong_protocol.lru import LruDict
from erelong_protocol.records import Forecast, Job, Score
from predictors.engine.prediction import JobPrediction, Question
from predictors.features.scopes import Scopes, scopes_of
from predictors.state.codec import Number, from_bytes, to_bytes


class JobFacts(Struct, eq=False, omit_defaults=True, gc=False):
    """`request` is kept as first seen or last edited, since schedulers overwrite it later.

    `queued_at` is since when the job may start, and `changed_at` when it last entered the queue or was held. `issued`
    counts its forecasts, the last at `issued_at`. It `is_latest` if its id alone leads to it, and `superseded` once a
    later attempt has appeared.

    It is `older` while it is known only from older history. `run` counts the simulator's runs that the engine
    has seen, up to this job's. Its timer fires at `due`. `batch` names the jobs that it came with. Of the jobs that
    share a prediction, one `teaches` the models. The members are not shown the others, which are `unseen`.
    """

    key: str
    request: Job
    job: Job
    queued_at: Number | None = None
    started_at: Number | None = None
    issued: int = 0
    issued_at: Number = 0
    is_latest: bool = True
    superseded: bool = False
    changed_at: Number = 0
    edited_at: Number = 0
    edited_running: bool = False
    older: bool = False
    run: int = 1
    due: Number = 0
    batch: str = ""
    teaches: bool = True
    unseen: bool = False


class Forecasts(Struct, omit_defaults=True, gc=False):
    """`scored` is the forecast that a job is scored on, and `update` the latest of those after it.

    `questions` are those that its start will settle. `finishes` ask when its batch or chain ends, and pass to another
    job of the batch if this one ends first.
    """

    prediction: JobPrediction | None = None
    scored: Forecast | None = None
    update: Forecast | None = None
    scores: tuple[tuple[str, Score], ...] = ()
    questions: tuple[Question, ...] = ()
    finishes: tuple[Question, ...] = ()


class Packed(NamedTuple):
    """A job's `Forecasts` as bytes, a fifth of their size. Once they are read, the job is listed as `unpacked`."""

    data: bytes
    unpacked: LruDict[str, OpenJob]


class Borrowed(NamedTuple):
    """The prediction and the forecast of the like job under `key`, which stand in until a job needs its own."""

    key: str
    prediction: JobPrediction
    scored: Forecast

    def forecast_for(self, entry: OpenJob) -> Forecast:
        own_id = self.scored.id.replace(f"/{self.key}/", f"/{entry.key}/", 1)
        return replace(self.scored, id=own_id, job_id=entry.request.job_id)


class OpenJob(JobFacts, gc=True):
    stored: Forecasts | Packed | Borrowed = field(default_factory=Forecasts)
    known_scopes: Scopes | None = None

    @property
    def forecasts(self) -> Forecasts:
        """For reading and for changing."""
        stored = self.stored
        if not isinstance(stored, Forecasts):
            stored = self.stored = self.read()
        return stored

    @property
    def prediction(self) -> JobPrediction | None:
        return (self.forecasts if isinstance(self.stored, Packed) else self.stored).prediction

    @property
    def forecast(self) -> Forecast | None:
        """The latest."""
        forecasts = self.read()
        return forecasts.update or forecasts.scored

    def read(self) -> Forecasts:
        """`forecasts` for reading only, so that what is borrowed can stay so."""
        stored = self.stored
        if isinstance(stored, Borrowed):
            return Forecasts(stored.prediction, stored.forecast_for(self))
        if isinstance(stored, Packed):
            stored.unpacked[self.key] = self
            stored = self.stored = from_bytes(stored.data, Forecasts)
        return stored

    @property
    def scopes(self) -> Scopes:
        if self.known_scopes is None and not isinstance(self.stored, Packed):
            self.known_scopes = scopes_of(self.request)
        return self.known_scopes or scopes_of(self.request)

    @property
    def runtime(self) -> float | None:
        """For how long it ran, once it has run to an end of its own."""
        job = self.job
        if self.started_at is None or job.state in ("cancelled", "requeued"):
            return None
        if job.runtime_seconds is None and job.end_time is not None:
            return max(job.end_time - self.started_at, 0)
        return job.runtime_seconds

    def lend(self) -> Borrowed | None:
        """What a like job may share. There is nothing once this one has had an update."""
        if isinstance(self.stored, Borrowed):
            return self.stored
        own = self.forecasts
        return (
            Borrowed(self.key, own.prediction, own.scored) if own.prediction and own.scored and not own.update else None
        )

    def borrow(self, lent: Borrowed) -> None:
        """Take a like job's prediction and forecast, in place of any that this one had."""
        own, self.stored = self.forecasts, lent
        if own.scores or own.questions or own.finishes:
            self.stored = replace(own, prediction=lent.prediction, scored=lent.forecast_for(self), update=None)

    def copy(self, job_id: str, stored: Forecasts | Borrowed) -> OpenJob:
        """Another job that is just like this one."""
        request = replace(self.request, job_id=job_id)
        job = request if self.job is self.request else replace(self.job, job_id=job_id)
        return replace(self, key=request.key, request=request, job=job, stored=stored)

    def pack(self, unpacked: LruDict[str, OpenJob]) -> None:
        """A prediction that is shared is small for each job already, and a packed copy would not be."""
        if isinstance(stored := self.stored, Forecasts) and not (stored.prediction and stored.prediction.jobs > 1):
            self.stored, self.known_scopes = Packed(to_bytes(stored), unpacked), None
