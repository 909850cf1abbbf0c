"""Keeps the ledger of usage in a ConfigMap, once the cluster has a Team."""

import asyncio
import math

from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.kinds import Json
from sidecar.api.usage import FILE, HOUR, LONGEST_SILENCE, StoredUsage, read_usage, usage_key
from sidecar.engine import Engine
from sidecar.rpc.stored_file import StoredFile

_LOOKS_EVERY, _SHORTEST_PAUSE, _RETRIES_EVERY = 2.0, 15.0, 60.0
_BYTES_A_SECOND = 1000  # so a full ledger is written every ten minutes or so


class UsageKeeper(StoredFile):
    def __init__(self, api: Api, engine: Engine, opened: asyncio.Event) -> None:
        """It does nothing until a shim has `opened` a session, so a standby writes nothing."""
        super().__init__(api, FILE, "figures of usage")
        self._opened, self._sessions, self._meter = opened, engine.sessions, engine.meter
        self._ledger, self._clock, self._teams = (
            engine.meter.ledger,
            engine.context.clock,
            engine.context.teams,
        )
        self._ledger.awaits_stored = True
        self._beats = 0  # writes that only say that the same pods still run
        self._written = -math.inf

    async def run(self) -> None:
        await self._opened.wait()
        while True:
            saved = self._saved
            self._beats += not self._ledger.idle and self._clock() >= self._written + LONGEST_SILENCE
            if (self._teams and self._version is None) or saved != self._revision():
                await self.sync()
                self._ledger.awaits_stored = False
            if self._problem:
                await asyncio.sleep(_RETRIES_EVERY)
            elif saved != self._saved:
                await asyncio.sleep(min(max(self._size / _BYTES_A_SECOND, _SHORTEST_PAUSE), LONGEST_SILENCE))
            else:
                await asyncio.sleep(_LOOKS_EVERY)

    async def flush(self) -> None:
        self._beats += not self._ledger.idle
        await super().flush()

    def _key(self) -> str:
        return self._sessions.history and usage_key(self._sessions.history)

    def _revision(self) -> int:
        return self._ledger.revision + self._beats

    async def _adopt(self, config_map: Json) -> None:
        if (stored := read_usage(config_map)) is None:
            return
        if stored.through > self._clock() + 24 * HOUR:
            raise ValueError(f"ConfigMap {self._key()}: {FILE}: it was written in the future")
        self._ledger.adopt(stored)
        self._meter.outdated()
        for phase in ("Succeeded", "Failed") if self._ledger.awaits_stored else ():
            pods = await self._api.list(kinds.POD, fields=f"status.phase={phase}")
            self._meter.count_finished(pod for pod in pods if pod.status.phase == phase)

    def _stored(self) -> StoredUsage:
        self._ledger.awaits_stored, self._written = False, self._clock()
        self._ledger.advance(self._written)
        return self._ledger.stored()
