"""A pod's place in its job, so that neighbouring ranks can get neighbouring nodes."""

from kuberuntime.objects.core import Pod

RANK_KEYS = (
    "kueue.x-k8s.io/pod-group-pod-index",
    "grove.io/podclique-pod-index",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
)
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"


def rank(pod: Pod) -> tuple[int, int, str, int]:
    """A sort key. Pods with no index, such as launchers, go first, in the natural order of their names."""
    meta = pod.metadata
    for key in RANK_KEYS:
        if index := meta.labels.get(key) or meta.annotations.get(key):
            return _number(meta.labels.get(_JOB_INDEX, "")), _number(index), meta.name, 0
    stem = meta.name.rstrip("0123456789")
    return -1, -1, stem, _number(meta.name[len(stem) :])


def _number(text: str) -> int:
    return int(text) if len(text) < 19 and text.isascii() and text.isdigit() else 0
