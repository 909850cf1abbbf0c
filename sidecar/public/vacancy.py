"""What the scheduler's books leave free on each node, from one time to another."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fluxion.pack.model import Terms
from kuberuntime.objects.core import Toleration
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.wire import Attempt, Member, Part, Shape
from sidecar.engine import Engine
from sidecar.state.records import NodeInfo, Recipe

_MOST_ROOM = 2**20  # the books count no further
ANYTHING = "*"
"""As an inner path: any part of the node."""
ANY_TAINT = [Toleration(operator="Exists")]
"""`is_up` has judged the taints already."""


class Vacancy:
    def __init__(self, engine: Engine, terms: Terms, named: Mapping[tuple[str, str], int]) -> None:
        self.terms, self.named = terms, named
        """How much of each vertex other jobspecs have in that time, by node and inner path."""
        self._engine = engine
        self._probes: dict[object, Recipe] = {}
        self._rooms: dict[tuple[str, object], int] = {}
        self._later = terms.now > engine.context.clock()

    @contextmanager
    def supposed(self) -> Iterator[None]:
        """Ask only inside this. The pods that will have ended are gone."""
        context = self._engine.context
        seats = context.by_seat.items() if self._later else ()
        gone = [seat for seat, pod in seats if pod.end <= self.terms.now]
        context.book.suspend(gone)
        try:
            yield
        finally:
            context.book.resume(gone)
            while self._probes:
                self._probes.popitem()[1].pins -= 1

    def amount(self, node: NodeInfo, resource: str, step: int = 1) -> int:
        """Rounded down to a multiple of `step`, or of a larger one where it is plentiful."""
        room = self._room(node, (resource, step), {resource: step}, [])
        return step * room if room < _MOST_ROOM else self.amount(node, resource, step * 1024)

    def has_device(self, node: NodeInfo, device: tuple[str, str]) -> bool:
        return self._room(node, device, {}, [device]) > 0

    def in_zone(self, node: NodeInfo, zone: str, resource: str) -> float:
        """As the node's exporter last reported. It knows nothing of holds."""
        report = self._engine.facets.numa.report(node.name)
        if report is None or (self._later and all(pod.end <= self.terms.now for pod in node.pods.values())):
            return float("inf")
        return report.layout.amounts(report.available).get(zone, {}).get(resource, 0)

    def whole(self, node: NodeInfo) -> dict[str, int]:
        """All that the node's daemons leave."""
        left = Counter(node.advertised)
        for info in node.pods.values():
            if info.pod and self._engine.facets.pins.is_daemon(info.pod):
                left.subtract({**info.pod.requests, "pods": 1})
        return dict(+left)

    def is_idle(self, node: NodeInfo) -> bool:
        return self.amount(node, "pods") >= self.whole(node).get("pods", 1)

    def _room(
        self, node: NodeInfo, key: object, requests: dict[str, int], devices: list[tuple[str, str]]
    ) -> int:
        if (node.name, key) not in self._rooms:
            if key not in self._probes:
                shape = Shape("", {"pods": 0, **requests}, ANY_TAINT, devices=devices)
                tree = Part(1, 0, [Member("probe", "probe")])
                attempt = Attempt(HoldKey.parse("probe"), GangId("match", "", "probe"), [shape], tree)
                self._probes[key] = self._engine.compiler.compile(attempt).slots[0][0]
                self._probes[key].pins += 1
            room, _ = self._engine.context.book.room(self._probes[key].id, node.vertex, self.terms)
            self._rooms[node.name, key] = room
        return self._rooms[node.name, key]
