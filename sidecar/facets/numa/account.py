"""What is free in one node's zones, given a report that lags and the pods that came and went since.

An exporter's fingerprint names the pods that its figures include. The node's history of arrivals and departures
is searched for that set. If it is found, the report becomes the baseline, and only later pods are booked by
prediction. If not, the old baseline stands, since our own books have stayed true meanwhile.
"""

from dataclasses import dataclass, field

from fluxion.numa.kubelet import predict
from fluxion.numa.model import Demand, Layout, Table, fits, in_each_zone, minus, plus, tabulate
from sidecar.facets.numa.reading import Report, fingerprint

_LONGEST_HISTORY = 512
_ADMISSION = 5.0  # a pod that was bound this long before a report was made is in it


@dataclass(slots=True, eq=False)
class Occupant:
    """A pod on the node, or a slot."""

    hash: int
    demand: Demand | None
    foreign: bool = False
    zones: dict[str, dict[str, int]] | None = None
    """What it holds, if we have predicted or inferred that."""
    sure: bool = True
    """False if its zone is one guess of several."""


@dataclass(slots=True)
class Account:
    report: Report
    """The latest, trusted or not."""
    heard: float
    layout: Layout = field(init=False)
    """The baseline's, without the resources that kubelet turns out not to align."""
    baseline: Table | None = None
    seen: dict[Occupant, None] = field(default_factory=dict)
    """The pods that the baseline includes."""
    history: list[tuple[float, Occupant, bool]] = field(default_factory=list)
    """When each pod arrived (True) or left, since the baseline."""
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
        if len(self.history) > _LONGEST_HISTORY:
            self.trust(self.history[_LONGEST_HISTORY // 2][0])
        return False

    def trust(self, before: float) -> None:
        """Take the report to include all that happened before this time."""
        moment = sum(when < before for when, _, _ in self.history)
        if self.report is self.trusted:  # the exporter is silent, so fold our own books into the baseline
            later, self.history = self.history[moment:], self.history[:moment]
            self.baseline, self.seen = self.free([], credit=True, guesses=True), self.present()
            self.history = later
        else:
            self._adopt(moment)

    def free(
        self, slots: list[Occupant], credit: bool, guesses: bool = False, everywhere: bool = False
    ) -> Table:
        """Books every pod that the baseline lacks. With `credit`, those that have left give their share back."""
        assert self.baseline is not None
        free, present = self.baseline, self.present()
        for pod in self.seen if credit else ():
            if pod not in present and (pod.sure or guesses):
                free = plus(free, self.share(pod))
        for pod in (*present, *slots):
            if pod not in self.seen and pod.demand is not None:
                if pod.zones is None:
                    pod.zones = self.layout.amounts(
                        predict(self.layout, pod.demand, free) or self.layout.nothing()
                    )
                free = minus(free, self.share(pod, everywhere))
        return free

    def share(self, pod: Occupant, everywhere: bool = False) -> Table:
        if everywhere and pod.demand is not None:
            return self.layout.table(dict.fromkeys(self.layout.zones, pod.demand.peak()))
        return self.layout.table(pod.zones or {})

    def _after(self, moment: int) -> dict[Occupant, None]:
        pods = dict(self.seen)
        for _, pod, arrived in self.history[:moment]:
            if arrived:
                pods[pod] = None
            else:
                pods.pop(pod, None)
        return pods

    def _holds(self, pod: Occupant) -> bool:
        aligned = set(self.report.layout.resources) - self.unaligned
        return pod.demand is not None and not aligned.isdisjoint(pod.demand.peak())

    def _adopt(self, moment: int) -> None:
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
        if any(
            pod.zones and pod.sure for pod, _ in unknown
        ):  # later predictions rested on one that was wrong
            for _, pod, _ in self.history:
                pod.zones = pod.zones if pod in self.seen else None
        doubt = False
        for pod, ways in sorted(unknown, key=lambda each: each[1], reverse=True):
            possible = [way for way in ways if fits(layout, way, used)]
            doubt |= len(possible) > 1
            pod.zones, pod.sure = layout.amounts(possible[0]) if possible else {}, not doubt
            used = minus(used, self.share(pod))
        for pod in self.seen:  # memory groups are in no report
            groups = (0,) * layout.cells + self.share(pod)[layout.cells :]
            self.baseline = minus(self.baseline, groups)


def _without(layout: Layout, resources: frozenset[str]) -> Layout:
    kept = tuple(name for name in layout.resources if name not in resources)
    if kept == layout.resources:
        return layout
    capacity, allocatable = (
        tabulate(layout.zones, kept, layout.amounts(each)) for each in (layout.capacity, layout.allocatable)
    )
    return Layout(layout.policy, layout.pod_scope, layout.zones, kept, capacity, allocatable)
