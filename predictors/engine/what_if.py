"""The forecast for a job that has not been submitted. It changes nothing."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from erelong_protocol.records import CannotRunError, Forecast, Job, Texts
from predictors.engine.forecaster import Forecaster
from predictors.engine.issuing import forecast_of
from predictors.engine.open_job import OpenJob
from predictors.engine.prediction import JobPrediction, WaitAnswer
from predictors.features.extractor import ALONE, Ahead
from predictors.features.scopes import scopes_of
from predictors.scheduler.causes import CLOSED
from predictors.scheduler.refusals import refusal_of


class Trial(NamedTuple):
    entry: OpenJob
    prediction: JobPrediction
    forecast: Forecast


def trial_of(job: Job, texts: Texts | None, forecaster: Forecaster, now: float, ahead: Ahead = ALONE) -> Trial:
    request = _completed(replace(job.request(), submit_time=now), forecaster)
    is_closed = forecaster.features.queue.is_closed(request.partition)
    queued = job.state != "held" and not is_closed
    with forecaster.features.texts.read(request, texts or Texts(), strict=True) as request:
        entry = OpenJob(request.key, request, request, queued_at=now if queued else None)
        unlisted = replace(request, job_id="what-if")  # or an open job's id would lend it that job's place
        entry.forecasts.prediction = prediction = forecaster.predict(
            unlisted, entry.scopes, float(now), queued=queued, keep=False, ahead=ahead
        )
    answer = WaitAnswer(blocked=CLOSED if is_closed else None)
    return Trial(entry, prediction, forecast_of(entry, prediction, now, answer, retrospective=False, aged=False))


def _completed(asked: Job, forecaster: Forecaster) -> Job:
    """A request with its gaps filled. It is refused only for what was asked, and not for what is assumed."""
    usual, workload = forecaster.request_defaults.complete(asked, scopes_of(asked)), forecaster.features.workload
    if not refusal_of(replace(asked, partition=usual.partition, qos=usual.qos, account=usual.account), workload):
        return usual
    if refusal := refusal_of(asked, workload):
        raise CannotRunError(f"{asked.cluster} can't run this job: {refusal}")
    return replace(usual, partition=asked.partition, qos=asked.qos, account=asked.account)
