"""Reconciles objects that are promised room. Those promises come before all that a new session places."""

from collections.abc import Awaitable, Callable, Iterable

from kubeflux.shim.session import Session
from kuberuntime.controller import Controller
from kuberuntime.errors import Conflict, NotFound
from sidecar.api.ids import GangId
from sidecar.api.wire import SessionLost


class HoldController:
    def __init__(
        self,
        name: str,
        session: Session,
        restore: Callable[[], Awaitable[Iterable[GangId]]],
        reconcile: Callable[[GangId], Awaitable[float | None]],
        workers: int = 1,
    ) -> None:
        """`restore` takes the promised holds again, and returns every key. Until then nothing is reconciled."""
        self._session, self._restore, self._reconcile = session, restore, reconcile
        self._controller = Controller(name, self._reconcile_in_session, workers)
        self._restored_in = ""

    async def run(self) -> None:
        await self._controller.run()

    def enqueue(self, gang: GangId) -> None:
        if self._restored_in:  # a standby's queue would only grow
            self._controller.enqueue(gang)

    async def on_session(self) -> None:
        gangs = await self._restore()
        self._restored_in = self._session.id
        for gang in gangs:
            self.enqueue(gang)

    async def _reconcile_in_session(self, gang: GangId) -> float | None:
        if self._restored_in != self._session.id:
            return None
        try:
            return await self._reconcile(gang)
        except (Conflict, NotFound, SessionLost):
            return None  # a newer version, or a new session, is on its way
