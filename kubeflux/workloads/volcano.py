"""Volcano's PodGroup."""

from collections.abc import Iterator, Sequence

from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Declaration, Incomplete, Reader, Role, Sources, missing
from kubeflux.workloads.owners import Owners
from kubeflux.workloads.podgroup import on_nodes
from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from sidecar.api.groups import VOLCANO_KEYS, volcano_group, volcano_task, volcano_task_minimums


class VolcanoReader(Reader):
    kind, has_priority = "VolcanoPodGroup", True

    def __init__(self, sources: Sources, _: Owners) -> None:
        self._groups, self._sources = sources.declarations(kinds.VOLCANO_POD_GROUP, self.kind), sources

    def group_of(self, pod: Pod) -> str | None:
        return volcano_group(pod)

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        group = self._groups.get(key)
        if group is None:
            return missing(self._groups, self.kind, key)
        spec, meta = group.spec, group.metadata
        if spec.network_topology and spec.network_topology.mode == "hard":
            raise ValueError("a hard networkTopology is not supported; use kubeflux.io/required-topology")
        if spec.sub_group_policy:
            raise ValueError("subGroupPolicy is not supported; use kubeflux.io/slice-topology")
        tasks: dict[str, list[Pod]] = {name: [] for name in spec.min_task_member}
        for pod in pods:
            task = volcano_task(pod)
            tasks.setdefault(task if task in tasks else "", []).append(pod)
        minimums = {name: max(count, 0) for name, count in volcano_task_minimums(spec).items()}
        roles = [Role(minimums.get(name, 0), members, name=name) for name, members in tasks.items()]
        return Declaration(
            Role(max(spec.min_member, 1), roles=roles),
            meta.annotations,
            meta.creation_timestamp,
            self._sources.priority(spec.priority_class_name),
            min_resources=on_nodes(spec.min_resources),
            labels=meta.labels,
            queue=spec.queue,
            may_preempt=self._sources.may_preempt(spec.priority_class_name),
        )


def _late(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[Late]:
    """A Volcano Job's tasks that have no pod at all: `dependsOn`."""
    if "volcano.sh/job-name" in members[0].metadata.labels:
        yield from (Late(task.minimum, certain=False, role=task) for task in root.roles if not task.pods)


KIND = WorkloadKind(
    reader=VolcanoReader, groups=(kinds.VOLCANO_POD_GROUP,), annotations=VOLCANO_KEYS, late=_late
)
