"""The one thread on which a process's engines run."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from predictors.training.request import FIT_OVERRIDE
from streams.config import Config
from streams.host.clusters import Clusters
from streams.training.subprocess import FitProcessPool

P = ParamSpec("P")
T = TypeVar("T")


class EngineThread:
    """Runs all work on the engines, which are not thread-safe and are too slow for an event loop.

    Work runs in the order given. Read-only questions go first, and wait only for the step that is being applied.
    """

    def __init__(self, config: Config) -> None:
        self._clusters = Clusters(config, self._answer_between_events)
        self._events_turn_ends = 0.0
        self._questions: deque[tuple[Callable[[Clusters], object], Future[Any]]] = deque()
        self._fitters = FitProcessPool()
        self._executor = ThreadPoolExecutor(1, "engine", FIT_OVERRIDE.set, (self._fitters.fit,))

    async def call(self, work: Callable[Concatenate[Clusters, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `work(clusters, ...)` on the thread."""
        return await asyncio.wrap_future(self._executor.submit(work, self._clusters, *args, **kwargs))

    async def timed(
        self, work: Callable[Concatenate[Clusters, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> tuple[T, float]:
        """Like `call`, with its CPU seconds. Wall time would overstate a replay's cost on a busy machine."""

        def time_it(clusters: Clusters) -> tuple[T, float]:
            began = time.thread_time()
            return work(clusters, *args, **kwargs), time.thread_time() - began

        return await self.call(time_it)

    async def steps(
        self, work: Callable[Concatenate[Clusters, P], Generator[T, None, T]], *args: P.args, **kwargs: P.kwargs
    ) -> AsyncIterator[tuple[T, float]]:
        """Like `timed`, for all that a generator yields and then returns. It goes on only when it is asked to."""
        steps, is_done = work(self._clusters, *args, **kwargs), False

        def step(_: Clusters) -> T:
            nonlocal is_done
            try:
                return next(steps)
            except StopIteration as end:
                is_done = True
                return cast(T, end.value)

        while not is_done:
            yield await self.timed(step)

    async def ask(self, question: Callable[[Clusters], T]) -> T:
        """Like `call`, for what changes nothing. It may run in the middle of a message."""
        answer: Future[T] = Future()
        self._questions.append((question, answer))
        if len(self._questions) <= 1:
            self._executor.submit(self._answer_in_turn)
        return await asyncio.wrap_future(answer)

    def _answer_in_turn(self) -> None:
        """The next question goes behind any work that has come meanwhile."""
        self._answer_one()
        if self._questions:
            self._executor.submit(self._answer_in_turn)

    def _answer_between_events(self) -> None:
        """After a question, events get as much time as it took, so that questions can't hold up the log."""
        if self._questions and (began := time.thread_time()) >= self._events_turn_ends:
            self._answer_one()
            self._events_turn_ends = 2 * time.thread_time() - began

    def _answer_one(self) -> None:
        if self._questions:
            question, answer = self._questions.popleft()
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(question(self._clusters))
                except Exception as error:
                    answer.set_exception(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._fitters.close()
        while self._questions:
            self._questions.popleft()[1].cancel()
