"""The topology in force."""

from collections.abc import Mapping

from sidecar.api.topology import Topology
from sidecar.state.records import NodeInfo


class Network:
    """`Mirror` changes it."""

    def __init__(self, topology: Topology) -> None:
        self.adopt(topology)

    def adopt(self, topology: Topology) -> None:
        self.topology, self.keys, self._domains = topology, topology.keys(), topology.domains()

    def domains_of(self, node: str) -> Mapping[str, str]:
        home = self.topology.homes.get(node)
        return {} if home is None else self._domains[home]

    def lacking(self, nodes: Mapping[str, NodeInfo]) -> list[str]:
        """The names of the nodes that are in no domain of the file."""
        return sorted(name for name, node in nodes.items() if self.keys and self.keys[0] not in node.domains)
