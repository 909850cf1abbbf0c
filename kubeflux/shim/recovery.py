"""What a shim does before it schedules: makes its predecessor harmless, and finds what that one left undone."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import structlog

from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.disruption import Disruptor, Target, preempted
from kubeflux.shim.marks import is_preempted, read_mark
from kubeflux.shim.needs import live_pods, waiting_pods
from kubeflux.shim.partial_bind import has_minimum, recover
from kubeflux.shim.plugins.volumes import fence_volumes
from kubeflux.shim.session import Session
from kubeflux.shim.writes import fence
from kubeflux.workloads.model import Incomplete
from kubeflux.workloads.readers import LonePod
from kuberuntime.api import Api
from kuberuntime.cache import Cache
from sidecar.api.wire import Orphan

_REFUSAL_TIME = 0.05

log = structlog.get_logger()


def restore_states(gangs: GangCache, timeout: float, now: float) -> list[GangInfo]:
    """From what a predecessor wrote on the pods. Returns the half-bound gangs."""
    half_bound = []
    for info in gangs.by_id.values():
        if any(pod.status.nominated_node_name for pod in waiting_pods(gangs, info)):
            info.life.preempted(())
        if not isinstance(info.reader, LonePod) and info.unbound < len(info.pods):
            info.may_be_short = True
            info.life.awaits(())
        if partial := recover(gangs, info, timeout, now):
            info.life.found_partial(partial)
            half_bound.append(info)
    return half_bound


@dataclass(eq=False)
class Recovery:
    """`timeout` is how long a gang that names no time may stay half bound."""

    _api: Api
    _cache: Cache
    _gangs: GangCache
    _session: Session
    _disruptor: Disruptor
    _sweep_claims: Callable[[], Awaitable[bool]]
    _tasks: asyncio.TaskGroup
    _wake: Callable[[], object]
    _timeout: float
    _clock: Callable[[], float]
    _taken_over: bool = False

    async def open_session(self) -> None:
        """May raise SessionLost."""
        if self._taken_over:
            await self._session.open(self._fence_orphans)
        else:
            async with asyncio.TaskGroup() as both:  # either process may have to list every pod
                both.create_task(self._catch_up())
                await self._session.open(self._fence_orphans)
            if await self._take_over():  # so that the sidecar catches up with the writes since
                await self._session.open(self._fence_orphans)
        log.info("scheduling", names=self._gangs.scheduler_names, session=self._session.id)

    async def _catch_up(self) -> None:
        await asyncio.sleep(_REFUSAL_TIME)  # a sidecar that is away says so at once, and we then list nothing
        await self._cache.catch_up()

    async def _take_over(self) -> bool:
        """True if binds or allocations may have landed while it ran."""
        self._taken_over, self._gangs.on_dirty = True, self._wake
        half_bound = restore_states(self._gangs, self._timeout, self._clock())
        for info in half_bound:
            log.info("found half bound", gang=str(info.id), unbound=len(waiting_pods(self._gangs, info)))
        unmarked = [
            targets for info in self._gangs.by_id.values() if (targets := self._unmarked_victims(info))
        ]
        await asyncio.gather(
            self._disruptor.finish_left_behind(),
            *(self._disruptor.delete_any(each, preempted("Preempted on node {node}")) for each in unmarked),
        )
        if half_bound:
            await self._fence_members(half_bound)
        swept = await self._sweep_claims()
        self._tasks.create_task(self._disruptor.run())
        return swept or bool(half_bound)

    def _unmarked_victims(self, info: GangInfo) -> list[Target]:
        """Release 0.1.0 gave victims the condition and no mark. Their gang goes too, if it would be left short."""
        live = live_pods(self._gangs, info.pods.values())
        rest = {pod.uid for pod in live if not is_preempted(pod) or read_mark(pod)}
        if len(rest) == len(live):
            return []
        declared = self._gangs.read(info)
        whole = isinstance(declared, Incomplete) or not has_minimum(
            declared.root, lambda pod: pod.uid in rest
        )
        return [Target(pod.metadata.key, pod.uid, whole) for pod in live if whole or pod.uid not in rest]

    async def _fence_members(self, half_bound: Sequence[GangInfo]) -> None:
        """Our predecessor may have been binding these gangs, or rolling them back."""
        gangs = self._gangs
        await asyncio.gather(
            *(
                fence(self._api, pod.metadata.key, pod.uid, bound=bool(pod.spec.node_name))
                for info in half_bound
                for pod in (*waiting_pods(gangs, info), *live_pods(gangs, info.pods.values()))
            )
        )
        await self._cache.catch_up()
        for info in half_bound:  # an overdue gang's last chance begins only now
            if partial := recover(gangs, info, self._timeout, self._clock()):
                info.life.found_partial(partial)

    async def _fence_orphans(self, orphans: Sequence[Orphan]) -> None:
        await asyncio.gather(
            *(fence(self._api, f"{each.namespace}/{each.name}", each.uid) for each in orphans)
        )
        await fence_volumes(self._api, orphans)
        await self._cache.catch_up()
