"""Publishes the kubelet's NUMA books as NodeResourceTopology objects, as late as a real exporter does."""

import contextlib
import struct
from collections.abc import Iterable

import xxhash

from kubeflux.lab import builders
from kubeflux.lab.admission import Machine
from kubeflux.lab.amounts import UNIT
from kubeflux.lab.builders import Manifest
from kubeflux.lab.kubelet import Kubelet
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.cache import Cache
from kuberuntime.controller import Controller
from kuberuntime.errors import NotFound

DEFAULT_PERIOD = 60.0


def fingerprint(pods: Iterable[tuple[str, str]]) -> str:
    """The community's digest of a set of (namespace, name)."""
    hashes = sorted(
        xxhash.xxh64_intdigest(name.encode(), xxhash.xxh64_intdigest(ns.encode())) for ns, name in pods
    )
    return "pfp0v001" + xxhash.xxh64_hexdigest(struct.pack(f"<{len(hashes)}Q", *hashes))


def describe(machine: Machine, exclusive_only: bool = False) -> Manifest | None:
    """The node's topology object as of now, if it has NUMA zones."""
    if not (numa := machine.numa):
        return None
    counted = [tenant for uid, tenant in machine.tenants.items() if not exclusive_only or any(numa.held(uid))]
    layout = numa.layout
    report = builders.nrt(
        machine.node["metadata"]["name"],
        [
            {resource: (free[resource] // UNIT, amount // UNIT) for resource, amount in total.items()}
            for free, total in zip(numa.listed(), numa.total, strict=True)
        ],
        policy=layout.policy,
        scope=layout.scope,
        fingerprint=fingerprint((tenant.namespace, tenant.name) for tenant in counted),
        attributes={
            "nodeTopologyPodsFingerprintMethod": "with-exclusive-resources" if exclusive_only else "all",
            "threadsPerCore": str(layout.threads_per_core if layout.full_pcpus_only else 1),
            "cpuManagerOptionFullPcpusOnly": str(layout.full_pcpus_only).lower(),
            "topologyManagerOptionPreferClosestNumaNodes": str(layout.prefer_closest_numa_nodes).lower(),
        },
    )
    for index, zone in enumerate(report["zones"]):
        for other, cost in enumerate(zone["costs"]):
            cost["value"] = layout.distance(index, other)
    return report


class Exporter:
    """Looks at each node when it appears, and then once a period."""

    def __init__(
        self,
        api: Api,
        cache: Cache,
        kubelet: Kubelet,
        *,
        period: float = DEFAULT_PERIOD,
        exclusive_only: bool = False,
    ) -> None:
        self._api, self._cache, self._kubelet = api, cache, kubelet
        self._period, self._exclusive_only = period, exclusive_only
        self._published: dict[str, Manifest] = {}
        self._controller: Controller[str] = Controller("exporter", self._poll, workers=4)
        cache.store(kinds.NODE.raw).subscribe(self._on_node)

    async def run(self) -> None:
        await self._cache.synced()
        await self._controller.run()

    async def export(self, node: str) -> None:
        """Bring one node's object up to date now."""
        machine = self._kubelet.machines.get(node)
        current = describe(machine, self._exclusive_only) if machine else None
        if current == self._published.get(node):
            return
        if current:
            await self._api.apply(
                kinds.NODE_RESOURCE_TOPOLOGY.raw, current, manager="lab-exporter", force=True
            )
            self._published[node] = current
        else:
            with contextlib.suppress(NotFound):
                await self._api.delete(kinds.NODE_RESOURCE_TOPOLOGY, node)
            self._published.pop(node, None)

    def _on_node(self, old: Manifest | None, new: Manifest | None) -> None:
        if old is None or new is None:
            self._controller.enqueue((new or old or {})["metadata"]["name"])

    async def _poll(self, node: str) -> float | None:
        await self.export(node)
        return self._period if node in self._published else None
