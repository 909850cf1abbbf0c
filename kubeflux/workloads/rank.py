"""A pod's place in its job, so that neighbouring ranks can get neighbouring nodes."""

from collections.abc import Sequence

from kuberuntime.objects.core import Pod

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
MPI_ROLE = "training.kubeflow.org/job-role"
RANK_KEYS = (
    "kueue.x-k8s.io/pod-group-pod-index",
    "grove.io/podclique-pod-index",
    "training.kubeflow.org/replica-index",
    WORKER_INDEX,
    COMPLETION_INDEX,
    "apps.kubernetes.io/pod-index",
)
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_OFFSET = "kueue.x-k8s.io/pod-index-offset"
_REPLICA_TYPE = "training.kubeflow.org/replica-type"


def rank(pod: Pod) -> tuple[int, int, str, int]:
    """A sort key. Pods with no index, such as launchers, go first, in the natural order of their names."""
    meta = pod.metadata
    for key in RANK_KEYS:
        if index := meta.labels.get(key) or meta.annotations.get(key):
            return _number(meta.labels.get(_JOB_INDEX, "")), _number(index), meta.name, 0
    stem = meta.name.rstrip("0123456789")
    return -1, -1, stem, _number(meta.name[len(stem) :])


def places(pods: Sequence[Pod], first_index: int) -> list[tuple[int, int]]:
    """Each pod's Job, and its rank there counted from 0. The pods are one pod set, in rank order.

    `first_index` is where their owner starts counting, unless the pods say otherwise.
    """
    found = [rank(pod)[:2] for pod in pods]
    lowest = min((index for _, index in found), default=-1)
    if lowest < 0:
        return [(0, position) for position in range(len(pods))]
    types = [pod.metadata.labels.get(_REPLICA_TYPE) for pod in pods]
    if "master" in types:  # a PyTorchJob's workers count from 0 too, and rank after the master
        return [(job, index + (each == "worker")) for (job, index), each in zip(found, types, strict=True)]
    stated = index_of(pods[-1], _OFFSET)
    offset = first_index if stated is None else stated
    return [(job, index - offset) for job, index in found] if offset <= lowest else found


def leads(pod: Pod) -> bool:
    """Whether it takes index 0 from its workers, as a leader does, and a launcher that is a worker too."""
    launcher = pod.metadata.labels.get(MPI_ROLE) == "launcher"
    return index_of(pod, "training.kubeflow.org/replica-index" if launcher else WORKER_INDEX) == 0


def index_of(pod: Pod, key: str) -> int | None:
    """The number in a label, else in an annotation."""
    text = pod.metadata.labels.get(key) or pod.metadata.annotations.get(key)
    return _number(text) if text else None


def _number(text: str) -> int:
    return int(text) if len(text) < 19 and text.isascii() and text.isdigit() else 0
