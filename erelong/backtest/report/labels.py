"""The report's labels for targets, features and GRTP's choices."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

from erelong.backtest.summary import title
from erelong.formatting import duration, percent, size
from predictors.features.extractor import QUEUE_BITS
from predictors.targets import EFFICIENCY, MEMORY, RESPONSE, RUNTIME, WAIT, WAIT_CLASS_EDGES, Target

TARGETS = {
    RUNTIME.name: ("Runtime", "How long a job runs once it has started."),
    WAIT.name: ("Wait", "From submit to start. A held job is forecast when it becomes eligible."),
    RESPONSE.name: ("Response", "From submit to end."),
    MEMORY.name: ("Memory", "The whole job's peak."),
    EFFICIENCY.name: ("CPU efficiency", "CPU time, as a share of what the job's CPUs could have given."),
}
ROLES = {"erelong": "", "limit": "baseline", "scheduler": "baseline", "last2": "baseline"}
GRADES = {"better": "better", "level": "no clear lead", "worse": "worse", "few": "too few jobs"}
DRIFTS = {
    "outcome": "outcomes were unlike their forecasts",
    "error": "erelong's error had risen",
    "forecast": "the forecasts had shifted",
}

_SCOPES = {
    "cluster": "the whole cluster",
    "partition": "the partition",
    "queue": "the partition and QOS",
    "size_class": "jobs of about this size",
    "account": "the account",
    "anyone": "anyone's jobs of this name and size",
    "user": "the user",
    "user_limit": "the user's jobs with this limit",
    "family": "the job's family",
    "family_cpus": "the family at this CPU count",
    "exact": "the family with this very request",
    "twin": "exact reruns",
    "array": "sibling array tasks",
}
_STATISTICS = {
    "last": "latest {}",
    "second": "second latest {}",
    "third": "third latest {}",
    "median": "median recent {}",
    "fast": "short-term mean {}",
    "slow": "long-term mean {}",
    "spread": "spread of {}",
    "low": "lowest recent {}",
    "high": "highest recent {}",
    "count": "number of known {} outcomes",
    "age": "age of the latest {}",
    "newest": "{} of the newest finished job",
    "newest_age": "age of the newest job with a known {}",
    "scaled": "latest {}, scaled to this request",
    "scaled_mean": "mean {}, scaled to this request",
    "used_up": "share that used all the {} asked for",
    "failed": "share that failed",
}
_QUEUE = {
    "waiting_jobs": "jobs waiting",
    "waiting_cpus": "CPUs waited for",
    "waiting_work": "work waiting",
    "running_jobs": "jobs running",
    "running_cpus": "CPUs in use",
    "oldest_waiting": "age of the oldest waiting job",
    "newest_waiting": "age of the newest waiting job",
    "oldest_running": "age of the oldest running job",
    "newest_running": "age of the newest running job",
    "free_cpus": "free CPUs",
    "room": "free CPUs against the request",
    "recent_room": "free CPUs against the request, by recent peaks",
    "free_jobs": "room for more jobs",
    "drain_time": "time to clear the waiting work",
    "turn_time": "time to start all waiting jobs",
    "since_submit": "time since the last submit",
    "submit_gap": "gap between the last two submits",
    "burst": "size of the current burst",
    "submit_rate": "rate of submits",
    "start_rate": "rate of starts",
    "daily_starts": "starts in the last day",
    "usage": "recent CPU usage",
}
_BACKFILL = {
    "room_expected": "time until there is room, by forecasts",
    "room_limits": "time until there is room, by limits",
    "start_expected": "projected start, by forecasts",
    "start_limits": "projected start, by limits",
    "own_start": "projected start among the user's own jobs",
    "own_next_end": "time until the user's next job ends",
    "hole": "how long the free CPUs stay free",
    "shortest_fitting": "lowest limit of a job that would fit, yet waits",
    "narrowest_waiting": "narrowest waiting job",
    "smaller_waiting": "smaller jobs waiting",
    "smaller_oldest": "age of the oldest smaller waiting job",
    "narrower_waiting": "narrower jobs waiting",
    "shorter_work": "work of shorter waiting jobs",
    "widest_waiting": "widest waiting job",
    "fitting_waiting": "jobs that would fit, yet wait",
}
_REQUEST = {
    "limit": "time limit",
    "time_limit_seconds": "time limit",
    "cpus": "CPUs",
    "gpus": "GPUs",
    "qos": "QOS",
    "memory_requested_bytes": "memory",
    "area": "CPUs times limit",
    "in_array": "part of an array",
    "odd_limit": "a limit that is not round",
    **{f"queue_bit{bit}": f"which partition and QOS (bit {bit})" for bit in range(QUEUE_BITS)},
    "hour": "hour of day",
    "hour_sine": "time of day (sine)",
    "hour_cosine": "time of day (cosine)",
}
_NODES = {
    "job_number": "jobs submitted since",
    "submit_time": "time since submit",
    "wait": "wait so far",
    "runtime": "runtime so far",
    "time_left": "time left of the limit",
    "cpus": "CPUs",
    "limit": "time limit",
    "memory": "memory asked for",
    "user_cpu_time": "the user's recent CPU time",
    "user_last_waits": "the user's last two waits",
    "status": "waiting, running or finished",
    "name": "job name",
    "queue": "partition and QOS",
    "request": "same name, CPUs and limit as the new job",
    "hour": "hour of day",
    "waiting_totals": "totals of the waiting jobs",
    "running_totals": "totals of the running jobs",
    "engine_features": "backfill, free CPUs and similar jobs' waits",
}
_HISTORIES = {target.short for target in (RUNTIME, WAIT, RESPONSE, MEMORY, EFFICIENCY)} | {"prompt_wait"}


def amount(value: float, target: Target) -> str:
    """A value of a target, with its unit."""
    if target is EFFICIENCY:
        return percent(value)
    return size(value) if target is MEMORY else duration(value)


def share(value: float) -> str:
    """A percentage that never rounds something to nothing."""
    return "under 0.1%" if 0 < value < 0.001 else percent(value, 1 if value < 0.1 else 0)


def wait_classes() -> list[str]:
    edges = [duration(edge) for edge in WAIT_CLASS_EDGES]
    return [f"under {edges[0]}", *(f"{low} to {high}" for low, high in pairwise(edges)), f"over {edges[-1]}"]


def feature(name: str) -> tuple[str, str]:
    """What a feature measures, and of what. A feature with no entry here gets a label made from its name."""
    group, _, rest = name.partition(".")
    scope, _, statistic = rest.partition(".")
    if group == "attribute":
        return rest, "the job's own attribute"
    if group == "member":
        return f"{title(rest)}'s prediction", "a member"
    if group == "request":
        return _label(_REQUEST, rest), "the request"
    if group == "backfill":
        return _label(_BACKFILL, rest), "backfill of the open jobs"
    if group == "queue" and statistic:
        return _label(_QUEUE, statistic), _label(_SCOPES, scope)
    if group == "forecast":
        return _label({}, rest), "erelong's own forecast"
    if group == "turn":
        return f"time until this job's turn ({_label({}, rest)})", "the user's waiting jobs"
    if group == "sum":
        return "runtime plus wait", "erelong's own forecasts"
    if group == "best_member":
        return "prediction of the best member lately", "the members"
    if group in _HISTORIES and statistic:
        return _STATISTICS.get(statistic, "{} " + _label({}, statistic)).format(_label({}, group)), _label(
            _SCOPES, scope
        )
    return _label({}, name), "computed by erelong"


def node_feature(name: str) -> str:
    return _label(_NODES, name)


def grtp_field(name: str) -> str:
    return name.removeprefix("attributes.") if name.startswith("attributes.") else _label(_REQUEST, name)


def grtp_threshold(choice: Mapping[str, float]) -> str:
    seconds, share = duration(choice["threshold_seconds"]), choice["threshold_share"]
    return f"{percent(share)} of the newest outcome, and at least {seconds}" if share else seconds


def _label(phrases: Mapping[str, str], name: str) -> str:
    return phrases.get(name, name.replace("_", " ").replace(".", " "))
