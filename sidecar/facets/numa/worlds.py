"""The states that a node's zones may be in, how pods change them, and what a report says of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from fluxion.numa.kubelet import predict
from fluxion.numa.model import (
    Amounts,
    NumaDemand,
    NumaTopology,
    Share,
    Table,
    fits,
    is_memory,
    minus,
    plus,
    tabulate,
    total,
)


@dataclass(slots=True, eq=False)
class Occupant:
    """A bound or assumed pod on the node."""

    hash: int
    demand: NumaDemand | None
    foreign: bool = False
    zones: dict[str, dict[str, int]] | None = None
    """What it holds, if we have predicted or inferred that."""
    sure: bool = True
    """False if its zone is one guess of several."""
    arrived: float = 0.0
    fixed: bool = False
    """Its zones were predicted before our history began, so a replay knows no better."""


class World(NamedTuple):
    free: Table
    shares: dict[Occupant, Share]

    def with_pod(self, pod: Occupant, share: Share) -> "World":
        return World(minus(self.free, share.held), self.shares | {pod: share})

    def without_pod(self, pod: Occupant, credit: bool) -> "World":
        shares = dict(self.shares)
        share = shares.pop(pod, None)
        return World(plus(self.free, share.held) if share and credit else self.free, shares)

    def identity(self) -> tuple[Table, frozenset[tuple[Occupant, Share]]]:
        return self.free, frozenset(self.shares.items())


def distinct(worlds: Iterable[World]) -> list[World]:
    return list({world.identity(): world for world in worlds}.values())


def admit(layout: NumaTopology, world: World, pod: Occupant) -> tuple[list[World], bool]:
    """The worlds that may follow the pod's admission, and whether those are all."""
    assert pod.demand is not None
    shares, whole = ([believed(layout, pod)], True) if pod.fixed else predict(layout, pod.demand, world.free)
    return [
        world.with_pod(pod, each) for each in shares or [Share(layout.nothing(), layout.nothing())]
    ], whole


def believed(layout: NumaTopology, pod: Occupant) -> Share:
    """The share that goes with the pod's zones."""
    held = layout.table(pod.zones or {})
    listed = _draw(layout, pod.demand.lasting() if pod.demand else {}, held)
    return Share(held, _table(layout, layout.amounts(minus(held, listed))))


def distance(layout: NumaTopology, world: World, available: Table) -> int:
    """In how many figures the world differs from a report.

    An exporter only guesses how memory that spans zones is split, so there the sum counts as one figure.
    """
    width = len(layout.zones)
    errors = minus(total(world.free, *(each.unlisted for each in world.shares.values())), available)
    pods, sets = world.free[layout.cells :][:width], world.free[-width:]
    figures: dict[tuple[int, int], int] = {}
    for cell in range(layout.cells):
        row, zone = divmod(cell, width)
        group = sets[zone] // pods[zone] if pods[zone] and is_memory(layout.resources[row]) else 1 << zone
        figures[row, group] = figures.get((row, group), 0) + errors[cell]
    return sum(map(bool, figures.values()))


def explain(layout: NumaTopology, available: Table, expected: dict[Occupant, Share]) -> list[World]:
    """Keep the shares that a report bears out, and infer those of the other pods from the rest of what it shows."""
    world, used, unknown = World(available, {}), minus(layout.allocatable, available), []
    for pod, share in expected.items():
        listed = minus(share.held, share.unlisted)
        if any(share.held) and pod.sure and fits(layout, listed, used):
            world, used = _with_reported(layout, world, pod, share), minus(used, listed)
        elif pod.demand is not None:
            unknown.append((pod, pod.demand, _in_each_zone(layout, pod.demand)))
    doubt, spanning, unplaced = False, [], []
    for pod, demand, ways in sorted(unknown, key=lambda each: each[2], reverse=True):
        possible = [
            way
            for way in ways
            if fits(layout, minus(way.held, way.unlisted), used) and fits(layout, way.unlisted, world.free)
        ]
        if not possible:
            spanning.append((pod, demand))
            continue
        doubt |= len(possible) > 1
        pod.sure, used = not doubt, minus(used, minus(possible[0].held, possible[0].unlisted))
        world = _with_reported(layout, world, pod, possible[0])
        unplaced += [(pod, way) for way in possible[1:] if any(way.unlisted)]
    for pod, demand in spanning:
        listed = _draw(layout, demand.lasting(), used)
        unlisted = _draw(layout, _surplus(demand), world.free)
        pod.sure, used = not doubt and len(spanning) == 1, minus(used, listed)
        world = _with_reported(layout, world, pod, Share(layout.grouped(plus(listed, unlisted)), unlisted))
    return [world, *(_with_unlisted_moved(world, pod, way) for pod, way in unplaced)]


def _with_reported(layout: NumaTopology, world: World, pod: Occupant, share: Share) -> World:
    """A report counts a pod already, but for what its init containers hold and for its memory groups."""
    unreported = share.unlisted[: layout.cells] + share.held[layout.cells :]
    return World(minus(world.free, unreported), world.shares | {pod: share})


def _with_unlisted_moved(world: World, pod: Occupant, to: Share) -> World:
    old = world.shares[pod]
    moved = Share(plus(minus(old.held, old.unlisted), to.unlisted), to.unlisted)
    return world.without_pod(pod, credit=True).with_pod(pod, moved)


@lru_cache(maxsize=4096)
def _in_each_zone(layout: NumaTopology, demand: NumaDemand) -> list[Share]:
    """The whole pod in the first zone, in the second, and so on. Empty if the node aligns none of the demand."""
    peak, surplus = demand.peak(), _surplus(demand)
    if peak.keys().isdisjoint(layout.resources):
        return []
    return [Share(layout.table({zone: peak}), _table(layout, {zone: surplus})) for zone in layout.zones]


def _surplus(demand: NumaDemand) -> dict[str, int]:
    lasting = demand.lasting()
    return {name: amount - lasting.get(name, 0) for name, amount in demand.peak().items()}


def _draw(layout: NumaTopology, wanted: dict[str, int], source: Table) -> Table:
    """As much of the amounts as the table has, lowest zone first."""
    left, drawn = dict(wanted), layout.amounts(source)
    for zone in layout.zones:
        for name, amount in drawn.get(zone, {}).items():
            drawn[zone][name] = min(max(amount, 0), left.get(name, 0))
            left[name] = left.get(name, 0) - drawn[zone][name]
    return _table(layout, drawn)


def _table(layout: NumaTopology, amounts: Amounts) -> Table:
    return tabulate(layout.zones, layout.resources, amounts)
