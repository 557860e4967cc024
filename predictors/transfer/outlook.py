"""A job's outlook, with the runtime that its run on another cluster suggests."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from erelong_protocol.outlook import Outlook, Transfer
from predictors.distribution import LEVELS, P10, P90, Distribution
from predictors.engine.explain import outlook_of
from predictors.engine.issuing import forecast_of
from predictors.engine.open_job import OpenJob
from predictors.engine.prediction import JobPrediction
from predictors.targets import RESPONSE, RUNTIME, WAIT
from predictors.transfer.model import TransferModel

_EVEN = (np.arange(200) + 0.5) / 200


def transferred(
    usual: Outlook, entry: OpenJob, prediction: JobPrediction, model: TransferModel, deadline: float | None
) -> Outlook:
    """The outlook from a run elsewhere, or else the `usual` one.

    Once the family has run here, the run must be more like this job than any here, and give a narrower range.
    Other clusters may be ahead of this one's time, so the transfer has a date of its own.
    """
    now = max(usual.forecast.issued_at, model.latest)
    estimate = model.forecast(entry.request, now, LEVELS)
    if estimate is None:
        return usual
    source, own, pairs, pair = estimate
    targets, local = dict(prediction.targets), prediction.targets[RUNTIME].distribution
    uncapped = Distribution(RUNTIME, np.log(pair.runtimes_seconds + RUNTIME.floor))
    if usual.similar_jobs and not (own and own.similarity < source.similarity and _width(uncapped) < _width(local)):
        return usual
    runtime = replace(local, logs=np.minimum(uncapped.logs, local.ceiling))
    targets[RUNTIME] = replace(targets[RUNTIME], distribution=runtime)
    if RESPONSE in targets:
        targets[RESPONSE] = replace(targets[RESPONSE], distribution=_sum(targets[WAIT].distribution, runtime))
    transfer = Transfer(
        as_of=now,
        source_cluster=source.run.cluster,
        source_job_id=source.run.job_id,
        source_runtime_seconds=source.run.runtime_seconds,
        method=pair.method,
        pairs=pairs,
        runtime_seconds=uncapped.quantiles(),
        cpu_utilisation=pair.cpu_utilisation,
        gpu_utilisation=pair.gpu_utilisation,
    )
    prediction = replace(prediction, targets=targets, confidence="uncertain" if pairs else "cold")
    forecast = forecast_of(entry, prediction, usual.forecast.issued_at, retrospective=False, aged=False)
    outlook = outlook_of(entry.request, prediction, forecast, usual.risk, deadline, usual.cluster_outcomes)
    return replace(outlook, transfer=transfer)


def _width(distribution: Distribution) -> float:
    return float(distribution.logs[P90] - distribution.logs[P10])


def _sum(wait: Distribution, runtime: Distribution) -> Distribution:
    """The distribution of the response time, if the two are independent. It is never under either of them."""
    waits, runtimes = (
        np.maximum(np.exp(np.interp(_EVEN, LEVELS, part.logs)) - part.target.floor, 0) for part in (wait, runtime)
    )
    logs = np.log(np.quantile(waits[:, None] + runtimes, LEVELS) + RESPONSE.floor)
    return Distribution(RESPONSE, np.maximum(logs, np.maximum(wait.logs, runtime.logs)))
