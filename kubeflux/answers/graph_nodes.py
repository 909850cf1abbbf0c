"""NodeResourceTopology objects for nodes that have no exporter, from a graph with sockets or NUMA zones."""

from collections import Counter

from graphs import Graph
from graphs.model import NODE_TYPES
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.kinds import Json, metadata_of
from kuberuntime.quantity import format_amount
from sidecar.api.annotations import PUBLISHED
from sidecar.public.backend import UNIT_BYTES

_KIND = kinds.NODE_RESOURCE_TOPOLOGY.raw


def topologies(graph: Graph, policy: str, scope: str, gpu: str) -> list[Json]:
    objects = []
    for node in graph.of_type(*NODE_TYPES):
        by_type = {
            kind: [v for v in graph.subtree(node) if graph.type_of(v) == kind]
            for kind in ("numanode", "numa", "socket")
        }
        zones = [
            _zone(graph, vertex, number, gpu)
            for number, vertex in enumerate(next(filter(None, by_type.values()), []))
        ]
        if zones:
            attributes = [
                {"name": "topologyManagerPolicy", "value": policy},
                {"name": "topologyManagerScope", "value": scope},
            ]
            meta = {"name": graph.names[node], "annotations": {PUBLISHED: "true"}}
            objects.append({"metadata": meta, "attributes": attributes, "zones": zones})
    return objects


async def publish(api: Api, topology: Json) -> str:
    """What was done: "created", "updated", or why nothing was."""
    name = topology["metadata"]["name"]
    try:
        try:
            await api.get(kinds.NODE, name)
        except NotFound:
            return "skipped: the cluster has no such node"
        try:
            await api.create(_KIND, topology)
        except Conflict:
            if PUBLISHED not in metadata_of(await api.get(_KIND, name)).annotations:
                return "skipped: an exporter owns it"
            await api.patch(_KIND, name, topology)
            return "updated"
    except NotFound:
        raise ValueError("the NodeResourceTopology CRD is not installed") from None
    except ApiError as error:
        raise ValueError(f"NodeResourceTopology {name}: {error}") from None
    return "created"


def _zone(graph: Graph, zone: int, number: int, gpu: str) -> Json:
    amounts: Counter[str] = Counter()
    for vertex in graph.subtree(zone):
        units = {
            "core": ("cpu", 1000),
            "gpu": (gpu, 1),
            "memory": ("memory", UNIT_BYTES.get(graph.units[vertex], 2**30)),
        }
        if (unit := units.get(graph.type_of(vertex))) is not None:
            amounts[unit[0]] += graph.sizes[vertex] * unit[1]
    resources = [
        {"name": name, **dict.fromkeys(("capacity", "allocatable", "available"), format_amount(name, amount))}
        for name, amount in sorted(amounts.items())
    ]
    return {"name": f"node-{number}", "type": "Node", "resources": resources}
