"""One file in a ConfigMap of its own, which a sidecar keeps. Whatever goes wrong here, scheduling goes on."""

import asyncio
from abc import ABC, abstractmethod

import msgspec
import structlog

from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, NotFound, NotLeader
from kuberuntime.kinds import Json
from kuberuntime.objects.meta import split_key

_DAMAGED = "damaged.json"
_DAMAGED_BYTES = 200_000  # what a full file leaves of a ConfigMap
_TIMEOUT = 4.0

log = structlog.get_logger()


class StoredFile(ABC):
    def __init__(self, api: Api, file: str, contents: str) -> None:
        """`contents` names what is in it, in the plural, for the log."""
        self._api, self._file, self._contents = api, file, contents
        self._version: str | None = None  # of the ConfigMap, as it was last read or written
        self._saved = 0  # the revision that it has
        self._size = 0  # in bytes
        self._problem = ""
        self._syncing = asyncio.Lock()

    @abstractmethod
    def _key(self) -> str:
        """Of the ConfigMap; empty until a shim has named it."""

    @abstractmethod
    def _revision(self) -> int:
        """Differs whenever there is something new to write."""

    @abstractmethod
    async def _adopt(self, config_map: Json) -> None:
        """Take in what another process has written. A ValueError says that it is damaged."""

    @abstractmethod
    def _stored(self) -> msgspec.Struct: ...

    async def flush(self) -> None:
        if self._saved != self._revision():
            await self.sync()

    async def sync(self) -> None:
        """Take in what another process has written, and write what is new."""
        if not (key := self._key()):
            return
        try:
            async with self._syncing:
                await self._sync(key)
            self._problem = ""
        except (ApiError, OSError, NotLeader) as error:
            if repr(error) != self._problem:
                log.warning(f"{self._contents} are kept in memory only", config_map=key, error=str(error))
            self._problem = repr(error)

    async def _sync(self, key: str) -> None:
        found = await self._read(key)
        version, damaged = kinds.metadata_of(found).resource_version, {}
        try:
            if version != self._version:
                await self._adopt(found)
        except ValueError as error:
            log.warning(f"the {self._contents} are damaged, and set aside as {_DAMAGED}", error=str(error))
            damaged = {_DAMAGED: found["data"][self._file].encode()[:_DAMAGED_BYTES].decode(errors="ignore")}
        if damaged or self._saved != self._revision():
            revision, text = self._revision(), msgspec.json.encode(self._stored()).decode()
            found["data"] = (found.get("data") or {}) | damaged | {self._file: text}
            write = self._api.update if version else self._api.create
            written = await write(kinds.CONFIG_MAP, found, timeout=_TIMEOUT)
            version = kinds.metadata_of(written).resource_version
            self._saved, self._size = revision, len(text)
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
