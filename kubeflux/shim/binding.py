"""One try at binding a placed gang: Reserve, Permit, PreBind, Bind and PostBind.

A flight does not end while any of its binds is in doubt, so whoever reads its outcome may release the rest.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from kubeflux import metrics
from kubeflux.shim.cache import GangCache, PartialBind
from kubeflux.shim.cycle import CycleState, Rejected
from kubeflux.shim.reporter import Reporter
from kubeflux.shim.runtime import Profile
from kubeflux.shim.session import Session
from kubeflux.shim.writes import fence
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.objects.core import Pod
from sidecar.api.annotations import PLACEMENT, VERSION, Placement

_BIND_WAIT = 5.0
_ADMISSION_WAIT = 0.5
_TRIES = 3
_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class Binder:
    """What all flights share."""

    api: Api
    gang_cache: GangCache
    session: Session
    reporter: Reporter
    clock: Callable[[], float]
    gate: asyncio.Semaphore
    """Binds wait here, so that their deadlines count only the time on the wire."""
    timeout: float
    """How long a gang that names no time may stay half bound."""


class BindingCycle:
    def __init__(self, field: Binder, profile: Profile, cycle: CycleState) -> None:
        self.failure: Rejected | None = None
        self.unbound = {pod.metadata.uid: pod for pod in cycle.gang.pods if pod.metadata.uid in cycle.seats}
        self._field, self._profile, self._cycle = field, profile, cycle
        self._info = cycle.candidate.info
        self._halted = False
        self._peers: dict[str, list[str]] = {}
        self._began = 0.0

    async def prepare(self) -> None:
        cycle, forming = self._cycle, self._info.forming
        cycle.placement = [(pod, cycle.seats[uid].node) for uid, pod in self.unbound.items()]
        try:
            async with asyncio.timeout(forming.deadline - self._field.clock() if forming else None) as wait:
                self._info.interrupt = lambda: None if wait.expired() else wait.reschedule(0)
                await self._profile.prepare(cycle)
        except TimeoutError:
            self._halted = True
        except Rejected as error:
            self._halted, self.failure = True, error
        finally:
            self._info.interrupt = None

    async def bind(self) -> None:
        if not self._halted and all(map(self._bindable, self.unbound)):
            await self._bind_all()
        if self.unbound:
            self._cycle.placement = [(pod, self._cycle.seats[uid].node) for uid, pod in self.unbound.items()]
            await self._profile.notify("unreserve", self._cycle)

    async def _bind_all(self) -> None:
        """The minimum goes first. An extra that took the place of one of those would confuse `Placement.peers`."""
        candidate, info = self._cycle.candidate, self._info
        floor, self._began = candidate.need.minimum_among(self.unbound), self._field.clock()
        if len(floor) > 1 and not candidate.need.counted and info.forming is None:
            deadline = self._began + (candidate.declared.timeout or self._field.timeout)
            info.forming = PartialBind(self._cycle.attempt.key.name, self._began, deadline)
        if info.forming is not None:
            info.forming.awaited = set(floor)
            self._peers = {uid: _neighbours(floor, place) for place, uid in enumerate(floor)}
        await self._bind_each(floor)
        if self.unbound.keys().isdisjoint(floor):
            info.forming = None
            await self._bind_each(list(self.unbound))

    async def _bind_each(self, uids: Sequence[str]) -> None:
        await (self._bind(uids[0]) if len(uids) == 1 else asyncio.gather(*map(self._bind, uids)))

    async def _wait_turn(self, earlier: Sequence[str]) -> None:
        """kubelet chooses NUMA zones as pods reach it. Neither wait is long, since the order is only a prediction."""
        gang_cache, held = self._field.gang_cache, self._field.session.held

        def unbound(pod: Pod) -> bool:
            return pod.metadata.uid in held and not gang_cache.node_of(pod)

        def unadmitted(pod: Pod) -> bool:
            return (
                bool(gang_cache.node_of(pod)) and pod.status.phase == "Pending" and not pod.status.start_time
            )

        for limit, pending in ((_BIND_WAIT, unbound), (_ADMISSION_WAIT, unadmitted)):
            with suppress(TimeoutError):
                async with asyncio.timeout(limit):
                    while not self._halted and any(
                        pod and pending(pod) for pod in map(gang_cache.pod, earlier)
                    ):
                        await asyncio.sleep(0.01)

    def _bindable(self, uid: str) -> Pod | None:
        pod = self._field.gang_cache.pod(uid)
        return (
            pod
            if pod and self._field.session.has_room_for(uid) and not pod.metadata.deletion_timestamp
            else None
        )

    async def _bind(self, uid: str) -> None:
        seat, forming = self._cycle.seats[uid], self._info.forming
        attempt, began = (
            (forming.attempt, forming.since) if forming else (self._cycle.attempt.key.name, self._began)
        )
        placement = Placement(
            VERSION,
            attempt,
            round(began, 3),
            self._cycle.attempt.runtime,
            seat.zones,
            self._peers.get(uid, []),
        )
        annotations = {PLACEMENT: _encode(placement).decode()}
        if seat.after:
            await self._wait_turn(seat.after)
        async with self._field.gate:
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
            await self._profile.bind(self._cycle, pod, node, annotations)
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
        fresh = await fence(self._field.api, meta.key, meta.uid, meta.resource_version)
        if fresh is None or fresh.spec.node_name:
            return fresh
        if stale and fresh.spec == pod.spec and not fresh.metadata.deletion_timestamp:
            return fresh
        self.failure = Rejected(why, cause="bind")
        return None

    async def _landed(self, pod: Pod, node: str) -> None:
        self._field.gang_cache.assume(pod.metadata.uid, node)
        self._info.note_bound(pod.metadata.uid)
        self._cycle.bound.append(pod.metadata.uid)
        metrics.BINDS.inc()
        self._field.reporter.event(
            pod, "Scheduled", f"Successfully assigned {pod.metadata.key} to {node}", "Binding"
        )
        if self._profile.hooks["post_bind"]:
            await self._profile.notify("post_bind", self._cycle, pod, node)


def _neighbours(ring: Sequence[str], place: int) -> list[str]:
    near = dict.fromkeys(ring[(place + step) % len(ring)] for step in (-2, -1, 1, 2))
    return [uid for uid in near if uid != ring[place]]
