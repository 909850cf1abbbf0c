"""Which node labels describe the network, how they nest, and which of them keep a gang close unasked."""

import re
from collections.abc import Iterator

from kuberuntime import kinds
from kuberuntime.keys import HOSTNAME, REGION, ZONE
from kuberuntime.objects.core import Taint
from kuberuntime.selectors import tolerates
from sidecar.api.annotations import GRAPH_KEY
from sidecar.api.wire import Attempt, Shape
from sidecar.facets.base import Facet, Unmet
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes
from sidecar.state.records import NodeInfo

_FABRICS = (  # widest first
    tuple(f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock", "host")),
    tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in range(1, 5)),
    tuple(f"network.topology.nvidia.com/{level}" for level in ("core", "spine", "leaf")),
)
_TOPOGRAPH_TIER = re.compile(r"fabric\.topograph\.run/tier-([0-9]{1,2})")  # 0 is the nearest
_AKS = ("kubernetes.azure.com/agentpool",)  # AKS labels no switches, but InfiniBand ends at a pool's edge
_NVLINK = (
    "network.topology.nvidia.com/accelerator",
    "accelerator.topograph.run/domain",
    "accelerator.topograph.run/sub-domain",
    "topology.k8s.aws/ultraserver-id",
    "nvidia.com/gpu.clique",
)
_IDLE = "DeletionCandidateOfClusterAutoscaler"  # a soft taint that comes and goes on any idle node


class Levels(Facet, FollowsNodes):
    """The config's levels, else the graph's, else those of Kueue's Topology objects, else the well-known labels."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._seen: set[str] = set()
        self._chains: list[tuple[str, ...]] | None = None
        self._dividing: tuple[str, ...] | None = None
        self._soft_taints: dict[str, list[Taint]] = {}  # by node
        self._topologies = [context.cache.store(kind) for kind in kinds.KUEUE_TOPOLOGIES]
        for store in self._topologies:
            store.subscribe(lambda _old, _new: self.forget())

    def node_added(self, node: NodeInfo) -> None:
        self.node_removed(node)
        if soft := [each for each in node.taints if each.effect == "PreferNoSchedule" and each.key != _IDLE]:
            self._soft_taints[node.name] = soft
        if not self._seen.issuperset(node.domains):
            self.forget()

    def node_changed(self, node: NodeInfo) -> None:
        self.node_added(node)

    def node_removed(self, node: NodeInfo) -> None:
        self._dividing = None
        self._soft_taints.pop(node.name, None)

    def settle(self) -> list[tuple[str, ...]]:
        """Each chain of keys that some node has, widest first. The first chain orders ranks."""
        if self._chains is None:
            self._seen = {key for node in self.context.nodes.values() for key in node.domains}
            present = (tuple(key for key in chain if key in self._seen) for chain in self._candidates())
            self._chains = [chain for chain in present if chain]
            self.context.book.set_levels(
                [key for chain in self._chains[:1] for key in chain if key != HOSTNAME]
            )
        return self._chains

    def from_(self, key: str) -> tuple[str, ...]:
        """The key, and then each wider level."""
        for chain in self.settle():
            if key in chain:
                return chain[chain.index(key) :: -1]
        return (key,)

    def unasked(self, attempt: Attempt) -> tuple[str, ...]:
        """The keys, narrowest first, to prefer for a gang that says nothing of where it wants to be."""
        tree = attempt.tree
        alone = attempt.crowd or (len(tree.members) == 1 and not tree.beside)
        if alone or not self.context.settings.close_by_default or not (keys := self._dividing_keys()):
            return ()
        if tree.asks_for_topology() or any(map(self._has_preferences, attempt.shapes)):
            return ()
        # Only accelerators gain from NVLink. Other gangs must not be drawn to those nodes.
        return keys if _uses_devices(attempt) else tuple(key for key in keys if key not in _NVLINK)

    def _dividing_keys(self) -> tuple[str, ...]:
        """Of the first chain that has any: the keys above the node in which nodes differ."""
        if self._dividing is None:
            chains = (tuple(filter(self._divides, reversed(chain))) for chain in self.settle())
            self._dividing = next(filter(None, chains), ())
        return self._dividing

    def _divides(self, key: str) -> bool:
        values = (node.domains.get(key) for node in self.context.nodes.values())
        first = next(values, None)
        return key != HOSTNAME and any(value != first for value in values)

    def _has_preferences(self, shape: Shape) -> bool:
        """The search chooses a domain before it looks at scores, so closeness would override any of these."""
        if (
            shape.spreading
            or shape.spread
            or any(len({*each.scores.values()}) > 1 for each in shape.opinions)
        ):
            return True
        if (rules := shape.affinity) and any(
            each and each.preferred
            for each in (rules.node_affinity, rules.pod_affinity, rules.pod_anti_affinity)
        ):
            return True
        return not all(
            tolerates(shape.tolerations, each) for soft in self._soft_taints.values() for each in soft
        )

    def check_key(self, required: str) -> None:
        """May raise Unmet."""
        if required.startswith(GRAPH_KEY) and required not in self._seen:
            network = self.context.network
            if not network.keys:
                raise Unmet("topology", f"{required} needs a graph, and the scheduler has no --topology")
            if required not in network.keys:
                known = ", ".join(network.keys)
                raise Unmet("topology", f"the topology graph has no key {required}; it has {known}")

    def _candidates(self) -> Iterator[tuple[str, ...]]:
        yield self.context.settings.topology_levels
        if below_root := self.context.network.keys[1:]:
            yield (*below_root, HOSTNAME)
        for store in self._topologies:
            for _, topology in sorted(store.items()):
                yield tuple(level.node_label for level in topology.spec.levels)
        tiers = {int(found[1]): key for key in self._seen if (found := _TOPOGRAPH_TIER.fullmatch(key))}
        fabrics = (*_FABRICS, tuple(tiers[tier] for tier in sorted(tiers, reverse=True)), _AKS)
        fabric = next((keys for keys in fabrics if self._seen.intersection(keys)), ())
        yield (REGION, ZONE, *fabric, *_NVLINK, HOSTNAME)

    def forget(self) -> None:
        self._chains = self._dividing = None


def _uses_devices(attempt: Attempt) -> bool:
    members = (member for leaf in attempt.tree.leaves() for member in leaf.members)
    extended = any("/" in name for shape in attempt.shapes for name in shape.requests)
    return extended or any(member.claims or member.claim_templates for member in members)
