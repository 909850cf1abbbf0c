"""A pod's place in its job, so that neighbouring ranks can get neighbouring nodes."""

from collections.abc import Sequence

from kubeflux.workloads.kubeflow import JOB_ROLE, REPLICA_INDEX, REPLICA_TYPE
from kubeflux.workloads.lws import WORKER_INDEX
from kubeflux.workloads.model import index_of, number_in
from kubeflux.workloads.registry import KINDS
from kuberuntime.objects.core import Pod

_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_STATED_INDEX = "kueue.x-k8s.io/pod-group-pod-index"
_OFFSET = "kueue.x-k8s.io/pod-index-offset"


def rank(pod: Pod) -> tuple[int, int, str, int]:
    """A sort key. Pods with no index, such as launchers, go first, in the natural order of their names."""
    meta = pod.metadata
    labels, notes = meta.labels, meta.annotations
    index = labels.get(_STATED_INDEX) or notes.get(_STATED_INDEX)
    for kind in KINDS:
        if index := index or (kind.rank_key and (labels.get(kind.rank_key) or notes.get(kind.rank_key))):
            return number_in(labels.get(_JOB_INDEX, "")), number_in(index), meta.name, 0
    stem = meta.name.rstrip("0123456789")
    return -1, -1, stem, number_in(meta.name[len(stem) :])


def places(pods: Sequence[Pod], first_index: int) -> list[tuple[int, int]]:
    """Each pod's Job, and its rank there counted from 0. The pods are one pod set, in rank order.

    `first_index` is where their owner starts counting, unless the pods say otherwise.
    """
    found = [rank(pod)[:2] for pod in pods]
    lowest = min((index for _, index in found), default=-1)
    if lowest < 0:
        return [(0, position) for position in range(len(pods))]
    types = [pod.metadata.labels.get(REPLICA_TYPE) for pod in pods]
    if "master" in types:  # a PyTorchJob's workers count from 0 too, and rank after the master
        return [(job, index + (each == "worker")) for (job, index), each in zip(found, types, strict=True)]
    stated = index_of(pods[-1], _OFFSET)
    offset = first_index if stated is None else stated
    return [(job, index - offset) for job, index in found] if offset <= lowest else found


def leads(pod: Pod) -> bool:
    """Whether it takes index 0 from its workers, as a leader does, and a launcher that is a worker too."""
    launcher = pod.metadata.labels.get(JOB_ROLE) == "launcher"
    return index_of(pod, REPLICA_INDEX if launcher else WORKER_INDEX) == 0
