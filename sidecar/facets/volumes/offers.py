"""What an unbound claim can get on each node: an existing volume, else a new one.

To the search, a free PersistentVolume is a device that the nodes of its affinity reach.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import partial

from fluxion.devices.inventory import Inventory
from kuberuntime import kinds
from kuberuntime.keys import REGION, ZONE
from kuberuntime.objects.core import NodeSelector
from kuberuntime.objects.storage import (
    PersistentVolume,
    PersistentVolumeClaimSpec,
    StorageClass,
)
from kuberuntime.quantity import whole
from kuberuntime.selectors import matches_labels, matches_node
from kuberuntime.volume_matching import allowed_by, is_free, size_of, suits
from sidecar.state.context import Context
from sidecar.state.records import NodeInfo, Recipe

_ZONAL = (ZONE, REGION)


def reach_of(volume: PersistentVolume) -> NodeSelector | None:
    return volume.spec.node_affinity.required if volume.spec.node_affinity else None


def zones_of(volume: PersistentVolume) -> tuple[tuple[str, tuple[str, ...]], ...]:
    labels = volume.metadata.labels
    beta = {
        key: labels.get(key) or labels.get(key.replace("topology.", "failure-domain.beta.")) for key in _ZONAL
    }
    return tuple((key, tuple(value.split("__"))) for key, value in beta.items() if value)


class Offers:
    def __init__(self, context: Context, inventory: Inventory) -> None:
        self.names: dict[int, str] = {}
        self._context, self._inventory = context, inventory
        self._numbers: dict[str, int] = {}
        self._shelves: list[int] = []
        self._columns: dict[Hashable, tuple[int, Callable[[int], None], set[Recipe]]] = {}
        self._stale = True
        self.volumes = context.cache.store(kinds.PERSISTENT_VOLUME)
        self._drivers = context.cache.store(kinds.CSI_DRIVER)
        self._capacities = context.cache.store(kinds.CSI_STORAGE_CAPACITY)
        self._capacities.index("class", lambda each: (each.storage_class_name,))
        self.volumes.index(
            "claim", lambda v: (f"{ref.namespace}/{ref.name}",) if (ref := v.spec.claim_ref) else ()
        )
        for store in (self.volumes, self._drivers, self._capacities):
            store.subscribe(lambda _old, _new: self._on_change())

    def number(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = self._inventory.add_device()
            self.names[self._numbers[name]] = name
        return self._numbers[name]

    def existing(self, recipe: Recipe, key: bytes, spec: PersistentVolumeClaimSpec) -> int:
        """The column of the volumes that would do."""

        def fill(column: int) -> None:
            for name, number in self._numbers.items():
                volume = self.volumes.get(name)
                self._inventory.set_value(column, number, volume is not None and suits(volume, spec))

        return self._column(recipe, ("existing", key), fill, of_sites=False)

    def new(self, recipe: Recipe, key: bytes, spec: PersistentVolumeClaimSpec, storage: StorageClass) -> int:
        """The column of the nodes where one can be made. Pods that share it need nodes of one value."""
        allowed = allowed_by(storage)
        many = not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(spec.access_modes)

        def fill(column: int) -> None:
            zones: dict[str, int] = {}
            has_room = self._capacity_test(storage, whole(spec.resources.requests.get("storage", 0)))
            for node in self._context.nodes.values():
                site = zones.setdefault(node.labels.get(ZONE, ""), len(zones)) if many else node.vertex
                possible = matches_node(allowed, node.name, node.labels) and has_room(node)
                self._inventory.set_value(column, node.vertex, (site + 1) * possible)

        return self._column(recipe, ("new", key, storage.metadata.resource_version), fill, of_sites=True)

    def outdate(self) -> None:
        self._stale = True

    def settle(self) -> None:
        """Only when a claim needs it, since most clusters have no volume waiting for a consumer."""
        if not self._stale:
            return
        self._stale = False
        for vertex in self._context.vertices:
            self._inventory.set_reach(vertex, ())
        while self._shelves:
            self._inventory.drop_slice(self._shelves.pop())
        free = [each for each in self.volumes.values() if is_free(each)]
        by_reach: dict[NodeSelector | None, list[int]] = {}
        for volume in sorted(free, key=lambda each: (size_of(each), each.metadata.name)):
            by_reach.setdefault(reach_of(volume), []).append(self.number(volume.metadata.name))
        reaches: dict[int, list[int]] = {node.vertex: [] for node in self._context.nodes.values()}
        by_label: dict[str, dict[str | None, list[NodeInfo]]] = {}
        for reach, numbers in by_reach.items():
            self._shelves.append(self._inventory.add_slice())
            self._inventory.fill_slice(self._shelves[-1], numbers)
            for node in self._likely(reach, by_label):
                if matches_node(reach, node.name, node.labels):
                    reaches[node.vertex].append(self._shelves[-1])
        for vertex, slices in reaches.items():
            self._inventory.set_reach(vertex, slices)
        for name in [
            name for name, number in self._numbers.items() if self._inventory.discard_device(number)
        ]:
            del self.names[self._numbers.pop(name)]
        for column, fill, _ in self._columns.values():
            fill(column)
        self._context.book.touch()

    def _likely(
        self, reach: NodeSelector | None, by_label: dict[str, dict[str | None, list[NodeInfo]]]
    ) -> Iterable[NodeInfo]:
        """Local volumes name their node, and trying each against every node would take minutes."""
        nodes, terms = self._context.nodes.values(), reach.node_selector_terms if reach else ()
        first = terms[0].match_expressions[0] if len(terms) == 1 and terms[0].match_expressions else None
        if first is None or first.operator != "In":
            return nodes
        if first.key not in by_label:
            by_label[first.key] = {}
            for node in nodes:
                by_label[first.key].setdefault(node.labels.get(first.key), []).append(node)
        return [node for value in set(first.values) for node in by_label[first.key].get(value, ())]

    def _capacity_test(self, storage: StorageClass, size: int) -> Callable[[NodeInfo], bool]:
        driver = self._drivers.get(storage.provisioner)
        if driver is None or not driver.spec.storage_capacity:
            return lambda node: True
        capacities = self._capacities.lookup("class", storage.metadata.name)
        ample = [each for each in capacities if whole(each.maximum_volume_size or each.capacity or 0) >= size]
        return lambda node: any(matches_labels(each.node_topology, node.labels) for each in ample)

    def _column(self, recipe: Recipe, key: Hashable, fill: Callable[[int], None], of_sites: bool) -> int:
        if key not in self._columns:
            self._columns[key] = self._inventory.add_column(of_sites), fill, set()
            fill(self._columns[key][0])
        column, _, users = self._columns[key]
        if recipe not in users:
            users.add(recipe)
            recipe.undo.append(partial(self._release, key, recipe))
        return column

    def _release(self, key: Hashable, recipe: Recipe) -> None:
        self._columns[key][2].remove(recipe)
        if not self._columns[key][2]:
            self._inventory.drop_column(self._columns.pop(key)[0])

    def _on_change(self) -> None:
        self._stale = True
        self._context.events.reshaped()
