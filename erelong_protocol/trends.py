"""An engine's trends, for monitoring: accuracy over time, drift, and its current forecasts."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from erelong_protocol.bounds import Time
from erelong_protocol.records import Quantiles

DriftKind = Literal["outcome", "error", "forecast"]


class Period(Struct, frozen=True):
    """One target's accuracy for the jobs that ended in one period. The baseline is `last2`."""

    start: Time
    seconds: int
    scored: int
    log_error: float
    baseline_log_error: float
    p90_coverage: float


class Drift(Struct, frozen=True):
    """A change in a target, found at `time`: outcomes unlike their forecasts, a risen error, or shifted forecasts.

    The group that drifted is named by `partition`, `account`, or `user` with perhaps a `family`. With none, it is the
    whole cluster. A drift of outcomes began about `since`, shows in so many `jobs` of so many `users`, and made them
    `factor` times what was forecast, or what like jobs took before. From `recovered_at` their ranges held again.
    `text` says it in plain words.
    """

    time: Time
    target: str
    kind: DriftKind
    retrospective: bool
    partition: str | None = None
    account: str | None = None
    user: str | None = None
    family: str | None = None
    since: Time | None = None
    factor: float | None = None
    jobs: int | None = None
    users: int | None = None
    recovered_at: Time | None = None
    text: str = ""

    @property
    def alerts(self) -> bool:
        """Whether it pages the operators, when found live. The slower kinds, and one account's or user's, are news."""
        return self.kind == "outcome" and self.account is None and self.user is None


class GroupForecast(Struct, frozen=True):
    """The median of the forecasts for the latest `jobs` of one partition and size. `size_class` counts CPUs."""

    partition: str
    size_class: str
    jobs: int
    wait_seconds: Quantiles | None
    runtime_seconds: Quantiles


class DriftStatus(Struct, frozen=True, kw_only=True):
    """The state of the detector for one kind of drift in one target.

    `score` is how far the latest `samples` lie from the usual level, and a drift begins at 1. It is `None` until that
    level is known. `drifting` is true while a drift lasts, unless it was found in history. `drifts` counts all.
    The kind `outcome` has one for each `partition` too.
    """

    target: str
    kind: DriftKind
    samples: int
    score: float | None
    drifting: bool
    drifts: int
    partition: str | None = None


class RecentAccuracy(Struct, frozen=True, kw_only=True):
    """One target's accuracy over about the last week, without history, and with a burst of jobs counted as one."""

    samples: int
    log_error: float
    baseline_log_error: float
    p90_coverage: float


class Trends(Struct, frozen=True):
    """An engine's recent past. Lists run from oldest to newest, and dictionaries are keyed by target.

    `retrospective` says whether the latest event was history or catching up.
    """

    cluster: str
    now: Time
    timeline: dict[str, list[Period]]
    drifts: list[Drift]
    current: list[GroupForecast]
    shifts: list[DriftStatus] = []
    quality: dict[str, RecentAccuracy] = {}
    retrospective: bool = False
