"""The writes that a gang below its minimum needs: to keep its placements true, and to undo it at its deadline."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec
import structlog

from kubeflux import metrics
from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.disruption import Disruptor, Target, released, requeued
from kubeflux.shim.lifecycle import LONGEST_BACKOFF, PartialBind
from kubeflux.shim.needs import Candidate, live_pods
from kubeflux.shim.partial_bind import amendments, witnesses_of
from kubeflux.shim.reports import Reports
from kubeflux.shim.session import Release
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.backlog import Backlog
from kuberuntime.objects.meta import parse_time
from sidecar.api.annotations import PLACEMENT

_WATCH_LAG = 1.0  # until the watch shows the survivors gone, a replacement would count on them

log = structlog.get_logger()


@dataclass(eq=False)
class PartialBindWriter:
    _api: Api
    _backlog: Backlog
    _gangs: GangCache
    _disruptor: Disruptor
    _reports: Reports
    _release: Release
    _tasks: asyncio.TaskGroup
    _clock: Callable[[], float]

    def amend(self, candidate: Candidate) -> None:
        for pod, placement in amendments(self._gangs, candidate):
            change = {"uid": pod.uid, "annotations": {PLACEMENT: msgspec.json.encode(placement).decode()}}
            write = partial(
                self._api.patch, kinds.POD, pod.metadata.key, {"metadata": change}, subresource="status"
            )
            self._backlog.submit((pod.uid, "placement"), write)

    def roll_back(self, info: GangInfo) -> None:
        assert info.life.partial is not None
        info.life.overdue()
        self._tasks.create_task(self._roll_back(info, info.life.partial))

    def requeue(self, info: GangInfo, waited: float) -> None:
        info.life.overdue()
        self._tasks.create_task(self._requeue(info, waited))

    async def _requeue(self, info: GangInfo, waited: float) -> None:
        why = f"{info.id} starts afresh, after {waited:.0f}s below its minimum"
        log.warning("requeueing", gang=str(info.id), why=why)
        made = min((pod.metadata.creation_timestamp or "" for pod in info.pods.values()), default="")
        survivors = live_pods(self._gangs, info.pods.values())
        targets = [Target(pod.metadata.key, pod.uid, whole=True) for pod in survivors]
        if await self._disruptor.delete_all(targets, requeued(why)):
            self._release(info.life.roll_back_refused(self._clock()))
            self._gangs.touch_at(info, self._clock() + LONGEST_BACKOFF)
        else:
            metrics.REQUEUED.inc()
            self._release(info.life.requeued(parse_time(made) if made else math.inf, self._clock()))
            self._gangs.touch_at(info, self._clock() + _WATCH_LAG)

    async def _roll_back(self, info: GangInfo, half: PartialBind) -> None:
        latest, waited = self._reports.latest(info), half.deadline - half.since
        error = (
            latest.subject + latest.message
            if latest
            else half.error or "its other members could not be bound"
        )
        why = f"{info.id} was released after {waited:.0f}s half bound: {error}"
        log.warning("releasing", gang=str(info.id), why=why)
        metrics.RELEASED.inc()
        if await self._delete_members(info, why):
            self._release(info.life.rolled_back(waited, self._clock()))
        else:
            self._release(info.life.roll_back_refused(self._clock()))
        self._gangs.touch(info)

    async def _delete_members(self, info: GangInfo, why: str) -> bool:
        """So that their owner starts afresh. False if the API server refused to delete one.

        The members that show the gang to be half bound go last, so that a successor can finish what this begins.
        """
        witnesses = witnesses_of(self._gangs, info)
        targets = [Target(pod.metadata.key, pod.uid) for pod in live_pods(self._gangs, info.pods.values())]
        for last in False, True:
            batch = [each for each in targets if (each.uid in witnesses) is last]
            if await self._disruptor.delete_any(batch, released(why)):
                return False
        return True
