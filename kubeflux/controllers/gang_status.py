"""Keeps the status of PodGroups and PodGangs, and any gang's note of collected members. Writes yield to binds."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.needs import Candidate
from kubeflux.workloads.model import Declaration
from kubeflux.workloads.succeeded import carries_on, has_succeeded, note, noted_on
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.backlog import Backlog
from kuberuntime.cache import Cache
from kuberuntime.kinds import metadata_of
from kuberuntime.objects.core import Pod
from kuberuntime.objects.gangs import PodGang, PodGroup
from kuberuntime.objects.meta import format_time
from sidecar.api.annotations import COLLECTED
from sidecar.api.ids import GangId
from sidecar.api.wire import Placed

_SETTLING = 0.5
_WITH_STATUS = ("PodGroup", "PodGang")
_NOTE_KEEPERS = 3  # so that the note outlives a member that is lost while we are down


def pod_group_status(
    group: PodGroup, pods: Collection[Pod], now: float, collected: int = 0
) -> dict[str, Any]:
    """The fields that differ from what the group shows."""
    old, minimum = group.status, max(group.spec.min_member, 1)
    pods = [pod for pod in pods if pod.status.phase != "Succeeded" or has_succeeded(pod)]
    phases = Counter(pod.status.phase for pod in pods)
    running, succeeded, failed = phases["Running"], phases["Succeeded"] + collected, phases["Failed"]
    phase = "Scheduling" if len(pods) + collected >= minimum else "Pending"
    if succeeded >= minimum:
        phase = "Finished"
    elif running + succeeded >= minimum:
        phase = "Running"
    elif failed and failed + running + succeeded >= minimum and not phases["Pending"]:
        phase = "Failed"
    if old.phase in ("Finished", "Failed") and phase == "Pending":  # its pods are being cleaned up
        return {}
    wanted = {"phase": phase, "running": running, "succeeded": succeeded, "failed": failed}
    changes: dict[str, Any] = {name: value for name, value in wanted.items() if getattr(old, name) != value}
    if phase != "Pending" and not old.schedule_start_time:
        changes["scheduleStartTime"] = format_time(now)
    owners = sorted(
        {f"{pod.metadata.namespace}/{each.name}" for pod in pods for each in pod.metadata.owner_references}
    )
    if owners and not old.occupied_by:
        changes["occupiedBy"] = ",".join(owners[:8])
    return changes


def pod_gang_status(gang: PodGang, pods: Collection[Pod], score: float | None) -> dict[str, Any]:
    """Never `conditions`: a merge patch would replace the operator's."""
    running = {pod.metadata.name for pod in pods if pod.status.phase == "Running" or has_succeeded(pod)}
    phase = "Starting" if any(pod.spec.node_name for pod in pods) else "Pending"
    groups = gang.spec.pod_groups
    if running and all(
        sum(ref.name in running for ref in each.pod_references) >= each.min_replicas for each in groups
    ):
        phase = "Running"
    if score is not None and score != gang.status.placement_score:
        return {"phase": phase, "placementScore": score}
    return {} if phase == (gang.status.phase or "Pending") else {"phase": phase}


class GangStatus:
    def __init__(
        self, api: Api, cache: Cache, backlog: Backlog, gangs: GangCache, clock: Callable[[], float]
    ) -> None:
        self._api, self._backlog, self._gang_cache, self._clock = api, backlog, gangs, clock
        self._groups, self._gangs = cache.store(kinds.POD_GROUP), cache.store(kinds.POD_GANG)
        self._scores: dict[str, float] = {}
        self._due: set[GangId] = set()
        self._wake = asyncio.Event()

    async def run(self) -> None:
        self._gang_cache.subscribe(self._on_pod)
        self._groups.subscribe(partial(self._on_object, "PodGroup"))
        self._gangs.subscribe(partial(self._on_object, "PodGang"))
        while True:
            await self._wake.wait()
            await asyncio.sleep(_SETTLING)
            self._wake.clear()
            due, self._due = self._due, set()
            for name in due:
                if info := self._gang_cache.by_id.get(name):
                    self._note_collected(info)
                if name.kind in _WITH_STATUS and self._changes(name):
                    self._backlog.submit(name, partial(self._write, name))

    def _note_collected(self, info: GangInfo) -> None:
        """On a few bound members that carry on, where our successor finds it."""
        members = [pod for pod in info.pods.values() if pod.spec.node_name and carries_on(pod)]
        members.sort(key=lambda pod: COLLECTED not in pod.metadata.annotations)
        for pod in members[:_NOTE_KEEPERS]:
            if noted_on(pod) != info.collected:
                change = {"metadata": {"uid": pod.uid, "annotations": {COLLECTED: note(info.collected)}}}
                write = partial(self._api.patch, kinds.POD, pod.metadata.key, change, subresource="status")
                self._backlog.submit((pod.uid, COLLECTED), write)

    def on_placed(self, candidate: Candidate, placed: Placed) -> None:
        if candidate.info.id.kind == "PodGang" and not candidate.need.counted:
            self._scores[candidate.info.id.key] = round(placed.closeness, 3)

    def _on_pod(self, info: GangInfo, old: Pod | None, new: Pod | None) -> None:
        if info.reader.kind in _WITH_STATUS or info.collected:
            self._due.add(info.id)
            self._wake.set()

    def _on_object(self, kind: str, old: PodGroup | PodGang | None, new: PodGroup | PodGang | None) -> None:
        """Only a group that has pods of ours is ours to write."""
        meta = metadata_of(new or old)
        gang = GangId(kind, meta.namespace, meta.name)
        if new is None:
            self._scores.pop(meta.key, None)
            self._due.discard(gang)
        elif info := self._gang_cache.by_id.get(gang):
            self._on_pod(info, None, None)

    def _changes(self, name: GangId) -> dict[str, Any]:
        info, key = self._gang_cache.by_id.get(name), name.key
        pods = info.pods.values() if info else ()
        if name.kind == "PodGroup":
            group = self._groups.get(key)
            declared = self._gang_cache.read(info) if info else None
            collected = declared.collected if isinstance(declared, Declaration) else 0
            return pod_group_status(group, pods, self._clock(), collected) if group else {}
        gang = self._gangs.get(key)
        return pod_gang_status(gang, pods, self._scores.get(key)) if gang else {}

    async def _write(self, name: GangId) -> None:
        if changes := self._changes(name):
            target = kinds.POD_GROUP.raw if name.kind == "PodGroup" else kinds.POD_GANG.raw
            await self._api.patch(target, name.key, {"status": changes}, subresource="status")
