"""Keeps a jobspec's pods on the nodes that were chosen for it, and knows the pods that no exclusive node is without."""

from collections.abc import Hashable
from typing import Any

from fluxion.pack.model import Cause
from kuberuntime.objects.core import Pod
from sidecar.facets.base import CompilesPods, Facet
from sidecar.state.followers import FollowsPods
from sidecar.state.records import BoundPod, Recipe

_ELSEWHERE = Cause("selector", "not been chosen for this job")


class Pins(Facet, CompilesPods, FollowsPods):
    def prepare(self, recipe: Recipe, key: Any) -> None:
        if recipe.shape.only:
            book = self.context.book
            recipe.filters.append(number := book.add_node_filter(_ELSEWHERE))
            recipe.undo.append(lambda: book.drop_node_filter(number))
            for node in filter(None, map(self.context.nodes.get, recipe.shape.only)):
                book.set_node_filter(number, node.vertex, None)

    def transform(self, pod: Pod) -> Hashable:
        owner = pod.metadata.controller
        return (owner is not None and owner.kind in ("DaemonSet", "Node")) or None

    def is_daemon(self, pod: BoundPod) -> bool:
        """A DaemonSet's pod, or a static one."""
        return bool(pod.extras and pod.extras[self.index])
