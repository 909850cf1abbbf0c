"""What a shim does before it schedules: makes its predecessor harmless, and finds what that one left undone."""

import asyncio
from collections.abc import Sequence
from functools import partial

import structlog

from kubeflux.shim import forming
from kubeflux.shim.assessment import live_pods, waiting_pods
from kubeflux.shim.parts import Parts
from kubeflux.shim.plugins.volumes import fence_volumes
from kubeflux.shim.roster import Record
from kubeflux.shim.writes import fence
from sidecar.wire import Orphan

_REFUSAL_TIME = 0.05

log = structlog.get_logger()


async def open_session(parts: Parts) -> None:
    await parts.link.open(partial(_fence_orphans, parts))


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
    roster, half_bound = parts.roster, []
    for record in list(roster.gangs.values()):
        record.forming = forming.recover(roster, record, parts.airfield.timeout, parts.clock())
        waiting = waiting_pods(roster, record)
        record.nominated = any(pod.status.nominated_node_name for pod in waiting)
        if record.forming is not None:
            log.info("found half bound", gang=record.key, unbound=len(waiting))
            half_bound.append(record)
    await asyncio.gather(
        parts.disruptor.finish_left_behind(),
        *(
            forming.finish_preemption(parts.disruptor, roster, record)
            for record in list(roster.gangs.values())
        ),
    )
    if half_bound:
        await _fence_members(parts, half_bound)
    swept = [await sweep() for sweep in parts.sweeps]
    return bool(half_bound) or any(swept)


async def _fence_members(parts: Parts, half_bound: Sequence[Record]) -> None:
    """Our predecessor may have been binding these gangs, or releasing them."""
    roster = parts.roster
    await asyncio.gather(
        *(
            fence(parts.api, pod.metadata.key, pod.uid, bound=bool(pod.spec.node_name))
            for record in half_bound
            for pod in (*waiting_pods(roster, record), *live_pods(roster, record.pods.values()))
        )
    )
    await parts.cache.catch_up()
    for record in half_bound:  # an overdue gang's last chance begins only now
        again = forming.recover(roster, record, parts.airfield.timeout, parts.clock())
        record.forming = again or record.forming


async def _fence_orphans(parts: Parts, orphans: Sequence[Orphan]) -> None:
    await asyncio.gather(*(fence(parts.api, f"{each.namespace}/{each.name}", each.uid) for each in orphans))
    await fence_volumes(parts.api, orphans)
    await parts.cache.catch_up()
