"""A worker's side of dispatch: its scheduler answers each suspended copy with a hold, or with why it has no room."""

from collections.abc import Iterator
from functools import partial

import msgspec

from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.adapters import ADAPTERS, Adapter, JobAdapter
from kubeflux.controllers.dispatch.marks import ANSWER, COPY_OF, HELD, ORIGIN, CopyOf
from kubeflux.controllers.dispatch.worker import Key
from kubeflux.controllers.holds import HoldController, Holds
from kubeflux.shim.build import Parts
from kubeflux.shim.foresight import PodSet, inherited
from kuberuntime.kinds import Json, metadata_of
from kuberuntime.objects.core import PodTemplate
from sidecar.api.ids import GangId
from sidecar.api.wire import Placed

_TTL = 120.0


class Offers:
    def __init__(self, parts: Parts, holds: Holds) -> None:
        self._parts, self._holds = parts, holds
        self._copies = {
            adapter: parts.cache.store(adapter.kind, labels=ORIGIN) for adapter in ADAPTERS.values()
        }
        self._held: dict[Key, str] = {}  # each hold's label
        self.controller = HoldController("offers", parts, self._restore, self._reconcile, workers=4)
        for adapter, store in self._copies.items():
            store.subscribe(partial(self._on_copy, adapter))

    def _all_copies(self) -> dict[Key, Json]:
        return {
            (adapter, name): copy for adapter, store in self._copies.items() for name, copy in store.items()
        }

    async def _restore(self) -> set[Key]:
        for key, copy in self._all_copies().items():
            unstarted = _is_suspended(copy) or not copy.get("status", {}).get("startTime")
            if unstarted and marks.answer_of(copy) == HELD:
                await self._take(key, copy)
        return {*self._held, *self._all_copies()}

    def _on_copy(self, adapter: Adapter, old: Json | None, new: Json | None) -> None:
        self.controller.enqueue((adapter, metadata_of(new or old).key))

    async def _reconcile(self, key: Key) -> float | None:
        (adapter, name), waiting = key, self.controller.waiting
        copy = self._copies[adapter].get(name)
        if key in self._held and (
            copy is None or self._held[key] != _label(copy) or adapter.is_finished(copy)
        ):
            self._holds.release(name.partition("/")[0], self._held.pop(key))
        if copy is None or not _is_suspended(copy) or copy["metadata"].get("deletionTimestamp"):
            waiting.pop(key, None)
            return None
        waiting[key] = None
        answer = await self._take(key, copy)
        if answer == HELD:
            waiting.pop(key, None)
        if answer != marks.answer_of(copy):
            change = {"resourceVersion": copy["metadata"]["resourceVersion"], "annotations": {ANSWER: answer}}
            await self._parts.api.patch(adapter.kind, name, {"metadata": change})
        return _TTL / 3 if answer == HELD else None

    async def _take(self, key: Key, copy: Json) -> str:
        adapter, meta, label = key[0], metadata_of(copy), _label(copy)
        try:
            sets = list(_pod_sets(adapter, copy))
            shown_as = GangId(adapter.kind.kind, meta.namespace, meta.name)
            outcome = await self._holds.take(meta.namespace, label, shown_as, sets, _TTL)
        except ValueError as error:
            return str(error)
        if not isinstance(outcome, Placed):
            return outcome.message
        self._held[key] = label
        return HELD


def _pod_sets(adapter: Adapter, copy: Json) -> Iterator[PodSet]:
    for number, (job, replicas) in enumerate(adapter.jobs(copy)):
        meta, deadline = metadata_of(job), job["spec"].get("activeDeadlineSeconds")
        asks = {key: value for key, value in meta.annotations.items() if key != ANSWER}
        for template, count in JobAdapter().pod_sets(job):
            typed = inherited(msgspec.convert(template, PodTemplate), meta.labels, asks, deadline)
            yield PodSet(typed, count * replicas, str(number), replicas)


def _is_suspended(copy: Json) -> bool:
    return bool(copy.get("spec", {}).get("suspend"))


def _label(copy: Json) -> str:
    mark = marks.read_mark(copy, COPY_OF, CopyOf)
    return marks.hold_label(mark) if mark else str(copy["metadata"]["uid"])
