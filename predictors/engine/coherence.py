"""Makes a job's wait, runtime and response time agree with each other, and with its limit.

Each has a model of its own, since quantiles don't add. But a job can't end before it has waited and run a little, nor
later than its limit after its start, and what holds for every outcome holds for every quantile. Where
the start is all but known, the end is left the range of the runtime.
"""

from __future__ import annotations

import math

import numpy as np

from predictors.distribution import MEDIAN, P10, P99, Distribution
from predictors.engine.prediction import JobPrediction
from predictors.kernel import kernel
from predictors.state.arrays import Floats
from predictors.targets import RESPONSE, RUNTIME, WAIT

WAIT_SHARE = 0.25
"""An upper quantile of the response that is too late also hints at a longer wait, which rises by this share of the
gap, on the log scale. Cutting only the response would cost it coverage."""

_FLOOR = float(RUNTIME.floor)


def wait_and_response(prediction: JobPrediction, limit: float | None) -> tuple[Distribution, Distribution]:
    """The distributions that are published for a queued job. The models learn from their own, unchanged."""
    wait, runtime, response = (prediction.targets[target].distribution for target in (WAIT, RUNTIME, RESPONSE))
    waits, responses = wait.logs.copy(), response.logs.copy()
    _reconcile(waits, runtime.logs, responses, float(limit or math.inf), wait.ceiling)
    return Distribution(WAIT, waits, wait.ceiling), Distribution(RESPONSE, responses)


@kernel
def _reconcile(waits: Floats, runtimes: Floats, responses: Floats, limit: float, max_wait: float) -> None:
    runs, longest = np.empty(len(runtimes)), np.empty(len(runtimes))
    for k in range(len(runs) - 1, -1, -1):
        runs[k] = math.exp(runtimes[k]) - _FLOOR
        # Some sites let jobs overrun, and a job with no limit still has a longest likely run.
        longest[k] = max(limit if limit < math.inf else runs[-1], runs[k])
    for k in range(MEDIAN + 1, len(waits)):
        needed = math.exp(responses[k]) - longest[k]
        if needed > math.exp(waits[k]):
            waits[k] += WAIT_SHARE * (math.log(needed) - waits[k])
        waits[k] = min(max(waits[k], waits[k - 1]), max_wait)
    for k in range(len(waits)):
        wait = math.exp(waits[k])
        earliest = max(wait + runs[min(k, P10)], math.exp(waits[min(k, P10)]) + runs[k])
        latest = min(wait + longest[k], math.exp(waits[max(k, P99)]) + runs[k])
        responses[k] = math.log(max(min(math.exp(responses[k]), latest), earliest))
