"""What a gang's size can be read from: Jobs, ReplicaSets with their Deployments, and StatefulSets."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kubeflux.workloads.model import Declaration, Incomplete, Role, Sources, positive
from kuberuntime import kinds
from kuberuntime.objects.apps import Deployment, Job, ReplicaSet, StatefulSet
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import ObjectMeta
from kuberuntime.store import Store
from sidecar.api.annotations import OPT_OUT, POD_GROUP
from sidecar.api.groups import declared_gang, volcano_task
from sidecar.api.ids import GangId

GROUP_SIZE = "fluence.group-size"
_JOBSET = "jobset.sigs.k8s.io/jobset-name"
_WATCH_LAG = 2.0


class Owner(Struct, frozen=True, gc=False):
    kind: str
    key: str
    uid: str
    labels: Mapping[str, str]
    """Only those that declare a gang."""
    annotations: Mapping[str, str]
    created: str | None
    size: int
    """The most pods that it runs at once."""
    ordered: bool = False
    """It makes each pod when the one before is Ready."""
    first_ordinal: int = 0
    succeeded: int = 0
    given_up: int = 0
    """Indexes that have failed for good."""
    deadline: int | None = None
    parent: str = ""
    """The key of a ReplicaSet's Deployment; for a Job, what it shares with the other Jobs of its owner."""
    group: GangId | None = None
    """The group that a Job's pods name."""
    task: str = ""
    """Their role in that group."""


class Owners:
    def __init__(self, sources: Sources) -> None:
        self._regroup, digest = sources.regroup, sources.cache.digest
        self._stores: dict[tuple[str, str], Store[Owner]] = {
            ("batch/v1", "Job"): digest(kinds.JOB, _of_job),
            ("apps/v1", "ReplicaSet"): digest(kinds.REPLICA_SET, _of_replicas),
            ("apps/v1", "StatefulSet"): digest(kinds.STATEFUL_SET, _of_replicas),
        }
        self._sets, self._jobs = self._stores["apps/v1", "ReplicaSet"], self._stores["batch/v1", "Job"]
        for children in self._sets, self._jobs:
            children.index("parent", lambda owner: (owner.parent,) if owner.parent else ())
        self._deployments = digest(kinds.DEPLOYMENT, _of_replicas)
        self._awaited: dict[str, bool] = {}  # by uid: whether an owner that we have not seen may yet show
        self._reread = sources.reread
        for store in (*self._stores.values(), self._deployments):
            store.subscribe(self._on_owner)

    def of(self, pod: Pod) -> Owner | None:
        reference = pod.metadata.controller
        store = self._stores.get((reference.api_version, reference.kind)) if reference else None
        owner = (
            store.get(f"{pod.metadata.namespace}/{reference.name}")
            if reference and store is not None
            else None
        )
        if owner and (parent := self.deployment_of(owner)):
            return replace(owner, labels={**owner.labels, **parent.labels})
        return owner

    def deployment_of(self, owner: Owner) -> Owner | None:
        return self._deployments.get(owner.parent) if owner.kind == "ReplicaSet" else None

    def has_stateful_set(self, key: str) -> bool:
        return key in self._stores["apps/v1", "StatefulSet"]

    def jobs_under(self, parent: str) -> list[Owner]:
        return self._jobs.lookup("parent", parent)

    def jobs_of(self, pods: Iterable[Pod]) -> list[Owner]:
        """The Jobs of a gang's pods, and their siblings in the same group, which may have no pod left."""
        jobs: dict[str, Owner] = {}
        for pod, *_ in by_controller(pods):
            job, reference = self.of(pod), pod.metadata.controller
            if job and reference and (job.kind, job.uid) == ("Job", reference.uid) and job.uid not in jobs:
                siblings = self.jobs_under(job.parent) if job.group else []
                jobs |= {each.uid: each for each in (job, *siblings) if each.group == job.group}
        return list(jobs.values())

    def first_ordinal(self, pod: Pod) -> int:
        return owner.first_ordinal if (owner := self.of(pod)) else 0

    def label(self, pod: Pod, key: str) -> str | None:
        """The owner's, else the pod's own."""
        owner = self.of(pod) if pod.metadata.owner_references else None
        return (owner.labels.get(key) if owner else None) or pod.metadata.labels.get(key)

    def may_yet_show(self, uid: str) -> bool:
        """Watches are not ordered with each other, so a pod can be seen before its owner. But not for long."""
        if uid not in self._awaited:
            self._awaited[uid] = True
            asyncio.get_running_loop().call_later(_WATCH_LAG, self._give_up, uid)
        return self._awaited[uid]

    def _give_up(self, uid: str) -> None:
        self._awaited[uid] = False
        self._regroup(uid)
        del self._awaited[uid]

    def _on_owner(self, old: Owner | None, new: Owner | None) -> None:
        if new is None:  # its pods stay together until they go too
            return
        for sibling in self.jobs_under(new.parent) if new.group else ():
            self._reread(sibling.uid)
        if old and replace(old, succeeded=new.succeeded, given_up=new.given_up) == new:
            self._reread(new.uid)
            return
        for owner in self._sets.lookup("parent", new.key) if new.kind == "Deployment" else [new]:
            self._regroup(owner.uid)


class OwnerReader:
    """A Job is a gang unless it opts out. A ReplicaSet or StatefulSet is one if it has Fluence's label."""

    def __init__(self, kind: str, owners: Owners) -> None:
        self.kind, self._owners = kind, owners
        self._api_version = "batch/v1" if kind == "Job" else "apps/v1"

    def group_of(self, pod: Pod) -> str | None:
        reference = pod.metadata.controller
        if reference is None or (reference.api_version, reference.kind) != (self._api_version, self.kind):
            return None
        owner = self._owners.of(pod)
        if owner is None:
            return reference.name if self._owners.may_yet_show(reference.uid) else None
        if owner.annotations.get(OPT_OUT, pod.metadata.annotations.get(OPT_OUT)) == "false":
            return None
        return reference.name if self.kind == "Job" or self._owners.label(pod, GROUP_SIZE) else None

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        owner = self._owners.of(pods[0])
        if owner is None:
            return Incomplete(f"{self.kind} {key} does not exist")
        pods = [pod for pod in pods if (mine := pod.metadata.controller) and mine.uid == owner.uid] or pods
        label = self._owners.label(pods[-1], GROUP_SIZE)
        at_once = 1 if owner.ordered else owner.size
        size = min(positive(label, GROUP_SIZE), at_once) if label else at_once
        return Declaration(Role(size, pods), owner.annotations, owner.created)


def by_controller(pods: Iterable[Pod]) -> Iterable[list[Pod]]:
    """Pods that have none are left out."""
    owned: dict[str, list[Pod]] = {}
    for pod in pods:
        if reference := pod.metadata.controller:
            owned.setdefault(reference.uid, []).append(pod)
    return owned.values()


def _owner(kind: str, meta: ObjectMeta, size: int, **more: Any) -> Owner:
    labels = {key: meta.labels[key] for key in (GROUP_SIZE, POD_GROUP) if key in meta.labels}
    annotations = {key: value for key, value in meta.annotations.items() if not key.startswith("kubectl.")}
    return Owner(kind, meta.key, meta.uid, labels, annotations, meta.creation_timestamp, max(size, 1), **more)


def _of_job(job: Job) -> Owner:
    spec, status = job.spec, job.status
    at_once = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
    ranges = [each.split("-") for each in status.failed_indexes.split(",") if each]
    given_up = sum(int(each[-1]) - int(each[0]) + 1 for each in ranges)
    meta, template = job.metadata, spec.template.metadata
    jobset = template.labels.get(_JOBSET)
    named = replace(template, namespace=meta.namespace, labels=meta.labels | template.labels)
    return _owner(
        "Job",
        meta,
        at_once,
        succeeded=status.succeeded,
        given_up=given_up,
        deadline=spec.active_deadline_seconds,
        parent=_parent(meta, jobset),
        group=declared_gang(Pod(named, spec.template.spec)),
        task=volcano_task(Pod(template)),
    )


def _parent(job: ObjectMeta, jobset: str | None) -> str:
    """Only these two kinds make Jobs that run as one. Each Job of a CronJob, say, is a run of its own."""
    if jobset:
        return f"{job.namespace}/{jobset}"
    return owner.uid if (owner := job.controller) and owner.kind == "MPIJob" else ""


def _of_replicas(workload: Deployment | ReplicaSet | StatefulSet) -> Owner:
    meta, parent = workload.metadata, workload.metadata.controller
    if isinstance(workload, StatefulSet):
        spec = workload.spec
        ordered = spec.pod_management_policy != "Parallel"
        return _owner("StatefulSet", meta, spec.replicas, ordered=ordered, first_ordinal=spec.ordinals.start)
    parent_key = f"{meta.namespace}/{parent.name}" if parent and parent.kind == "Deployment" else ""
    return _owner(type(workload).__name__, meta, workload.spec.replicas, parent=parent_key)
