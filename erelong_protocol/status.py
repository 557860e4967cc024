"""An engine's counters, recent accuracy and model diagnostics."""

from __future__ import annotations

from msgspec import Struct

from erelong_protocol.bounds import Time


class TargetStatus(Struct, frozen=True, kw_only=True):
    """Recent accuracy for one target. `log_error` is keyed by `erelong`, each member and each baseline.

    `compared` counts the `scored` forecasts for which the scheduler had an estimate of its own.
    """

    scored: int
    compared: int = 0
    log_error: dict[str, float]
    coverage: dict[str, float]
    drifts: int
    last_drift_at: Time | None


class ModelStatus(Struct, frozen=True, kw_only=True):
    """A model that is refitted. `released` counts those of its `refits` that came from an outside trainer.

    `unused_refits` counts the refits begun since its present weights: under way, failed, or no better.
    """

    refits: int
    released: int
    refitted_at: Time | None
    unused_refits: int = 0


class Status(Struct, frozen=True, kw_only=True):
    """An engine's counters and recent accuracy. `now` is the time of its latest event."""

    cluster: str
    now: Time
    events: dict[str, int]
    duplicates: int
    forecasts: int
    outcomes: int
    expired: int
    refused: int = 0
    open_jobs: dict[str, int]
    families: int
    member_failures: dict[str, int]
    targets: dict[str, TargetStatus]
    models: dict[str, ModelStatus] = {}


class Insights(Struct, frozen=True, kw_only=True):
    """What an engine's models have settled on.

    `importance` gives, for each target with fitted trees, each feature's share of their gain, largest first.
    `grtp_choices` gives GRTP's threshold and discount for each of its targets. The threshold is the larger of
    `threshold_seconds` and `threshold_share` of the newest outcome. `attention_importance` is the permutation
    importance of graph attention's inputs, once that member has been trained.
    """

    importance: dict[str, dict[str, float]]
    refits: dict[str, int]
    grtp_fields: list[str]
    grtp_choices: dict[str, dict[str, float]]
    attention_importance: dict[str, float] = {}
