"""The shim's loop: open a session with the sidecar, take scheduling steps while it lasts, and open another."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import structlog

from kubeflux.shim.binding import Binder
from kubeflux.shim.forecaster import Forecaster
from kubeflux.shim.queue.gang_queue import GangQueue
from kubeflux.shim.recovery import Recovery
from kubeflux.shim.scheduling import Scheduling
from kubeflux.shim.session import Session
from kubeflux.shim.status import ReadModel
from kuberuntime.backlog import Backlog
from sidecar.api.wire import Changes, SessionLost

log = structlog.get_logger()


@dataclass(eq=False)
class Scheduler:
    """`tasks` outlive sessions: binds go on while the sidecar is away."""

    _scheduling: Scheduling
    _queue: GangQueue
    _forecaster: Forecaster
    _binder: Binder
    _recovery: Recovery
    _read_model: ReadModel
    _session: Session
    _backlog: Backlog
    _tasks: asyncio.TaskGroup
    _wake: asyncio.Event
    _clock: Callable[[], float]
    _restorers: list[Callable[[], Awaitable[object]]] = field(default_factory=list)
    _starting: bool = True
    _stopping: bool = False

    def on_session(self, restore: Callable[[], Awaitable[object]]) -> None:
        """`restore` runs when a session has opened, before any gang is placed in it."""
        self._restorers.append(restore)

    async def run(self) -> None:
        async with self._tasks:
            self._backlog.hold()  # until the gangs that are waiting at the start have had their first look
            complaint = ""
            while True:
                try:
                    await self._recovery.open_session()
                    complaint = ""
                    await self._work_in_session()
                except* SessionLost as lost:
                    if not complaint:
                        log.warning("waiting for the sidecar", why=(complaint := str(lost.exceptions[0])))
                self._session.close()
                self._scheduling.forget_empty_gangs()
                await asyncio.sleep(0.05)

    async def stop(self) -> None:
        """Start nothing more, and finish the binds in flight."""
        self._stopping = True
        await self._binder.finish()

    async def _work_in_session(self) -> None:
        for restore in self._restorers:
            await restore()
        self._scheduling.begin()
        async with asyncio.TaskGroup() as session:
            session.create_task(self._session.follow(partial(self._on_changes, session)))
            session.create_task(self._forecaster.run())
            while True:
                self._wake.clear()
                if self._stopping or not await self._scheduling.step():
                    if self._starting:
                        self._starting = False
                        self._backlog.resume()
                    await self._session.flush()
                    await self._sleep()
                elif (rest := self._scheduling.rest_until - self._clock()) > 0:
                    await asyncio.sleep(rest)

    async def _sleep(self) -> None:
        due = math.inf if self._stopping or self._binder.saturated else self._queue.next_sweep
        with suppress(TimeoutError):
            async with asyncio.timeout(None if due == math.inf else max(due - self._clock(), 0.001)):
                await self._wake.wait()

    def _on_changes(self, session: asyncio.TaskGroup, changes: Changes) -> None:
        for question in changes.questions:
            session.create_task(self._read_model.answer(question))
        self._queue.hear(changes)
        self._forecaster.hear_changes(changes)
        for uid in changes.lost:
            self._binder.node_lost(uid)
        if self._queue.next_sweep < math.inf:
            self._wake.set()
