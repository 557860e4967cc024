"""Open jobs as CSV, for a spreadsheet."""

from __future__ import annotations

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Literal

from aiohttp import web
from msgspec import Struct
from msgspec.structs import asdict

from erelong_protocol.escaping import escape_text
from erelong_protocol.messages import MAX_LISTED, JobFilter
from erelong_protocol.records import JobView, Quantiles
from streams.http.replies import read_query
from streams.http.router import ClusterRouter

_FIELDS = ("cluster", "job_id", "user", "name", "partition", "state", "reason", "cpus", "time_limit_seconds")
_LEVELS = ("p10", "p50", "p90")
_RANGES = ("start", "end", "runtime_seconds", "memory_bytes")
_HEADER = (*_FIELDS, "submitted", "started", "confidence", *(f"{name}_{p}" for name in _RANGES for p in _LEVELS))
_described = attrgetter(*_FIELDS[2:])
_Moment = tuple[float | None, Quantiles | None]
_LAST_DATE = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

_SIGN = r"[-=+@\uff0d\uff1d\uff0b\uff20]"  # and their full-width forms
# A spreadsheet that is set to split at semicolons begins a cell after those, quoted or not.
_FORMULA = re.compile(rf'(?:^|(?<=;))(?=[ "]*{_SIGN})')

_csv_line = csv.writer(SimpleNamespace(write=str.encode), lineterminator="").writerow  # it returns what `write` does


class ExportFilter(Struct, frozen=True, kw_only=True):
    """Which open jobs to export."""

    user: str | None = None
    state: Literal["pending", "held", "running"] | None = None
    partition: str | None = None


async def jobs(request: web.Request, router: ClusterRouter) -> web.Response:
    """All of a cluster's open jobs that match, with their ranges, as CSV. Times are in UTC."""
    cluster, wanted = request.match_info["cluster"], asdict(read_query(request, ExportFilter))
    total = (await router.jobs(cluster, JobFilter(**wanted, limit=0))).total
    # Page by page, so that events are applied meanwhile. A job that ends moves the later ones towards the front,
    # so going from the back may meet a job twice, but misses none.
    lines: dict[str, bytes] = {}
    for offset in reversed(range(0, total, MAX_LISTED)):
        page = await router.jobs(cluster, JobFilter(**wanted, limit=MAX_LISTED, offset=offset))
        lines |= {view.job.key: _line(view) for view in reversed(page.jobs)}
    body = b"".join([BOM_UTF8, _csv(_HEADER), b"\r\n", *reversed(lines.values())])  # Excel needs the mark to read UTF-8
    headers = {"Content-Disposition": 'attachment; filename="open-jobs.csv"'}
    return web.Response(body=body, content_type="text/csv", charset="utf-8", headers=headers)


def _line(view: JobView) -> bytes:
    """An array's tasks differ in little but their ids, so the other parts of a line are kept for the next."""
    job, forecast, running = view.job, view.current, view.job.state == "running"
    request = _request(_described(job), job.submit_time, job.start_time if running else None)
    if forecast is None:
        return b"%s,%s%s\r\n" % (_csv((job.cluster, job.job_id)), request, b"," * (1 + len(_RANGES) * len(_LEVELS)))
    start = forecast.issued_at, None if running else forecast.remaining_wait_seconds
    end = (
        (forecast.issued_at, forecast.remaining_runtime_seconds)
        if running
        else (job.submit_time, forecast.response_seconds)
    )
    ranges = _ranges(forecast.confidence, start, end, forecast.runtime_seconds, forecast.memory_bytes)
    return b"%s,%s,%s\r\n" % (_csv((job.cluster, job.job_id)), request, ranges)


@lru_cache(maxsize=16)
def _request(described: tuple[object, ...], submitted: float | None, started: float | None) -> bytes:
    return _csv((*described, _date(submitted), _date(started)))


@lru_cache(maxsize=16)
def _ranges(confidence: str, start: _Moment, end: _Moment, runtime: Quantiles, memory: Quantiles | None) -> bytes:
    return _csv((confidence, *_dates(*start), *_dates(*end), *_values(runtime), *_values(memory)))


def _values(quantiles: Quantiles | None) -> list[float | None]:
    return [getattr(quantiles, level, None) for level in _LEVELS]


def _dates(since: float | None, quantiles: Quantiles | None) -> list[str | None]:
    return [None if since is None or seconds is None else _date(since + seconds) for seconds in _values(quantiles)]


def _date(time: float | None) -> str | None:
    return None if time is None else f"{datetime.fromtimestamp(min(time, _LAST_DATE), UTC):%Y-%m-%dT%H:%M:%SZ}"


def _csv(cells: Iterable[object]) -> bytes:
    """An apostrophe keeps a spreadsheet from running text as a formula. Control characters are spelled out."""
    return bytes(_csv_line([_FORMULA.sub("'", escape_text(cell)) if isinstance(cell, str) else cell for cell in cells]))
