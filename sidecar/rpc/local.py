"""The engine on an event loop: it waits for the watches, streams its events, and keeps time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count

from kuberuntime.api import Api
from sidecar.api import wire
from sidecar.engine import Engine

_ANSWER_TIME = 30.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.1
"""Between two messages of changes. While changes keep coming, each carries more, and wakes a larger batch."""


class LocalAllocator:
    """`wire.Allocator` in this process."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._events, self._alarm = asyncio.Event(), asyncio.Event()
        self.opened = asyncio.Event()
        self._streams = 0
        self._numbers = count(1)
        self._unanswered: dict[int, asyncio.Future[wire.Answer]] = {}
        self._streams_changed = asyncio.Event()
        engine.events.on_event, engine.events.alarm = lambda: self._events.set(), self._alarm.set

    async def open(self, request: wire.Open) -> wire.Opened:
        await self.engine.context.cache.catch_up()
        opened = self.engine.open(request)
        self._events.set()  # the last session's stream ends
        self._events = asyncio.Event()
        self.opened.set()
        return opened

    async def match(self, request: wire.Match) -> wire.Matched:
        return self.engine.match(request)

    async def preempt(self, request: wire.Preempt) -> wire.Preempted:
        return self.engine.preempt(request)

    async def release(self, request: wire.Release) -> None:
        self.engine.release(request)

    async def explain(self, request: wire.Explain) -> wire.Explained:
        return self.engine.explain(request)

    async def forecast(self, request: wire.Forecast) -> wire.Forecasted:
        return self.engine.forecast(request)

    async def census(self, request: wire.Census) -> wire.Counted:
        return self.engine.census(request)

    async def ask(self, question: wire.Question) -> wire.Answer:
        """Only the shim knows the queue, and only the sidecar has a port."""
        if not self._streams:
            raise ConnectionError("no shim is scheduling through this sidecar")
        question.number = next(self._numbers)
        self._unanswered[question.number] = asyncio.get_running_loop().create_future()
        self.engine.events.asked(question)
        try:
            async with asyncio.timeout(_ANSWER_TIME):
                return await self._unanswered[question.number]
        except TimeoutError:
            raise ConnectionError("the shim did not answer") from None
        finally:
            del self._unanswered[question.number]

    async def answer(self, request: wire.Answer) -> None:
        self.engine.sessions.check(request.session)
        if (waiting := self._unanswered.get(request.number)) and not waiting.done():
            waiting.set_result(request)

    async def changes(self, session: str) -> AsyncIterator[wire.Changes]:
        self._streams += 1
        self._streams_changed.set()
        pause = _SHORTEST_PAUSE
        try:
            while True:
                self.engine.sessions.check(session)
                self._events.clear()
                if changes := self.engine.events.take():
                    yield changes
                    await asyncio.sleep(pause)
                    pause = min(pause * 1.25, _LONGEST_PAUSE)
                else:
                    pause = _SHORTEST_PAUSE
                    await self._events.wait()
        finally:
            self._streams -= 1
            self._streams_changed.set()

    async def keep_time(self) -> None:
        while True:
            self._alarm.clear()
            due = self.engine.tick()
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    None if due is None else max(due - self.engine.context.clock(), 0.001)
                ):
                    await self._alarm.wait()

    async def write(self, api: Api) -> None:
        """Run the facets' writers while a shim follows a session. A standby's sidecar writes nothing."""
        while True:
            await self._until_streaming(True)
            async with asyncio.TaskGroup() as group:
                writers = [group.create_task(facet.run(api)) for facet in self.engine.facets.writing]
                await self._until_streaming(False)
                for writer in writers:
                    writer.cancel()

    async def _until_streaming(self, wanted: bool) -> None:
        while bool(self._streams) != wanted:
            self._streams_changed.clear()
            await self._streams_changed.wait()
