"""Kubeflow's TFJob."""

from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.kubeflow import Replicas, TrainingKind, TrainingSpec, replica_sets
from kubeflux.workloads.owner_kind import PodSet
from kuberuntime import kinds
from kuberuntime.objects.meta import Object


class _Spec(TrainingSpec, frozen=True):
    tf_replica_specs: dict[str, Replicas] = {}


class TFJob(Object, frozen=True):
    spec: _Spec = _Spec()


class _TFJobs(TrainingKind[TFJob]):
    api, count_field = kinds.register("kubeflow.org/v1", "TFJob", "tfjobs", TFJob), "spec.tfReplicaSpecs"

    def pod_sets(self, obj: TFJob) -> list[PodSet]:
        return replica_sets(obj.spec.tf_replica_specs, "tfReplicaSpecs")

    def stated_minimum(self, obj: TFJob) -> int | None:
        return obj.spec.minimum


KIND = WorkloadKind(_TFJobs())
