"""How much of each node is taken, and by which jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated

from msgspec import Meta, Struct

from graphs.model import NO_PARENT, NODE_TYPES, Graph


class NodeUse(Struct, frozen=True, forbid_unknown_fields=True):
    fraction: Annotated[float, Meta(ge=0)] = 1.0
    """How much of the node is taken; 1 is all."""
    jobs: tuple[str | int, ...] = ()


def usage_of(graph: Graph, held: Mapping[str, Iterable[str]]) -> dict[str, NodeUse]:
    """By node path, from the paths that each job holds. A node is as full as its fullest type of vertex."""
    vertices = {path: vertex for vertex, path in enumerate(graph.paths())}
    taken: dict[int, set[int]] = defaultdict(set)
    jobs: dict[int, list[str]] = defaultdict(list)
    for job, paths in held.items():
        for vertex in map(vertices.__getitem__, paths):
            if (node := _node_over(graph, vertex)) != NO_PARENT:
                shares = {node: vertex}
            else:  # a rack that is held blocks every node in it
                shares = {v: v for v in graph.subtree(vertex) if graph.type_of(v) in NODE_TYPES}
            for node, top in shares.items():
                taken[node].update(graph.subtree(top))
                jobs[node].append(job)
    usage = {}
    for node, used in taken.items():
        have, lost = _amounts(graph, graph.subtree(node)), _amounts(graph, used)
        fraction = max((lost[kind] / amount for kind, amount in have.items() if amount), default=1)
        usage[graph.path(node)] = NodeUse(fraction, tuple(dict.fromkeys(jobs[node])))
    return usage


def _node_over(graph: Graph, vertex: int) -> int:
    while vertex != NO_PARENT and graph.type_of(vertex) not in NODE_TYPES:
        vertex = graph.parents[vertex]
    return vertex


def _amounts(graph: Graph, vertices: Iterable[int]) -> Counter[int]:
    amounts: Counter[int] = Counter()
    for vertex in vertices:
        amounts[graph.types[vertex]] += graph.sizes[vertex]
    return amounts
