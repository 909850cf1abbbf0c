"""Kubeflow's MPIJob. Its launcher belongs to a Job."""

from dataclasses import replace as amend

from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.kubeflow import (
    JOB_ROLE,
    REPLICA_INDEX,
    Replicas,
    TrainingKind,
    TrainingSpec,
    replica_sets,
)
from kubeflux.workloads.operator_kind import Seat
from kubeflux.workloads.owner_kind import Owner, PodSet
from kuberuntime import kinds
from kuberuntime.objects.meta import Object


class _Spec(TrainingSpec, frozen=True):
    mpi_replica_specs: dict[str, Replicas] = {}
    launcher_creation_policy: str = "AtStartup"
    run_launcher_as_worker: bool = False


class MPIJob(Object, frozen=True):
    spec: _Spec = _Spec()


class _MPIJobs(TrainingKind[MPIJob]):
    api = kinds.register("kubeflow.org/v2beta1", "MPIJob", "mpijobs", MPIJob)
    count_field, role_label = "spec.mpiReplicaSpecs", JOB_ROLE

    def pod_sets(self, obj: MPIJob) -> list[PodSet]:
        spec = obj.spec
        sets = replica_sets(spec.mpi_replica_specs, "mpiReplicaSpecs")
        waits = spec.launcher_creation_policy == "WaitForWorkersReady" and len(sets) > 1
        return [
            amend(each, late=waits)
            if each.role == "launcher"
            else amend(each, first=int(spec.run_launcher_as_worker))
            for each in sets
        ]

    def seat_labels(self, owner: Owner, seat: Seat, gang: int = 0) -> dict[str, str]:
        labels = super().seat_labels(owner, seat)
        if seat.role == "launcher" and not any(each.first for each in owner.sets):
            del labels[REPLICA_INDEX]
        return labels

    def stated_minimum(self, obj: MPIJob) -> int | None:
        return obj.spec.minimum


KIND = WorkloadKind(_MPIJobs())
