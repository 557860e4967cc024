"""A feed's log files: which resume from a saved position, and which are first read as history."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from connectors.errors import Rejected
from connectors.feed.backfill import Backfill, attempts_so_far
from connectors.feed.history import History
from connectors.feed.migration import matches_logs
from connectors.feed.protocols import Poller
from connectors.feed.state import BackfillState, FeedState, SavedOptions
from connectors.formats import FORMATS
from connectors.jobs.attempt import JobAttempt
from connectors.jobs.emitted import EmittedState
from connectors.parsing.format import Record, Tracker
from connectors.parsing.options import ReadOptions
from connectors.slurm.formats.ranges import TOO_MANY, Ranges, is_range, tasks_of
from connectors.tailing.followed import FileState, FollowedFile, contains_position, new_source

log = logging.getLogger(__name__)

_FAR_FUTURE = 1e11
_RANGES_SECONDS = 3600


class Logs:
    """The followed `files` by their keys, and the `trackers` of their formats."""

    def __init__(self, paths: dict[str, Path], options: ReadOptions, on_reject: Callable[[Rejected], None]) -> None:
        self._paths, self._options, self._on_reject = paths, options, on_reject
        self.files: dict[str, FollowedFile] = {}
        self.trackers: dict[str, Tracker] = {}
        self._ranges: dict[str, Ranges] = defaultdict(Ranges)
        self._ranges_since = 0.0

    @property
    def are_all_open(self) -> bool:
        return self.files.keys() == self._paths.keys()

    def attempts(self, file: FollowedFile, record: Record, now: float) -> Iterator[JobAttempt]:
        """The attempts that a newly arrived record updates."""
        name = file.reader.format or ""
        if abs(now - self._ranges_since) > _RANGES_SECONDS:
            self._ranges, self._ranges_since = defaultdict(Ranges), now
        ranges = self._ranges[name]
        if is_range(record) and not ranges.admits(record):
            file.reject(record.line, TOO_MANY)
            return
        if name not in self.trackers:
            self.trackers[name] = FORMATS[name].tracker(self._options, None)
        for attempt in self.trackers[name].add(record, now):
            yield from tasks_of(attempt, ranges.update(attempt))

    def close(self) -> None:
        for file in self.files.values():
            file.tail.close()

    def resume(self, state: FeedState, now: float) -> None:
        """Open the files that have a position. One that was moved or renamed is recognised by its content."""
        for key, path in self._paths.items():
            if key not in state.files:
                unused = (old for old in state.files if old not in self._paths)
                if (old := next((old for old in unused if contains_position(path, state.files[old])), None)) is None:
                    continue
                log.info("%s holds what was read from %s, so reading goes on from there.", path, old)
                state.files[key] = state.files.pop(old)
            file = self._open(key, state.files[key], now)
            file.reader.strict = False
            if file.tail.lost and file.reader.format == "dcsim":  # another run has taken its place
                self.files.pop(key).tail.close()
                del state.files[key]

    def were_misread(self, state: FeedState, emitted: EmittedState, poller: Poller | None, now: float) -> bool:
        """Whether what has been emitted may have other times or keys under the present options."""
        options, progress = SavedOptions.of(self._options), state.backfill
        if progress and progress.is_correction and progress.options == options:
            return True
        if state.options is None:
            attempts = attempts_so_far(list(self.files.values()), self._options, now)
            if not matches_logs(emitted, attempts):
                return True
            state.liveness.learn(History(attempts, now).seconds_backwards())
            state.options = options
        if progress and progress.options and progress.options != options:
            self._abandon(progress, progress.options.applied_to(self._options), emitted, poller)
            state.options, state.backfill = progress.options, None
            return True
        return state.options != options and bool(self._paths)

    def backfill(
        self,
        progress: BackfillState | None,
        emitted: EmittedState,
        poller: Poller | None,
        now: float,
        *,
        follow: bool,
        is_correction: bool,
    ) -> Backfill:
        """The history of the files with no position, or of all for a correction. `progress` is an unfinished one."""
        has_new_files = not self.are_all_open
        rotated = {key: file.rotated_since_opened() for key, file in self.files.items()} if is_correction else {}
        opened = {key: file.state.opened_at for key, file in self.files.items()}
        if is_correction:
            self.close()
            self.files.clear()
            self.trackers.clear()
        keys = [key for key in self._paths if key not in self.files]
        if progress is None or progress.files.keys() != set(keys) or not self._reopen(progress):
            if progress is not None:
                log.warning("The files changed before their history was all sent, so it is being sent afresh.")
            before = (poller.history_from or _FAR_FUTURE) if poller else None
            options = SavedOptions.of(self._options)
            progress = BackfillState(
                files={}, now=now, final=not follow, before=before, options=options, is_correction=is_correction
            )
            for key in keys:
                state = FileState(source=new_source(), opened_at=opened.get(key, now), is_silent=True)
                file = self._open(key, state, now)
                file.tail.skip_existing(whole_lines=follow)
                progress.files[key] = replace(file.state, position=file.tail.position)
        backfill = Backfill(progress, self._options, emitted, self.trackers)
        for key in keys:
            backfill.read(self.files[key], rotated.get(key, ()))
        backfill.prepare(self._on_reject, poller.name if poller else None, has_new_files=has_new_files)
        return backfill

    def _abandon(
        self, progress: BackfillState, options: ReadOptions, emitted: EmittedState, poller: Poller | None
    ) -> None:
        """Record what was sent of a history under other options, so that it can be corrected like all else."""
        before = Logs(self._paths, options, lambda _: None)
        try:
            if progress.files.keys() <= self._paths.keys() and before._reopen(progress):
                backfill = Backfill(progress, options, emitted, {})
                for file in before.files.values():
                    backfill.read(file)
                backfill.prepare(lambda _: None, poller.name if poller else None, has_new_files=False)
                backfill.record_sent()
        finally:
            before.close()

    def _open(self, key: str, state: FileState, now: float) -> FollowedFile:
        file = self.files[key] = FollowedFile(self._paths[key], state, self._options, self._on_reject, now)
        return file

    def _reopen(self, progress: BackfillState) -> bool:
        """Find the files of an unfinished history again, as they were."""
        files = [self._open(key, replace(state), progress.now) for key, state in progress.files.items()]
        if not any(file.tail.lost for file in files):
            return True
        for file in files:
            file.tail.close()
        return False
