"""Adapts the number of concurrent requests to what API priority and fairness admits.

The server doubles its `Retry-After`, up to 32 s, for as long as it has to refuse a few requests a
second. So a client that sends fewer at once is served far sooner than one that retries them all.
"""

import asyncio
import math
import random
import time
from collections import deque

_LONGEST_WAIT_SECONDS = 5
_FIRST_PAUSE_SECONDS = 0.02
_FORGET_SECONDS = 60


def retry_delay(retry_after: float) -> float:
    """Return how long a refused request waits. Chance keeps the retries of a burst apart."""
    return min(retry_after, _LONGEST_WAIT_SECONDS) * random.uniform(1, 1.5)


class Throttle:
    """Admits requests in order of arrival. It has no limit until the server refuses one.

    A refusal lowers the limit to the number of other requests that were under way. After the
    server's `Retry-After`, the limit grows by one for each round of requests. If even a lone
    request is refused, all of them pause, for twice as long each time.
    """

    def __init__(self) -> None:
        self._limit = math.inf
        self._in_flight = 0
        self._waiters: deque[asyncio.Future[int]] = deque()
        self._grows_at = -math.inf
        self._next_pause = _FIRST_PAUSE_SECONDS
        self._resumption: asyncio.TimerHandle | None = None

    async def acquire(self) -> int:
        """Wait for a turn, and return how many other requests are under way."""
        if not self._waiters and self._has_room():
            return self._take()
        waiter: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._admit()
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter.done() and not waiter.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._in_flight -= 1
        self._admit()

    def note_accepted(self) -> None:
        self._next_pause = _FIRST_PAUSE_SECONDS
        if self._waiters and time.monotonic() >= self._grows_at:
            self._limit += 1 / self._limit

    def note_refused(self, others: int, retry_after: float) -> None:
        """Take note of a 429. `others` is what `acquire` returned for that request."""
        self._limit = max(1, min(self._limit, others))
        self._grows_at = time.monotonic() + retry_delay(retry_after)
        if not others:
            self.pause(min(self._next_pause, retry_after))
            self._next_pause = min(2 * self._next_pause, _LONGEST_WAIT_SECONDS)

    def pause(self, seconds: float) -> None:
        """Admit no request for this long, or a little longer."""
        loop = asyncio.get_running_loop()
        end = loop.time() + retry_delay(seconds)
        if self._resumption:
            end = max(end, self._resumption.when())
            self._resumption.cancel()
        self._resumption = loop.call_at(end, self._resume)

    def _resume(self) -> None:
        self._resumption = None
        self._admit()

    def _has_room(self) -> bool:
        if time.monotonic() > self._grows_at + _FORGET_SECONDS:
            self._limit = math.inf
        return not self._resumption and self._in_flight + 1 <= self._limit

    def _take(self) -> int:
        self._in_flight += 1
        return self._in_flight - 1

    def _admit(self) -> None:
        while self._waiters and self._has_room():
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(self._take())
