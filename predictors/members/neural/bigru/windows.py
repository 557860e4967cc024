"""The window of a new job: recent jobs as they are known now, each described against the new one, which comes last."""

from __future__ import annotations

import math
import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from erelong_protocol.families import family_of, text_of
from erelong_protocol.records import OPEN_STATES, Job
from predictors.features.probe import probe_jobs
from predictors.kernel import kernel, routine
from predictors.state.arrays import Floats
from predictors.state.columns import Columns, versioned
from predictors.state.table import Table, TableArrays, claim_row, find_row, key_of
from predictors.targets import RUNTIME

CAPACITY = 5000
"""How many groups of each kind keep their latest jobs."""
MIDDLE, SCALE = 7.0, 2.0
"""The network reads and writes a time as (ln(seconds + floor) - MIDDLE) / SCALE."""

SUBMITTED, STARTED, ENDED = range(3)
_CLUSTER, _USER, _KIND = range(3)


class Segment(NamedTuple):
    """A part of the window: the latest jobs of a `group` to have reached a `stage`."""

    name: str
    group: int
    stage: int
    length: int


SEGMENTS = (
    Segment("cluster.started", _CLUSTER, STARTED, 3),
    Segment("user.ended", _USER, ENDED, 6),
    Segment("kind.ended", _KIND, ENDED, 4),
    Segment("user.submitted", _USER, SUBMITTED, 2),
)
ROWS = (*(f"{segment.name}.{index}" for segment in SEGMENTS for index in range(segment.length)), "new")
LENGTH = len(ROWS)
COLUMNS = (
    "runtime",  # either is the time so far, until it is known
    "wait",
    "runtime_known",
    "wait_known",
    "present",
    "since_submit",
    "since_update",
    "share_of_limit",
    "failed",
    "limit_ratio",
    "cpus_ratio",
    "same_limit",
    "same_cpus",
    "same_user",
    "same_family",
    "same_name",
)
KNOWN, PRESENT = COLUMNS.index("runtime_known"), COLUMNS.index("present")

_KEY, _QUEUED, _START, _END, _FAILED, _LIMIT, _CPUS, _OWNER, _FAMILY, _NAME, _FIELDS = range(11)
_FLOOR = float(RUNTIME.floor)


class Windows:
    """The latest jobs of the cluster, of each user, and of each kind of job: a family with one limit and size."""

    def __init__(self, saved: dict[str, Table]) -> None:
        """A segment that is new, or has another length than when it was `saved`, starts empty."""
        lengths = {f"{segment.name}.{segment.length}": segment.length for segment in SEGMENTS}
        self.tables = {name: saved.get(name) or Table(length * _FIELDS) for name, length in lengths.items()}
        for name, length in lengths.items():
            self.tables[name].check_width(length * _FIELDS)

    def observe(self, key: str, job: Job) -> None:
        groups, record = _summary(key, job)
        ended = job.state not in OPEN_STATES
        stage = SUBMITTED if job.start_time is None else ENDED if ended else STARTED
        for segment, table in zip(SEGMENTS, self.tables.values(), strict=True):
            group = groups[segment.group]
            arrives = segment.stage == stage and not (ended and math.isnan(record[_END]))
            if arrives or segment.stage < stage or ended:
                _insert(table.with_room(1, CAPACITY), group, record, arrives)

    def window(self, job: Job, now: float) -> Floats:
        """`LENGTH` rows of `COLUMNS`. A segment that is not full is padded with zeros. It changes nothing."""
        groups, record = _summary("", job)
        segments = [
            table.cells[table.find(groups[segment.group])]
            for segment, table in zip(SEGMENTS, self.tables.values(), strict=True)
        ]
        out = np.zeros((LENGTH, len(COLUMNS)), np.float32)
        _describe(np.concatenate(segments).reshape(-1, _FIELDS), record, float(now), out)
        return out


@cache
def window_columns() -> Columns:
    """`COLUMNS`, with versions that follow how they describe some fixed jobs: waiting, running and ended."""
    jobs = probe_jobs()[:12]
    running = [replace(job.request(), state="running", start_time=job.start_time) for job in jobs]
    records = np.array([_summary(job.key, job)[1] for job in (*map(Job.request, jobs), *running, *jobs)])
    out = np.zeros((len(records) + 1, len(COLUMNS)), np.float32)
    _describe(records, records[0], records[:, _QUEUED].max() + 10_000, out)
    return versioned(COLUMNS, out)


def _summary(key: str, job: Job) -> tuple[tuple[int, ...], Floats]:
    """The keys of a job's groups, and its record. Texts are kept as checksums, which are never 0."""
    user, family, nan = text_of(job.user), family_of(job), math.nan
    limit, cpus, start = job.time_limit_seconds, job.cpus, job.start_time
    end = nan
    if start is not None and job.state != "requeued" and job.state not in OPEN_STATES:
        if job.runtime_seconds is not None:
            end = start + job.runtime_seconds
        elif job.end_time is not None:
            end = job.end_time
    queued = job.eligible_time or job.submit_time
    record = (
        _checksum(key),
        nan if queued is None else queued,
        nan if start is None else start,
        end,
        job.state not in OPEN_STATES and job.state not in ("completed", "timeout"),
        RUNTIME.log(limit) if limit else nan,
        math.log1p(cpus) if cpus else nan,
        _checksum(user),
        _checksum(family),
        _checksum(text_of(job.name)),
    )
    return tuple(map(key_of, ("", user, f"{text_of(limit)}/{text_of(cpus)}/{family}"))), np.array(record, np.float64)


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode()) + 1


@kernel
def _insert(table: TableArrays, key: int, record: Floats, arrives: bool) -> None:
    """Update a job that is in its group's segment, or else put one that `arrives` at its end."""
    segment, first = table[1][claim_row(table, key) if arrives else find_row(table[0], key)], 0
    while first < len(segment) and segment[first + _KEY] != record[_KEY]:
        first += _FIELDS
    if first == len(segment) and arrives:
        first -= _FIELDS
        for k in range(first):
            segment[k] = segment[k + _FIELDS]
    for k in range(_FIELDS if first < len(segment) else 0):
        segment[first + k] = record[k]


@routine
def _scaled(seconds: float) -> float:
    return (math.log(max(seconds, 0.0) + _FLOOR) - MIDDLE) / SCALE


@routine
def _log_ratio(one: float, other: float) -> float:
    return 0.0 if math.isnan(one - other) else (one - other) / SCALE


@kernel
def _describe(records: Floats, new: Floats, now: float, out: Floats) -> None:
    for k in range(len(records)):
        record, row = records[k], out[k]
        if record[_KEY] == 0:
            continue
        started, ended = not math.isnan(record[_START]), not math.isnan(record[_END])
        start, end = record[_START] if started else now, record[_END] if ended else now
        queued = start if math.isnan(record[_QUEUED]) else record[_QUEUED]
        row[0], row[1] = _scaled(end - start) if started else 0.0, _scaled(start - queued)
        row[2], row[3], row[4] = ended, not math.isnan(record[_START] - record[_QUEUED]), 1
        row[5], row[6] = _scaled(now - queued) / 2, _scaled(now - (end if ended else start if started else queued)) / 2
        row[7] = _log_ratio(row[0] * SCALE + MIDDLE, record[_LIMIT]) if started else 0.0
        row[8], row[9], row[10] = (
            record[_FAILED],
            _log_ratio(record[_LIMIT], new[_LIMIT]),
            _log_ratio(record[_CPUS], new[_CPUS]),
        )
        for field in range(_LIMIT, _FIELDS):
            row[11 + field - _LIMIT] = record[field] == new[field]
    out[-1, PRESENT] = 1
