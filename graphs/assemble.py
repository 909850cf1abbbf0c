"""From JGF's vertices and edges, in any order and dialect, to a `Graph`.

1. Link: resolve the edges' ends, and gather each vertex's children in the order of their edges.
2. Walk depth first from the root. An edge to an ancestor is the reverse twin that some dialects write, and is
   dropped. A vertex that is reached twice stays under the parent that its path names.
3. Fill the columns in that order, with Fluxion's defaults, keeping only paths that cannot be derived.

Problems are gathered, not raised, so that `validate` can list them all from the code that loads.
"""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

from graphs.model import MAX_DEPTH, MAX_TYPES, MAX_VERTICES, NO_PARENT, Graph
from graphs.records import CONTAINMENT, Edge, Metadata, Vertex
from jobspec.schemas import brief

_UNSEEN = -2
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_LAST_DIGITS = re.compile(r"[0-9]{1,18}\Z")


class Assembly:
    """One attempt to make a graph. Until `graph`, a vertex is its position in the file."""

    def __init__(self, vertices: Sequence[Vertex], edges: Sequence[Edge], at: str = "graph") -> None:
        self.problems: list[str] = []
        """What stops the graph from loading."""
        self.back_edges: set[tuple[int, int]] = set()
        """Edges to an ancestor that are no reverse twin. Loading drops them; `validate` reports the cycle."""
        self._at = at
        self._vertices = vertices
        self._paths = [vertex.metadata.paths.get(CONTAINMENT, "") for vertex in vertices]
        self._children: dict[int, list[int]] = defaultdict(list)
        self._other_edges: list[tuple[int, int, str]] = []
        self._order: list[int] = []
        self._parents = [_UNSEEN] * len(vertices)
        self._second_parents: set[int] = set()
        if len(vertices) > MAX_VERTICES:
            self.problems.append(f"{at}.nodes: over the limit of {MAX_VERTICES:,} vertices")
            return
        self._link(edges)
        self._check_paths()
        self._check_uniq_ids()
        self._type_names = tuple(dict.fromkeys([vertex.metadata.type for vertex in vertices]))
        if len(self._type_names) > MAX_TYPES:
            self.problems.append(f"{at}.nodes: over the limit of {MAX_TYPES:,} types")
        if (root := self._root()) is not None:
            self._walk(root)

    def describe(self, vertex: int) -> str:
        return f"{self._at}.nodes[{vertex}] ({brief(self._paths[vertex])})"

    def _link(self, edges: Sequence[Edge]) -> None:
        keys = [vertex.id for vertex in self._vertices]
        index = dict(zip(reversed(keys), range(len(keys) - 1, -1, -1), strict=True))
        if len(index) < len(keys):
            self._report_repeats(keys, "id")
        children = self._children
        for number, edge in enumerate(edges):
            try:
                source, target = index[edge.source], index[edge.target]
            except KeyError:
                self.problems += [
                    f"{self._at}.edges[{number}].{end}: dangling edge: no vertex has the id {brief(key)}"
                    for end, key in (("source", edge.source), ("target", edge.target))
                    if key not in index
                ]
                continue
            if edge.metadata is None:
                children[source].append(target)
            elif (subsystem := edge.subsystem()) != CONTAINMENT:
                self._other_edges.append((source, target, subsystem))
            elif not edge.is_reverse_twin():
                children[source].append(target)

    def _check_paths(self) -> None:
        if len(set(self._paths)) < len(self._paths):
            self._report_repeats([path or None for path in self._paths], "metadata.paths.containment")
        self.problems += [
            f"{self._at}.nodes[{vertex}].metadata.paths.containment: "
            + (f"must start with '/', not {brief(path)}" if path else "is missing")
            for vertex, path in enumerate(self._paths)
            if path[:1] != "/"
        ]

    def _check_uniq_ids(self) -> None:
        given = [(v.id if v.metadata.uniq_id is None else v.metadata.uniq_id) for v in self._vertices]
        try:
            self._uniq_ids = array("q", map(int, given))
        except (ValueError, OverflowError):
            self.problems += [
                f"{self._at}.nodes[{vertex}].id: {brief(key)} must be a whole number, as there is no uniq_id"
                for vertex, key in enumerate(given)
                if isinstance(key, str) and not _INTEGER.fullmatch(key)
            ]

    def _report_repeats(self, values: Sequence[str | None], field: str) -> None:
        first: dict[str, int] = {}
        for vertex, value in enumerate(values):
            if value is not None and first.setdefault(value, vertex) != vertex:
                self.problems.append(
                    f"{self._at}.nodes[{vertex}].{field}: duplicate: nodes[{first[value]}] has {brief(value)} too"
                )

    def _root(self) -> int | None:
        roots = [vertex for vertex, path in enumerate(self._paths) if path.rfind("/") == 0]
        if not roots:
            self.problems.append(
                f"{self._at}.nodes: no root: no vertex has a path of one step, like '/cluster0'"
            )
        self.problems += [
            f"{self.describe(v)}: a second root, beside {self.describe(roots[0])}" for v in roots[1:]
        ]
        return roots[0] if roots else None

    def _walk(self, root: int) -> None:
        order, parents, children = self._order, self._parents, self._children
        owners = self._untangle() if sum(map(len, children.values())) >= len(parents) else {}
        order.append(root)
        parents[root] = NO_PARENT
        trail, pending = [root], [iter(children.get(root, ()))]
        while trail:
            parent = trail[-1]
            for child in pending[-1]:
                if parents[child] != _UNSEEN or (child in owners and owners[child] != parent):
                    self._met_again(trail, child)
                    continue
                order.append(child)
                parents[child] = parent
                if child in children:
                    if len(trail) + 1 >= MAX_DEPTH:
                        self.problems.append(
                            f"{self.describe(child)}: over the nesting limit of {MAX_DEPTH} levels"
                        )
                        return
                    trail.append(child)
                    pending.append(iter(children[child]))
                    break
            else:
                trail.pop()
                pending.pop()
        self._report_unreached()

    def _untangle(self) -> dict[int, int]:
        """Drop repeated edges and reverse twins. Return the owner of each vertex that has several parents."""
        paths, children = self._paths, self._children
        links = {(source, target) for source, targets in children.items() for target in targets}
        for source, targets in list(children.items()):
            depth = paths[source].count("/")
            children[source] = [
                target
                for target in dict.fromkeys(targets)
                if not ((target, source) in links and paths[target].count("/") < depth)
            ]
            if not children[source]:
                del children[source]
        parent_counts = Counter(target for targets in children.values() for target in targets)
        return {
            target: source
            for source, targets in children.items()
            for target in targets
            if parent_counts[target] > 1 and paths[target].rpartition("/")[0] == paths[source]
        }

    def _met_again(self, trail: list[int], child: int) -> None:
        if child in trail:
            self.back_edges.add((trail[-1], child))
        else:
            self._second_parents.add(trail[-1])

    def _report_unreached(self) -> None:
        """Name the top of each part that hangs loose; a part without a top is held up by a cycle."""
        if len(self._order) == len(self._parents):
            return
        loose = [vertex for vertex, parent in enumerate(self._parents) if parent == _UNSEEN]
        above = {child: vertex for vertex in loose for child in self._children.get(vertex, ())}
        climbed_from: dict[int, int] = {}
        for start in loose:
            vertex = start
            while vertex not in climbed_from and vertex in above:
                climbed_from[vertex], vertex = start, above[vertex]
            if climbed_from.get(vertex) == start:
                self.problems.append(f"{self.describe(vertex)}: in a cycle that the root does not reach")
        self.problems += [
            f"{self.describe(vertex)}: no containment edge leads to it"
            for vertex in loose
            if vertex not in above and self._paths[vertex].rfind("/") > 0
        ]

    def graph(self) -> Graph:
        """The graph, given that there are no `problems`."""
        order = self._order
        place = dict(zip(order, range(len(order)), strict=True))
        place[NO_PARENT] = NO_PARENT
        rows = [self._vertices[vertex].metadata for vertex in order]
        parents = array("i", [place[self._parents[vertex]] for vertex in order])
        uniq_ids = array("q", [self._uniq_ids[vertex] for vertex in order])
        ids = [_default_id(m, uniq) if m.id is None else m.id for m, uniq in zip(rows, uniq_ids, strict=True)]
        codes = {name: code for code, name in enumerate(self._type_names)}
        names = _shared([m.name or _default_name(m, number) for m, number in zip(rows, ids, strict=True)])
        return Graph(
            type_names=self._type_names,
            parents=parents,
            types=array("i", [codes[m.type] for m in rows]),
            ids=array("q", ids),
            uniq_ids=uniq_ids,
            sizes=array("q", [m.size for m in rows]),
            ranks=array("q", [m.rank for m in rows]),
            down=array("B", [m.status for m in rows]),
            names=names,
            units=_shared([m.unit for m in rows]),
            properties={v: m.properties for v, m in enumerate(rows) if m.properties},
            basenames={v: m.basename for v, m in enumerate(rows) if m.basename not in (None, m.type)},
            odd_paths=_odd_paths([self._paths[vertex] for vertex in order], parents, names),
            shared_children={
                place[parent]: tuple(
                    place[child] for child in self._children[parent] if (parent, child) not in self.back_edges
                )
                for parent in self._second_parents
            },
            other_paths={
                v: {name: path for name, path in m.paths.items() if name != CONTAINMENT}
                for v, m in enumerate(rows)
                if len(m.paths) > 1
            },
            other_edges=tuple((place[s], place[t], subsystem) for s, t, subsystem in self._other_edges),
        )


def _default_id(metadata: Metadata, uniq_id: int) -> int:
    digits = metadata.type == "node" and metadata.name and _LAST_DIGITS.search(metadata.name)
    return int(digits[0]) if digits else uniq_id


def _default_name(metadata: Metadata, number: int) -> str:
    basename = metadata.basename or metadata.type
    return basename if number == -1 else f"{basename}{number}"


def _shared(texts: list[str]) -> tuple[str, ...]:
    """Equal texts as one object: a cluster has a hundred thousand cores, but few names for them."""
    distinct = dict(zip(texts, texts, strict=True))
    return tuple(map(distinct.__getitem__, texts))


def _odd_paths(paths: list[str], parents: Sequence[int], names: Sequence[str]) -> dict[int, str]:
    paths.append("")  # what NO_PARENT indexes
    return {
        vertex: path
        for vertex, (path, parent, name) in enumerate(zip(paths, parents, names, strict=False))
        if path != f"{paths[parent]}/{name}" or "/" in name
    }
