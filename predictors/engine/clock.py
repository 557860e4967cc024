"""An engine's time. It comes from the events, and no single record can move it for good."""

from __future__ import annotations

from msgspec import Struct

from erelong_protocol.records import Event
from predictors.state.codec import Number

MAX_STEP = 60
"""A job's event that lies further ahead than this moves the clock only until another job or a tick disagrees."""
MAX_UNCONFIRMED_FADING = 7 * 86400
HISTORY_MARGIN = 3600
"""Sources lag behind each other. What is older than their latest events by more than this is older history."""
MAX_DISORDER = 7 * 86400
"""The rows of one export come in any order, but no more than this apart."""

_NO_JOB = ("", None)


class Clock(Struct):
    """`now` is the time of the latest event, and `confirmed` one that a second job, or a tick, has reached too.

    While they differ, `set_by` is the id and array of the job that set `now`. `latest_job` is the confirmed time of the
    latest job's event, and `settled` what that was before the present run of events began. `latest_submit` and
    `settled_submit` are the same for when jobs were submitted.

    `for_models` is the time for statistics that fade. A wrong date must not wipe them, which a rewind could not undo.
    """

    now: Number = 0
    confirmed: Number = 0
    set_by: tuple[str, str | None] | None = None
    latest_job: Number = 0
    settled: Number = 0
    latest_submit: Number = 0
    settled_submit: Number = 0
    for_models: float = 0.0

    def __post_init__(self) -> None:
        self._moved()

    def is_history(self, event: Event) -> bool:
        """Whether an event comes after others that are clearly newer.

        A daily export lists the ends of yesterday's long jobs before today's short jobs, which are no older.
        """
        if event.time < self.latest_job - MAX_DISORDER:
            return True
        submitted = event.job.submit_time or 0 if event.job else 0
        return event.time < self.settled - HISTORY_MARGIN and not 0 < self.settled_submit <= submitted

    def settle(self) -> None:
        """Note that a run of events is over: there is a tick, or a new source."""
        self.settled, self.settled_submit = self.latest_job, self.latest_submit

    def move(self, event: Event) -> None:
        """Follow a tick, or an event with something new about a job."""
        time, job = event.time, event.job
        is_sure = self.confirmed == self.now and not self.set_by
        if is_sure and job and time <= self.latest_job and (job.submit_time or 0) <= self.latest_submit:
            return  # as for all but the first of an array's tasks
        if self.set_by == _NO_JOB:
            self.now = self.confirmed
        if self.now > self.confirmed and not self._is_from_same_job(event):
            if time >= self.now - MAX_STEP:
                self._confirm()
            else:
                self.now = self.confirmed = max(self.confirmed, time)
        self.now, self.set_by = max(self.now, time), None
        if self.now - self.confirmed <= MAX_STEP:
            self.confirmed = self.now
        elif job:
            self.set_by = job.job_id, job.array_id
        if job and time <= self.confirmed:
            self.latest_job = max(self.latest_job, time)
        if job:
            self.latest_submit = max(self.latest_submit, min(job.submit_time or 0, self.confirmed))
        self._moved()

    def move_until_next(self, time: float) -> None:
        """Follow a capacity. A connector dates it by the next job, so it does not confirm the time."""
        if time > self.now:
            if self.set_by != _NO_JOB:
                self._confirm()
            self.now, self.set_by = time, _NO_JOB
            self._moved()

    def set_back(self, time: float) -> None:
        self.now = self.confirmed = time
        self.set_by, self.latest_job, self.settled = None, min(self.latest_job, time), min(self.settled, time)
        self.latest_submit, self.settled_submit = min(self.latest_submit, time), min(self.settled_submit, time)
        self._moved()

    def restart(self, time: float) -> None:
        """Forget all earlier times."""
        self.set_back(0)
        self.now = self.confirmed = time
        self._moved()

    def _moved(self) -> None:
        latest = self.confirmed + MAX_UNCONFIRMED_FADING
        self.for_models = float(latest if self.now > latest and self.latest_job else self.now)

    def _confirm(self) -> None:
        self.confirmed = self.now
        self.latest_job = self.now if self.set_by else self.latest_job

    def _is_from_same_job(self, event: Event) -> bool:
        """One row covers a job's whole life, or all the tasks of an array that have not started."""
        job = event.job
        if job is None or self.set_by is None:
            return False
        job_id, array_id = self.set_by
        return job.job_id == job_id or (array_id is not None and job.array_id == array_id and job.start_time is None)
