"""Writes the phases of Volcano's PodGroups where we stand in for its scheduler.

Its operators make no pod until the group has left `Pending`. A group names no scheduler, and Volcano's own
writes the status of every group, whoever binds the pods. So while that one shows itself, we write none.
"""

import asyncio
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any

import structlog

from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.workloads.model import Declaration
from kubeflux.workloads.succeeded import has_succeeded
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.backlog import Backlog
from kuberuntime.cache import Cache
from kuberuntime.objects.core import Pod
from kuberuntime.objects.gangs import VolcanoPodGroup
from kuberuntime.objects.meta import split_key
from sidecar.api.ids import GangId

log = structlog.get_logger()

VOLCANO = "volcano"  # the scheduler name that its operators give their pods
_GANG_KIND = "VolcanoPodGroup"
_SETTLING = 0.5
_STAND_BACK = 300.0  # seconds after the last sign of Volcano's scheduler


def volcano_status(group: VolcanoPodGroup, pods: Collection[Pod], collected: int = 0) -> dict[str, Any]:
    """The fields that differ. Never `Pending`, where an operator would not replace a lost pod."""
    if group.status.phase == "Completed" and all(pod.finished for pod in pods):
        return {}  # its pods are being cleaned up
    pods = [pod for pod in pods if pod.status.phase != "Succeeded" or has_succeeded(pod)]
    phases = Counter(pod.status.phase for pod in pods)
    succeeded, failed = phases["Succeeded"] + collected, phases["Failed"]
    live = [pod for pod in pods if not pod.finished]
    phase = "Inqueue"
    if sum(bool(pod.spec.node_name) for pod in live) + succeeded + failed >= max(group.spec.min_member, 1):
        phase = "Running" if live else "Completed"
    wanted = {"phase": phase, "running": phases["Running"], "succeeded": succeeded, "failed": failed}
    return {name: value for name, value in wanted.items() if getattr(group.status, name) != value}


class VolcanoStatus:
    def __init__(self, api: Api, cache: Cache, backlog: Backlog, gangs: GangCache) -> None:
        self._api, self._backlog, self._gangs = api, backlog, gangs
        self._groups = cache.store(kinds.VOLCANO_POD_GROUP)
        self._ours: set[str] = set()  # the groups that have, or had, pods of ours
        self._due: set[str] = set()
        self._wake = asyncio.Event()
        self._silent_until = float("-inf")

    async def run(self) -> None:
        self._gangs.subscribe(self._on_pod)
        self._groups.subscribe(self._on_group)
        while True:
            await self._wake.wait()
            await asyncio.sleep(_SETTLING)
            while (left := self._silence_left()) > 0:
                await asyncio.sleep(max(left, _SETTLING))
            self._wake.clear()
            due, self._due = self._due, set()
            for key in due:
                if self._patch(key):
                    self._backlog.submit((_GANG_KIND, key), partial(self._write, key))

    def _silence_left(self) -> float:
        return self._silent_until - asyncio.get_running_loop().time()

    def _on_pod(self, info: GangInfo, old: Pod | None, new: Pod | None) -> None:
        if info.id.kind == _GANG_KIND and info.id.key in self._groups:
            self._look_at(info.id.key)

    def _on_group(self, old: VolcanoPodGroup | None, new: VolcanoPodGroup | None) -> None:
        if old and new and {*new.status.conditions} - {*old.status.conditions}:
            if self._silence_left() <= 0:
                log.warning("Volcano's scheduler is running; leaving phases to it", group=new.metadata.key)
            self._silent_until = asyncio.get_running_loop().time() + _STAND_BACK
        if new:
            self._look_at(new.metadata.key)
        elif old:
            self._ours.discard(old.metadata.key)
            self._due.discard(old.metadata.key)

    def _look_at(self, key: str) -> None:
        self._due.add(key)
        self._wake.set()

    def _patch(self, key: str) -> dict[str, Any] | None:
        if (group := self._groups.get(key)) is None:
            return None
        if info := self._gangs.by_id.get(GangId(_GANG_KIND, *split_key(key))):
            self._ours.add(key)
            declared = self._gangs.read(info)
            collected = declared.collected if isinstance(declared, Declaration) else 0
            status = volcano_status(group, info.pods.values(), collected)
        elif key in self._ours:
            status = volcano_status(group, ())
        else:
            status = {"phase": "Inqueue"} if group.status.phase in ("", "Pending") else {}
        version = {"resourceVersion": group.metadata.resource_version}
        return {"metadata": version, "status": status} if status else None

    async def _write(self, key: str) -> None:
        """The kind has no status subresource. After a conflict, the newer object brings us here again."""
        if self._silence_left() > 0:
            self._look_at(key)
        elif patch := self._patch(key):
            await self._api.patch(kinds.VOLCANO_POD_GROUP.raw, key, patch)
