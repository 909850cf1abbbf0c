"""How to hear of changes in the books. A node comes before its pods, and goes after them."""

from collections.abc import Hashable
from typing import Protocol, runtime_checkable

from kuberuntime.objects.core import Pod
from sidecar.state.records import BoundPod, NodeInfo, PodInfo


@runtime_checkable
class FollowsNodes(Protocol):
    def node_added(self, node: NodeInfo) -> None:
        return

    def node_changed(self, node: NodeInfo) -> None:
        """The node's labels, taints or allocatable have changed."""
        return

    def node_removed(self, node: NodeInfo) -> None:
        """The node's vertex is still there, and will be reused."""
        return


@runtime_checkable
class FollowsPods(Protocol):
    index: int

    def transform(self, pod: Pod) -> Hashable:
        """What to keep of a bound pod, in `extras[self.index]`. Runs at every update: be quick, and small."""
        return None

    def seated(self, info: PodInfo) -> None:
        """A newly assumed pod, before it is assigned anything; or a bound one that was never assumed."""
        return

    def bound(self, info: PodInfo) -> None:
        """An assumed pod was seen on its node. It keeps its seat and tickets; `member` and `recipe` go next.

        The uid may be new, where room was held for a pod yet to be made; `member.uid` is the old one. A pod
        that was bound elsewhere than planned is `leaving`, and then `seated`.
        """
        return

    def changed(self, info: PodInfo, old: BoundPod) -> None:
        return

    def leaving(self, info: PodInfo) -> None:
        """The pod's seat is about to be freed, and its tickets given back."""
        return
