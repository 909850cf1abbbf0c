"""The devices that ResourceSlices publish, which nodes reach them, and what selectors say of them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

import fluxion.devices.inventory
from fluxion.devices.model import WHOLE, Piece
from kuberuntime import kinds
from kuberuntime.objects.core import Toleration
from kuberuntime.objects.dra import Device, DeviceTaintSelector, ResourceSlice, ResourceSliceSpec
from kuberuntime.objects.meta import Quantity
from kuberuntime.selectors import matches_node
from sidecar.facets.devices.cards import Card, by_reach, cards_of, check_quantities
from sidecar.facets.devices.cel import SelectorError, selector
from sidecar.facets.devices.shares import (
    DeviceName,
    Holding,
    Share,
    Shares,
    capacities_of,
    granted,
    quantities_of,
    share_of,
)
from sidecar.facets.devices.taints import TaintRules, covers, repelling
from sidecar.state.context import Context
from sidecar.state.records import NodeInfo, Recipe

_SPARE_POOLS = 1024


@dataclass(slots=True)
class Column:
    id: int
    key: Hashable
    value_of: Callable[[str, Device], int]
    errors: dict[int, str] = field(default_factory=dict)
    """By device."""
    users: int = 0
    shares: set[int] = field(default_factory=set)
    """Those that its values name."""


@dataclass(slots=True)
class _Slice:
    id: int
    spec: ResourceSliceSpec
    devices: list[int]


@dataclass(slots=True)
class _Card:
    id: int
    names: list[DeviceName]
    apart: set[str]
    node: str
    """Empty unless one node alone reaches all of its devices."""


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
        self._shares = Shares(inventory)
        self._cards: dict[str, list[_Card]] = {}  # by pool
        self._card_of: dict[DeviceName, _Card] = {}
        self._emptied: list[int] = []
        self._dirty: set[str] = set()
        self._slices = context.cache.digest(kinds.RESOURCE_SLICE, _spec)
        self._slices.index("pool", lambda spec: (_pool_of(spec),))
        self.on_reach: Callable[[NodeInfo], object] = lambda _: None
        self._rules = TaintRules(context.cache, self._on_rule)
        self._slices.subscribe(self._on_slice)
        context.use.devices_by_driver = self._count_by_driver

    def number(self, name: DeviceName) -> int:
        """A claim may hold a device that no slice shows yet."""
        if name not in self._numbers:
            self._numbers[name] = self._inventory.add_device()
            self._unpublished.add(name)
        return self._numbers[name]

    def numbers(self, holdings: Sequence[Holding]) -> tuple[list[int], list[tuple[int, int]]]:
        """The whole devices, and the shares, as an allocation takes them."""
        whole = [self.number(name) for name, share in holdings if share is None]
        return whole, [
            (self.number(name), self._shares.number(share)) for name, share in holdings if share is not None
        ]

    def share_fields(self, share: int) -> dict[str, Any]:
        """For an allocation's result. Only a server that has consumable capacity stores a shareable device."""
        if share == WHOLE:
            return {}
        consumed = quantities_of(self._shares[share])
        return {"shareID": str(uuid4())} | ({"consumedCapacity": consumed} if consumed else {})

    @property
    def has_cards(self) -> bool:
        return bool(self._cards)

    def stands_apart(self, name: DeviceName) -> bool:
        """All the devices that do can be held at once. Of a card that can be taken whole, only that device does."""
        return name not in self._card_of or name.device in self._card_of[name].apart

    def node_of(self, name: DeviceName) -> str | None:
        """The one node whose room the device's use changes, "" if there are several, and None if there is none."""
        if card := self._card_of.get(name):
            return card.node
        published = self.published.get(self.number(name))
        return published[2].node_name if published else None

    def contested(self, holdings: Sequence[Holding]) -> list[DeviceName]:
        """The devices that no other claim can have as well as these holdings, which the books count already."""
        names = []
        for name, share in holdings:
            if name in self._card_of and self._inventory.is_overdrawn(self.number(name)):
                names += self._card_of[name].names
            elif share is None:
                names.append(name)
        return names

    def selected(
        self,
        recipe: Recipe,
        expressions: Sequence[str],
        tolerations: Sequence[Toleration],
        capacity: Mapping[str, Quantity],
    ) -> Column:
        selectors, asked = [selector(expression) for expression in expressions], _asked(capacity)

        def passes(driver: str, device: Device) -> int:
            return not repelling(device, tolerations) and all(each(driver, device) for each in selectors)

        def value(driver: str, device: Device) -> int:
            return passes(driver, device) and self._serving(device, asked)

        return self._column(recipe, (tuple(expressions), tuple(tolerations), asked), value)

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

    def keep(self, column: Column) -> Column:
        """It lasts until it has been released as often."""
        column.users += 1
        return column

    def release(self, column: Column) -> None:
        column.users -= 1
        if not column.users:
            self._inventory.drop_column(self._columns.pop(column.key).id)

    def settle(self) -> None:
        self._shares.sweep(share for column in self._columns.values() for share in column.shares)
        if not self._dirty:
            return
        nodes: set[str] = set()
        had_cards = self.has_cards
        while self._dirty:
            nodes.update(self._reread(self._dirty.pop()))
        if had_cards != self.has_cards:  # every node is now scored in another way
            self._context.book.touch()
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
        self._inventory.set_reach(node.vertex, [published.id for published in self._slices_of(node)])
        self._context.book.touch(node.vertex)
        self.on_reach(node)

    def reached_by(self, node: NodeInfo) -> Iterator[tuple[str, Device]]:
        """Each with its driver."""
        for number in (each for published in self._slices_of(node) for each in published.devices):
            yield self.published[number][0].driver, self.published[number][1]

    def _slices_of(self, node: NodeInfo) -> list[_Slice]:
        slices = [
            published for _, pool in sorted(self._local.get(node.name, {}).items()) for published in pool
        ]
        for _, pool in sorted(self._shared.items()):
            slices += [each for each in pool if matches_node(each.spec.node_selector, node.name, node.labels)]
        return slices

    def _count_by_driver(self) -> Counter[str]:
        return Counter(spec.driver for spec in self._slices.values() for _ in spec.devices)

    def _on_slice(self, old: ResourceSliceSpec | None, new: ResourceSliceSpec | None) -> None:
        self._dirty.update(_pool_of(spec) for spec in (old, new) if spec)
        if len(self._dirty) > len(self._slices) + _SPARE_POOLS:  # no attempt has come to do it
            self.settle()
        self._context.events.reshaped()

    def _on_rule(self, chosen: DeviceTaintSelector) -> None:
        self._dirty.update(_pool_of(spec) for spec in self._slices.values() if covers(chosen, spec))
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
        for card in self._cards.pop(pool, ()):
            self._inventory.drop_card(card.id)
            for name in card.names:
                del self._card_of[name]
        slices = self._slices.lookup("pool", pool)
        generation = max((spec.pool.generation for spec in slices), default=0)
        current = [self._rules.applied_to(spec) for spec in slices if spec.pool.generation == generation]
        complete = all(len(current) == spec.pool.resource_slice_count for spec in current)
        parts = [part for spec in current for part in by_reach(spec)]
        if cards := cards_of(current, complete):
            homes = {device.name: (device, part) for part in reversed(parts) for device in part.devices}
            self._cards[pool] = [self._add_card(card, homes) for card in cards]
        new = [self._publish(part, not complete) for part in parts]
        for published in new:
            self._pools.setdefault(pool, []).append(published)
            home = (
                self._local.setdefault(published.spec.node_name, {})
                if published.spec.node_name
                else self._shared
            )
            home.setdefault(pool, []).append(published)
        return {published.spec.node_name for published in (*old, *new)}

    def _add_card(self, card: Card, homes: Mapping[str, tuple[Device, ResourceSliceSpec]]) -> _Card:
        places = {counter: place for place, counter in enumerate(card.counters)}
        names, pieces = [], []
        for device, spec in map(homes.__getitem__, card.draws):
            names.append(DeviceName(spec.driver, spec.pool.name, device.name))
            draws = tuple((places[counter], amount) for counter, amount in card.draws[device.name].items())
            shareable = device.allow_multiple_allocations
            capacities = self._shares.numbered(capacities_of(device)) if shareable else None
            pieces.append(Piece(self.number(names[-1]), draws, capacities))
        nodes = {homes[name][1].node_name for name in card.draws}
        node = nodes.pop() if len(nodes) == 1 else ""
        number = self._inventory.add_card(list(card.counters.values()), pieces, wide=not node)
        added = _Card(number, names, card.largest_apart(), node)
        self._card_of |= dict.fromkeys(names, added)
        return added

    def _publish(self, spec: ResourceSliceSpec, incomplete: bool) -> _Slice:
        """This passes over devices with binding conditions, and partitions whose counters are not known."""
        numbers = []
        for device in spec.devices:
            name = DeviceName(spec.driver, spec.pool.name, device.name)
            if not (
                (device.consumes_counters and name not in self._card_of)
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
            column = self._columns[key] = Column(self._inventory.add_column(), key, value_of)
            self._evaluate(column, self.published)
        recipe.undo.append(partial(self.release, column))
        return self.keep(column)

    def _serving(self, device: Device, asked: Share) -> int:
        """A device that cannot be shared is given whole, so for it the amounts are only a filter."""
        try:
            share = granted(device, asked) if asked or device.allow_multiple_allocations else ()
        except ValueError as error:
            raise SelectorError(f"a capacity of device {device.name}: {error}") from None
        if share is None:
            return 0
        return 1 + self._shares.number(share if device.allow_multiple_allocations else None)

    def _evaluate(self, column: Column, numbers: Iterable[int]) -> None:
        for number in numbers:
            name, device, _ = self.published[number]
            try:
                value = column.value_of(name.driver, device)
            except SelectorError as error:
                value, column.errors[number] = 0, str(error)
            self._inventory.set_value(column.id, number, value)
            if device.allow_multiple_allocations:
                column.shares.add(value - 1)


def _spec(resource_slice: ResourceSlice) -> ResourceSliceSpec:
    check_quantities(resource_slice.spec)
    return resource_slice.spec


def _asked(capacity: Mapping[str, Quantity]) -> Share:
    try:
        asked = share_of(capacity)
    except ValueError as error:
        raise SelectorError(f"capacity.requests: {error}") from None
    for name, amount in asked:
        if amount < 0:
            raise SelectorError(f"capacity.requests: {name} is negative")
    return asked


def _pool_of(spec: ResourceSliceSpec) -> str:
    return f"{spec.driver}/{spec.pool.name}"
