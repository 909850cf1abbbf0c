"""scheduler-plugins' PodGroup, and Fluence's labels, which stand in for one."""

from collections.abc import Mapping, Sequence

from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.model import Declaration, Incomplete, Reader, Role, Sources, missing, positive
from kubeflux.workloads.owner_kind import GROUP_SIZE
from kubeflux.workloads.owners import Owners
from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import Quantity
from kuberuntime.quantity import amount
from sidecar.api.annotations import POD_GROUP
from sidecar.api.ids import HoldKey


class PodGroupReader(Reader):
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
            return Declaration(Role(size, pods), holds=[HoldKey.of_group(key)])
        spec, meta = group.spec, group.metadata
        return Declaration(
            Role(max(spec.min_member, 1), pods),
            meta.annotations,
            meta.creation_timestamp,
            timeout=spec.schedule_timeout_seconds or None,
            min_resources=on_nodes(spec.min_resources),
            holds=[HoldKey.of_group(key)],
            labels=meta.labels,
        )

    def _size_by_labels(self, pods: Sequence[Pod]) -> int | None:
        """Fluence's rule: the label, else the size of an owner that names the group."""
        owner, label = self._owners.of(pods[0]), self._owners.label(pods[0], GROUP_SIZE)
        if owner and owner.ordered:
            return 1 if label or POD_GROUP in owner.labels else None
        if label:
            return positive(label, GROUP_SIZE)
        return owner.size if owner and POD_GROUP in owner.labels else None


def on_nodes(min_resources: Mapping[str, Quantity]) -> dict[str, int]:
    """What nodes must have free. Volcano writes the keys of a ResourceQuota, most of which are not about nodes."""
    totals: dict[str, int] = {}
    for key, total in min_resources.items():
        if _is_on_nodes(name := key.removeprefix("requests.")):
            totals[name] = max(totals.get(name, 0), amount(name, total))
    return totals


def _is_on_nodes(resource: str) -> bool:
    domain, extended, _ = resource.partition("/")
    if not extended:
        return resource in ("cpu", "memory", "ephemeral-storage") or resource.startswith("hugepages-")
    of_claims = domain.endswith((".storageclass.storage.k8s.io", ".deviceclass.resource.k8s.io"))
    return not (of_claims or domain == "count" or domain.startswith("limits."))


KIND = WorkloadKind(reader=PodGroupReader, groups=(kinds.POD_GROUP,))
