"""A worker's side of dispatch: its scheduler answers each suspended copy with a hold, or with why it has no room."""

from functools import partial

from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.adapters import Adapter, all_adapters
from kubeflux.controllers.dispatch.marks import HELD, CopyOf
from kubeflux.controllers.holds import HoldController
from kubeflux.shim.holds import Holds, Wanted
from kubeflux.shim.session import Session
from kubeflux.workloads.registry import KINDS
from kuberuntime.api import Api
from kuberuntime.cache import Cache
from kuberuntime.kinds import Json, metadata_of
from sidecar.api.annotations import ANSWER, COPY_OF, COULD_PREEMPT, MAY_PREEMPT, ORIGIN
from sidecar.api.ids import GangId
from sidecar.api.wire import Placed

_TTL = 120.0


class Offers:
    def __init__(self, api: Api, cache: Cache, holds: Holds, session: Session) -> None:
        self._api, self._cache, self._holds, self._adapters = api, cache, holds, all_adapters()
        self._copies = {
            kind: cache.store(adapter.kind, labels=ORIGIN) for kind, adapter in self._adapters.items()
        }
        self.controller = HoldController("offers", session, self._restore, self._reconcile, workers=4)
        for kind, store in self._copies.items():
            store.subscribe(partial(self._on_copy, kind))
        for each in KINDS:
            for consulted in each.consulted:
                assert each.owner is not None
                cache.store(consulted).subscribe(partial(self._on_consulted, each.owner.name))

    async def _restore(self) -> set[GangId]:
        copies = {
            _gang_of(kind, copy): copy
            for kind, store in self._copies.items()
            for copy in filter(marks.is_copy, store.values())
        }
        for gang, copy in copies.items():
            adapter = self._adapters[gang.kind]
            promised = marks.answer_of(copy) == HELD and not self._has_started(adapter, gang, copy)
            if promised or _is_offered(adapter, copy):
                await self._take(gang, copy, promised)
        return {*copies, *(gang for gang in self._holds.gangs() if gang.kind in self._adapters)}

    def _has_started(self, adapter: Adapter, gang: GangId, copy: Json) -> bool:
        """Most operators' kinds have no start time, so their pods must tell."""
        return not adapter.is_suspended(copy) and (
            bool(copy.get("status", {}).get("startTime"))
            or adapter.is_finished(copy)
            or self._holds.is_used(gang.namespace, _label(copy))
            or self._holds.runs(gang)
        )

    def _on_copy(self, kind: str, old: Json | None, new: Json | None) -> None:
        self.controller.enqueue(_gang_of(kind, new or old))

    def _on_consulted(self, kind: str, old: object, new: object) -> None:
        for copy in self._copies[kind].values():
            self._on_copy(kind, None, copy)

    async def _reconcile(self, gang: GangId) -> float | None:
        adapter, copy = self._adapters[gang.kind], self._copies[gang.kind].get(gang.key)
        if copy is None or not (marks.is_copy(copy) and _is_offered(adapter, copy)):
            # A copy that has been started keeps its hold until its pods use it up.
            if copy is None or adapter.is_finished(copy) or not self._holds.is_granted(gang, _label(copy)):
                self._holds.release(gang)
            return None
        answer = await self._take(gang, copy)
        could = self._holds.could_preempt(gang)
        if answer is not None and (answer, could) != (marks.answer_of(copy), marks.says(copy, COULD_PREEMPT)):
            notes = {ANSWER: answer} | marks.flagged(COULD_PREEMPT, could)
            change = {"resourceVersion": copy["metadata"]["resourceVersion"], "annotations": notes}
            await self._api.patch(adapter.kind, gang.key, {"metadata": change})
        return _TTL / 3 if answer == HELD else None

    async def _take(self, gang: GangId, copy: Json, promised: bool = False) -> str | None:
        """None before the copy's first turn."""
        try:
            sets = self._adapters[gang.kind].to_hold(copy, self._cache)
            created = metadata_of(copy).creation_timestamp
            wake, may_preempt = partial(self.controller.enqueue, gang), marks.says(copy, MAY_PREEMPT)
            wanted = Wanted(gang, _label(copy), sets, _TTL, created, wake, may_preempt)
            answer = await self._holds.take(wanted, promised)
        except ValueError as error:
            return str(error)
        return HELD if isinstance(answer, Placed) else answer


def _gang_of(kind: str, copy: Json | None) -> GangId:
    meta = metadata_of(copy)
    return GangId(kind, meta.namespace, meta.name)


def _is_offered(adapter: Adapter, copy: Json) -> bool:
    return adapter.is_suspended(copy) and not copy["metadata"].get("deletionTimestamp")


def _label(copy: Json) -> str:
    mark = marks.read_mark(copy, COPY_OF, CopyOf)
    return marks.hold_label(mark) if mark else str(copy["metadata"]["uid"])
