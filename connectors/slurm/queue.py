"""The `squeue` poller, for a site with no accounting database. Each round lists every job that the controller holds."""

from __future__ import annotations

from typing import Any

from connectors.formats.slurm import squeue
from connectors.slurm.commands import MARK, Steps, rows
from connectors.slurm.poller import DELIVERY, SlurmPoller
from connectors.source import Sighting

BUSY_SHARE = 0.1
"""The most of the time that the controller spends on answering us."""


class Queue(SlurmPoller):
    name = "squeue"
    columns = squeue.SACCT_COLUMNS
    usual_seconds = 10

    def _restore(self, saved: Any) -> None:
        self._listed: set[int] = set()
        self._due = 0.0

    def _round(self) -> Steps[None]:
        yield from self._commands.rest(self._due - self._clock())
        began = self._clock()
        output = yield from self._commands.run(
            *("squeue", "--all", "--local", "--array", "--states=all", "--noheader", "--noconvert", "--sort=V"),
            f"--Format={','.join(f'{field}:{MARK}' for field in squeue.FIELDS)}",
        )
        self._due = began + (self._clock() - began) / BUSY_SHARE
        listed: set[int] = set()
        sightings: list[Sighting] = []
        with output:
            for index, values in enumerate(rows(output, len(squeue.FIELDS)), 1):
                if row := squeue.as_sacct_row(values):
                    listed.add(digest := hash(row))
                    if digest not in self._listed:
                        sightings += map(self._sighting, self._stories([row]))
                if len(sightings) >= DELIVERY or index % (10 * DELIVERY) == 0:
                    yield sightings
                    sightings = []
        yield sightings
        self._listed = listed
