"""Kubernetes' Job controller, as far as a scheduler can tell: it makes pods, and counts those that end."""

import asyncio
from dataclasses import dataclass, field

from msgspec.structs import replace

from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import Condition, OwnerReference, format_time
from tests.support.sim.clock import now

TRACKING = "batch.kubernetes.io/job-tracking"
INDEX = "batch.kubernetes.io/job-completion-index"
BACKOFF_LIMIT = 6
_BATCH_PERIOD = 1.0


@dataclass
class _Progress:
    active: dict = field(default_factory=dict)
    """The index of each pod that is neither finished nor terminating, by name."""
    succeeded: set = field(default_factory=set)
    failed: int = 0
    made: int = 0
    due: bool = False


class JobController:
    """As upstream, it counts only pods that carry its finalizer, and takes a terminating one for failed."""

    def __init__(self, server):
        self._server, self._jobs = server, {}
        server.controllers.append(self._on_change)

    def _on_change(self, kind, old, new):
        if kind is kinds.JOB and old is None:
            self._jobs[new.metadata.key] = _Progress()
            self._sync_after(0.001, new.metadata.key)
        elif kind is kinds.JOB and new is None:
            self._jobs.pop(old.metadata.key, None)
        elif kind is kinds.POD and old and (new is None or new.finished or new.metadata.deletion_timestamp):
            self._count(new or old)

    def _count(self, pod):
        meta = pod.metadata
        key = f"{meta.namespace}/{meta.controller.name}" if meta.controller else ""
        progress = self._jobs.get(key)
        if progress is None or (index := progress.active.pop(meta.name, None)) is None:
            return
        if TRACKING in meta.finalizers and pod.status.phase == "Succeeded":
            progress.succeeded.add(index)
        elif TRACKING in meta.finalizers:
            progress.failed += 1
        self._sync_after(_BATCH_PERIOD, key)

    def _sync_after(self, delay, key):
        if not self._jobs[key].due:
            self._jobs[key].due = True
            asyncio.get_running_loop().call_later(delay, self._sync, key)

    def _sync(self, key):
        if (progress := self._jobs.get(key)) is None:
            return
        job, progress.due = self._server.get(kinds.JOB, key), False
        completions = job.spec.completions or job.spec.parallelism
        done = len(progress.succeeded)
        end = "Failed" if progress.failed > BACKOFF_LIMIT else "Complete" if done >= completions else ""
        if not end:
            taken = progress.succeeded | set(progress.active.values())
            free = (index for index in range(completions) if index not in taken)
            for index, _ in zip(free, range(job.spec.parallelism - len(progress.active)), strict=False):
                self._make_pod(job, progress, index)
        status = replace(
            job.status,
            active=len(progress.active),
            succeeded=done,
            failed=progress.failed,
            start_time=job.status.start_time or format_time(now()),
            conditions=(Condition(end, "True"),) if end else (),
        )
        self._server.put(kinds.JOB, replace(job, status=status))

    def _make_pod(self, job, progress, index):
        template, name = job.spec.template, f"{job.metadata.name}-{progress.made}"
        progress.active[name], progress.made = index, progress.made + 1
        indexed = {INDEX: str(index)} if job.spec.completion_mode == "Indexed" else {}
        meta = replace(
            template.metadata,
            name=name,
            namespace=job.metadata.namespace,
            labels=template.metadata.labels | indexed,
            owner_references=(OwnerReference("batch/v1", "Job", job.metadata.name, job.uid, True),),
            finalizers=(TRACKING,),
        )
        self._server.add(kinds.POD, Pod(meta, template.spec))
