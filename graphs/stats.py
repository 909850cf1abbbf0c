"""What a graph holds."""

from collections import Counter

from msgspec import Struct

from graphs.model import Graph


class TypeStats(Struct):
    type: str
    unit: str
    vertices: int = 0
    amount: int = 0
    amount_down: int = 0
    """In vertices that are down, or under one that is."""


class Stats(Struct, frozen=True):
    root: str
    vertices: int
    edges: int
    depth: int
    types: list[TypeStats]
    """From the top down. A type that comes in two units has two entries."""
    properties: dict[str, int]
    """How many vertices have each key."""


def measure(graph: Graph) -> Stats:
    types: dict[tuple[str, str], TypeStats] = {}
    depths: list[int] = []
    down = unavailable(graph)
    for vertex, parent in enumerate(graph.parents):
        depths.append(depths[parent] + 1 if vertex else 1)
        key = graph.type_of(vertex), graph.units[vertex]
        row = types.get(key) or types.setdefault(key, TypeStats(*key))
        row.vertices += 1
        row.amount += graph.sizes[vertex]
        row.amount_down += graph.sizes[vertex] * down[vertex]
    keys = Counter(key for properties in graph.properties.values() for key in properties)
    edges = sum(1 for _ in graph.edges())
    return Stats(
        graph.path(0), len(graph), edges, max(depths), list(types.values()), dict(sorted(keys.items()))
    )


def unavailable(graph: Graph) -> bytearray:
    """For each vertex, whether it or an ancestor is down."""
    down = bytearray(graph.down)
    for vertex in range(1, len(graph)):
        down[vertex] |= down[graph.parents[vertex]]
    return down
