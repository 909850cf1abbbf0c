"""Keeps the free PersistentVolumes in the inventory. Those with the same node affinity are one slice: a shelf."""

from dataclasses import dataclass, field

from fluxion.devices.inventory import Inventory
from kuberuntime.objects.core import NodeSelector
from kuberuntime.selectors import matches_node
from sidecar.state.node_index import Anchored, NodeIndex
from sidecar.state.records import NodeInfo


@dataclass(slots=True, eq=False)
class _Shelf:
    id: int
    reach: NodeSelector | None
    volumes: dict[int, tuple[int, str]] = field(default_factory=dict)
    """Each device's size and name, by which the smallest volume that will do is taken."""
    smallest: tuple[int, str] = (0, "")


class Shelves:
    def __init__(self, labels: NodeIndex, inventory: Inventory) -> None:
        self._labels, self._inventory = labels, inventory
        self._by_reach: dict[NodeSelector | None, _Shelf] = {}
        self._by_device: dict[int, _Shelf] = {}
        self._anchored: Anchored[_Shelf] = Anchored()
        self._changed: dict[_Shelf, None] = {}

    def put(self, device: int, reach: NodeSelector | None, size: int, name: str) -> None:
        if (shelf := self._by_reach.get(reach)) is None:
            shelf = self._by_reach[reach] = _Shelf(self._inventory.add_slice(), reach)
            self._anchored.add(shelf, self._labels.anchors_of(reach))
        shelf.volumes[device] = size, name
        self._by_device[device], self._changed[shelf] = shelf, None

    def take(self, device: int) -> None:
        if shelf := self._by_device.pop(device, None):
            del shelf.volumes[device]
            self._changed[shelf] = None

    def settle(self, nodes: set[NodeInfo]) -> None:
        """Renews what `nodes` reach, having added to them the nodes of every shelf that has changed."""
        changed, self._changed = self._changed, {}
        for shelf in changed:  # all are emptied first, since a volume may have moved between two
            self._inventory.fill_slice(shelf.id, ())
        for shelf in changed:
            nodes.update(self._labels.nodes(self._labels.anchors_of(shelf.reach)))
            if shelf.volumes:
                self._inventory.fill_slice(shelf.id, sorted(shelf.volumes, key=shelf.volumes.__getitem__))
                shelf.smallest = min(shelf.volumes.values())
            else:
                self._anchored.remove(self._by_reach.pop(shelf.reach))
        for node in nodes if self._by_reach or changed else ():
            near = sorted(self._anchored.near(node), key=lambda shelf: shelf.smallest)
            reached = [shelf.id for shelf in near if matches_node(shelf.reach, node.name, node.labels)]
            self._inventory.set_reach(node.vertex, reached)
        for shelf in changed:
            if not shelf.volumes:
                self._inventory.drop_slice(shelf.id)
