"""The resource graph, as columns."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from jobspec.source import DocumentError

NO_PARENT = -1
NODE_TYPES = ("node", "storage_node")

MAX_VERTICES = 8_000_000
MAX_DEPTH = 64
MAX_TYPES = 4096
MAX_NAME = 1024
MAX_SIZE = 2**62


class GraphError(DocumentError):
    """A graph that cannot be used. The message names the file and the vertex, edge or field."""


@dataclass(frozen=True, repr=False)
class Graph:
    """A containment tree. Read it, never write to it: matchers share one.

    A vertex is an index into the columns. Vertices are in depth-first order with the root at 0, so a
    subtree is a range, and siblings are in the order of their edges.
    """

    type_names: tuple[str, ...]
    parents: "array[int]"  # int32
    types: "array[int]"  # int32, an index into type_names
    ids: "array[int]"  # int64
    uniq_ids: "array[int]"  # int64
    sizes: "array[int]"  # int64
    ranks: "array[int]"  # int64
    down: "array[int]"  # uint8
    names: Sequence[str]
    units: Sequence[str]
    properties: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    basenames: Mapping[int, str] = field(default_factory=dict)
    """Only those that differ from the type."""
    odd_paths: Mapping[int, str] = field(default_factory=dict)
    """Paths that are not the parent's path followed by the name."""
    shared_children: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    """For a vertex that is a second parent of some child: all its children, in the order of their edges."""
    other_paths: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    other_edges: tuple[tuple[int, int, str], ...] = ()
    """Source, target and subsystem. Subsystems beside containment are only kept to be written out again."""

    def __len__(self) -> int:
        return len(self.parents)

    def __repr__(self) -> str:
        return f"<Graph {self.path(0)}: {len(self):,} vertices>"

    def type_of(self, vertex: int) -> str:
        return self.type_names[self.types[vertex]]

    def of_type(self, *type_names: str) -> list[int]:
        wanted = {code for code, name in enumerate(self.type_names) if name in type_names}
        return [vertex for vertex, code in enumerate(self.types) if code in wanted]

    def subtree(self, vertex: int) -> range:
        return range(vertex, self.ends[vertex])

    def children(self, vertex: int) -> Iterator[int]:
        """The vertices whose `parents` entry is this one."""
        child, ends = vertex + 1, self.ends
        while child < ends[vertex]:
            yield child
            child = ends[child]

    def edges(self) -> Iterator[tuple[int, int]]:
        """Every containment edge, second parents' too, keeping the order of siblings."""
        for child, parent in enumerate(self.parents):
            if parent != NO_PARENT and parent not in self.shared_children:
                yield parent, child
        for parent, children in self.shared_children.items():
            for child in children:
                yield parent, child

    def path(self, vertex: int) -> str:
        steps = []
        while vertex != NO_PARENT and vertex not in self.odd_paths:
            steps.append(self.names[vertex])
            vertex = self.parents[vertex]
        return "/".join([self.odd_paths.get(vertex, ""), *reversed(steps)])

    def paths(self) -> list[str]:
        """Every vertex's path; much cheaper than asking for each."""
        paths: list[str] = []
        for vertex, (parent, name) in enumerate(zip(self.parents, self.names, strict=True)):
            paths.append(self.odd_paths.get(vertex) or f"{paths[parent] if vertex else ''}/{name}")
        return paths

    def find(self, path: str) -> int | None:
        """The vertex with this containment path."""
        if path in self._by_odd_path:
            return self._by_odd_path[path]
        above, _, name = path.rpartition("/")
        if not above:
            return 0 if path == self.path(0) else None
        if path.count("/") > 2 * MAX_DEPTH or (parent := self.find(above)) is None:
            return None
        return next(
            (v for v in self.children(parent) if self.names[v] == name and v not in self.odd_paths), None
        )

    @cached_property
    def ends(self) -> "array[int]":
        """One past the last vertex of each subtree (int32)."""
        ends, parents = array("i", range(1, len(self) + 1)), self.parents
        for vertex in range(len(self) - 1, 0, -1):
            if ends[vertex] > ends[parent := parents[vertex]]:
                ends[parent] = ends[vertex]
        return ends

    @cached_property
    def _by_odd_path(self) -> dict[str, int]:
        return {path: vertex for vertex, path in self.odd_paths.items()}
