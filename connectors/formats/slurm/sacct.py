"""The output of Slurm's `sacct -P` or `-p`: a row for each job as it stood then, followed by its steps."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from connectors.formats.base import LONGEST_TEXT, Format, FormatError, Reject, excerpt
from connectors.formats.slurm import values as slurm
from connectors.formats.slurm.layout import Layout, delimiter_of, is_header
from connectors.lines import LONGEST_LINE
from connectors.options import ReadOptions
from connectors.story import Story
from connectors.times import find_zone
from predictors.records import OPEN_STATES, Job, State, Value, checked

T = TypeVar("T")

# Columns beyond the job record's own fields. Those in neither table are dropped: a submit line can hold secrets.
_KNOWN_AT_SUBMIT = {"group": "group", "workdir": "work_dir", "constraints": "constraints", "wckey": "wckey"}
_RESULTS = {"state": "slurm_state", "exitcode": "exit_code", "nodelist": "node_list", "alloctres": "allocated_tres"}
_HOLD_REASONS = {"JobHeldUser", "JobHeldAdmin", "Dependency", "DependencyNeverSatisfied", "BeginTime"}


def recognises(text: str, options: ReadOptions) -> bool:
    return is_header(text) or bool(options.fields and delimiter_of(text))


class _State(Struct):
    columns: list[str] = []
    delimiter: str = "|"
    row: str = ""
    """The latest row, which the next line may continue."""
    row_line: int = 0
    story: Story | None = None
    """The latest job, whose steps may follow."""
    parent: str = ""
    """The id that those steps will have. It outlasts `story`, so that late steps are not taken for errors."""


class SacctParser:
    def __init__(self, options: ReadOptions, reject: Reject, saved: Any) -> None:
        self._options, self._reject, self._zone = options, reject, find_zone(options.timezone)
        self._state = msgspec.convert(saved or {}, _State)
        self._layout = Layout(self._state.columns, self._state.delimiter) if self._state.columns else None
        self._ready: list[Story] = []

    def feed(self, text: str, line: int) -> Sequence[Story]:
        state = self._state
        if not text.strip("| \t\x1f"):
            if text.strip() and state.row and self._layout and not self._layout.is_whole(state.row):
                state.row += f"\n{text}"  # the empty last columns of a row with a newline in it
        elif is_header(text):
            self._end_row()
            self._end_job()
            delimiter = delimiter_of(text) or "|"
            self._use(text.split(delimiter), delimiter)
        elif text.startswith("sacct: "):
            self._reject(line, f"a message from sacct, not a row: {excerpt(text)}")
        elif (layout := self._layout or self._layout_from_options(text)) is None:
            self._reject(line, "no usable header comes before this line; if the file has none, give --fields")
        elif layout.begins_row(text):
            self._end_row()
            state.row, state.row_line = text, line
        elif state.row and len(state.row) < LONGEST_LINE and (layout.ends_in_text or not layout.is_whole(state.row)):
            state.row += f"\n{text}"
        else:
            self._reject(line, f"not a row of {len(layout.names)} fields: {excerpt(text)}")
        return self._take()

    def flush(self, *, final: bool) -> Sequence[Story]:
        if final or (self._layout and self._layout.is_whole(self._state.row)):
            self._end_row()
        self._end_job()
        return self._take()

    def snapshot(self) -> Any:
        return msgspec.to_builtins(self._state)

    def _use(self, columns: list[str], delimiter: str) -> None:
        self._layout, self._state.columns = None, []  # so that rows under a bad header are not read by the last
        self._layout = Layout(columns, delimiter)
        self._state.columns, self._state.delimiter = columns, delimiter

    def _layout_from_options(self, row: str) -> Layout | None:
        if self._options.fields and (delimiter := delimiter_of(row)):
            columns = self._options.fields.split(",")
            closed = row.endswith(delimiter) and row.count(delimiter) == len(columns)
            try:
                self._use([*columns, ""] if closed else columns, delimiter)
            except FormatError as error:
                raise FormatError(f"--fields has {error}") from None
        return self._layout

    def _take(self) -> list[Story]:
        ready, self._ready = self._ready, []
        return ready

    def _end_row(self) -> None:
        state = self._state
        text, state.row = state.row, ""
        if not text or self._layout is None:
            return
        try:
            row = _Row(self._layout.split(text), self._zone)
            if row.is_step:
                self._add_step(row)
            else:
                self._end_job()
                state.parent = row.job_id
                state.story = row.story(self._options.cluster, state.row_line)
        except ValueError as error:
            self._reject(state.row_line, str(error))

    def _add_step(self, step: _Row) -> None:
        state = self._state
        if step.job_id != state.parent:
            raise ValueError(f"a step of job {excerpt(step.job_id)} that does not follow that job's row")
        if state.story and state.story.job.runtime_seconds is not None:
            used = step.memory_used()
            if used and used > (state.story.job.memory_used_bytes or 0):
                state.story = replace(state.story, job=replace(state.story.job, memory_used_bytes=used))

    def _end_job(self) -> None:
        story, self._state.story = self._state.story, None
        if story is None:
            return
        base, _, tasks = self._state.parent.partition("_")
        if tasks.startswith("["):
            jobs = (replace(story.job, job_id=f"{base}_{task}") for task in slurm.array_tasks(tasks))
            self._ready += (replace(story, job=job) for job in jobs)
        else:
            self._ready.append(story)


class _Row:
    """The meaning of one row. Anything unreadable is a `ValueError` that names its column."""

    def __init__(self, values: dict[str, str], zone: ZoneInfo | None) -> None:
        self._values, self._zone = values, zone
        text = values.get("jobid", values.get("jobidraw", ""))
        if not (match := slurm.JOB_ID.fullmatch(text)):
            raise ValueError(f"{excerpt(text)} is not a job id")
        self.job_id: str = match["job"]
        self.is_step = match["step"] is not None
        self._array_id: str | None = match["task"] and match["base"]
        self._is_range = "[" in self.job_id

    def story(self, cluster: str, line: int) -> Story:
        if self._is_range:
            self._read("jobid", lambda text: slurm.array_tasks(text.partition("_")[2]))
        word = self._read("state", slurm.state_word)
        job = self._with_times(self._request(cluster), slurm.STATES[word])
        if job.runtime_seconds is not None:
            # Without step rows (-X), sacct prints a TotalCPU of zero.
            cpu_seconds = self._read("totalcpu", slurm.duration) or None
            job = replace(job, cpu_seconds=cpu_seconds, memory_used_bytes=self.memory_used())

        if "eligible" in self._values:
            held = job.eligible_time != job.submit_time
            if job.state == "pending" and job.eligible_time is None:
                job = replace(job, state="held")
        else:
            # Only a second best: Reason keeps its value after the hold is over.
            held = job.state == "held" or (job.state == "pending" and job.reason in _HOLD_REASONS)
            job = replace(job, state="held") if held else job
        interrupted = word in slurm.INTERRUPTIONS and job.state not in OPEN_STATES
        return Story(checked(job), line, held=held, interrupted=interrupted, origin=self._text("cluster"))

    def memory_used(self) -> int | None:
        """The peak of all of a step's tasks together. MaxRSS and AveRSS are for one task."""
        used = self._read("tresusageintot", lambda text: slurm.amount(slurm.resources(text).get("mem", "")))
        if not used:
            tasks = self._read("ntasks", slurm.amount) or 1
            average = self._read("averss", slurm.amount) if tasks > 1 else None
            used = tasks * (average or self._read("maxrss", slurm.amount) or 0)
        if used > 10**18:
            raise ValueError("the memory used is impossibly large")
        return used or None

    def _request(self, cluster: str) -> Job:
        read, text = self._read, self._text
        tres = read("reqtres", slurm.resources)

        def requested(name: str, unit: str = "") -> int | None:
            return read("reqtres", lambda _: slurm.amount(tres.get(name, ""), unit))

        cpus = read("reqcpus", slurm.amount) or requested("cpu")
        cpus = cpus or read("ncpus", slurm.amount) or read("alloccpus", slurm.amount)
        nodes = read("reqnodes", slurm.node_count) or requested("node") or read("nnodes", slurm.node_count)
        # Before Slurm 21.08, ReqMem ends in c (for each CPU) or n (for each node).
        shares = {"c": cpus or 0, "n": nodes or 1}.get(self._values.get("reqmem", "")[-1:].lower(), 1)
        memory = shares * (read("reqmem", lambda size: slurm.amount(size, "M")) or 0) or requested("mem", "M")
        limit = read("timelimit", slurm.duration) or 60 * (read("timelimitraw", slurm.amount) or 0)
        reason = text("reason")
        return Job(
            job_id=self.job_id.partition("_")[0] if self._is_range else self.job_id,
            cluster=cluster,
            user=text("user") or text("uid"),
            name=text("jobname"),
            partition=text("partition"),
            account=text("account"),
            qos=text("qos"),
            array_id=self._array_id,
            attempt=(read("restarts", slurm.amount) or 0) + 1,
            time_limit_seconds=limit or None,
            cpus=cpus or None,
            nodes=nodes or None,
            gpus=read("reqtres", lambda _: slurm.gpus(tres)) if tres else None,
            memory_requested_bytes=memory or None,
            priority=read("priority", slurm.amount),
            reason=None if reason == "None" else reason,
            attributes=self._texts(_KNOWN_AT_SUBMIT),
            results=self._texts(_RESULTS),
        )

    def _with_times(self, job: Job, state: State) -> Job:
        submit = self._time("submit", 0)
        if submit is None:
            raise ValueError("the job has no Submit time")
        elapsed: float | None = self._read("elapsedraw", slurm.amount)
        if elapsed is None:
            elapsed = self._read("elapsed", slurm.duration)
        eligible, start = self._time("eligible", submit), self._time("start", submit)
        end = self._time("end", (start or submit) + (elapsed or 0))

        if state == "requeued" and end is None:
            state = "pending"  # the row of the next attempt, just after the requeue
        if state in OPEN_STATES:
            start, end = start if state == "running" else None, None
            if state == "running" and start is None:
                raise ValueError("the job is running, but has no Start time")
        elif end is None:
            raise ValueError("the job is over, but has no End time")
        elif start == end and self._never_ran(state):
            start = None
        if start is not None and start < submit:
            raise ValueError("Start is before Submit")
        if end is not None and end < (start or submit):
            raise ValueError(f"End is before {'Start' if start else 'Submit'}")

        if eligible is not None:
            eligible = max(eligible, submit)
            if start is not None:
                eligible = min(eligible, start)
            elif end is not None and eligible > end:
                eligible = None  # cancelled before its --begin
        runtime = None
        if start is not None and end is not None:
            runtime = (
                max(end - start - (self._read("suspended", slurm.duration) or 0), 0) if elapsed is None else elapsed
            )
        return replace(
            job,
            state=state,
            submit_time=submit,
            eligible_time=eligible,
            start_time=start,
            end_time=end,
            runtime_seconds=runtime,
        )

    def _never_ran(self, state: State) -> bool:
        """Older versions give a job that was refused, or cancelled in the queue, a Start equal to its End."""
        if "nodelist" in self._values:
            return self._values["nodelist"] in ("None assigned", "(null)", "")
        if "alloctres" in self._values:
            return not self._values["alloctres"]
        return state == "cancelled"

    def _read(self, column: str, parse: Callable[[str], T]) -> T:
        text = self._values.get(column, "")
        try:
            return parse(text)
        except ValueError as error:
            raise ValueError(f"column {column}: {excerpt(text)} {error}") from None

    def _time(self, column: str, not_before: float) -> int | None:
        return self._read(column, lambda text: slurm.time(text, self._zone, not_before))

    def _text(self, column: str) -> str | None:
        return sys.intern(self._values.get(column, "")[:LONGEST_TEXT]) or None

    def _texts(self, names: dict[str, str]) -> dict[str, Value]:
        return {name: text for column, name in names.items() if (text := self._text(column))}


FORMAT = Format("Slurm's sacct -P or -p", recognises, SacctParser)
