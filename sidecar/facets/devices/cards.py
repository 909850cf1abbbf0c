"""Groups a pool's devices into cards: partitions that draw on common counters, or one shareable device."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from kuberuntime.objects.dra import CounterSet, Device, ResourceSliceSpec
from kuberuntime.quantity import milli
from sidecar.facets.devices.shares import capacities_of, granted

_SetName: TypeAlias = tuple[int, str]
"""The place of the set's slice in the pool, and the set's name."""


@dataclass(slots=True, eq=False)
class Card:
    counters: dict[tuple[_SetName, str], int] = field(default_factory=dict)
    """The size of each, in thousandths."""
    draws: dict[str, dict[tuple[_SetName, str], int]] = field(default_factory=dict)
    """By device."""

    def largest_apart(self) -> set[str]:
        """Devices that can all be held at once, taking the largest first."""
        left, chosen = Counter(self.counters), set()
        for name, draws in sorted(self.draws.items(), key=lambda each: -sum(each[1].values())):
            if all(amount <= left[counter] for counter, amount in draws.items()):
                left.subtract(draws)
                chosen.add(name)
        return chosen


def check_quantities(spec: ResourceSliceSpec) -> None:
    """Raises ValueError. An API server has checked them, but a snapshot may have been edited."""
    counters = [each.counters for each in spec.shared_counters]
    for device in spec.devices:
        counters += (each.counters for each in device.consumes_counters)
        if device.allow_multiple_allocations:
            for asked in ((), *((each,) for each in capacities_of(device))):
                granted(device, asked)
    for counter in (each for named in counters for each in named.values()):
        milli(counter.value)


def by_reach(spec: ResourceSliceSpec) -> list[ResourceSliceSpec]:
    """A slice whose devices each name their nodes, as several that name them for all of their devices."""
    if not spec.per_device_node_selection:
        return [spec]
    homes: dict[ResourceSliceSpec, list[Device]] = {}
    for device in spec.devices:
        home = ResourceSliceSpec(
            spec.driver, spec.pool, device.node_name, device.node_selector, device.all_nodes
        )
        homes.setdefault(home, []).append(device)
    return [replace(home, devices=tuple(devices)) for home, devices in homes.items()]


def cards_of(slices: Sequence[ResourceSliceSpec], complete: bool) -> list[Card]:
    """A partition is left out if one of its counters is missing, or if a slice is, whose devices may hold them.

    Kubernetes 1.34 keeps counters in the slice of their devices. Later releases keep them in another of the pool.
    """
    sets = {(place, each.name): each for place, spec in enumerate(slices) for each in spec.shared_counters}
    anywhere = {name[1]: name for name in sets}
    cards: dict[str, Card] = {}  # by device
    owners: dict[_SetName, Card] = {}
    for place, spec in enumerate(slices):
        for device in spec.devices:
            if device.name in cards or not (device.consumes_counters or device.allow_multiple_allocations):
                continue
            names = [
                (place, each.counter_set)
                if (place, each.counter_set) in sets
                else anywhere.get(each.counter_set)
                for each in device.consumes_counters
            ]
            own = _card_of(device, names, sets) if complete or not names else None
            if own is not None:
                card, *others = dict.fromkeys([*(owners[name] for name in names if name in owners), own])
                for other in others:
                    card.counters |= other.counters
                    card.draws |= other.draws
                    cards |= dict.fromkeys(other.draws, card)
                    owners |= {name: card for name, _ in other.counters}
                cards[device.name] = card
                owners |= {name: card for name in names if name}
    return list(dict.fromkeys(cards.values()))


def _card_of(
    device: Device, names: Sequence[_SetName | None], sets: dict[_SetName, CounterSet]
) -> Card | None:
    """As if no other device drew on its counters."""
    card = Card(draws={device.name: {}})
    draws = card.draws[device.name]
    for name, consumption in zip(names, device.consumes_counters, strict=True):
        if name is None or not consumption.counters.keys() <= sets[name].counters.keys():
            return None
        for counter, drawn in sorted(consumption.counters.items()):
            card.counters[name, counter] = milli(sets[name].counters[counter].value)
            draws[name, counter] = draws.get((name, counter), 0) + milli(drawn.value)
    return card
