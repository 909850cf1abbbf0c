"""Writes to pods that must not be given up."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.objects.core import Pod

T = TypeVar("T")
FENCE = "kubeflux.io/fence"
_OUTLIVED = 30.0  # the server gives up on a bind after `client.bindTimeout`, which is far shorter

log = structlog.get_logger()


async def persist(what: str, write: Callable[[], Awaitable[T]], for_ever: bool = True) -> T | None:
    """Repeat until it works. None if the object is gone; or, unless `for_ever`, if the server refuses."""
    delay = 0.05
    while True:
        try:
            return await write()
        except NotFound:
            return None
        except (ApiError, OSError) as error:
            refused = isinstance(error, ApiError) and not (error.transient or isinstance(error, Conflict))
            if delay > 1 or refused:
                log.warning(f"cannot {what}", error=str(error) or type(error).__name__)
            if refused and not for_ever:
                return None
        await asyncio.sleep(delay)
        delay = min(delay * 2, 2)


async def fence(api: Api, key: str, uid: str, version: str | None = None, bound: bool = False) -> Pod | None:
    """The pod, once no earlier bind can land on it, or if it is known to be `bound`, no release; None if it is gone.

    Both name the version of their pod, so any change of the pod voids them. If all the binds in doubt named
    `version`, a pod that has changed since needs no write. Where the server will not let us write, waiting is
    all that is left.
    """
    clock = asyncio.get_running_loop().time
    refused_at = math.inf

    async def once() -> Pod | None:
        nonlocal refused_at
        outlived = clock() > refused_at + _OUTLIVED
        pod = await api.get(kinds.POD, key)
        meta = pod.metadata
        if meta.uid != uid:
            return None
        changed = version not in (None, meta.resource_version)
        if (pod.spec.node_name and not bound) or meta.deletion_timestamp or changed or outlived:
            return pod
        change = {"resourceVersion": meta.resource_version, "annotations": {FENCE: meta.resource_version}}
        try:
            return await api.patch(kinds.POD, key, {"metadata": change}, subresource="status")
        except ApiError:
            refused_at = min(refused_at, clock())
            raise

    return await persist(f"fence pod {key}", once)
