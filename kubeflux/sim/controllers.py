"""Kubernetes' Job controller and kubelet, as far as a scheduler can tell."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

from msgspec.structs import replace

from kubeflux.sim.apiserver import Server
from kubeflux.sim.clock import now
from kuberuntime import kinds
from kuberuntime.kinds import Kind
from kuberuntime.objects.apps import Job
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import Condition, OwnerReference, format_time

TRACKING = "batch.kubernetes.io/job-tracking"
INDEX = "batch.kubernetes.io/job-completion-index"
_AT_ONCE = 0.001
_BATCH_PERIOD = 1.0


@dataclass(slots=True)
class _Progress:
    active: dict[str, int] = field(default_factory=dict)
    """The index of each pod that is neither finished nor terminating, by key."""
    succeeded: set[int] = field(default_factory=set)
    failed: int = 0
    made: int = 0
    due: bool = False


class JobController:
    """As upstream, it counts only pods that carry its finalizer, and takes a terminating one for failed.

    It has no failure or success policy, no deadline, and no delay that grows with each failure.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._jobs: dict[str, _Progress] = {}
        server.controllers.append(self._on_change)

    def _on_change(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is kinds.POD and old and (new is None or new.finished or new.metadata.deletion_timestamp):
            self._count(new or old)
        elif kind is kinds.JOB and old and new is None:
            self._collect(old.metadata.key)
        elif kind is kinds.JOB and new and (old is None or old.spec != new.spec):
            self._jobs.setdefault(new.metadata.key, _Progress())
            self._sync_after(_AT_ONCE, new.metadata.key)

    def _count(self, pod: Pod) -> None:
        meta = pod.metadata
        key = f"{meta.namespace}/{meta.controller.name}" if meta.controller else ""
        progress = self._jobs.get(key)
        if progress is None or (index := progress.active.pop(meta.key, None)) is None:
            return
        if TRACKING in meta.finalizers and pod.status.phase == "Succeeded":
            progress.succeeded.add(index)
        elif TRACKING in meta.finalizers:
            progress.failed += 1
        self._sync_after(_BATCH_PERIOD, key)

    def _collect(self, key: str) -> None:
        """The garbage collector's part: a Job's pods go with it."""
        made = self._jobs.pop(key, _Progress()).made
        for pod_key in (f"{key}-{number}" for number in range(made)):
            if pod := self._server.objects[kinds.POD].get(pod_key):
                (self._server.remove if pod.finished else self._server.delete)(kinds.POD, pod_key)

    def _sync_after(self, delay: float, key: str) -> None:
        if not self._jobs[key].due:
            self._jobs[key].due = True
            asyncio.get_running_loop().call_later(delay, self._sync, key)

    def _sync(self, key: str) -> None:
        if (progress := self._jobs.get(key)) is None:
            return
        job, progress.due = self._server.get(kinds.JOB, key), False
        state = _state(job, progress)
        self._scale(job, progress, 0 if state else _wanted(job, progress))
        status = replace(
            job.status,
            active=len(progress.active),
            succeeded=len(progress.succeeded),
            failed=progress.failed,
            start_time=None if state == "Suspended" else job.status.start_time or format_time(now()),
            completion_time=job.status.completion_time or format_time(now()) if state == "Complete" else None,
            conditions=(Condition(state, "True"),) if state else (),
        )
        if status != job.status:
            self._server.put(kinds.JOB, replace(job, status=status))

    def _scale(self, job: Job, progress: _Progress, wanted: int) -> None:
        while len(progress.active) > wanted:  # pods that the controller itself deletes are not failures
            key, _ = progress.active.popitem()
            pod = self._server.get(kinds.POD, key)
            kept = tuple(each for each in pod.metadata.finalizers if each != TRACKING)
            self._server.put(kinds.POD, replace(pod, metadata=replace(pod.metadata, finalizers=kept)))
            self._server.delete(kinds.POD, key)
        taken = progress.succeeded | set(progress.active.values())
        for index in islice((each for each in count() if each not in taken), wanted - len(progress.active)):
            self._make_pod(job, progress, index)

    def _make_pod(self, job: Job, progress: _Progress, index: int) -> None:
        template = job.spec.template
        indexed = {INDEX: str(index)} if job.spec.completion_mode == "Indexed" else {}
        meta = replace(
            template.metadata,
            name=f"{job.metadata.name}-{progress.made}",
            namespace=job.metadata.namespace,
            labels=template.metadata.labels | indexed,
            owner_references=(OwnerReference("batch/v1", "Job", job.metadata.name, job.uid, True),),
            finalizers=(TRACKING,),
        )
        progress.active[meta.key], progress.made = index, progress.made + 1
        self._server.add(kinds.POD, Pod(meta, template.spec))


def _wanted(job: Job, progress: _Progress) -> int:
    """Without `completions`, the first success ends the making of pods."""
    if job.spec.completions is None:
        return len(progress.active) if progress.succeeded else job.spec.parallelism
    return min(job.spec.parallelism, job.spec.completions - len(progress.succeeded))


def _state(job: Job, progress: _Progress) -> str:
    """The type of the Job's true condition, if it has one."""
    if progress.failed > job.spec.backoff_limit:
        return "Failed"
    if not _wanted(job, progress) and progress.succeeded and job.spec.parallelism:
        return "Complete"
    return "Suspended" if job.spec.suspend else ""


class Kubelet:
    """Every node's. A bound pod succeeds after its run time, or never if that is None; a deleted one goes."""

    def __init__(self, server: Server, run_time: Callable[[Pod], float | None], grace: float = 0.0) -> None:
        self._server, self._run_time, self._grace = server, run_time, grace
        self._timers: dict[str, asyncio.TimerHandle] = {}
        server.controllers.append(self._on_change)

    def _on_change(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is not kinds.POD or (stage := _stage(new)) == _stage(old):
            return
        meta, later = (new or old).metadata, asyncio.get_running_loop().call_later
        if timer := self._timers.pop(meta.key, None):
            timer.cancel()
        if stage == "terminating":
            grace = self._grace if new.spec.node_name else 0
            self._timers[meta.key] = later(grace, self._server.remove, kinds.POD, meta.key)
        elif stage == "running" and (seconds := self._run_time(new)) is not None:
            self._timers[meta.key] = later(
                seconds, self._server.set_phase, meta.name, "Succeeded", "", meta.namespace
            )


def _stage(pod: Pod | None) -> str:
    if pod and pod.metadata.deletion_timestamp:
        return "terminating"
    return "running" if pod and pod.spec.node_name and not pod.finished else ""
