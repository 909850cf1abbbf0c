"""Members that cannot be made until others are bound or running. A gang never waits for those.

Some operators say so on their pods. The rest say so only on objects that we do not watch, and look at first like
an operator that is still at work: their members count as late once no new pod has come for `PATIENCE`.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from kubeflux.workloads.model import Declaration, Role
from kubeflux.workloads.owners import Owners, by_controller
from kubeflux.workloads.rank import COMPLETION_INDEX, MPI_ROLE, WORKER_INDEX, index_of
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import parse_time

PATIENCE = 5.0
_JOBSET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_JOBSET_BY_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
_JOBSET_JOBS = "jobset.sigs.k8s.io/global-replicas"
_LWS_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
_LWS_SIZE = "leaderworkerset.sigs.k8s.io/size"
_FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"
LATE_ANNOTATIONS = (_JOBSET_EXCLUSIVE, _JOBSET_BY_SELECTOR, _LWS_EXCLUSIVE, _LWS_SIZE, _FAST_ADMISSION)


@dataclass(frozen=True, slots=True)
class _Late:
    count: int
    like: Pod | None = None
    """A member of their role. None if they may have any role."""
    certain: bool = True
    role: Role | None = None
    """Their role, if it has no member to be like."""

    def may_be_of(self, role: Role, members: Collection[str]) -> bool:
        return role is self.role if self.role else self.like is None or self.like.uid in members


def excuse_late(declared: Declaration, pods: Sequence[Pod], owners: Owners, now: float) -> None:
    """Lower each minimum by the late members, but not below the members that are there."""
    root, members = declared.root, [pod for pod in pods if _is_member(pod)]
    if not members or not any(_lacks_members(role) for role in (root, *root.roles)):
        return
    found = (*_of_owners(members, owners), *_of_operators(root, members, owners))
    late = [each for each in found if each.count > 0]
    if not all(each.certain for each in late):
        newest = max(pod.metadata.creation_timestamp or "1970-01-01T00:00:00Z" for pod in members)
        if now < (due := parse_time(newest) + PATIENCE):
            declared.changes_at, late = due, [each for each in late if each.certain]
    for role in root.roles:
        uids = {pod.uid for pod in role.all_pods() if _is_member(pod)}
        _lower(role, sum(each.count for each in late if each.may_be_of(role, uids)))
    _lower(root, sum(each.count for each in late))


def _is_member(pod: Pod) -> bool:
    return pod.status.phase != "Failed" and not pod.metadata.deletion_timestamp


def _lacks_members(role: Role) -> bool:
    return sum(map(_is_member, role.all_pods())) < role.minimum


def _lower(role: Role, late: int) -> None:
    role.minimum = min(role.minimum, max(role.minimum - late, sum(map(_is_member, role.all_pods()))))


def _of_owners(members: Sequence[Pod], owners: Owners) -> Iterator[_Late]:
    for pods in by_controller(members):
        if (owner := owners.of(pods[0])) is None:
            continue
        if owner.ordered or any(map(_holds_up_its_job, pods)):
            yield _Late(owner.size - len(pods), pods[0])
        elif deployment := owners.deployment_of(owner):  # a rollout goes on as its new pods turn Ready
            yield _Late(deployment.size - owner.size, pods[0])


def _holds_up_its_job(pod: Pod) -> bool:
    """JobSet's webhook refuses the other pods of an exclusive Job until the first is bound."""
    notes = pod.metadata.annotations
    exclusive = _JOBSET_EXCLUSIVE in notes and _JOBSET_BY_SELECTOR not in notes
    return exclusive and index_of(pod, COMPLETION_INDEX) == 0 and not pod.spec.node_name


def _of_operators(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[_Late]:
    unbound = [pod for pod in members if not pod.spec.node_name]
    if any(pod.metadata.labels.get("spark-role") == "driver" for pod in unbound):
        yield _Late(root.floor)
    elif leaders := [pod for pod in unbound if index_of(pod, WORKER_INDEX) == 0]:
        yield from _workers_of(leaders, root, members, owners)
    elif len(members) == 1 and _admitted_alone(members[0]) and owners.of(members[0]) is None:
        yield _Late(root.floor, certain=False)
    yield from _launcher(members, owners)
    yield from _dependent_jobs(root, members, owners)
    yield from _dependent_tasks(root, members)


def _admitted_alone(pod: Pod) -> bool:
    """Kueue's fast admission is for groups whose first pod must run before the others are made."""
    return pod.metadata.annotations.get(_FAST_ADMISSION) == "true"


def _workers_of(
    leaders: Sequence[Pod], root: Role, members: Sequence[Pod], owners: Owners
) -> Iterator[_Late]:
    """A LeaderWorkerSet's workers belong to a StatefulSet that is named after their leader."""
    with_workers = {owner.name for pod in members if (owner := pod.metadata.controller)}
    for leader in leaders:
        meta = leader.metadata
        if meta.name not in with_workers and not owners.has_stateful_set(meta.key):
            workers = (index_of(leader, _LWS_SIZE) or root.floor) - 1
            yield _Late(workers, certain=_LWS_EXCLUSIVE in meta.annotations)


def _launcher(members: Sequence[Pod], owners: Owners) -> Iterator[_Late]:
    """An MPIJob may make its launcher's Job only when the workers are Ready."""
    if all(pod.metadata.labels.get(MPI_ROLE) == "worker" for pod in members):
        mpi_job = members[0].metadata.controller
        if not (mpi_job and owners.jobs_under(mpi_job.uid)):
            yield _Late(1, certain=False)


def _dependent_jobs(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[_Late]:
    """A JobSet that has not made all its Jobs: `dependsOn`, or a start in order."""
    jobs, in_all = owners.jobs_of(members), index_of(members[0], _JOBSET_JOBS)
    if jobs and in_all and len(owners.jobs_under(jobs[0].parent) or jobs) < in_all:
        yield _Late(root.floor - sum(job.size for job in jobs), certain=False)


def _dependent_tasks(root: Role, members: Sequence[Pod]) -> Iterator[_Late]:
    """A Volcano Job's tasks that have no pod at all: `dependsOn`."""
    if "volcano.sh/job-name" in members[0].metadata.labels:
        yield from (_Late(task.minimum, certain=False, role=task) for task in root.roles if not task.pods)
