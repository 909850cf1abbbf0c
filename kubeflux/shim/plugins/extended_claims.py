"""Makes and removes the claims of pods whose extended resources a DRA driver serves. `devices.py` allocates them.

The pod's status names its claim before that is made, and until it is gone. So the status finds every leftover.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec

from kubeflux.framework import Pod
from kubeflux.shim.cache import GangCache
from kubeflux.shim.writes import RoomWrites, fence, persist
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.extended_resources import Served, extended_claim_name, extended_claim_of, served_requests
from kuberuntime.keys import CLAIM_FINALIZER
from kuberuntime.kinds import Json
from kuberuntime.objects.core import ExtendedResourceClaimStatus, ExtendedResourceRequest
from kuberuntime.objects.dra import ResourceClaim

_MARK = "resource.kubernetes.io/extended-resource-claim"
_TRIES = 5
_CLAIM = kinds.RESOURCE_CLAIM


class ExtendedClaims:
    def __init__(self, api: Api, gangs: GangCache, tasks: asyncio.TaskGroup) -> None:
        self._api, self._gangs, self._tasks = api, gangs, tasks
        self._ended: asyncio.Queue[Pod] | None = None  # None until this shim takes over
        for store in gangs.stores:
            store.subscribe(self._on_pod)

    async def make(self, pod: Pod, classes: Mapping[str, str], writes: RoomWrites) -> str | None:
        """Why it could not be done. With no `classes`, the pod is only rid of an earlier try's claim."""
        name = extended_claim_name(pod.metadata.name, pod.uid)
        served = served_requests(pod.spec, classes)
        status = _status(pod, name, served) if served else None
        for tried in range(_TRIES):
            try:
                if tried or extended_claim_of(pod):
                    await self._delete(pod, name)
                    if (fresh := await self._api.get(kinds.POD, pod.metadata.key)).uid != pod.uid:
                        return f"pod {pod.metadata.name} has been replaced"
                    pod = fresh
                written = await writes.patch(kinds.POD, pod.metadata, _naming(status), "status")
                if status and not extended_claim_of(written):
                    return f"cannot serve {min(classes)} by DRA: the API server's DRAExtendedResource gate is off"
                if status:
                    await self._api.create(_CLAIM, _claim(pod, name, served))
                return None
            except Conflict:
                continue
            except (ApiError, OSError) as error:
                return f"cannot make ResourceClaim {name}: {str(error) or 'the API server did not answer in time'}"
        return f"cannot make ResourceClaim {name}: the name is taken, or its pod keeps changing"

    async def unmake(self, pod: Pod) -> None:
        """Only for a pod that no bind, and no write of its status, can still reach."""

        async def unname() -> None:
            now = await self._api.get(kinds.POD, pod.metadata.key)
            if now.uid == pod.uid and extended_claim_of(now) and not now.spec.node_name:
                patch = {"metadata": {"resourceVersion": now.metadata.resource_version}} | _naming(None)
                await self._api.patch(kinds.POD, pod.metadata.key, patch, subresource="status")

        await self._discard(pod, extended_claim_name(pod.metadata.name, pod.uid))
        await persist(f"clear the claim of pod {pod.metadata.key}", unname, for_ever=False)

    async def sweep(self, claims: Iterable[ResourceClaim]) -> bool:
        """Remove what an earlier shim made for pods that it never bound, or that have ended. True if there is any."""
        if self._ended is None:
            self._ended = asyncio.Queue()
            self._tasks.create_task(self._collect(self._ended), name="extended claims")
        keys = {claim.metadata.key for claim in claims if _MARK in claim.metadata.annotations}
        left = []
        for pod in (pod for store in self._gangs.stores for pod in store.values()):
            if not (name := extended_claim_of(pod)):
                continue
            if pod.finished and f"{pod.metadata.namespace}/{name}" in keys:
                left.append(self._discard(pod, name))
            elif not pod.spec.node_name and name == extended_claim_name(pod.metadata.name, pod.uid):
                left.append(self._undo(pod))
        await asyncio.gather(*left)
        return bool(left)

    async def _undo(self, pod: Pod) -> None:
        fenced = await fence(self._api, pod.metadata.key, pod.uid)
        if not (fenced and fenced.spec.node_name):
            await self.unmake(pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        has_ended = (new is None or new.finished) and not (old and old.finished)
        if has_ended and self._ended is not None and (pod := new or old) and extended_claim_of(pod):
            self._ended.put_nowait(pod)

    async def _collect(self, ended: asyncio.Queue[Pod]) -> None:
        """The claim controller of 1.34 leaves such a claim allocated for as long as its finished pod is kept."""
        while True:
            pod = await ended.get()
            self._tasks.create_task(self._discard(pod, extended_claim_of(pod)))

    async def _discard(self, pod: Pod, name: str) -> None:
        await persist(f"delete ResourceClaim {name}", lambda: self._delete(pod, name), for_ever=False)

    async def _delete(self, pod: Pod, name: str) -> None:
        """The deletion names a uid, so if it lands late it spares the claim of a later try."""
        key = f"{pod.metadata.namespace}/{name}"
        with suppress(NotFound):
            meta = (await self._api.get(_CLAIM, key)).metadata
            if not (meta.controller and meta.controller.uid == pod.uid):
                return
            if CLAIM_FINALIZER in meta.finalizers:
                rest = [each for each in meta.finalizers if each != CLAIM_FINALIZER]
                change = {"resourceVersion": meta.resource_version, "finalizers": rest}
                await self._api.patch(_CLAIM, key, {"metadata": change})
            await self._api.delete(_CLAIM, key, uid=meta.uid)


def _naming(status: ExtendedResourceClaimStatus | None) -> Json:
    return {"status": {"extendedResourceClaimStatus": msgspec.to_builtins(status)}}


def _status(pod: Pod, name: str, served: list[Served]) -> ExtendedResourceClaimStatus:
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    mappings = (
        ExtendedResourceRequest(containers[index].name, each.resource, each.request.name)
        for each in served
        for index in each.containers
    )
    return ExtendedResourceClaimStatus(name, tuple(mappings))


def _claim(pod: Pod, name: str, served: list[Served]) -> Json:
    """It has no finalizer yet, so if it is made late it holds nothing, and goes with its pod."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.metadata.name, "uid": pod.uid, "controller": True}
    metadata = {"name": name, "namespace": pod.metadata.namespace, "annotations": {_MARK: "true"}}
    requests = msgspec.to_builtins([each.request for each in served])
    return {"metadata": metadata | {"ownerReferences": [owner]}, "spec": {"devices": {"requests": requests}}}
