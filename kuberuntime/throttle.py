"""How fast a client may send, and how long anyone waits after a failure."""

import asyncio
from collections import deque


def backoff(failures: int, first: float, longest: float) -> float:
    """The delay after this many failures in a row: doubling, and not random, so that simulations repeat."""
    return min(first * 2.0 ** min(failures - 1, 32), longest)


class Throttle:
    """A rate limit, and a window of requests in flight that behaves like TCP's.

    The window halves when the server pushes back, and regains about one request for each window of
    successes. Waiters are served in order. A `qps` of 0 means no rate limit.
    """

    def __init__(self, qps: float, burst: int, concurrency: int) -> None:
        if qps < 0 or burst < 1 or concurrency < 1:
            raise ValueError("qps must not be negative, and burst and concurrency must be at least 1")
        self.window = float(concurrency)
        self._concurrency = concurrency
        self._in_flight = 0
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._halved_at = float("-inf")
        self._qps = qps
        self._burst = burst
        self._refilled_at = float("-inf")  # when the token bucket will be full again

    async def __aenter__(self) -> None:
        if self._in_flight + 1 <= self.window and not self._waiters:
            self._in_flight += 1
        else:
            await self._wait_for_room()
        if self._qps:
            try:
                await self._wait_for_token()
            except asyncio.CancelledError:
                self._leave()
                raise

    async def __aexit__(self, *_: object) -> None:
        self._leave()

    def succeeded(self) -> None:
        if self.window < self._concurrency:
            self.window = min(self.window + 1 / self.window, self._concurrency)

    def pushed_back(self, now: float) -> None:
        if now - self._halved_at >= 1:  # one overload refuses many requests at once
            self._halved_at = now
            self.window = max(self.window / 2, 1)

    async def _wait_for_room(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiters.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # admitted in the same instant
                self._leave()
            raise

    async def _wait_for_token(self) -> None:
        now = asyncio.get_running_loop().time()
        self._refilled_at = max(self._refilled_at, now) + 1 / self._qps
        if (delay := self._refilled_at - self._burst / self._qps - now) > 0:
            await asyncio.sleep(delay)

    def _leave(self) -> None:
        self._in_flight -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiters and self._in_flight + 1 <= self.window:
            turn = self._waiters.popleft()
            if not turn.cancelled():
                self._in_flight += 1
                turn.set_result(None)
