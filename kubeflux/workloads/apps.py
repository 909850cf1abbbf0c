"""Deployments, ReplicaSets and StatefulSets: gangs if they have Fluence's label."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import xxhash
from msgspec.structs import replace

from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Role
from kubeflux.workloads.owner_kind import Owner, OwnerKind, PodSet
from kubeflux.workloads.owners import Owners, by_controller
from kuberuntime import kinds
from kuberuntime.kinds import Kind
from kuberuntime.objects.apps import Deployment, ReplicaSet, StatefulSet
from kuberuntime.objects.core import Pod
from kuberuntime.objects.storage import PersistentVolumeClaim

T = TypeVar("T", bound=Deployment | ReplicaSet | StatefulSet)
_POD_INDEX = "apps.kubernetes.io/pod-index"


class _Replicated(OwnerKind[T]):
    count_field, gang_by_default = "spec.replicas", False

    def __init__(self, api: Kind[T]) -> None:
        self.api = api

    def pod_sets(self, obj: T) -> list[PodSet]:
        return [PodSet(obj.spec.template, obj.spec.replicas)]


class _Deployments(_Replicated[Deployment]):
    def submitted(self, obj: Deployment) -> tuple[Kind[Any], Any]:
        return kinds.REPLICA_SET, ReplicaSet(obj.metadata, obj.spec)

    def pod_labels(self, obj: Deployment, index: int) -> dict[str, str]:
        return {"pod-template-hash": _revision(obj)}


class _StatefulSets(_Replicated[StatefulSet]):
    def owner(self, obj: StatefulSet) -> Owner:
        ordered = obj.spec.pod_management_policy != "Parallel"
        return replace(super().owner(obj), ordered=ordered, first_ordinal=obj.spec.ordinals.start)

    def pod_labels(self, obj: StatefulSet, index: int) -> dict[str, str]:
        return {
            "statefulset.kubernetes.io/pod-name": f"{obj.metadata.name}-{index}",
            _POD_INDEX: str(index),
            "controller-revision-hash": f"{obj.metadata.name}-{_revision(obj)}",
        }

    def claim_templates(self, obj: StatefulSet) -> Sequence[PersistentVolumeClaim]:
        return obj.spec.volume_claim_templates


def _revision(obj: Deployment | StatefulSet) -> str:
    return xxhash.xxh32_hexdigest(obj.uid.encode())  # it only has to be unlike any other


def _late(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[Late]:
    """An ordered StatefulSet and a rollout both go on as their new pods turn Ready."""
    for pods in by_controller(members):
        if (owner := owners.of(pods[0])) and owner.ordered:
            yield Late(owner.size - len(pods), pods[0])
        elif owner and (above := owners.above(owner)) and above.kind == "Deployment":
            yield Late(above.size - owner.size, pods[0])


DEPLOYMENT = WorkloadKind(_Deployments(kinds.DEPLOYMENT), late=_late)
REPLICA_SET = WorkloadKind(_Replicated(kinds.REPLICA_SET))
STATEFUL_SET = WorkloadKind(_StatefulSets(kinds.STATEFUL_SET), rank_key=_POD_INDEX)
