"""Writes that must not be given up, and the fences that void a write in doubt."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import structlog

from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.kinds import Kind
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import Object, ObjectMeta
from sidecar.api.annotations import FENCE

T = TypeVar("T")
Fenced = TypeVar("Fenced", bound=Object)
_OUTLIVED = 30.0  # the server gives up on a bind after `client.bindTimeout`, which is far shorter
_ROOM_TIMEOUT = 10.0  # and on a write to a claim or a volume after this long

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

    If all the binds in doubt named `version`, a pod that has changed since needs no write.
    """

    def is_safe(pod: Pod) -> bool:
        meta = pod.metadata
        changed = meta.uid != uid or version not in (None, meta.resource_version)
        return bool(changed or meta.deletion_timestamp or (pod.spec.node_name and not bound))

    pod = await _change_unless(is_safe, api, kinds.POD, key, subresource="status")
    return pod if pod and pod.uid == uid else None


async def fence_version(api: Api, kind: Kind[Fenced], meta: ObjectMeta) -> Fenced | None:
    """A claim, a volume or a pod, once no write that names this version of it can land; None if it is gone."""
    return await _change_unless(
        lambda now: now.metadata.resource_version != meta.resource_version,
        api,
        kind,
        meta.key,
        subresource="status" if kind.plural == "pods" else "",  # we may write no other part of a pod
    )


async def _change_unless(
    is_safe: Callable[[Fenced], bool], api: Api, kind: Kind[Fenced], key: str, subresource: str = ""
) -> Fenced | None:
    """Any change voids the writes that name the old version. Where the server lets us make none, we wait them out."""
    clock = asyncio.get_running_loop().time
    refused_at = math.inf

    async def once() -> Fenced:
        nonlocal refused_at
        outlived = clock() > refused_at + _OUTLIVED
        found = await api.get(kind, key)
        if outlived or is_safe(found):
            return found
        version = found.metadata.resource_version
        change = {"resourceVersion": version, "annotations": {FENCE: version}}
        try:
            return await api.patch(kind, key, {"metadata": change}, subresource=subresource)
        except ApiError:
            refused_at = min(refused_at, clock())
            raise

    return await persist(f"fence {kind.kind} {key}", once)


class RoomWrites:
    """One binding cycle's writes to claims and volumes. Its room may be released only after `fence`."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._in_doubt: list[tuple[Kind[Any], ObjectMeta]] = []

    async def patch(
        self, kind: Kind[Fenced], meta: ObjectMeta, patch: dict[str, Any], subresource: str = ""
    ) -> Fenced:
        """The write names the version in `meta`. It stays in doubt if it has no clear answer, or is cancelled."""
        metadata = patch.get("metadata", {}) | {"resourceVersion": meta.resource_version}
        self._in_doubt.append(write := (kind, meta))
        try:
            written = await self._api.patch(
                kind, meta.key, patch | {"metadata": metadata}, subresource=subresource, timeout=_ROOM_TIMEOUT
            )
        except ApiError as error:
            if not error.transient:
                self._in_doubt.remove(write)
            raise
        self._in_doubt.remove(write)
        return written

    async def fence(self) -> None:
        await asyncio.gather(*(fence_version(self._api, *each) for each in self._in_doubt))
