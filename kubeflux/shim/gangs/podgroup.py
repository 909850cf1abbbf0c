"""scheduler-plugins' PodGroup, and Fluence's labels, which stand in for one."""

from collections.abc import Mapping, Sequence

from kubeflux.shim.gangs.model import Declaration, Incomplete, Role, Sources, missing, positive
from kubeflux.shim.gangs.owners import GROUP_SIZE, Owners
from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import Quantity
from kuberuntime.quantity import amount
from sidecar.annotations import POD_GROUP
from sidecar.wire import group_hold


class PodGroupReader:
    kind = "PodGroup"

    def __init__(self, sources: Sources, owners: Owners) -> None:
        self._groups, self._owners = sources.declarations(kinds.POD_GROUP, self.kind), owners

    def group_of(self, pod: Pod) -> str | None:
        return pod.metadata.labels.get(POD_GROUP) or self._owners.label(pod, POD_GROUP)

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        group = self._groups.get(key)
        if group is None:
            size = self._size_by_labels(pods)
            if size is None:
                return missing(self._groups, self.kind, key)
            return Declaration(Role(size, pods), holds=[group_hold(key)])
        spec, meta = group.spec, group.metadata
        return Declaration(
            Role(max(spec.min_member, 1), pods),
            meta.annotations,
            meta.creation_timestamp,
            timeout=spec.schedule_timeout_seconds or None,
            spare=spare(spec.min_resources),
            holds=[group_hold(key)],
        )

    def _size_by_labels(self, pods: Sequence[Pod]) -> int | None:
        """Fluence's rule: the label, else the size of an owner that names the group."""
        owner, label = self._owners.of(pods[0]), self._owners.label(pods[0], GROUP_SIZE)
        if owner and owner.kind == "StatefulSet" and owner.at_once == 1:
            return 1 if label or POD_GROUP in owner.labels else None
        if label:
            return positive(label, GROUP_SIZE)
        return owner.at_once if owner and POD_GROUP in owner.labels else None


def spare(min_resources: Mapping[str, Quantity]) -> dict[str, int]:
    return {name: amount(name, total) for name, total in min_resources.items() if name != "pods"}
