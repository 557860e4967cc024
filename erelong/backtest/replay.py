"""Replaying history through an engine, in time order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from erelong.backtest.scorecard import Scorecard
from erelong_protocol.codec import validate
from erelong_protocol.records import Event, Forecast
from predictors.engine.engine import Engine


def replay(
    engine: Engine, events: Iterable[Event], on_forecast: Callable[[Forecast], object] | None = None
) -> Scorecard:
    """Apply `events` to `engine`, hand each forecast to `on_forecast`, and score the outcomes."""
    return replay_decoded(engine, map(validate, events), on_forecast)


def replay_decoded(
    engine: Engine,
    events: Iterable[Event],
    on_forecast: Callable[[Forecast], object] | None,
    observers: Sequence[Callable[[Event], None]] = (),
    since: float = -math.inf,
) -> Scorecard:
    """The same for events that are within their schema's bounds. `observers` get each once it has been applied.

    A job from before `since` is not scored, as it had no forecast at its submit.
    """
    scorecard, timeline = Scorecard(), None
    planned: dict[str, float] = {}
    for event in events:
        if event.timeline not in (None, timeline):
            timeline = event.timeline
            scorecard.begin_run()
        if event.kind == "started" and event.job and (wait := engine.wait_by_limits(event.job)) is not None:
            planned[event.job.key] = wait
        for record in engine.apply_decoded(event):
            if isinstance(record, Forecast):
                if on_forecast:
                    on_forecast(record)
            elif record.job.submit_time is None or record.job.submit_time >= since:
                scorecard.add(record, planned.pop(record.job.key, None))
        for observe in observers:
            observe(event)
    return scorecard
