"""Open jobs with their forecasts as of now. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from erelong_protocol.records import Forecast, JobView
from predictors.engine.lifecycle import Lifecycle
from predictors.engine.open_job import OpenJob
from predictors.engine.saved_state import Facts
from predictors.engine.sharing import stretch_at

FINER = 4
"""Like jobs that stand next to each other share an answer, over this much shorter stretches than at their submit."""


def views_of(entries: Iterable[OpenJob], jobs: Lifecycle, facts: Facts) -> Iterator[JobView]:
    workload, kind, places = facts.features.workload, None, range(0)
    current: Forecast | None = None
    for entry in entries:
        job, group, prediction, forecast = entry.job, workload.group_of(entry.key), entry.prediction, entry.forecast
        place = group.position(entry.key) if group and entry.started_at is None else -1
        own_kind = id(prediction), id(group), entry.queued_at, entry.issued, job.job_id in workload.queue_rows
        if not (own_kind == kind and place in places):
            current = forecast and jobs.publisher.current(entry, retrospective=False)
            is_shared = place >= 0 and prediction and prediction.jobs > 1 and not own_kind[-1]
            kind, places = own_kind, range(place, place + stretch_at(place) // FINER) if is_shared else range(0)
        own_id = f"{job.cluster}/{entry.key}/current"
        yield JobView(job, forecast, current and replace(current, id=own_id, job_id=job.job_id))
        facts.jobs.pack()
