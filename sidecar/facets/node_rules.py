"""What a pod asks of a node alone: taints, selectors, node affinity, and the opinions of users' plugins."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.msgpack import encode

from kuberuntime.objects.core import NodeAffinity, Taint, Toleration
from kuberuntime.selectors import matches_node, matches_term, tolerates
from sidecar.api.wire import Opinion
from sidecar.facets.base import Context, Facet, blame
from sidecar.facets.node_filters import Sieves
from sidecar.state.mirror import CORDON
from sidecar.state.records import NodeInfo, Recipe

# The weights of kube-scheduler's default profile, on scores from 0 to 100.
_SOFT_TAINT = -300
_NODE_AFFINITY = 2

_SELECTOR = blame("selector", "labels that the node selector does not match")
_AFFINITY = blame("selector", "labels that the node affinity does not match")
_AVOIDED = blame("kubelet", "lately refused a member of this gang")


class NodeRules(Facet):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sieves = Sieves(context)
        self._tainted: dict[str, NodeInfo] = {}

    def prepare(self, recipe: Recipe, key: Any) -> None:
        shape, add = recipe.shape, partial(self._sieves.add_to, recipe)
        affinity = shape.affinity.node_affinity if shape.affinity else None
        if shape.node_selector or affinity:
            asked = (shape.node_selector, affinity)
            add(encode(("labels", asked)), partial(judge_labels, *asked))
        add(("taints", *shape.tolerations), partial(judge_taints, shape.tolerations), self._tainted.values())
        for opinion in shape.opinions:
            add(encode(opinion), partial(_judge_opinion, opinion))
        if avoid := frozenset(shape.avoid):
            add(avoid, partial(_judge_avoided, avoid))

    def node_added(self, host: NodeInfo) -> None:
        if host.taints:
            self._tainted[host.name] = host
        else:
            self._tainted.pop(host.name, None)
        self._sieves.review([host])

    def node_changed(self, host: NodeInfo) -> None:
        self.node_added(host)

    def node_removed(self, host: NodeInfo) -> None:
        self._tainted.pop(host.name, None)


def judge_taints(tolerations: Sequence[Toleration], host: NodeInfo) -> tuple[str | None, int]:
    score = 0
    for taint in host.taints:
        if not tolerates(tolerations, taint):
            if taint.effect != "PreferNoSchedule":
                return _blame_taint(taint), 0
            score += _SOFT_TAINT
    return None, score


def judge_labels(
    selector: Mapping[str, str], affinity: NodeAffinity | None, host: NodeInfo
) -> tuple[str | None, int]:
    if not selector.items() <= host.labels.items():
        return _SELECTOR, 0
    if affinity is None:
        return None, 0
    if not matches_node(affinity.required, host.name, host.labels):
        return _AFFINITY, 0
    met = (
        each.weight for each in affinity.preferred if matches_term(each.preference, host.name, host.labels)
    )
    return None, _NODE_AFFINITY * sum(met)


def _blame_taint(taint: Taint) -> str:
    if taint.key == CORDON.key:
        return blame("taint", f"a cordon (taint {taint.key})")
    return blame("taint", f"the untolerated taint {taint.key}")


def _judge_opinion(opinion: Opinion, host: NodeInfo) -> tuple[str | None, int]:
    if host.name in opinion.scores:
        return None, opinion.scores[host.name]
    why = opinion.refused.get(host.name)
    return blame("plugin", f"been refused by {opinion.plugin}" + (f" ({why})" if why else "")), 0


def _judge_avoided(avoid: Collection[str], host: NodeInfo) -> tuple[str | None, int]:
    return _AVOIDED if host.name in avoid else None, 0
