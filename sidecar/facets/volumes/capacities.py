"""The largest volume that each StorageClass can make on each node, by its CSIStorageCapacities."""

from collections.abc import Collection

from kuberuntime.objects.meta import LabelSelector
from kuberuntime.objects.storage import CSIStorageCapacity
from kuberuntime.quantity import whole
from kuberuntime.selectors import matches_labels
from sidecar.state.node_index import Anchored, NodeIndex
from sidecar.state.records import NodeInfo


def largest_volume(capacity: CSIStorageCapacity) -> int:
    return whole(capacity.maximum_volume_size or capacity.capacity or 0)


class Capacities:
    def __init__(self, labels: NodeIndex) -> None:
        self._labels = labels
        self._anchored: Anchored[str] = Anchored()
        self._reported: dict[str, tuple[str, LabelSelector, int]] = {}  # class, topology and size, by key
        self._largest: dict[NodeInfo, dict[str, int]] = {}  # then by class

    def replace(self, old: CSIStorageCapacity | None, new: CSIStorageCapacity | None) -> Collection[NodeInfo]:
        """Returns the nodes that this may concern."""
        nodes: list[NodeInfo] = []
        if old and self._reported.pop(old.metadata.key, None):
            nodes += self._labels.nodes(self._anchored.remove(old.metadata.key))
        if new and new.node_topology is not None:
            key, anchors = new.metadata.key, self._labels.anchors_of_labels(new.node_topology)
            self._reported[key] = new.storage_class_name, new.node_topology, largest_volume(new)
            self._anchored.add(key, anchors)
            nodes += self._labels.nodes(anchors)
        for node in nodes:
            self.forget(node)
        return nodes

    def forget(self, node: NodeInfo) -> None:
        self._largest.pop(node, None)

    def has_room(self, node: NodeInfo, storage_class: str, size: int) -> bool:
        if (largest := self._largest.get(node)) is None:
            largest = self._largest[node] = {}
            for key in self._anchored.near(node):
                name, topology, most = self._reported[key]
                if most > largest.get(name, -1) and matches_labels(topology, node.labels):
                    largest[name] = most
        return largest.get(storage_class, -1) >= size
