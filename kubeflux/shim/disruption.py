"""Every deletion of a pod. The pod's Job survives it, and a successor finishes what a dead shim began.

A pod is first *marked*, in one write: it gets DisruptionTarget, and loses the finalizer by which the Job
controller would count it as a failure. That controller does the same to the pods of a Job that is suspended; but
`suspend` belongs to Kueue and to operators, so we leave it alone. Only when all of a batch are marked is any deleted.

Marks and deletes name the pod's version, so any other write voids one that is in doubt. A mark that another
process left is undone, unless the pod's whole gang was to go: some of that may have gone, so the rest follows.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec
import structlog

from kubeflux.shim.cache import PREEMPTED, GangCache
from kubeflux.shim.marks import Mark, goes_whole, read_mark
from kubeflux.shim.owner_events import OwnerEvents
from kubeflux.shim.privacy import without_strangers
from kubeflux.shim.turns import Turns
from kubeflux.shim.writes import fence, persist
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.cache import Cache
from kuberuntime.errors import NotFound
from kuberuntime.events import EventRecorder
from kuberuntime.objects.apps import Job
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import Condition, find_condition, format_time
from sidecar.api.annotations import DISRUPTED_BY, DISRUPTION, read_placement
from sidecar.api.groups import declared_gang
from sidecar.api.ids import GangId

_TRACKING = "batch.kubernetes.io/job-tracking"
_CONDITION = "DisruptionTarget"
_AT_ONCE = 32

log = structlog.get_logger()


class Target(NamedTuple):
    key: str
    uid: str
    whole: bool = False
    """All of its gang goes."""


@dataclass(frozen=True, slots=True)
class Cause:
    reason: str
    """The condition's."""
    event: str
    action: str
    message: str
    """`{node}` stands for the pod's."""
    warning: bool = False


def preempted(message: str) -> Cause:
    return Cause(PREEMPTED, "Preempted", "Preempting", message)


def released(message: str) -> Cause:
    return Cause("GangReleased", "GangReleased", "Releasing", message, warning=True)


def requeued(message: str) -> Cause:
    return Cause("GangRequeued", "GangRequeued", "Requeueing", message, warning=True)


class Disruptor:
    def __init__(
        self,
        api: Api,
        cache: Cache,
        gang_cache: GangCache,
        recorders: Mapping[str, EventRecorder],
        identity: str,
        clock: Callable[[], float],
        owner_events: OwnerEvents,
        private: bool,
        turns: Turns,
    ) -> None:
        self._api, self._gang_cache, self._recorders = api, gang_cache, recorders
        self._identity, self._clock, self._turns = identity, clock, turns
        self._owner_events, self._private = owner_events, private
        self._name = next(iter(recorders))[:63].rstrip("-.")  # as a label's value
        self._marked = cache.store(kinds.POD, labels=f"{DISRUPTED_BY}={self._name}")
        self._left_behind = asyncio.Event()
        self._marked.subscribe(self._on_marked)

    async def delete_all(self, targets: Sequence[Target], cause: Cause) -> set[str]:
        """Delete none unless the API server would allow each. Returns the uids of those that it refuses."""
        async with self._turns.take():
            pods, refused = await self._deletable(targets)
            return refused or await self._delete(pods, cause)

    async def delete_any(self, targets: Sequence[Target], cause: Cause) -> set[str]:
        """Delete those that the API server allows. Returns the uids of the others."""
        pods, refused = await self._deletable(targets)
        return refused | await self._delete(pods, cause)

    async def finish_left_behind(self) -> None:
        """Settle the marks of earlier processes."""
        self._left_behind.clear()
        left = [pod for pod in self._marked.values() if self._is_left_behind(pod)]
        gangs = {self._gang_of(pod): pod for pod in left if goes_whole(pod)}
        await asyncio.gather(
            *(self._finish_gang(pod) for pod in gangs.values()),
            *(self._unmark(_target(pod)) for pod in left if self._gang_of(pod) not in gangs),
        )

    async def run(self) -> None:
        """A dead shim's last mark may land long after its successor has started."""
        while True:
            await self._left_behind.wait()
            await self.finish_left_behind()

    def _on_marked(self, old: Pod | None, new: Pod | None) -> None:
        if new and self._is_left_behind(new):
            self._left_behind.set()

    def _is_left_behind(self, pod: Pod) -> bool:
        mark = read_mark(pod)
        return _is_live(pod) and not (mark and mark.by == self._identity)

    def _gang_of(self, pod: Pod) -> GangId:
        if info := self._gang_cache.info_of(pod.uid):
            return info.id
        alone = GangId("Pod", pod.metadata.namespace, pod.metadata.name)
        return declared_gang(pod) or _job_of(pod) or _owner_of_peers(pod) or alone

    async def _finish_gang(self, marked: Pod) -> None:
        gang, namespace = self._gang_of(marked), marked.metadata.namespace
        pods = await persist("list pods", partial(self._api.list, kinds.POD, namespace), for_ever=False)
        members = [pod for pod in pods or () if self._gang_of(pod) == gang and _is_live(pod)]
        if not any(map(goes_whole, members)):
            return  # the watch was behind
        log.info("finishing a preemption", gang=str(gang), pods=len(members))
        condition = find_condition(marked.status.conditions, _CONDITION)
        targets = [Target(pod.metadata.key, pod.uid, whole=True) for pod in members]
        refused = await self.delete_any(targets, preempted(condition.message if condition else "Preempted"))
        await asyncio.gather(*(self._unmark(each) for each in targets if each.uid in refused))

    async def _deletable(self, targets: Sequence[Target]) -> tuple[dict[Target, Pod], set[str]]:
        """Those that are live and may be deleted, as they are now; and the uids of those that may not."""
        pods: dict[Target, Pod] = {}

        async def rehearse(target: Target, pod: Pod) -> None:
            await self._api.delete(kinds.POD, target.key, uid=target.uid, dry_run=True)
            pods[target] = pod

        allowed = await _for_each(targets, lambda each: self._on_live("delete", each, rehearse))
        return pods, {each.uid for each, yes in zip(targets, allowed, strict=True) if not yes}

    async def _delete(self, pods: dict[Target, Pod], cause: Cause) -> set[str]:
        counting = await self._jobs_that_count_disruptions(pods.values())

        async def mark(target: Target, pod: Pod) -> None:
            earlier = read_mark(pod)
            untrack = _TRACKING in pod.metadata.finalizers and _job_of(pod) not in counting
            note = Mark(1, self._identity, target.whole, untrack or bool(earlier and earlier.untracked))
            finalizers = [each for each in pod.metadata.finalizers if each == _TRACKING and untrack]
            change = {
                "labels": {DISRUPTED_BY: self._name},
                "annotations": {DISRUPTION: msgspec.json.encode(note).decode()},
                "$deleteFromPrimitiveList/finalizers": finalizers,
            }
            pods[target] = await self._patch(pod, change, "True", cause.reason, self._message(cause, pod))

        async def delete(target: Target) -> bool:
            deleted = await self._on_live("delete", target, self._delete_version, pods[target])
            await (self._tell(pods[target], cause) if deleted else self._unmark(target))
            return deleted

        await _for_each(list(pods), lambda each: self._on_live("mark", each, mark, pods[each]))
        deleted = await _for_each(list(pods), delete)
        return {each.uid for each, yes in zip(pods, deleted, strict=True) if not yes}

    async def _delete_version(self, target: Target, pod: Pod) -> None:
        version = pod.metadata.resource_version
        await self._api.delete(kinds.POD, target.key, uid=target.uid, resource_version=version)

    async def _tell(self, pod: Pod, cause: Cause) -> None:
        recorder = self._recorders.get(pod.spec.scheduler_name) or next(iter(self._recorders.values()))
        note = self._message(cause, pod)
        recorder.record(
            kinds.POD, pod.metadata, cause.event, note, action=cause.action, warning=cause.warning
        )
        if cause.reason == PREEMPTED:
            self._owner_events.preempted(pod, cause, note)

    def _message(self, cause: Cause, pod: Pod) -> str:
        message = cause.message.replace("{node}", pod.spec.node_name)
        return without_strangers(message, pod.metadata.namespace) if self._private else message

    async def _unmark(self, target: Target) -> None:
        """The pod stays after all. Either write here also voids a delete that is in doubt."""

        async def unmark(_: Target, pod: Pod) -> None:
            if DISRUPTED_BY not in pod.metadata.labels:
                await fence(self._api, target.key, target.uid, bound=True)
                return
            mark = read_mark(pod)
            change = {
                "labels": {DISRUPTED_BY: None},
                "annotations": {DISRUPTION: None},
                "finalizers": [_TRACKING] if mark and mark.untracked else [],
            }
            await self._patch(pod, change, "False", "DisruptionCancelled", "The pod was not deleted")

        if not await self._on_live("unmark", target, unmark):
            await fence(self._api, target.key, target.uid, bound=True)

    async def _patch(self, pod: Pod, metadata: dict[str, Any], status: str, reason: str, message: str) -> Pod:
        condition = {"type": _CONDITION, "status": status, "reason": reason, "message": message}
        patch = {
            "metadata": {name: value for name, value in metadata.items() if value}
            | {"resourceVersion": pod.metadata.resource_version},
            "status": {"conditions": [condition | {"lastTransitionTime": format_time(self._clock())}]},
        }
        key = pod.metadata.key
        return await self._api.patch(kinds.POD, key, patch, strategy="strategic", subresource="status")

    async def _on_live(
        self,
        verb: str,
        target: Target,
        act: Callable[[Target, Pod], Awaitable[None]],
        known: Pod | None = None,
    ) -> bool:
        """Act on the pod's latest version until that works, or the pod has ended. False if the server refuses."""

        async def once() -> bool:
            nonlocal known
            pod, known = known, None
            with suppress(NotFound):
                pod = pod or await self._api.get(kinds.POD, target.key)
                if pod.uid == target.uid and _is_live(pod):
                    await act(target, pod)
            return True

        return bool(await persist(f"{verb} pod {target.key}", once, for_ever=False))

    async def _jobs_that_count_disruptions(self, pods: Iterable[Pod]) -> set[GangId]:
        """A Job whose failure policy says what a disruption is to mean has the last word."""
        tracked = (pod for pod in pods if _TRACKING in pod.metadata.finalizers)
        ids = list({job for pod in tracked if (job := _job_of(pod))})
        reads = (partial(self._api.get, kinds.JOB, each.key) for each in ids)
        jobs = await asyncio.gather(*(persist("read a victim's Job", read, for_ever=False) for read in reads))
        return {each for each, job in zip(ids, jobs, strict=True) if job and _counts_disruptions(job)}


async def _for_each(targets: Sequence[Target], act: Callable[[Target], Awaitable[bool]]) -> list[bool]:
    """A few at a time, so that no bind queues behind thousands of victims."""
    results, waiting = [False] * len(targets), enumerate(targets)

    async def work() -> None:
        for place, target in waiting:
            results[place] = await act(target)
            await asyncio.sleep(0)

    await asyncio.gather(*(work() for _ in targets[:_AT_ONCE]))
    return results


def _counts_disruptions(job: Job) -> bool:
    on_disruption = Condition(_CONDITION, "True")
    actions = (
        rule.action for rule in job.spec.pod_failure_policy.rules if on_disruption in rule.on_pod_conditions
    )
    return next(actions, "Ignore") != "Ignore"


def _target(pod: Pod) -> Target:
    return Target(pod.metadata.key, pod.uid)


def _is_live(pod: Pod) -> bool:
    return bool(pod.spec.node_name) and not (pod.finished or pod.metadata.deletion_timestamp)


def _owner_of_peers(pod: Pod) -> GangId | None:
    """The owner whose pods another kubeflux has placed as one gang."""
    owner, placement = pod.metadata.controller, read_placement(pod.metadata.annotations)
    return (
        GangId(owner.kind, pod.metadata.namespace, owner.name)
        if owner and placement and placement.peers
        else None
    )


def _job_of(pod: Pod) -> GangId | None:
    owner = pod.metadata.controller
    if owner is None or (owner.api_version, owner.kind) != ("batch/v1", "Job"):
        return None
    return GangId("Job", pod.metadata.namespace, owner.name)
