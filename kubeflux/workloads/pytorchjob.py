"""Kubeflow's PyTorchJob."""

from dataclasses import replace as amend

from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.kubeflow import Replicas, TrainingKind, TrainingSpec, replica_sets
from kubeflux.workloads.owner_kind import PodSet
from kuberuntime import kinds
from kuberuntime.objects.meta import Model, Object


class _Elastic(Model, frozen=True):
    min_replicas: int | None = None


class _Spec(TrainingSpec, frozen=True):
    pytorch_replica_specs: dict[str, Replicas] = {}
    elastic_policy: _Elastic = _Elastic()


class PyTorchJob(Object, frozen=True):
    spec: _Spec = _Spec()


class _PyTorchJobs(TrainingKind[PyTorchJob]):
    api = kinds.register("kubeflow.org/v1", "PyTorchJob", "pytorchjobs", PyTorchJob)
    count_field, ranks_across_roles = "spec.pytorchReplicaSpecs", True

    def pod_sets(self, obj: PyTorchJob) -> list[PodSet]:
        least = obj.spec.elastic_policy.min_replicas
        return [
            amend(each, optional=max(each.count - least, 0)) if least and each.role == "worker" else each
            for each in replica_sets(obj.spec.pytorch_replica_specs, "pytorchReplicaSpecs")
        ]

    def stated_minimum(self, obj: PyTorchJob) -> int | None:
        return obj.spec.minimum


KIND = WorkloadKind(_PyTorchJobs())
