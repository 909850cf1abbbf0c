"""What the pods of a LeaderWorkerSet say."""

from collections.abc import Iterator, Sequence

from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Role, index_of
from kubeflux.workloads.owners import Owners
from kuberuntime import kinds
from kuberuntime.objects.core import Pod

WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
_SIZE = "leaderworkerset.sigs.k8s.io/size"


def _late(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[Late]:
    """The workers belong to a StatefulSet that is named after their leader."""
    with_workers = {owner.name for pod in members if (owner := pod.metadata.controller)}
    for leader in (pod for pod in members if not pod.spec.node_name and index_of(pod, WORKER_INDEX) == 0):
        meta = leader.metadata
        if meta.name not in with_workers and not owners.has(kinds.STATEFUL_SET, meta.key):
            yield Late(
                (index_of(leader, _SIZE) or root.total_minimum) - 1, certain=_EXCLUSIVE in meta.annotations
            )


KIND = WorkloadKind(rank_key=WORKER_INDEX, annotations=(_EXCLUSIVE, _SIZE), late=_late)
