"""Chooses the vertices of a live cluster for a jobspec, by the rules that hold on a graph file."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from jobspec import Jobspec
from jobspec.tree import SLOT, Request
from sidecar.api.wire import MAX_IMAGINED
from sidecar.public.hierarchy import Vertex, is_up
from sidecar.public.requests import amount_of, fewest_nodes, largest, only_amounts, steps_of
from sidecar.public.vacancy import ANYTHING, Vacancy
from sidecar.state.records import NodeInfo


class Pick(NamedTuple):
    node: NodeInfo | None
    """None above the nodes."""
    vertex: Vertex
    amount: int
    """Of a leaf, as pods count it."""
    exclusive: bool
    listed: bool = True
    """False for what only comes with an exclusive vertex."""


_Candidates = Iterator[tuple[Vertex, NodeInfo | None]]
_Cursors = dict[tuple[int, Vertex, NodeInfo | None], _Candidates]
"""Where each request of a slot left off, so that the next slot does not pass what is spent again."""


class Selection:
    """One search. Without a vacancy, nothing is taken and nothing is down."""

    def __init__(self, root: Vertex, spec: Jobspec, vacancy: Vacancy | None) -> None:
        self.picks: list[Pick] = []
        self.shortage = self._hollow = ""
        self._top, self._spec, self._vacancy = Vertex("", 0, "the cluster", [root]), spec, vacancy
        self._used: Counter[Hashable] = Counter()
        self._steps = steps_of(spec.resources)
        self._greedy, self._barred = vacancy is not None, set[str]()
        self._flat = False
        """Leaves count as their node's own children, whichever socket they are in."""

    def find(self) -> bool:
        if (wanted := fewest_nodes(self._spec.resources)) > (there := len(list(self._top.nodes()))):
            self.shortage = f"the cluster has {there} node in all, of {wanted} wanted"
            return False
        found = self._search()
        if not found and only_amounts(self._spec) and self._has_sockets():
            self._flat, self.shortage = True, ""
            found = self._search()
        if self._hollow:
            self.shortage += f"; {self._hollow} has no usable node to hold"
        if self._barred:
            self.shortage += f"; constraints, cordons or taints rule out {len(self._barred)} of the nodes"
        return found

    def _search(self) -> bool:
        self._greedy = self._vacancy is not None
        found = self._all(self._spec.resources, self._top, None, False)
        if not found and self._greedy and len(self._spec.resources) > 1:  # a range may have starved the rest
            self._greedy = False
            found = self._all(self._spec.resources, self._top, None, False)
        return found

    def _has_sockets(self) -> bool:
        return any(not each.is_leaf for node in self._top.nodes() for each in node.children[:1])

    def _children(self, vertex: Vertex) -> list[Vertex]:
        if self._flat and vertex.node:
            return [leaf for each in vertex.children for leaf in ([each] if each.is_leaf else each.children)]
        return vertex.children

    def _all(
        self,
        requests: Sequence[Request],
        under: Vertex,
        node: NodeInfo | None,
        exclusive: bool,
        cursors: _Cursors | None = None,
    ) -> bool:
        mark = len(self.picks)
        for request in requests:
            if not self._some(request, under, node, exclusive, {} if cursors is None else cursors):
                self._undo(mark)
                return False
        return True

    def _some(
        self, request: Request, under: Vertex, node: NodeInfo | None, exclusive: bool, cursors: _Cursors
    ) -> bool:
        count, marks = request.count, [len(self.picks)]
        most = min(count.max or MAX_IMAGINED, MAX_IMAGINED) if self._greedy and not exclusive else count.min
        if request.type == SLOT:
            kinds = {each.type for each in request.children}
            for home, at in self._homes(under, node, kinds, True):
                while len(marks) <= most and self._all(request.children, home, at, True, cursors):
                    marks.append(len(self.picks))
                if len(marks) > most:
                    break
        else:
            wanted = left = amount_of(request)
            if (place := (id(request), under, node)) not in cursors:
                cursors[place] = self._until_spent(
                    self._candidates(under, node, request.type, under is self._top)
                )
            while left and len(marks) <= max(most, count.min) and (candidate := next(cursors[place], None)):
                vertex, at = candidate
                if vertex.is_leaf:
                    left -= 0 if request.children else self._take(at, vertex, left, request)
                elif self._one(request, vertex, at, exclusive or bool(request.exclusive)):
                    marks.append(len(self.picks))
            if not left:
                return True
            if left < wanted:
                self._undo(marks[0])
                return self._short(request, under, node, (wanted - left) * count.min // wanted)
        found = len(marks) - 1
        self._undo(marks[largest(count, found)])
        return found >= count.min or self._short(request, under, node, found)

    def _until_spent(self, candidates: _Candidates) -> _Candidates:
        """A pool comes again for as long as something was taken since it last came."""
        for vertex, node in candidates:
            mark = len(self.picks)
            yield vertex, node
            while vertex.size * vertex.scale > 1 and mark < (mark := len(self.picks)):
                yield vertex, node

    def _short(self, request: Request, under: Vertex, node: NodeInfo | None, found: int) -> bool:
        where = f"{node.name}{under.inner}" if node else under.name
        state = "free" if self._vacancy else "in all"
        clause = f"{where} has {found} {request.type} {state} that would do, of {request.count.min} wanted"
        cause = self.shortage.rpartition("; for example, ")[2]
        self.shortage = f"{clause}; for example, {cause}" if cause and request.children else clause
        return False

    def _one(self, request: Request, vertex: Vertex, node: NodeInfo | None, exclusive: bool) -> bool:
        mark = len(self.picks)
        if self._used[node, vertex, True] or (exclusive and not self._is_unused(vertex, node)):
            return False
        if not self._all(request.children, vertex, node, exclusive):
            return False
        if exclusive and not self._take_rest(vertex, node):
            self._undo(mark)
            return False
        self._add(Pick(node, vertex, 0, exclusive))
        return True

    def _is_unused(self, vertex: Vertex, node: NodeInfo | None) -> bool:
        if node is None:
            nodes = [(each, each.node) for each in vertex.nodes() if each.node]
            if self._vacancy and any((at.name, ANYTHING) in self._vacancy.named for _, at in nodes):
                return False
            usable = [(each, at) for each, at in nodes if not self._is_barred(at, each.id)]
            if not usable:
                self._hollow = vertex.name
            return bool(usable) and all(self._is_unused(*each) for each in usable)
        if vertex.node is None:
            return not self._used[node, vertex.zone]
        vacancy = self._vacancy
        return not self._used[node] and (
            vacancy is None
            or (
                vacancy.is_idle(node)
                and all(vacancy.has_device(node, each.device) for each in vertex.children if each.device)
            )
        )

    def _take_rest(self, vertex: Vertex, node: NodeInfo | None) -> bool:
        if node is None:
            for each, at in self._candidates(vertex, None, "node", True):
                self._add(Pick(at, each, 0, True, False))
        elif vertex.node is None:
            for leaf in vertex.children:
                rest = leaf.size * leaf.scale - self._used[node, leaf]
                if rest and self._free(node, leaf) < rest:
                    return False
                self._add(Pick(node, leaf, rest, True, False))
        return True

    def _take(self, node: NodeInfo | None, leaf: Vertex, wanted: int, request: Request) -> int:
        """Returns how much of `wanted` it took. Cores are wanted whole, and memory in bytes."""
        assert node is not None
        per_unit = 1 if request.type == "memory" else leaf.scale
        taken = max(min(wanted, self._free(node, leaf) // per_unit), 0)
        if taken:
            self._add(Pick(node, leaf, taken * per_unit, True))
        return taken

    def _free(self, node: NodeInfo, leaf: Vertex) -> int:
        used, vacancy = self._used, self._vacancy
        free = leaf.size * leaf.scale - used[node, leaf]
        if vacancy is None or not free:
            return free
        free -= vacancy.named.get((node.name, leaf.inner), 0)
        if free <= 0:
            return 0
        if leaf.device:
            return free if vacancy.has_device(node, leaf.device) else 0
        step = self._steps.get(leaf.type, leaf.scale)
        free = min(free, vacancy.amount(node, leaf.resource, step) - used[node, "", leaf.resource])
        if leaf.zone:
            in_zone = vacancy.in_zone(node, leaf.zone, leaf.resource)
            free = int(min(free, in_zone - used[node, leaf.zone, leaf.resource]))
        return free

    def _candidates(self, under: Vertex, node: NodeInfo | None, kind: str, deep: bool) -> _Candidates:
        for child in self._children(under):
            if child.type == kind or child.alias == kind:
                if self._admits(child, node):
                    yield child, child.node or node
            elif deep and self._is_open(child, node):
                yield from self._candidates(child, child.node or node, kind, deep)

    def _homes(
        self, vertex: Vertex, node: NodeInfo | None, kinds: set[str], asked: bool, anywhere: bool = False
    ) -> _Candidates:
        """A slot is made of the children of one vertex: any at the top, else the `asked` one or a child of that."""
        has = {name for child in self._children(vertex) for name in (child.type, child.alias)}
        if kinds <= has or kinds == {SLOT} or (vertex.node and kinds - {SLOT} <= has):
            yield vertex, node
        elif asked or anywhere:
            for child in self._children(vertex):
                if self._is_open(child, node):
                    yield from self._homes(
                        child, child.node or node, kinds, False, anywhere or vertex is self._top
                    )

    def _is_open(self, vertex: Vertex, node: NodeInfo | None) -> bool:
        return (
            bool(vertex.children)
            and self._admits(vertex, node)
            and not self._used[vertex.node or node, vertex, True]
        )

    def _admits(self, vertex: Vertex, above: NodeInfo | None) -> bool:
        node, vacancy = vertex.node, self._vacancy
        if node is None:
            place = (above.name if above else "", vertex.inner)
            return vacancy is None or vertex.is_leaf or place not in vacancy.named
        return not self._is_barred(node, vertex.id) and (vacancy is None or vacancy.amount(node, "pods") > 0)

    def _is_barred(self, node: NodeInfo, rank: int) -> bool:
        constraint = self._spec.constraint
        if (constraint and not constraint.admits(node.name, rank, node.labels)) or (
            self._vacancy and not is_up(node)
        ):
            self._barred.add(node.name)
        return node.name in self._barred

    def _add(self, pick: Pick) -> None:
        self.picks.append(pick)
        self._count(pick, 1)

    def _undo(self, mark: int) -> None:
        while len(self.picks) > mark:
            self._count(self.picks.pop(), -1)

    def _count(self, pick: Pick, sign: int) -> None:
        node, vertex, used = pick.node, pick.vertex, self._used
        used[node] += sign
        used[node, vertex.zone] += sign
        if vertex.is_leaf:
            used[node, vertex] += sign * pick.amount
            for zone in {"", vertex.zone}:
                used[node, zone, vertex.resource] += sign * pick.amount
        else:
            used[node, vertex, pick.exclusive] += sign
