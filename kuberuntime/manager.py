"""Owns a process's long-lived tasks, and ends them in order."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

log = structlog.get_logger()


@dataclass
class _Service:
    name: str
    run: Callable[[], Awaitable[object]]
    stop: Callable[[], Awaitable[object]] | None
    task: asyncio.Task[None] | None = None


class Manager:
    """Services start together and end one by one, the last added first.

    So add first what others rest on: leader election, servers, caches, and then the workers. A service's
    `stop`, if any, has `grace` seconds to let it finish its work; then it is cancelled. A service that
    ends by itself ends them all, and `run` raises its error.
    """

    def __init__(self, grace: float = 10) -> None:
        self._grace = grace
        self._services: list[_Service] = []
        self._tasks: asyncio.TaskGroup | None = None
        self._stopping = asyncio.Event()
        self._failure: BaseException | None = None

    def add(
        self,
        name: str,
        run: Callable[[], Awaitable[object]],
        stop: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        """If the manager is running, the service starts at once."""
        service = _Service(name, run, stop)
        self._services.append(service)
        self._start(service)

    def stop(self) -> None:
        self._stopping.set()

    async def run(self, *, signals: bool = True) -> None:
        with self._stopped_by((signal.SIGTERM, signal.SIGINT) if signals else ()):
            async with asyncio.TaskGroup() as self._tasks:
                for service in self._services:
                    self._start(service)
                try:
                    await self._stopping.wait()
                finally:
                    self.stop()
                    while self._services:
                        await self._end(self._services.pop())
        if self._failure is not None:
            raise self._failure

    def _start(self, service: _Service) -> None:
        if self._tasks is not None:
            service.task = self._tasks.create_task(self._supervise(service), name=service.name)

    async def _supervise(self, service: _Service) -> None:
        try:
            await service.run()
        except Exception as error:
            self._fail(service, error)
        finally:
            if not self._stopping.is_set():
                self._fail(service, RuntimeError(f"{service.name} stopped on its own"))

    def _fail(self, service: _Service, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):  # callers tell errors apart by type
            error = error.exceptions[0]
        if self._failure is None:
            self._failure = error
        else:
            log.warning("a service failed during shutdown", service=service.name, error=str(error))
        self.stop()

    async def _end(self, service: _Service) -> None:
        assert service.task is not None
        if service.stop is not None and not service.task.done():
            try:
                async with asyncio.timeout(self._grace):
                    await service.stop()
            except TimeoutError:
                log.warning("a service did not finish in time", service=service.name)
            except Exception as error:
                self._fail(service, error)
        service.task.cancel()
        await asyncio.wait([service.task])

    @contextmanager
    def _stopped_by(self, signals: tuple[signal.Signals, ...]) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        for each in signals:
            loop.add_signal_handler(each, self.stop)
        try:
            yield
        finally:
            for each in signals:
                loop.remove_signal_handler(each)
