"""Answers about one job that go beyond its forecast. None of them changes anything."""

from __future__ import annotations

import math

from erelong_protocol.explanation import Explanation, Influence
from erelong_protocol.outlook import Outlook
from erelong_protocol.records import Forecast, Job
from predictors.engine.coherence import wait_and_response
from predictors.engine.forecaster import Forecaster
from predictors.engine.open_job import OpenJob
from predictors.engine.prediction import JobPrediction
from predictors.features.extractor import COLUMN
from predictors.members.grtp.member import Grtp
from predictors.stacking.groups import MEANINGS
from predictors.targets import MEMORY, RESPONSE, RUNTIME, WAIT

MIN_INFLUENCE = 0.03
MAX_ATTENDED = 10


def outlook_of(
    job: Job, prediction: JobPrediction, forecast: Forecast, risk: float, deadline: float | None, cluster_outcomes: int
) -> Outlook:
    """`deadline` is in seconds from now."""
    distributions = {target: predicted.distribution for target, predicted in prediction.targets.items()}
    probability = None
    if RESPONSE in distributions:
        distributions[WAIT], distributions[RESPONSE] = wait_and_response(prediction, job.time_limit_seconds)
        probability = None if deadline is None else round(distributions[RESPONSE].probability_below(deadline), 4)
    values = {target: distribution.exceeded_with(risk) for target, distribution in distributions.items()}
    return Outlook(
        forecast=forecast,
        partition=job.partition,
        cpus=job.cpus,
        nodes=job.nodes,
        time_limit_seconds=job.time_limit_seconds,
        risk=risk,
        runtime_seconds=values[RUNTIME],
        wait_seconds=values.get(WAIT),
        response_seconds=values.get(RESPONSE),
        memory_bytes=values.get(MEMORY),
        mean_runtime_seconds=distributions[RUNTIME].mean(),
        deadline_probability=probability,
        similar_jobs=_count(prediction, "runtime.family.count"),
        similar_at_size=_count(prediction, "runtime.family_cpus.count"),
        similar_with_memory=_count(prediction, "memory.family.count"),
        cluster_outcomes=cluster_outcomes,
    )


def _count(prediction: JobPrediction, feature: str) -> int:
    return round(math.expm1(prediction.features.item(COLUMN[feature])))


def explanation_of(entry: OpenJob, prediction: JobPrediction, forecaster: Forecaster, now: float) -> Explanation:
    """The influences are on the job's inputs as they were when it was forecast. All else is as of `now`."""
    job, scopes, grtp = entry.request, entry.scopes, forecaster.ensemble.members.get("grtp")
    waits = entry.queued_at is not None and entry.started_at is None
    influences = {}
    for target in (RUNTIME, WAIT, MEMORY):
        if predicted := prediction.targets.get(target):
            shifts = sorted(forecaster.influences(predicted).items(), key=lambda item: -abs(item[1]))
            influences[target.name] = [
                Influence(group, MEANINGS[group], round(math.exp(shift), 2))
                for group, shift in shifts
                if abs(shift) >= MIN_INFLUENCE
            ]
    cpus = forecaster.features.allocations.cpus(job, scopes)
    attended = [pair for pair in forecaster.attended(job, scopes, now) if pair[0] != job.job_id] if waits else []
    return Explanation(
        cluster=job.cluster,
        job_id=job.job_id,
        similar_jobs=forecaster.recent_jobs.of(scopes.family),
        catalogue=grtp.catalogue(job, scopes) if isinstance(grtp, Grtp) else None,
        influences=influences,
        standing=forecaster.features.queue.position(entry.key, scopes, cpus, now) if waits else None,
        attended={job_id: round(weight, 4) for job_id, weight in attended[:MAX_ATTENDED]},
    )
