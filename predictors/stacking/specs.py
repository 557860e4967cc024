"""For each target: what its models read, and where its distribution may put its weight."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from predictors.scheduler.features import SIMULATED
from predictors.stacking.derived import AS_GIVEN, FOR_REMAINING, FOR_RESPONSE, FOR_WAIT
from predictors.targets import EFFICIENCY, FINISH, MEMORY, REMAINING, RESPONSE, RUNTIME, WAIT, WAIT_CLASS_EDGES

PARTS = "parts"
"""Stands in for the torch members on response time: the sum of the wait and the runtime forecast with them."""


class Component(NamedTuple):
    """A component of the mixture, whose mean starts out `shift` from the input named `anchor`.

    The network sets its weight, multiplies its `scale`, and moves it in steps of `offset_scale`. A job for which the
    anchor is missing has no such component.
    """

    anchor: str
    scale: float
    offset_scale: float
    shift: float = 0.0
    log_weight: float = 0.0


@dataclass(frozen=True)
class TargetSpec:
    """`features` are prefixes of feature names. `derivation` says how `derive` makes the inputs named in
    `derived`. A `simulated` target also leans on the simulation, which is `proven` if other targets' models have
    corrected it already.

    `trees` says whether the target has boosted trees. One without is centred on `derived[0]` if it has that,
    else on its best member. `step_interval` is how many examples and outcomes pass between a mature network's steps,
    unless `step_seconds` pass first. `edges` are values for which the probability of staying below is published.
    `neural` names the torch members that predict the target.

    For a job whose inputs' mean squared standard score is beyond `reach`, the network would only extrapolate its
    noise. The outlying inputs then fade towards their means.
    """

    features: tuple[str, ...]
    components: tuple[Component, ...]
    derived: tuple[str, ...] = ()
    derivation: int = AS_GIVEN
    simulated: bool = False
    proven: bool = False
    trees: bool = True
    step_interval: int = 32
    step_seconds: float = 86400
    edges: tuple[float, ...] = ()
    neural: tuple[str, ...] = ()
    reach: float = math.inf


def _near(prefix: str, anchors: str, scale: float, offset_scale: float) -> tuple[Component, ...]:
    return tuple(Component(prefix + anchor, scale, offset_scale) for anchor in anchors.split())


_ANYWHERE = (
    Component("centre", 0.4, 1.0, log_weight=1.5),
    Component("centre", 0.1, 0.3),
    Component("centre", 0.4, 1.0, shift=-1.5, log_weight=1.0),
    Component("centre", 0.5, 1.0, shift=1.2, log_weight=1.5),
    Component("trees", 0.15, 0.2),
)

_TURNS = ("turn.median", "turn.mean", "turn.p90", "turn.now")
_RUNTIMES = ("forecast.runtime_p10", "forecast.runtime_p50", "forecast.runtime_p90")
_WAITS = ("forecast.wait_p10", "forecast.wait_p50", "forecast.wait_p90")
_SUMS = tuple(f"sum.{pair}" for pair in ("50_50", "10_10", "90_90", "90_10", "50_90", "10_50", "90_50", "limit_10"))
_OWN_QUEUE = ("queue.user.", "queue.exact.")

TARGET_SPECS = {
    RUNTIME: TargetSpec(
        features=("request.", "attribute.", "runtime.", *_OWN_QUEUE),
        neural=("bigru", "script"),
        reach=2.0,
        components=(
            *_ANYWHERE,
            Component("floor", 0.02, 0.2),  # a crash at the start
            Component("request.limit", 0.01, 0.02),  # a time-out
            Component("request.limit", 0.2, 0.5, shift=-0.5),
            Component("member.grtp", 0.04, 0.05),
            *_near("runtime.exact.", "newest last second median high", 0.04, 0.05),
            *_near(
                "runtime.",
                "twin.last array.last user_limit.newest user.newest user.scaled family_cpus.median",
                0.04,
                0.05,
            ),
        ),
    ),
    WAIT: TargetSpec(
        features=(
            "request.",
            *(f"{kind}.{scope}." for kind in ("queue", "wait") for scope in ("cluster", "partition", "queue", "user")),
            "backfill.",
            "standing.",
            "bound.",
            "prompt_wait.",
            "runtime.user.slow",
        ),
        derived=(*_RUNTIMES, *_TURNS),
        derivation=FOR_WAIT,
        simulated=True,
        neural=("bigru", "gat"),
        step_seconds=1800,
        edges=tuple(edge - 0.5 for edge in WAIT_CLASS_EDGES),  # a wait of exactly 60 s is in the second class
        components=(
            *_ANYWHERE,
            Component("floor", 0.02, 0.1, log_weight=1.0),  # no wait at all
            Component("floor", 0.2, 0.5, shift=0.5),  # the scheduler's next round
            # One for each longer wait class, whatever the other inputs suggest.
            *(Component("floor", 0.4, 0.3, shift) for shift in (1.4, 3.2, 5.2, 7.2)),
            *_near("backfill.", "room_expected start_expected start_limits own_start own_next_end", 0.2, 0.5),
            Component("backfill.start_expected", 0.05, 0.1),
            *_near("", "bound.own.lower_fresh wait.user.newest", 0.2, 0.5),
            *_near("", "queue.user.drain_time standing.own_smaller_oldest", 0.2, 0.5),
            *_near("", " ".join(_TURNS), 0.2, 0.5),
        ),
    ),
    # Quantiles don't add, so response time gets a distribution of its own. The sums are only places to look.
    RESPONSE: TargetSpec(
        features=("request.", "backfill.", "response.", "wait.user.", "wait.exact.", *_OWN_QUEUE),
        derived=(*_SUMS, *_RUNTIMES, *_WAITS),
        derivation=FOR_RESPONSE,
        neural=(PARTS,),
        components=(
            *_ANYWHERE,
            *_near("", "forecast.runtime_p50 sum.limit_10", 0.05, 0.1),
            *_near("", "sum.90_10 response.exact.newest", 0.1, 0.3),
            *_near("sum.", "10_10 50_90 10_50 90_50", 0.2, 0.5),
        ),
        trees=False,
    ),
    MEMORY: TargetSpec(
        features=("request.", "attribute.", "memory."),
        components=(
            *_ANYWHERE,
            Component("floor", 0.02, 0.2),
            Component("request.memory", 0.01, 0.02),
            *_near("memory.exact.", "newest median high", 0.02, 0.05),
            *_near(
                "memory.",
                "twin.last array.last family_cpus.last family.scaled user.scaled user.scaled_mean",
                0.02,
                0.05,
            ),
        ),
    ),
    EFFICIENCY: TargetSpec(
        features=("request.", "efficiency."),
        components=(
            Component("centre", 0.3, 0.5, log_weight=1.5),
            Component("centre", 0.05, 0.2),
            Component("floor", 0.02, 0.1),
            Component("floor", 0.02, 0.05, shift=math.log(1 + 1 / EFFICIENCY.floor)),  # every CPU busy
            *_near("efficiency.", "exact.last exact.median user.median", 0.02, 0.05),
        ),
        trees=False,
        step_interval=96,
    ),
    REMAINING: TargetSpec(
        features=("request.", "queue.", "backfill.", "standing.", "bound.", "wait.", "prompt_wait."),
        derived=("first.p50", "first.p10", "first.p90", *_RUNTIMES, *_TURNS),
        derivation=FOR_REMAINING,
        simulated=True,
        step_interval=16,
        components=(
            *_ANYWHERE,
            Component("floor", 0.2, 0.5, shift=0.5),
            *(Component("floor", 0.4, 0.3, shift) for shift in (3.2, 5.2, 7.2)),
            *_near("backfill.", "room_expected start_expected start_limits own_start own_next_end", 0.2, 0.5),
            Component("backfill.start_expected", 0.05, 0.1),
            *_near("standing.", "age own_work drained", 0.2, 0.5),
            *_near("", "first.p50 turn.mean", 0.2, 0.5),
        ),
    ),
    FINISH: TargetSpec(
        features=("request.", *SIMULATED[:4], "runtime.exact.", "runtime.user.slow", "wait.user.", *_OWN_QUEUE),
        derived=(
            *(f"finish.{name}" for name in ("expected", "early", "late", "simulated", "running", "tail", "first")),
            *(f"finish.last_{name}" for name in ("p10", "p50", "p90")),
            *_RUNTIMES,
            *(
                f"finish.{name}"
                for name in ("jobs", "running_rows", "ended", "depth", "sibling_mean", "sibling_spread")
            ),
        ),
        simulated=True,
        proven=True,
        trees=False,
        step_interval=8,
        components=(
            *_ANYWHERE[:4],
            *_near("finish.", "early late simulated running tail last_p50", 0.2, 0.5),
            *_near("", "forecast.runtime_p50 request.limit queue.exact.turn_time", 0.2, 0.5),
        ),
    ),
}
