"""When a bound pod is expected to end."""

import math
from functools import partial

from msgspec import Struct

from fluxion.pack.model import NEVER, UNKNOWN
from kuberuntime import kinds
from kuberuntime.objects.apps import Job
from kuberuntime.objects.gangs import PodGroup
from kuberuntime.objects.meta import parse_time
from kuberuntime.store import Store
from sidecar.annotations import LONGEST, expected_runtime
from sidecar.facet import Context
from sidecar.records import BoundPod
from sidecar.tenancy import Tenancy

_STUCK_AFTER = 300.0


class _Timing(Struct, frozen=True, gc=False):
    key: str
    runtime: float | None
    deadline: float | None = None
    """When the Job controller will stop its pods."""


class Ends:
    def __init__(self, context: Context, tenancy: Tenancy, pods: Store[BoundPod]) -> None:
        self._tenants, self._tenancy, self._pods = context.tenants, tenancy, pods
        self._clock, self._news = context.clock, context.news
        self._stuck_at: dict[str, float] = {}  # of the terminating pods, by uid
        self._next_stuck = math.inf
        self._groups = context.cache.digest(kinds.POD_GROUP, _of_group)
        self._jobs = context.cache.digest(kinds.JOB, _of_job)
        pods.index("group", lambda pod: (pod.group,) if pod.group else ())
        pods.index("job", lambda pod: (pod.job,) if pod.job else ())
        pods.subscribe(lambda old, new: old and not new and self._stuck_at.pop(old.uid, None))
        self._groups.subscribe(partial(self._on_timing, "group"))
        self._jobs.subscribe(partial(self._on_timing, "job"))

    def of(self, pod: BoundPod) -> float:
        """The expected run time of its PodGroup, else its Job, else its own; and no later than a deadline."""
        group, job = self._groups.get(pod.group), self._jobs.get(pod.job)
        runtime = (group and group.runtime) or (job and job.runtime) or pod.runtime
        end = pod.started + runtime if runtime else NEVER if pod.service else UNKNOWN
        if pod.deadline and pod.deadline <= LONGEST:
            end = min(end, pod.started + pod.deadline)
        if pod.deleted_by is not None and self._clock() < (stuck_at := pod.deleted_by + _STUCK_AFTER):
            end, self._stuck_at[pod.uid] = min(end, pod.deleted_by), stuck_at
            if stuck_at < self._next_stuck:
                self._next_stuck = stuck_at
                self._news.alarm()
        return min(end, job.deadline) if job and job.deadline else end

    def tick(self, now: float) -> float | None:
        """A pod that stays long after its grace period may stay for good, so no reservation counts on it."""
        if now >= self._next_stuck:
            for uid in [uid for uid, due in self._stuck_at.items() if due <= now]:
                del self._stuck_at[uid]
                self._review(uid)
            self._next_stuck = min(self._stuck_at.values(), default=math.inf)
        return self._next_stuck if self._next_stuck < math.inf else None

    def _review(self, uid: str) -> None:
        if (tenant := self._tenants.get(uid)) and tenant.pod:
            self._tenancy.set_end(tenant, self.of(tenant.pod))

    def _on_timing(self, index: str, old: _Timing | None, new: _Timing | None) -> None:
        timing = new or old
        for pod in self._pods.lookup(index, timing.key) if timing else ():
            self._review(pod.uid)


def _of_group(group: PodGroup) -> _Timing | None:
    runtime = expected_runtime(group.metadata.annotations)
    return _Timing(group.metadata.key, runtime) if runtime else None


def _of_job(job: Job) -> _Timing | None:
    runtime, limit = expected_runtime(job.metadata.annotations), job.spec.active_deadline_seconds
    started = job.status.start_time or job.metadata.creation_timestamp
    deadline = parse_time(started) + limit if limit and limit <= LONGEST and started else None
    return _Timing(job.metadata.key, runtime, deadline) if runtime or deadline else None
