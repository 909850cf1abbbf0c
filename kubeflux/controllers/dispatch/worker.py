"""One worker cluster. It has its own queue, so a dead one slows nobody else."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import structlog

from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.adapters import Adapter
from kubeflux.controllers.dispatch.marks import HELD, CopyOf, State
from kuberuntime.client import Client
from kuberuntime.controller import Controller
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.informers import InformerCache
from kuberuntime.kinds import Json, Kind, metadata_of
from kuberuntime.store import Store
from sidecar.api.annotations import COPY_OF, MAY_PREEMPT, ORIGIN

Key: TypeAlias = tuple[Adapter, str]

_PROBE_EVERY = 2.0
_LONGEST_BACKOFF = 15.0
_RETRY_REFUSED = 30.0

log = structlog.get_logger()


class Worker:
    def __init__(
        self, name: str, client: Client, originals: Mapping[Adapter, Store[Json]], origin: str, scheduler: str
    ) -> None:
        self.name = name
        self.silent_since: float | None = asyncio.get_running_loop().time()
        self.refusals: dict[Key, str] = {}
        """Why an offer could not even be made."""
        self.missing: dict[Key, State] = {}
        """Jobs that are committed here, and whose copy a consistent read did not find."""
        self.on_change: Callable[[Key], object] = lambda key: None
        self._client, self._originals, self._origin, self._scheduler = client, originals, origin, scheduler
        self._cache = InformerCache(client)
        self._copies = {each: self._cache.store(each.kind, labels=f"{ORIGIN}={origin}") for each in originals}
        self._controller = Controller(f"worker {name}", self._reconcile, workers=8)
        for adapter, store in (*self._copies.items(), *originals.items()):
            store.subscribe(partial(self._on_job, adapter))
            store.on_forbidden(self._touch_all)

    def copy(self, key: Key) -> Json | None:
        found = self._copies[key[0]].get(key[1])
        return found if found and marks.is_copy(found) else None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._cache.run())
            tasks.create_task(self._controller.run())
            await self._probe()

    async def _probe(self) -> None:
        delay, complained = 0.25, False
        while True:
            try:
                await self._client.get_json("/version", timeout=_PROBE_EVERY * 2)
                if self.silent_since is not None:
                    async with asyncio.timeout(_LONGEST_BACKOFF * 4):
                        await self._cache.synced()
                        await self._cache.catch_up()
                    if all(refusals := [each.forbidden for each in self._copies.values() if each.served]):
                        raise PermissionError(next(iter(refusals), "it serves none of the kinds"))
                    log.info("worker is reachable", worker=self.name)
                    self.silent_since, delay, complained = None, 0.25, False
                    self._touch_all()
                await asyncio.sleep(_PROBE_EVERY)
            except (ApiError, OSError, ValueError) as error:
                if not complained:
                    complained = True
                    log.warning(
                        "worker is unreachable", worker=self.name, error=str(error) or "no answer in time"
                    )
                if self.silent_since is None:
                    self.silent_since = asyncio.get_running_loop().time()
                    self._touch_all()
                await asyncio.sleep(delay := min(delay * 2, _LONGEST_BACKOFF))

    def _touch_all(self) -> None:
        for adapter, store in (*self._copies.items(), *self._originals.items()):
            for name in store.keys():  # noqa: SIM118
                self._touch((adapter, name))

    def _on_job(self, adapter: Adapter, old: Json | None, new: Json | None) -> None:
        self._touch((adapter, metadata_of(new or old).key))

    def _touch(self, key: Key) -> None:
        self._controller.enqueue(key)
        self.on_change(key)

    async def _reconcile(self, key: Key) -> float | None:
        adapter, name = key
        if self._originals[adapter].forbidden:  # an original that we cannot see has not been deleted
            return None
        job, copy = self._originals[adapter].get(name), self.copy(key)
        state = marks.state_of(job) if job and is_to_run(adapter, job) else None
        if state is None or state.worker not in ("", self.name):
            job = state = None
            self.refusals.pop(key, None)
            self.missing.pop(key, None)
        if self.silent_since is not None:
            return None
        try:
            if job is None or state is None:
                if copy is not None:
                    await self._remove(adapter, copy)
            elif copy is None and state.worker:
                await self._confirm_missing(key, state)
            elif copy is None:
                return await self._offer(key, job, state)
            elif not _is_copy_of(adapter, copy, job, state):
                await self._remove(adapter, copy)
            elif state.worker and adapter.is_suspended(copy):
                await self._start(adapter, copy)
            elif not state.worker and marks.says(copy, MAY_PREEMPT) != (state.preemptor == self.name):
                notes = marks.flagged(MAY_PREEMPT, state.preemptor == self.name)
                change = {"resourceVersion": metadata_of(copy).resource_version, "annotations": notes}
                await self._client.patch(adapter.kind, name, {"metadata": change})
        except (Conflict, NotFound):
            pass  # the watch will show what has changed
        return None

    async def _offer(self, key: Key, job: Json, state: State) -> float | None:
        adapter, why = key[0], ""
        try:
            why = await self._create(adapter, marks.offer(adapter, job, state, self._origin, self._scheduler))
        except ValueError as error:
            why = f"the job cannot be copied: {error}"
        except Conflict:
            if not self._is_our_copy(await self._client.get(*_address(key))):
                why = f"it has a {adapter.kind.kind} of that name from elsewhere"
        except ApiError as error:
            if error.transient:
                raise
            why = f"it refused the copy: {error}"
        if why != self.refusals.pop(key, ""):
            self.on_change(key)
        if why:
            self.refusals[key] = why
        return _RETRY_REFUSED if why else None

    async def _create(self, adapter: Adapter, copy: Json) -> str:
        """Why not, if it was not. An older CRD drops `suspend`, and every worker would then run its copy."""
        if refusal := self._copies[adapter].forbidden:
            return f"its copies may not be read: {refusal}"
        if not adapter.is_suspended(await self._client.create(adapter.kind, copy, dry_run=True)):
            return f"its {adapter.kind.kind} cannot be suspended; upgrade that operator"
        await self._client.create(adapter.kind, copy)
        return ""

    async def _confirm_missing(self, key: Key, state: State) -> None:
        try:
            found = self._is_our_copy(await self._client.get(*_address(key)))
        except NotFound:
            found = False
        if not found:
            self.missing[key] = state
            self.on_change(key)

    def _is_our_copy(self, found: Json) -> bool:
        return metadata_of(found).labels.get(ORIGIN) == self._origin and marks.is_copy(found)

    async def _start(self, adapter: Adapter, copy: Json) -> None:
        """Either write names the copy's version, so a hold that lapses meanwhile is noticed."""
        meta = metadata_of(copy)
        if marks.answer_of(copy) == HELD:
            await self._client.patch(adapter.kind, meta.key, adapter.resumption(copy))
        else:
            await self._client.delete(
                adapter.kind, meta.key, resource_version=meta.resource_version, propagation="Background"
            )

    async def _remove(self, adapter: Adapter, copy: Json) -> None:
        meta = metadata_of(copy)
        if not meta.deletion_timestamp:
            await self._client.delete(adapter.kind, meta.key, uid=meta.uid, propagation="Background")


def is_to_run(adapter: Adapter, job: Json) -> bool:
    return marks.is_ours(adapter, job) and not (
        job["metadata"].get("deletionTimestamp")
        or adapter.is_suspended(job)
        or adapter.is_finished(job)
        or marks.local_operator(adapter, job)
    )


def _is_copy_of(adapter: Adapter, copy: Json, job: Json, state: State) -> bool:
    """One that has finished stays, whatever has changed since, until its end has been mirrored."""
    mark = marks.read_mark(copy, COPY_OF, CopyOf)
    if mark is None or (mark.uid, mark.attempt) != (state.uid, state.attempt):
        return False
    try:
        sizes = [[pods.count for pods in adapter.pod_sets(each)] for each in (copy, job)]
    except ValueError:  # one was edited past reading; a fresh offer says which
        return False
    return adapter.is_finished(copy) or (mark.spec == marks.spec_hash(adapter, job) and sizes[0] == sizes[1])


def _address(key: Key) -> tuple[Kind[Json], str]:
    return key[0].kind, key[1]
