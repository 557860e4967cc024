"""A sample of one target's recent jobs, each with its forecast and with what has become of it."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from erelong_protocol.families import SEPARATOR
from erelong_protocol.records import Job
from predictors.features.scopes import Scopes
from predictors.monitoring.evidence import AT_LEAST, CLUSTER, EXACT, OPEN, SAMPLE, Samples
from predictors.state.arrays import Floats, Indices

GAP = 900
"""Of a family's jobs with one request, one is taken in this time, since they share most of their luck."""
WINDOW, MAX_SAMPLES = 14 * 86400, 12_000
MIN_OUTCOMES = 1000
"""No job is taken until the models have learned from so many, since their errors say nothing of the cluster."""
MAX_LATENESS, MAX_LATE_SHARE, LATE_RATE = 600, 0.05, 0.02
"""Nor while over this share of jobs are seen that long after they began. The rest would be only the short ones."""
MAX_NAME = 200
_LAYOUT = repr(SAMPLE.descr)

Group = tuple[int, str]
"""Its level, such as `PARTITION`, and its name. A family's begins with its user's."""
WHOLE: Group = CLUSTER, ""


class Sample(Struct, dict=True):
    """`data` holds the samples, oldest first, and `first` is the number of the oldest.

    `groups` are listed by their numbers, from 1. `open` has the number of each job that is yet to be settled, and
    `latest` that of the last one of each family and request.
    """

    data: NDArray[np.uint8] = field(default_factory=lambda: np.zeros(0, np.uint8))
    count: int = 0
    first: int = 0
    groups: list[Group] = []
    open: dict[str, int] = {}
    latest: dict[str, int] = {}
    outcomes: int = 0
    late_share: float = 0.0
    layout: str = _LAYOUT

    def __post_init__(self) -> None:
        if self.layout != _LAYOUT:
            raise ValueError("the drift detector's samples have another layout, and need a migration")
        self._numbers = {group: number for number, group in enumerate(self.groups, 1)}
        self.sizes = Counter(level for level, _ in self.groups)
        self._view()

    @property
    def rows(self) -> Samples:
        return self._rows[: self.count]

    def number_of(self, group: Group) -> int:
        return self._numbers.get(group, 0)

    def members_of(self, group: Group) -> NDArray[np.bool_]:
        numbers: Indices = self.rows["groups"][:, group[0]]
        return np.equal(numbers, self._numbers.get(group, -1))

    def is_timely(self, lateness: float) -> bool:
        """Whether a job that is seen so many seconds after it began may be added. Ask for every job."""
        is_late = abs(lateness) > MAX_LATENESS
        self.late_share += LATE_RATE * (is_late - self.late_share)
        return not is_late

    def add(self, key: str, job: Job, scopes: Scopes, logs: Floats, began: float, limit: float, jobs: int) -> None:
        """Take a job whose clock has started, or else count it with the last one like it. It stands for `jobs`."""
        if self.outcomes < MIN_OUTCOMES or self.late_share > MAX_LATE_SHARE:
            return
        last = self.latest.get(scopes.exact, -1) - self.first
        if last >= 0 and abs(began - self._began.item(last)) < GAP:
            self._jobs[last] += jobs
            return
        if self.count == len(self._rows):
            self.data = np.pad(self.data, (0, max(64 * SAMPLE.itemsize, self.count // 8 * SAMPLE.itemsize)))
            self._view()
        groups = [*map(self._number, _groups_of(job.partition, job.account, job.user, scopes.family))]
        links = self.count - last if last >= 0 else 0, self._behind(last, job.submit_time or began)
        self._rows[self.count] = began, 0, limit, OPEN, jobs, len(groups), False, groups, *links, 0, logs, scopes.keys
        self.open[key] = self.latest[scopes.exact] = self.first + self.count
        self.count += 1

    def settle(self, key: str, seconds: float, *, exact: bool) -> None:
        """Note a job's outcome, or else for how long it is known to have lasted."""
        self.outcomes += exact
        if (index := self.open.pop(key, -1) - self.first) >= 0:
            self._seconds[index], self._states[index] = seconds, EXACT if exact else AT_LEAST

    def prune(self, now: float) -> None:
        """Drop the samples that are too old, or dated well after `now`, and the groups that have none left."""
        began = self._began[: self.count]
        if self.count <= MAX_SAMPLES and not (self.count and abs(now - began[0]) > 1.2 * WINDOW):
            return
        recent = np.flatnonzero(np.abs(now - began) <= WINDOW)
        self._keep(max(recent.item(0) if len(recent) else self.count, self.count - MAX_SAMPLES * 5 // 6), self.count)

    def rewind(self, time: float) -> None:
        """Drop the latest samples, as far as they are dated after a clock that was set back."""
        earlier = np.flatnonzero(self._began[: self.count] <= time)
        self._keep(0, earlier.item(-1) + 1 if len(earlier) else 0)

    def _keep(self, start: int, stop: int) -> None:
        self.data = self.data[start * SAMPLE.itemsize : stop * SAMPLE.itemsize].copy()
        kept = range(self.first + start, self.first + stop)
        self.first, self.count = kept.start, len(kept)
        self.open, self.latest = (
            {key: number for key, number in table.items() if number in kept} for table in (self.open, self.latest)
        )
        groups = self.data.view(SAMPLE)["groups"]
        used = np.union1d(groups, [0])
        self.groups, groups[:] = [self.groups[number - 1] for number in used[1:]], np.searchsorted(used, groups)
        self.__post_init__()

    def _behind(self, last: int, forecast_at: float) -> int:
        """How far back the latest like job lies whose outcome the forecast knew. `last` is the latest of all."""
        if last >= 0 and (
            self._states.item(last) == OPEN or self._began.item(last) + self._seconds.item(last) > forecast_at
        ):
            last = last - behind if (behind := self._rows["behind"].item(last)) else -1
        return self.count - last if last >= 0 else 0

    def _number(self, group: Group | None) -> int:
        if group is None:
            return 0
        if group not in self._numbers:
            self.groups.append(group)
            self._numbers[group] = len(self.groups)
            self.sizes[group[0]] += 1
        return self._numbers[group]

    def _view(self) -> None:
        self._rows: Samples = self.data.view(SAMPLE)
        self._began, self._jobs = self._rows["began"], self._rows["jobs"]
        self._seconds, self._states = self._rows["seconds"], self._rows["state"]


@lru_cache(maxsize=4096)
def _groups_of(
    partition: str | None, account: str | None, user: str | None, family_key: str
) -> tuple[Group | None, ...]:
    """A job that asks for several partitions, and waits, is in none."""
    partition = None if "," in (partition or "") else partition
    name = family_key.partition(SEPARATOR)[2]
    family = f"{user[:MAX_NAME]}{SEPARATOR}{name[:MAX_NAME]}" if user and name.strip("#") else None
    names = (*(text and text[:MAX_NAME] for text in (partition, account, user)), family)
    return WHOLE, *((level, text) if text else None for level, text in enumerate(names, 1))
