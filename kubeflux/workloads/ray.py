"""KubeRay's RayCluster, and the RayJob that makes one and then submits to it."""

from collections.abc import Mapping
from typing import TypeVar

from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.operator_kind import OperatorKind, Seat, number
from kubeflux.workloads.owner_kind import FieldPath, Owner, PodSet
from kuberuntime import kinds
from kuberuntime.kinds import Json
from kuberuntime.objects.core import Container, PodSpec, PodTemplate, ResourceRequirements
from kuberuntime.objects.meta import Model, Object

T = TypeVar("T", bound=Object)
_TYPE, _GROUP = "ray.io/node-type", "ray.io/group"
_HEAD, _SUBMITTER = "headgroup", "job-submitter"
_DEFAULT_SUBMITTER = PodTemplate(
    spec=PodSpec(
        containers=(Container("submitter", ResourceRequirements({"cpu": "500m", "memory": "200Mi"})),)
    )
)


class _Head(Model, frozen=True):
    template: PodTemplate = PodTemplate()


class _Workers(_Head, frozen=True):
    group_name: str = ""
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1
    suspend: bool = False


class _ClusterSpec(Model, frozen=True):
    head_group_spec: _Head = _Head()
    worker_group_specs: tuple[_Workers, ...] = ()
    enable_in_tree_autoscaling: bool = False


class RayCluster(Object, frozen=True):
    spec: _ClusterSpec = _ClusterSpec()


class _JobSpec(Model, frozen=True):
    ray_cluster_spec: _ClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: PodTemplate | None = None


class RayJob(Object, frozen=True):
    spec: _JobSpec = _JobSpec()


def _cluster_sets(spec: _ClusterSpec, path: FieldPath) -> list[PodSet]:
    sets = [PodSet(spec.head_group_spec.template, 1, role=_HEAD, path=(*path, "headGroupSpec", "template"))]
    for at, group in enumerate(spec.worker_group_specs):
        replicas = 0 if group.suspend else min(max(group.replicas, group.min_replicas), group.max_replicas)
        spare = max(replicas - group.min_replicas, 0) if spec.enable_in_tree_autoscaling else 0
        sets.append(
            PodSet(
                group.template,
                replicas * group.num_of_hosts,
                role=group.group_name,
                optional=spare * group.num_of_hosts,
                path=(*path, "workerGroupSpecs", at, "template"),
            )
        )
    return sets


class _Ray(OperatorKind[T]):
    essential = (_HEAD,)

    def is_member(self, labels: Mapping[str, str]) -> bool:
        """A deleted cluster's finalizer waits for this Job, which is made once the cluster's pods have gone."""
        return labels.get(_TYPE) != "redis-cleanup"

    def seat(self, labels: Mapping[str, str]) -> Seat:
        """Hosts sort by their replica first, so that those of one replica are neighbours."""
        if labels.get(_TYPE) != "worker":
            return Seat(_HEAD if _TYPE in labels else _SUBMITTER)
        replica = number(labels, "ray.io/worker-group-replica-index") or 0
        return Seat(
            labels.get(_GROUP, ""), 0, (replica << 32) + (number(labels, "ray.io/replica-host-index") or 0)
        )

    def seat_labels(self, owner: Owner, seat: Seat, gang: int = 0) -> dict[str, str]:
        if seat.role == _SUBMITTER:
            return {}
        kind = "head" if seat.role == _HEAD else "worker"
        return {_TYPE: kind, _GROUP: seat.role, "ray.io/cluster": owner.name}


class _RayClusters(_Ray[RayCluster]):
    api = kinds.register("ray.io/v1", "RayCluster", "rayclusters", RayCluster)

    @property
    def can_be_dispatched(self) -> bool:
        """It never ends, so it runs until it is suspended or deleted."""
        return True

    def pod_sets(self, obj: RayCluster) -> list[PodSet]:
        return _cluster_sets(obj.spec, ("spec",))


class _RayJobs(_Ray[RayJob]):
    api, end_conditions = kinds.register("ray.io/v1", "RayJob", "rayjobs", RayJob), ("Complete", "Failed")

    def pod_sets(self, obj: RayJob) -> list[PodSet]:
        spec = obj.spec
        cluster = None if spec.cluster_selector else spec.ray_cluster_spec
        sets = _cluster_sets(cluster, ("spec", "rayClusterSpec")) if cluster else []
        if spec.submission_mode == "K8sJobMode":
            own = spec.submitter_pod_template
            path = ("spec", "submitterPodTemplate") if own else ()
            sets.append(PodSet(own or _DEFAULT_SUBMITTER, 1, role=_SUBMITTER, path=path, late=bool(sets)))
        return sets

    def mirrored(self, shown: Json, remote: Json, earlier_failures: int) -> Json:
        return remote

    def has_ended(self, status: Json) -> bool:
        return status.get("jobDeploymentStatus") in self.end_conditions


JOB, CLUSTER = WorkloadKind(_RayJobs()), WorkloadKind(_RayClusters())
