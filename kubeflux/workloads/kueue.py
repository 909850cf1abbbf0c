"""Kueue's plain pod groups."""

from collections.abc import Sequence

from kubeflux.workloads.model import Declaration, Incomplete, Role, positive
from kuberuntime.objects.core import Pod
from sidecar.api.groups import kueue_group

_COUNT = "kueue.x-k8s.io/pod-group-total-count"


class KueueReader:
    kind = "KueuePodGroup"

    def group_of(self, pod: Pod) -> str | None:
        return kueue_group(pod)

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        counts = {pod.metadata.annotations.get(_COUNT, "") for pod in pods}
        return Declaration(Role(max(positive(count, _COUNT) for count in counts), pods))
