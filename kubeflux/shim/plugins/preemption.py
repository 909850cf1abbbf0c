"""Makes room for a gang by deleting pods of lower priority, or borrowers. The sidecar chooses which."""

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
from kubeflux.shim.running import RunningGangs
from kubeflux.shim.session import Session
from sidecar.api.ids import GangId, HoldKey, HoldKind
from sidecar.api.phrases import counted, listed
from sidecar.api.wire import Attempt, Preempt, Preempted, Victim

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
    _running: RunningGangs = field(init=False)
    _told: str = ""
    """The session whose sidecar knows the running gangs as of their last refresh."""

    def __post_init__(self) -> None:
        self._running = RunningGangs(self._gangs)

    async def post_filter(self, cycle: CycleState, why: Status) -> Status | None:
        if cycle.served or not cycle.refused.preemptible:
            return None
        if awaited := cycle.refused.awaited:
            self._keep_seats(cycle)
            cycle.victims = awaited
            _say_who_must_end(cycle, awaited)
            return Status()
        preempted = await self._ask(_nominating(cycle), list(map(_nominating, cycle.peers)))
        if preempted.lagging:
            self._keep_seats(cycle)
            cycle.refused.cause = "preemption"
            cycle.refused.message = "preempted pods must end, and their devices and NUMA zones be shown free"
            return Status()
        if preempted.unfinished:
            cycle.choosing = True
            return Status()
        if not preempted.seats:
            as_helpless = len(preempted.peers) if cycle.refused.general and not cycle.attempt.reclaim else 0
            for peer in cycle.peers[:as_helpless]:
                peer.served = True
            return None
        for each, answer in zip([cycle, *cycle.peers], [preempted, *preempted.peers], strict=False):
            self._nominate(each, answer)
        return Status()

    def _nominate(self, cycle: CycleState, preempted: Preempted) -> None:
        info, cycle.served = cycle.candidate.info, True
        cycle.seats = {seat.uid: seat for seat in preempted.seats}
        keepers = {
            each.uid: keeper for each in preempted.victims if (keeper := self._running.keeper_of(each.uid))
        }
        cycle.victims = [each for each in preempted.victims if each.uid not in keepers]
        for keeper in set(keepers.values()):
            self._session.release(keeper.life.awaits(()))
        self._session.release(info.life.preempted(cycle.seats))
        cycle.refused.start = preempted.start
        if not cycle.attempt.min_resources:  # otherwise its next try must reserve what those add
            cycle.refused.awaited = cycle.victims
        gangs = _say_who_must_end(cycle, preempted.victims)
        victims = [each for each in cycle.victims if not (each.terminating or each.uid in self._deleting)]
        if victims:
            log.info("preempting", gang=str(info.id), victims=list(map(str, gangs)), pods=len(victims))
            self._deleting.update(victim.uid for victim in victims)
            self._tasks.create_task(self._delete(victims, info, preempted.why))

    async def _ask(self, attempt: Attempt, peers: list[Attempt]) -> Preempted:
        await asyncio.sleep(0)  # preemptors come in batches, and the sidecar may be in this process
        now, session = self._clock(), self._session.id
        self._undeletable = {uid: until for uid, until in self._undeletable.items() if until > now}
        changed, ended = self._running.refresh()
        known, self._told = self._told == session, ""  # a call that fails may or may not have been heard
        running = changed if known else list(self._running.by_id.values())
        request = Preempt(session, attempt, running, list(self._undeletable), known, ended, peers)
        preempted = await self._session.preempt(request)
        self._told = session
        return preempted

    def _keep_seats(self, cycle: CycleState) -> None:
        held = self._session.held
        cycle.seats = {uid: held[uid][1] for uid in cycle.candidate.info.life.assumed if uid in held}

    async def _delete(self, victims: list[Victim], preemptor: GangInfo, why: str) -> None:
        targets = [Target(f"{each.namespace}/{each.name}", each.uid, each.whole) for each in victims]
        cause = disruption.preempted(f"Preempted by {preemptor.id} on node {{node}}{why and f', {why}'}")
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


def _nominating(cycle: CycleState) -> Attempt:
    return replace(cycle.attempt, key=HoldKey(HoldKind.NOMINATION, str(cycle.attempt.gang)), ttl=None)


def _say_who_must_end(cycle: CycleState, victims: Sequence[Victim]) -> list[GangId]:
    gangs = list(dict.fromkeys(victim.gang for victim in victims))
    cycle.refused.cause = "preemption"
    cycle.refused.message = (
        f"{counted(len(cycle.victims), 'preempted pod')} of {listed(gangs)} must end first"
    )
    return gangs
