"""The nodes that each shape may use. Shapes that may use the same nodes share a pool."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.msgpack import encode

from kuberuntime.objects.meta import LabelSelector
from sidecar.api.wire import Shape
from sidecar.facets.node_rules import judge_labels, judge_taints
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes
from sidecar.state.records import NodeInfo

_KEPT = 20_000  # shapes

_Size: TypeAlias = frozenset[tuple[str, int]]
"""A node's allocatable amounts."""


@dataclass(eq=False, slots=True)
class Pool:
    nodes: frozenset[NodeInfo]
    wider: list["Pool"] = field(default_factory=list)
    """The pools that have all of its nodes, itself among them."""
    narrower: list["Pool"] = field(default_factory=list)
    """The pools that it has all the nodes of, itself among them."""


@dataclass(frozen=True, slots=True)
class Footprint:
    """What one pod takes from its pool."""

    pool: Pool
    amounts: Mapping[str, int]
    scarcest: str
    """The resource that lets a node hold no more such pods. Its amount includes what they leave unusable."""


class Pools(FollowsNodes):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._changed = False
        self._footprints: dict[bytes, Footprint | None] = {}
        self._admitted: dict[bytes, dict[_Size, list[NodeInfo]]] = {}
        self._by_sizes: dict[tuple[bytes, tuple[_Size, ...]], Pool] = {}
        self._pools: dict[frozenset[NodeInfo], Pool] = {}
        self._by_node: dict[NodeInfo, list[Pool]] = {}

    def node_added(self, node: NodeInfo) -> None:
        self._changed = True

    node_changed = node_removed = node_added

    def refresh(self) -> None:
        """Between two calls, pools stay as they are."""
        if self._changed or len(self._footprints) > _KEPT:
            self._changed = False
            for known in self._footprints, self._admitted, self._by_sizes, self._pools, self._by_node:
                known.clear()

    def footprint(self, shape: Shape, only: Sequence[str]) -> Footprint | None:
        """None if no node would hold such a pod. `only` names the nodes that its volumes or claims leave it."""
        only, affinity = only or shape.only, shape.affinity and shape.affinity.node_affinity
        rules = encode((shape.node_selector, affinity, shape.tolerations, shape.opinions, only))
        if (key := rules + encode(shape.requests)) not in self._footprints:
            if rules not in self._admitted:
                self._admitted[rules] = self._admit(shape, only)
            self._footprints[key] = self._measure(rules, shape.requests)
        return self._footprints[key]

    def _admit(self, shape: Shape, only: Sequence[str]) -> dict[_Size, list[NodeInfo]]:
        affinity = shape.affinity.node_affinity if shape.affinity else None
        by_size: dict[_Size, list[NodeInfo]] = {}
        for node in self._candidates(shape, only):
            if (
                judge_labels(shape.node_selector, affinity, node)[0] is None
                and judge_taints(shape.tolerations, node)[0] is None
                and all(node.name in opinion.scores for opinion in shape.opinions)
            ):
                by_size.setdefault(frozenset(node.allocatable.items()), []).append(node)
        return by_size

    def _candidates(self, shape: Shape, only: Sequence[str]) -> Collection[NodeInfo]:
        nodes, labels = self._context.nodes, self._context.labels
        if only:
            return [nodes[name] for name in only if name in nodes]
        if shape.affinity and shape.affinity.node_affinity and not shape.node_selector:
            return labels.nodes(labels.anchors_of(shape.affinity.node_affinity.required))
        return labels.nodes(labels.anchors_of_labels(LabelSelector(match_labels=shape.node_selector)))

    def _measure(self, rules: bytes, requests: Mapping[str, int]) -> Footprint | None:
        amounts = {name: amount for name, amount in requests.items() if amount > 0} | {"pods": 1}
        admitted, sizes, pods, totals = self._admitted[rules], [], 0, dict.fromkeys(amounts, 0)
        for size, nodes in admitted.items():
            has = dict(size)
            if room := min(has.get(name, 0) // amount for name, amount in amounts.items()):
                sizes.append(size)
                pods += room * len(nodes)
                for name in totals:
                    totals[name] += has[name] * len(nodes)
        if not pods:
            return None
        if (key := (rules, tuple(sizes))) not in self._by_sizes:
            self._by_sizes[key] = self._pool(frozenset(node for size in sizes for node in admitted[size]))
        scarcest = min(amounts, key=lambda name: totals[name] / amounts[name])
        return Footprint(self._by_sizes[key], amounts | {scarcest: totals[scarcest] // pods}, scarcest)

    def _pool(self, nodes: frozenset[NodeInfo]) -> Pool:
        if nodes not in self._pools:
            self._pools[nodes] = pool = Pool(nodes)
            for node in nodes:
                self._by_node.setdefault(node, []).append(pool)
            for other in {each for node in nodes for each in self._by_node[node]}:
                for inner, outer in {(pool, other), (other, pool)}:
                    if inner.nodes <= outer.nodes:
                        inner.wider.append(outer)
                        outer.narrower.append(inner)
        return self._pools[nodes]
