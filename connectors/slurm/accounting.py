"""The `sacct` poller. It talks only to slurmdbd, with a bounded number of calls a round however long the queue."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import IO, Any, NamedTuple

import msgspec
from msgspec import Struct

from connectors.formats.base import trim
from connectors.history import History
from connectors.ledger import LONGEST_SILENCE
from connectors.slurm.commands import MARK, TIMEOUT_SECONDS, CommandError, Steps, rows
from connectors.slurm.ids import AHEAD, Heads
from connectors.slurm.poller import DELIVERY, SlurmPoller
from connectors.slurm.scripts import Scripts
from connectors.source import Sighting
from connectors.story import ENDED, Story

log = logging.getLogger(__name__)

COLUMNS = (
    *("JobID", "JobIDRaw", "User", "UID", "Account", "QOS", "Partition", "State", "Submit", "Eligible", "Start", "End"),
    *("ElapsedRaw", "Timelimit", "ReqCPUS", "ReqNodes", "ReqMem", "ReqTRES", "AllocTRES", "Priority", "Reason"),
    *("ExitCode", "NTasks", "MaxRSS", "AveRSS", "TRESUsageInTot", "TotalCPU", "NodeList", "Constraints", "WCKey"),
    *("WorkDir", "JobName"),
)
ENDED_JOBS = "--state=BF,CA,CD,DL,F,NF,OOM,PR,RQ,TO"
NO_STEPS = "--allocations"
"""Steps cost slurmdbd a query for each job, and matter only once that is over."""

CHUNK = 500
"""How many open jobs one call asks for."""
MOST_PROBES = 4
OVERLAP = 600
"""Each query reaches this far back, since records get to the database late."""
EXPECTED_SECONDS = 120
CHANGES_SECONDS, SURVEY_SECONDS, DEEP_SECONDS = 10, 30, 3600
LISTING_SHARE = 0.03
"""The most of the time that is spent on each kind of listing."""
LISTING_TIMEOUT = 600

WINDOW_JOBS = 5000
SHORTEST_WINDOW, FIRST_WINDOW, LONGEST_WINDOW = 600, 3600, 4 * 86400
_MOST_SKIPPED = 50_000
MOST_RANGES = 10_000
_STEP_SECONDS = 10

_STATE = slice(COLUMNS.index("State"), COLUMNS.index("Start"))
_REQUEST, _END = map(COLUMNS.index, ("ReqTRES", "End"))
_NUMBER = re.compile(r"[0-9]+")


class _Cursor(Struct):
    since: int
    """Where history began."""
    until: int
    """Everything before this time has been told."""
    heads: Heads = msgspec.field(default_factory=Heads)


class _Found(NamedTuple):
    """The stories of one row, with its raw id."""

    number: int
    stories: list[Story]


class Accounting(SlurmPoller):
    name = "sacct"
    columns = COLUMNS
    usual_seconds = 2

    @property
    def history_from(self) -> float:
        return self._cursor.since

    def snapshot(self) -> Any:
        return super().snapshot() | {"cursor": msgspec.to_builtins(self._cursor)}

    def _restore(self, saved: Any) -> None:
        now = self._clock()
        since = int(max(now - self._polling.history_days * 86400, 86400))
        self._cursor = msgspec.convert(saved["cursor"], _Cursor) if saved else _Cursor(since, since)
        self._cursor.until = min(self._cursor.until, int(now) - 1)
        self._scripts = Scripts(self._commands, self._ledger) if self._polling.scripts else None
        self._window = FIRST_WINDOW
        self._expected: dict[int, float] = {}
        """Ids that should have a new row soon, and until when they are asked for."""
        self._ranges: dict[str, list[str]] = {}
        """The state last told of the waiting rest of each array, which may be thousands of tasks."""
        self._sweep: list[int] = []
        self._sweep_from = self._swept_at = self._found_at = now
        self._deep_at = -math.inf
        self._listings: dict[tuple[str, ...], tuple[float, float]] = {}
        """When each last began, and when it is next due."""

    def _round(self) -> Steps[None]:
        if self._cursor.until < self._live_since:
            yield from self._catch_up()
            self._found_at = self._clock()
        began = self._clock()
        yield from self._probe()
        yield from self._check_open()
        # The survey finds the head again after a gap in the ids. A long queue is spared it while new jobs are found.
        if len(self._ledger.open) < CHUNK or began - self._found_at >= SURVEY_SECONDS:
            yield from self._list(NO_STEPS, every=SURVEY_SECONDS, lag=EXPECTED_SECONDS)
        # To the minute, so that an idle cluster's position seldom changes.
        self._cursor.until = max(self._cursor.until, int(began) // 60 * 60)

    def _probe(self) -> Steps[None]:
        """Ask for the next ids, and for those that were skipped: rows don't reach the database in order."""
        now, heads = self._clock(), self._cursor.heads
        self._expected = {number: until for number, until in self._expected.items() if until > now}
        expected = list(islice(reversed(self._expected), CHUNK))
        for _ in range(MOST_PROBES):
            before = heads.both
            yield from self._tell(now - OVERLAP, _jobs([*heads.ahead(), *expected]))
            if heads.both != before:
                self._found_at = now
            if all(abs(new - old) < AHEAD // 2 for old, new in zip(before, heads.both, strict=True)):
                return
            expected = []

    def _check_open(self) -> Steps[None]:
        """Ask for the youngest open jobs, which change soonest, and for the next chunk of a sweep through the rest."""
        now = self._clock()
        if not self._sweep:
            self._sweep = sorted(_numbers(self._ledger.open), reverse=True)
            self._sweep_from, self._swept_at = self._swept_at - OVERLAP, now
            if now - self._deep_at >= DEEP_SECONDS:
                # An end may be recorded long after it happened, as when the controller could not reach the database.
                self._sweep_from, self._deep_at = now - LONGEST_SILENCE, now
        if chunk := self._sweep[-CHUNK:]:
            yield from self._tell(self._sweep_from, _jobs(chunk))
            del self._sweep[-CHUNK:]
        if len(chunk) == CHUNK:
            yield from self._tell(now - OVERLAP, _jobs(_numbers(islice(reversed(self._ledger.open), CHUNK))))
            yield from self._list(ENDED_JOBS, every=CHANGES_SECONDS, lag=2 * CHANGES_SECONDS)
            yield from self._list(NO_STEPS, "--state=R", every=CHANGES_SECONDS, lag=0)

    def _list(self, *selection: str, every: float, lag: float) -> Steps[None]:
        """If it is due, list jobs by time. The cost of that grows with the cluster, and so does the pause after it."""
        began = self._clock()
        last, due = self._listings.get(selection, (began, -math.inf))
        if began >= due:
            self._listings[selection] = last, began + LISTING_TIMEOUT  # if it fails, let the other calls go on
            yield from self._tell(max(last, self._live_since) - lag, *selection)
            self._listings[selection] = began, began + max(every, (self._clock() - began) / LISTING_SHARE)

    def _tell(self, since: float, *selection: str) -> Steps[None]:
        """Hand over jobs as they are now."""
        now, heads = self._clock(), self._cursor.heads
        before, seen = heads.both, set()
        sightings: list[Sighting] = []
        without_steps: list[int] = []
        ranges: dict[str, list[str]] = {}
        # The end is in the future, since this machine's clock may be behind the controller's.
        with (yield from self._ask(since, now + OVERLAP, *selection)) as output:
            for found in self._read(output, ranges):
                seen.add(found.number)
                self._note(found, math.inf)
                if NO_STEPS in selection and found.stories and found.stories[0].stage == ENDED:
                    if not self._ledger.is_over(found.stories[0].job):
                        without_steps.append(found.number)
                    continue
                sightings += (self._sighting(story) for story in found.stories if self._is_ready(story, now))
                if len(sightings) >= DELIVERY:
                    yield from self._deliver(sightings)
                    sightings = []
        yield from self._deliver(sightings)
        self._expect(heads.passed(before, AHEAD) - seen)
        self._expect(without_steps)
        self._ranges |= ranges
        trim(MOST_RANGES, self._ranges)

    def _is_ready(self, story: Story, now: float) -> bool:
        job = story.job
        if job.end_time is None:
            return True
        if job.key not in self._ledger.open:
            return job.end_time >= self._cursor.since
        # A job that is killed ends before its steps do, and they hold its memory use.
        killed = job.state in ("cancelled", "timeout", "out_of_memory") and not story.interrupted
        return not (killed and job.start_time and not job.memory_used_bytes and 0 <= now - job.end_time < _STEP_SECONDS)

    def _catch_up(self) -> Steps[None]:
        """Tell of the past in history's order, a window of time after another."""
        cursor, target = self._cursor, math.ceil(self._live_since)
        start = max(min(cursor.until, target) - OVERLAP, min(cursor.since, target - 1))
        if target - start > 86400:
            log.info("Loading %.1f days of jobs from sacct.", (target - start) / 86400)
        later: dict[str, Story] = {}
        behind = cursor.heads.passed((0, 0), AHEAD)
        while start < target:
            end = min(start + self._window, target)
            try:
                stories = yield from self._gather(start, end, later, behind, last=end == target)
            except CommandError:
                self._window = max(self._window // 2, SHORTEST_WINDOW)
                raise
            yield from self._retell(stories, end)
            cursor.until, start, behind = end, end, set()
            # Each window lists the open jobs again, so with a long queue small windows would cost more than they spare.
            growth = min(max(WINDOW_JOBS, len(self._ledger.open) // 2) / max(len(stories), 1), 4)
            self._window = min(max(int(self._window * growth), SHORTEST_WINDOW), LONGEST_WINDOW)
        if self._clock() - target > OVERLAP / 2:
            self._live_since = self._clock()  # that took long enough to leave a backlog of its own
            yield from self._catch_up()

    def _gather(
        self, start: int, end: int, later: dict[str, Story], behind: set[int], *, last: bool
    ) -> Steps[list[Story]]:
        """The stories with something to tell in a window. `later` carries those that were found only by id."""
        heads, seen, asked = self._cursor.heads, set[int](), set[int]()
        before = heads.both
        stories = {key: story for key, story in later.items() if self._matters(story, start, end)}

        def take(selection: str) -> Steps[None]:
            with (yield from self._ask(start, end, selection)) as output:
                for index, found in enumerate(self._read(output), 1):
                    seen.add(found.number)
                    self._note(found, end)
                    for story in found.stories:
                        if story.interrupted:
                            behind.add(found.number)  # its next attempt may not be eligible yet
                        if self._matters(story, start, end):
                            stories[story.job.key] = story
                        if selection.startswith("--jobs") or story.job.key in later:
                            later[story.job.key] = story
                    if index % DELIVERY == 0:
                        yield ()

        yield from take(NO_STEPS)
        yield from take(ENDED_JOBS)
        if before == (0, 0):
            before = (max(min(seen, default=0) - AHEAD, 0),) * 2
        while numbers := sorted(({*heads.passed(before, _MOST_SKIPPED), *heads.ahead()} - seen | behind) - asked):
            chunk = numbers[: 2 * CHUNK]
            asked.update(chunk)
            yield from take(_jobs(chunk))
        if last:
            self._expect(heads.passed(before, AHEAD) - seen)
        for key in [key for key, story in later.items() if max(_times(story)) < end]:
            del later[key]
        return list(stories.values())

    def _matters(self, story: Story, start: float, end: float) -> bool:
        return any(start <= time < end for time in _times(story)) or self._ledger.is_new(story.job)

    def _retell(self, stories: list[Story], end: float) -> Steps[None]:
        stories.sort(key=lambda story: (story.job.submit_time, [*map(int, _NUMBER.findall(story.job.job_id))]))
        # Within a second submits come first, so the ledger would not yet know of the attempt before.
        latest: dict[str, Story] = {}
        for index, story in enumerate(stories):
            job, earlier = story.job, latest.get(story.job.job_id)
            attempt = earlier.job.attempt + 1 if earlier and earlier.interrupted else self._ledger.attempt(job)
            stories[index] = latest[job.job_id] = story.as_attempt(attempt)
        by_key = {story.job.key: story for story in stories}
        yield from self._deliver(
            Sighting(by_key[event.job.key], retrospective=True, moment=(event.kind, event.time))
            for event in History(stories, self._clock())
            if event.job and event.time < end
        )

    def _deliver(self, sightings: Iterable[Sighting]) -> Steps[None]:
        remaining = iter(sightings)
        while batch := list(islice(remaining, DELIVERY)):
            if self._scripts:
                batch = yield from self._scripts.attach(batch, _time(self._clock() - OVERLAP))
            yield batch

    def _ask(self, since: float, until: float, *selection: str) -> Steps[IO[bytes]]:
        return self._commands.run(
            *("sacct", "--allusers", "--local", "--duplicates", "--noconvert", "--noheader", "--parsable"),
            *(f"--delimiter={MARK}", f"--format={','.join(COLUMNS)}"),
            *(f"--starttime={_time(since)}", f"--endtime={_time(until)}", *selection),
            timeout=TIMEOUT_SECONDS if selection[0].startswith("--jobs") else LISTING_TIMEOUT,
        )

    def _read(self, output: IO[bytes], ranges: dict[str, list[str]] | None = None) -> Iterator[_Found]:
        """Given `ranges`, the waiting rest of an array is entered there, and is read only if its state has changed."""
        for group in _with_steps(rows(output, len(COLUMNS))):
            row = group[0]
            # A step can reach the database before its job, which then has a stand-in row for a few seconds.
            if not row[_REQUEST] and (not row[_END].isdecimal() or self._clock() - int(row[_END]) < _STEP_SECONDS):
                continue
            known = False
            if ranges is not None and "[" in row[0]:
                ranges[row[1]] = row[_STATE]
                known = self._ranges.get(row[1]) == row[_STATE]
            if row[1].isdecimal():
                yield _Found(int(row[1]), [] if known else self._stories(group))

    def _note(self, found: _Found, until: float) -> None:
        """Move the heads on to a row whose id was given out before `until`."""
        was_expected = self._expected.pop(found.number, None) is not None
        if not found.stories:
            return
        story = found.stories[0]
        job = story.job
        is_task = job.array_id not in (None, str(found.number))
        given_at = (job.start_time if is_task else None) or job.submit_time or 0
        if given_at < until:
            is_first = not (is_task or was_expected) and self._ledger.attempt(job) == 1
            self._cursor.heads.see(found.number, given_at, submitted=is_first)
        if story.interrupted and story.stage == ENDED:
            self._expected[found.number] = (job.end_time or 0) + EXPECTED_SECONDS

    def _expect(self, numbers: Iterable[int]) -> None:
        self._expected |= dict.fromkeys(sorted(numbers), self._clock() + EXPECTED_SECONDS)


def _with_steps(table: Iterable[list[str]]) -> Iterator[list[list[str]]]:
    group: list[list[str]] = []
    for row in table:
        if group and "." not in row[0]:
            yield group
            group = []
        group.append(row)
    if group:
        yield group


def _times(story: Story) -> list[float]:
    job = story.job
    return [time for time in (job.submit_time, job.eligible_time, job.start_time, job.end_time) if time is not None]


def _numbers(keys: Iterable[str]) -> set[int]:
    """The ids by which sacct finds these jobs. An array's finds all its tasks."""
    return {int(number[0]) for key in keys if (number := _NUMBER.match(key))}


def _jobs(numbers: Iterable[int]) -> str:
    return f"--jobs={','.join(map(str, sorted(set(numbers))))}"


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"
