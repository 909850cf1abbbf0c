"""From JGF's vertices and edges, in any order and dialect, to a `Graph`.

1. Fill a table with the vertices, and with each one's children in the order of their edges.
2. If there are more edges than a tree has, drop the reverse twins that some dialects write, and give a
   vertex with several parents to the one that its path names.
3. Walk depth first from the root, passing over edges that lead to an ancestor. That is the graph's order.

Problems go to a callback. Loading raises at the first; `validate` gathers them from this same code.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from graphs.model import MAX_DEPTH, MAX_TYPES, NO_PARENT, Graph
from graphs.records import Edge, Vertex
from graphs.table import Table
from jobspec.schemas import brief

T = TypeVar("T")
Report = Callable[[str], None]
_UNSEEN = -2


class Assembly:
    """One attempt to make a graph. Until `graph`, a vertex is its position in the file."""

    def __init__(self, vertex_count: int, report: Report, at: str = "graph") -> None:
        self._table = Table(vertex_count)
        self._report = report
        self._at = at
        self._order: list[int] = []
        self._parents = [_UNSEEN] * vertex_count
        self._second_parents: set[int] = set()
        self._back_edges: set[tuple[int, int]] = set()

    def add_vertices(self, records: Iterable[Vertex]) -> None:
        for number, faults in enumerate(map(self._table.add, records)):
            for field, complaint in faults:
                self._report(f"{self._at}.nodes[{number}].{field}: {complaint}")
        if len(self._table.type_codes) > MAX_TYPES:
            self._report(f"{self._at}.nodes: over the limit of {MAX_TYPES:,} types")

    def add_edges(self, records: Iterable[Edge | None]) -> None:
        """None stands for an edge that could not be read."""
        link = self._table.link
        for number, edge in enumerate(records):
            if edge is None or link(edge):
                continue
            for end, key in (("source", edge.source), ("target", edge.target)):
                if self._table.find(key) < 0:
                    self._report(
                        f"{self._at}.edges[{number}].{end}: dangling: no vertex has the id {brief(key)}"
                    )

    def arrange(self) -> None:
        if not self._table.roots:
            self._report(f"{self._at}.nodes: no root: no vertex has a path of one step, such as '/cluster0'")
            return
        root, *others = self._table.roots
        for vertex in others:
            self._report(f"{self._describe(vertex)}: a second root, beside {self._describe(root)}")
        tangled = sum(map(len, self._table.children.values())) >= len(self._parents)
        if self._walk(root, self._untangle() if tangled else {}) and len(self._order) < len(self._parents):
            self._report_unreached()

    def report_cycles(self) -> None:
        """Loading drops an edge to an ancestor. Unless it is a reverse twin, it is still a mistake."""
        for source, target in sorted(self._back_edges):
            self._report(
                f"{self._describe(source)}: cycle: an edge leads back up to {self._describe(target)}"
            )

    def graph(self) -> Graph:
        """The result, given that no problem was reported."""
        table, order = self._table, self._order
        in_order = order == sorted(order)
        place = order if in_order else sorted(range(len(order)), key=order.__getitem__)

        def column(values: Sequence[T]) -> Sequence[T]:
            return values if in_order else [values[vertex] for vertex in order]

        def sparse(values: Mapping[int, T]) -> dict[int, T]:
            return {place[vertex]: value for vertex, value in values.items()}

        parents = self._parents if in_order else [NO_PARENT, *(place[self._parents[v]] for v in order[1:])]
        return Graph(
            type_names=tuple(table.type_codes),
            parents=array("i", parents),
            types=array("i", column(table.types)),
            ids=array("q", column(table.ids)),
            uniq_ids=array("q", column(table.uniq_ids)),
            sizes=array("q", column(table.sizes)),
            ranks=array("q", column(table.ranks)),
            down=array("B", column(table.down)),
            names=tuple(column(table.names)),
            units=tuple(column(table.units)),
            properties=sparse(table.properties),
            basenames=sparse(table.basenames),
            odd_paths=sparse(table.odd_paths(self._parents)),
            shared_children={
                place[parent]: tuple(
                    place[v] for v in table.children[parent] if (parent, v) not in self._back_edges
                )
                for parent in self._second_parents
            },
            other_paths=sparse(table.other_paths),
            other_edges=tuple(
                (place[source], place[target], name) for source, target, name in table.other_edges
            ),
        )

    def _untangle(self) -> dict[int, int]:
        """Drop repeated edges and reverse twins. Return the owner of each vertex that has several parents."""
        paths, children = self._table.paths, self._table.children
        below = {source: dict.fromkeys(targets) for source, targets in children.items()}
        children.clear()
        for source, targets in below.items():
            depth = paths[source].count("/")
            if kept := [t for t in targets if paths[t].count("/") >= depth or source not in below.get(t, ())]:
                children[source] = kept
        parent_counts = Counter(target for targets in children.values() for target in targets)
        return {
            target: source
            for source, targets in children.items()
            for target in targets
            if parent_counts[target] > 1 and paths[target].rpartition("/")[0] == paths[source]
        }

    def _walk(self, root: int, owners: dict[int, int]) -> bool:
        """Fill in the order and the parents. Return False if the graph is too deep to finish."""
        order, parents, children = self._order, self._parents, self._table.children
        order.append(root)
        parents[root] = NO_PARENT
        trail, pending = [root], [iter(children.get(root, ()))]
        while trail:
            parent = trail[-1]
            for child in pending[-1]:
                if parents[child] != _UNSEEN or (child in owners and owners[child] != parent):
                    self._meet_again(trail, child)
                    continue
                if len(trail) == MAX_DEPTH:
                    self._report(f"{self._describe(child)}: over the nesting limit of {MAX_DEPTH} levels")
                    return False
                order.append(child)
                parents[child] = parent
                if child in children:
                    trail.append(child)
                    pending.append(iter(children[child]))
                    break
            else:
                trail.pop()
                pending.pop()
        return True

    def _meet_again(self, trail: list[int], child: int) -> None:
        if child in trail:
            self._back_edges.add((trail[-1], child))
        else:
            self._second_parents.add(trail[-1])

    def _report_unreached(self) -> None:
        """Name the top of each part that hangs loose. A part without a top hangs from a cycle."""
        loose = [vertex for vertex, parent in enumerate(self._parents) if parent == _UNSEEN]
        above = {child: vertex for vertex in loose for child in self._table.children.get(vertex, ())}
        roots = set(self._table.roots)
        climbed_from: dict[int, int] = {}
        for start in loose:
            if start not in above and start not in roots:
                self._report(f"{self._describe(start)}: no containment edge leads to it")
            vertex = start
            while vertex not in climbed_from and vertex in above:
                climbed_from[vertex], vertex = start, above[vertex]
            if climbed_from.get(vertex) == start:
                self._report(f"{self._describe(vertex)}: in a cycle that the root does not reach")

    def _describe(self, vertex: int) -> str:
        return f"{self._at}.nodes[{vertex}] ({brief(self._table.paths[vertex])})"
