"""Late members whose room cannot be kept, as no operator's object gives their templates. A gang never waits for those.

Where one does, `roster` decides instead. Here the pods are all the evidence. Some say that the rest come later. Others
look like those of an operator that is still at work: the rest count as late once no new pod has come for `PATIENCE`.
"""

from collections.abc import Collection, Sequence

from kubeflux.workloads.kind import Late
from kubeflux.workloads.model import Declaration, Role
from kubeflux.workloads.owners import Owners
from kubeflux.workloads.registry import KINDS
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import parse_time

PATIENCE = 5.0


def excuse_late(declared: Declaration, pods: Sequence[Pod], owners: Owners, now: float) -> None:
    """Lower each minimum by the late members, but not below the members that are there."""
    root, members = declared.root, [pod for pod in pods if _is_member(pod)]
    if not members or not any(_lacks_members(role) for role in (root, *root.roles)):
        return
    found = (each for kind in KINDS if kind.late for each in kind.late(root, members, owners))
    late = [each for each in found if each.count > 0]
    if not all(each.certain for each in late):
        newest = max(pod.metadata.creation_timestamp or "1970-01-01T00:00:00Z" for pod in members)
        if now < (due := parse_time(newest) + PATIENCE):
            declared.changes_at, late = due, [each for each in late if each.certain]
    for role in root.roles:
        uids = {pod.uid for pod in role.all_pods() if _is_member(pod)}
        _lower(role, sum(each.count for each in late if _may_be_of(each, role, uids)))
    _lower(root, sum(each.count for each in late))


def _is_member(pod: Pod) -> bool:
    return pod.status.phase != "Failed" and not pod.metadata.deletion_timestamp


def _lacks_members(role: Role) -> bool:
    return sum(map(_is_member, role.all_pods())) < role.minimum


def _lower(role: Role, late: int) -> None:
    role.minimum = min(role.minimum, max(role.minimum - late, sum(map(_is_member, role.all_pods()))))


def _may_be_of(late: Late, role: Role, members: Collection[str]) -> bool:
    return role is late.role if late.role else late.like is None or late.like.uid in members
