"""The run times and deadlines that groups and owners state for their pods."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct

from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.kinds import Kind
from kuberuntime.objects.apps import Job
from kuberuntime.objects.gangs import PodGang
from kuberuntime.objects.meta import Object, parse_time
from kuberuntime.store import Store
from sidecar.api.annotations import POD_GROUP, expected_runtime
from sidecar.api.ids import GangId
from sidecar.api.runtime import run_limit
from sidecar.state.records import BoundPod

_GROUPS: tuple[tuple[str, Kind[Any]], ...] = (
    ("PodGang", kinds.POD_GANG),
    *(("NativePodGroup", kind) for kind in kinds.NATIVE_POD_GROUPS),
    ("Workload", kinds.WORKLOAD),
    ("PodGroup", kinds.POD_GROUP),
    ("VolcanoPodGroup", kinds.VOLCANO_POD_GROUP),
)
_OWNERS: tuple[Kind[Any], ...] = (kinds.JOB, kinds.REPLICA_SET, kinds.STATEFUL_SET)
OPERATORS: dict[Kind[Object], str] = {
    Kind(group, version, f"{kind.lower()}s", kind, True, Object): label
    for group, version, kind, label in (
        ("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobset.sigs.k8s.io/jobset-name"),
        ("trainer.kubeflow.org", "v1alpha1", "TrainJob", ""),
        ("kubeflow.org", "v1", "PyTorchJob", "training.kubeflow.org/job-name"),
        ("kubeflow.org", "v1", "TFJob", "training.kubeflow.org/job-name"),
        ("kubeflow.org", "v2beta1", "MPIJob", "training.kubeflow.org/job-name"),
        ("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", "leaderworkerset.sigs.k8s.io/name"),
        ("ray.io", "v1", "RayCluster", "ray.io/cluster"),
        ("ray.io", "v1", "RayJob", ""),
        ("sparkoperator.k8s.io", "v1beta2", "SparkApplication", "sparkoperator.k8s.io/app-name"),
        ("batch.volcano.sh", "v1alpha1", "Job", "volcano.sh/job-name"),
    )
}
"""Each with the label by which pods name it. One without a label owns an object that has one."""
_NAMED_BY = [(label, f"{kind.kind}.{kind.group}") for kind, label in OPERATORS.items() if label]


class _Timing(Struct, frozen=True, gc=False):
    name: GangId
    """Of the group or owner."""
    runtime: float | None = None
    deadline: float | None = None
    """When the Job controller will stop its pods."""
    group: GangId | None = None
    """The PodGroup that an owner's label puts its pods in; or the owner of an operator's object."""
    pods: tuple[str, ...] = ()
    """The keys of the pods that a PodGang lists."""


_UNSTATED = _Timing(GangId("", "", ""))


class Timings:
    def __init__(self, cache: Cache, pods: Store[BoundPod], changed: Callable[[BoundPod], None]) -> None:
        self._pods, self._changed = pods, changed
        pods.index("timed by", lambda pod: filter(None, (_group(pod), pod.owner, *_operators(pod))))
        self._stated: Store[_Timing] = Store()
        self._stated.index("group", lambda timing: (timing.group,) if timing.group else ())
        self._stated.index("pod", lambda timing: timing.pods)
        for word, kind in _GROUPS:
            cache.digest(kind, partial(_of_group, word)).subscribe(self._on_timing)
        for kind in _OWNERS:
            cache.digest(kind, partial(_of_owner, kind.kind)).subscribe(self._on_timing)
        for kind in OPERATORS:
            cache.digest(kind, partial(_of_operator, f"{kind.kind}.{kind.group}")).subscribe(self._on_timing)

    def runtime(self, pod: BoundPod) -> float | None:
        """Its group's, its top owner's, its owner's, its own: the order in which the shim reads annotations."""
        if not len(self._stated):
            return pod.runtime
        owner = self._of(pod.owner)
        listing = self._stated.lookup("pod", pod.key)
        group = listing[0] if listing else self._of(_group(pod) or owner.group)
        above = (self._of(each.group).runtime or each.runtime for each in map(self._of, _operators(pod)))
        return group.runtime or next(filter(None, above), None) or owner.runtime or pod.runtime

    def deadline(self, pod: BoundPod) -> float | None:
        return (self._of(pod.owner)).deadline

    def _of(self, name: GangId | None) -> _Timing:
        return (name and self._stated.get(str(name))) or _UNSTATED

    def _on_timing(self, old: _Timing | None, new: _Timing | None) -> None:
        timing = new or old
        assert timing is not None
        self._stated.put(new, str(new.name)) if new else self._stated.remove(str(timing.name))
        for each in (timing, *self._stated.lookup("group", timing.name)):
            for pod in self._pods.lookup("timed by", each.name):
                self._changed(pod)
        for pod in filter(None, map(self._pods.get, timing.pods)):
            self._changed(pod)


def _group(pod: BoundPod) -> GangId | None:
    """All the groups of a Workload share its annotations."""
    group = pod.declared
    return group and GangId(group.kind, group.namespace, group.name.partition(":")[0])


def _operators(pod: BoundPod) -> list[GangId]:
    return [
        GangId(kind, pod.namespace, pod.labels[label]) for label, kind in _NAMED_BY if label in pod.labels
    ]


def _of_operator(kind: str, owner: Object) -> _Timing | None:
    meta, top = owner.metadata, None
    if above := meta.controller:
        top = GangId(f"{above.kind}.{above.api_version.partition('/')[0]}", meta.namespace, above.name)
    runtime = expected_runtime(meta.annotations)
    return _Timing(GangId(kind, meta.namespace, meta.name), runtime, group=top) if runtime or top else None


def _of_group(kind: str, group: Object) -> _Timing | None:
    meta = group.metadata
    if not (runtime := expected_runtime(meta.annotations)):
        return None
    roles = group.spec.pod_groups if isinstance(group, PodGang) else ()
    pods = tuple(f"{meta.namespace}/{each.name}" for role in roles for each in role.pod_references)
    return _Timing(GangId(kind, meta.namespace, meta.name), runtime, pods=pods)


def _of_owner(kind: str, owner: Object) -> _Timing | None:
    meta = owner.metadata
    runtime = expected_runtime(meta.annotations)
    deadline = _deadline(owner) if isinstance(owner, Job) else None
    group = GangId("PodGroup", meta.namespace, name) if (name := meta.labels.get(POD_GROUP)) else None
    timing = _Timing(GangId(kind, meta.namespace, meta.name), runtime, deadline, group)
    return timing if runtime or deadline or group else None


def _deadline(job: Job) -> float | None:
    limit = run_limit(job.spec.active_deadline_seconds)
    started = job.status.start_time or job.metadata.creation_timestamp
    return parse_time(started) + limit if limit and started else None
