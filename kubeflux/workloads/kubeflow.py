"""What the pods of Kubeflow's PyTorchJob, TFJob and MPIJob say."""

from collections.abc import Iterator, Sequence

from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Role
from kubeflux.workloads.owners import Owners
from kuberuntime.objects.core import Pod

JOB_ROLE = "training.kubeflow.org/job-role"
REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"


def _late(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[Late]:
    """An MPIJob may make its launcher's Job only when the workers are Ready."""
    if all(pod.metadata.labels.get(JOB_ROLE) == "worker" for pod in members):
        mpi_job = members[0].metadata.controller
        if not (mpi_job and owners.jobs_under(mpi_job.uid)):
            yield Late(1, certain=False)


KIND = WorkloadKind(rank_key=REPLICA_INDEX, late=_late)
