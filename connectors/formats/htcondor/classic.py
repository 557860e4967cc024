"""HTCondor's classic event log, global or a user's: a numbered heading, some lines of detail, then `...`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from connectors.formats.base import LONGEST_TEXT, Format, Reject, excerpt
from connectors.formats.htcondor.events import Code, Note, Stamp, join
from connectors.formats.htcondor.jobs import HtcondorTracker
from connectors.lines import LONGEST_LINE
from connectors.options import ReadOptions
from connectors.times import YEARS

_KEPT_BACK = 8
"""How many events may come between one and its 028, since several daemons write to the global log."""

_HEADING = re.compile(r"\s*(\d{3}) \((-?\d{1,10})\.(-?\d{1,10})\.-?\d{1,10}\) +(.*)", re.A)
_STAMP = re.compile(
    r"(?:(\d{4})-(\d\d)-(\d\d)|(\d\d)/(\d\d))[ T](\d\d):(\d\d):(\d\d)(?:\.\d+)?(Z|[+-]\d\d:?\d\d)?(?: |$)", re.A
)
_CODES = {int(code): code for code in Code}
_NUMBER = re.compile(r"-?\d{1,18}(\.\d{1,18})?", re.A)
_DETAILS = {
    name: re.compile(pattern, re.A | re.M)
    for name, pattern in {
        "returnvalue": r"^\(1\) Normal termination \(return value (-?\d+)\)",
        "terminatedbysignal": r"^\(0\) Abnormal termination \(signal (\d+)\)",
        "holdreasoncode": r"^Code (\d+) Subcode",
        "dagnodename": r"^DAG Node: (.+)",
        "runmemory": r"^(\d+) +- +MemoryUsage of job",
    }.items()
}
_CPU = re.compile(r"^Usr (\d{1,6}) (\d\d):(\d\d):(\d\d), Sys (\d{1,6}) (\d\d):(\d\d):(\d\d) +- +Run Remote", re.M)
_RESOURCE = re.compile(r"^(Cpus|GPUs|Memory)(?: \(\w+\))? *:(.*)", re.M | re.I)


def recognises(text: str, options: ReadOptions) -> bool:
    return bool(_HEADING.match(text))


class _State(Struct):
    lines: list[str] = []
    """The event being read."""
    size: int = 0
    first_line: int = 0
    skipping: bool = False
    """Whether the lines until the next heading belong to something already rejected."""
    notes: list[Note] = []
    """Whole events, to which a later one may yet be joined."""


class HtcondorParser:
    def __init__(self, options: ReadOptions, reject: Reject, saved: Any) -> None:
        self._reject = reject
        self._state = msgspec.convert(saved or {}, _State)

    def feed(self, text: str, line: int) -> Sequence[Note]:
        state, stripped = self._state, text.strip()
        if stripped == "...":
            state.skipping = False
            return self._end_event()
        if _HEADING.match(text):
            self._drop("the event is cut short: no `...` closes it")
            state.lines, state.size, state.first_line, state.skipping = [stripped], 0, line, False
        elif stripped and state.lines:
            state.lines.append(stripped)
            state.size += len(text)
            if state.size > LONGEST_LINE:
                self._drop("the event is over 1 MiB long")
        elif stripped and not state.skipping:
            state.skipping = True
            self._reject(line, f"not the heading of an event: {excerpt(text)}")
        return ()

    def flush(self, *, final: bool) -> Sequence[Note]:
        if final:
            self._drop("the event is cut short: no `...` closes it")
        notes, self._state.notes = self._state.notes, []
        return notes

    def snapshot(self) -> Any:
        return msgspec.to_builtins(self._state)

    def _drop(self, reason: str) -> None:
        if self._state.lines:
            self._reject(self._state.first_line, reason)
            self._state.lines, self._state.skipping = [], True

    def _end_event(self) -> list[Note]:
        state = self._state
        lines, state.lines = state.lines, []
        try:
            note = _note(lines, state.first_line) if lines else None
        except ValueError as error:
            self._reject(state.first_line, str(error))
            return []
        if note is None:
            return []
        same_job = (kept for kept in reversed(state.notes) if kept.job_id == note.job_id and kept.code != Code.JOB_AD)
        if not ((earlier := next(same_job, None)) and join(earlier, note)):
            state.notes.append(note)
        ready = []
        while state.notes and (len(state.notes) > _KEPT_BACK or _is_settled(state.notes[0])):
            ready.append(state.notes.pop(0))
        return ready


def _is_settled(note: Note) -> bool:
    return note.code in (Code.HEADER, Code.JOB_AD) or (note.joined and note.code != Code.EVICT)


def _note(lines: list[str], line: int) -> Note | None:
    """The event in these lines, or `None` if it says nothing of a job's progress."""
    if not (heading := _HEADING.match(lines[0])):
        raise ValueError(f"not the heading of an event: {excerpt(lines[0])}")
    code, cluster, process, rest = _CODES.get(int(heading[1])), int(heading[2]), int(heading[3]), heading[4]
    stamp, time = _stamp(rest)
    job_id = f"{cluster}.{process}"
    if code == Code.HEADER and "Global JobLog:" in rest:
        ad = {name: int(value) for name, value in re.findall(r"\b(ctime|sequence)=(\d{1,11})\b", rest)}
        return Note(line=line, code=code, job_id="", stamp=stamp, time=time, ad=dict(ad))
    if code is None or code == Code.HEADER or cluster < 0 or process < 0:  # process -1 is a whole cluster
        return None
    details = _job_ad(lines[1:]) if code == Code.JOB_AD else _details(code, lines[1:])
    return Note(line=line, code=code, job_id=job_id, stamp=stamp, time=time, ad=details)


def _stamp(text: str) -> tuple[Stamp, int]:
    problem = ValueError(f"{excerpt(text)} does not begin with a time such as 2024-03-05 09:00:00 or 03/05 09:00:00")
    if not (match := _STAMP.match(text)):
        raise problem
    year = int(match[1]) if match[1] else None
    month, day = int(match[2] or match[4]), int(match[3] or match[5])
    hour, minute, second = int(match[6]), int(match[7]), int(match[8])
    try:
        moment = datetime(2000 if year is None else year, month, day, hour, minute, second, tzinfo=UTC)
        offset = datetime.strptime(match[9], "%z").utcoffset() if match[9] else None
    except ValueError:
        raise problem from None
    if moment.year not in YEARS:
        raise problem
    utc_offset = None if offset is None else int(offset.total_seconds())
    return Stamp(year, month, day, hour * 3600 + minute * 60 + second, utc_offset), int(moment.timestamp())


def _literal(text: str) -> str | int | float | None:
    """A ClassAd string or number. Anything else is an expression, whose value the log does not hold."""
    if number := _NUMBER.fullmatch(text):
        return float(text) if number[1] else int(text)
    if len(text) >= 2 and text[0] == text[-1] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])[:LONGEST_TEXT]
    return None


def _job_ad(lines: list[str]) -> dict[str, str | int | float]:
    pairs = ((name.strip().lower(), _literal(value.strip())) for name, _, value in (n.partition("=") for n in lines))
    return {name: value for name, value in pairs if value is not None}


def _details(code: Code, lines: list[str]) -> dict[str, str | int | float]:
    text = "\n".join(lines)
    ad: dict[str, str | int | float] = {}
    for name, pattern in _DETAILS.items():
        if found := pattern.search(text):
            ad[name] = found[1][:LONGEST_TEXT] if (value := _literal(found[1])) is None else value
    if code == Code.HOLD and lines:
        ad["holdreason"] = lines[0][:LONGEST_TEXT]
    if code == Code.TERMINATE and "returnvalue" not in ad and "terminatedbysignal" not in ad:
        raise ValueError("the event does not say how the job terminated")
    if cpu := _CPU.search(text):
        ad["runcpu"] = sum(int(n) * unit for n, unit in zip(cpu.groups(), (86400, 3600, 60, 1) * 2, strict=True))
    for resource, cells in _RESOURCE.findall(text):
        # The columns are Usage, Request and Allocated, and it is the first of them that may be blank.
        numbers = [value for value in map(_literal, cells.split()) if isinstance(value, int | float)][:3]
        if len(numbers) >= 2:
            ad[f"request{resource.lower()}"] = numbers[-2]
        if len(numbers) == 3 and resource.lower() == "memory":
            ad["runmemory"] = numbers[0]
    return ad


FORMAT = Format("HTCondor's classic event log", recognises, HtcondorParser, HtcondorTracker)
