"""Reads Slurm's facts at a pace that spares the controller, and hands on what has changed."""

from __future__ import annotations

import math
from collections.abc import Callable

from connectors.feed.facts import FactOutbox
from connectors.io.subprocess import Steps
from connectors.slurm.commands import SlurmRunner
from connectors.slurm.config import configuration
from connectors.slurm.facts.caps import Limits, caps_of, read_limits
from connectors.slurm.facts.nodes import read_nodes
from connectors.slurm.facts.queue import read_queue
from connectors.slurm.facts.scontrol import partitions_of, reservations_of, show
from erelong_protocol.facts import Resources
from erelong_protocol.hostlist import expand_hosts

LIMITS_SECONDS = 300
"""Between reads of the configuration and of the database's limits, which seldom change."""


class FactWatcher(FactOutbox):
    def __init__(self, clock: Callable[[], float]) -> None:
        super().__init__("Slurm", clock)
        self._settings: dict[str, str] | None = None
        self._limits: Limits | None = None
        self._limits_at = -math.inf

    def read_resources(self, commands: SlurmRunner) -> Steps[None]:
        """A part that can't be read is left out. If the nodes can't, nothing is sent, and the last facts stand."""
        now = self._clock()
        if not 0 <= now - self._limits_at < LIMITS_SECONDS:
            self._limits_at = now
            yield from self.read("caps", self._read_limits(commands))
        settings = self._settings or {}
        partitions = yield from self.read("partitions", show(commands, "partition"))
        listed = yield from self.read("reservations", show(commands, "reservation"))
        reservations = None if listed is None else reservations_of(listed)
        reserved = {
            name for one in reservations or () if one.start <= self._clock() for name in expand_hosts(one.nodes or "")
        }
        if not (nodes := (yield from self.read("nodes", read_nodes(commands, reserved)))):
            return
        enforced = bool({"limits", "safe", "all"} & set(settings.get("AccountingStorageEnforce", "").split(",")))
        whole_nodes = settings.get("SelectType") == "select/linear"
        resources = Resources(
            nodes=nodes,
            partitions=partitions_of(partitions, whole_nodes=whole_nodes) if partitions else None,
            caps=caps_of(partitions, self._limits, enforced=enforced) if partitions and self._limits else None,
            reservations=reservations,
            packs_memory="MEMORY" in settings.get("SelectTypeParameters", "").upper(),
        )
        self.put_resources(resources, now)

    def read_queue(self, commands: SlurmRunner) -> Steps[float]:
        """Returns how many seconds to leave before the next call."""
        began = self._clock()
        rows = yield from self.read("queue", read_queue(commands, began))
        if rows is not None:
            self.put_queue(rows, began)
        return self.pause_after_queue(began)

    def _read_limits(self, commands: SlurmRunner) -> Steps[None]:
        self._settings = settings = yield from configuration(commands)
        if "slurmdbd" in settings.get("AccountingStorageType", ""):
            self._limits = yield from read_limits(commands, settings.get("ClusterName", ""))
        else:
            self._limits = Limits()
