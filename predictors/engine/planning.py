"""The forecast for steps that have not been submitted. It changes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

from msgspec.structs import replace

from erelong_protocol.messages import Step, in_order
from erelong_protocol.plans import Plan, StepForecast
from erelong_protocol.records import CannotRunError, Confidence, Job, Texts
from predictors.engine.coherence import wait_and_response
from predictors.engine.finish import Part, Wait, finish_of, runtimes_of, wait_of
from predictors.engine.forecaster import Forecaster
from predictors.engine.prediction import JobPrediction
from predictors.engine.what_if import trial_of
from predictors.features.extractor import COLUMN, Ahead
from predictors.scheduler.causes import CLOSED
from predictors.scheduler.features import EARLIEST
from predictors.scheduler.groups import Group
from predictors.targets import MEMORY, RUNTIME, WAIT

_SIMULATED, _EARLIEST = COLUMN["backfill.start_expected"], COLUMN[EARLIEST]


def plan_of(
    cluster: str, steps: Sequence[Step], risk: float, deadline: float | None, forecaster: Forecaster, now: float
) -> Plan:
    """Its `cluster_outcomes` is left at 0."""
    ordered = in_order(steps)
    places = {step.id: place for place, step in enumerate(ordered)}
    parts = []
    for place, step in enumerate(ordered):
        after = sorted({places[other] for other in step.after})
        job = replace(step.job.job, cluster=cluster, job_id=_unit(place), state="pending")
        try:
            parts.append(future_part(job, step.job.texts, step.count, after, tuple(map(_unit, after)), forecaster, now))
        except CannotRunError as error:
            raise CannotRunError(f"step {step.id!r}: {error}") from None
    if (finish := finish_of(parts, forecaster, float(now))) is None:
        raise CannotRunError(f"on {cluster} as it is now, this plan has no end within a year")
    forecasts = []
    for step in steps:
        targets = parts[place := places[step.id]].prediction.targets
        forecasts.append(
            StepForecast(
                id=step.id,
                count=step.count,
                start_seconds=finish.starts[place],
                finish_seconds=finish.ends[place],
                runtime_seconds=targets[RUNTIME].distribution.quantiles(),
                memory_bytes=targets[MEMORY].distribution.quantiles() if MEMORY in targets else None,
            )
        )
    distribution, queue = finish.predicted.distribution, forecaster.features.queue
    return Plan(
        cluster=cluster,
        issued_at=now,
        risk=risk,
        finish_seconds=distribution.quantiles(finish.offset),
        finish_at_risk_seconds=round(finish.offset + distribution.exceeded_with(risk)),
        deadline_probability=None
        if deadline is None
        else round(distribution.probability_below(deadline - finish.offset), 4),
        steps=forecasts,
        critical_steps=[ordered[place].id for place in finish.critical],
        confidence=min((part.prediction.confidence for part in parts), key=get_args(Confidence).index),
        unknown_partition=not all(queue.knows(part.group.job.partition) for part in parts if part.group),
        cluster_outcomes=0,
    )


def future_part(
    job: Job,
    texts: Texts | None,
    count: int,
    after: list[int],
    awaited: tuple[str, ...],
    forecaster: Forecaster,
    now: float,
) -> Part:
    """`count` jobs like this one, which come `after` those parts. The simulation knows these by the `awaited` ids."""
    entry, first, _ = trial_of(job, texts, forecaster, now)
    if WAIT not in first.targets:
        raise CannotRunError(f"{job.cluster} can't run this job now: {CLOSED}")
    last = (
        trial_of(job, texts, forecaster, now, Ahead(count - 1, runtimes_of(first))).prediction if count > 1 else first
    )
    request = replace(entry.request, array_id=job.array_id or job.job_id, depends_on=job.depends_on + awaited)
    cpus, since = forecaster.features.allocations.cpus(request, entry.scopes), float(now)
    group = Group(request, "waiting", cpus, entry.scopes.family, since, since, since, runtimes_of(first))
    # The runtime is the first job's, since a model that sees a long burst expects it to be of another kind.
    prediction = replace(first, features=last.features)
    earliest = WAIT.value(first.features.item(_EARLIEST))
    return Part(
        prediction, after, [_wait(one, request) for one in (first, last)], group=group, count=count, earliest=earliest
    )


def _wait(prediction: JobPrediction, job: Job) -> Wait:
    wait, _ = wait_and_response(prediction, job.time_limit_seconds)
    return wait_of(wait, simulated=WAIT.value(prediction.features.item(_SIMULATED)))


def _unit(place: int) -> str:
    """An id that no job has."""
    return f"step {place}"
