"""The drifts of a replay that would have alerted the operators."""

from __future__ import annotations

from erelong_protocol.records import Event
from erelong_protocol.trends import Drift
from predictors.engine.engine import Engine

EVENTS_A_LOOK = 1000


class Alerts:
    """An engine keeps only its latest drifts, so they are gathered as the replay goes."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._events = engine, 0
        self._found: dict[tuple[float, str, str, str | None], Drift] = {}

    def observe(self, _: Event) -> None:
        self._events += 1
        if self._events % EVENTS_A_LOOK == 0:
            self._look()

    def read(self) -> list[Drift]:
        """All so far, oldest first, each as it last stood."""
        self._look()
        return list(self._found.values())

    def _look(self) -> None:
        for drift in self._engine.trends().drifts:
            if drift.alerts:
                self._found[drift.time, drift.target, drift.kind, drift.partition] = drift
