"""Makes room for a gang by deleting pods of lower priority. The sidecar chooses which."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import structlog
from msgspec.structs import replace

from kubeflux import metrics
from kubeflux.framework import Status
from kubeflux.shim import disruption
from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.cycle import CycleState
from kubeflux.shim.disruption import Cause, Target
from kubeflux.shim.running import running_gangs
from kubeflux.shim.session import Session
from sidecar.api.ids import HoldKey, HoldKind
from sidecar.api.phrases import counted, listed
from sidecar.api.wire import Victim

_SPARED_FOR = 300.0  # after the API server has refused to delete a pod

log = structlog.get_logger()


class Deleter(Protocol):
    async def delete_all(self, targets: Sequence[Target], cause: Cause) -> set[str]:
        """All or none. Returns the uids of the pods that cannot be deleted."""


@dataclass(eq=False)
class Preemption:
    _deleter: Deleter
    _gangs: GangCache
    _session: Session
    _tasks: asyncio.TaskGroup
    _clock: Callable[[], float]
    _deleting: set[str] = field(default_factory=set)
    _undeletable: dict[str, float] = field(default_factory=dict)  # by uid: when to try the pod again

    async def post_filter(self, cycle: CycleState, why: Status) -> Status | None:
        if not cycle.refused.preemptible:
            return None
        info = cycle.candidate.info
        attempt = replace(cycle.attempt, key=HoldKey(HoldKind.NOMINATION, str(info.id)), ttl=None)
        now = self._clock()
        self._undeletable = {uid: until for uid, until in self._undeletable.items() if until > now}
        running = running_gangs(self._gangs)
        keepers = {uid: each for each in self._gangs for uid in each.life.kept}
        preempted = await self._session.preempt(attempt, running, list(self._undeletable))
        if preempted.lagging:
            cycle.seats = {
                uid: self._session.held[uid][1] for uid in info.life.assumed if uid in self._session.held
            }
            cycle.refused.cause = "preemption"
            cycle.refused.message = "preempted pods must end, and their devices and NUMA zones be shown free"
            return Status()
        if not preempted.seats:
            return None
        cycle.seats = {seat.uid: seat for seat in preempted.seats}
        cycle.victims = [each for each in preempted.victims if each.uid not in keepers]
        for keeper in {keepers[each.uid] for each in preempted.victims if each.uid in keepers}:
            self._session.release(keeper.life.awaits(()))
        self._session.release(info.life.preempted(cycle.seats))
        gangs = list(dict.fromkeys(victim.gang for victim in preempted.victims))
        cycle.refused.cause = "preemption"
        cycle.refused.message = (
            f"{counted(len(cycle.victims), 'preempted pod')} of {listed(gangs)} must end first"
        )
        victims = [each for each in cycle.victims if not (each.terminating or each.uid in self._deleting)]
        if victims:
            log.info("preempting", gang=str(info.id), victims=list(map(str, gangs)), pods=len(victims))
            self._deleting.update(victim.uid for victim in victims)
            self._tasks.create_task(self._delete(victims, info))
        return Status()

    async def _delete(self, victims: list[Victim], preemptor: GangInfo) -> None:
        targets = [Target(f"{each.namespace}/{each.name}", each.uid, each.whole) for each in victims]
        cause = disruption.preempted(f"Preempted by {preemptor.id} on node {{node}}")
        refused = await self._deleter.delete_all(targets, cause)
        self._deleting.difference_update(each.uid for each in victims)
        if refused:
            self._undeletable |= dict.fromkeys(refused, self._clock() + _SPARED_FOR)
            if preemptor.life.nominated:  # the room that is held for the preemptor will never be free
                self._session.release(preemptor.life.nomination_lost(preempt_at_once=True))
                self._gangs.touch(preemptor)
        else:
            metrics.PREEMPTIONS.inc()
            metrics.VICTIMS.observe(len(victims))
