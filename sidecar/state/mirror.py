"""Turns the cluster's nodes and bound pods, of every scheduler, into changes of the graph and its books."""

from collections.abc import Hashable, Mapping, Sequence
from sys import intern
from typing import Any

from msgspec import Struct

from kuberuntime import kinds
from kuberuntime.objects.core import Node, Pod, Taint
from kuberuntime.objects.meta import find_condition, parse_time
from kuberuntime.pod_resources import pod_requests
from kuberuntime.quantity import amount
from sidecar.api.annotations import POD_GROUP, expected_runtime, read_placement
from sidecar.api.groups import declared_gang, volcano_task
from sidecar.api.ids import GangId
from sidecar.facets.base import Context, Facet, hooked
from sidecar.policy.runtime import Ends
from sidecar.state.allocations import Allocations
from sidecar.state.records import BoundPod, NodeInfo

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_BOUND_AND_UNFINISHED = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
_OWNERS = {("batch/v1", "Job"), ("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet")}
_KEPT_MAPPINGS = 8192


class _NodeDigest(Struct, frozen=True, gc=False):
    uid: str
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]


class Mirror:
    def __init__(self, context: Context, allocations: Allocations, facets: Sequence[Facet]) -> None:
        self._context, self._allocations, self._facets = context, allocations, facets
        self._store = allocations.ledger.store
        self._added, self._changed = hooked(facets, "node_added"), hooked(facets, "node_changed")
        self._removed, self._digests = hooked(facets, "node_removed"), hooked(facets, "digest")
        self._no_extras = (None,) * len(facets)
        self._shared: dict[Hashable, Any] = {}
        self._homeless: dict[str, dict[str, BoundPod]] = {}  # by the name of a node that is not there
        self.homeless: set[str] = set()
        """The uids of those pods."""
        self.stand_ins: set[str] = set()
        self.pods = context.cache.digest(kinds.POD, self._digest_pod, _BOUND_AND_UNFINISHED)
        self.ends = Ends(context, allocations, self.pods)
        context.cache.digest(kinds.NODE, self._digest_node).subscribe(self._on_node)
        self.pods.subscribe(self._on_pod)

    def _digest_node(self, node: Node) -> _NodeDigest | None:
        if self._context.settings.excluded_label in node.metadata.labels:
            return None
        taints = node.spec.taints
        if node.spec.unschedulable and CORDON not in taints:
            taints = (CORDON, *taints)
        allocatable = {name: amount(name, value) for name, value in node.status.allocatable.items()}
        labels = {intern(key): intern(value) for key, value in node.metadata.labels.items()}
        return _NodeDigest(node.uid, intern(node.metadata.name), labels, taints, self._share(allocatable))

    def _digest_pod(self, pod: Pod) -> BoundPod:
        meta, spec = pod.metadata, pod.spec
        placement, owner, group = (
            read_placement(meta.annotations),
            meta.controller,
            meta.labels.get(POD_GROUP),
        )
        kind = owner.kind if owner and (owner.api_version, owner.kind) in _OWNERS else ""
        extras: tuple[Any, ...] = self._no_extras
        for digest in self._digests:
            if (extra := digest(pod)) is not None:
                at = digest.__self__.index
                extras = (*extras[:at], extra, *extras[at + 1 :])
        return BoundPod(
            uid=meta.uid,
            namespace=intern(meta.namespace),
            name=meta.name,
            node=intern(spec.node_name),
            labels=self._share(meta.labels),
            requests=self._share(pod_requests(pod)),
            priority=spec.priority,
            scheduler=intern(spec.scheduler_name),
            deleted_by=parse_time(meta.deletion_timestamp) if meta.deletion_timestamp else None,
            service=spec.restart_policy == "Always",
            group=intern(f"{meta.namespace}/{group}") if group else "",
            declared=self._share_id(declared_gang(pod)),
            ours=placement is not None,
            zones=(placement.zones or None) if placement else None,
            owner=self._share_id(GangId(kind, meta.namespace, owner.name)) if owner and kind else None,
            ganged=kind == "Job" or bool(kind and placement and placement.peers),
            owning_pod=_owning_pod(pod),
            task=intern(volcano_task(pod)),
            started=placement.at if placement else _bound_at(pod),
            runtime=expected_runtime(meta.annotations) or (placement.runtime if placement else None),
            deadline=spec.active_deadline_seconds,
            extras=extras,
        )

    def _share(self, mapping: Mapping[str, Any]) -> Any:
        """One copy for all the pods of a job, and all the nodes of a kind."""
        if len(self._shared) >= _KEPT_MAPPINGS:
            self._shared.clear()
        return self._shared.setdefault(tuple(mapping.items()), mapping)

    def _share_id(self, gang: GangId | None) -> GangId | None:
        return gang and self._shared.setdefault(gang, gang)

    def stand_in(self, name: str) -> NodeInfo:
        """The node, or else one with no room in its place, since a bind can land on a node that is not there."""
        if name not in self._context.nodes:
            self._add_node(_NodeDigest("", name, {}, (), {}))
            self.stand_ins.add(name)
        return self._context.nodes[name]

    def drop_stand_ins(self) -> None:
        for name in list(self.stand_ins):
            node = self._context.nodes[name]
            if not any(map(self._allocations.may_be_bound, node.pods.values())):
                self.stand_ins.remove(name)
                self._remove_node(node)

    def _on_node(self, old: _NodeDigest | None, new: _NodeDigest | None) -> None:
        nodes = self._context.nodes
        if new is not None:
            self.stand_ins.discard(new.name)
            self._change_node(nodes[new.name], new) if new.name in nodes else self._add_node(new)
        elif old is not None:
            # It may come back under the same name, and a bind in flight must then still find its room.
            for info in filter(self._allocations.may_be_bound, nodes[old.name].pods.values()):
                self._context.events.lost(info.uid)
            self._change_node(nodes[old.name], _NodeDigest("", old.name, {}, (), {}))
            self.stand_ins.add(old.name)
            self.drop_stand_ins()
        self._context.events.reshaped()

    def _add_node(self, node: _NodeDigest) -> None:
        context = self._context
        vertex = self._store.add_vertex(0, "node", node.name, properties=node.labels)
        context.book.set_node(vertex, node.allocatable)
        node_info = NodeInfo(node.name, vertex, node.labels, node.taints, node.allocatable)
        context.nodes[node_info.name] = context.vertices[vertex] = node_info
        for added in self._added:
            added(node_info)
        for pod in self._homeless.pop(node_info.name, {}).values():
            self.homeless.remove(pod.uid)
            self._allocations.add_pod(pod, node_info, self.ends.of(pod))

    def _change_node(self, node_info: NodeInfo, node: _NodeDigest) -> None:
        if node.labels != node_info.labels:
            self._store.set_properties(node_info.vertex, node.labels)
            self._context.book.relabel(node_info.vertex)
        if node.allocatable != node_info.allocatable:
            self._context.book.set_node(node_info.vertex, node.allocatable)
        node_info.labels, node_info.taints, node_info.allocatable = node.labels, node.taints, node.allocatable
        for changed in self._changed:
            changed(node_info)

    def _remove_node(self, node: NodeInfo) -> None:
        for info in list(node.pods.values()):
            if info.pod is not None:
                self._homeless.setdefault(node.name, {})[info.uid] = info.pod
                self.homeless.add(info.uid)
            self._allocations.remove(info)
        for removed in self._removed:
            removed(node)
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
            self._allocations.add_pod(new, node, self.ends.of(new))
        else:
            self._allocations.change_pod(node.pods[pod.uid], new, self.ends.of(new))

    def _on_homeless(self, pod: BoundPod, gone: bool) -> None:
        waiting = self._homeless.setdefault(pod.node, {})
        waiting[pod.uid] = pod
        self.homeless.add(pod.uid)
        if slot := self._allocations.assumed(pod.uid):
            self._context.events.confirmed(pod.uid)
            self._allocations.remove(slot)
        if gone:
            del waiting[pod.uid]
            self.homeless.remove(pod.uid)
            if not waiting:
                del self._homeless[pod.node]


def _owning_pod(pod: Pod) -> str:
    for owner in pod.metadata.owner_references:
        if (owner.api_version, owner.kind) == ("v1", "Pod"):
            return intern(owner.uid)
    return ""


def _bound_at(pod: Pod) -> float:
    scheduled = find_condition(pod.status.conditions, "PodScheduled")
    moment = (scheduled and scheduled.last_transition_time) or pod.status.start_time
    return parse_time(moment or pod.metadata.creation_timestamp or "1970-01-01T00:00:00Z")
