"""Where a graph file puts the cluster's nodes. Each type of vertex above them is a topology key."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from graphs import Graph, GraphError, load_graph
from graphs.model import NO_PARENT, NODE_TYPES
from sidecar.api.annotations import GRAPH_KEY


class Container(Struct, frozen=True, gc=False):
    """A vertex above the nodes."""

    type: str
    name: str
    id: int
    parent: int | None
    """An index into `Topology.containers`."""
    properties: Mapping[str, str] = {}


class Topology(Struct, frozen=True):
    source: str = ""
    """The file's name, or nothing where there is no file."""
    containers: tuple[Container, ...] = ()
    """The root comes first, and each parent before its children."""
    homes: Mapping[str, int] = {}
    """Each node's innermost container, by the node's name."""

    def above(self, node: str) -> list[int]:
        """The node's containers, innermost first. A node that the file lacks has none."""
        return self._upwards(self.homes.get(node))

    def domains(self) -> dict[int, dict[str, str]]:
        """For each of the `homes`, the value of each key. Where a type nests in itself, the innermost has its
        plain key, and the next `TYPE-2`."""
        repeats = Counter((each.type, each.name) for each in self.containers)
        values = [
            each.name if repeats[each.type, each.name] == 1 else self._path(number)
            for number, each in enumerate(self.containers)
        ]
        found: dict[int, dict[str, str]] = {}
        for home in dict.fromkeys(self.homes.values()):
            found[home], nested = {}, Counter[str]()
            for number in self._upwards(home):
                kind = self.containers[number].type
                nested[kind] += 1
                suffix = f"-{nested[kind]}" if nested[kind] > 1 else ""
                found[home][f"{GRAPH_KEY}{kind}{suffix}"] = values[number]
        return found

    def keys(self) -> tuple[str, ...]:
        """Widest first, by how far above a node each ever is. The first is the root's."""
        heights: dict[str, int] = {}
        for domains in self.domains().values():
            for height, key in enumerate(domains):
                heights[key] = max(heights.get(key, 0), height)
        return tuple(sorted(heights, key=lambda key: -heights[key]))

    def _upwards(self, number: int | None) -> list[int]:
        chain = []
        while number is not None:
            chain.append(number)
            number = self.containers[number].parent
        return chain

    def _path(self, number: int) -> str:
        return "".join(f"/{self.containers[each].name}" for each in reversed(self._upwards(number)))


def load_topology(path: str) -> Topology:
    return topology_of(load_graph(path), path)


def topology_of(graph: Graph, source: str) -> Topology:
    """What is beneath the nodes is left out: the cluster says what they have."""
    nodes = [vertex for vertex in graph.of_type(*NODE_TYPES) if vertex]
    if not nodes:
        raise GraphError(f"{source}: there is no vertex of type node below the root")
    above: set[int] = set()
    for vertex in nodes:
        while (vertex := graph.parents[vertex]) != NO_PARENT and vertex not in above:
            above.add(vertex)
    numbers = {vertex: number for number, vertex in enumerate(sorted(above))}
    containers = tuple(
        Container(
            graph.type_of(vertex),
            graph.names[vertex],
            graph.ids[vertex],
            numbers.get(graph.parents[vertex]),
            dict(graph.properties.get(vertex, {})),
        )
        for vertex in numbers
    )
    by_name: dict[str, int] = {}
    for vertex in nodes:
        if (first := by_name.setdefault(graph.names[vertex], vertex)) != vertex:
            raise GraphError(
                f"{source}: two nodes have one name: {graph.path(first)} and {graph.path(vertex)}"
            )
    return Topology(
        source, containers, {name: numbers[graph.parents[each]] for name, each in by_name.items()}
    )
