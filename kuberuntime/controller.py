"""Runs a reconciler: a function that is told where to look, never what happened."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import structlog

from kuberuntime.errors import ApiError, Conflict, NotLeader
from kuberuntime.workqueue import WorkQueue

K = TypeVar("K", bound=Hashable)
log = structlog.get_logger()


class Controller(Generic[K]):
    """`reconcile` returns None when done, or the seconds until its next look; it raises to be retried."""

    def __init__(
        self, name: str, reconcile: Callable[[K], Awaitable[float | None]], workers: int = 1
    ) -> None:
        self.name = name
        self.queue = WorkQueue[K]()
        self._reconcile = reconcile
        self._workers = workers

    def enqueue(self, key: K, delay: float = 0) -> None:
        self.queue.add_after(key, delay)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number in range(self._workers):
                tasks.create_task(self._work(), name=f"{self.name} {number}")

    async def _work(self) -> None:
        while True:
            key = await self.queue.get()
            try:
                delay = await self._reconcile(key)
            except Exception as error:
                self._report(key, error)
                self.queue.retry(key)
            else:
                self.queue.forget(key)
                if delay is not None:
                    self.queue.add_after(key, delay)
            finally:
                self.queue.done(key)
            await asyncio.sleep(0)  # a reconciler that reads only the cache never yields

    def _report(self, key: K, error: Exception) -> None:
        if isinstance(error, Conflict | NotLeader):
            log.debug("will reconcile again", controller=self.name, key=key, error=str(error))
        elif isinstance(error, ApiError | OSError):
            log.warning("cannot reconcile; retrying", controller=self.name, key=key, error=str(error))
        else:
            log.error("a reconciler failed", controller=self.name, key=key, exc_info=error)
