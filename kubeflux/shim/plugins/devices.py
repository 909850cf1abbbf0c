"""Writes a gang's ResourceClaims before any bind, and takes that back if the gang does not start."""

import asyncio
from collections.abc import Awaitable, Collection, Iterable, Iterator
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

import msgspec

from kubeflux.framework import Pod
from kubeflux.shim.cache import GangCache
from kubeflux.shim.cycle import CycleState, Rejected
from kubeflux.shim.plugins.extended_claims import ExtendedClaims
from kubeflux.shim.writes import RoomWrites, fence, fence_version, persist
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, Conflict
from kuberuntime.extended_resources import extended_claim_name, extended_claim_of
from kuberuntime.keys import CLAIM_FINALIZER
from kuberuntime.objects.dra import ClaimConsumer, ResourceClaim
from kuberuntime.pod_resources import claim_names
from kuberuntime.selectors import matches_node

_WRITES = "kubeflux.io/claims"
_TRIES = 5
_CLAIM = kinds.RESOURCE_CLAIM


class DynamicResources:
    def __init__(self, api: Api, gangs: GangCache, tasks: asyncio.TaskGroup) -> None:
        self._api, self._gangs = api, gangs
        self._extended = ExtendedClaims(api, gangs, tasks)

    async def pre_bind(self, cycle: CycleState) -> None:
        claims, extended = list(_claims_of(cycle)), self._with_extended_claims(cycle)
        if claims or extended:
            writes = cycle.state[_WRITES] = RoomWrites(self._api)
            await _insist(self._extended.make(pod, cycle.seats[pod.uid].classes, writes) for pod in extended)
            await _insist(self._reserve(cycle, *each) for each in claims)

    async def unreserve(self, cycle: CycleState) -> None:
        if writes := cycle.state.get(_WRITES):
            await writes.fence()
            await asyncio.gather(
                *(
                    self._take_back(key, {pod.uid for pod in pods}, bool(ours))
                    for key, pods, ours in _claims_of(cycle)
                )
            )
            await asyncio.gather(*map(self._extended.unmake, self._with_extended_claims(cycle)))

    def _with_extended_claims(self, cycle: CycleState) -> list[Pod]:
        """The pods that need one, or still name an earlier try's, which kubelet would wait for."""
        pods = (self._gangs.pod(pod.uid) or pod for pod, _ in cycle.placement)
        return [pod for pod in pods if cycle.seats[pod.uid].classes or extended_claim_of(pod)]

    async def sweep(self) -> bool:
        """Void what an earlier shim was writing, and take back what it wrote for pods that it never bound.

        True if there was any such claim. The finalizer is written first, so it marks every claim whose allocation
        may be in flight, even where the pod has gone and no sidecar remembers it.
        """
        claims = await persist("list ResourceClaims", partial(self._api.list, _CLAIM), for_ever=False)
        waiting: dict[str, list[Pod]] = {}
        for pod in (pod for store in self._gangs.stores for pod in store.values()):
            for name in claim_names(pod) if pod.spec.resource_claims and not pod.spec.node_name else ():
                waiting.setdefault(f"{pod.metadata.namespace}/{name}", []).append(pod)
        unfinished = [
            claim
            for claim in claims or ()
            if (claim.metadata.key in waiting if claim.status.allocation else _is_protected(claim))
        ]
        await asyncio.gather(*(self._undo(each, waiting.get(each.metadata.key, [])) for each in unfinished))
        return await self._extended.sweep(claims or ()) or bool(unfinished)

    async def _undo(self, listed: ResourceClaim, waiting: list[Pod]) -> None:
        claim = await fence_version(self._api, _CLAIM, listed.metadata)
        if claim is None:
            return
        reserved = {each.uid for each in claim.status.reserved_for}
        pods = [pod for pod in waiting if pod.uid in reserved]
        fenced = await asyncio.gather(*(fence(self._api, pod.metadata.key, pod.uid) for pod in pods))
        unbound = {pod.uid for pod in fenced if pod and not pod.spec.node_name}
        await self._take_back(claim.metadata.key, unbound, allocated_by_us=bool(unbound))

    async def _reserve(
        self, cycle: CycleState, key: str, pods: list[Pod], allocation: dict[str, Any] | None
    ) -> str | None:
        """Why it could not be done."""
        writes: RoomWrites = cycle.state[_WRITES]
        for _ in range(_TRIES):
            try:
                if allocation is None:
                    claim = await self._api.get(_CLAIM, key)
                else:
                    finalizer = {"metadata": {"finalizers": [CLAIM_FINALIZER]}}
                    claim = await self._api.patch(_CLAIM, key, finalizer, strategy="strategic")
                if problem := _problem(claim, allocation):
                    return f"ResourceClaim {key} {problem}"
                if allocation is None and (node := await self._out_of_reach(claim, cycle, pods)):
                    return f"ResourceClaim {key} now has devices that {node} cannot reach"
                ours = (ClaimConsumer("", "pods", pod.metadata.name, pod.uid) for pod in pods)
                status: dict[str, Any] = {
                    "reservedFor": list(dict.fromkeys((*claim.status.reserved_for, *ours)))
                }
                if claim.status.allocation is None:
                    status["allocation"] = allocation
                await writes.patch(_CLAIM, claim.metadata, {"status": msgspec.to_builtins(status)}, "status")
                return None
            except Conflict:
                continue
            except (ApiError, OSError) as error:
                return f"cannot write ResourceClaim {key}: {str(error) or 'the API server did not answer in time'}"
        return f"ResourceClaim {key} keeps changing"

    async def _out_of_reach(self, claim: ResourceClaim, cycle: CycleState, pods: list[Pod]) -> str | None:
        """One of the pods' nodes, if the sidecar chose it by an allocation that the claim no longer has."""
        selector = claim.status.allocation.node_selector if claim.status.allocation else None
        for name in dict.fromkeys(cycle.seats[pod.uid].node for pod in pods) if selector else ():
            if not matches_node(selector, name, (await self._api.get(kinds.NODE, name)).metadata.labels):
                return name
        return None

    async def _take_back(self, key: str, uids: Collection[str], allocated_by_us: bool) -> None:
        """Whoever removes a protected claim's last reservation frees its devices, for the controller will not."""

        async def once() -> None:
            claim = await self._api.get(_CLAIM, key)
            others = [each for each in claim.status.reserved_for if each.uid not in uids]
            reserved = len(others) < len(claim.status.reserved_for)
            clear = allocated_by_us or (reserved and _is_protected(claim))
            if claim.status.allocation and clear and not others:
                claim = await self._set_status(
                    claim, {"allocation": None, "reservedFor": None, "devices": None}
                )
            elif reserved:
                claim = await self._set_status(claim, {"reservedFor": others or None})
            meta = claim.metadata
            if claim.status.allocation is None and _is_protected(claim):
                rest = [each for each in meta.finalizers if each != CLAIM_FINALIZER]
                await self._api.patch(
                    _CLAIM, key, {"metadata": {"resourceVersion": meta.resource_version, "finalizers": rest}}
                )

        await persist(f"clear ResourceClaim {key}", once, for_ever=False)

    async def _set_status(self, claim: ResourceClaim, status: dict[str, Any]) -> ResourceClaim:
        patch = {
            "metadata": {"resourceVersion": claim.metadata.resource_version},
            "status": msgspec.to_builtins(status),
        }
        return await self._api.patch(_CLAIM, claim.metadata.key, patch, subresource="status")


async def _insist(writes: Iterable[Awaitable[str | None]]) -> None:
    """Each write says why it could not be done."""
    if failure := next(filter(None, await asyncio.gather(*writes)), None):
        raise Rejected(failure, cause="devices")


def _claims_of(cycle: CycleState) -> Iterator[tuple[str, list[Pod], dict[str, Any] | None]]:
    """Each claim's key, its pods, and the allocation that the sidecar chose, if it chose one."""
    users: dict[str, list[Pod]] = {}
    for pod, _ in cycle.placement:
        for name in claim_names(pod) if pod.spec.resource_claims else ():
            users.setdefault(name or "", []).append(pod)
        if cycle.seats[pod.uid].classes:
            users[extended_claim_name(pod.metadata.name, pod.uid)] = [pod]
    for name, pods in users.items():
        yield f"{pods[0].metadata.namespace}/{name}", pods, cycle.seats[pods[0].uid].claims.get(name)


def _is_protected(claim: ResourceClaim) -> bool:
    return CLAIM_FINALIZER in claim.metadata.finalizers


def _problem(claim: ResourceClaim, allocation: dict[str, Any] | None) -> str | None:
    held = claim.status.allocation
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    if allocation is None:
        return None if held else "has lost its allocation"
    fields = ("request", "driver", "pool", "device")  # the request says how much of a shared device is taken
    chosen = list(map(itemgetter(*fields), allocation["devices"]["results"]))
    if held and chosen != list(map(attrgetter(*fields), held.devices.results)):
        return "was given other devices meanwhile"
    return None
