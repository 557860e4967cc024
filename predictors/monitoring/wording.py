"""A drift in plain words."""

from __future__ import annotations

from datetime import UTC, datetime

from erelong_protocol.trends import Drift
from predictors.targets import TARGETS, WAIT

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SHARES = {2: "half", 3: "a third", 4: "a quarter", 5: "a fifth"}


def text_of_drift(drift: Drift, reference: str = "forecast") -> str:
    """`reference` is what outcomes were compared with.

    >>> drift = Drift(1e6, "runtime_seconds", "outcome", False, "gpu", since=482_400, factor=0.3, jobs=412, users=9)
    >>> text_of_drift(drift)
    'since Tuesday 14:00 UTC, jobs in `gpu` run a third as long as forecast; 412 jobs from 9 users'
    """
    short = TARGETS[drift.target].short
    if drift.kind == "error":
        return f"the error of the {short} forecasts has risen, and stayed up"
    if drift.kind == "forecast":
        return f"the {short} forecasts are unlike those of the weeks before"
    since, verb = datetime.fromtimestamp(drift.since or 0, UTC), "wait" if drift.target == WAIT.name else "run"
    users = "" if drift.user or not drift.users else f" from {drift.users:,} user{'s' * (drift.users != 1)}"
    change = f"{_jobs(drift)} {verb} {_amount(drift.factor)} {reference}"
    return f"since {_DAYS[since.weekday()]} {since:%H:%M} UTC, {change}; {drift.jobs:,} jobs{users}"


def _jobs(drift: Drift) -> str:
    if drift.user:
        return f"`{drift.user}`'s `{drift.family}` jobs" if drift.family else f"`{drift.user}`'s jobs"
    if drift.account:
        return f"jobs of the account `{drift.account}`"
    return f"jobs in `{drift.partition}`" if drift.partition else "jobs"


def _amount(factor: float | None) -> str:
    if factor is None:
        return "both far longer and far shorter than"
    if factor >= 1.5:
        return f"{'twice' if round(factor) == 2 else f'{factor:,.0f} times'} as long as"
    if factor >= 0.7:
        return f"{'longer' if factor > 1 else 'less long'} than"
    parts = round(1 / factor)
    return f"{_SHARES.get(max(parts, 2), f'1/{parts:,}')} as long as"
