"""Which pods are of no use without another: a driver's executors, a head's, leader's or launcher's workers."""

from collections.abc import Hashable, Iterator, Mapping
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


class Dependants:
    """Pods by whom they follow: the pod that owns them, or the drivers of their operator's job."""

    def __init__(self) -> None:
        self._pods: dict[
            Hashable, dict[int, PodInfo]
        ] = {}  # by an owner's uid, or by job and whether they drive
        self._keys: dict[int, list[Hashable]] = {}  # by seat

    def __bool__(self) -> bool:
        return bool(self._pods)

    def add(self, info: PodInfo) -> None:
        keys: list[Hashable] = [info.pod.owning_pod] if info.pod and info.pod.owning_pod else []
        keys += _jobs(info).items()
        if keys:
            self._keys[info.seat] = keys
        for key in keys:
            self._pods.setdefault(key, {})[info.seat] = info

    def remove(self, info: PodInfo) -> None:
        for key in self._keys.pop(info.seat, ()):
            del self._pods[key][info.seat]
            if not self._pods[key]:
                del self._pods[key]

    def of(self, driver: PodInfo) -> list[PodInfo]:
        """The pods that it owns, or leads by an operator's labels."""
        keys = [driver.uid, *((job, False) for job, drives in _jobs(driver).items() if drives)]
        return [pod for key in keys for pod in self._pods.get(key, {}).values()]

    def drivers_of(self, attempt: Attempt) -> set[str]:
        """The uids of those that lead the attempt's pods, by an operator's labels."""
        jobs = {
            job
            for leaf in attempt.tree.leaves()
            for member in leaf.members
            for job, _ in _roles(attempt.shapes[leaf.shape or 0].namespace, member.labels)
        }
        return {pod.uid for job in jobs for pod in self._pods.get((job, True), {}).values()}


def _jobs(info: PodInfo) -> dict[tuple[str, ...], bool]:
    """Whether the pod drives each job that it is of."""
    jobs: dict[tuple[str, ...], bool] = {}
    if not _JOB_LABELS.isdisjoint(info.labels):
        for job, drives in _roles(info.namespace, info.labels):
            jobs[job] = drives or jobs.get(job, False)
    return jobs


def _roles(namespace: str, labels: Mapping[str, str]) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Each job that the labels name, and whether they say that the pod is its driver."""
    for job, role, drivers in _CONVENTIONS:
        if job[0] in labels:
            yield (namespace, job[0], *(labels.get(key, "") for key in job)), labels.get(role) in drivers
