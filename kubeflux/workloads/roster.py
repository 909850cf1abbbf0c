"""An operator's gang: who should be there now, who is, and a stand-in for each who comes late.

The pods are sorted into crews, one for each role or each of its Jobs. The tally sets each crew against its pod set,
which gives the roles and the stand-ins. The minimum then comes from the owner (`declare`) or from a group (`amend`).
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubeflux.workloads.model import Declaration, Role
from kubeflux.workloads.operator_kind import Seat
from kubeflux.workloads.owner_kind import GROUP_SIZE, PodSet, minimum_of, opts_out
from kubeflux.workloads.owners import Operated, Owners
from kubeflux.workloads.succeeded import has_succeeded
from kubeflux.workloads.templates import IMAGINED, Admission
from kubeflux.workloads.topology import is_over, spans_roles
from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import ObjectMeta
from sidecar.api.groups import declared_gang
from sidecar.api.wire import MAX_IMAGINED

_SORTED_BY: tuple[Callable[[Pod], Hashable], ...] = (
    lambda pod: pod.spec.scheduler_name,
    declared_gang,
    lambda pod: opts_out(pod.metadata.annotations),
)


@dataclass(slots=True)
class _Crew:
    """The pods of one role, or of one of its Jobs."""

    pods: list[tuple[int | None, Pod]] = field(default_factory=list)
    gone: int = 0
    """Members that have finished, and have no pod to show for it."""
    ended: bool = False


@dataclass(slots=True)
class _Tally:
    roles: list[Role] = field(default_factory=list)
    stand_ins: set[str] = field(default_factory=set)
    late: Counter[str] = field(default_factory=Counter)
    """For each role, the late members that it needs, whether or not they have come."""
    excused: int = 0
    """Members that have finished, or are of another stage."""
    elsewhere: int = 0
    """Members that another scheduler or another group has."""
    collected: int = 0

    @property
    def least(self) -> int:
        """While any are awaited, the gang needs all its late members, and one real pod, which may be a late one."""
        return max(self.late.total(), len(self.stand_ins) + 1) if self.stand_ins else 1


class Rosters:
    def __init__(self, cache: Cache, owners: Owners) -> None:
        self._owners, self._admission = owners, Admission(cache)
        self._claims = cache.store(kinds.PERSISTENT_VOLUME_CLAIM)

    def declare(
        self, declared: Declaration, found: Operated, pods: Sequence[Pod], collected: Mapping[str, str]
    ) -> None:
        """Give the operator's own gang its roles."""
        tally, owner = self._tally(found, pods, collected), found.owner
        minimum = whole = sum(role.total_minimum for role in tally.roles)
        if owner.minimum is not None:
            minimum = owner.minimum - tally.excused
        minimum = minimum_of(minimum, found.top.labels.get(GROUP_SIZE))
        minimum = min(minimum, max(whole, sum(each.count for each in owner.sets) - tally.elsewhere))
        if minimum < whole:
            for role in tally.roles:
                if role.name not in found.kind.essential and not tally.late[role.name]:
                    _waive(role)
        self._apply(declared, found, tally, max(minimum, tally.least))

    def amend(
        self, declared: Declaration, found: Operated, pods: Sequence[Pod], collected: Mapping[str, str]
    ) -> bool:
        """Tell a group about its late members and its stages. False if it has none, or a structure of its own."""
        root, owner = declared.root, found.owner
        if not any(each.late or each.after or each.exclusive for each in owner.sets):
            return False
        if any(role.roles or role.required or role.preferred for role in root.roles):
            return False
        if any(each.after for each in owner.sets):
            declared.min_resources = {}  # an operator sums them over all the stages
        tally, stated = self._tally(found, pods, collected), root.total_minimum
        whole, late = sum(role.total_minimum for role in tally.roles), tally.late.total()
        minimum = max(stated - tally.excused, min(stated, whole))
        if tally.stand_ins:
            minimum = max(minimum, min(minimum + late, whole, owner.minimum or whole))
        minimum = max(minimum, tally.least)
        tasks = {role.name: role.minimum for role in root.roles}
        for role in tally.roles:
            if minimum < whole and not tally.late[role.name]:
                own = min(role.minimum, tasks.get(role.name, 0))
                _waive(role)
                role.minimum = own
        self._apply(declared, found, tally, minimum)
        return True

    def _apply(self, declared: Declaration, found: Operated, tally: _Tally, minimum: int) -> None:
        root = declared.root
        root.minimum, root.pods, root.roles = minimum, (), tally.roles
        declared.late, declared.collected = frozenset(tally.stand_ins), tally.collected
        if found.kind.exclusive_as_a_whole:
            root.required = root.required or next((each.exclusive for each in found.owner.sets), None) or None
            for role in tally.roles:
                role.required = None
        flat = found.kind.exclusive_as_a_whole or not any(each.is_placed_apart for each in found.owner.sets)
        if flat and spans_roles(root, declared.annotations if found.kind.ranks_across_roles else {}):
            root.minimum, root.pods, root.roles = root.total_minimum, list(root.all_pods()), ()

    def _tally(self, found: Operated, pods: Sequence[Pod], collected: Mapping[str, str]) -> _Tally:
        pods = found.kind.current(found.owner, pods, self._owners.of) or pods
        sets, tally = found.kind.sets_for(found.owner, pods[-1]), _Tally()
        if any(each.replicas > MAX_IMAGINED for each in sets):
            raise ValueError(f"a role has more than {MAX_IMAGINED} Jobs")
        crews = self._crews(found, pods, collected)
        present = {role for (role, _), crew in crews.items() if crew.pods}
        done = {role for each in sets if each.role in present for role in each.after} | {
            each.role
            for each in sets
            if all(crews.get((each.role, replica), _Crew()).ended for replica in range(each.replicas))
        }
        ours = present | (_beside(pods[-1], sets) - {found.kind.maker})
        for each in sets:
            if each.role not in ours:
                tally.elsewhere += each.count
            elif each.role in done or not each.after <= done:
                tally.excused += each.count
                tally.collected += each.count if each.role in done else 0
            else:
                parts = [
                    self._part(found, each, replica, crews.pop((each.role, replica), _Crew()), pods[0], tally)
                    for replica in range(each.replicas)
                ]
                minimum = sum(part.minimum for part in parts)
                if len(parts) > 1 and each.is_placed_apart:
                    tally.roles.append(Role(minimum, roles=parts, name=each.role))
                else:
                    members = [pod for part in parts for pod in part.pods]
                    members.sort(key=lambda pod: pod.uid in tally.stand_ins)
                    tally.roles.append(_role(each, each.role, minimum, members))
        others = [(role, pod) for (role, _), crew in crews.items() for _, pod in crew.pods]
        if spare := [pod for role, pod in others if not (role in done and pod.finished)]:
            tally.roles.append(Role(0, spare))
        return tally

    def _crews(
        self, found: Operated, pods: Sequence[Pod], collected: Mapping[str, str]
    ) -> dict[tuple[str, int], _Crew]:
        """By role and replica. Members whose pods have gone are known from their Job, or by their names."""
        crews: dict[tuple[str, int], _Crew] = {}
        for pod in pods:
            role, replica, index = found.kind.seat(pod.metadata.annotations | pod.metadata.labels)
            crews.setdefault((role, replica), _Crew()).pods.append((index, pod))
        for job in self._owners.jobs_below(found.owner):
            if found.kind.is_current(job, pods[-1]):
                crew = crews.setdefault(found.kind.seat(job.pod_labels)[:2], _Crew())
                shown = sum(has_succeeded(pod) for _, pod in crew.pods)
                crew.gone, crew.ended = max(job.succeeded - shown, 0) + job.given_up, job.ended
        remade = {pod.metadata.name for pod in pods if not pod.metadata.deletion_timestamp}
        for name in collected.keys() - remade:
            role = name.removeprefix(f"{found.owner.name}-").rpartition("-")[0]
            crews.setdefault((role, 0), _Crew()).gone += 1
        return crews

    def _part(self, found: Operated, of: PodSet, replica: int, crew: _Crew, lead: Pod, tally: _Tally) -> Role:
        """One crew as a role, with a stand-in for each late member that it needs and lacks."""
        size = of.count // of.replicas
        members = {pod.uid: index for index, pod in crew.pods if not is_over(pod)}
        gone = max(size - len(members), 0) if crew.ended else min(crew.gone, size)
        needed = max(size - of.optional - gone, 0)
        tally.excused += gone
        tally.collected += gone
        pods = [pod for _, pod in sorted(crew.pods, key=lambda each: each[0] or 0)]
        if (of.late or (of.exclusive and size > 1)) and not found.owner.ended:
            taken = set(members.values())
            first_is_due = not of.late and 0 not in taken and None not in taken
            tally.late[of.role] += needed if of.late else max(needed - 1, 0)
            missing = needed - len(members) - first_is_due
            if missing + len(tally.stand_ins) > MAX_IMAGINED:
                raise ValueError(f"room is kept for at most {MAX_IMAGINED} members that are made later")
            if missing > 0:
                free = [each for each in range(of.first, of.first + needed + gone) if each not in taken]
                like = pods[0] if pods else None
                for index in free[-missing:]:
                    pods.append(self._stand_in(found, of, Seat(of.role, replica, index), like, lead))
                    tally.stand_ins.add(pods[-1].uid)
        return _role(of, f"{of.role}-{replica}", needed, pods)

    def _stand_in(self, found: Operated, of: PodSet, seat: Seat, like: Pod | None, lead: Pod) -> Pod:
        """`like` is a pod of the same crew, if there is one; `lead` is any of the gang."""
        kind, meta, spec = found.kind, lead.metadata, of.template.spec
        shared = like.metadata.labels if like else meta.labels
        labels = (like.metadata.labels if like else {}) | kind.seat_labels(found.owner, seat)
        labels |= {
            key: shared[key] for key in kind.shared_labels if key in shared and (like or kind.name_label)
        }
        volumes = tuple(
            each
            for each in spec.volumes
            if not (claim := each.persistent_volume_claim)
            or f"{meta.namespace}/{claim.claim_name}" in self._claims
        )
        spec = replace(spec, volumes=volumes, scheduler_name=lead.spec.scheduler_name, node_name="")
        name = "-".join(map(str, (kind.gang_name(found.owner.name, meta.labels), *seat)))
        named = ObjectMeta(name, meta.namespace, creation_timestamp=meta.creation_timestamp)
        pod = self._admission.admit(replace(of.template, spec=spec), named, labels)
        return replace(pod, metadata=replace(pod.metadata, uid=f"{IMAGINED}{kind.name}-{named.key}"))


def _role(of: PodSet, name: str, minimum: int, pods: Sequence[Pod]) -> Role:
    return Role(minimum, pods, name=name, required=of.exclusive or of.required, preferred=of.preferred)


def _beside(pod: Pod, sets: Sequence[PodSet]) -> set[str]:
    """The roles whose pods will be in this pod's gang. What no template says, an operator or a webhook adds to all."""
    templates = {each.role: Pod(_in_namespace(each, pod), each.template.spec) for each in sets}
    for key in _SORTED_BY:
        templates = {role: each for role, each in templates.items() if key(each) == key(pod)} or templates
    return set(templates)


def _in_namespace(pod_set: PodSet, pod: Pod) -> ObjectMeta:
    return replace(pod_set.template.metadata, namespace=pod.metadata.namespace)


def _waive(role: Role) -> None:
    role.minimum = 0
    for each in role.roles:
        _waive(each)
