"""Keeps the search's NUMA layer in step with the reports and the pods, and writes back what we hold."""

import json
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from fluxion.numa.book import NumaBook
from fluxion.numa.model import NumaDemand, Share
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.controller import Controller
from kuberuntime.errors import NotFound
from kuberuntime.objects.core import Pod
from kuberuntime.quantity import format_amount
from sidecar.api.annotations import HELD, parse_duration
from sidecar.api.wire import Attempt, Seat
from sidecar.facets.base import Assigns, CompilesPods, Facet, KeepsTime, Writes
from sidecar.facets.numa.account import Account, Event
from sidecar.facets.numa.reading import (
    Demands,
    Report,
    Topology,
    pod_hash,
    read_core_refusal,
    read_demand,
    read_topology,
)
from sidecar.facets.numa.worlds import Occupant
from sidecar.state.bound_pods import FINISHED
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes, FollowsPods
from sidecar.state.records import NodeInfo, PodInfo, Recipe

_WRITE_DELAY = 1.0
_ADMISSION_TIME = 10.0
_STATUS_LAG = 1.0
_RECREATION_TIME = 15.0

log = structlog.get_logger()


class NumaFacet(Facet, CompilesPods, Assigns, FollowsNodes, FollowsPods, KeepsTime, Writes):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._mode, self._patience = (
            context.settings.numa.cache,
            parse_duration(context.settings.numa.stale_after),
        )
        self._book, self._layer = context.book, NumaBook(everywhere=self._mode == "over-reserve")
        self._accounts: dict[str, Account] = {}
        self._occupants: dict[str, Occupant] = {}  # by uid, on the nodes that have an account
        self._dirty: set[str] = set()
        self._demands = Demands()
        self._doubted: dict[str, float] = {}  # since when each node's figures are in doubt, oldest first
        self._writer: Controller[str] | None = None
        self._topologies: dict[str, Topology] = {}
        self._vanished: dict[str, float] = {}  # when to forget each one that was deleted, soonest first
        self._core_sizes: dict[str, int] = {}  # of the nodes whose kubelet has insisted on whole cores
        context.cache.digest(kinds.POD, read_core_refusal, FINISHED, may_lag=True).subscribe(self._on_refusal)
        context.cache.digest(kinds.NODE_RESOURCE_TOPOLOGY, read_topology).subscribe(self._on_watch)

    def report(self, node: str) -> Report | None:
        topology = self._topologies.get(node)
        return topology.report if topology else None

    # Compiling

    def begin(self, attempt: Attempt) -> None:
        self._settle()
        self._layer.reorders = self._mode == "predict" and bool(self.edition) and _is_mixed(attempt)

    def prepare(self, recipe: Recipe, key: Any) -> None:
        if self.edition and (demand := _demand_of(recipe)):
            number = self._layer.add_demand(demand)
            recipe.demands.append((self._layer, number))
            recipe.undo.append(partial(self._layer.drop_demand, number))

    def fill(self, gang: Sequence[tuple[PodInfo, Seat]]) -> None:
        zoned = [(assumed, seat) for assumed, seat in gang if assumed.uid in self._occupants]
        self._reorder([each for each, _ in zoned if self._layer.is_reordered(each.node.vertex)])
        for assumed, seat in zoned:
            ticket, layout = (
                self._book.ticket(assumed.seat, self._layer),
                self._accounts[assumed.node.name].layout,
            )
            share = None if ticket is None else self._layer.share(ticket)
            if share is not None and self._mode != "over-reserve":
                seat.zones = self._occupants[assumed.uid].zones = layout.amounts(share)
        for assumed, seat in zoned:
            if seat.zones and len(assumed.node.pods) > 1:
                seat.after = self._admitted_before(assumed)

    def _reorder(self, pods: list[PodInfo]) -> None:
        """Queue the pods in the order of admission that the search relied on, and predict their zones afresh."""
        for ticket in sorted(map(self._ticket, pods), key=self._layer.rank):
            self._layer.send_to_back(ticket)
        for name in {info.node.name for info in pods}:
            self._rebuild(self.context.nodes[name], self._accounts[name], resync=False)

    def _admitted_before(self, assumed: PodInfo) -> list[str]:
        """The assumed pods that kubelet must admit first for our prediction to hold."""
        mine, turn = self._occupants[assumed.uid], self._serial(assumed)
        if not mine.zones:
            return []
        others = ((each, self._occupants[uid]) for uid, each in assumed.node.pods.items() if each.pod is None)
        return [
            each.uid
            for each, theirs in others
            if theirs.zones and theirs.zones != mine.zones and self._serial(each) < turn
        ]

    def restore(self, assumed: PodInfo, seat: Seat) -> None:
        if assumed.uid in self._occupants:
            self._touch(assumed.node.name)

    # The cluster

    def transform(self, pod: Pod) -> Hashable:
        """Its demand, and whether kubelet has admitted it."""
        demand = self._demands.of(pod.spec)
        return demand and _with_admission(demand, bool(pod.status.start_time))

    def node_added(self, node: NodeInfo) -> None:
        if node.name in self._topologies:
            self._touch(node.name)

    def node_removed(self, node: NodeInfo) -> None:
        self._core_sizes.pop(node.name, None)
        self._close(node)

    def seated(self, info: PodInfo) -> None:
        if account := self._accounts.get(info.node.name):
            occupant = self._occupants[info.uid] = self._occupant(info)
            if info.pod is not None:
                self._arrive(account, occupant)
            if info.pod is not None or self._mode != "predict":
                self._touch(info.node.name)

    def bound(self, info: PodInfo) -> None:
        assert info.member is not None
        if account := self._accounts.get(info.node.name):
            occupant = self._occupants[info.uid] = self._occupants.pop(info.member.uid)
            occupant.hash = pod_hash(info.namespace, info.name)
            self._arrive(account, occupant)
            self._touch(info.node.name)
            if self._mode in ("discard-reserved", "passthrough"):
                self.context.events.freed()

    def _arrive(self, account: Account, occupant: Occupant) -> None:
        occupant.arrived = self.context.clock()
        account.history.append(Event(occupant.arrived, occupant, True))

    def leaving(self, info: PodInfo) -> None:
        if account := self._accounts.get(info.node.name):
            occupant = self._occupants.pop(info.uid)
            if info.pod is not None:
                account.history.append(
                    Event(self.context.clock(), occupant, False, self._unadmitted(info.node))
                )
            self._touch(info.node.name)

    def tick(self, now: float) -> float | None:
        for name in [name for name, due in self._vanished.items() if due <= now]:
            del self._vanished[name]
            self._on_topology(self._topologies.pop(name), None)
        self._settle()
        return min(filter(None, (self._end_doubts(now), *self._vanished.values())), default=None)

    def _end_doubts(self, now: float) -> float | None:
        while self._doubted:
            name, since = next(iter(self._doubted.items()))
            if now < since + self._patience:
                return since + self._patience
            del self._doubted[name]
            log.warning("a NodeResourceTopology never showed the node's pods; taking it as it is", node=name)
            self._accounts[name].give_in(now - self._patience / 2)
            self._rebuild(self.context.nodes[name], self._accounts[name], resync=False)
            self.context.events.freed()
        return None

    def _on_refusal(self, old: tuple[str, int] | None, new: tuple[str, int] | None) -> None:
        """Few exporters publish full-pcpus-only, but the first pod that falls foul of it tells."""
        if new is not None and self._core_sizes.get(new[0]) != new[1]:
            name, self._core_sizes[name] = new
            if (account := self._accounts.get(name)) and (topology := self._topologies.get(name)):
                account.restate(self._report_of(topology))
                self._touch(name)

    def _report_of(self, topology: Topology) -> Report:
        """On an object that we own, `available` is our own echo."""
        report, threads = topology.report, self._core_sizes.get(topology.node)
        if threads and report.layout.whole_cores is None:
            report = replace(report, layout=replace(report.layout, threads=threads, whole_cores=True))
        return report if topology.published is None else Report(report.layout, report.layout.allocatable, "")

    def _on_watch(self, old: Topology | None, new: Topology | None) -> None:
        """A deleted report counts a little longer, since kubelet's zones have not gone with it."""
        if new is not None:
            self._vanished.pop(new.node, None)
            known, self._topologies[new.node] = self._topologies.get(new.node), new
            self._on_topology(known, new)
        elif old is not None:
            self._vanished[old.node] = self.context.clock() + _RECREATION_TIME
            self.context.events.alarm()

    def _on_topology(self, old: Topology | None, new: Topology | None) -> None:
        topology = new or old
        assert topology is not None
        self.edition = bool(self._topologies)
        self._write_soon(topology.node)
        if (
            old
            and new
            and (old.report.layout == new.report.layout if new.published else old.report == new.report)
        ):
            return
        if topology.published is not None and (node := self.context.nodes.get(topology.node)):
            self._close(node)
        if account := self._accounts.get(topology.node):
            account.report, account.heard = self._report_of(topology), self.context.clock()
        self._touch(topology.node)
        events = self.context.events
        events.freed() if old and new and old.report.layout == new.report.layout else events.reshaped()

    def _touch(self, name: str) -> None:
        if not self._dirty:
            self.context.events.alarm()
        self._dirty.add(name)

    def _settle(self) -> None:
        """Put off until the books are needed, so that at a start the order of the watches does not matter."""
        while self._dirty:
            name = self._dirty.pop()
            if (node := self.context.nodes.get(name)) is None:
                continue
            if (topology := self._topologies.get(name)) is None:
                self._close(node)
            else:
                self._rebuild(node, self._accounts.get(name) or self._open(node, topology))

    def _open(self, node: NodeInfo, topology: Topology) -> Account:
        now = self.context.clock()
        account = self._accounts[node.name] = Account(self._report_of(topology), now)
        if topology.published is not None:
            account.trust(0)
        for info in sorted(node.pods.values(), key=lambda each: each.pod.started if each.pod else now):
            occupant = self._occupants[info.uid] = self._occupant(info)
            if info.pod is not None:
                occupant.fixed = occupant.zones is not None
                account.history.append(Event(info.pod.started, occupant, True))
        if account.baseline is None and not (account.report.fingerprint and account.resync(exactly=False)):
            ours = (
                each.when
                for each in account.history
                if not each.pod.foreign and each.when > now - self._patience
            )
            account.begin(min(ours, default=now + 1))
        return account

    def _close(self, node: NodeInfo) -> None:
        if self._accounts.pop(node.name, None) is not None:
            self._doubted.pop(node.name, None)
            for uid in node.pods:
                del self._occupants[uid]
            self._layer.clear_node(node.vertex)
            self._book.touch(node.vertex)

    def _rebuild(self, node: NodeInfo, account: Account, resync: bool = True) -> None:
        mode, baseline, published = self._mode, account.baseline, self._is_published(node.name)
        reserving = mode == "over-reserve" and not published
        blind = mode in ("passthrough", "discard-reserved") and not published
        if blind:
            account.trusted = None  # so that the report is taken as it is, with nothing of ours folded in
        if blind or published:
            account.trust(math.inf)
        elif account.trusted and account.report.layout != account.trusted.layout:
            account.trust(account.heard)
        elif resync:
            account.resync(exactly=reserving)
        account.shorten()
        if baseline is not None and baseline != account.baseline:
            self.context.events.freed()
        held = [info for info in node.pods.values() if info.pod is None]
        # A preemptor that still waits must not push a pod that is being bound out of its zone.
        held.sort(key=lambda info: (info.nominated, self._serial(info)))
        assumed = [self._occupants[info.uid] for info in held]
        worlds = [account.over_reserved(assumed)] if reserving else account.worlds([] if blind else assumed)
        nothing = Share(account.layout.nothing(), account.layout.nothing())
        shares = {
            self._ticket(info): [world.shares.get(occupant, nothing).held for world in worlds]
            for uid, info in node.pods.items()
            if (occupant := self._occupants[uid]).demand is not None
        }
        foreign = any(each.pod.foreign and each.pod.demand for each in account.history)
        closed = account.lost or (reserving and foreign) or (mode == "discard-reserved" and bool(assumed))
        self._layer.set_node(node.vertex, account.layout, [world.free for world in worlds], shares, closed)
        self._book.touch(node.vertex)
        if account.report is not account.trusted or any(each.pod.demand for each in account.history):
            if baseline != account.baseline:
                self._doubted.pop(node.name, None)
            if not self._doubted:
                self.context.events.alarm()
            self._doubted.setdefault(node.name, self.context.clock())
        else:
            self._doubted.pop(node.name, None)
        self._write_soon(node.name)

    def _is_published(self, name: str) -> bool:
        topology = self._topologies.get(name)
        return topology is not None and topology.published is not None

    def _ticket(self, info: PodInfo) -> int:
        ticket = self._book.ticket(info.seat, self._layer)
        if ticket is None:
            self._book.attach(info.seat, self._layer, ticket := self._layer.new_ticket(info.node.vertex))
        return ticket

    def _occupant(self, info: PodInfo) -> Occupant:
        name, pod = pod_hash(info.namespace, info.name), info.pod
        if pod is None:
            return Occupant(name, _demand_of(info.recipe) if info.recipe else None)
        return Occupant(name, (pod.extras[self.index] or (None,))[0], not pod.ours, pod.zones)

    def _unadmitted(self, node: NodeInfo) -> tuple[Occupant, ...]:
        """kubelet's status writes can overtake each other, so a pod that was only just bound counts too."""
        now, unadmitted = self.context.clock(), []
        for uid, info in node.pods.items():
            kept, occupant = info.pod and info.pod.extras[self.index], self._occupants.get(uid)
            if kept and occupant and now - occupant.arrived < (_STATUS_LAG if kept[1] else _ADMISSION_TIME):
                unadmitted.append(occupant)
        return tuple(unadmitted)

    def _serial(self, info: PodInfo) -> int:
        """Assumed pods are bound in the order in which they were found to fit."""
        ticket = self._book.ticket(info.seat, self._layer)
        return 0 if ticket is None else self._layer.serial(ticket)

    # Writing

    async def run(self, api: Api) -> None:
        self._writer = Controller("NodeResourceTopology", partial(self._write, api), workers=2)
        try:
            for name in self._accounts:
                self._write_soon(name)
            await self._writer.run()
        finally:
            self._writer = None

    def _write_soon(self, name: str) -> None:
        if self._writer is not None:
            self._writer.enqueue(name, _WRITE_DELAY)

    async def _write(self, api: Api, name: str) -> None:
        self._settle()
        account, topology = self._accounts.get(name), self._topologies.get(name)
        if account is None or topology is None:
            return
        held: dict[str, Counter[str]] = {}
        for pod in account.present():
            for zone, amounts in (pod.zones or {}).items() if not pod.foreign else ():
                held.setdefault(zone, Counter()).update(amounts)
        worded = {
            zone: {key: format_amount(key, n) for key, n in amounts.items()} for zone, amounts in held.items()
        }
        text = json.dumps({"v": 1, "zones": worded}, sort_keys=True, separators=(",", ":")) if held else ""
        patch: dict[str, Any] = (
            {} if text == topology.held else {"metadata": {"annotations": {HELD: text or None}}}
        )
        if topology.published is not None:
            layout, free = account.layout, account.worlds([])[0].free
            if layout.amounts(free) != layout.amounts(topology.report.available):
                patch["zones"] = _with_available(topology, layout.amounts(free))
        if patch:
            try:
                await api.patch(kinds.NODE_RESOURCE_TOPOLOGY, name, patch)
            except NotFound:
                return


@lru_cache(maxsize=4096)
def _with_admission(demand: NumaDemand, admitted: bool) -> tuple[NumaDemand, bool]:
    """One tuple for all the pods that are alike."""
    return demand, admitted


def _demand_of(recipe: Recipe) -> NumaDemand | None:
    return read_demand(recipe.shape.containers) if recipe.shape.containers else None


def _is_mixed(attempt: Attempt) -> bool:
    """Whether the gang's pods ask unlike things of the zones."""
    specs = [shape.containers for shape in attempt.shapes if shape.containers]
    return len(specs) > 1 and len(set(map(read_demand, specs)) - {None}) > 1


def _with_available(topology: Topology, free: dict[str, dict[str, int]]) -> list[dict[str, Any]]:
    zones = []
    for zone in topology.published or ():
        amounts = free.get(zone.name, {})
        resources = [
            {
                "name": each.name,
                "capacity": each.capacity,
                "allocatable": each.allocatable,
                "available": format_amount(each.name, max(amounts.get(each.name, 0), 0)),
            }
            for each in zone.resources
        ]
        zones.append(msgspec.to_builtins(replace(zone, resources=())) | {"resources": resources})
    return zones
