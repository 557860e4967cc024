"""Retrying through an outage, with exponential backoff and few log messages."""

from __future__ import annotations

import asyncio
import logging
import random
import threading
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_PAUSE_SECONDS = 10
REMIND_SECONDS = 60


class Backoff:
    """The pauses between failed calls to a service, which double from `first_seconds` up to `max_seconds`.

    It logs the first failure, then one a minute, and the recovery. Without `repeat`, it logs each problem only once
    in an outage.
    """

    def __init__(
        self,
        service: str,
        first_seconds: float = 0.5,
        max_seconds: float = MAX_PAUSE_SECONDS,
        clock: Callable[[], float] = time.monotonic,
        level: int = logging.WARNING,
        *,
        repeat: bool = True,
    ) -> None:
        self._service, self._first, self._max = service, first_seconds, max_seconds
        self._clock, self._level, self._repeat = clock, level, repeat
        self._pause = self._began = self._logged_at = 0.0
        self._logged: set[str] = set()

    def failed(self, problem: str) -> float:
        """Record a failure, described in whole sentences. Returns the seconds to wait."""
        now = self._clock()
        if not self._pause:
            self._began, self._logged = now, set()
        if not self._pause or (abs(now - self._logged_at) >= REMIND_SECONDS and problem not in self._logged):
            self._logged_at = now
            if not self._repeat:
                self._logged.add(problem)
            log.log(self._level, "%s Still trying.", problem, extra={"outage_seconds": round(now - self._began)})
        self._pause = min(2 * self._pause or self._first, self._max)
        return self._pause

    def succeeded(self) -> None:
        if self._pause:
            self._pause = 0
            log.warning("%s answers again, after %.0f s.", self._service, self._clock() - self._began)


def retry(
    service: str,
    call: Callable[[], T],
    on: type[Exception],
    stop: threading.Event,
    *,
    fatal: type[Exception] | tuple[()] = (),
    describe: Callable[[Exception], str] = str,
) -> T | None:
    """Call until that raises no `on`, and return its result, or `None` once `stop` is set. `fatal` is not retried."""
    backoff = Backoff(service)
    while True:
        try:
            result = call()
        except fatal:
            raise
        except on as error:
            # With jitter, so that the monitors of a thousand nodes don't all reconnect at once.
            if stop.wait(backoff.failed(describe(error)) * random.uniform(0.5, 1)):
                return None
        else:
            backoff.succeeded()
            return result


async def retry_async(
    service: str,
    call: Callable[[], Awaitable[T]],
    on: type[Exception],
    *,
    max_seconds: float = MAX_PAUSE_SECONDS,
    describe: Callable[[Exception], str] = str,
) -> T:
    """Await `call()` until that raises no `on`. To stop it, cancel it or have `call` raise something else."""
    backoff = Backoff(service, max_seconds=max_seconds)
    while True:
        try:
            result = await call()
        except on as error:
            await asyncio.sleep(backoff.failed(describe(error)))
        else:
            backoff.succeeded()
            return result
