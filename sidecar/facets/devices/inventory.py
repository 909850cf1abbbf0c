"""The devices that ResourceSlices publish, which nodes reach them, and what selectors say of them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import fluxion.devices.inventory
from kuberuntime import kinds
from kuberuntime.objects.core import Toleration
from kuberuntime.objects.dra import Device, ResourceSlice, ResourceSliceSpec
from kuberuntime.selectors import matches_node, tolerates
from sidecar.facets.devices.cel import SelectorError, selector
from sidecar.state.context import Context
from sidecar.state.records import NodeInfo, Recipe

_SPARE_POOLS = 1024


class DeviceName(NamedTuple):
    driver: str
    pool: str
    device: str


@dataclass(slots=True)
class Column:
    id: int
    value_of: Callable[[str, Device], int]
    errors: dict[int, str] = field(default_factory=dict)
    """By device."""
    users: int = 0


@dataclass(slots=True)
class _Slice:
    id: int
    spec: ResourceSliceSpec
    devices: list[int]


class Inventory:
    def __init__(self, context: Context, inventory: fluxion.devices.inventory.Inventory) -> None:
        self.published: dict[int, tuple[DeviceName, Device, ResourceSliceSpec]] = {}
        self._context, self._inventory = context, inventory
        self._numbers: dict[DeviceName, int] = {}
        self._unpublished: set[DeviceName] = set()
        self._pools: dict[str, list[_Slice]] = {}
        self._local: dict[str, dict[str, list[_Slice]]] = {}  # by node, then pool
        self._shared: dict[str, list[_Slice]] = {}
        self._columns: dict[Hashable, Column] = {}
        self._emptied: list[int] = []
        self._dirty: set[str] = set()
        self._slices = context.cache.digest(kinds.RESOURCE_SLICE, _spec)
        self._slices.index("pool", lambda spec: (_pool_of(spec),))
        self._slices.subscribe(self._on_slice)
        context.use.devices_by_driver = self._count_by_driver

    def number(self, name: DeviceName) -> int:
        """A claim may hold a device that no slice shows yet."""
        if name not in self._numbers:
            self._numbers[name] = self._inventory.add_device()
            self._unpublished.add(name)
        return self._numbers[name]

    def selected(
        self, recipe: Recipe, expressions: Sequence[str], tolerations: Sequence[Toleration]
    ) -> Column:
        selectors = [selector(expression) for expression in expressions]

        def passes(driver: str, device: Device) -> int:
            repelled = any(
                each.effect != "None" and not tolerates(tolerations, each) for each in device.taints
            )
            return not repelled and all(each(driver, device) for each in selectors)

        return self._column(recipe, (tuple(expressions), tuple(tolerations)), passes)

    def named(self, recipe: Recipe, names: frozenset[tuple[str, str]]) -> Column:
        return self._column(recipe, names, lambda driver, device: (driver, device.name) in names)

    def attribute(self, recipe: Recipe, qualified: str) -> Column:
        domain, _, name = qualified.rpartition("/")
        values: dict[object, int] = {None: 0}

        def value(driver: str, device: Device) -> int:
            found = device.attributes.get(qualified) or (
                device.attributes.get(name) if driver == domain else None
            )
            return values.setdefault(found, len(values))

        return self._column(recipe, qualified, value)

    def settle(self) -> None:
        if not self._dirty:
            return
        nodes: set[str] = set()
        while self._dirty:
            nodes.update(self._reread(self._dirty.pop()))
        node_infos = self._context.nodes
        for node in (
            node_infos.values() if "" in nodes else (node_infos[name] for name in nodes if name in node_infos)
        ):
            self.reach(node)
        while self._emptied:  # no node reaches them any more
            self._inventory.drop_slice(self._emptied.pop())
        for name in [
            name for name in self._unpublished if self._inventory.discard_device(self._numbers[name])
        ]:
            self._unpublished.remove(name)
            del self._numbers[name]

    def reach(self, node: NodeInfo) -> None:
        slices = [
            published for _, pool in sorted(self._local.get(node.name, {}).items()) for published in pool
        ]
        for _, pool in sorted(self._shared.items()):
            slices += [each for each in pool if matches_node(each.spec.node_selector, node.name, node.labels)]
        self._inventory.set_reach(node.vertex, [published.id for published in slices])
        self._context.book.touch(node.vertex)

    def _count_by_driver(self) -> Counter[str]:
        return Counter(spec.driver for spec in self._slices.values() for _ in spec.devices)

    def _on_slice(self, old: ResourceSliceSpec | None, new: ResourceSliceSpec | None) -> None:
        self._dirty.update(_pool_of(spec) for spec in (old, new) if spec)
        if len(self._dirty) > len(self._slices) + _SPARE_POOLS:  # no attempt has come to do it
            self.settle()
        self._context.events.reshaped()

    def _reread(self, pool: str) -> set[str]:
        """Returns the nodes whose reach has changed; "" stands for all."""
        old = self._pools.pop(pool, [])
        self._shared.pop(pool, None)
        for published in old:
            self._inventory.fill_slice(published.id, ())
            self._emptied.append(published.id)
            for device in published.devices:
                self._unpublished.add(self.published.pop(device)[0])
                for column in self._columns.values():
                    column.errors.pop(device, None)
            if published.spec.node_name in self._local:
                self._local[published.spec.node_name].pop(pool, None)
                if not self._local[published.spec.node_name]:
                    del self._local[published.spec.node_name]
        slices = self._slices.lookup("pool", pool)
        generation = max((spec.pool.generation for spec in slices), default=0)
        current = [spec for spec in slices if spec.pool.generation == generation]
        new = [self._publish(spec, len(current) != spec.pool.resource_slice_count) for spec in current]
        for published in new:
            self._pools.setdefault(pool, []).append(published)
            home = (
                self._local.setdefault(published.spec.node_name, {})
                if published.spec.node_name
                else self._shared
            )
            home.setdefault(pool, []).append(published)
        return {published.spec.node_name for published in (*old, *new)}

    def _publish(self, spec: ResourceSliceSpec, incomplete: bool) -> _Slice:
        """Like kube-scheduler with its default gates, this passes over devices that need a feature we lack."""
        numbers = []
        for device in spec.devices if not spec.per_device_node_selection else ():
            name = DeviceName(spec.driver, spec.pool.name, device.name)
            if not (
                device.consumes_counters
                or device.binding_conditions
                or self._numbers.get(name) in self.published
            ):
                numbers.append(number := self.number(name))
                self._unpublished.discard(name)
                self.published[number] = name, device, spec
        for column in self._columns.values():
            self._evaluate(column, numbers)
        published = _Slice(self._inventory.add_slice(), spec, numbers)
        self._inventory.fill_slice(published.id, numbers, incomplete)
        return published

    def _column(self, recipe: Recipe, key: Hashable, value_of: Callable[[str, Device], int]) -> Column:
        column = self._columns.get(key)
        if column is None:
            column = self._columns[key] = Column(self._inventory.add_column(), value_of)
            self._evaluate(column, self.published)
        column.users += 1
        recipe.undo.append(partial(self._release, key))
        return column

    def _release(self, key: Hashable) -> None:
        self._columns[key].users -= 1
        if not self._columns[key].users:
            self._inventory.drop_column(self._columns.pop(key).id)

    def _evaluate(self, column: Column, numbers: Iterable[int]) -> None:
        for number in numbers:
            name, device, _ = self.published[number]
            try:
                value = column.value_of(name.driver, device)
            except SelectorError as error:
                value, column.errors[number] = 0, str(error)
            self._inventory.set_value(column.id, number, value)


def _spec(resource_slice: ResourceSlice) -> ResourceSliceSpec:
    return resource_slice.spec


def _pool_of(spec: ResourceSliceSpec) -> str:
    return f"{spec.driver}/{spec.pool.name}"
