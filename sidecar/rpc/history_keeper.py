"""Keeps the learned run times in a ConfigMap. Whatever goes wrong here, scheduling goes on."""

import asyncio

import msgspec
import structlog

from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, NotFound, NotLeader
from kuberuntime.kinds import Json
from kuberuntime.objects.meta import split_key
from sidecar.api.history import FILE, read_history
from sidecar.engine import Engine

_DAMAGED = "damaged.json"
_DAMAGED_BYTES = 200_000  # what a full history leaves of a ConfigMap
_LOOKS_EVERY, _WRITES_EVERY = 5.0, 60.0
_TIMEOUT = 4.0

log = structlog.get_logger()


class HistoryKeeper:
    def __init__(self, api: Api, engine: Engine, opened: asyncio.Event) -> None:
        """It does nothing until a shim has `opened` a session, so a standby writes nothing."""
        self._api, self._opened, self._sessions = api, opened, engine.sessions
        self._history, self._clock = engine.history, engine.context.clock
        self._version: str | None = None  # of the ConfigMap, as it was last read or written
        self._saved = 0  # the history's revision
        self._problem = ""
        self._syncing = asyncio.Lock()

    async def run(self) -> None:
        await self._opened.wait()
        while True:
            saved = self._saved
            if self._version is None or saved != self._history.revision:
                await self.sync()
            await asyncio.sleep(_WRITES_EVERY if self._problem or saved != self._saved else _LOOKS_EVERY)

    async def flush(self) -> None:
        if self._saved != self._history.revision:
            await self.sync()

    async def sync(self) -> None:
        """Take in what another process has written, and write what is new."""
        if not (key := self._sessions.history):
            return
        try:
            async with self._syncing:
                await self._sync(key)
            self._problem = ""
        except (ApiError, OSError, NotLeader) as error:
            if repr(error) != self._problem:
                log.warning("learned run times are kept in memory only", config_map=key, error=str(error))
            self._problem = repr(error)

    async def _sync(self, key: str) -> None:
        found, history = await self._read(key), self._history
        version, damaged = kinds.metadata_of(found).resource_version, {}
        try:
            if version != self._version and (stored := read_history(found)):
                history.adopt(stored)
        except ValueError as error:
            log.warning(f"the learned run times are damaged, and set aside as {_DAMAGED}", error=str(error))
            damaged = {_DAMAGED: found["data"][FILE].encode()[:_DAMAGED_BYTES].decode(errors="ignore")}
        if damaged or self._saved != history.revision:
            revision, text = history.revision, msgspec.json.encode(history.stored(self._clock())).decode()
            found["data"] = (found.get("data") or {}) | damaged | {FILE: text}
            write = self._api.update if version else self._api.create
            written = await write(kinds.CONFIG_MAP, found, timeout=_TIMEOUT)
            version, self._saved = kinds.metadata_of(written).resource_version, revision
        self._version = version

    async def _read(self, key: str) -> Json:
        try:
            return await self._api.get(kinds.CONFIG_MAP, key, timeout=_TIMEOUT)
        except NotFound:
            namespace, name = split_key(key)
            return {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"namespace": namespace, "name": name},
            }
