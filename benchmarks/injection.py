"""How soon drift is found, and rightly blamed, when a change of known time, size and group is put into a real trace.

The trace is replayed once. At each of some random moments the engine is copied, and each copy meets one change.
"""

from __future__ import annotations

import argparse
import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

import erelong
from benchmarks.changes import CHANGES, Change
from connectors.feed.history import History
from connectors.jobs.attempt import JobAttempt
from erelong_protocol.settings import BASE_MEMBERS, Settings
from erelong_protocol.trends import Drift
from predictors.engine.engine import Engine
from predictors.targets import RUNTIME

HOUR, DAY = 3600, 86400
FIND_SECONDS, FOLLOW_SECONDS = 3 * DAY, 10 * DAY
WARM_UP_JOBS = 3000
SHARES = 0.1, 0.8
"""A partition is changed only if it has this much of the next three days' jobs."""


class Trial(NamedTuple):
    """The seconds from a change to its first alert, to the first that names its group, and to its ranges holding."""

    alerted: float = math.inf
    named: float = math.inf
    recovered: float = math.inf


def read(trace: Path, jobs: int) -> list[JobAttempt]:
    """Where a trace has more queues than partitions, those stand for them."""
    history = erelong.read_events([trace], erelong.ReadOptions(cluster="trace", timezone="UTC"), lambda _: None)
    attempts = [one for one in history.attempts if one.job.submit_time and one.job.end_time][:jobs]
    if len({one.job.qos for one in attempts}) <= len({one.job.partition for one in attempts}):
        return attempts
    return [replace(one, job=replace(one.job, partition=one.job.qos)) for one in attempts]


def trials_at(
    moment: float, engine: Engine, attempts: Sequence[JobAttempt], changes: Sequence[Change], rng: random.Random
) -> dict[str, Trial]:
    """The `engine` has had every event before `moment`."""
    ahead = [one for one in attempts if _submitted(one) < moment + FOLLOW_SECONDS and one.job.latest_time >= moment]
    shares = Counter(one.job.partition for one in ahead if moment <= _submitted(one) < moment + FIND_SECONDS)
    large = sorted(name for name, jobs in shares.items() if name and SHARES[0] <= jobs / shares.total() <= SHARES[1])
    partition, snapshot, trials = rng.choice(large) if large else None, engine.snapshot(), {}
    for change in changes:
        if partition or not change.local:
            where = partition if change.local else None
            changed = [_changed(one, change, where, moment, rng) for one in ahead]
            trials[change.name] = _follow(Engine.restore(snapshot), changed, change.target, where, moment)
    return trials


def _submitted(attempt: JobAttempt) -> float:
    return attempt.job.submit_time or 0


def _changed(one: JobAttempt, change: Change, partition: str | None, moment: float, rng: random.Random) -> JobAttempt:
    began = (one.job.start_time or 0) if change.target == RUNTIME.name else _submitted(one)
    is_changed = began >= moment and partition in (None, one.job.partition)
    return replace(one, job=change.alter(one.job, rng)) if is_changed else one


def _follow(engine: Engine, attempts: list[JobAttempt], target: str, partition: str | None, moment: float) -> Trial:
    alerts: list[Drift] = []
    right: list[Drift] = []
    looked = moment
    for event in (event for event in History(attempts, time.time()) if event.time >= moment):
        if event.time > moment + (FOLLOW_SECONDS if right else FIND_SECONDS) or (right and right[0].recovered_at):
            break
        engine.apply(event)
        if event.time >= looked + HOUR / 2:
            drifts, looked = engine.trends().drifts, event.time
            alerts = [drift for drift in drifts if drift.alerts and drift.target == target and drift.time >= moment]
            right = [drift for drift in alerts if drift.partition == partition]
    moments = (alerts and alerts[0].time), (right and right[0].time), (right and right[0].recovered_at)
    return Trial(*((at or math.inf) - moment for at in moments))


def report(trials: dict[str, list[Trial]]) -> None:
    print(
        f"{'':22}{'trials':>7}{'alert, 1 d':>12}{'3 d':>5}{'named, 1 d':>12}{'3 d':>5}{'median h':>10}{'holds, h':>10}"
    )
    for name, tried in trials.items():
        named = [trial for trial in tried if trial.named <= FIND_SECONDS]
        alerted = [sum(trial.alerted <= span for trial in tried) for span in (DAY, FIND_SECONDS)]
        hours = [median(seconds) / HOUR for seconds in zip(*named or [Trial()], strict=True)]
        counts = f"{alerted[0]:12}{alerted[1]:5}{sum(trial.named <= DAY for trial in named):12}{len(named):5}"
        print(f"{name:22}{len(tried):7}{counts}{hours[1]:10.0f}{hours[2]:10.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.injection", description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--jobs", type=int, default=40_000, help="how many of its first jobs to use")
    parser.add_argument("--moments", type=int, default=10)
    parser.add_argument("--only", choices=[change.name for change in CHANGES], action="append")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    attempts, rng = read(args.trace, args.jobs), random.Random(args.seed)
    if len(attempts) <= WARM_UP_JOBS or _submitted(attempts[-1]) - _submitted(attempts[WARM_UP_JOBS]) < FIND_SECONDS:
        parser.error(f"{args.trace} needs three days of jobs after its first {WARM_UP_JOBS:,}")
    span = _submitted(attempts[WARM_UP_JOBS]), _submitted(attempts[-1]) - FIND_SECONDS
    moments = sorted(round(rng.uniform(*span)) for _ in range(args.moments))
    changes = [change for change in CHANGES if not args.only or change.name in args.only]
    engine, trials = Engine("trace", Settings(members=BASE_MEMBERS)), defaultdict(list)
    for event in History(attempts, time.time()):
        while moments and event.time >= moments[0]:
            for name, trial in trials_at(moments.pop(0), engine, attempts, changes, rng).items():
                trials[name].append(trial)
        if not moments:
            break
        engine.apply(event)
    report(trials)


if __name__ == "__main__":
    main()
