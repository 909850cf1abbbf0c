"""Which group a pod says that it belongs to. The shim reads it of our pods, and the sidecar of everyone's."""

from collections.abc import Callable, Mapping

from kuberuntime.objects.core import Pod
from kuberuntime.objects.gangs import VolcanoPodGroupSpec
from sidecar.api.annotations import POD_GROUP
from sidecar.api.ids import GangId

_GROVE = "grove.io/podgang"
_KUEUE = "kueue.x-k8s.io/pod-group-name"
_VOLCANO_TASK = "volcano.sh/task-spec"
_VOLCANO_GROUP, _VOLCANO_OWN_GROUP = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"
VOLCANO_KEYS = (_VOLCANO_GROUP, _VOLCANO_OWN_GROUP, _VOLCANO_TASK)
GROUP_LABELS = (POD_GROUP, _GROVE, _KUEUE)


def grove_group(pod: Pod) -> str | None:
    return pod.metadata.labels.get(_GROVE)


def native_group(pod: Pod) -> str | None:
    return pod.spec.scheduling_group.pod_group_name if pod.spec.scheduling_group else None


def workload_group(pod: Pod) -> str | None:
    ref = pod.spec.workload_ref
    return f"{ref.name}:{ref.pod_group}:{ref.pod_group_replica_key}".rstrip(":") if ref else None


def volcano_group(pod: Pod) -> str | None:
    notes = pod.metadata.annotations
    return notes.get(_VOLCANO_GROUP) or notes.get(_VOLCANO_OWN_GROUP)


def volcano_task(pod: Pod) -> str:
    return pod.metadata.annotations.get(_VOLCANO_TASK) or pod.metadata.labels.get(_VOLCANO_TASK, "")


def volcano_task_minimums(spec: VolcanoPodGroupSpec) -> Mapping[str, int]:
    """Volcano ignores them all when `minMember` is below their sum."""
    return spec.min_task_member if spec.min_member >= sum(spec.min_task_member.values()) else {}


def kueue_group(pod: Pod) -> str | None:
    return pod.metadata.annotations.get(_KUEUE) or pod.metadata.labels.get(_KUEUE)


_BY_PRECEDENCE: tuple[tuple[str, Callable[[Pod], str | None]], ...] = (
    ("PodGang", grove_group),
    ("NativePodGroup", native_group),
    ("Workload", workload_group),
    ("PodGroup", lambda pod: pod.metadata.labels.get(POD_GROUP)),
    ("VolcanoPodGroup", volcano_group),
    ("KueuePodGroup", kueue_group),
)


def declared_gang(pod: Pod) -> GangId | None:
    for kind, group_of in _BY_PRECEDENCE:
        if name := group_of(pod):
            return GangId(kind, pod.metadata.namespace, name)
    return None
