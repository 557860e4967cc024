"""What `erelong eta` prints."""

from __future__ import annotations

from collections.abc import Iterator

from erelong.owner import progress_text, words
from erelong.owner.eta import Eta, Etas, Window
from erelong.owner.reasons import in_words, is_blocked
from erelong_protocol.explanation import Explanation, QueuePosition
from erelong_protocol.plans import Progress
from erelong_protocol.records import OPEN_STATES

MAX_INFLUENCES, MAX_RUNTIMES = 3, 8
MAX_SIMILAR, MAX_CAUSES = 5, 5
NOTABLE_TIMEOUT = 0.1

_STATES = {
    "pending": "is waiting",
    "held": "is held",
    "running": "is running",
    "completed": "has completed",
    "failed": "has failed",
    "timeout": "was stopped at its time limit",
    "out_of_memory": "ran out of memory",
    "cancelled": "was cancelled",
    "requeued": "was requeued",
}
_NO_HOLD = ("Dependency", "BeginTime", "JobArrayTaskLimit")
"""Such a job is `held` to the service, but in Slurm's words a held job is one that someone must release."""
_VAGUE = ("none", "queue", "backlog", "unknown")
_TARGETS = {"runtime_seconds": "runtime", "wait_seconds": "wait", "memory_bytes": "memory"}


def eta_lines(etas: Etas, now: float) -> Iterator[str]:
    jobs, work = etas.jobs, etas.progress
    if not (jobs or (work and work.tasks)):
        yield f"You have no open jobs on {etas.cluster}."
        return
    is_one = len(jobs) == 1 and (work is None or etas.asked == jobs[0].job_id or sum(work.tasks.values()) == 1)
    if is_one:
        yield from _one(jobs[0], now)
    if work and sum(work.tasks.values()) > is_one:
        yield from _work(etas, work, now)
        yield from () if is_one else _causes(jobs, now)
    ranges = "Each range holds about 8 times in 10. " * any(eta.runtime_seconds for eta in jobs)
    yield f"{ranges}Times are in {words.local(now):%Z}, as of {words.moment(etas.as_of, now)}."
    yield f"Follow it at {etas.url}"
    for eta in jobs:
        if eta.explanation:
            yield from explanation_lines(eta.explanation, now)


def _one(eta: Eta, now: float) -> Iterator[str]:
    name, place = f" ({eta.name})" * bool(eta.name), f" in {eta.partition}" * bool(eta.partition)
    state = _STATES["pending" if (eta.reason or "").startswith(_NO_HOLD) else eta.state]
    yield f"Job {eta.job_id}{name} {state}{place * (eta.state in OPEN_STATES)}."
    queued = "Requeued" if eta.attempt > 1 else "Submitted"
    facts = ((queued, eta.submit_time), ("Started", eta.start_time), ("Ended", eta.end_time))
    rows = [(title, words.moment(time, now)) for title, time in facts if time is not None]
    for title, window in (("Starts", eta.start), ("Ends", eta.end)):
        if window:
            rows.append((title, f"{_span(window, now)}, around {words.moment(window.p50, now)}"))
    rows += _no_start(eta)
    if (runtime := eta.runtime_seconds) and eta.state != "running":
        rows.append(("Runs for", f"{words.duration(runtime.p10)} to {words.duration(runtime.p90)}"))
    rows += _why(eta, now)
    if (eta.timeout_probability or 0) >= NOTABLE_TIMEOUT:
        rows.append(("Note", f"its chance of reaching its time limit is {eta.timeout_probability:.0%}"))
    if eta.confidence == "cold":
        rows.append(("Note", "no job like it has finished yet, so this is a rough guess"))
    yield from words.table(rows)


def _work(etas: Etas, work: Progress, now: float) -> Iterator[str]:
    steps = work.steps
    if etas.asked is None:
        title = "Your open work"
    elif len(steps) > 1:
        title = "The whole workflow"
    else:
        title = f"Array {steps[0].id if steps else etas.asked}" + "".join(f" ({one.name})" for one in steps if one.name)
    yield progress_text.summary(title, work, now)
    if len(steps) > 1 or etas.asked is None:
        yield from progress_text.tree(work, now)
    if work.blocked and not any(eta.blocked == work.blocked for eta in etas.jobs):
        yield from words.table([("Why", work.blocked)])


def _causes(jobs: list[Eta], now: float) -> Iterator[str]:
    causes: dict[object, Eta] = {}
    for eta in jobs:
        causes.setdefault((eta.reason, eta.cause and eta.cause.kind, *_no_start(eta)), eta)
    for eta in list(causes.values())[:MAX_CAUSES]:
        if why := [*_no_start(eta), *_why(eta, now)]:
            yield f"Job {eta.job_id}:"
            yield from words.table(why)


def _no_start(eta: Eta) -> list[tuple[str, str]]:
    if eta.state not in ("pending", "held") or eta.start or not eta.runtime_seconds:
        return []
    is_free = eta.state == "pending" or is_blocked(eta.reason, eta.partition)
    return [("Starts", "not as things stand" if is_free else "unknown until it is free to start")]


def _span(window: Window | None, now: float) -> str:
    return words.span(window.p10, window.p90, now) if window else "unknown"


def _why(eta: Eta, now: float) -> list[tuple[str, str]]:
    """The scheduler's reason is the surer where it names an obstacle, and the vaguer where a job just queues."""
    cause, why = eta.cause, in_words(eta.reason) if eta.reason else eta.blocked
    if eta.blocked and not (eta.state == "held" or is_blocked(eta.reason, eta.partition)):
        why = eta.blocked
    elif cause and not (eta.reason and cause.kind in _VAGUE):
        why = words.cause(cause, now) + f" ({eta.reason})" * bool(eta.reason)
    rows = [("Why", why)] if why else []
    return rows + _standing(eta.standing) if eta.standing else rows


def _standing(standing: QueuePosition) -> list[tuple[str, str]]:
    ahead = "no job has waited longer"
    if standing.jobs_ahead:
        own = f", {standing.own_jobs_ahead:,} of them the same user's" * bool(standing.own_jobs_ahead)
        ahead = f"behind {words.count(standing.jobs_ahead, 'older job')} for {words.count(standing.cpus_ahead, 'CPU')}"
        ahead += own
    running = f"{words.count(standing.running_jobs, 'job')} on {words.count(standing.running_cpus, 'CPU')}"
    return [("Queue", ahead), ("Running", f"{running}, with about {standing.free_cpus:,} free")]


def explanation_lines(explanation: Explanation, now: float) -> Iterator[str]:
    yield ""
    if not explanation.similar_jobs:
        yield "No job with the same user and a like name has finished yet."
    else:
        yield "The latest similar jobs, with the same user and a like name:"
        rows = [("Job", "Ended", "State", "CPUs", "Limit", "Ran for", "Memory")]
        rows += [
            (
                job.job_id,
                "-" if job.end_time is None else words.moment(job.end_time, now),
                job.state,
                f"{job.cpus:g}" if job.cpus else "-",
                words.duration(job.time_limit_seconds) if job.time_limit_seconds else "-",
                "-" if job.runtime_seconds is None else words.duration(job.runtime_seconds),
                words.size(job.memory_used_bytes) if job.memory_used_bytes else "-",
            )
            for job in explanation.similar_jobs[:MAX_SIMILAR]
        ]
        yield from words.table(rows)
    if catalogue := explanation.catalogue:
        alike = f" that match it in {', '.join(catalogue.fields)}" * bool(catalogue.fields)
        yield f"GRTP's catalogue has {words.count(len(catalogue.runtimes_seconds), 'similar job')}{alike}:"
        latest = ", ".join(map(words.duration, catalogue.runtimes_seconds[-MAX_RUNTIMES:]))
        yield from words.table(
            [("Latest runtimes", latest), ("Its forecast", words.duration(catalogue.forecast_seconds))]
        )
    influences = [
        (_TARGETS.get(target, target), f"x {influence.factor:g}", influence.meaning)
        for target, ranked in explanation.influences.items()
        for influence in ranked[:MAX_INFLUENCES]
    ]
    if influences:
        yield "The main influences, against an average job:"
        yield from words.table(influences)
