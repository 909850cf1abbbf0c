"""What Spark's pods say."""

from collections.abc import Iterator, Sequence

from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Role
from kubeflux.workloads.owners import Owners
from kuberuntime.objects.core import Pod


def _late(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[Late]:
    """The running driver makes the executors."""
    if any(pod.metadata.labels.get("spark-role") == "driver" and not pod.spec.node_name for pod in members):
        yield Late(root.total_minimum)


KIND = WorkloadKind(late=_late)
