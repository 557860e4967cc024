"""The engine: one cluster's events in, forecasts and scored outcomes out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import get_args

from msgspec.structs import replace

from erelong_protocol.advice import Advice
from erelong_protocol.codec import validate
from erelong_protocol.explanation import Explanation
from erelong_protocol.members import MEMBERS
from erelong_protocol.messages import JobList, PlanQuestion, QueueFilter, QueueList, Step
from erelong_protocol.outlook import Outlook
from erelong_protocol.plans import Family, Plan, Progress
from erelong_protocol.records import (
    OPEN_STATES,
    Event,
    Forecast,
    Job,
    JobView,
    Kind,
    RecordError,
    Run,
    Site,
    Texts,
)
from erelong_protocol.settings import Settings
from erelong_protocol.status import Insights, Status
from erelong_protocol.texts import FindTexts
from erelong_protocol.trends import Trends
from erelong_protocol.usage import Usage
from predictors.engine.explain import explanation_of, outlook_of
from predictors.engine.forecaster import Forecaster
from predictors.engine.grouping import RecentProgress, queue_of
from predictors.engine.intake import Intake
from predictors.engine.issued import advice_for, wait_by_limits
from predictors.engine.lifecycle import Lifecycle
from predictors.engine.listing import views_of
from predictors.engine.open_job import OpenJob
from predictors.engine.planning import plan_of
from predictors.engine.publishing import Output
from predictors.engine.saved_jobs import SavedJobs
from predictors.engine.saved_state import FORMAT, EngineState, Examples, Models
from predictors.engine.steps import linked_to
from predictors.engine.usage import usage_of
from predictors.engine.what_if import Trial, trial_of
from predictors.features.probe import feature_columns
from predictors.state.arrays import Plain
from predictors.state.codec import dump, load
from predictors.state.fingerprint import collecting_changes
from predictors.state.format1 import from_format_1
from predictors.training.request import TrainingRequest
from predictors.transfer.model import TransferModel
from predictors.transfer.outlook import transferred
from predictors.transfer.runs import run_of

MIN_RISK = 0.001

_DEFAULTS = Settings()


class Engine:
    """Forecasts for one cluster. Backtests and services drive this same object, from one thread.

    It has no clock: "now" is the latest event's time, and the same events always give the same answers.

    >>> engine = Engine("demo")
    >>> job = Job(job_id="1", cluster="demo", user="ada", submit_time=1000, time_limit_seconds=600)
    >>> [forecast] = engine.apply(Event(cluster="demo", time=1000, kind="submitted", job=job))
    >>> forecast.id, forecast.confidence
    ('demo/1/1000/submit', 'cold')
    """

    def __init__(self, cluster: str, settings: Settings = _DEFAULTS, *, _state: EngineState | None = None) -> None:
        state = _state or EngineState.new(cluster)
        self.cluster, self.settings = cluster, settings
        self._facts = facts = state.facts
        self._store, self._clock, self._counts, self._trends = facts.jobs, facts.clock, facts.counts, facts.trends
        self._buffers = state.examples.buffers
        self._store.restore(state.examples.open_jobs)
        with collecting_changes(cluster) as changed:
            self._transfer = TransferModel(cluster, state.models.transfer)
            self._forecaster = Forecaster(settings, state)
        self._jobs = Lifecycle(facts, self._forecaster)
        self._intake = Intake(cluster, facts, self._forecaster, self._jobs, self._transfer)
        self.refits = self._forecaster.refits
        self.refitted = changed
        """The models that `restore` did not take over exactly: refitted, given more inputs, added or dropped."""

    @property
    def now(self) -> float:
        return self._clock.now

    @property
    def site(self) -> Site:
        return self._facts.site

    @site.setter
    def site(self, site: Site) -> None:
        self._facts.site = site

    @property
    def scheduler(self) -> str | None:
        return self._facts.scheduler

    @scheduler.setter
    def scheduler(self, scheduler: str | None) -> None:
        self._facts.scheduler = scheduler

    def apply(self, event: Event, weights: bytes | None = None) -> Output:
        """Take in one event, with any `weights` it releases. A bad one raises `RecordError` and changes nothing."""
        return self._intake.apply((validate(event),), weights)

    def apply_decoded(self, events: Sequence[Event], weights: bytes | None = None) -> Output:
        """`apply` for events that come from `decode`: one, or as many as go `together`."""
        return self._intake.apply(events, weights)

    def together(self, before: Event, events: Sequence[Event]) -> int:
        """How many of these events can be applied in one step, with the same result as one by one.

        `before` has just been applied, and each event `is_next_task` to the one before it.
        """
        return self._intake.together(before, events)

    def rewind(self, now: float) -> None:
        """Given the true time, set a clock that is ahead of it back, and drop the open jobs that are dated after it."""
        self._intake.rewind(now)

    def settle(self) -> None:
        """Note that a run of events is over, for a producer that sends no ticks. What is well older is then history."""
        self._clock.settle()

    def run_of(self, event: Event) -> Run | None:
        """The completed run that applying `event` next would report, for other clusters. It changes nothing."""
        if event.kind != "ended" or event.job is None or self._intake.is_repeat(event):
            return None
        entry = self._store.find(event.job)
        if entry is None and self._store.is_closed(event.job):
            return None
        return run_of(entry.job if entry else event.job, event.job, event.time, self._transfer.loads)

    def take_training_requests(self) -> list[TrainingRequest]:
        """The training requests since the last call, for an outside trainer. No saved state changes."""
        return [
            TrainingRequest(self.cluster, refit.model, refit.rounds, arrays)
            for refit in self.refits.values()
            if (arrays := refit.take_request())
        ]

    def forecast(self, job: Job, texts: Texts | None = None) -> Forecast:
        """The forecast that a job would get if it were submitted now. It changes nothing.

        What the job's request leaves out is taken from its family's latest, or else its user's. If the cluster can't
        run the job, it raises `CannotRunError`.
        """
        return self._what_if(job, texts).forecast

    def outlook(
        self,
        job: Job,
        risk: float = 0.1,
        deadline: float | None = None,
        texts: Texts | None = None,
        *,
        transfer: bool = True,
    ) -> Outlook:
        """That forecast at a chosen risk, with the probability of ending within `deadline` seconds.

        With `transfer`, it may draw on the job's run on another cluster.
        """
        _check_risk(risk)
        entry, prediction, forecast = self._what_if(job, texts)
        usual = outlook_of(entry.request, prediction, forecast, float(risk), deadline, self._counts["outcomes"])
        outlook = transferred(usual, entry, prediction, self._transfer, deadline) if transfer else usual
        return replace(outlook, unknown_partition=not self._forecaster.features.queue.knows(outlook.partition))

    def plan(self, steps: Sequence[Step], risk: float = 0.1, deadline: float | None = None) -> Plan:
        """When these steps would start and finish if they were submitted now. It changes nothing."""
        _check_risk(risk)
        steps = validate(PlanQuestion(steps=list(steps))).steps
        plan = plan_of(self.cluster, steps, risk, deadline, self._forecaster, self._clock.now)
        return replace(plan, cluster_outcomes=self._counts["outcomes"])

    def array(self, array_id: str, where: Callable[[Job], bool] | None = None) -> Progress | None:
        """The progress of an array that is open or ended lately, if `where` holds for it."""
        batches = self._facts.batches
        record = batches.arrays.get(array_id) or batches.ended_arrays.get(array_id)
        if record is None or (where and not where(record.like(array_id, self.cluster))):
            return None
        tasks = [task for task in batches.tasks_of(array_id) if where is None or where(task.job)]
        return self._jobs.work.of(self.cluster, tasks, self._clock.now, None if tasks else record.ended)

    def workflow(self, job_id: str, where: Callable[[Job], bool] | None = None) -> Progress | None:
        """The progress of an open job or array, with all its user's jobs that dependencies or a DAG link to it."""
        found = self._facts.batches.tasks_of(job_id) or self._jobs.remaining.entries_of(job_id)
        if not found or (where and not where(found[0].job)):
            return None
        own = self._matching(where, {"user": found[0].job.user})
        return self._jobs.work.of(self.cluster, linked_to(job_id, own, self._facts.features.workload), self._clock.now)

    def progress(self, where: Callable[[Job], bool] | None = None, **fields: str) -> Progress:
        """The progress of all the open jobs that `where` and `fields` pick, as in `user="ada"`."""
        return self._jobs.work.of(self.cluster, self._matching(where, fields), self._clock.now)

    def families(self, user: str | None) -> list[Family]:
        """A user's families that have finished jobs, the most recent first."""
        return self._facts.recent_jobs.families_of(user)

    def explain(self, job: Job | str, texts: Texts | None = None) -> Explanation | None:
        """Why a job not yet submitted, or the open job with this id, has its forecast. `None` for an unknown id."""
        entry = self._store.latest(job) if isinstance(job, str) else self._what_if(job, texts).entry
        if not (isinstance(entry, OpenJob) and entry.prediction):
            return None
        return explanation_of(entry, entry.prediction, self._forecaster, float(self._clock.now))

    def advice_for(self, job: Job) -> Advice | None:
        """What `erelong advise` would have told an open job, from the forecast that it got."""
        if (entry := self._store.find(job)) is None:
            return None
        latest = self._forecaster.recent_jobs.of(entry.scopes.family)
        return advice_for(entry, latest, self.outlook, self._counts["outcomes"])

    def wait_by_limits(self, job: Job) -> float | None:
        """The wait that backfill by users' limits gave an open job when it was forecast."""
        return wait_by_limits(entry) if (entry := self._store.find(job)) else None

    def lookup(self, job_id: str) -> JobView | None:
        """The latest attempt under an id, if it is open or closed lately, with its latest forecast."""
        found = self._store.latest(job_id)
        return next(views_of([found], self._jobs, self._facts)) if isinstance(found, OpenJob) else found

    def open_jobs(
        self, most: int = 100, offset: int = 0, where: Callable[[Job], bool] | None = None, **fields: str
    ) -> list[JobView]:
        """Open jobs, oldest first. `where` and `fields` pick among them, as in `user="ada"` or `state="running"`."""
        return self.job_list(most, offset, where, fields).jobs

    def job_list(self, most: int, offset: int, where: Callable[[Job], bool] | None, fields: dict[str, str]) -> JobList:
        """`open_jobs`, with the number of all that match."""
        entries = self._matching(where, fields)
        return JobList(list(views_of(entries[offset : offset + most], self._jobs, self._facts)), len(entries))

    def count_open_jobs(self, where: Callable[[Job], bool] | None = None, **fields: str) -> int:
        return len(self._matching(where, fields) if where or fields else self._store)

    def queue(
        self, wanted: QueueFilter, where: Callable[[Job], bool] | None = None, recent: RecentProgress | None = None
    ) -> QueueList:
        """Open jobs, with each array or workflow as one entry. One who asks often keeps `recent` between questions."""
        recent = RecentProgress() if recent is None else recent
        return queue_of(self._matching(where, {}), wanted, self._jobs, self._facts, recent)

    def usage(self) -> Usage:
        """What is in use and waiting, coming maintenance, and the load over the next day."""
        ended = (view.job for view in self._store.views.values())
        return usage_of(self.cluster, self._facts.features.workload, ended, float(self._clock.now))

    def status(self) -> Status:
        counts, states = self._counts, self._store.states
        return Status(
            cluster=self.cluster,
            now=self._clock.now,
            events={kind: counts[kind] for kind in get_args(Kind)},
            duplicates=counts["duplicates"],
            forecasts=counts["forecasts"],
            outcomes=counts["outcomes"],
            expired=counts["expired"],
            refused=counts["refused"],
            open_jobs={state: states[state] for state in sorted(OPEN_STATES)},
            families=self._forecaster.features.families,
            member_failures=dict(self._forecaster.ensemble.failures),
            targets={target.name: accuracy.status() for target, accuracy in self._forecaster.accuracy.items()},
            models={name: refit.status() for name, refit in self.refits.items()},
        )

    def trends(self) -> Trends:
        """Accuracy over time, drift, and the latest forecasts."""
        return self._trends.read(self.cluster, self._clock.now)

    def insights(self) -> Insights:
        return self._forecaster.insights()

    def snapshot(self) -> Plain:
        """The whole state, as plain JSON data that later events leave alone."""
        plain: Plain = dump(self.state())
        return plain

    def state(self) -> EngineState:
        """What `snapshot` copies. It is good only until the next event."""
        forecaster = self._forecaster
        stacks = {target.name: stack.state for target, stack in forecaster.stacks.items()}
        return EngineState(
            cluster=self.cluster,
            settings=dump(self.settings),
            facts=self._facts,
            examples=Examples(self._buffers, feature_columns(), SavedJobs.of(self._store)),
            models=Models(stacks, forecaster.ensemble.dump(), self._transfer.state),
        )

    @classmethod
    def restore(cls, data: Plain, settings: Settings | None = None) -> Engine:
        """An engine that carries on from a snapshot, under these `settings` or else the saved ones.

        If neither they nor the models have changed, it carries on exactly as the first would have, once it has had
        `recall`. Otherwise each model that no longer fits is refitted from the examples, which may take seconds.
        """
        try:
            if data["format"] == 1:
                data = from_format_1(data)
            if data["format"] != FORMAT:
                raise ValueError(f"it has format {data['format']}, and this version reads up to format {FORMAT}")
            state = load(data, EngineState)
            if settings is None:
                members = [name for name in state.settings["members"] if name in MEMBERS]
                settings = load(state.settings | {"members": members}, Settings)
            return cls(state.cluster, settings, _state=state)
        except (LookupError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise RecordError(f"the engine's saved state can't be read: {cause}") from error

    def renamed(self, cluster: str) -> Engine:
        """A copy with another cluster's name. Like a restored engine, it needs `recall`."""
        state = load(self.snapshot(), EngineState)
        state.models.transfer = state.models.transfer.renamed(self.cluster, cluster)
        engine = Engine(cluster, self.settings, _state=state)
        state.facts.jobs.rename_cluster(cluster)
        return engine

    def recall(self, find: FindTexts) -> None:
        """After `restore`, take back the latest scripts from a store. A snapshot has only their hashes."""
        self._forecaster.ensemble.recall(find)

    def _what_if(self, job: Job, texts: Texts | None) -> Trial:
        return trial_of(replace(validate(job), cluster=self.cluster), texts, self._forecaster, self._clock.now)

    def _matching(self, where: Callable[[Job], bool] | None, fields: Mapping[str, str | None]) -> list[OpenJob]:
        entries = list(self._store)
        for name, value in fields.items():
            entries = [entry for entry in entries if getattr(entry.job, name) == value]
        return [entry for entry in entries if where(entry.job)] if where else entries


def _check_risk(risk: float) -> None:
    if not MIN_RISK <= risk <= 1 - MIN_RISK:
        raise RecordError(f"the risk must be from {MIN_RISK} to {1 - MIN_RISK}, not {risk}")
