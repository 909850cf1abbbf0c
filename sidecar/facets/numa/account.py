"""What is free in one node's zones, given a report that lags and the pods that came and went since.

An exporter's fingerprint names the pods that its figures include. The node's history of arrivals and departures
is searched for that set. If it is found, the report becomes the baseline, and only later pods are booked by
prediction. If not, the old baseline stands, since our own books have stayed true meanwhile.

Predictions replay the history, since kubelet sees binds in the watch's order. Only a departure is in doubt: kubelet
may have freed the pod's zones before it admitted one that was bound a moment earlier. Each order that gives another
outcome is a possible world, and a new pod must fit in all of them.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from fluxion.numa.kubelet import predict
from fluxion.numa.model import NumaDemand, NumaTopology, Table, fits, in_each_zone, minus, plus, tabulate
from sidecar.facets.numa.reading import Report, fingerprint

_LONGEST_HISTORY = 512
_MOST_WORLDS = 8
_ADMISSION = 5.0  # a pod that was bound this long before a report was made is in it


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


class Event(NamedTuple):
    when: float
    pod: Occupant
    arrived: bool
    overtakes: tuple[Occupant, ...] = ()
    """For a departure: the pods that were bound, and not yet seen admitted."""


class World(NamedTuple):
    free: Table
    shares: dict[Occupant, Table]


@dataclass(slots=True)
class Account:
    report: Report
    """The latest, trusted or not."""
    heard: float
    layout: NumaTopology = field(init=False)
    """The baseline's, without the resources that kubelet turns out not to align."""
    baseline: Table | None = None
    seen: dict[Occupant, None] = field(default_factory=dict)
    """The pods that the baseline includes."""
    history: list[Event] = field(default_factory=list)
    """Since the baseline."""
    trusted: Report | None = None
    unaligned: frozenset[str] = frozenset()

    def present(self) -> dict[Occupant, None]:
        return self._after(len(self.history))

    def resync(self, exactly: bool) -> bool:
        """Adopt the report if its fingerprint is that of some moment; with `exactly`, of the present one."""
        if not self.report.fingerprint:
            if self.report is not self.trusted:
                self.trust(self.heard - _ADMISSION)
            return True
        moments = range(len(self.history) + 1)
        for moment in moments[-1:] if exactly else moments:
            pods = self._after(moment)
            holding = [pod for pod in pods if self._holds(pod)]
            if any(
                fingerprint(pod.hash for pod in each) == self.report.fingerprint for each in (pods, holding)
            ):
                if moment or self.report is not self.trusted:
                    self._adopt(moment)
                return True
        return False

    def begin(self, before: float) -> None:
        """Adopt a report of unknown age. It includes the pods bound before this time that its figures bear out."""
        layout = self.report.layout
        used = layout.amounts(minus(layout.allocatable, self.report.available))
        in_use = {name for amounts in used.values() for name in amounts}
        left = _tally(used)
        shown, unshown = [], []
        for event in self.history:
            signs = _signs(event.pod, layout, in_use)
            if event.when < before and signs <= left:
                left -= signs
                shown.append(event)
            else:
                unshown.append(event)
        self.history = shown + unshown
        self._adopt(len(shown))

    def shorten(self) -> None:
        if len(self.history) > _LONGEST_HISTORY:
            self.give_in(self.history[-_LONGEST_HISTORY // 2].when)

    def give_in(self, before: float) -> None:
        """Stop waiting for a report that matches. The one that we have cannot include what came after it."""
        self.trust(before if self.report is self.trusted else min(before, self.heard))

    def trust(self, before: float) -> None:
        """Take the report to include all that happened before this time."""
        moment = sum(event.when < before for event in self.history)
        if self.report is self.trusted:  # the exporter is silent, so fold our own books into the baseline
            world = self._worlds(self.history[:moment], guesses=True)[0]
            self._believe(world)
            self.baseline, self.seen, self.history = world.free, self._after(moment), self.history[moment:]
        else:
            self._adopt(moment)

    def worlds(self, assumed: list[Occupant]) -> list[World]:
        """The likeliest comes first, and its zones are believed. Assumed pods are admitted last, in the order given."""
        worlds = self._worlds([*self.history, *(Event(0, each, True) for each in assumed)])
        self._believe(worlds[0])
        return worlds

    def over_reserved(self, assumed: list[Occupant]) -> World:
        """Every pod that the baseline lacks is charged to every zone, and none that has left is credited."""
        assert self.baseline is not None
        free, shares = self.baseline, {pod: self.share(pod) for pod in self.seen}
        for pod in (*self.present(), *assumed):
            if pod not in self.seen and pod.demand is not None:
                shares[pod] = self.layout.table(dict.fromkeys(self.layout.zones, pod.demand.peak()))
                free = minus(free, shares[pod])
        return World(free, shares)

    def share(self, pod: Occupant) -> Table:
        return self.layout.table(pod.zones or {})

    def _worlds(self, events: list[Event], guesses: bool = False) -> list[World]:
        orders: list[list[Event]] = [[]]
        for event in events:
            known, orders = orders, [[*order, event] for order in orders]
            for order in known if event.overtakes else ():
                own = next((at for at, each in enumerate(order) if each.pod is event.pod), -1)
                places = (
                    at
                    for at, each in enumerate(order)
                    if each.arrived and each.pod in event.overtakes and at > own
                )
                orders += [[*order[:at], event, *order[at:]] for at in places]
            if len(orders) > len(known):
                distinct: dict[frozenset[tuple[Occupant, Table]], list[Event]] = {}
                for order in orders:
                    distinct.setdefault(frozenset(self._replay(order, guesses).shares.items()), order)
                orders = list(distinct.values())[:_MOST_WORLDS]
        return [self._replay(order, guesses) for order in orders]

    def _replay(self, events: list[Event], guesses: bool) -> World:
        assert self.baseline is not None
        free, shares = self.baseline, {pod: self.share(pod) for pod in self.seen if pod.demand}
        for _, pod, arrived, _ in events:
            if pod.demand is None:
                continue
            if arrived:
                share = self.share(pod) if pod.fixed else predict(self.layout, pod.demand, free)
                shares[pod] = share or self.layout.nothing()
                free = minus(free, shares[pod])
            elif (share := shares.pop(pod, None)) and (pod.sure or guesses):
                free = plus(free, share)
        return World(free, shares)

    def _believe(self, world: World) -> None:
        for pod, share in world.shares.items():
            if pod not in self.seen:
                pod.zones = self.layout.amounts(share)

    def _after(self, moment: int) -> dict[Occupant, None]:
        pods = dict(self.seen)
        for event in self.history[:moment]:
            if event.arrived:
                pods[event.pod] = None
            else:
                pods.pop(event.pod, None)
        return pods

    def _holds(self, pod: Occupant) -> bool:
        aligned = set(self.report.layout.resources) - self.unaligned
        return pod.demand is not None and not aligned.isdisjoint(pod.demand.peak())

    def _adopt(self, moment: int) -> None:
        if self.baseline is not None:  # the report tells which world it was
            layout, worlds = self.layout, self._worlds(self.history[:moment], guesses=True)
            shown = tabulate(
                layout.zones, layout.resources, self.report.layout.amounts(self.report.available)
            )
            self._believe(
                next(
                    (each for each in worlds if each.free[: layout.cells] == shown[: layout.cells]), worlds[0]
                )
            )
        self.seen, self.history, self.trusted = self._after(moment), self.history[moment:], self.report
        reported = self.report.layout
        available = reported.amounts(self.report.available)
        in_use = {
            name
            for each in reported.amounts(minus(reported.allocatable, self.report.available)).values()
            for name in each
        }
        asked = {name for pod in self.seen if pod.demand for name in pod.demand.peak() if "/" not in name}
        # Exporters list CPUs and memory whether or not kubelet's managers pin them. If it did, they would be in use.
        self.unaligned = frozenset((self.unaligned | asked) - in_use)
        self.layout = layout = _without(reported, self.unaligned)
        self.baseline = tabulate(layout.zones, layout.resources, available)
        self._explain(minus(layout.allocatable, self.baseline))

    def _explain(self, used: Table) -> None:
        """Keep the predictions that the report bears out, and infer the zones of the other pods from the rest."""
        assert self.baseline is not None
        layout, unknown = self.layout, []
        for pod in self.seen:
            if pod.zones and pod.sure and fits(layout, self.share(pod), used):
                used = minus(used, self.share(pod))
            elif pod.demand is not None:
                unknown.append((pod, in_each_zone(layout, pod.demand)))
        doubt = False
        for pod, ways in sorted(unknown, key=lambda each: each[1], reverse=True):
            possible = [way for way in ways if fits(layout, way, used)]
            doubt |= len(possible) > 1
            pod.zones, pod.sure = layout.amounts(possible[0]) if possible else {}, not doubt
            used = minus(used, self.share(pod))
        for pod in self.seen:  # memory groups are in no report
            groups = (0,) * layout.cells + self.share(pod)[layout.cells :]
            self.baseline = minus(self.baseline, groups)


def _tally(zones: dict[str, dict[str, int]]) -> Counter[tuple[str, str]]:
    """By zone and resource. The zone "" stands for the whole node."""
    tally: Counter[tuple[str, str]] = Counter()
    for zone, amounts in zones.items():
        for name, amount in amounts.items():
            tally.update({(zone, name): amount, ("", name): amount})
    return tally


def _signs(pod: Occupant, layout: NumaTopology, in_use: set[str]) -> Counter[tuple[str, str]]:
    """What a report that includes the pod shows as used. CPUs and memory that nobody uses may not be pinned."""
    asked = pod.demand.peak() if pod.demand else {}
    held = _tally(pod.zones) if pod.zones else {("", name): amount for name, amount in asked.items()}
    listed = {name for _, name in held if name in layout.resources}
    telling = {name for name in listed if "/" in name or name in in_use} or (listed if pod.zones else set())
    return Counter({(zone, name): amount for (zone, name), amount in held.items() if name in telling})


def _without(layout: NumaTopology, resources: frozenset[str]) -> NumaTopology:
    kept = tuple(name for name in layout.resources if name not in resources)
    if kept == layout.resources:
        return layout
    capacity, allocatable = (
        tabulate(layout.zones, kept, layout.amounts(each)) for each in (layout.capacity, layout.allocatable)
    )
    return NumaTopology(layout.policy, layout.pod_scope, layout.zones, kept, capacity, allocatable)
