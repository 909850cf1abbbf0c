"""What is free in one node's zones, given a report that lags and the pods that came and went since.

An exporter's fingerprint names the pods that its figures include. The node's history of arrivals and departures
is searched for that set. If it is found, the report becomes the baseline, and only later pods are booked by
prediction. If not, the old baseline stands, since our own books have stayed true meanwhile.

Predictions replay the history, since kubelet sees binds in the watch's order. Two things are in doubt: the choices
of kubelet's that cannot be known, and whether it freed a departed pod's zones before it admitted one that was bound a
moment earlier. Each outcome is a possible world, a new pod must fit in all of them, and a report rules some out.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from fluxion.numa.model import MAX_WORLDS, NumaTopology, Share, Table, minus, tabulate
from sidecar.facets.numa.reading import Report, fingerprint
from sidecar.facets.numa.worlds import Occupant, World, admit, believed, distance, distinct, explain

_LONGEST_HISTORY = 512
_MOST_ORDERS = 8
_ADMISSION = 5.0  # a pod that was bound this long before a report was made is in it


class Event(NamedTuple):
    when: float
    pod: Occupant
    arrived: bool
    overtakes: tuple[Occupant, ...] = ()
    """For a departure: the pods that were bound, and not yet seen admitted."""


@dataclass(slots=True)
class Account:
    report: Report
    """The latest, trusted or not."""
    heard: float
    layout: NumaTopology = field(init=False)
    """The baseline's, without the resources that kubelet turns out not to align."""
    origins: list[World] = field(default_factory=list)
    """The worlds at the baseline."""
    seen: dict[Occupant, None] = field(default_factory=dict)
    """The pods that the baseline includes."""
    history: list[Event] = field(default_factory=list)
    """Since the baseline."""
    trusted: Report | None = None
    unaligned: frozenset[str] = frozenset()
    lost: bool = False
    """There are more worlds than are followed, so that only a report can tell what fits."""

    @property
    def baseline(self) -> Table | None:
        return self.origins[0].free if self.origins else None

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

    def restate(self, report: Report) -> None:
        """The latest report again, with kubelet's CPU options better known."""
        options = {"threads": report.layout.threads, "whole_cores": report.layout.whole_cores}
        if self.trusted is self.report:
            self.trusted = report
        elif self.trusted:
            self.trusted = replace(self.trusted, layout=replace(self.trusted.layout, **options))
        self.report, self.layout = report, replace(self.layout, **options)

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
            settled = [event._replace(overtakes=()) for event in self.history[:moment]]
            self.origins = self._worlds(settled, guesses=True)
            self._believe(self.origins[0])
            self.seen, self.history = self._after(moment), self.history[moment:]
        else:
            self._adopt(moment)

    def worlds(self, assumed: list[Occupant]) -> list[World]:
        """The likeliest comes first, and its zones are believed. Assumed pods are admitted last, in the order given."""
        self.lost = False
        worlds = self._worlds([*self.history, *(Event(0, each, True) for each in assumed)])
        self._believe(worlds[0])
        return worlds

    def over_reserved(self, assumed: list[Occupant]) -> World:
        """Every pod that the baseline lacks is charged to every zone, and none that has left is credited."""
        world = self.origins[0]
        for pod in (*self.present(), *assumed):
            if pod not in self.seen and pod.demand is not None:
                everywhere = self.layout.table(dict.fromkeys(self.layout.zones, pod.demand.peak()))
                world = world.with_pod(pod, Share(everywhere, self.layout.nothing()))
        return world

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
                by_outcome: dict[frozenset[object], list[Event]] = {}
                for order in orders:
                    by_outcome.setdefault(frozenset(map(World.identity, self._replay(order, guesses))), order)
                orders = list(by_outcome.values())[:_MOST_ORDERS]
        return self._followed([world for order in orders for world in self._replay(order, guesses)])

    def _replay(self, events: list[Event], guesses: bool) -> list[World]:
        worlds = self.origins
        for _, pod, arrived, _ in events:
            if pod.demand is None:
                continue
            if arrived:
                outcomes = [admit(self.layout, world, pod) for world in worlds]
                self.lost |= not all(whole for _, whole in outcomes)
                worlds = self._followed([world for some, _ in outcomes for world in some])
            else:
                worlds = [world.without_pod(pod, credit=pod.sure or guesses) for world in worlds]
        return worlds

    def _followed(self, worlds: list[World]) -> list[World]:
        if len(worlds) > 1:
            worlds = distinct(worlds)
            self.lost |= len(worlds) > MAX_WORLDS
        return worlds[:MAX_WORLDS]

    def _believe(self, world: World) -> None:
        for pod, share in world.shares.items():
            pod.zones = self.layout.amounts(share.held)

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
        worlds = self._worlds(self.history[:moment], guesses=True) if self.origins else []
        if worlds:
            self._believe(worlds[0])
        self.seen, self.history, self.trusted = self._after(moment), self.history[moment:], self.report
        layout = self._aligned_layout()
        if worlds and layout != self.layout:
            worlds = []
        self.layout = layout
        shown = tabulate(layout.zones, layout.resources, self.report.layout.amounts(self.report.available))
        self.origins = self._borne_out(worlds, shown)
        self._believe(self.origins[0])

    def _aligned_layout(self) -> NumaTopology:
        """Exporters list CPUs and memory whether or not kubelet's managers pin them. Pinned ones would be in use."""
        reported = self.report.layout
        used = reported.amounts(minus(reported.allocatable, self.report.available))
        asked = {name for pod in self.seen if pod.demand for name in pod.demand.lasting() if "/" not in name}
        self.unaligned = (self.unaligned | asked).difference(*used.values())
        return _without(reported, self.unaligned)

    def _borne_out(self, worlds: list[World], shown: Table) -> list[World]:
        """The worlds that agree with a report. If none does, the nearest is mended."""
        layout = self.layout
        agreeing = [world for world in worlds if not distance(layout, world, shown)]
        if agreeing and all(pod.sure for pod in self.seen):
            return agreeing
        if worlds:
            return explain(layout, shown, min(worlds, key=lambda each: distance(layout, each, shown)).shares)
        return explain(layout, shown, {pod: believed(layout, pod) for pod in self.seen if pod.demand})


def _tally(zones: dict[str, dict[str, int]]) -> Counter[tuple[str, str]]:
    """By zone and resource. The zone "" stands for the whole node."""
    tally: Counter[tuple[str, str]] = Counter()
    for zone, amounts in zones.items():
        for name, amount in amounts.items():
            tally.update({(zone, name): amount, ("", name): amount})
    return tally


def _signs(pod: Occupant, layout: NumaTopology, in_use: set[str]) -> Counter[tuple[str, str]]:
    """What a report that includes the pod shows as used. CPUs and memory that nobody uses may not be pinned."""
    asked, share = pod.demand.lasting() if pod.demand else {}, believed(layout, pod)
    zones = layout.amounts(minus(share.held, share.unlisted))
    held = _tally(zones) if pod.zones else {("", name): amount for name, amount in asked.items()}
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
    return replace(layout, resources=kept, capacity=capacity, allocatable=allocatable)
