"""Replaying history through an engine, in time order."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from erelong.backtest.scorecard import Scorecard
from erelong_protocol.records import Event, Forecast
from predictors.engine.engine import Engine
from predictors.engine.lifecycle import Output


def replay(
    engine: Engine, events: Iterable[Event], on_forecast: Callable[[Forecast], object] | None = None
) -> Scorecard:
    """Apply `events` to `engine`, hand each forecast to `on_forecast`, and score the outcomes."""
    return score(engine.apply, events, on_forecast)


def score(
    apply: Callable[[Event], Output], events: Iterable[Event], on_forecast: Callable[[Forecast], object] | None
) -> Scorecard:
    scorecard, timeline = Scorecard(), None
    for event in events:
        if event.timeline not in (None, timeline):
            timeline = event.timeline
            scorecard.begin_run()
        for record in apply(event):
            if not isinstance(record, Forecast):
                scorecard.add(record)
            elif on_forecast:
                on_forecast(record)
    return scorecard
