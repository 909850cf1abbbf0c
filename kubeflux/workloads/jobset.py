"""JobSet: all its Jobs that run together are one gang."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from kubeflux.workloads.job import COMPLETION_INDEX, Jobs
from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Role, index_of
from kubeflux.workloads.operator_kind import OperatorKind, Seat, number
from kubeflux.workloads.owner_kind import Owner, PodSet
from kubeflux.workloads.owners import Owners, by_controller
from kuberuntime import kinds
from kuberuntime.objects.apps import Job
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import Model, Object
from sidecar.api.annotations import PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
_JOBS, _NAME, _UID, _ROLE, _INDEX, _KEY, _ATTEMPT = (
    f"jobset.sigs.k8s.io/{each}"
    for each in (
        "global-replicas",
        "jobset-name",
        "jobset-uid",
        "replicatedjob-name",
        "job-index",
        "job-key",
        "restart-attempt",
    )
)


class _Dependency(Model, frozen=True):
    name: str = ""
    status: str = ""


class ReplicatedJob(Model, frozen=True):
    name: str = ""
    replicas: int = 1
    template: Job = Job()
    depends_on: tuple[_Dependency, ...] = ()


class _Startup(Model, frozen=True):
    startup_policy_order: str = "AnyOrder"


class _Spec(Model, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: _Startup = _Startup()


class JobSet(Object, frozen=True):
    spec: _Spec = _Spec()


class JobSets(OperatorKind[JobSet]):
    api = kinds.register("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", JobSet)
    count_field, end_conditions, shared_labels = "spec.replicatedJobs", ("Completed", "Failed"), (_KEY,)
    left_to_its_jobs = (REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY)

    def pod_sets(self, obj: JobSet) -> list[PodSet]:
        sets: list[PodSet] = []
        in_order = obj.spec.startup_policy.startup_policy_order == "InOrder"
        earlier: dict[str, frozenset[str]] = {}
        for at, each in enumerate(obj.spec.replicated_jobs):
            (one,), notes = (
                Jobs().foreseen(each.template),
                obj.metadata.annotations | each.template.metadata.annotations,
            )
            after = earlier[each.name] = frozenset(
                on.name for on in each.depends_on if on.status == "Complete"
            ).union(*(earlier.get(on.name, ()) for on in each.depends_on))
            awaits = any(on.status != "Complete" and on.name not in after for on in each.depends_on)
            sets.append(
                PodSet(
                    one.template,
                    one.count * each.replicas,
                    replicas=max(each.replicas, 1),
                    role=each.name,
                    path=("spec", "replicatedJobs", at, "template", *one.path),
                    late=awaits or (in_order and any(before.count for before in sets)),
                    after=after,
                    exclusive="" if _BY_SELECTOR in notes else notes.get(_EXCLUSIVE, ""),
                    required=one.template.metadata.annotations.get(REQUIRED_TOPOLOGY),
                    preferred=one.template.metadata.annotations.get(PREFERRED_TOPOLOGY),
                )
            )
        return sets

    def seat(self, labels: Mapping[str, str]) -> Seat:
        return Seat(labels.get(_ROLE, ""), number(labels, _INDEX) or 0, number(labels, COMPLETION_INDEX))

    def seat_labels(self, owner: Owner, seat: Seat, gang: int = 0) -> dict[str, str]:
        job = f"{owner.key}-{seat.role}-{seat.replica}"
        return {
            _NAME: owner.name,
            _ROLE: seat.role,
            _INDEX: str(seat.replica),
            _KEY: hashlib.sha1(job.encode(), usedforsecurity=False).hexdigest(),
            COMPLETION_INDEX: str(seat.number),
        }

    def current(self, owner: Owner, pods: Sequence[Pod], of: Callable[[Pod], Owner | None]) -> Sequence[Pod]:
        own = [pod for pod in pods if pod.metadata.labels.get(_UID, owner.uid) == owner.uid]
        latest = max((index_of(pod, _ATTEMPT) or 0 for pod in own), default=0)
        return [pod for pod in own if (index_of(pod, _ATTEMPT) or 0) == latest]

    def is_current(self, job: Owner, pod: Pod) -> bool:
        return job.pod_labels.get(_ATTEMPT) == pod.metadata.labels.get(_ATTEMPT)


JOBSET = JobSets.api.raw


def _late(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[Late]:
    for pods in by_controller(members):
        if any(map(_holds_up_its_job, pods)) and (owner := owners.of(pods[0])):
            yield Late(owner.size - len(pods), pods[0])
    # It has not made all its Jobs: `dependsOn`, or a start in order.
    jobs, in_all = owners.jobs_of(members), index_of(members[0], _JOBS)
    if jobs and in_all and len(owners.jobs_under(jobs[0].parent) or jobs) < in_all:
        yield Late(root.total_minimum - sum(job.size for job in jobs), certain=False)


def _holds_up_its_job(pod: Pod) -> bool:
    """JobSet's webhook refuses the other pods of an exclusive Job until the first is bound."""
    notes = pod.metadata.annotations
    exclusive = _EXCLUSIVE in notes and _BY_SELECTOR not in notes
    return exclusive and index_of(pod, COMPLETION_INDEX) == 0 and not pod.spec.node_name


KIND = WorkloadKind(JobSets(), annotations=(_EXCLUSIVE, _BY_SELECTOR), late=_late)
