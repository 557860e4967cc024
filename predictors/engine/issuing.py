"""From an open job's distributions to its forecast record, as of a given moment."""

from __future__ import annotations

from erelong_protocol.records import Forecast, Quantiles
from predictors.engine.coherence import queued_ranges
from predictors.engine.open_job import OpenJob
from predictors.engine.prediction import JobPrediction, WaitAnswer
from predictors.targets import EFFICIENCY, MEMORY, RUNTIME, WAIT

NEAR_LIMIT = 0.98
"""A job that reaches this share of its limit is counted as timing out."""
MATERIAL_RATIO, MATERIAL_SECONDS = 1.5, 600

NO_ANSWER = WaitAnswer()


def held_for(entry: OpenJob) -> float:
    """The part of a job's wait that passed before it could start. Models learn only the part after it."""
    submitted = entry.request.submit_time
    return 0 if entry.queued_at is None or submitted is None else max(entry.queued_at - submitted, 0)


def forecast_id(entry: OpenJob) -> str:
    """That of a job's next forecast."""
    run = f"run-{entry.run}/" if entry.run > 1 else ""
    return f"{entry.request.cluster}/{entry.key}/{run}{f'update-{entry.issued}' if entry.issued else 'submit'}"


def forecast_of(
    entry: OpenJob,
    prediction: JobPrediction,
    now: float,
    answer: WaitAnswer = NO_ANSWER,
    *,
    retrospective: bool,
    aged: bool,
) -> Forecast:
    """A job's next forecast. If it is `aged`, it allows for the time spent by `now`, and for the `answer` on its wait.

    One that will be scored is not: the baselines beside it know nothing of the job's age.
    """
    job, targets, revision, question = entry.request, prediction.targets, entry.issued, answer.question
    ran = max(now - entry.started_at, 0) if aged and entry.started_at is not None else 0
    runtime = targets[RUNTIME].distribution.beyond(ran)
    runtimes = runtime.quantiles()
    waits = responses = remaining_wait = classes = None
    if entry.started_at is not None:
        if job.submit_time is not None and aged:
            waited = round(max(entry.started_at - job.submit_time, 0))
            waits, responses = Quantiles(*[waited] * 5), runtime.quantiles(waited)
    elif entry.queued_at is not None and WAIT in targets and not answer.blocked:
        queued = max(now - entry.queued_at, 0) if aged else 0
        asked = question.predicted.distribution.less(-queued - question.offset) if question else None
        ranges = queued_ranges(prediction, job.time_limit_seconds, held_for(entry), queued, asked)
        waits, responses, classes = ranges.waits, ranges.responses, ranges.classes
        remaining_wait = ranges.remaining_wait if revision else None
    elif question:
        remaining_wait = question.predicted.distribution.quantiles(question.offset)
    limit = job.time_limit_seconds
    return Forecast(
        id=forecast_id(entry),
        cluster=job.cluster,
        job_id=job.job_id,
        attempt=job.attempt,
        issued_at=now,
        kind="update" if revision else "submit",
        revision=revision,
        retrospective=retrospective,
        runtime_seconds=runtimes,
        wait_seconds=waits,
        response_seconds=responses,
        memory_bytes=targets[MEMORY].distribution.quantiles() if MEMORY in targets else None,
        cpu_efficiency=targets[EFFICIENCY].distribution.quantiles() if EFFICIENCY in targets else None,
        remaining_wait_seconds=remaining_wait,
        remaining_runtime_seconds=runtime.quantiles(-ran) if aged and entry.started_at is not None else None,
        cause=answer.cause,
        blocked=answer.blocked,
        timeout_probability=round(1 - runtime.probability_below(NEAR_LIMIT * limit), 4) if limit else None,
        wait_class_probabilities=classes,
        confidence=prediction.confidence,
        members={target.name: predicted.members for target, predicted in targets.items() if predicted.members},
    )


def has_moved(published: Forecast, current: Forecast, submitted: float) -> bool:
    """Whether a job's start has come into sight or gone out of it, or its p50 or p90 has moved enough to publish."""
    return differ(_starts(published, submitted), _starts(current, submitted), current.issued_at)


def differ(before: tuple[float, ...], after: tuple[float, ...], now: float) -> bool:
    """Whether two forecasts of a moment, each none or its p50 and p90, differ enough to publish the second."""
    pairs = (sorted(max(moment - now, 0) for moment in pair) for pair in zip(before, after, strict=False))
    return len(before) != len(after) or any(far > MATERIAL_RATIO * near + MATERIAL_SECONDS for near, far in pairs)


def _starts(forecast: Forecast, submitted: float) -> tuple[float, ...]:
    if left := forecast.remaining_wait_seconds:
        return forecast.issued_at + left.p50, forecast.issued_at + left.p90
    return (submitted + wait.p50, submitted + wait.p90) if (wait := forecast.wait_seconds) else ()
