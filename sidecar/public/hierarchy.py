"""A live cluster as a containment tree. The export writes it and jobspecs are matched on it, so they agree."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from fluxion.numa.model import NumaTopology
from kuberuntime.keys import HOSTNAME
from kuberuntime.objects.core import Taint
from sidecar.engine import Engine
from sidecar.state.records import NodeInfo

GB = 2**30
_MEMORY_POOL = 16
_MOST_UNITS = {"core": 4096, "gpu": 4096}  # on one node; more than that are written as one pool
_MOST_OTHER_UNITS = 64


@dataclass(slots=True, eq=False)
class Vertex:
    """Nodes that are alike share the vertices beneath them."""

    type: str
    id: int
    name: str
    children: list["Vertex"] = field(default_factory=list)
    properties: Mapping[str, str] = field(default_factory=dict)
    node: NodeInfo | None = None
    """Of a node's own vertex, whose id is also its rank."""
    size: int = 1
    resource: str = ""
    """What pods call a leaf."""
    alias: str = ""
    """A jobspec may ask for one vendor's GPUs by their resource's name."""
    scale: int = 1
    """How much of that resource one of `size` is."""
    device: tuple[str, str] | None = None
    """The driver and the name, for a leaf from a ResourceSlice."""
    zone: str = ""
    inner: str = ""
    """The path from the node down; for a container, from the root."""

    @property
    def is_leaf(self) -> bool:
        return bool(self.resource or self.device)

    def nodes(self) -> Iterator["Vertex"]:
        for child in self.children:
            yield from [child] if child.node else child.nodes()

    def beneath(self) -> Iterator["Vertex"]:
        for child in self.children:
            yield child
            yield from child.beneath()


def hierarchy(engine: Engine) -> Vertex:
    topology = engine.context.network.topology
    containers = [
        Vertex(each.type, each.id, each.name, properties=each.properties) for each in topology.containers
    ]
    for vertex, each in zip(containers, topology.containers, strict=True):
        if each.parent is not None:
            containers[each.parent].children.append(vertex)
            vertex.inner = f"{containers[each.parent].inner}/{vertex.name}"
    root = containers[0] if containers else Vertex("cluster", 0, "cluster0")
    chains = [] if containers else engine.facets.levels.settle()[:1]
    keys = [key for chain in chains for key in chain if key != HOSTNAME]
    domains: dict[tuple[Vertex, str], Vertex] = {}
    devices = engine.facets.devices.by_node()
    for rank, (name, node) in enumerate(sorted(engine.context.nodes.items())):
        parent = containers[topology.homes[name]] if name in topology.homes else root
        for key in keys:
            if value := node.labels.get(key):
                kind = "rack" if key == keys[-1] else key.rpartition("/")[2]
                label = f"{kind}-{value}"
                if (parent, label) not in domains:
                    domains[parent, label] = Vertex(
                        kind, len(domains), label, inner=f"{parent.inner}/{label}"
                    )
                    parent.children.append(domains[parent, label])
                parent = domains[parent, label]
        report = engine.facets.numa.report(name)
        inside = _inside(
            tuple(node.advertised.items()), report.layout if report else None, tuple(devices.get(name, ()))
        )
        parent.children.append(Vertex("node", rank, name, inside, node.labels, node))
    return root


def is_up(node: NodeInfo) -> bool:
    """A jobspec has no tolerations, so it is given those for the taints that only mark a node's devices."""
    return all(each.effect == "PreferNoSchedule" or _marks_devices(each, node) for each in node.taints)


def _marks_devices(taint: Taint, node: NodeInfo) -> bool:
    return _is_gpu(taint.key) or ("/" in taint.key and taint.key in node.allocatable)


def _is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or resource in ("gpu.intel.com/i915", "gpu.intel.com/xe")


@lru_cache(maxsize=1024)
def _inside(
    allocatable: tuple[tuple[str, int], ...], numa: NumaTopology | None, devices: tuple[tuple[str, str], ...]
) -> list[Vertex]:
    zones = numa.amounts(numa.allocatable) if numa else {}
    node, ids = Vertex("node", 0, ""), Counter[str]()

    def add(parent: Vertex, kind: str) -> Vertex:
        name = f"{kind.replace('/', '-')}{ids[kind]}"
        vertex = Vertex(kind, ids[kind], name, zone=parent.zone, inner=f"{parent.inner}/{name}")
        ids[kind] += 1
        parent.children.append(vertex)
        return vertex

    sockets = {zone: add(node, "socket") for zone in zones}
    for zone, socket in sockets.items():
        socket.zone = zone
    for resource, left in sorted(
        allocatable, key=lambda each: (each[0] != "cpu", not _is_gpu(each[0]), each)
    ):
        if resource == "pods":
            continue
        kind = "core" if resource == "cpu" else "gpu" if _is_gpu(resource) else resource
        scale = {"cpu": 1000, "memory": GB}.get(resource, 1)
        homes = [(sockets[zone], has[resource]) for zone, has in zones.items() if resource in has]
        for parent, amount in homes or [(node, left)]:
            count = min(amount, left) // scale
            left -= count * scale
            for size in _sizes(kind, count):
                leaf = add(parent, kind)
                leaf.size, leaf.resource, leaf.scale = size, resource, scale
                leaf.alias = resource if kind == "gpu" else ""
    # A driver and a device plugin may both publish a node's GPUs, which must not count twice.
    has_plugin = bool(ids["gpu"])
    for driver, name in devices:
        is_gpu = "gpu" in driver.split(".")
        if not (is_gpu and has_plugin):
            leaf = add(node, "gpu" if is_gpu else driver)
            leaf.device, leaf.properties = (driver, name), {"driver": driver, "device": name}
    return node.children


def _sizes(kind: str, count: int) -> list[int]:
    if kind == "memory":
        pool = _MEMORY_POOL * max(-(-count // (_MEMORY_POOL * 4096)), 1)
        return [pool] * (count // pool) + [count % pool] * bool(count % pool)
    return [1] * count if count <= _MOST_UNITS.get(kind, _MOST_OTHER_UNITS) else [count]
