"""Makes a graph in code."""

from collections.abc import Mapping

from graphs.assemble import Assembly, Report
from graphs.model import MAX_SIZE, Graph, GraphError
from graphs.records import CONTAINMENT, Edge, Metadata, Vertex


class GraphBuilder:
    """Add the root, then each vertex under one already added.

    `add` returns a handle for later calls, which is also the vertex's `uniq_id`. It is the vertex's index
    in the graph only if vertices were added depth first.
    """

    def __init__(self) -> None:
        self._vertices: list[Vertex] = []
        self._edges: list[Edge] = []

    def add(
        self,
        parent: int | None,
        type: str,
        id: int = 0,
        *,
        name: str | None = None,
        size: int = 1,
        unit: str = "",
        rank: int = -1,
        up: bool = True,
        properties: Mapping[str, str] | None = None,
    ) -> int:
        """The name defaults to the type followed by the id, and must be unique among siblings."""
        handle, above = len(self._vertices), ""
        key, name = str(handle), name or f"{type}{id}"
        if parent is not None:
            above = self._vertices[parent].metadata.paths[CONTAINMENT]
            self._edges.append(Edge(self._vertices[parent].id, key))
        if not 0 <= size <= MAX_SIZE or max(abs(id), abs(rank)) > MAX_SIZE:
            raise GraphError(f"{above}/{name}: its size, id or rank is out of range")
        metadata = Metadata(
            type=type,
            name=name,
            id=id,
            rank=rank,
            size=size,
            unit=unit,
            status=0 if up else 1,
            paths={CONTAINMENT: f"{above}/{name}"},
        )
        if properties:
            metadata.properties = dict(properties)
        self._vertices.append(Vertex(key, metadata))
        return handle

    def build(self) -> Graph:
        return self.assemble(_refuse).graph()

    def assemble(self, report: Report) -> Assembly:
        assembly = Assembly(len(self._vertices), report)
        assembly.add_vertices(self._vertices)
        assembly.add_edges(self._edges)
        assembly.arrange()
        return assembly


def _refuse(problem: str) -> None:
    raise GraphError(problem)
