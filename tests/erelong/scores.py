"""Outcomes with chosen values, for tests of the scores."""

from erelong.backtest.scorecard import Scorecard
from erelong_protocol.records import Job, Outcome, Quantiles, Score

T0 = 1_700_000_000


def outcome(
    at,
    actual,
    p50,
    last2,
    *,
    p90=None,
    target="runtime_seconds",
    partition=None,
    user=None,
    probabilities=None,
    job=None,
    **others,
):
    """A job submitted `at` seconds after T0. `others` are the predictions of members, or the `limit`.

    `job` has further fields of the job.
    """
    p90 = 2 * p50 if p90 is None else p90
    baselines = {"last2": last2, "limit": others.pop("limit", None)}
    score = Score(
        actual=actual,
        forecast=Quantiles(p50 / 2, p50, p90, 2 * p90, 4 * p90),
        log_error=0,
        members=others,
        baselines={name: value for name, value in baselines.items() if value is not None},
    )
    times = {"submit_time": T0 + at, "start_time": T0 + at + 1, "end_time": T0 + at + 2}
    job = Job(job_id=str(at), cluster="c", partition=partition, user=user, **times, **job or {})
    return Outcome(id=job.key, cluster="c", job=job, errors={target: score}, wait_class_probabilities=probabilities)


def scorecard_of(outcomes):
    scorecard = Scorecard()
    for each in outcomes:
        scorecard.add(each)
    return scorecard
