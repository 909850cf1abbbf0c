"""The `Cache` of a real API server: one informer for each kind and selector, shared by all its stores."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from kuberuntime.cache import Feed
from kuberuntime.client import Client, Query
from kuberuntime.informer import Informer
from kuberuntime.kinds import CRD, Kind
from kuberuntime.objects.meta import Object
from kuberuntime.store import Store
from kuberuntime.workqueue import WorkQueue

T = TypeVar("T")
U = TypeVar("U")

_LOOKS = 7  # a new CRD is served a moment after it appears, so look a few times, ever more slowly
_BLIND_SECONDS = 30.0  # between looks, if we may not watch CRDs


class InformerCache:
    """Stores may be asked for before or after `run` starts.

    A kind that is not served has an empty store. From the first such kind on, the names of CRDs are
    watched, so that waiting for one costs nothing. `synced` and `catch_up` wait through outages, and raise
    PermissionError if the API server keeps refusing a kind that it serves. If that kind is optional, its
    store is empty and `forbidden` instead, until the right is granted.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._informers: dict[Query, Informer] = {}
        self._kept_current: set[Informer] = set()
        self._stores: dict[Query, Store[Any]] = {}
        self._unstarted: asyncio.Queue[Informer] = asyncio.Queue()
        self._crds: Store[Object] = Store()
        self._crd_informer: Informer | None = None
        self._to_look_for = WorkQueue[Informer](first_delay=0.1)

    def store(self, kind: Kind[T], fields: str | None = None, labels: str | None = None) -> Store[T]:
        query = Query(kind, "", fields or "", labels or "")
        if query not in self._stores:
            self._stores[query] = self._attach(query, None)
        return self._stores[query]

    def digest(
        self,
        kind: Kind[T],
        transform: Callable[[T], U | None],
        fields: str | None = None,
        may_lag: bool = False,
    ) -> Store[U]:
        return self._attach(Query(kind, "", fields or ""), transform, may_lag)

    async def synced(self) -> None:
        while waiting := [each for each in self._informers.values() if not each.filled]:
            await waiting[0].synced()

    async def catch_up(self, kind: Kind[Any] | None = None) -> None:
        informers = (each for query, each in self._informers.items() if kind in (None, query.kind))
        await _run_together(
            [each.catch_up() if each in self._kept_current else each.synced() for each in informers]
        )

    def last_heard(self) -> dict[str, float]:
        """For each served kind, when the API server last spoke, on the loop's clock."""
        return {
            str(query): informer.last_heard
            for query, informer in self._informers.items()
            if informer.served and informer.last_heard is not None
        }

    def refusals(self) -> dict[Kind[Any], str]:
        """The kinds that the API server keeps refusing, optional or not, each with its words."""
        return {
            query.kind: str(refusal)
            for query, informer in self._informers.items()
            if (refusal := informer.refusal or informer.forbidden)
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._look_for_absent_kinds(), name="absent kinds")
            while True:
                informer = await self._unstarted.get()
                tasks.create_task(informer.run(), name=f"watch {informer.query}")

    def _attach(
        self, query: Query, transform: Callable[[Any], Any] | None, may_lag: bool = False
    ) -> Store[Any]:
        if query not in self._informers:
            self._informers[query] = Informer(self._client, query, self._on_notice)
            self._unstarted.put_nowait(self._informers[query])
        if not may_lag:
            self._kept_current.add(self._informers[query])
        feed = Feed(Store(), transform)
        self._informers[query].attach(feed)
        return feed.store

    def _on_notice(self, informer: Informer) -> None:
        if informer.served:
            return
        if self._crd_informer is None:
            # An API server that comes back may have been upgraded, and serve new built-in kinds.
            self._crd_informer = Informer(self._client, Query(CRD), lambda _: self._look_again())
            self._crd_informer.attach(Feed(self._crds))
            self._crds.subscribe(lambda _, crd: self._look_again(crd.metadata.name) if crd else None)
            self._unstarted.put_nowait(self._crd_informer)
        queue = self._to_look_for
        if str(informer.query.kind) in self._crds and queue.failures(informer) < _LOOKS:
            queue.retry(informer)
        elif not self._crds.synced or self._crd_informer.refusal:
            queue.add_after(informer, _BLIND_SECONDS)

    def _look_again(self, crd_name: str | None = None) -> None:
        for query, informer in self._informers.items():
            if crd_name in (None, str(query.kind)):
                self._to_look_for.forget(informer)
                self._to_look_for.add(informer)

    async def _look_for_absent_kinds(self) -> None:
        while True:
            informer = await self._to_look_for.get()
            if not informer.served:
                informer.list_again()
            self._to_look_for.done(informer)


async def _run_together(jobs: list[Coroutine[Any, Any, None]]) -> None:
    try:
        async with asyncio.TaskGroup() as tasks:
            for job in jobs:
                tasks.create_task(job)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
