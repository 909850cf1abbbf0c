"""scheduler-plugins' PodGroup."""

from collections.abc import Sequence

from msgspec.structs import replace

from kubeflux.shim.gangs.model import Declaration, Incomplete, Role, Sources
from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from kuberuntime.objects.gangs import PodGroup
from kuberuntime.quantity import amount
from sidecar.annotations import POD_GROUP
from sidecar.wire import group_hold


class PodGroupReader:
    kind = "PodGroup"

    def __init__(self, sources: Sources) -> None:
        self._changed = sources.changed
        self._groups = sources.cache.digest(kinds.POD_GROUP, _declared)
        self._groups.subscribe(self._on_group)

    def group_of(self, pod: Pod) -> str | None:
        return pod.metadata.labels.get(POD_GROUP) or None

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        group = self._groups.get(key)
        if group is None:
            why = self._groups.unreadable.get(key)
            return Incomplete(
                f"PodGroup {key} cannot be read: {why}" if why else f"PodGroup {key} does not exist"
            )
        spec = group.spec
        return Declaration(
            Role(max(spec.min_member, 1), pods),
            annotations=group.metadata.annotations,
            created=group.metadata.creation_timestamp,
            timeout=spec.schedule_timeout_seconds or None,
            spare={name: amount(name, total) for name, total in spec.min_resources.items() if name != "pods"},
            holds=[group_hold(key)],
        )

    def _on_group(self, old: PodGroup | None, new: PodGroup | None) -> None:
        if group := new or old:
            self._changed(self.kind, group.metadata.key)


def _declared(group: PodGroup) -> PodGroup:
    """Without what a status update changes."""
    return PodGroup(replace(group.metadata, resource_version=""), group.spec)
