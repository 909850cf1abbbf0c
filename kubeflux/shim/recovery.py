"""What a shim does before it schedules: makes its predecessor harmless, and finds what that one left undone."""

import asyncio
from collections.abc import Sequence
from functools import partial

import structlog

from kubeflux.shim import partial_bind
from kubeflux.shim.build import Parts
from kubeflux.shim.cache import GangInfo
from kubeflux.shim.needs import live_pods, waiting_pods
from kubeflux.shim.plugins.volumes import fence_volumes
from kubeflux.shim.writes import fence
from sidecar.api.wire import Orphan

_REFUSAL_TIME = 0.05

log = structlog.get_logger()


async def open_session(parts: Parts) -> None:
    await parts.session.open(partial(_fence_orphans, parts))


async def open_first_session(parts: Parts) -> None:
    """Our watches catch up while the sidecar's do, since either may have to list every pod."""

    async def catch_up() -> None:
        await asyncio.sleep(_REFUSAL_TIME)  # a sidecar that is away says so at once, and we then list nothing
        await parts.cache.catch_up()

    async with asyncio.TaskGroup() as group:
        group.create_task(catch_up())
        await open_session(parts)


async def take_over(parts: Parts) -> bool:
    """True if binds or allocations may have landed while it ran."""
    gang_cache, half_bound = parts.gang_cache, []
    for info in list(gang_cache.by_id.values()):
        info.forming = partial_bind.recover(gang_cache, info, parts.binder.timeout, parts.clock())
        waiting = waiting_pods(gang_cache, info)
        info.nominated = any(pod.status.nominated_node_name for pod in waiting)
        if info.forming is not None:
            log.info("found half bound", gang=str(info.id), unbound=len(waiting))
            half_bound.append(info)
    await asyncio.gather(
        parts.disruptor.finish_left_behind(),
        *(
            partial_bind.finish_preemption(parts.disruptor, gang_cache, info)
            for info in list(gang_cache.by_id.values())
        ),
    )
    if half_bound:
        await _fence_members(parts, half_bound)
    swept = [await sweep() for sweep in parts.sweeps]
    return bool(half_bound) or any(swept)


async def _fence_members(parts: Parts, half_bound: Sequence[GangInfo]) -> None:
    """Our predecessor may have been binding these gangs, or releasing them."""
    gang_cache = parts.gang_cache
    await asyncio.gather(
        *(
            fence(parts.api, pod.metadata.key, pod.uid, bound=bool(pod.spec.node_name))
            for info in half_bound
            for pod in (*waiting_pods(gang_cache, info), *live_pods(gang_cache, info.pods.values()))
        )
    )
    await parts.cache.catch_up()
    for info in half_bound:  # an overdue gang's last chance begins only now
        again = partial_bind.recover(gang_cache, info, parts.binder.timeout, parts.clock())
        info.forming = again or info.forming


async def _fence_orphans(parts: Parts, orphans: Sequence[Orphan]) -> None:
    await asyncio.gather(*(fence(parts.api, f"{each.namespace}/{each.name}", each.uid) for each in orphans))
    await fence_volumes(parts.api, orphans)
    await parts.cache.catch_up()
