"""A live cluster as a graph that Fluxion can load: network domains, nodes, and what each can allocate."""

from graphs import Graph, GraphBuilder
from graphs.usage import NodeUse
from kuberuntime.keys import HOSTNAME
from sidecar.engine import Engine
from sidecar.state.records import CORDON

GPU = "nvidia.com/gpu"
_MAX_UNITS = 4096  # of cores or GPUs on one node; more than that are written as one pool


def cluster_graph(engine: Engine) -> Graph:
    builder = GraphBuilder()
    root = builder.add(None, "cluster")
    keys = [key for chain in engine.facets.levels.settle()[:1] for key in chain if key != HOSTNAME]
    domains: dict[tuple[int, str], int] = {}
    for rank, (name, node_info) in enumerate(sorted(engine.context.nodes.items())):
        parent = root
        for depth, key in enumerate(keys):
            if value := node_info.labels.get(key):
                kind = "rack" if depth == len(keys) - 1 else key.rpartition("/")[2]
                label = f"{kind}-{value}"
                if (parent, label) not in domains:
                    domains[parent, label] = builder.add(parent, kind, len(domains), name=label)
                parent = domains[parent, label]
        up = all(taint.key != CORDON.key for taint in node_info.taints)
        node = builder.add(parent, "node", rank, name=name, rank=rank, up=up, properties=node_info.labels)
        gpus = sum(amount for resource, amount in node_info.allocatable.items() if resource.endswith("/gpu"))
        for kind, count in (("core", node_info.allocatable.get("cpu", 0) // 1000), ("gpu", gpus)):
            for number in range(count if count <= _MAX_UNITS else 1):
                builder.add(node, kind, number, size=1 if count <= _MAX_UNITS else count, rank=rank)
        if memory := node_info.allocatable.get("memory", 0) >> 30:
            whole, pool = divmod(memory, 16)
            for number, size in enumerate([16] * min(whole, _MAX_UNITS) + [pool] * bool(pool)):
                builder.add(node, "memory", number, size=size, unit="GB", rank=rank)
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
