"""Grove's PodGang: a minimum for each pod group, and topology three deep."""

from collections.abc import Sequence

from msgspec.structs import replace

from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.model import Declaration, Incomplete, Reader, Role, Sources, missing
from kubeflux.workloads.owners import Owners
from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from kuberuntime.objects.gangs import PodGang, PodGangStatus, TopologyConstraint
from sidecar.api.groups import grove_group
from sidecar.api.ids import GangId


class GroveReader(Reader):
    kind, has_priority = "PodGang", True

    def __init__(self, sources: Sources, _: Owners) -> None:
        self._sources = sources
        self._gangs = sources.cache.digest(kinds.POD_GANG, _declared)
        self._gangs.index("pod", _references)
        self._gangs.subscribe(self._on_gang)

    def group_of(self, pod: Pod) -> str | None:
        if name := grove_group(pod):
            return name
        gangs = self._gangs.lookup("pod", pod.metadata.key) if len(self._gangs) else ()
        return gangs[0].metadata.name if gangs else None

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        gang = self._gangs.get(key)
        if gang is None:
            return missing(self._gangs, self.kind, key)
        if gang.status.conditions:
            return Incomplete(f"PodGang {key} is not Initialized: its operator is still making pods")
        spec, meta = gang.spec, gang.metadata
        group_of = {each.name: group.name for group in spec.pod_groups for each in group.pod_references}
        members: dict[str, list[Pod]] = {}
        for pod in pods:
            members.setdefault(group_of.get(pod.metadata.name, ""), []).append(pod)
        groups = {
            group.name: _role(
                group.topology_constraint,
                Role(max(group.min_replicas, 0), members.get(group.name, []), name=group.name),
            )
            for group in spec.pod_groups
        }
        packed = []
        for config in spec.topology_constraint_group_configs:
            if strays := [name for name in config.pod_group_names if name not in groups]:
                raise ValueError(
                    f"group config {config.name} names {strays[0]}, which is unknown or named twice"
                )
            roles = [groups.pop(name) for name in dict.fromkeys(config.pod_group_names)]
            packed.append(_role(config.topology_constraint, Role(0, roles=roles, name=config.name)))
        root = _role(spec.topology_constraint, Role(0, roles=[*packed, *groups.values()]))
        return Declaration(
            root,
            meta.annotations,
            meta.creation_timestamp,
            self._sources.priority(spec.priority_class_name),
            labels=meta.labels,
            may_preempt=self._sources.may_preempt(spec.priority_class_name),
        )

    def _on_gang(self, old: PodGang | None, new: PodGang | None) -> None:
        if gang := new or old:
            self._sources.changed(GangId(self.kind, gang.metadata.namespace, gang.metadata.name))


def _role(constraint: TopologyConstraint, role: Role) -> Role:
    pack = constraint.pack_constraint
    role.required, role.preferred = pack.required or None, pack.preferred or None
    return role


def _references(gang: PodGang) -> list[str]:
    return [
        f"{gang.metadata.namespace}/{each.name}"
        for group in gang.spec.pod_groups
        for each in group.pod_references
    ]


def _declared(gang: PodGang) -> PodGang:
    """Of the status, only a condition that holds the gang back."""
    unready = tuple(
        each for each in gang.status.conditions if (each.type, each.status) == ("Initialized", "False")
    )
    return PodGang(replace(gang.metadata, resource_version=""), gang.spec, PodGangStatus(conditions=unready))


KIND = WorkloadKind(reader=GroveReader, groups=(kinds.POD_GANG,), rank_key="grove.io/podclique-pod-index")
