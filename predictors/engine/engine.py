"""The engine: one cluster's events in, forecasts and scored outcomes out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import get_args

from msgspec.structs import replace

from erelong_protocol.advice import Advice
from erelong_protocol.codec import validate
from erelong_protocol.explanation import Explanation
from erelong_protocol.lru import LruDict
from erelong_protocol.members import MEMBERS
from erelong_protocol.messages import PlanQuestion, QueueFilter, QueueList, Step
from erelong_protocol.outlook import Outlook
from erelong_protocol.plans import Family, Plan, Progress
from erelong_protocol.records import (
    JOB_KINDS,
    MAX_SECONDS_AHEAD,
    OPEN_STATES,
    Event,
    Forecast,
    Job,
    JobView,
    Kind,
    RecordError,
    Release,
    Run,
    Site,
    Texts,
)
from erelong_protocol.scheduler_id import check_scheduler
from erelong_protocol.settings import Settings
from erelong_protocol.status import Insights, Status
from erelong_protocol.texts import FindTexts
from erelong_protocol.trends import Trends
from erelong_protocol.usage import Usage
from predictors.engine.clock import MAX_STEP
from predictors.engine.explain import explanation_of, outlook_of
from predictors.engine.forecaster import Forecaster
from predictors.engine.grouping import RecentProgress, queue_of
from predictors.engine.issued import advice_for, wait_by_limits
from predictors.engine.lifecycle import Lifecycle, Output
from predictors.engine.listing import views_of
from predictors.engine.open_job import OpenJob
from predictors.engine.planning import plan_of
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
from predictors.training.request import TrainingRequest, from_hashed_bytes
from predictors.transfer.model import TransferModel
from predictors.transfer.outlook import transferred
from predictors.transfer.runs import run_of

MAX_SOURCES = 10_000
MAX_TIMELINES = 1000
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
        return self.apply_decoded(validate(event), weights)

    def apply_decoded(self, event: Event, weights: bytes | None = None) -> Output:
        """`apply` for an event that comes from `decode`, and so is within the bounds of its schema."""
        if self._facts.sharing.event and not self._is_repeat(event) and (output := self._jobs.follow_repeat(event)):
            self._count(event)
            return output
        if event.cluster != self.cluster:
            raise RecordError(f"this engine is for cluster {self.cluster!r}, not {event.cluster!r}")
        self._identify(event)
        if self._is_repeat(event) or (event.retrospective and event.timeline in self._facts.timelines[:-1]):
            self._counts["duplicates"] += 1
            return []
        if event.kind not in ("load", "copied", "release"):
            self._facts.sharing.event = None
        if event.kind == "site" and event.site:
            self._facts.site = event.site
            self._count(event)
            return []
        if event.kind == "release" and event.release:
            # Its time is the trainer's, which says nothing of the cluster's.
            self._apply_release(event.release, weights)
            self._count(event)
            return []
        if event.kind in ("load", "copied"):
            # Nor do a node's clock and another cluster's, and they must not hide that the scheduler has gone silent.
            self._transfer.take(event)
            self._count(event)
            return []
        if event.kind in ("resources", "queue"):
            self._count(event)
            return self._jobs.take_facts(event)
        if event.timeline and [event.timeline] != self._facts.timelines[-1:]:
            self._begin_timeline(event.timeline, event.time)
        if self._begins_run(event):
            self._clock.settle()
        job = _job_of(event)
        if job and not self._jobs.is_new(event, job):
            self._count(event, "duplicates")
            return []
        self._count(event)
        if event.kind == "capacity":
            self._clock.move_until_next(event.time)
            output = self._jobs.take_facts(event)
        elif job:
            output = self._follow(event, job)
        else:
            output = self._advance(event) + self._jobs.take_facts(event) + self._jobs.review(event.retrospective)
        self._trends.observe(event, output, self._clock.now)
        # Only after news of a job: while a feed is cut, every open job would seem to outlast its forecast.
        for finding in self._trends.scan(float(self._clock.latest_job)) if job else ():
            self._forecaster.on_finding(finding)
        self._store.pack()
        return output

    def rewind(self, now: float) -> None:
        """Given the true time, set a clock that is ahead of it back, and drop the open jobs that are dated after it."""
        latest = now + MAX_SECONDS_AHEAD
        if self._clock.now <= latest:
            return
        self._facts.sharing.event = None
        self._jobs.expire([entry for entry in self._store if entry.job.latest_time > latest])
        # Not to `now` itself, or all that has happened since the last true event would pass for older history.
        times = [job.latest_time for job in self._store.recent()]
        self._clock.set_back(max((time for time in times if time <= now), default=now))
        self._rewind()

    def settle(self) -> None:
        """Note that a run of events is over, for a producer that sends no ticks. What is well older is then history."""
        self._clock.settle()

    def run_of(self, event: Event) -> Run | None:
        """The completed run that applying `event` next would report, for other clusters. It changes nothing."""
        if event.kind != "ended" or event.job is None or self._is_repeat(event):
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
        return list(views_of(self._matching(where, fields)[offset : offset + most], self._jobs, self._facts))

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
        counts, states = self._counts, self._store.states()
        return Status(
            cluster=self.cluster,
            now=self._clock.now,
            events={kind: counts[kind] for kind in get_args(Kind)},
            duplicates=counts["duplicates"],
            forecasts=counts["forecasts"],
            outcomes=counts["outcomes"],
            expired=counts["expired"],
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
        state.facts.sharing.event = None
        return engine

    def recall(self, find: FindTexts) -> None:
        """After `restore`, take back the latest scripts from a store. A snapshot has only their hashes."""
        self._forecaster.ensemble.recall(find)

    def _identify(self, event: Event) -> None:
        self._facts.scheduler = check_scheduler(self.cluster, self.scheduler, event.scheduler, event.replaces)
        if event.private and not self.site.private:
            self._facts.site = Site(private=True)

    def _begins_run(self, event: Event) -> bool:
        """Without a source, history and submits are taken to come in order of time."""
        if event.source is not None and event.sequence is not None:
            return event.kind == "tick" or event.source not in self._facts.sequences
        return event.retrospective or event.kind in ("tick", "submitted")

    def _begin_timeline(self, timeline: str, time: float) -> None:
        """A simulator's next run. What was learned stays, while its time and its job ids begin again."""
        self._facts.timelines = [
            *(known for known in self._facts.timelines[1 - MAX_TIMELINES :] if known != timeline),
            timeline,
        ]
        if self._store.recent():
            self._jobs.expire(list(self._store))
            self._facts.run += 1
            self._jobs.learner.even_out(self._store.recent())
            self._store.forget_closed()
            self._facts.batches.ended_arrays.clear()
            self._clock.set_back(0)
            self._clock.now = self._clock.confirmed = time
            self._rewind()

    def _advance(self, event: Event) -> Output:
        before = self._clock.now
        self._clock.move(event)
        for asker in (self._jobs.remaining, self._jobs.work):
            asker.pass_time(float(before), self._clock.for_models)
        if self._clock.now < before - MAX_STEP:
            self._rewind()
        output = self._jobs.fire_timers(event)
        return output if event.retrospective else output + self._jobs.review_array()

    def _rewind(self) -> None:
        for part in (self._forecaster, self._trends):
            part.rewind(self._clock.now)
        self._jobs.rewind()

    def _follow(self, event: Event, job: Job) -> Output:
        output = [] if self._clock.is_history(event) else self._advance(event)
        if not (event.script or event.deck) or self._store.find(job):  # texts count when a job is first seen
            return output + self._jobs.follow(event, job)
        with self._forecaster.features.texts.read(job, Texts(event.script, event.deck), strict=False) as job:
            return output + self._jobs.follow(event, job)

    def _what_if(self, job: Job, texts: Texts | None) -> Trial:
        return trial_of(replace(validate(job), cluster=self.cluster), texts, self._forecaster, self._clock.now)

    def _matching(self, where: Callable[[Job], bool] | None, fields: Mapping[str, str | None]) -> list[OpenJob]:
        entries = [entry for entry in self._store if where(entry.job)] if where else list(self._store)
        for name, value in fields.items():
            entries = [entry for entry in entries if getattr(entry.job, name) == value]
        return entries

    def _apply_release(self, release: Release, weights: bytes | None) -> None:
        refit = self.refits.get(release.model)
        if refit is None:
            raise RecordError(f"this engine has no model named {release.model!r}")
        try:
            arrays = None if release.sha256 is None else from_hashed_bytes(weights, release.sha256)
            refit.apply_release(release.cut, arrays, float(self._clock.now))
        except ValueError as error:
            raise RecordError(f"the release for {release.model} can't be used: {error}") from None

    def _is_repeat(self, event: Event) -> bool:
        if event.source is None or event.sequence is None:
            return False
        return event.sequence <= self._sources(event).get(event.source, -1)

    def _count(self, event: Event, counter: str | None = None) -> None:
        self._counts[counter or event.kind] += 1
        if event.source is not None and event.sequence is not None:
            self._sources(event).put(event.source, event.sequence, MAX_SOURCES)

    def _sources(self, event: Event) -> LruDict[str, int]:
        """Monitors have a table of their own, so that thousands of nodes can't push a scheduler's feed out."""
        return self._facts.monitors if event.kind == "load" else self._facts.sequences


def _check_risk(risk: float) -> None:
    if not MIN_RISK <= risk <= 1 - MIN_RISK:
        raise RecordError(f"the risk must be from {MIN_RISK} to {1 - MIN_RISK}, not {risk}")


def _job_of(event: Event) -> Job | None:
    if event.kind == "submitted" and event.job and event.job.submit_time is None:
        return replace(event.job, submit_time=event.time)
    return event.job if event.kind in JOB_KINDS else None
