"""What a shim does before it schedules: makes its predecessor harmless, and finds what that one left undone."""

import asyncio
from collections.abc import Sequence

import structlog

from kubeflux.shim import forming
from kubeflux.shim.assessment import live_pods, waiting_pods
from kubeflux.shim.parts import Parts
from kubeflux.shim.writes import delete_pod, fence
from kuberuntime.api import Api
from sidecar.wire import Orphan

log = structlog.get_logger()


async def take_over(parts: Parts) -> bool:
    """True if binds may have landed while it ran."""
    roster, api = parts.roster, parts.api
    await parts.cache.catch_up()
    doubtful = []
    for record in list(roster.gangs.values()):
        record.forming = forming.recover(roster, record, parts.airfield.timeout, parts.clock())
        waiting = waiting_pods(roster, record)
        record.nominated = any(pod.status.nominated_node_name for pod in waiting)
        if record.forming is not None:
            log.info("found half bound", gang=record.key, unbound=len(waiting))
            doubtful += waiting
        for pod in live_pods(roster, record.pods.values()):
            if any(
                each.status == "True" for each in pod.status.conditions if each.type == "DisruptionTarget"
            ):
                parts.spawn(delete_pod(api, pod.metadata.key, pod.metadata.uid))
    if doubtful:
        await asyncio.gather(*(fence(api, pod.metadata.key, pod.metadata.uid) for pod in doubtful))
        await parts.cache.catch_up()
    for sweep in parts.sweeps:
        await sweep()
    return bool(doubtful)


async def fence_orphans(api: Api, orphans: Sequence[Orphan]) -> None:
    await asyncio.gather(*(fence(api, f"{each.namespace}/{each.name}", each.uid) for each in orphans))
