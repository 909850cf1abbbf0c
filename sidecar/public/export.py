"""A live cluster as a graph that Fluxion can load: network domains, nodes, and what each can allocate."""

from collections.abc import Mapping

from graphs import Graph, GraphBuilder
from graphs.usage import NodeUse
from sidecar.engine import Engine
from sidecar.public.hierarchy import Vertex, hierarchy, is_up


def cluster_graph(engine: Engine) -> Graph:
    return graph_of(hierarchy(engine))


def graph_of(root: Vertex, only: Mapping[str, object] | None = None) -> Graph:
    """`only` has the paths to keep."""
    builder = GraphBuilder()

    def add(parent: int | None, vertex: Vertex, path: str, rank: int) -> None:
        rank = vertex.id if vertex.node else rank
        handle = builder.add(
            parent,
            vertex.type,
            vertex.id,
            name=vertex.name,
            size=vertex.size,
            unit="GB" if vertex.resource == "memory" else "",
            rank=rank,
            up=vertex.node is None or is_up(vertex.node),
            properties=vertex.properties,
        )
        for child in vertex.children:
            below = f"{path}/{child.name}"
            if only is None or below in only:
                add(handle, child, below, rank)

    add(None, root, f"/{root.name}", -1)
    return builder.build()


def cluster_usage(engine: Engine) -> dict[str, NodeUse]:
    """By node name. Holds count, and so do the pods of every scheduler."""
    usage = {}
    for name, node in engine.context.nodes.items():
        if node.pods:
            used = engine.context.book.used(node.vertex)
            shares = (
                used.get(resource, 0) / amount for resource, amount in node.allocatable.items() if amount
            )
            gangs = sorted({str(info.gang) for info in node.pods.values()})
            usage[name] = NodeUse(max(shares, default=1), tuple(gangs))
    return usage
