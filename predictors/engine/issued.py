"""What else follows from the prediction that an open job already has. No model is run again, and nothing changes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from erelong_protocol.advice import DEFAULT_RISK, Advice, Ask, advise
from erelong_protocol.explanation import SimilarJob
from erelong_protocol.outlook import Outlook
from erelong_protocol.records import Job
from predictors.engine.explain import outlook_of
from predictors.engine.issuing import held_for
from predictors.engine.open_job import OpenJob
from predictors.features.extractor import COLUMN
from predictors.scheduler.features import NEVER
from predictors.targets import WAIT

_START_BY_LIMITS = COLUMN["backfill.start_limits"]


def wait_by_limits(entry: OpenJob) -> float | None:
    """The wait that backfill planned when the job was forecast, with every job taken to use its whole limit."""
    if not (entry.request.time_limit_seconds and (prediction := entry.prediction) and WAIT in prediction.targets):
        return None
    log = prediction.features.item(_START_BY_LIMITS)
    is_planned = log < NEVER and not math.isclose(log, NEVER, rel_tol=1e-6)  # features have single precision
    return held_for(entry) + WAIT.value(log) if is_planned else None


def advice_for(entry: OpenJob, latest: Sequence[SimilarJob], ask: Ask, cluster_outcomes: int) -> Advice | None:
    """Only a question about another request than the job's own goes to `ask`."""
    request, prediction, forecast = entry.request, entry.prediction, entry.forecast
    if not (prediction and forecast):
        return None
    own = outlook_of(request, prediction, forecast, DEFAULT_RISK, None, cluster_outcomes)

    def answer(job: Job, risk: float) -> Outlook:
        return own if job is request else ask(job, risk)

    return advise(request, DEFAULT_RISK, answer, latest)
