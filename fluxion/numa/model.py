"""A node's NUMA zones, what a pod asks of them, and tables of amounts."""

from collections.abc import Mapping
from enum import IntEnum
from operator import add, le, sub
from typing import NamedTuple, TypeAlias

from msgspec import Struct

MAX_ZONES = 16
MAX_RESOURCES = 32
MAX_WORLDS = 64
MAX_AMOUNT = 2**52
"""Small enough that sums over all zones and pods stay inside int64."""

Table: TypeAlias = tuple[int, ...]
"""A row for each resource of a topology, with a cell for each zone.

Two more rows say how memory is grouped, since a zone's memory serves one set of zones at a time: the number of
allocations that use the zone, and the sum of their sets as bit masks. Both add and subtract like any amount.
"""
Amounts: TypeAlias = Mapping[str, Mapping[str, int]]
"""A table by name: zone, then resource."""


class Share(NamedTuple):
    """What one pod has of a node."""

    held: Table
    unlisted: Table
    """The part that only its init containers used. kubelet keeps that for the pod, but tells no exporter."""


class TopologyPolicy(IntEnum):
    NONE = 0
    BEST_EFFORT = 1
    RESTRICTED = 2
    SINGLE_NUMA_NODE = 3


class Step(Struct, frozen=True, gc=False):
    """What one container would hold exclusively."""

    amounts: tuple[tuple[str, int], ...]
    passing: bool = False
    """The container ends before the next one starts, which reuses its resources."""


class NumaDemand(Struct, frozen=True, cache_hash=True, gc=False):
    """A pod's containers, in the order in which kubelet admits them."""

    steps: tuple[Step, ...]

    def peak(self) -> dict[str, int]:
        """The most that the pod needs at any one time, which is what it holds for life."""
        lasting: dict[str, int] = {}
        peak: dict[str, int] = {}
        for step in self.steps:
            for name, amount in step.amounts:
                total = lasting.get(name, 0) + amount
                peak[name] = max(peak.get(name, 0), total)
                if not step.passing:
                    lasting[name] = total
        return peak

    def lasting(self) -> dict[str, int]:
        """What the pod's running containers hold, which is all that an exporter sees."""
        return NumaDemand(tuple(step for step in self.steps if not step.passing)).peak()


class NumaTopology(Struct, frozen=True, cache_hash=True, gc=False):
    """A node's hardware and kubelet's settings. Only the resources named here are aligned on it."""

    policy: TopologyPolicy
    pod_scope: bool
    zones: tuple[str, ...]
    """In the order of their ids."""
    resources: tuple[str, ...]
    capacity: Table
    allocatable: Table
    threads: int = 0
    """Of a core; 0 if unknown."""
    whole_cores: bool | None = None
    """The CPU manager's full-pcpus-only; None if unknown, which counts as off."""
    prefers_closest: bool | None = None
    """The topology manager's prefer-closest-numa-nodes; None if unknown."""
    distances: tuple[int, ...] = ()
    """From each zone to each zone, if known."""

    @property
    def cells(self) -> int:
        """How many cells of a table are amounts."""
        return len(self.zones) * len(self.resources)

    def nothing(self) -> Table:
        return (0,) * len(self.allocatable)

    def table(self, amounts: Amounts) -> Table:
        """What one pod holds. Names that the node lacks are left out."""
        return self.grouped(tabulate(self.zones, self.resources, amounts))

    def amounts(self, table: Table) -> dict[str, dict[str, int]]:
        """Zeros are left out."""
        named: dict[str, dict[str, int]] = {}
        for cell in range(self.cells):
            if table[cell]:
                row, zone = divmod(cell, len(self.zones))
                named.setdefault(self.zones[zone], {})[self.resources[row]] = table[cell]
        return named

    def grouped(self, table: Table) -> Table:
        """One pod's amounts, with the memory groups that they imply: one, if no zone could hold it all."""
        width = len(self.zones)
        starts = [row * width for row, name in enumerate(self.resources) if is_memory(name)]
        if self.policy is TopologyPolicy.SINGLE_NUMA_NODE:
            starts = []
        used = [any(table[start + zone] for start in starts) for zone in range(width)]
        spans = any(sum(table[at : at + width]) > max(self.allocatable[at : at + width]) for at in starts)
        together = sum(1 << zone for zone in range(width) if used[zone])
        sets = [(together if spans else 1 << zone) * used[zone] for zone in range(width)]
        return (*table[: self.cells], *map(int, used), *sets)


def is_memory(resource: str) -> bool:
    return resource == "memory" or resource.startswith("hugepages-")


def tabulate(zones: tuple[str, ...], resources: tuple[str, ...], amounts: Amounts) -> Table:
    cells = [
        min(max(amounts.get(zone, {}).get(name, 0), 0), MAX_AMOUNT) for name in resources for zone in zones
    ]
    return (*cells, *[0] * (2 * len(zones)))


def plus(left: Table, right: Table) -> Table:
    return tuple(map(add, left, right))


def minus(left: Table, right: Table) -> Table:
    return tuple(map(sub, left, right))


def total(first: Table, *others: Table) -> Table:
    return tuple(map(sum, zip(first, *others, strict=True)))


def largest(first: Table, *others: Table) -> Table:
    return tuple(map(max, zip(first, *others, strict=True)))


def fits(topology: NumaTopology, wanted: Table, room: Table) -> bool:
    """A cell that is overbooked stops only those who want some of it."""
    cells = topology.cells
    return all(map(le, wanted[:cells], (max(amount, 0) for amount in room[:cells])))
