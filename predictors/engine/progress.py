"""Submitted work as steps, and when it will end. Its model learns from questions that it asks itself."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from erelong_protocol.facts import FutureStep
from erelong_protocol.plans import Progress, StepProgress
from erelong_protocol.records import CannotRunError, Job, Quantiles
from predictors.engine.batches import Batches, array_of
from predictors.engine.finish import Finish, Part, finish_of, runtimes_of, wait_of
from predictors.engine.forecaster import Forecaster
from predictors.engine.open_job import OpenJob
from predictors.engine.planning import future_part
from predictors.engine.prediction import Question
from predictors.engine.remaining import RemainingWait
from predictors.engine.steps import MAX_LINKED, WorkStep, awaited_by, steps_of
from predictors.engine.stragglers import straggler_among
from predictors.plausible import is_plausible
from predictors.targets import FINISH, REMAINING

MIN_BATCH = 4
QUIET_SECONDS = 120
"""A batch is first asked about once it has not grown for this long."""
FIRST_SHARE, LATER_SHARE = 0.9, 0.5
"""It is asked about again when it has shrunk to the first share, and then whenever it has shrunk by the second."""
PER_SUBMIT, YOUNG_FACTOR, YOUNG_QUESTIONS, MAX_CREDIT = 0.02, 10, 1500, 50.0
MAX_CHAIN = 10

_NOTHING_LEFT = Quantiles(0, 0, 0, 0, 0)


class WorkProgress:
    def __init__(self, forecaster: Forecaster, remaining: RemainingWait, batches: Batches) -> None:
        self._forecaster, self._workload = forecaster, forecaster.features.workload
        self._remaining, self._batches, self._stack = remaining, batches, forecaster.stacks[FINISH]

    def end_of(self, entries: Sequence[OpenJob], now: float) -> tuple[dict[str, int], Quantiles | None]:
        """Only the `tasks` and the `remaining_seconds` of their progress, which is much less work."""
        steps = steps_of(entries, self._workload, self._batches)
        finish = self._finish(steps, float(now), explained=False)[0] if len(steps) <= MAX_LINKED else None
        if finish is None or any(step.blocked for step in steps):
            return _tasks_of(steps), None
        return _tasks_of(steps), finish.predicted.distribution.quantiles(finish.offset)

    def of(self, cluster: str, entries: Sequence[OpenJob], now: float, ended: dict[str, int] | None = None) -> Progress:
        """The progress of these open jobs, and of those that their managers have yet to submit. It changes nothing."""
        steps = steps_of(entries, self._workload, self._batches)
        progress = Progress(cluster=cluster, issued_at=now, tasks=_tasks_of(steps, ended), remaining_seconds=None)
        progress = replace(progress, manager=next((step.manager for step in steps if step.manager), None))
        if len(steps) > MAX_LINKED:
            return replace(progress, blocked=f"it has over {MAX_LINKED:,} steps in a row, which is the limit")
        if not steps:
            return replace(progress, remaining_seconds=_NOTHING_LEFT)
        finish, places = self._finish(steps, float(now), explained=True)
        shown = [_shown(step, steps, finish, places.get(k)) for k, step in enumerate(steps)]
        if stuck := next((step for step in steps if step.blocked), None):
            return replace(progress, steps=shown, blocked=stuck.blocked, critical_step=stuck.id)
        if finish is None:
            return replace(progress, steps=shown, blocked="the simulation of the queue does not reach its end")
        remaining = finish.predicted.distribution.quantiles(finish.offset)
        return replace(progress, steps=shown, remaining_seconds=remaining, critical_step=steps[finish.critical[0]].id)

    def earn(self) -> None:
        batches = self._batches
        batches.credit = min(
            batches.credit + PER_SUBMIT * (YOUNG_FACTOR if batches.asked < YOUNG_QUESTIONS else 1), MAX_CREDIT
        )

    def pass_time(self, before: float, now: float) -> None:
        """Ask about the batches that have stopped growing, and about the chains that end in one job."""
        batches = self._batches
        while batches.arrivals and (moment := next(iter(batches.arrivals.values())) + QUIET_SECONDS) < now:
            members = batches.members[batch := batches.arrivals.popitem(last=False)[0]]
            if len(members) >= MIN_BATCH:
                batches.ask_at[batch] = int(FIRST_SHARE * len(members))
                self._ask(list(members.values()), max(moment, before), "batch")
            elif awaited_by(last := next(reversed(members.values())), self._workload):
                self._ask(self._chain_to(last), max(moment, before), "chain")

    def review_array(self, array_id: str, now: float) -> None:
        """Tell the simulation what an array's tasks have shown of their runtime."""
        tasks = self._batches.tasks_of(array_id)
        typical = next((task for task in reversed(tasks) if not task.edited_at), tasks[-1]) if tasks else None
        if typical and (prediction := typical.prediction):
            siblings = self._batches.siblings_of(typical)
            self._workload.review_array(array_id, typical.request.user, runtimes_of(prediction), siblings, now)

    def closed(self, entry: OpenJob, now: float, *, ended: bool) -> None:
        """Settle or hand on the questions of a job that has left its batch."""
        members, array_id = self._batches.members.get(entry.batch, {}), array_of(entry)
        if array_id and ended and entry.runtime is not None and self._batches.siblings_of(entry).has_doubled:
            self.review_array(array_id, now)
        for question in entry.forecasts.finishes:
            others = reversed(members.values()) if question.cause == "batch" else ()
            heir = next(
                (one for one in others if (one.request.submit_time or 0) <= question.asked_at and one.prediction), None
            )
            if heir:
                heir.forecasts.finishes += (question,)
                continue
            predicted, left = question.predicted, (entry.job.end_time or now) - question.begins_at
            if ended and left > 0 and is_plausible(REMAINING, left, entry.job):
                exact = entry.started_at is not None and entry.job.state != "requeued"
                self._stack.learn(predicted.example, predicted.distribution, left, now, exact=exact)
            else:
                self._stack.discard(predicted.example)
        if 1 < len(members) <= self._batches.ask_at.get(entry.batch, 0) and ended:
            self._batches.ask_at[entry.batch] = int(LATER_SHARE * len(members))
            self._ask(list(members.values()), now, "batch")

    def _chain_to(self, last: OpenJob) -> list[OpenJob]:
        chain = [last]
        for entry in chain:
            for job_id in awaited_by(entry, self._workload) if len(chain) < MAX_CHAIN else ():
                chain += (one for one in self._remaining.entries_of(job_id) if one not in chain[:MAX_CHAIN])
        return sorted(chain, key=lambda entry: (entry is last, entry.request.submit_time or 0))

    def _ask(self, entries: list[OpenJob], moment: float, kind: str) -> None:
        batches, holder = self._batches, entries[-1].forecasts
        if batches.credit < 1 or holder.prediction is None:
            return
        batches.credit, batches.asked = batches.credit - 1, batches.asked + 1
        steps = steps_of(entries, self._workload, batches, whole=kind == "batch")
        finish, places = self._finish(steps, moment, explained=False)
        if finish and len(places) == len(steps):
            self._stack.begin(finish.predicted.example, moment + finish.offset, moment, jobs=math.inf)
            holder.finishes += (Question(moment, moment + finish.offset, finish.predicted, None, kind),)

    def _finish(self, steps: list[WorkStep], now: float, *, explained: bool) -> tuple[Finish | None, dict[int, int]]:
        """The finish of the steps that are not blocked, and each one's place among those."""
        parts: list[Part] = []
        places: dict[int, int] = {}
        for number, step in enumerate(steps):
            after = [places[k] for k in step.after if k in places]
            if step.future:
                part = self._future(step, step.future, steps, after, now)
            else:
                part = self._submitted(step, after, now, explained=explained)
            if part and not step.blocked and len(after) == len(step.after):
                places[number] = len(parts)
                parts.append(part)
        return finish_of(parts, self._forecaster, now, by_part=explained) if parts else None, places

    def _submitted(self, step: WorkStep, after: list[int], now: float, *, explained: bool) -> Part | None:
        questions: list[Question] = []
        if waiting := [entry for entry in step.entries if entry.started_at is None]:
            last = self._remaining.first_blocked(waiting) or waiting[-1]
            answers = [
                self._remaining.answer(one, now, explained=explained) for one in dict.fromkeys((waiting[0], last))
            ]
            step.cause, step.blocked = answers[0].cause, step.blocked or answers[0].blocked or answers[-1].blocked
            questions = [answer.question for answer in answers if answer.question]
        keys = [entry.key for entry in step.entries if self._workload.group_of(entry.key)]
        if len(keys) < len(step.entries):
            step.blocked = step.blocked or "some of its jobs are known only from history so far"
        if step.blocked:
            return None
        like, running = step.entries[-1], [entry for entry in step.entries if entry.started_at is not None]
        request = replace(like.request, job_id="what-if")
        prediction = self._forecaster.predict(request, like.scopes, now, queued=False, keep=False)
        return Part(
            prediction,
            after,
            [wait_of(question.predicted.distribution, question.offset) for question in questions],
            keys,
            is_alike=len({entry.scopes.exact for entry in step.entries}) == 1,
            earliest=min((question.offset for question in questions), default=0),
            issued=step.entries[0].prediction,
            siblings=self._batches.siblings_of(like),
            straggler=straggler_among(running, self._batches, now),
            latest=math.inf if waiting else self._latest_end(running, now),
        )

    def _latest_end(self, running: list[OpenJob], now: float) -> float:
        """The seconds that their limits leave these jobs. Nothing bounds one that has outrun its limit."""
        left = [self._forecaster.longest_run(one.request) - max(now - (one.started_at or 0), 0) for one in running]
        return max(left) if min(left) > 0 else math.inf

    def _future(
        self, step: WorkStep, future: FutureStep, steps: list[WorkStep], after: list[int], now: float
    ) -> Part | None:
        like = step.like
        job = Job(job_id=step.id, cluster=like.cluster, user=like.user, account=like.account, family=future.family)
        if step.array_id:
            job = replace(like, job_id=step.id)
        ids = tuple(steps[k].array_id or steps[k].id for k in step.after)
        try:
            return future_part(job, None, future.count, after, ids, self._forecaster, now)
        except CannotRunError as error:
            step.blocked = str(error)
            return None


def _tasks_of(steps: list[WorkStep], ended: dict[str, int] | None = None) -> dict[str, int]:
    return dict(sorted(sum((step.tasks for step in steps), Counter(ended)).items()))


def _shown(step: WorkStep, steps: list[WorkStep], finish: Finish | None, place: int | None) -> StepProgress:
    waiting = next((entry for entry in step.entries if entry.started_at is None), None)
    first = waiting or next(iter(step.entries), None)
    starts, ends = (finish.starts[place], finish.ends[place]) if finish and place is not None else (None, None)
    return StepProgress(
        id=step.id,
        job_id=first.job.job_id if first else None,
        name=step.name,
        tasks=dict(sorted(step.tasks.items())),
        after=[steps[k].id for k in step.after],
        start_seconds=starts if waiting or step.future else None,
        finish_seconds=ends,
        cause=step.cause,
        blocked=step.blocked,
    )
