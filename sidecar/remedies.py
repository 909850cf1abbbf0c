"""What would let a gang start now. Nothing is suggested unless the matcher has placed the gang that way."""

from bisect import bisect_left
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from fluxion.pack.model import UNKNOWN, Refusal
from kuberuntime.cache import StaticCache
from kuberuntime.objects.core import Affinity, Toleration
from sidecar.api.ids import GangId
from sidecar.api.phrases import counted, listed
from sidecar.api.wire import Attempt, Match, Part, Release, Shape
from sidecar.clones import Clones
from sidecar.engine import Engine
from sidecar.facets.base import Unmet
from sidecar.facets.min_resources import excess
from sidecar.state.records import NodeInfo

_REPRIEVES = 16
_TEMPLATES = 4
_MOST_NEW_NODES = 2048

_RELAXATIONS: dict[str, Callable[[Shape], Shape]] = {
    "if it tolerates the nodes' taints": lambda s: replace(s, tolerations=[Toleration(operator="Exists")]),
    "without its node selector": lambda s: replace(s, node_selector={}),
    "without its node affinity": lambda s: replace(
        s, affinity=s.affinity and replace(s.affinity, node_affinity=None)
    ),
    "without its pod affinity and anti-affinity": lambda s: replace(
        s, affinity=s.affinity and Affinity(s.affinity.node_affinity)
    ),
    "without its topology spread": lambda s: replace(s, spread=[]),
    "without its host ports": lambda s: replace(s, ports=[]),
}


class Remedies:
    def __init__(self, engine: Engine, attempt: Attempt, ahead: list[Attempt] | None) -> None:
        self._engine, self._attempt, self._ahead = engine, attempt, ahead
        self._book = engine.context.book

    def find(self, refusal: Refusal) -> list[str]:
        own_changes = [*self._shorter(), *self._looser(), *self._smaller()]
        if self._ahead is None:
            return own_changes
        return [*self._endings(), *own_changes, *self._more_nodes(refusal)]

    def _fits_in_turn(self) -> bool:
        """New room goes first to the gangs ahead."""
        engine = self._engine
        attempts = [replace(each, preempt=False, replaces=[]) for each in self._ahead or ()]
        engine.match(Match(engine.session, attempts, True, 1, 0))
        try:
            return self._fits(self._attempt)
        finally:
            engine.backfill.clear()
            engine.release(Release(engine.session, holds=[each.key for each in attempts]))

    def _fits(self, attempt: Attempt) -> bool:
        try:
            request = self._engine.compiler.compile(attempt).gate
        except Unmet:
            return False
        return self._book.plan_minimum(request, self._engine.terms(attempt)) is not None

    def _endings(self) -> Iterator[str]:
        engine, attempt = self._engine, self._attempt
        plan = self._book.earliest(engine.compiler.compile(attempt).gate, engine.terms(attempt))
        seats: dict[GangId, list[int]] = {}
        for info in engine.context.pods.values() if plan else ():
            seats.setdefault(info.gang, []).append(info.seat)

        def enough(gangs: list[GangId]) -> bool:
            gone = [seat for gang in gangs for seat in seats[gang]]
            self._book.suspend(gone)
            try:
                return self._fits_in_turn()
            finally:
                self._book.resume(gone)

        in_the_way = (engine.allocations.by_seat[seat].gang for seat in reversed(plan.after if plan else []))
        # Another scheduler's nominee is in the way too, but is no tenant.
        gangs = [gang for gang in dict.fromkeys(in_the_way) if gang in seats and gang != attempt.gang]
        if gangs and enough(gangs):
            for spared in gangs[:_REPRIEVES]:
                rest = [gang for gang in gangs if gang != spared]
                gangs = rest if enough(rest) else gangs
            yield f"fits once {listed(gangs)} {'ends' if len(gangs) == 1 else 'end'}"

    def _shorter(self) -> Iterator[str]:
        starts = [planned.start for _, planned in self._engine.backfill.in_the_way(self._attempt.priority)]
        minutes = int((min(starts, default=UNKNOWN) - self._engine.context.clock()) // 60)
        if 0 < minutes < 10**7 and self._fits(replace(self._attempt, runtime=minutes * 60.0)):
            yield f"fits with a kubeflux.io/expected-runtime of {minutes}m or less"

    def _looser(self) -> Iterator[str]:
        attempt = self._attempt
        for key in dict.fromkeys(_required_keys(attempt.tree)):
            if self._fits(replace(attempt, tree=_preferring(attempt.tree, key))):
                yield f"fits if {key} is only preferred"
        for wording, relax in _RELAXATIONS.items():
            shapes = [relax(shape) for shape in attempt.shapes]
            if shapes != attempt.shapes and self._fits(replace(attempt, shapes=shapes)):
                yield f"fits {wording}"

    def _smaller(self) -> Iterator[str]:
        tree = self._attempt.tree

        def too_many(pods: int) -> bool:
            return not self._fits(replace(self._attempt, tree=replace(tree, minimum=pods)))

        if most := bisect_left(range(1, tree.minimum), True, key=too_many):
            yield f"fits with a minimum of {counted(most, 'pod')}"

    def _more_nodes(self, refusal: Refusal) -> Iterator[str]:
        ahead = sum(len(leaf.members) for each in self._ahead or () for leaf in each.tree.leaves())
        most = min(ahead + self._attempt.tree.minimum + sum(excess(self._attempt).values()), _MOST_NEW_NODES)
        cache = self._engine.context.cache
        for node in self._templates(refusal) if isinstance(cache, StaticCache) else ():
            assert isinstance(cache, StaticCache)
            clones = Clones(cache, node.name)

            def enough(count: int, clones: Clones = clones) -> bool:
                clones.resize(count)
                return self._fits_in_turn()

            count = bisect_left(range(most), True, key=enough) if enough(most) else None
            clones.resize(0)
            if count:
                yield f"needs {counted(count, 'more node')} like {node.name}"
                return

    def _templates(self, refusal: Refusal) -> list[NodeInfo]:
        """One node of each of the few kinds that are likeliest to help."""
        context, shape = (
            self._engine.context,
            max(self._attempt.shapes, key=lambda each: sum(each.requests.values())),
        )
        nearest = {each.nearest for each in refusal.shortfalls}
        best = refusal.best_domain and refusal.best_domain[0]
        kinds: dict[object, NodeInfo] = {}
        ranked = sorted(
            context.nodes.values(),
            key=lambda node: (
                node.labels.get(refusal.topology or "") != best,
                node.vertex not in nearest,
                node.name,
            ),
        )
        for node in ranked:
            large = all(node.allocatable.get(name, 0) >= amount for name, amount in shape.requests.items())
            if large and shape.node_selector.items() <= node.labels.items():
                kinds.setdefault((id(node.allocatable), node.taints), node)
        return list(kinds.values())[:_TEMPLATES]


def _required_keys(part: Part) -> Iterator[str]:
    if part.required:
        yield part.required
    for each in part.parts:
        yield from _required_keys(each)


def _preferring(part: Part, key: str) -> Part:
    part = replace(part, parts=[_preferring(each, key) for each in part.parts])
    return replace(part, required=None, preferred=part.preferred or key) if part.required == key else part
