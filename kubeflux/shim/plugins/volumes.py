"""Binds the volumes that wait for their first consumer, or has them made, before any pod is bound."""

import asyncio
from collections.abc import Sequence
from functools import partial

from kubeflux.framework import Node
from kubeflux.shim.cycle import CycleState, Rejected
from kubeflux.shim.writes import RoomWrites, fence_version, persist
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError
from kuberuntime.keys import SELECTED_NODE
from kuberuntime.objects.storage import PersistentVolume, PersistentVolumeClaim
from kuberuntime.selectors import matches_node
from sidecar.api.wire import Orphan

_PATIENCE = 600.0
_WRITES = "kubeflux.io/volumes"
_CLAIM, _VOLUME = kinds.PERSISTENT_VOLUME_CLAIM, kinds.PERSISTENT_VOLUME


class VolumeBinding:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def pre_bind(self, cycle: CycleState) -> None:
        claims: dict[str, tuple[str, list[str]]] = {}
        for seat in cycle.seats.values():
            for name, volume in seat.volumes.items():
                claims.setdefault(f"{cycle.gang.namespace}/{name}", (volume, []))[1].append(seat.node)
        if claims:
            writes = cycle.state[_WRITES] = RoomWrites(self._api)
            outcomes = await asyncio.gather(
                *(self._attempt(writes, key, *each) for key, each in claims.items())
            )
            if failure := next(filter(None, outcomes), None):
                raise Rejected(failure, cause="volume")

    async def unreserve(self, cycle: CycleState) -> None:
        """A write that has landed stays, since a volume that was bound or made cannot be taken back."""
        if writes := cycle.state.get(_WRITES):
            await writes.fence()

    async def _attempt(self, writes: RoomWrites, key: str, volume: str, nodes: list[str]) -> str | None:
        """Why it could not be done."""
        try:
            async with asyncio.timeout(_PATIENCE):
                problem = await self._bind(writes, key, volume, nodes)
        except (ApiError, OSError) as error:
            problem = f"was not bound: {str(error) or 'time ran out'}"
        return problem and f"PersistentVolumeClaim {key} {problem}"

    async def _bind(self, writes: RoomWrites, key: str, volume: str, nodes: list[str]) -> str | None:
        claim = await self._api.get(_CLAIM, key)
        if not claim.spec.volume_name and volume:
            if not await self._offer(writes, volume, claim):
                return f"lost its volume {volume} to another claim"
        elif not claim.spec.volume_name and SELECTED_NODE not in claim.metadata.annotations:
            change = {"annotations": {SELECTED_NODE: nodes[0]}}
            claim = await writes.patch(_CLAIM, claim.metadata, {"metadata": change})
        delay = 0.05
        while "pv.kubernetes.io/bind-completed" not in claim.metadata.annotations:
            if not (volume or claim.spec.volume_name or SELECTED_NODE in claim.metadata.annotations):
                return f"could not be provisioned on {nodes[0]}"
            await asyncio.sleep(delay := min(delay * 1.5, 2))
            claim = await self._api.get(_CLAIM, key)
        bound = await self._api.get(_VOLUME, claim.spec.volume_name)
        for name in dict.fromkeys(nodes) if bound.spec.node_affinity else ():
            if not _reaches(await self._api.get(kinds.NODE, name), bound):
                return f"got a volume that {name} cannot reach"
        return None

    async def _offer(self, writes: RoomWrites, name: str, claim: PersistentVolumeClaim) -> bool:
        volume, meta = await self._api.get(_VOLUME, name), claim.metadata
        if volume.spec.claim_ref is not None:
            return volume.spec.claim_ref.uid == meta.uid
        reference = {
            "apiVersion": "v1",
            "kind": _CLAIM.kind,
            "namespace": meta.namespace,
            "name": meta.name,
            "uid": meta.uid,
        }
        change = {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}}
        await writes.patch(_VOLUME, volume.metadata, {"metadata": change, "spec": {"claimRef": reference}})
        return True


async def fence_volumes(api: Api, orphans: Sequence[Orphan]) -> None:
    """Void what an earlier shim may be writing for these pods: to an unbound claim, or a free volume of its node."""
    nodes: set[str] = set()

    async def fence_claim(key: str, node: str) -> None:
        claim = await persist(f"read PersistentVolumeClaim {key}", partial(api.get, _CLAIM, key))
        if claim is None or not claim.spec.volume_name:
            nodes.add(node)
            if claim is not None:
                await fence_version(api, _CLAIM, claim.metadata)

    claims = {f"{each.namespace}/{name}": each.node for each in orphans for name in each.volumes}
    await asyncio.gather(*(fence_claim(*each) for each in claims.items()))
    if not nodes:
        return
    volumes = await persist("list PersistentVolumes", partial(api.list, _VOLUME)) or ()
    free = [each for each in volumes if each.spec.claim_ref is None]
    offered: dict[str, PersistentVolume] = {}
    for name in sorted(nodes):
        node = await persist(f"read node {name}", partial(api.get, kinds.NODE, name))
        offered |= {each.uid: each for each in free if node is None or _reaches(node, each)}
    await asyncio.gather(*(fence_version(api, _VOLUME, each.metadata) for each in offered.values()))


def _reaches(node: Node, volume: PersistentVolume) -> bool:
    affinity = volume.spec.node_affinity
    return matches_node(affinity.required if affinity else None, node.metadata.name, node.metadata.labels)
