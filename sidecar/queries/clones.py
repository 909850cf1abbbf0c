"""Nodes that are only supposed."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.keys import HOSTNAME
from kuberuntime.kinds import Kind
from kuberuntime.objects.meta import ObjectMeta
from sidecar.state.mirror import Mirror, lasting
from sidecar.state.records import NodeInfo


class PlainClones:
    """Empty copies of a node, in the books alone, and so with no devices, attach limits or NUMA zones."""

    def __init__(self, mirror: Mirror, like: NodeInfo) -> None:
        self._mirror, self._like = mirror, like
        self._made: list[NodeInfo] = []

    def resize(self, count: int) -> None:
        while len(self._made) > count:
            self._mirror.remove_node(self._made.pop())
        while len(self._made) < count:  # no real node has a space in its name
            self._made.append(self._mirror.suppose(f"{self._like.name} {len(self._made)}", self._like))


class Clones:
    """Empty copies of a node, with its devices, attach limits and NUMA zones."""

    def __init__(self, cache: StaticCache, like: str, domains: Mapping[str, str] | None = None) -> None:
        """The topology file does not name a copy, so it gets its model's `domains` as labels."""
        node = cache.store(kinds.NODE).get(like)
        if node is None:
            raise ValueError(f"there is no node {like}")
        self._cache, self._node, self._domains = cache, node, domains or {}
        self._slices = [
            each for each in cache.store(kinds.RESOURCE_SLICE).values() if each.spec.node_name == like
        ]
        self._topology = cache.store(kinds.NODE_RESOURCE_TOPOLOGY).get(like)
        self._csi_node = cache.store(kinds.CSI_NODE).get(like)
        self._made: list[list[tuple[Kind[Any], str]]] = []

    def resize(self, count: int) -> None:
        while len(self._made) > count:
            for kind, key in self._made.pop():
                self._cache.remove(kind, key)
        while len(self._made) < count:
            objects = list(self._clone(f"{self._node.metadata.name}-new{len(self._made) + 1}"))
            for kind, obj in objects:
                self._cache.put(obj, kind)
            self._made.append([(kind, obj.metadata.key) for kind, obj in objects])

    def _clone(self, name: str) -> Iterator[tuple[Kind[Any], Any]]:
        node, meta = self._node, ObjectMeta(name, uid=f"clone-{name}")
        labels = {**node.metadata.labels, **self._domains, HOSTNAME: name}
        taints = lasting(node.spec.taints)
        yield (
            kinds.NODE,
            replace(node, metadata=replace(meta, labels=labels), spec=type(node.spec)(taints=taints)),
        )
        for number, each in enumerate(self._slices):
            spec = replace(
                each.spec, node_name=name, pool=replace(each.spec.pool, name=f"{each.spec.pool.name}-{name}")
            )
            yield kinds.RESOURCE_SLICE, replace(each, metadata=ObjectMeta(f"{name}-{number}"), spec=spec)
        if self._csi_node is not None:
            yield kinds.CSI_NODE, replace(self._csi_node, metadata=meta)
        if self._topology is not None:
            zones = tuple(
                replace(
                    zone,
                    resources=tuple(replace(each, available=each.allocatable) for each in zone.resources),
                )
                for zone in self._topology.zones
            )
            attributes = tuple(each for each in self._topology.attributes if "Fingerprint" not in each.name)
            yield (
                kinds.NODE_RESOURCE_TOPOLOGY,
                replace(self._topology, metadata=meta, zones=zones, attributes=attributes),
            )
