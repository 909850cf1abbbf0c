"""A graph's nodes as Kubernetes objects: Nodes, and NodeResourceTopology objects from sockets or NUMA zones."""

import time
from collections import Counter
from typing import Any

import msgspec

from graphs import Graph, load_graph
from graphs.model import NO_PARENT, NODE_TYPES
from jobspec.source import source_name
from kubeflux.answers.snapshot import Snapshot
from kubeflux.config import Config
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.keys import HOSTNAME
from kuberuntime.kinds import Json, Kind, metadata_of
from kuberuntime.quantity import format_amount
from sidecar.api.annotations import PUBLISHED
from sidecar.api.topology import topology_of
from sidecar.public.backend import UNIT_BYTES

_KIND = kinds.NODE_RESOURCE_TOPOLOGY.raw
_MAX_PODS = 110  # kubelet's default


def graph_snapshot(path: str, config: Config | None, gpu: str, numa_policy: str) -> Snapshot:
    """The empty cluster that a graph file describes."""
    graph, name = load_graph(path), source_name(path)
    topology = topology_of(graph, name)
    if not graph.of_type("core"):
        raise ValueError(
            f"{name}: its nodes have no cores; a file that only places nodes goes with --topology"
        )
    made: list[tuple[Kind[Any], Json]] = [
        (kinds.NODE, _node(graph, vertex, gpu)) for vertex in graph.of_type(*NODE_TYPES)
    ]
    if numa_policy != "none":
        zoned = topologies(graph, numa_policy, "container", gpu)
        made += [(kinds.NODE_RESOURCE_TOPOLOGY, each) for each in zoned]
    objects = [(kind, kind.decode(msgspec.json.encode(each))) for kind, each in made]
    return Snapshot(time.time(), config or Config(), objects, topology=topology)


def _node(graph: Graph, node: int, gpu: str) -> Json:
    """It inherits its containers' properties, and is cordoned if it or one of them is down."""
    name, down, vertex = graph.names[node], False, node
    labels: dict[str, str] = {}
    while vertex != NO_PARENT:
        labels = {**graph.properties.get(vertex, {}), **labels}
        down, vertex = down or bool(graph.down[vertex]), graph.parents[vertex]
    labels = {"kubernetes.io/os": "linux", **labels, HOSTNAME: name}
    amounts = {"pods": str(_MAX_PODS), **_amounts(graph, node, gpu)}
    return {
        "metadata": {"name": name, "uid": f"graph-{name}", "labels": labels},
        "spec": {"unschedulable": down},
        "status": {"allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]},
    }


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
    resources = [
        {"name": name, **dict.fromkeys(("capacity", "allocatable", "available"), amount)}
        for name, amount in _amounts(graph, zone, gpu).items()
    ]
    return {"name": f"node-{number}", "type": "Node", "resources": resources}


def _amounts(graph: Graph, top: int, gpu: str) -> dict[str, str]:
    """A part of a node that is down counts for nothing, and nor does what is beneath it."""
    amounts: Counter[str] = Counter()
    down_until = 0
    for vertex in graph.subtree(top):
        if graph.down[vertex] and graph.type_of(vertex) not in NODE_TYPES:
            down_until = max(down_until, graph.ends[vertex])
        units = {
            "core": ("cpu", 1000),
            "gpu": (gpu, 1),
            "memory": ("memory", UNIT_BYTES.get(graph.units[vertex], 2**30)),
        }
        if (unit := units.get(graph.type_of(vertex))) is not None:
            amounts[unit[0]] += graph.sizes[vertex] * unit[1] * (vertex >= down_until)
    return {name: format_amount(name, amount) for name, amount in sorted(amounts.items())}
