"""Keeps an outlook true to a live cluster, through any outage. It talks to the API server, never to the scheduler."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from kubeflux.answers.one_namespace import OneNamespace
from kubeflux.answers.snapshot import Snapshot, kinds_to_read, snapshot_of
from kubeflux.config import Config
from kubeflux.installation import installed_history, installed_usage
from kubeflux.web.mirror import Mirror
from kubeflux.web.outlook import Outlook
from kuberuntime.cache import StaticCache
from kuberuntime.client import Client
from kuberuntime.errors import ApiError
from kuberuntime.informers import InformerCache
from kuberuntime.kinds import Kind, metadata_of
from kuberuntime.store import Store
from sidecar.api.topology import Topology

_PULSE = 1.0  # seconds between looks at the API server
_PATIENCE = 3.0  # for its answer
_RECORDS = 30.0  # between reads of usage and run times, which change no faster


class Follower:
    def __init__(self, client: Client, outlook: Outlook, on_ready: Callable[[], object]) -> None:
        self._client, self._outlook, self._on_ready = client, outlook, on_ready
        outlook.source = client.credentials.server

    async def follow_namespace(self, namespace: str) -> None:
        async def read() -> None:
            await self._client.check(_PATIENCE)  # a list is given far longer
            await self._outlook.show_namespace(await OneNamespace.read(self._client, namespace))

        self._outlook.source = f"{namespace} on {self._outlook.source}"
        await read()
        self._on_ready()
        while True:
            await asyncio.sleep(_PULSE)
            await self._try(read)

    async def follow_cluster(
        self, config: Config | None, topology: Topology | None, names: list[str] | None
    ) -> None:
        """Someone who may not watch the whole cluster gets the namespace of their context."""
        try:
            async with asyncio.TaskGroup() as tasks:
                informers = InformerCache(self._client)
                stores = {kind: informers.store(kind) for kind in kinds_to_read()}
                tasks.create_task(informers.run(), name="watches")
                granted: set[Kind[Any]] = set()
                tasks.create_task(self._keep_in_touch(informers, granted), name="pulse")
                await informers.synced()
                granted |= stores.keys() - informers.refusals().keys()
                origin = await snapshot_of(self._client, _objects(stores), config, topology)
                origin.config = origin.config.named(names)
                mirror = self._attach(origin, stores)
                await self._read_records(mirror)
                self._outlook.show_cluster(mirror)
                self._on_ready()
                while True:
                    await asyncio.sleep(_RECORDS)
                    await self._read_records(mirror)
        except* PermissionError:
            pass
        await self.follow_namespace(self._client.credentials.namespace)

    def _attach(self, origin: Snapshot, stores: dict[Kind[Any], Store[Any]]) -> Mirror:
        origin.objects = _objects(stores)  # some may have gone while the settings were read
        origin.forbidden = {kind: store.forbidden for kind, store in stores.items() if store.forbidden}
        mirror = Mirror(origin, self._outlook.clock)
        for kind, store in stores.items():
            store.subscribe(partial(self._copy, mirror.cache, kind))
            store.on_forbidden(partial(self._forbid, mirror, kind, store))
        return mirror

    def _copy(self, cache: StaticCache, kind: Kind[Any], old: Any, new: Any) -> None:
        if new is None:
            cache.remove(kind, metadata_of(old).key)
        else:
            cache.put(new, kind)
        self._outlook.changed()

    def _forbid(self, mirror: Mirror, kind: Kind[Any], store: Store[Any]) -> None:
        mirror.cache.forbid(kind, store.forbidden)
        mirror.origin.forbidden = mirror.origin.forbidden | {kind: store.forbidden}

    async def _keep_in_touch(self, informers: InformerCache, granted: set[Kind[Any]]) -> None:
        """A quiet watch looks like a dead one, so the server is asked."""

        async def look() -> None:
            await self._client.check(_PATIENCE)
            for kind, refusal in informers.refusals().items():
                if kind in granted:
                    raise PermissionError(f"cannot list and watch {kind.plural} any more: {refusal}")
            if self._outlook.problem:
                await informers.catch_up()

        while True:
            await asyncio.sleep(_PULSE)
            await self._try(look)

    async def _try(self, read: Callable[[], Awaitable[None]]) -> None:
        try:
            await read()
        except (ApiError, OSError, ValueError) as error:
            self._outlook.problem = str(error) or "the API server did not answer in time"
        else:
            self._outlook.problem = ""

    async def _read_records(self, mirror: Mirror) -> None:
        outlook, config = self._outlook, mirror.origin.config
        mirror.tick()
        try:
            outlook.usage = await installed_usage(self._client, config) or outlook.usage
            mirror.origin.history = await installed_history(self._client, config)
        except (ApiError, OSError, ValueError) as error:
            if isinstance(outlook.usage, str):
                outlook.usage = f"The record of usage cannot be read: {error}"
        outlook.changed()  # guesses at ends move with time


def _objects(stores: dict[Kind[Any], Store[Any]]) -> list[tuple[Kind[Any], Any]]:
    return [(kind, each) for kind, store in stores.items() for each in store.values()]
