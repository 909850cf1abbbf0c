"""Which pods are of no use without another: a driver's executors, a head's, leader's or launcher's workers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from sidecar.api.wire import Attempt
from sidecar.state.records import PodInfo

_LWS, _KUBEFLOW = "leaderworkerset.sigs.k8s.io/", "training.kubeflow.org/"
_USUAL_NAMES = ("chief", "driver", "head", "launcher", "leader", "master", "mpimaster")


class _Convention(NamedTuple):
    """An operator's labels: those that name one of its jobs, and the one that tells the job's driver."""

    job: tuple[str, ...]
    role: str
    drivers: tuple[str, ...]


_CONVENTIONS = (
    _Convention(("spark-app-selector",), "spark-role", ("driver",)),
    _Convention(("ray.io/cluster",), "ray.io/node-type", ("head",)),
    _Convention((f"{_LWS}name", f"{_LWS}group-index"), f"{_LWS}worker-index", ("0",)),
    _Convention((f"{_KUBEFLOW}job-name",), f"{_KUBEFLOW}job-role", ("master", "launcher")),
    _Convention((f"{_KUBEFLOW}job-name",), f"{_KUBEFLOW}replica-type", ("master", "chief", "launcher")),
    # In these two, users name the roles.
    _Convention(("jobset.sigs.k8s.io/jobset-name",), "jobset.sigs.k8s.io/replicatedjob-name", _USUAL_NAMES),
    _Convention(("volcano.sh/job-name",), "volcano.sh/task-spec", _USUAL_NAMES),
)
_JOB_LABELS = frozenset(convention.job[0] for convention in _CONVENTIONS)


def dependants_among(pods: Iterable[PodInfo]) -> dict[str, list[str]]:
    """For each driver's uid, the uids of the pods that it owns, or leads by an operator's labels."""
    dependants: dict[str, list[str]] = {}
    drivers: dict[tuple[str, ...], list[str]] = {}
    workers: dict[tuple[str, ...], list[str]] = {}
    for info in pods:
        if info.pod and info.pod.owning_pod:
            dependants.setdefault(info.pod.owning_pod, []).append(info.uid)
        if info.labels and not _JOB_LABELS.isdisjoint(info.labels):
            roles = list(_roles(info.namespace, info.labels))
            led = {job for job, drives in roles if drives}
            for job in {job for job, _ in roles}:
                (drivers if job in led else workers).setdefault(job, []).append(info.uid)
    for job in drivers.keys() & workers.keys():
        for uid in drivers[job]:
            dependants.setdefault(uid, []).extend(workers[job])
    return dependants


def drivers_of(attempt: Attempt, pods: Iterable[PodInfo]) -> set[str]:
    """The uids of those that lead the attempt's pods, by an operator's labels."""
    jobs = {
        job
        for leaf in attempt.tree.leaves()
        for member in leaf.members
        for job, _ in _roles(attempt.shapes[leaf.shape or 0].namespace, member.labels)
    }
    return {
        info.uid
        for info in (pods if jobs else ())
        if any(drives and job in jobs for job, drives in _roles(info.namespace, info.labels))
    }


def _roles(namespace: str, labels: Mapping[str, str]) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Each job that the labels name, and whether they say that the pod is its driver."""
    for job, role, drivers in _CONVENTIONS:
        if job[0] in labels:
            yield (namespace, job[0], *(labels.get(key, "") for key in job)), labels.get(role) in drivers
