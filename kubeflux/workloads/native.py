"""Kubernetes' own gangs: the Workload of 1.35, and the PodGroup of later releases."""

from collections.abc import Sequence

from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.model import Declaration, Incomplete, Reader, Role, Sources, missing
from kubeflux.workloads.owners import Owners
from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from kuberuntime.objects.gangs import SchedulingPolicy, Workload
from kuberuntime.objects.meta import split_key
from sidecar.api.groups import native_group, workload_group
from sidecar.api.ids import GangId


class NativePodGroupReader(Reader):
    kind, has_priority = "NativePodGroup", True

    def __init__(self, sources: Sources, _: Owners) -> None:
        self._sources = sources
        self._versions = [sources.declarations(kind, self.kind) for kind in kinds.NATIVE_POD_GROUPS]

    def group_of(self, pod: Pod) -> str | None:
        return native_group(pod)

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        group = next((found for store in self._versions if (found := store.get(key))), None)
        if group is None:
            store = next((each for each in self._versions if each.forbidden), self._versions[0])
            return missing(store, "PodGroup (scheduling.k8s.io)", key)
        spec, meta = group.spec, group.metadata
        if spec.parent_composite_pod_group_name:
            raise ValueError("a CompositePodGroup is not supported")
        required = next((each.key for each in spec.scheduling_constraints.topology), None)
        root = Role(_minimum(spec.scheduling_policy), pods, required=required)
        may_preempt = spec.preemption_policy != "Never" and self._sources.may_preempt(
            spec.priority_class_name
        )
        return Declaration(
            root,
            meta.annotations,
            meta.creation_timestamp,
            spec.priority,
            may_preempt=may_preempt,
            labels=meta.labels,
        )


class WorkloadReader(Reader):
    """A gang's name is "workload:group:replica"."""

    kind = "Workload"

    def __init__(self, sources: Sources, _: Owners) -> None:
        self._changed = sources.changed
        self._workloads = sources.cache.store(kinds.WORKLOAD)
        self._workloads.subscribe(self._on_workload)
        self._waiting: dict[str, str] = {}  # a Workload's spec never changes, so only its coming is news

    def group_of(self, pod: Pod) -> str | None:
        return workload_group(pod)

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        name, _, rest = key.partition(":")
        workload = self._workloads.get(name)
        if workload is None:
            if len(self._waiting) > 10_000:
                del self._waiting[next(iter(self._waiting))]
            self._waiting[key] = name
            return missing(self._workloads, self.kind, name)
        for group in workload.spec.pod_groups:
            if group.name == rest.partition(":")[0]:
                meta = workload.metadata
                return Declaration(
                    Role(_minimum(group.policy), pods),
                    meta.annotations,
                    meta.creation_timestamp,
                    labels=meta.labels,
                )
        return Incomplete(f"Workload {name} has no pod group {rest.partition(':')[0]}")

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        for key in [key for key, name in self._waiting.items() if new and name == new.metadata.key]:
            del self._waiting[key]
            self._changed(GangId(self.kind, *split_key(key)))


def _minimum(policy: SchedulingPolicy) -> int:
    return max(policy.gang.min_count, 1) if policy.gang else 1


POD_GROUP = WorkloadKind(reader=NativePodGroupReader, groups=kinds.NATIVE_POD_GROUPS)
WORKLOAD = WorkloadKind(reader=WorkloadReader, groups=(kinds.WORKLOAD,))
