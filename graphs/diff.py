"""How two graphs differ. Vertices are paired by path, so dialect, order and numbering play no part."""

from collections import defaultdict
from collections.abc import Container, Iterator

from msgspec import Struct

from graphs.model import Graph
from graphs.records import CONTAINMENT

Value = str | int | list[str] | None


class Subtree(Struct, frozen=True):
    """A vertex that only one graph has, and how many it stands for: itself and those below it."""

    path: str
    type: str
    vertices: int


class Change(Struct, frozen=True):
    path: str
    field: str
    before: Value
    after: Value


class Difference(Struct, frozen=True):
    removed: list[Subtree]
    added: list[Subtree]
    changed: list[Change]

    def __bool__(self) -> bool:
        return bool(self.removed or self.added or self.changed)


def diff(before: Graph, after: Graph) -> Difference:
    old, new = _Side(before), _Side(after)
    changed = [change for path in old.vertices if path in new.vertices for change in _changes(path, old, new)]
    return Difference(old.outside(new.vertices), new.outside(old.vertices), changed)


class _Side:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._paths = graph.paths()
        self.vertices = {path: vertex for vertex, path in enumerate(self._paths)}
        self._sources: dict[int, list[tuple[str, int]]] = defaultdict(list)  # beside each vertex's own parent
        for source, target, subsystem in graph.other_edges:
            self._sources[target].append((subsystem, source))
        for parent, children in graph.shared_children.items():
            for child in children:
                if graph.parents[child] != parent:
                    self._sources[child].append((CONTAINMENT, parent))

    def fields(self, path: str) -> dict[str, Value]:
        graph, vertex = self._graph, self.vertices[path]
        fields: dict[str, Value] = {
            "type": graph.type_of(vertex),
            "name": graph.names[vertex],
            "id": graph.ids[vertex],
            "rank": graph.ranks[vertex],
            "size": graph.sizes[vertex],
            "unit": graph.units[vertex],
            "status": "down" if graph.down[vertex] else "up",
            "parent": self._paths[graph.parents[vertex]] if vertex else None,
        }
        if vertex in self._sources:
            fields["other edges"] = sorted(
                f"{name} from {self._paths[v]}" for name, v in self._sources[vertex]
            )
        for group, values in (("properties", graph.properties), ("paths", graph.other_paths)):
            if vertex in values:
                fields |= {f"{group}.{key}": value for key, value in values[vertex].items()}
        return fields

    def outside(self, others: Container[str]) -> list[Subtree]:
        tops: dict[int, int] = {}
        sizes: dict[int, int] = defaultdict(int)
        for vertex, path in enumerate(self._paths):
            if path not in others:
                tops[vertex] = tops.get(self._graph.parents[vertex], vertex)
                sizes[tops[vertex]] += 1
        return [Subtree(self._paths[top], self._graph.type_of(top), size) for top, size in sizes.items()]


def _changes(path: str, old: _Side, new: _Side) -> Iterator[Change]:
    before, after = old.fields(path), new.fields(path)
    if before != after:
        for field in before | after:
            if before.get(field) != after.get(field):
                yield Change(path, field, before.get(field), after.get(field))
