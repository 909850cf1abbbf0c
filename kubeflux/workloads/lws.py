"""LeaderWorkerSet: each of its groups is a gang."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace as amend

from msgspec.structs import replace

from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Role, index_of
from kubeflux.workloads.operator_kind import OperatorKind, Seat, as_job, number
from kubeflux.workloads.owner_kind import FieldPath, Owner, PodSet
from kubeflux.workloads.owners import Owners
from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.kinds import Json
from kuberuntime.objects.core import Affinity, Pod, PodAffinity, PodAffinityTerm, PodTemplate
from kuberuntime.objects.meta import LabelSelector, Model, Object, Requirement
from sidecar.api.annotations import HOLD
from sidecar.api.wire import MAX_IMAGINED

WORKER_INDEX, _EXCLUSIVE, _SIZE, _NAME, _GROUP, _KEY = (
    f"leaderworkerset.sigs.k8s.io/{each}"
    for each in ("worker-index", "exclusive-topology", "size", "name", "group-index", "group-key")
)
_HELD_GROUP = "kubeflux.io/held-group"  # only the imagined pods of a hold have this label


class _Group(Model, frozen=True):
    size: int = 1
    leader_template: PodTemplate | None = None
    worker_template: PodTemplate = PodTemplate()


class _Spec(Model, frozen=True):
    replicas: int = 1
    startup_policy: str = "LeaderCreated"
    leader_worker_template: _Group = _Group()


class LeaderWorkerSet(Object, frozen=True):
    spec: _Spec = _Spec()


class _LeaderWorkerSets(OperatorKind[LeaderWorkerSet]):
    api = kinds.register(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", LeaderWorkerSet
    )
    name_label, shared_labels, essential, ranks_across_roles = _NAME, (_GROUP, _KEY), ("leader",), True
    exclusive_as_a_whole, has_managed_by = True, False

    @property
    def can_be_dispatched(self) -> bool:
        """It never ends, so it runs until it is deleted."""
        return True

    def pod_sets(self, obj: LeaderWorkerSet) -> list[PodSet]:
        group, level = obj.spec.leader_worker_template, obj.metadata.annotations.get(_EXCLUSIVE, "")
        path = ("spec", "leaderWorkerTemplate")
        worker = PodSet(group.worker_template, 1, path=(*path, "workerTemplate"), exclusive=level)
        leader = amend(worker, role="leader")
        if group.leader_template:
            leader = amend(leader, template=group.leader_template, path=(*path, "leaderTemplate"))
        late = bool(level) or obj.spec.startup_policy == "LeaderReady"
        return [leader, amend(worker, role="worker", count=max(group.size - 1, 0), first=1, late=late)]

    def gangs(self, obj: LeaderWorkerSet) -> int:
        return obj.spec.replicas

    def foreseen(self, obj: LeaderWorkerSet) -> list[PodSet]:
        groups = self.gangs(obj)
        return [
            amend(as_job(each, ""), count=each.count * groups, replicas=groups)
            for each in super().foreseen(obj)
        ]

    def to_hold(self, obj: LeaderWorkerSet, cache: Cache) -> Sequence[PodSet]:
        sets, groups = self.foreseen(obj), self.gangs(obj)
        if not sets[0].exclusive or groups > MAX_IMAGINED:  # so many are refused anyway
            return sets
        return [
            _apart(amend(each, count=each.count // groups, replicas=1), f"{obj.metadata.name}-{group}")
            for group in range(groups)
            for each in sets
        ]

    def counts(self, spec: Json) -> dict[FieldPath, int]:
        return {("replicas",): spec.get("replicas", 1)}

    def gang_name(self, name: str, labels: Mapping[str, str]) -> str:
        return f"{name}-{labels.get(_GROUP, 0)}"

    def sets_for(self, owner: Owner, pod: Pod) -> Sequence[PodSet]:
        """During an update, a group has the size that it was made with."""
        (leader, workers), size = owner.sets, index_of(pod, _SIZE)
        return [leader, amend(workers, count=size - 1) if size else workers]

    def seat(self, labels: Mapping[str, str]) -> Seat:
        index = number(labels, WORKER_INDEX)
        return Seat("leader" if index == 0 else "worker", 0, index)

    def seat_labels(self, owner: Owner, seat: Seat, gang: int = 0) -> dict[str, str]:
        return {
            _NAME: owner.name,
            _GROUP: str(gang),
            _KEY: f"{owner.name}-{gang}",
            WORKER_INDEX: str(seat.number),
        }

    def current(self, owner: Owner, pods: Sequence[Pod], of: Callable[[Pod], Owner | None]) -> Sequence[Pod]:
        """A group restarts with a new leader, which owns a new StatefulSet of workers."""
        leaders = [pod for pod in pods if index_of(pod, WORKER_INDEX) == 0]
        if not leaders:
            return pods
        leader = max(leaders, key=lambda pod: (not pod.metadata.deletion_timestamp, _made(pod)))

        def follows(pod: Pod) -> bool:
            parent, reference = of(pod), pod.metadata.controller
            if parent and reference and parent.controller and parent.controller[1] == "Pod":
                return (parent.uid, parent.controller_uid) == (reference.uid, leader.uid)
            return _made(pod) >= _made(leader)

        return [leader, *(pod for pod in pods if pod not in leaders and follows(pod))]


def _apart(pods: PodSet, group: str) -> PodSet:
    """Out of every other group's domain, as the operator's webhook will ask. The hold's own pods are not repelled."""
    meta, spec = pods.template.metadata, pods.template.spec
    held = Requirement(_HELD_GROUP, "Exists"), Requirement(_HELD_GROUP, "NotIn", (group,))
    running = Requirement(_KEY, "Exists"), Requirement(HOLD, "NotIn", (meta.labels.get(HOLD, ""),))
    terms = (PodAffinityTerm(LabelSelector({}, others), pods.exclusive) for others in (held, running))
    affinity = spec.affinity or Affinity()
    away = affinity.pod_anti_affinity or PodAffinity()
    affinity = replace(affinity, pod_anti_affinity=replace(away, required=(*away.required, *terms)))
    labelled = replace(meta, labels=meta.labels | {_HELD_GROUP: group})
    return amend(pods, job=group, template=PodTemplate(labelled, replace(spec, affinity=affinity)))


def _made(pod: Pod) -> str:
    return pod.metadata.creation_timestamp or ""


def _late(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[Late]:
    """The workers belong to a StatefulSet that is named after their leader."""
    with_workers = {owner.name for pod in members if (owner := pod.metadata.controller)}
    for leader in (pod for pod in members if not pod.spec.node_name and index_of(pod, WORKER_INDEX) == 0):
        meta = leader.metadata
        if meta.name not in with_workers and not owners.has(kinds.STATEFUL_SET, meta.key):
            yield Late(
                (index_of(leader, _SIZE) or root.total_minimum) - 1, certain=_EXCLUSIVE in meta.annotations
            )


KIND = WorkloadKind(_LeaderWorkerSets(), rank_key=WORKER_INDEX, annotations=(_EXCLUSIVE, _SIZE), late=_late)
