"""Keeps the learned run times in a ConfigMap."""

import asyncio

from kuberuntime.api import Api
from kuberuntime.kinds import Json
from sidecar.api.history import FILE, StoredHistory, read_history
from sidecar.engine import Engine
from sidecar.rpc.stored_file import StoredFile

_LOOKS_EVERY, _WRITES_EVERY = 5.0, 60.0


class HistoryKeeper(StoredFile):
    def __init__(self, api: Api, engine: Engine, opened: asyncio.Event) -> None:
        """It does nothing until a shim has `opened` a session, so a standby writes nothing."""
        super().__init__(api, FILE, "learned run times")
        self._opened, self._sessions = opened, engine.sessions
        self._history, self._clock = engine.history, engine.context.clock

    async def run(self) -> None:
        await self._opened.wait()
        while True:
            saved = self._saved
            if self._version is None or saved != self._history.revision:
                await self.sync()
            await asyncio.sleep(_WRITES_EVERY if self._problem or saved != self._saved else _LOOKS_EVERY)

    def _key(self) -> str:
        return self._sessions.history

    def _revision(self) -> int:
        return self._history.revision

    async def _adopt(self, config_map: Json) -> None:
        if stored := read_history(config_map):
            self._history.adopt(stored)

    def _stored(self) -> StoredHistory:
        return self._history.stored(self._clock())
