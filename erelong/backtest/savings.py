"""What users would have saved by asking for less wherever `erelong advise` said so, and what that would have cost.

Advice is taken at each job's submit, and judged at its end. Every job counts, however long the history.
"""

from __future__ import annotations

from dataclasses import dataclass

from erelong_protocol.advice import Advice, Suggestion
from erelong_protocol.records import Event, Job
from predictors.engine.engine import Engine


@dataclass
class Saving:
    """For one resource, over the `jobs` that asked for it and whose use is known.

    `asked` and `freed` are in CPU-seconds for time, and in byte-seconds for memory. `lost` is the CPU-seconds that the
    jobs which were `cut_short` would have held by then, at most.
    """

    jobs: int = 0
    lowered: int = 0
    cut_short: int = 0
    asked: float = 0
    freed: float = 0
    lost: float = 0

    @property
    def share(self) -> float:
        return self.freed / self.asked if self.asked else 0

    def add(self, suggestion: Suggestion, used: float, *, stopped: bool, weight: float, at_stake: float) -> None:
        """A job that its own request `stopped` needed more than it used, so less is never enough for it."""
        if not suggestion.asked:
            return
        self.jobs += 1
        self.asked += weight * suggestion.asked
        if suggestion.verdict != "lower" or suggestion.advised is None:
            return
        self.lowered += 1
        if stopped or used > suggestion.advised:
            self.cut_short += 1
            self.lost += at_stake
        else:
            self.freed += weight * (suggestion.asked - suggestion.advised)


class Savings:
    def __init__(self, engine: Engine) -> None:
        self.time, self.memory = Saving(), Saving()
        self._engine = engine
        self._open: dict[str, Advice] = {}

    def observe(self, event: Event) -> None:
        """Take in an event that the engine has just applied."""
        if (job := event.job) is None:
            return
        if event.kind == "submitted" and (advice := self._engine.advice_for(job)):
            self._open[job.key] = advice
        elif event.kind in ("ended", "withdrawn") and (advice := self._open.pop(job.key, None)):
            self._judge(advice, job)

    def _judge(self, advice: Advice, job: Job) -> None:
        if (seconds := job.runtime_seconds) is None or job.state == "requeued":
            return
        cpus = job.cpus or 1
        until_cut = min(seconds, advice.time.advised or seconds)
        self.time.add(advice.time, seconds, stopped=job.state == "timeout", weight=cpus, at_stake=cpus * until_cut)
        if (killed := job.state == "out_of_memory") or job.memory_used_bytes:
            used = job.memory_used_bytes or 0
            self.memory.add(advice.memory, used, stopped=killed, weight=seconds, at_stake=cpus * seconds)
