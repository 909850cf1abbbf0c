"""One try at binding a placed gang: Reserve, Permit, PreBind, Bind and PostBind.

A cycle does not end while any of its binds is in doubt, so whoever reads its outcome may release the rest.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from kubeflux import metrics
from kubeflux.shim.cache import GangCache
from kubeflux.shim.cycle import CycleState, Rejected
from kubeflux.shim.lifecycle import PartialBind
from kubeflux.shim.runtime import Profile
from kubeflux.shim.session import Session
from kubeflux.shim.writes import fence
from kubeflux.workloads.operator_reader import OperatorReader
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.events import EventRecorder
from kuberuntime.objects.core import Pod
from sidecar.api.annotations import PLACEMENT, VERSION, Placement

_BIND_WAIT = 5.0
_ADMISSION_WAIT = 0.5
_TRIES = 3
_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class BindingTools:
    """What all binding cycles share."""

    api: Api
    gangs: GangCache
    session: Session
    recorders: Mapping[str, EventRecorder]
    """By scheduler name. A guest has none."""
    clock: Callable[[], float]
    gate: asyncio.Semaphore
    """Binds wait here, so that their deadlines count only the time on the wire."""
    timeout: float
    """How long a gang that names no time may stay half bound."""


class BindingCycle:
    def __init__(self, tools: BindingTools, profile: Profile, cycle: CycleState) -> None:
        self.failure: Rejected | None = None
        self.unbound = {pod.metadata.uid: pod for pod in cycle.gang.pods if pod.metadata.uid in cycle.seats}
        self.profile, self._tools, self._cycle = profile, tools, cycle
        self._life = cycle.candidate.info.life
        self._preparing: asyncio.Timeout | None = None
        self._halted = False
        self._peers: dict[str, list[str]] = {}
        self._began = 0.0
        for seat in cycle.seats.values():
            # A preemptor has room too, but is placed afresh when its victims have ended, and then waits for us.
            seat.after = [
                uid for uid in seat.after if not ((info := tools.gangs.info_of(uid)) and info.life.nominated)
            ]

    async def prepare(self) -> None:
        cycle, partial = self._cycle, self._life.partial
        cycle.placement = [(pod, cycle.seats[uid].node) for uid, pod in self.unbound.items()]
        try:
            async with asyncio.timeout(partial.deadline - self._tools.clock() if partial else None) as wait:
                self._preparing = wait
                await self.profile.prepare(cycle)
        except TimeoutError:
            self._halted = True
        except Rejected as error:
            self._halted, self.failure = True, error
        finally:
            self._preparing = None

    def interrupt(self) -> None:
        """End the wait of a cycle that has bound nothing yet."""
        if self._preparing is not None and not self._preparing.expired():
            self._preparing.reschedule(0)

    async def bind(self) -> None:
        if not self._halted and all(map(self._bindable, self.unbound)):
            await self._bind_all()
        if self.unbound:
            self._cycle.placement = [(pod, self._cycle.seats[uid].node) for uid, pod in self.unbound.items()]
            await self.profile.notify("unreserve", self._cycle)

    async def _bind_all(self) -> None:
        """The minimum goes first. An extra that stood in for a member of it would confuse `Placement.peers`."""
        candidate, life = self._cycle.candidate, self._life
        minimum, self._began = candidate.need.minimum_among(self.unbound), self._tools.clock()
        first = None
        if len(minimum) > 1 and not candidate.need.counted:
            deadline = self._began + (candidate.declared.timeout or self._tools.timeout)
            first = PartialBind(self._cycle.attempt.key.name, self._began, deadline)
        life.binding_minimum(minimum, first)
        if life.partial:
            self._peers = {uid: _neighbours(minimum, place) for place, uid in enumerate(minimum)}
        await self._bind_each(minimum)
        if self.unbound.keys().isdisjoint(minimum):
            life.no_longer_partial()
            await self._bind_each(list(self.unbound))

    async def _bind_each(self, uids: Sequence[str]) -> None:
        await (self._bind(uids[0]) if len(uids) == 1 else asyncio.gather(*map(self._bind, uids)))

    async def _wait_turn(self, earlier: Sequence[str]) -> None:
        """kubelet chooses NUMA zones as pods reach it. Neither wait is long, since the order is only a prediction."""
        gangs, held = self._tools.gangs, self._tools.session.held

        def unbound(pod: Pod) -> bool:
            return pod.metadata.uid in held and not gangs.node_of(pod)

        def unadmitted(pod: Pod) -> bool:
            return bool(gangs.node_of(pod)) and pod.status.phase == "Pending" and not pod.status.start_time

        for limit, pending in ((_BIND_WAIT, unbound), (_ADMISSION_WAIT, unadmitted)):
            with suppress(TimeoutError):
                async with asyncio.timeout(limit):
                    while not self._halted and any(pod and pending(pod) for pod in map(gangs.pod, earlier)):
                        await asyncio.sleep(0.01)

    def _bindable(self, uid: str) -> Pod | None:
        pod = self._tools.gangs.pod(uid)
        return (
            pod
            if pod and self._tools.session.has_room_for(uid) and not pod.metadata.deletion_timestamp
            else None
        )

    async def _bind(self, uid: str) -> None:
        seat, partial = self._cycle.seats[uid], self._life.partial
        attempt, began = (
            (partial.attempt, partial.since) if partial else (self._cycle.attempt.key.name, self._began)
        )
        info = self._cycle.candidate.info
        placement = Placement(
            VERSION,
            attempt,
            round(began, 3),
            self._cycle.attempt.runtime,
            seat.zones,
            self._peers.get(uid, []),
            (info.id.kind, info.id.name) if isinstance(info.reader, OperatorReader) else None,
            self._cycle.borrows,
            self._cycle.attempt.team,
        )
        annotations = {PLACEMENT: _encode(placement).decode()}
        if seat.after:
            await self._wait_turn(seat.after)
        async with self._tools.gate:
            pod = None if self._halted else self._bindable(uid)
            for _ in range(_TRIES):
                if pod is None or pod.spec.node_name:
                    break
                pod = await self._post(pod, seat.node, annotations)
        if pod is not None and pod.spec.node_name:
            await self._landed(self.unbound.pop(uid), pod.spec.node_name)

    async def _post(self, pod: Pod, node: str, annotations: dict[str, str]) -> Pod | None:
        """The pod as it is now, if it is bound or worth another try."""
        meta = pod.metadata
        try:
            await self.profile.bind(self._cycle, pod, node, annotations)
            return Pod(meta, msgspec.structs.replace(pod.spec, node_name=node))
        except NotFound:
            return None
        except (ApiError, OSError, Rejected) as error:
            problem = error
        why = f"cannot bind pod {meta.name} to {node}: {str(problem) or 'the API server did not answer in time'}"
        stale = isinstance(problem, Conflict)
        if isinstance(problem, ApiError) and not (stale or problem.transient):
            self.failure = Rejected(why, cause="bind")
            return None
        self._halted |= not stale
        fresh = await fence(self._tools.api, meta.key, meta.uid, meta.resource_version)
        if fresh is None or fresh.spec.node_name:
            return fresh
        if stale and fresh.spec == pod.spec and not fresh.metadata.deletion_timestamp:
            return fresh
        self.failure = Rejected(why, cause="bind")
        return None

    async def _landed(self, pod: Pod, node: str) -> None:
        self._tools.gangs.note_bound(pod.metadata.uid, node)
        self._life.bound(pod.metadata.uid)
        self._cycle.bound.append(pod.metadata.uid)
        metrics.BINDS.inc()
        if recorder := self._tools.recorders.get(self.profile.name):
            note = f"Successfully assigned {pod.metadata.key} to {node}"
            recorder.record(kinds.POD, pod.metadata, "Scheduled", note, action="Binding")
        if self.profile.hooks["post_bind"]:
            await self.profile.notify("post_bind", self._cycle, pod, node)


def _neighbours(ring: Sequence[str], place: int) -> list[str]:
    near = dict.fromkeys(ring[(place + step) % len(ring)] for step in (-2, -1, 1, 2))
    return [uid for uid in near if uid != ring[place]]
