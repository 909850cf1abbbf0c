"""The bound and unfinished pods of every scheduler, cut down to what the books need."""

from collections.abc import Hashable, Mapping, Sequence
from sys import intern
from typing import Any

from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import find_condition, parse_time
from kuberuntime.pod_resources import pod_requests
from sidecar.api.annotations import POD_GROUP, expected_runtime, read_placement
from sidecar.api.groups import declared_gang, volcano_task
from sidecar.api.ids import GangId
from sidecar.api.teams import team_named_by
from sidecar.state.followers import FollowsPods
from sidecar.state.records import BoundPod

_BOUND_AND_UNFINISHED = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
FINISHED = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"
"""Those who follow finished pods share this one watch."""
_OWNERS = {("batch/v1", "Job"), ("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet")}
_KEPT_COPIES = 8192


class Shared:
    """One copy for all the pods of a job, and all the nodes of a kind."""

    def __init__(self) -> None:
        self._copies: dict[Hashable, Any] = {}

    def mapping(self, mapping: Mapping[str, Any]) -> Any:
        if len(self._copies) >= _KEPT_COPIES:
            self._copies.clear()
        return self._copies.setdefault(tuple(mapping.items()), mapping)

    def gang(self, gang: GangId | None) -> GangId | None:
        return gang and self._copies.setdefault(gang, gang)


class BoundPods:
    def __init__(self, cache: Cache, followers: Sequence[FollowsPods]) -> None:
        self._followers, self._shared = followers, Shared()
        self._no_extras = (None,) * (1 + max(follower.index for follower in followers))
        self.store = cache.digest(kinds.POD, self.digest, _BOUND_AND_UNFINISHED)

    def digest(self, pod: Pod) -> BoundPod:
        meta, spec = pod.metadata, pod.spec
        placement, owner, group = (
            read_placement(meta.annotations),
            meta.controller,
            meta.labels.get(POD_GROUP),
        )
        kind = owner.kind if owner and (owner.api_version, owner.kind) in _OWNERS else ""
        named = placement.gang if placement else None
        extras: tuple[Any, ...] = self._no_extras
        for follower in self._followers:
            if (extra := follower.transform(pod)) is not None:
                extras = (*extras[: follower.index], extra, *extras[follower.index + 1 :])
        return BoundPod(
            uid=meta.uid,
            namespace=intern(meta.namespace),
            name=meta.name,
            node=intern(spec.node_name),
            labels=self._shared.mapping(meta.labels),
            requests=self._shared.mapping(pod_requests(pod)),
            priority=spec.priority,
            scheduler=intern(spec.scheduler_name),
            grace=spec.termination_grace_period_seconds,
            deleted_by=parse_time(meta.deletion_timestamp) if meta.deletion_timestamp else None,
            service=spec.restart_policy == "Always",
            group=intern(f"{meta.namespace}/{group}") if group else "",
            declared=self._shared.gang(declared_gang(pod)),
            ours=placement is not None,
            borrowed=placement is not None and placement.borrowed,
            zones=(placement.zones or None) if placement else None,
            owner=self._shared.gang(GangId(kind, meta.namespace, owner.name)) if owner and kind else None,
            ganged=kind == "Job" or bool(kind and placement and placement.peers),
            operated=self._shared.gang(GangId(named[0], meta.namespace, named[1])) if named else None,
            owning_pod=_owning_pod(pod),
            task=intern(volcano_task(pod)),
            started=placement.at if placement else _bound_at(pod),
            runtime=expected_runtime(meta.annotations) or (placement.runtime if placement else None),
            deadline=spec.active_deadline_seconds,
            extras=extras,
            named_team=intern((placement and placement.team) or team_named_by(pod)),
        )


def _owning_pod(pod: Pod) -> str:
    for owner in pod.metadata.owner_references:
        if (owner.api_version, owner.kind) == ("v1", "Pod"):
            return intern(owner.uid)
    return ""


def _bound_at(pod: Pod) -> float:
    scheduled = find_condition(pod.status.conditions, "PodScheduled")
    moment = (scheduled and scheduled.last_transition_time) or pod.status.start_time
    return parse_time(moment or pod.metadata.creation_timestamp or "1970-01-01T00:00:00Z")
