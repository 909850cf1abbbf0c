"""Kueue's plain pod groups."""

from collections.abc import Iterator, Sequence

from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Declaration, Incomplete, Reader, Role, positive
from kubeflux.workloads.owners import Owners
from kuberuntime.objects.core import Pod
from sidecar.api.groups import kueue_group

_COUNT = "kueue.x-k8s.io/pod-group-total-count"
_FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"


class KueueReader(Reader):
    kind = "KueuePodGroup"

    def group_of(self, pod: Pod) -> str | None:
        return kueue_group(pod)

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        counts = {pod.metadata.annotations.get(_COUNT, "") for pod in pods}
        return Declaration(Role(max(positive(count, _COUNT) for count in counts), pods))


def _late(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[Late]:
    """Fast admission is for groups whose first pod must run before the others are made."""
    alone = len(members) == 1 and members[0].metadata.annotations.get(_FAST_ADMISSION) == "true"
    if alone and owners.of(members[0]) is None:
        yield Late(root.total_minimum, certain=False)


KIND = WorkloadKind(reader=lambda *_: KueueReader(), annotations=("kueue.x-k8s.io/pod",), late=_late)
