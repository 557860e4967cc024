"""The engine: one cluster's events in, forecasts and scored outcomes out."""

from __future__ import annotations

import math
from collections import Counter, OrderedDict

import msgspec
from msgspec.structs import replace

from predictors.distribution import MEDIAN, P90
from predictors.features import DEFAULT_RUNTIME, place_of
from predictors.features.scopes import scopes_of
from predictors.forecaster import Forecaster
from predictors.issuing import forecast_of, held_for
from predictors.ledger import Entry, Ledger
from predictors.plain import Plain
from predictors.records import (
    JOB_KINDS,
    OPEN_STATES,
    Event,
    Forecast,
    Insights,
    Job,
    JobView,
    Outcome,
    RecordError,
    Status,
    checked,
)
from predictors.settings import Settings
from predictors.targets import EFFICIENCY, MEMORY, RESPONSE, RUNTIME, WAIT, Target

FORMAT = 1
MOST_SOURCES = 10_000
MOST_OPEN_JOBS = 250_000

DAY = 86400
LONGEST_OPEN = 120 * DAY
"""A job is given up on if it waits this long, or runs this long with no limit. With one, it gets a week's grace."""
UPDATE_GAP = 300
"""A job is not updated until it has waited, or run, for this many seconds."""

Output = list[Forecast | Outcome]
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

    def __init__(self, cluster: str, settings: Settings = _DEFAULTS) -> None:
        self.cluster = cluster
        self.settings = settings
        self._now: float = 0
        self._sequences: OrderedDict[str, int] = OrderedDict()
        self._counts: Counter[str] = Counter()
        self._ledger = Ledger()
        self._forecaster = Forecaster(settings)

    def apply(self, event: Event) -> Output:
        """Take in one event. A bad one raises `RecordError` and changes nothing."""
        event = checked(event)
        if event.cluster != self.cluster:
            raise RecordError(f"this engine is for cluster {self.cluster!r}, not {event.cluster!r}")
        if self._is_repeat(event):
            self._counts["duplicates"] += 1
            return []
        self._counts[event.kind] += 1
        self._now = max(self._now, event.time)
        output: Output = []
        # Only alarms of earlier seconds ring, since a job may yet start or end within this one.
        for entry in self._ledger.due_before(math.floor(self._now)):
            if entry.request.job_id != (event.job and event.job.job_id) or not self._settles(event, entry):
                output += self._revisit(entry, event.retrospective)
        if event.kind == "capacity":
            scopes = scopes_of(Job(job_id="capacity", cluster=self.cluster, partition=event.partition))
            for scope in ("partition",) if event.partition else ("cluster", "partition"):
                self._forecaster.features.queue.set_capacity(scopes[scope], event.cpus)
        elif event.job and event.kind in JOB_KINDS:
            output += self._follow(event, event.job)
        return output

    def forecast(self, job: Job) -> Forecast:
        """The forecast that a job would get if it were submitted now. It changes nothing."""
        request = replace(checked(job).request(), cluster=self.cluster, submit_time=self._now)
        entry = Entry(request.key, request, scopes_of(request), request)
        entry.queued_at = None if job.state == "held" else self._now
        queued = entry.queued_at is not None
        assessment = self._forecaster.assess(request, entry.scopes, float(self._now), queued=queued, keep=False)
        return forecast_of(entry, assessment, self._now, revision=0, retrospective=False)

    def lookup(self, job_id: str) -> JobView | None:
        """The latest attempt under an id, if it is open or closed lately, with its latest forecast."""
        found = self._ledger.latest(job_id)
        return JobView(found.job, found.forecast) if isinstance(found, Entry) else found

    def status(self) -> Status:
        counts, states = self._counts, self._ledger.states()
        targets = {target.name: accuracy.status() for target, accuracy in self._forecaster.accuracy.items()}
        return Status(
            cluster=self.cluster,
            now=self._now,
            events={kind: counts[kind] for kind in (*JOB_KINDS, "tick", "capacity", "load", "release")},
            duplicates=counts["duplicates"],
            forecasts=counts["forecasts"],
            outcomes=counts["outcomes"],
            expired=counts["expired"],
            open_jobs={state: states[state] for state in sorted(OPEN_STATES)},
            families=self._forecaster.features.families,
            member_failures=dict(self._forecaster.panel.failures),
            targets=targets,
        )

    def insights(self) -> Insights:
        return self._forecaster.insights()

    def snapshot(self) -> Plain:
        """The whole state, as plain JSON data that shares nothing with the engine."""
        return {
            "format": FORMAT,
            "cluster": self.cluster,
            "settings": msgspec.to_builtins(self.settings),
            "now": self._now,
            "sequences": dict(self._sequences),
            "counts": dict(self._counts),
            "ledger": self._ledger.snapshot(),
            "forecaster": self._forecaster.snapshot(),
        }

    @classmethod
    def restore(cls, data: Plain) -> Engine:
        """An engine that carries on exactly as the one that made `data` would have."""
        try:
            if data["format"] != FORMAT:
                raise ValueError(f"it has format {data['format']}, and this version reads format {FORMAT}")
            engine = cls(data["cluster"], msgspec.convert(data["settings"], Settings))
            engine._now, engine._sequences = data["now"], OrderedDict(data["sequences"])
            engine._counts = Counter(data["counts"])
            engine._ledger.restore(data["ledger"])
            engine._forecaster.restore(data["forecaster"])
        except (LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise RecordError(f"the engine's saved state can't be read: {cause}") from error
        return engine

    def _is_repeat(self, event: Event) -> bool:
        if event.source is None or event.sequence is None:
            return False
        if event.sequence <= self._sequences.get(event.source, -1):
            return True
        self._sequences[event.source] = event.sequence
        self._sequences.move_to_end(event.source)
        if len(self._sequences) > MOST_SOURCES:
            self._sequences.popitem(last=False)
        return False

    def _settles(self, event: Event, entry: Entry) -> bool:
        """Whether this very event ends a job, which makes an update of it pointless."""
        return event.kind == "ended" and event.job is not None and self._ledger.find(event.job) is entry

    def _follow(self, event: Event, job: Job) -> Output:
        """Move a job on to the state that an event reports. News that is old changes nothing."""
        if event.kind == "submitted" and job.submit_time is None:
            job = replace(job, submit_time=event.time)
        entry = self._ledger.find(job)
        if entry is None:
            if self._ledger.is_closed(job):
                return []
            entry = self._admit(job, event)
        elif event.kind == "submitted" or (entry.started_at is not None and event.kind != "ended"):
            return []
        if event.kind == "ended":
            return self._end(entry, job, event)
        if event.kind == "started":
            self._start(entry, event.time if job.start_time is None else job.start_time)
            entry.job = replace(entry.job, eligible_time=job.eligible_time or entry.job.eligible_time)
            output = [] if entry.forecast else self._assess(entry, event.retrospective)
        elif event.kind == "held" or (event.kind == "submitted" and job.state == "held"):
            output = self._hold(entry, job, event)
        else:
            output = self._enqueue(entry, job, event)
        self._set_alarm(entry)
        return output

    def _admit(self, job: Job, event: Event) -> Entry:
        request = job.request()
        entry = Entry(job.key, request, scopes_of(request), request)
        if event.kind != "ended":
            if len(self._ledger) >= MOST_OPEN_JOBS:
                self._expire(self._ledger.oldest())
            self._ledger.open(entry)
        if event.kind in ("started", "ended"):
            entry.queued_at = job.submit_time if job.eligible_time is None else job.eligible_time
        return entry

    def _enqueue(self, entry: Entry, job: Job, event: Event) -> Output:
        if entry.queued_at is not None:
            return []
        since = job.submit_time if event.kind == "submitted" else job.eligible_time
        entry.queued_at = min(event.time if since is None else since, self._now)
        eligible_time = job.eligible_time if event.kind == "submitted" else entry.queued_at
        entry.job = replace(entry.job, state="pending", eligible_time=eligible_time, reason=job.reason)
        return self._assess(entry, event.retrospective)

    def _hold(self, entry: Entry, job: Job, event: Event) -> Output:
        if entry.job.state == "held":
            return []
        self._leave_unstarted(entry, event.time)
        entry.queued_at = None
        entry.job = replace(entry.job, state="held", reason=job.reason)
        return self._assess(entry, event.retrospective)

    def _assess(self, entry: Entry, retrospective: bool) -> Output:
        """Give a job a forecast from the cluster's present state. It is the one that the job will be judged by."""
        forecaster, now = self._forecaster, float(self._now)
        queued = entry.queued_at is not None and entry.started_at is None
        if entry.assessment:
            forecaster.discard(entry.assessment)
        entry.assessment = forecaster.assess(entry.request, entry.scopes, now, queued=queued, keep=True)
        if entry.forecast is None:
            forecaster.features.submit(entry.request, entry.scopes, now)
        if entry.started_at is not None:
            forecaster.begin(entry.assessment, RUNTIME, entry.started_at)
        elif entry.queued_at is not None:
            forecaster.begin(entry.assessment, WAIT, entry.queued_at)
            forecaster.begin(entry.assessment, RESPONSE, entry.queued_at)
            self._place(entry, entry.queued_at)
        output = self._issue(entry, retrospective)
        entry.judged = entry.forecast
        return output

    def _issue(self, entry: Entry, retrospective: bool) -> Output:
        if entry.assessment is None:
            return []
        revision = entry.forecast.revision + 1 if entry.forecast else 0
        entry.forecast = forecast_of(entry, entry.assessment, self._now, revision, retrospective)
        self._counts["forecasts"] += 1
        return [entry.forecast]

    def _place(self, entry: Entry, since: float) -> None:
        assessment = entry.assessment
        expected = assessment.estimates[RUNTIME].distribution.at(MEDIAN) if assessment else DEFAULT_RUNTIME
        place = place_of(entry.request, entry.scopes, expected, float(since), running=entry.started_at is not None)
        self._forecaster.features.queue.enter(entry.key, place, float(self._now))

    def _start(self, entry: Entry, time: float) -> None:
        entry.started_at = time
        entry.job = replace(entry.job, state="running", start_time=time, reason=None)
        self._place(entry, time)
        if entry.assessment:
            self._forecaster.begin(entry.assessment, RUNTIME, time)
        if entry.queued_at is not None and time >= entry.queued_at:
            self._settle(entry, WAIT, time - entry.queued_at, held_for(entry))

    def _end(self, entry: Entry, job: Job, event: Event) -> Output:
        end = event.time if job.end_time is None else job.end_time
        if entry.started_at is None and job.start_time is not None:
            self._start(entry, job.start_time)
        entry.job = job
        runtime = job.runtime_seconds
        if entry.started_at is None:
            self._leave_unstarted(entry, end, cancelled=job.state == "cancelled")
        elif runtime is None and end >= entry.started_at:
            runtime = end - entry.started_at
        self._forecaster.features.queue.leave(entry.key, float(self._now))
        if runtime is not None:
            self._settle(entry, RUNTIME, runtime)
            if entry.queued_at is not None and end >= entry.queued_at:
                self._settle(entry, RESPONSE, end - entry.queued_at, held_for(entry))
            if job.cpu_seconds is not None and runtime >= 1 and (cpus := job.cpus or 0) >= 1:
                self._settle(entry, EFFICIENCY, round(job.cpu_seconds / (runtime * cpus), 3))
        if job.memory_used_bytes and job.state != "out_of_memory":
            self._settle(entry, MEMORY, job.memory_used_bytes)
        elif job.state == "out_of_memory" and entry.assessment:
            least = max(job.memory_used_bytes or 0, job.memory_requested_bytes or 0)
            self._forecaster.censor(entry.assessment, MEMORY, least)
        self._close(entry, ended=True)
        if entry.judged is None:
            return []
        self._counts["outcomes"] += 1
        return [
            Outcome(
                id=entry.judged.id,
                cluster=self.cluster,
                retrospective=event.retrospective,
                job=job,
                errors=entry.scores,
                wait_class_probabilities=entry.judged.wait_class_probabilities,
            )
        ]

    def _settle(self, entry: Entry, target: Target, actual: float, offset: float = 0) -> None:
        """Score the forecast for one target, if there was one, and learn the outcome."""
        forecaster, assessment, now = self._forecaster, entry.assessment, float(self._now)
        if assessment and target in assessment.estimates and (issued := getattr(entry.judged, target.name)):
            estimate = assessment.estimates[target]
            entry.scores[target.name] = forecaster.score(entry.request, estimate, issued, actual + offset, offset, now)
        failed = entry.job.state in ("failed", "cancelled", "out_of_memory")
        forecaster.learn(entry.request, entry.scopes, assessment, target, actual, now, failed=failed)

    def _leave_unstarted(self, entry: Entry, time: float, cancelled: bool = True) -> None:
        """A job that leaves the queue without starting would have waited at least as long as it did."""
        self._forecaster.features.queue.leave(entry.key, float(self._now))
        if cancelled and entry.assessment and entry.queued_at is not None:
            for target in (WAIT, RESPONSE):
                self._forecaster.censor(entry.assessment, target, time - entry.queued_at)

    def _close(self, entry: Entry, *, ended: bool) -> None:
        if entry.assessment:
            self._forecaster.discard(entry.assessment)
        self._ledger.close(entry, ended=ended)

    def _expire(self, entry: Entry) -> None:
        self._forecaster.features.queue.leave(entry.key, float(self._now))
        self._close(entry, ended=False)
        self._counts["expired"] += 1

    def _expiry(self, entry: Entry) -> float:
        limit = entry.request.time_limit_seconds
        if entry.started_at is not None:
            return entry.started_at + (2 * limit + 7 * DAY if limit else LONGEST_OPEN)
        return (entry.judged.issued_at if entry.judged else self._now) + LONGEST_OPEN

    def _set_alarm(self, entry: Entry) -> None:
        """A job is next looked at once it is under way, and then whenever it outlasts its latest p90."""
        due = self._expiry(entry)
        since, target = (entry.queued_at, WAIT) if entry.started_at is None else (entry.started_at, RUNTIME)
        if since is not None and entry.assessment and entry.forecast and target in entry.assessment.estimates:
            spent = entry.forecast.issued_at - since
            if target is RUNTIME and spent <= 0:
                due = min(due, since + UPDATE_GAP)
            else:
                p90 = entry.assessment.estimates[target].distribution.beyond(spent).at(P90)
                due = min(due, since + max(p90, 1.25 * spent + UPDATE_GAP))
        self._ledger.wake_at(entry, max(due, self._now))

    def _revisit(self, entry: Entry, retrospective: bool) -> Output:
        if self._now > self._expiry(entry):
            self._expire(entry)
            return []
        output = self._issue(entry, retrospective)
        self._set_alarm(entry)
        return output
