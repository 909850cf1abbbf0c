"""Binds the volumes that wait for their first consumer, or has them made, before any pod is bound."""

import asyncio

from kubeflux.framework import Pod
from kubeflux.shim.draft import Draft, Rejected
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError
from kuberuntime.keys import SELECTED_NODE
from kuberuntime.objects.storage import PersistentVolumeClaim
from kuberuntime.requests import volume_claim_names
from kuberuntime.selectors import matches_node

_IN_TREE = ("aws_elastic_block_store", "azure_disk", "gce_persistent_disk", "iscsi", "rbd")
_PATIENCE = 600.0
_CLAIM, _VOLUME = kinds.PERSISTENT_VOLUME_CLAIM, kinds.PERSISTENT_VOLUME


class VolumeBinding:
    def __init__(self, api: Api) -> None:
        self._api = api

    def pre_filter(self, cycle: Draft, pod: Pod) -> None:
        for volume in pod.spec.volumes:
            if any(getattr(volume, kind) is not None for kind in _IN_TREE):
                message = f"volume {volume.name} is an inline in-tree disk, whose limits we cannot check; use a claim"
                raise Rejected(message, cause="volume")
        if pod.spec.volumes:
            cycle.member.volumes = volume_claim_names(pod)

    async def pre_bind(self, cycle: Draft) -> None:
        claims: dict[str, tuple[str, list[str]]] = {}
        for seat in cycle.seats.values():
            for name, volume in seat.volumes.items():
                claims.setdefault(f"{cycle.gang.namespace}/{name}", (volume, []))[1].append(seat.node)
        if claims:
            outcomes = await asyncio.gather(*(self._attempt(key, *each) for key, each in claims.items()))
            if failure := next(filter(None, outcomes), None):
                raise Rejected(failure, cause="volume")

    async def _attempt(self, key: str, volume: str, nodes: list[str]) -> str | None:
        """Why it could not be done."""
        try:
            async with asyncio.timeout(_PATIENCE):
                problem = await self._bind(key, volume, nodes)
        except (ApiError, OSError) as error:
            problem = f"was not bound: {str(error) or 'time ran out'}"
        return problem and f"PersistentVolumeClaim {key} {problem}"

    async def _bind(self, key: str, volume: str, nodes: list[str]) -> str | None:
        claim = await self._api.get(_CLAIM, key)
        if not claim.spec.volume_name and volume:
            if not await self._offer(volume, claim):
                return f"lost its volume {volume} to another claim"
        elif not claim.spec.volume_name and SELECTED_NODE not in claim.metadata.annotations:
            change = {
                "resourceVersion": claim.metadata.resource_version,
                "annotations": {SELECTED_NODE: nodes[0]},
            }
            claim = await self._api.patch(_CLAIM, key, {"metadata": change})
        delay = 0.05
        while "pv.kubernetes.io/bind-completed" not in claim.metadata.annotations:
            if not (volume or claim.spec.volume_name or SELECTED_NODE in claim.metadata.annotations):
                return f"could not be provisioned on {nodes[0]}"
            await asyncio.sleep(delay := min(delay * 1.5, 2))
            claim = await self._api.get(_CLAIM, key)
        affinity = (await self._api.get(_VOLUME, claim.spec.volume_name)).spec.node_affinity
        for name in set(nodes) if affinity else ():
            labels = (await self._api.get(kinds.NODE, name)).metadata.labels
            if not matches_node(affinity.required if affinity else None, name, labels):
                return f"got a volume that {name} cannot reach"
        return None

    async def _offer(self, name: str, claim: PersistentVolumeClaim) -> bool:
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
        change = {
            "resourceVersion": volume.metadata.resource_version,
            "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"},
        }
        await self._api.patch(_VOLUME, name, {"metadata": change, "spec": {"claimRef": reference}})
        return True
