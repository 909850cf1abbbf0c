"""JobSet. It can be dispatched; to the scheduler, each of its Jobs is a gang."""

from collections.abc import Iterator, Sequence

from kubeflux.workloads.job import COMPLETION_INDEX, Jobs
from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Role, index_of
from kubeflux.workloads.owner_kind import OwnerKind, PodSet
from kubeflux.workloads.owners import Owners, by_controller
from kuberuntime import kinds
from kuberuntime.kinds import Json, Kind
from kuberuntime.objects.core import Pod

JOBSET: Kind[Json] = kinds.register("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", dict)
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
_JOBS = "jobset.sigs.k8s.io/global-replicas"


class _JobSets(OwnerKind[Json]):
    api, end_conditions = JOBSET, ("Completed", "Failed")

    def pod_sets(self, obj: Json) -> list[PodSet]:
        sets = []
        for number, each in enumerate(obj["spec"].get("replicatedJobs", ())):
            (one,), replicas = Jobs().foreseen(kinds.JOB.from_dict(each["template"])), each.get("replicas", 1)
            path = ("spec", "replicatedJobs", number, "template", *one.path)
            sets.append(PodSet(one.template, one.count * replicas, str(number), replicas, path=path))
        return sets

    def foreseen(self, obj: Json) -> list[PodSet]:
        """Its Jobs' gangs take nothing from it."""
        return self.pod_sets(obj)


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


KIND = WorkloadKind(_JobSets(), annotations=(_EXCLUSIVE, _BY_SELECTOR), late=_late)
