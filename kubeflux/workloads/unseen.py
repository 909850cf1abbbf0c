"""Watches are not ordered with each other, so a pod can be seen before its owner."""

import asyncio
from contextlib import suppress
from typing import Any

from kubeflux.workloads.model import Sources
from kuberuntime.kinds import Kind

_USUAL_LAG = 2.0


class UnseenOwners:
    """A pod stands alone only once a consistent read shows that its owner is not there. A timer would strand
    half a job whenever the owners' watch is slow."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._awaited: dict[Kind[Any], set[str]] = {}
        self._provers: dict[Kind[Any], asyncio.Task[None]] = {}
        self._absent: dict[str, set[Kind[Any]]] = {}
        """By a pod's controller, the kinds that were looked for, while there are more above it to look for."""

    def may_yet_show(self, kind: Kind[Any], uid: str) -> bool:
        if kind in self._absent.get(uid, ()) or not self._sources.watched:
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
                await self._sources.cache.catch_up(kind)
            for uid in uids:
                self._absent.setdefault(uid, set()).add(kind)
                self._sources.regroup(uid)
                if not any(uid in each for each in self._awaited.values()):
                    del self._absent[uid]
        del self._provers[kind]
