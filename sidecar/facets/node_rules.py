"""What a pod asks of a node alone: taints, selectors, node affinity, and the opinions of users' plugins."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.msgpack import encode

from fluxion.pack.model import Cause
from kuberuntime.objects.core import NodeAffinity, Taint, Toleration
from kuberuntime.objects.meta import LabelSelector
from kuberuntime.selectors import matches_node, matches_term, tolerates
from sidecar.api.wire import Opinion
from sidecar.facets.base import CompilesPods, Facet
from sidecar.facets.node_filters import NodeFilters
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes
from sidecar.state.records import CORDON, NodeInfo, Recipe

# The weights of kube-scheduler's default profile, on scores from 0 to 100.
_SOFT_TAINT = -300
_NODE_AFFINITY = 2

_SELECTOR = Cause("selector", "labels that the node selector does not match")
_AFFINITY = Cause("selector", "labels that the node affinity does not match")
_AVOIDED = Cause("kubelet", "lately refused a member of this gang")


class NodeRules(Facet, CompilesPods, FollowsNodes):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._filters = NodeFilters(context)
        self._tainted: dict[str, NodeInfo] = {}

    def prepare(self, recipe: Recipe, key: Any) -> None:
        shape, add = recipe.shape, partial(self._filters.add_to, recipe)
        affinity = shape.affinity.node_affinity if shape.affinity else None
        labels, confine = self.context.labels, partial(self._filters.confine, recipe)
        if selector := shape.node_selector:
            anchors = labels.anchors_of_labels(LabelSelector(match_labels=selector))
            confine(encode(("selector", selector)), partial(judge_labels, selector, None), anchors, _SELECTOR)
        if affinity:
            anchors = labels.anchors_of(affinity.required)
            confine(encode(("affinity", affinity)), partial(judge_labels, {}, affinity), anchors, _AFFINITY)
        add(("taints", *shape.tolerations), partial(judge_taints, shape.tolerations), self._tainted.values())
        for opinion in shape.opinions:
            add(encode(opinion), partial(_judge_opinion, opinion))
        if avoid := frozenset(shape.avoid):
            add(avoid, partial(_judge_avoided, avoid), filter(None, map(self.context.nodes.get, avoid)))

    def node_added(self, node: NodeInfo) -> None:
        if node.taints:
            self._tainted[node.name] = node
        else:
            self._tainted.pop(node.name, None)
        self._filters.review([node])

    def node_changed(self, node: NodeInfo) -> None:
        self.node_added(node)

    def node_removed(self, node: NodeInfo) -> None:
        self._tainted.pop(node.name, None)


def judge_taints(tolerations: Sequence[Toleration], node: NodeInfo) -> tuple[Cause | None, int]:
    score = 0
    for taint in node.taints:
        if not tolerates(tolerations, taint):
            if taint.effect != "PreferNoSchedule":
                return _blame_taint(taint), 0
            score += _SOFT_TAINT
    return None, score


def judge_labels(
    selector: Mapping[str, str], affinity: NodeAffinity | None, node: NodeInfo
) -> tuple[Cause | None, int]:
    if not selector.items() <= node.labels.items():
        return _SELECTOR, 0
    if affinity is None:
        return None, 0
    if not matches_node(affinity.required, node.name, node.labels):
        return _AFFINITY, 0
    met = (
        each.weight for each in affinity.preferred if matches_term(each.preference, node.name, node.labels)
    )
    return None, _NODE_AFFINITY * sum(met)


def _blame_taint(taint: Taint) -> Cause:
    if taint.key == CORDON.key:
        return Cause("taint", f"a cordon (taint {taint.key})")
    return Cause("taint", f"the untolerated taint {taint.key}")


def _judge_opinion(opinion: Opinion, node: NodeInfo) -> tuple[Cause | None, int]:
    if node.name in opinion.scores:
        return None, opinion.scores[node.name]
    why = opinion.refused.get(node.name)
    return Cause("plugin", f"been refused by {opinion.plugin}" + (f" ({why})" if why else "")), 0


def _judge_avoided(avoid: Collection[str], node: NodeInfo) -> tuple[Cause | None, int]:
    return _AVOIDED if node.name in avoid else None, 0
