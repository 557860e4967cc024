"""Replaying history through an engine, in time order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from erelong.backtest.scorecard import Scorecard
from erelong_protocol.codec import validate
from erelong_protocol.records import Event, Forecast, Outcome
from predictors.engine.engine import Engine

BATCH = 500
"""Work that can wait is done for so many records in a row. Between events it would find the processor's caches cold."""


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
    """The same for events that are within their schema's bounds."""
    scorecard = Scorecard()
    for record in records_of(engine, events, scorecard, observers, since):
        if on_forecast and isinstance(record, Forecast):
            on_forecast(record)
    return scorecard


def records_of(
    engine: Engine,
    events: Iterable[Event],
    scorecard: Scorecard,
    observers: Sequence[Callable[[Event], None]] = (),
    since: float = -math.inf,
) -> Iterator[Forecast | Outcome]:
    """What `engine` makes of `events`, all scored by the end. `observers` get each event once it has been applied.

    A job from before `since` is not scored, as it had no forecast at its submit.
    """
    timeline = None
    planned: dict[str, float] = {}
    unscored: list[tuple[Outcome, float | None]] = []

    def score() -> None:
        for outcome, planned_wait in unscored:
            scorecard.add(outcome, planned_wait)
        unscored.clear()

    for event in events:
        if event.timeline not in (None, timeline):
            timeline = event.timeline
            score()
            scorecard.begin_run()
        elif len(unscored) >= BATCH:
            score()
        if event.kind == "started" and event.job and (wait := engine.wait_by_limits(event.job)) is not None:
            planned[event.job.key] = wait
        for record in engine.apply_decoded((event,)):
            if isinstance(record, Outcome) and (record.job.submit_time is None or record.job.submit_time >= since):
                unscored.append((record, planned.pop(record.job.key, None)))
            yield record
        for observe in observers:
            observe(event)
    score()
