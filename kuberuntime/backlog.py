"""Writes that can wait: events, conditions, annotations."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import TypeAlias

import structlog

from kuberuntime.errors import ApiError, Conflict, NotFound, NotLeader
from kuberuntime.workqueue import WorkQueue

Write: TypeAlias = Callable[[], Awaitable[object]]
log = structlog.get_logger()

_ATTEMPTS = 10  # spread over about a minute, which outlasts a restart of the API server


class Backlog:
    """A bounded queue of writes by key. A newer write replaces a waiting one, and follows a running one.

    While it is held, each worker sends only one write every `trickle` seconds, so that urgent work has the
    API server almost to itself and yet cannot silence us for ever. A write that fails for a passing reason
    is repeated; one that meets NotFound or Conflict is out of date. `dropped` counts those that found the
    queue full or were given up.
    """

    def __init__(self, limit: int = 100_000, concurrency: int = 4, trickle: float = 0.25) -> None:
        self.dropped = 0
        self._limit = limit
        self._concurrency = concurrency
        self._trickle = trickle
        self._writes: dict[Hashable, Write] = {}  # until they have ended
        self._queue = WorkQueue[Hashable](first_delay=0.2, longest_delay=15)
        self._holds = 0
        self._open = asyncio.Event()
        self._open.set()
        self._empty = asyncio.Event()
        self._flushing = False

    def __len__(self) -> int:
        return len(self._writes)

    def submit(self, key: Hashable, write: Write) -> bool:
        """False if the queue is full."""
        if key not in self._writes and max(len(self._writes), len(self._queue)) >= self._limit:
            self._drop(key, "the backlog is full")
            return False
        self._writes[key] = write
        self._queue.forget(key)
        self._queue.add(key)
        return True

    def discard(self, key: Hashable) -> None:
        self._writes.pop(key, None)
        self._queue.forget(key)
        if not self._writes:
            self._empty.set()

    def hold(self) -> None:
        """Holds are counted: each needs its `resume`."""
        self._holds += 1
        if not self._flushing:
            self._open.clear()

    def resume(self) -> None:
        self._holds = max(self._holds - 1, 0)
        if not self._holds:
            self._open.set()

    async def flush(self, timeout: float = 5) -> bool:
        """Waits, ignoring holds, for `run` to write everything. False if time ran out."""
        self._flushing = True
        self._open.set()
        with suppress(TimeoutError):
            try:
                async with asyncio.timeout(timeout):
                    while self._writes:
                        self._empty.clear()
                        await self._empty.wait()
            finally:
                self._flushing = False
                if self._holds:
                    self._open.clear()
        return not self._writes

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number in range(self._concurrency):
                tasks.create_task(self._work(), name=f"backlog {number}")

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            try:
                if key in self._writes and not self._open.is_set():
                    with suppress(TimeoutError):
                        async with asyncio.timeout(self._trickle):
                            await self._open.wait()
                if write := self._writes.get(key):
                    await self._send(key, write)
            finally:
                self._queue.done(key)

    async def _send(self, key: Hashable, write: Write) -> None:
        failure = None
        try:
            await write()
        except (NotFound, Conflict, NotLeader):
            pass
        except Exception as error:
            failure = error
        if key not in self._writes or self._queue.added_again(key):
            return
        passing = isinstance(failure, OSError) or (isinstance(failure, ApiError) and failure.transient)
        if passing and self._queue.failures(key) + 1 < _ATTEMPTS:
            self._queue.retry(key)
            return
        if failure is not None:
            self._drop(key, f"{type(failure).__name__}: {failure}")
        self.discard(key)

    def _drop(self, key: Hashable, why: str) -> None:
        self.dropped += 1
        if self.dropped < 10 or self.dropped % 1000 == 0:
            log.warning("dropped a write", key=str(key), why=why, dropped=self.dropped)
