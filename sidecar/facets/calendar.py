"""NodeReservations: windows in which some nodes are kept for some namespaces, or for nobody.

A window takes nothing in the books. Each search is told when its gang may not start on those nodes, so estimates,
reservations and preemption all plan around it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import msgspec

from fluxion.pack.model import UNKNOWN, Closure
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.controller import Controller
from kuberuntime.errors import NotFound
from kuberuntime.objects.kubeflux import NodeReservation, NodeReservationSpec, NodeReservationStatus, Overrun
from kuberuntime.objects.meta import format_time
from kuberuntime.selectors import matches_labels
from sidecar.api.annotations import parse_duration
from sidecar.api.ids import GangId
from sidecar.facets.base import Facet, KeepsTime, Writes
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes
from sidecar.state.records import BoundPod, NodeInfo

_OVERRUNS_SHOWN = 20
_STATUS_PERIOD = 5.0  # pods come, go and change their ends too often to follow one by one


@dataclass(slots=True)
class Window:
    name: str
    spec: NodeReservationSpec
    start: float
    end: float
    nodes: set[int] = field(default_factory=set)
    """Their vertices."""

    def review(self, node: NodeInfo) -> None:
        if matches_labels(self.spec.node_selector, node.labels):
            self.nodes.add(node.vertex)
        else:
            self.nodes.discard(node.vertex)


class Calendar(Facet, FollowsNodes, KeepsTime, Writes):
    def __init__(self, context: Context, is_daemon: Callable[[BoundPod], bool]) -> None:
        super().__init__(context)
        self._is_daemon = is_daemon
        self._horizon = parse_duration(context.settings.window_horizon)
        self._windows: dict[str, Window] = {}  # those that have not ended
        self._writer: Controller[str] | None = None
        self._objects = context.cache.store(kinds.NODE_RESERVATION)
        self._objects.subscribe(self._on_object)

    def closures(self, namespace: str, runtime: float | None) -> tuple[Closure, ...]:
        """When, and where, a gang with this stated run time may not start."""
        return tuple(closure for _, closure in self._closures(namespace, runtime)) if self._windows else ()

    def in_the_way(self, namespace: str, runtime: float | None, now: float) -> list[Window]:
        return [each for each, shut in self._closures(namespace, runtime) if shut.since <= now < shut.until]

    def closed_to(self, namespace: str) -> list[Window]:
        return [window for window, _ in self._closures(namespace, None)]

    def starts(self) -> list[float]:
        return [each.start for each in self._windows.values()]

    def _closures(self, namespace: str, runtime: float | None) -> Iterator[tuple[Window, Closure]]:
        length = runtime if runtime and runtime < UNKNOWN else self._horizon
        for window in self._windows.values():
            if window.nodes and namespace not in window.spec.namespaces:
                too_late = math.nextafter(window.start - length, math.inf)  # a gang may end at the very start
                yield window, Closure(too_late, window.end, window.nodes)

    def node_added(self, node: NodeInfo) -> None:
        self.node_changed(node)

    def node_changed(self, node: NodeInfo) -> None:
        for window in self._windows.values():
            window.review(node)

    def node_removed(self, node: NodeInfo) -> None:
        for window in self._windows.values():
            window.nodes.discard(node.vertex)

    def tick(self, now: float) -> float | None:
        for window in [each for each in self._windows.values() if each.end <= now]:
            del self._windows[window.name]
            self.context.events.freed()
        return min((each.end for each in self._windows.values()), default=None)

    def _on_object(self, old: NodeReservation | None, new: NodeReservation | None) -> None:
        name = kinds.metadata_of(new or old).name
        if self._writer is not None:
            self._writer.enqueue(name)
        if old and new and old.spec == new.spec:
            return
        self._windows.pop(name, None)
        if new is not None:
            window = self._windows[name] = Window(name, new.spec, *new.spec.period)
            for node in self.context.nodes.values():
                window.review(node)
        self.context.events.freed()  # every estimate may move, either way
        self.context.events.alarm()

    # The status

    async def run(self, api: Api) -> None:
        self._writer = Controller("NodeReservation", partial(self._write, api))
        try:
            for each in self._objects.values():
                self._writer.enqueue(each.metadata.name)
            await self._writer.run()
        finally:
            self._writer = None

    async def _write(self, api: Api, name: str) -> float | None:
        if (found := self._objects.get(name)) is None:
            return None
        status = self._status(found, self.context.clock())
        if status != found.status:
            # A merge patch leaves what it omits, so the zeros are spelled out.
            change = {"nodes": 0, "overrunning": 0, "overruns": None, **msgspec.to_builtins(status)}
            try:
                await api.patch(kinds.NODE_RESERVATION, name, {"status": change}, subresource="status")
            except NotFound:
                return None
        return None if status.phase == "Ended" else _STATUS_PERIOD

    def _status(self, found: NodeReservation, now: float) -> NodeReservationStatus:
        window, generation = self._windows.get(found.metadata.name), found.metadata.generation
        if window is None or window.end <= now:
            return NodeReservationStatus(generation, "Ended")
        ends = sorted(self._overruns(window, now).items(), key=lambda item: (-max(item[1]), item[0]))
        shown = tuple(
            Overrun(str(gang), len(each), format_time(max(each)) if max(each) < UNKNOWN else None)
            for gang, each in ends[:_OVERRUNS_SHOWN]
        )
        phase = "Upcoming" if now < window.start else "Active"
        return NodeReservationStatus(generation, phase, len(window.nodes), len(ends), shown)

    def _overruns(self, window: Window, now: float) -> dict[GangId, list[float]]:
        """The ends of the pods that will still be there at the start, or are there after it."""
        ends: dict[GangId, list[float]] = {}
        for vertex in window.nodes:
            for info in self.context.vertices[vertex].pods.values():
                if info.pod is None or info.namespace in window.spec.namespaces or self._is_daemon(info.pod):
                    continue
                if max(info.end, now) > window.start:
                    ends.setdefault(info.gang, []).append(info.end)
        return ends
