"""Topology inside a node (NodeResourceTopology) and between nodes (Kueue's Topology)."""

from kuberuntime.objects.meta import Model, Object, Quantity


class Attribute(Model, frozen=True):
    name: str = ""
    value: str = ""


class ZoneCost(Model, frozen=True):
    name: str = ""
    value: int = 0


class ZoneResource(Model, frozen=True):
    name: str = ""
    capacity: Quantity = 0
    allocatable: Quantity = 0
    available: Quantity = 0


class Zone(Model, frozen=True):
    name: str = ""
    type: str = ""
    parent: str = ""
    costs: tuple[ZoneCost, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    resources: tuple[ZoneResource, ...] = ()


class NodeResourceTopology(Object, frozen=True):
    zones: tuple[Zone, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    topology_policies: tuple[str, ...] = ()


class TopologyLevel(Model, frozen=True):
    node_label: str = ""


class TopologySpec(Model, frozen=True):
    levels: tuple[TopologyLevel, ...] = ()  # widest first


class Topology(Object, frozen=True):
    spec: TopologySpec = TopologySpec()
