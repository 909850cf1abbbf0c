"""The order of deletions when preemptors come in a flood."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from kuberuntime.backlog import Backlog

_AT_ONCE = 16
_LONGEST = 1.0  # a deletion that the API server keeps failing holds up no other


class Turns:
    """A few go at a time, so the first victims end early, and binds go between. Reports yield to those that wait."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._free = backlog, asyncio.Semaphore(_AT_ONCE)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        self._backlog.hold()
        try:
            await self._free.acquire()
        finally:
            self._backlog.resume()
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        turn.add_done_callback(lambda _: self._free.release())
        overrun = loop.call_later(_LONGEST, turn.cancel)
        try:
            yield
        finally:
            overrun.cancel()
            turn.cancel()
