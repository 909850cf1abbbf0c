"""What Kubeflow's PyTorchJob, TFJob and MPIJob have in common."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Role
from kubeflux.workloads.operator_kind import OperatorKind, Seat, number
from kubeflux.workloads.owner_kind import Owner, PodSet
from kubeflux.workloads.owners import Owners
from kuberuntime.objects.core import Pod, PodTemplate
from kuberuntime.objects.meta import Model, Object

T = TypeVar("T", bound=Object)
JOB_ROLE = "training.kubeflow.org/job-role"
REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"
_LEADERS = ("master", "chief", "launcher")


class Replicas(Model, frozen=True):
    replicas: int = 1
    template: PodTemplate = PodTemplate()


class _Scheduling(Model, frozen=True):
    min_available: int | None = None


class _RunPolicy(Model, frozen=True):
    scheduling_policy: _Scheduling = _Scheduling()


class TrainingSpec(Model, frozen=True):
    run_policy: _RunPolicy = _RunPolicy()

    @property
    def minimum(self) -> int | None:
        return self.run_policy.scheduling_policy.min_available or None


def replica_sets(specs: Mapping[str, Replicas], field: str) -> list[PodSet]:
    """In rank order."""
    sets = [
        PodSet(each.template, each.replicas, role=role.lower(), path=("spec", field, role, "template"))
        for role, each in specs.items()
    ]
    return sorted(sets, key=lambda each: (each.role not in _LEADERS, each.role != "worker", each.role))


class TrainingKind(OperatorKind[T]):
    role_label, essential = REPLICA_TYPE, _LEADERS
    end_conditions, controls = ("Succeeded", "Failed"), ("runPolicy",)

    def seat(self, labels: Mapping[str, str]) -> Seat:
        return Seat(labels.get(self.role_label, "").lower(), 0, number(labels, REPLICA_INDEX))

    def seat_labels(self, owner: Owner, seat: Seat, gang: int = 0) -> dict[str, str]:
        return {
            "training.kubeflow.org/job-name": owner.name,
            self.role_label: seat.role,
            REPLICA_INDEX: str(seat.number),
        }


def _late(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[Late]:
    """An MPIJob may make its launcher's Job only when the workers are Ready."""
    if all(pod.metadata.labels.get(JOB_ROLE) == "worker" for pod in members):
        mpi_job = members[0].metadata.controller
        if not (mpi_job and owners.jobs_under(mpi_job.uid)):
            yield Late(1, certain=False)


KIND = WorkloadKind(rank_key=REPLICA_INDEX, late=_late)
