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
from sidecar.api.annotations import LONGEST, POD_GROUP, expected_runtime
from sidecar.state.records import BoundPod

_GROUPS: tuple[tuple[str, Kind[Any]], ...] = (
    ("PodGang", kinds.POD_GANG),
    *(("NativePodGroup", kind) for kind in kinds.NATIVE_POD_GROUPS),
    ("Workload", kinds.WORKLOAD),
    ("PodGroup", kinds.POD_GROUP),
    ("VolcanoPodGroup", kinds.VOLCANO_POD_GROUP),
)
_OWNERS: tuple[Kind[Any], ...] = (kinds.JOB, kinds.REPLICA_SET, kinds.STATEFUL_SET)


class _Timing(Struct, frozen=True, gc=False):
    name: str
    """Of the group or owner, as in messages."""
    runtime: float | None = None
    deadline: float | None = None
    """When the Job controller will stop its pods."""
    group: str = ""
    """The PodGroup that an owner's label puts its pods in."""
    pods: tuple[str, ...] = ()
    """The keys of the pods that a PodGang lists."""


_UNSTATED = _Timing("")


class Timings:
    def __init__(self, cache: Cache, pods: Store[BoundPod], changed: Callable[[BoundPod], None]) -> None:
        self._pods, self._changed = pods, changed
        pods.index("timed by", lambda pod: filter(None, (_group(pod), pod.owner)))
        self._stated: Store[_Timing] = Store()
        self._stated.index("group", lambda timing: (timing.group,) if timing.group else ())
        self._stated.index("pod", lambda timing: timing.pods)
        for word, kind in _GROUPS:
            cache.digest(kind, partial(_of_group, word)).subscribe(self._on_timing)
        for kind in _OWNERS:
            cache.digest(kind, partial(_of_owner, kind.kind)).subscribe(self._on_timing)

    def runtime(self, pod: BoundPod) -> float | None:
        """Its group's, else its owner's, else its own: the order in which the shim reads a gang's annotations."""
        if not len(self._stated):
            return pod.runtime
        owner = self._stated.get(pod.owner) or _UNSTATED
        listing = self._stated.lookup("pod", pod.key)
        group = listing[0] if listing else self._stated.get(_group(pod) or owner.group) or _UNSTATED
        return group.runtime or owner.runtime or pod.runtime

    def deadline(self, pod: BoundPod) -> float | None:
        return (self._stated.get(pod.owner) or _UNSTATED).deadline

    def _on_timing(self, old: _Timing | None, new: _Timing | None) -> None:
        timing = new or old
        assert timing is not None
        self._stated.put(new, new.name) if new else self._stated.remove(timing.name)
        for each in (timing, *self._stated.lookup("group", timing.name)):
            for pod in self._pods.lookup("timed by", each.name):
                self._changed(pod)
        for pod in filter(None, map(self._pods.get, timing.pods)):
            self._changed(pod)


def _group(pod: BoundPod) -> str:
    """All the groups of a Workload share its annotations."""
    return pod.declared.partition(":")[0]


def _of_group(kind: str, group: Object) -> _Timing | None:
    meta = group.metadata
    if not (runtime := expected_runtime(meta.annotations)):
        return None
    roles = group.spec.pod_groups if isinstance(group, PodGang) else ()
    pods = tuple(f"{meta.namespace}/{each.name}" for role in roles for each in role.pod_references)
    return _Timing(f"{kind} {meta.key}", runtime, pods=pods)


def _of_owner(kind: str, owner: Object) -> _Timing | None:
    meta = owner.metadata
    runtime, deadline = (
        expected_runtime(meta.annotations),
        _deadline(owner) if isinstance(owner, Job) else None,
    )
    group = f"PodGroup {meta.namespace}/{name}" if (name := meta.labels.get(POD_GROUP)) else ""
    return _Timing(f"{kind} {meta.key}", runtime, deadline, group) if runtime or deadline or group else None


def _deadline(job: Job) -> float | None:
    limit, started = (
        job.spec.active_deadline_seconds,
        job.status.start_time or job.metadata.creation_timestamp,
    )
    return parse_time(started) + limit if limit and limit <= LONGEST and started else None
