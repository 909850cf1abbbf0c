"""Makes room for a gang by deleting pods of lower priority. The sidecar chooses which."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import structlog
from msgspec.structs import replace

from kubeflux import metrics
from kubeflux.framework import Status
from kubeflux.shim.draft import Draft
from kubeflux.shim.link import Link
from kubeflux.shim.roster import PREEMPTED, Roster
from kubeflux.shim.running import running_below
from kubeflux.shim.writes import delete_pod, persist
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import Conflict
from kuberuntime.events import EventRecorder
from kuberuntime.objects.meta import ObjectMeta, format_time
from sidecar.phrases import counted, listed
from sidecar.wire import Victim

AGAIN_AFTER = 5.0

log = structlog.get_logger()


class Preemption:
    def __init__(
        self,
        api: Api,
        roster: Roster,
        link: Link,
        recorder: EventRecorder,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        clock: Callable[[], float],
    ) -> None:
        self._api, self._roster, self._link = api, roster, link
        self._recorder, self._spawn, self._clock = recorder, spawn, clock
        self._evicting: set[str] = set()

    async def post_filter(self, cycle: Draft, why: Status) -> Status | None:
        if not cycle.refused.preemptible:
            return None
        record = cycle.candidate.record
        attempt = replace(cycle.attempt, key=f"{record.key} nominated")
        preempted = await self._link.preempt(attempt, running_below(self._roster, attempt.priority))
        if preempted.lagging:
            cycle.seats = {uid: self._link.held[uid][1] for uid in record.kept if uid in self._link.held}
            cycle.refused.cause = "preemption"
            cycle.refused.message = "preempted pods must end, and their devices and NUMA zones be shown free"
            return Status()
        if not preempted.seats:
            return None
        cycle.seats = {seat.uid: seat for seat in preempted.seats}
        self._link.release(record.kept - cycle.seats.keys())
        record.kept, record.nominated = frozenset(cycle.seats), True
        gangs = list(dict.fromkeys(victim.gang for victim in preempted.victims))
        cycle.refused.cause = "preemption"
        cycle.refused.message = (
            f"{counted(len(preempted.victims), 'preempted pod')} of {listed(gangs)} must end first"
        )
        victims = [each for each in preempted.victims if not (each.terminating or each.uid in self._evicting)]
        if victims:
            log.info("preempting", gang=record.key, victims=gangs, pods=len(victims))
            metrics.PREEMPTIONS.inc()
            metrics.VICTIMS.observe(len(victims))
            self._evicting.update(victim.uid for victim in victims)
            self._spawn(self._evict(victims, record.key))
        return Status()

    async def _evict(self, victims: list[Victim], preemptor: str) -> None:
        """All are marked before any is deleted, so that a successor can finish off a victim gang."""
        await asyncio.gather(
            *(
                persist("mark a victim", partial(self._mark, each, preemptor), for_ever=False)
                for each in victims
            )
        )
        await asyncio.gather(
            *(delete_pod(self._api, f"{each.namespace}/{each.name}", each.uid) for each in victims)
        )
        for each in victims:
            about, note = (
                ObjectMeta(each.name, each.namespace, each.uid),
                f"Preempted by {preemptor} on node {each.node}",
            )
            self._recorder.record(kinds.POD, about, "Preempted", note, action="Preempting")
            self._evicting.discard(each.uid)

    async def _mark(self, victim: Victim, preemptor: str) -> None:
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": PREEMPTED,
            "message": f"kubeflux: making room for {preemptor}, which has a higher priority",
            "lastTransitionTime": format_time(self._clock()),
        }
        patch = {"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}}
        key = f"{victim.namespace}/{victim.name}"
        try:
            await self._api.patch(kinds.POD, key, patch, strategy="strategic", subresource="status")
        except Conflict:  # another pod has the name now
            return
