"""Turns the cluster's nodes and bound pods, of every scheduler, into changes of the graph and its books."""

from collections.abc import Callable, Mapping, Sequence
from sys import intern

from msgspec import Struct

from fluxion.store import Store as Vertices
from kuberuntime import kinds
from kuberuntime.keys import HOSTNAME
from kuberuntime.objects.core import Node, Taint
from kuberuntime.quantity import amount
from kuberuntime.store import Store
from sidecar.api.topology import Topology
from sidecar.state.allocations import Allocations
from sidecar.state.bound_pods import Shared
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes
from sidecar.state.records import CORDON, BoundPod, NodeInfo


class _Node(Struct, frozen=True, gc=False):
    uid: str
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]


class Mirror:
    def __init__(
        self,
        context: Context,
        vertices: Vertices,
        allocations: Allocations,
        pods: Store[BoundPod],
        end_of: Callable[[BoundPod], float],
        followers: Sequence[FollowsNodes],
    ) -> None:
        self._context, self._allocations, self._end_of = context, allocations, end_of
        self._store, self._followers, self._shared = vertices, followers, Shared()
        self._homeless: dict[str, dict[str, BoundPod]] = {}  # by the name of a node that is not there
        self.stand_ins: set[str] = set()
        label = context.settings.excluded_label
        self._excluded = context.cache.digest(
            kinds.NODE, lambda node: node.metadata.name if label in node.metadata.labels else None
        )
        self._excluded.subscribe(lambda old, new: self._charge_homeless(old or new or ""))
        context.cache.digest(kinds.NODE, self._transform).subscribe(self._on_node)
        pods.subscribe(self._on_pod)

    def _transform(self, node: Node) -> _Node | None:
        if self._context.settings.excluded_label in node.metadata.labels:
            return None
        taints = node.spec.taints
        if node.spec.unschedulable and CORDON not in taints:
            taints = (CORDON, *taints)
        allocatable = {name: amount(name, value) for name, value in node.status.allocatable.items()}
        labels = {intern(key): intern(value) for key, value in node.metadata.labels.items()}
        return _Node(node.uid, intern(node.metadata.name), labels, taints, self._shared.mapping(allocatable))

    def stand_in(self, name: str) -> NodeInfo:
        """The node, or else one with no room in its place, since a bind can land on a node that is not there."""
        if name not in self._context.nodes:
            self._add_node(_Node("", name, {}, (), {}))
            self.stand_ins.add(name)
        return self._context.nodes[name]

    def suppose(self, name: str, like: NodeInfo) -> NodeInfo:
        """An empty node that is only supposed, until `remove_node`. No event tells of it."""
        labels = {**like.domains, HOSTNAME: name}
        self._add_node(_Node("", name, labels, lasting(like.taints), like.advertised))
        return self._context.nodes[name]

    def set_topology(self, topology: Topology) -> None:
        self._context.network.adopt(topology)
        for node in self._context.nodes.values():
            self._change_node(node, _Node("", node.name, node.labels, node.taints, node.advertised))
        self._context.events.reshaped()

    def serve(self, node: NodeInfo, amounts: Mapping[str, int]) -> None:
        """Adds what DRA drivers serve to what the node advertises, until that changes."""
        allocatable = self._shared.mapping({**node.advertised, **amounts})
        if allocatable != node.allocatable:
            node.allocatable = allocatable
            self._context.book.set_node(node.vertex, allocatable)
            for follower in self._followers:
                follower.node_changed(node)

    def drop_stand_ins(self) -> None:
        for name in list(self.stand_ins):
            node = self._context.nodes[name]
            if not any(map(self._allocations.may_be_bound, node.pods.values())):
                self.stand_ins.remove(name)
                self.remove_node(node)

    def _on_node(self, old: _Node | None, new: _Node | None) -> None:
        nodes = self._context.nodes
        if new is not None:
            self.stand_ins.discard(new.name)
            self._change_node(nodes[new.name], new) if new.name in nodes else self._add_node(new)
        elif old is not None:
            # It may come back under the same name, and a bind in flight must then still find its room.
            for info in filter(self._allocations.may_be_bound, nodes[old.name].pods.values()):
                self._context.events.lost(info.uid)
            self._change_node(nodes[old.name], _Node("", old.name, {}, (), {}))
            self.stand_ins.add(old.name)
            self.drop_stand_ins()
        if new is not None and (old is None or old.labels == new.labels):
            self._context.events.offered(nodes[new.name])
        else:
            self._context.events.reshaped()

    def _add_node(self, node: _Node) -> None:
        context = self._context
        domains = self._domains(node.name, node.labels)
        vertex = self._store.add_vertex(0, "node", node.name, properties=domains)
        context.book.set_node(vertex, node.allocatable)
        node_info = NodeInfo(node.name, vertex, node.labels, node.taints, node.allocatable, domains)
        node_info.advertised = node.allocatable
        context.nodes[node_info.name] = context.vertices[vertex] = node_info
        context.labels.put(node_info)
        for follower in self._followers:
            follower.node_added(node_info)
        for pod in self._homeless.pop(node_info.name, {}).values():
            self._allocations.homeless.remove(pod.uid)
            context.use.refund_adrift(pod.uid)
            self._allocations.add_pod(pod, node_info, self._end_of(pod))

    def _change_node(self, node_info: NodeInfo, node: _Node) -> None:
        if (domains := self._domains(node.name, node.labels)) != node_info.domains:
            node_info.domains = domains
            self._store.set_properties(node_info.vertex, domains)
            self._context.book.relabel(node_info.vertex)
        if node.allocatable != node_info.advertised:
            self._context.book.set_node(node_info.vertex, node.allocatable)
            node_info.allocatable = node_info.advertised = node.allocatable
        node_info.labels, node_info.taints = node.labels, node.taints
        self._context.labels.put(node_info)
        for follower in self._followers:
            follower.node_changed(node_info)

    def _domains(self, name: str, labels: Mapping[str, str]) -> Mapping[str, str]:
        from_file = self._context.network.domains_of(name)
        return {**labels, **from_file} if from_file else labels

    def remove_node(self, node: NodeInfo) -> None:
        for info in list(node.pods.values()):
            if info.pod is not None:
                self._homeless.setdefault(node.name, {})[info.uid] = info.pod
                self._allocations.homeless.add(info.uid)
            self._allocations.remove(info)
        self._charge_homeless(node.name)
        for follower in self._followers:
            follower.node_removed(node)
        self._context.labels.remove(node)
        self._context.book.remove_node(node.vertex)
        self._store.remove_vertex(node.vertex)
        del self._context.nodes[node.name], self._context.vertices[node.vertex]

    def _on_pod(self, old: BoundPod | None, new: BoundPod | None) -> None:
        pod = new or old
        assert pod is not None
        node = self._context.nodes.get(pod.node)
        if node is None:
            self._on_homeless(pod, gone=new is None)
        elif new is None:
            self._allocations.remove(node.pods[pod.uid])
        elif old is None:
            self._allocations.add_pod(new, node, self._end_of(new))
        else:
            self._allocations.change_pod(node.pods[pod.uid], new, self._end_of(new))

    def _charge_homeless(self, node: str) -> None:
        """What runs on an excluded node is no team's."""
        for pod in self._homeless.get(node, {}).values():
            if self._excluded.get(node):
                self._context.use.refund_adrift(pod.uid)
            else:
                self._context.use.charge_adrift(pod)

    def _on_homeless(self, pod: BoundPod, gone: bool) -> None:
        waiting = self._homeless.setdefault(pod.node, {})
        waiting[pod.uid] = pod
        self._allocations.homeless.add(pod.uid)
        if assumed := self._allocations.assumed(pod.uid):
            self._context.events.confirmed(pod.uid)
            self._allocations.remove(assumed)
        if not self._excluded.get(pod.node):
            self._context.use.charge_adrift(pod)
        if gone:
            self._context.use.refund_adrift(pod.uid)
            del waiting[pod.uid]
            self._allocations.homeless.remove(pod.uid)
            if not waiting:
                del self._homeless[pod.node]


def lasting(taints: Sequence[Taint]) -> tuple[Taint, ...]:
    """Those that a new node of the same kind would have too."""
    return tuple(each for each in taints if not each.key.startswith("node.kubernetes.io/"))
