"""Topology inside a node (NodeResourceTopology) and between nodes (Kueue's Topology)."""

from kuberuntime.objects.meta import Model, Object, Quantity


class Attribute(Model):
    name: str = ""
    value: str = ""


class ZoneCost(Model):
    name: str = ""
    value: int = 0


class ZoneResource(Model):
    name: str = ""
    capacity: Quantity = 0
    allocatable: Quantity = 0
    available: Quantity = 0


class Zone(Model):
    name: str = ""
    type: str = ""
    parent: str = ""
    costs: tuple[ZoneCost, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    resources: tuple[ZoneResource, ...] = ()


class NodeResourceTopology(Object):
    zones: tuple[Zone, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    topology_policies: tuple[str, ...] = ()


class TopologyLevel(Model):
    node_label: str = ""


class TopologySpec(Model):
    levels: tuple[TopologyLevel, ...] = ()  # widest first


class Topology(Object):
    spec: TopologySpec = TopologySpec()
