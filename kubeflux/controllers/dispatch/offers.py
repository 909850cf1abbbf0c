"""A worker's side of dispatch: its scheduler answers each suspended copy with a hold, or with why it has no room."""

from functools import partial

import msgspec

from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.adapters import ADAPTERS, Adapter
from kubeflux.controllers.dispatch.marks import ANSWER, COPY_OF, HELD, ORIGIN, CopyOf
from kubeflux.controllers.dispatch.worker import Key
from kubeflux.shim.holds import Holds, PodSet
from kubeflux.shim.parts import Parts
from kuberuntime.controller import Controller
from kuberuntime.errors import Conflict, NotFound
from kuberuntime.kinds import Json, metadata_of
from kuberuntime.objects.core import PodTemplate
from sidecar.wire import Placed, SessionLost

_TTL = 120.0
_SETTLING = 0.1


class Offers:
    def __init__(self, parts: Parts, holds: Holds) -> None:
        self._parts, self._holds = parts, holds
        self._copies = {
            adapter: parts.cache.store(adapter.kind, labels=ORIGIN) for adapter in ADAPTERS.values()
        }
        self._held: dict[Key, str] = {}  # each hold's label
        self._waiting: dict[Key, None] = {}
        self._restored = ""
        self.controller = Controller("offers", self._reconcile, workers=4)
        for adapter, store in self._copies.items():
            store.subscribe(partial(self._on_copy, adapter))
        holds.on_room(self._retry_waiting)
        parts.on_session.append(self._restore)

    async def _restore(self) -> None:
        """Promises come before everything that the new session places."""
        for adapter, store in self._copies.items():
            for name, copy in list(store.items()):
                status = copy.get("status", {})
                if marks.answer_of(copy) == HELD and (
                    copy["spec"].get("suspend") or not status.get("startTime")
                ):
                    await self._take((adapter, name), copy)
        self._restored = self._parts.link.session
        for key in {
            *self._held,
            *((adapter, name) for adapter, store in self._copies.items() for name, _ in store.items()),
        }:
            self.controller.enqueue(key)

    def _on_copy(self, adapter: Adapter, old: Json | None, new: Json | None) -> None:
        if self._restored:
            self.controller.enqueue((adapter, metadata_of(new or old).key))

    def _retry_waiting(self) -> None:
        for key in self._waiting:
            self.controller.enqueue(key, _SETTLING)

    async def _reconcile(self, key: Key) -> float | None:
        if not self._restored or self._restored != self._parts.link.session:
            return None  # `_restore` comes back to every copy
        copy = self._copies[key[0]].get(key[1])
        if key in self._held and (
            copy is None or self._held[key] != _label(copy) or key[0].is_finished(copy)
        ):
            self._holds.release(key[1].partition("/")[0], self._held.pop(key))
        if copy is None or not copy["spec"].get("suspend") or copy["metadata"].get("deletionTimestamp"):
            self._waiting.pop(key, None)
            return None
        try:
            self._waiting[key] = None
            answer = await self._take(key, copy)
            if answer == HELD:
                self._waiting.pop(key, None)
            if answer != marks.answer_of(copy):
                change = {
                    "resourceVersion": copy["metadata"]["resourceVersion"],
                    "annotations": {ANSWER: answer},
                }
                await self._parts.api.patch(key[0].kind, key[1], {"metadata": change})
        except (Conflict, NotFound, SessionLost):
            return None  # a newer version, or a new session, is on its way
        return _TTL / 3 if answer == HELD else None

    async def _take(self, key: Key, copy: Json) -> str:
        adapter, meta, label = key[0], metadata_of(copy), _label(copy)
        try:
            sets = [
                PodSet(msgspec.convert(template, PodTemplate), count)
                for template, count in adapter.pod_sets(copy)
            ]
            shown_as = f"{adapter.kind.kind} {meta.key}"
            outcome = await self._holds.take(meta.namespace, label, shown_as, sets, meta.annotations, _TTL)
        except ValueError as error:
            return str(error)
        if not isinstance(outcome, Placed):
            return outcome.message
        self._held[key] = label
        return HELD


def _label(copy: Json) -> str:
    mark = marks.read_mark(copy, COPY_OF, CopyOf)
    return marks.hold_label(mark) if mark else str(copy["metadata"]["uid"])
