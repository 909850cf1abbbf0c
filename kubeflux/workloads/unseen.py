"""Watches are not ordered with each other, so a pod can be seen before its owner."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kuberuntime.cache import Cache
from kuberuntime.kinds import Kind

_USUAL_LAG = 2.0


class UnseenOwners:
    """A pod stands alone only once a consistent read shows that its owner is not there. A timer would strand
    half a job whenever the owners' watch is slow."""

    def __init__(self, cache: Cache, regroup: Callable[[str], None]) -> None:
        self._cache, self._regroup = cache, regroup
        self._awaited: dict[Kind[Any], set[str]] = {}
        self._provers: dict[Kind[Any], asyncio.Task[None]] = {}
        self._absent = ""

    def may_yet_show(self, kind: Kind[Any], uid: str) -> bool:
        if uid == self._absent:
            return False
        self._awaited.setdefault(kind, set()).add(uid)
        if kind not in self._provers:
            self._provers[kind] = asyncio.create_task(self._prove(kind), name=f"unseen {kind.kind}")
        return True

    async def _prove(self, kind: Kind[Any]) -> None:
        while kind in self._awaited:
            await asyncio.sleep(_USUAL_LAG)
            uids = self._awaited.pop(kind)
            with suppress(PermissionError):
                await self._cache.catch_up(kind)
            for uid in uids:
                self._absent = uid
                self._regroup(uid)
            self._absent = ""
        del self._provers[kind]
