"""What an unbound claim can get on each node: an existing volume, else a new one.

To the search, a free PersistentVolume is a device that the nodes of its affinity reach.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fluxion.devices.inventory import Inventory
from kuberuntime import kinds
from kuberuntime.keys import REGION, ZONE
from kuberuntime.objects.core import NodeSelector
from kuberuntime.objects.storage import (
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaimSpec,
    StorageClass,
)
from kuberuntime.quantity import whole
from kuberuntime.selectors import matches_node
from kuberuntime.volume_matching import allowed_by, is_free, size_of, suits
from sidecar.facets.awaited import Awaited
from sidecar.facets.volumes.capacities import Capacities, largest_volume
from sidecar.facets.volumes.shelves import Shelves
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


@dataclass(slots=True)
class _Column:
    id: int
    of_sites: bool
    fill: Callable[[int, Iterable[Any]], None]
    """Writes the values of some nodes, or for a column of devices, of some volumes by name."""
    users: set[Recipe] = field(default_factory=set)


class Offers:
    """Tells `awaited` of ("class", name) when that class has more to offer."""

    def __init__(self, context: Context, inventory: Inventory, awaited: Awaited) -> None:
        self.names: dict[int, str] = {}
        self._context, self._inventory, self._awaited = context, inventory, awaited
        self._numbers: dict[str, int] = {}
        self._columns: dict[Hashable, _Column] = {}
        self._shelves, self._capacities = Shelves(context.labels, inventory), Capacities(context.labels)
        self._stale_volumes: dict[str, None] = {}
        self._stale_nodes: set[NodeInfo] = set()
        self._taken: set[str] = set()  # volumes that are no longer free, and whose devices a ticket may name
        self.volumes = context.cache.store(kinds.PERSISTENT_VOLUME)
        self._drivers = context.cache.store(kinds.CSI_DRIVER)
        self.volumes.index(
            "claim", lambda v: (f"{ref.namespace}/{ref.name}",) if (ref := v.spec.claim_ref) else ()
        )
        self.volumes.subscribe(self._on_volume)
        self._drivers.subscribe(lambda _old, _new: self._on_driver())
        context.cache.store(kinds.CSI_STORAGE_CAPACITY).subscribe(self._on_capacity)

    def number(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = self._inventory.add_device()
            self.names[self._numbers[name]] = name
            self._stale_volumes[name] = None
        return self._numbers[name]

    def existing(self, recipe: Recipe, key: bytes, spec: PersistentVolumeClaimSpec) -> int:
        """The column of the volumes that would do."""

        def fill(column: int, names: Iterable[str]) -> None:
            for name in names:
                volume = self.volumes.get(name)
                self._inventory.set_value(column, self._numbers[name], bool(volume and suits(volume, spec)))

        return self._column(recipe, ("existing", key), fill, of_sites=False)

    def new(self, recipe: Recipe, key: bytes, spec: PersistentVolumeClaimSpec, storage: StorageClass) -> int:
        """The column of the nodes where one can be made. Pods that share it need nodes of one value."""
        allowed, size = allowed_by(storage), whole(spec.resources.requests.get("storage", 0))
        many = not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(spec.access_modes)
        zones: dict[str, int] = {}

        def fill(column: int, nodes: Iterable[NodeInfo]) -> None:
            driver = self._drivers.get(storage.provisioner)
            unlimited = driver is None or not driver.spec.storage_capacity
            for node in nodes:
                site = zones.setdefault(node.labels.get(ZONE, ""), len(zones)) if many else node.vertex
                has_room = unlimited or self._capacities.has_room(node, storage.metadata.name, size)
                possible = has_room and matches_node(allowed, node.name, node.labels)
                self._inventory.set_value(column, node.vertex, (site + 1) * possible)

        return self._column(recipe, ("new", key, storage.metadata.resource_version), fill, of_sites=True)

    def node_changed(self, node: NodeInfo) -> None:
        self._capacities.forget(node)
        self._stale_nodes.add(node)

    def node_removed(self, node: NodeInfo) -> None:
        self._capacities.forget(node)
        self._stale_nodes.discard(node)
        self._inventory.set_reach(node.vertex, ())

    def settle(self) -> None:
        """Only when a claim needs it, since most clusters have no volume waiting for a consumer."""
        if not (self._stale_volumes or self._stale_nodes):
            return
        names, nodes = list(self._stale_volumes), self._stale_nodes
        for name in names:
            self._shelves.take(number := self.number(name))
            if (volume := self.volumes.get(name)) and is_free(volume):
                self._shelves.put(number, reach_of(volume), size_of(volume), name)
                self._taken.discard(name)
            else:
                self._taken.add(name)
        self._stale_volumes, self._stale_nodes = {}, set()
        self._shelves.settle(nodes)
        for column in self._columns.values():
            column.fill(column.id, nodes if column.of_sites else names)
        for name in [name for name in self._taken if self._inventory.discard_device(self._numbers[name])]:
            self._taken.remove(name)
            del self.names[self._numbers.pop(name)]
        for node in nodes if self._columns else ():
            self._context.book.touch(node.vertex)

    def _column(
        self, recipe: Recipe, key: Hashable, fill: Callable[[int, Iterable[Any]], None], of_sites: bool
    ) -> int:
        if (column := self._columns.get(key)) is None:
            column = self._columns[key] = _Column(self._inventory.add_column(of_sites), of_sites, fill)
            fill(column.id, self._context.nodes.values() if of_sites else self._numbers)
        if recipe not in column.users:
            column.users.add(recipe)
            recipe.undo.append(partial(self._release, key, recipe))
        return column.id

    def _release(self, key: Hashable, recipe: Recipe) -> None:
        self._columns[key].users.remove(recipe)
        if not self._columns[key].users:
            self._inventory.drop_column(self._columns.pop(key).id)

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if new and is_free(new):
            self._stale_volumes[new.metadata.name] = None
            self._awaited.changed(("class", new.spec.storage_class_name))
        elif old and old.metadata.name in self._numbers:
            self._stale_volumes[old.metadata.name] = None
        elif old:
            self._stale_volumes.pop(old.metadata.name, None)

    def _on_capacity(self, old: CSIStorageCapacity | None, new: CSIStorageCapacity | None) -> None:
        self._stale_nodes.update(self._capacities.replace(old, new))
        if new and not (old and _covers(old, new)):
            self._awaited.changed(("class", new.storage_class_name))

    def _on_driver(self) -> None:
        self._stale_nodes.update(self._context.nodes.values())
        self._context.events.reshaped()


def _covers(old: CSIStorageCapacity, new: CSIStorageCapacity) -> bool:
    same = (old.storage_class_name, old.node_topology) == (new.storage_class_name, new.node_topology)
    return same and largest_volume(old) >= largest_volume(new)
