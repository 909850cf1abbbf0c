"""The objects that waiting pods depend on, so that a change to any other wakes nobody."""

from collections.abc import Hashable

from sidecar.state.context import Context

_MAX_PODS = 200_000


class Awaited:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._pods: dict[Hashable, set[str]] = {}  # the uids of those that asked for each object
        self._objects: dict[str, set[Hashable]] = {}

    def add(self, what: Hashable, uid: str) -> None:
        if len(self._objects) >= _MAX_PODS and uid not in self._objects:
            # Nothing tells of a pod that is deleted while it waits. Those that still wait will ask again.
            self._pods, self._objects = {}, {}
            self._context.events.reshaped()
        self._pods.setdefault(what, set()).add(uid)
        self._objects.setdefault(uid, set()).add(what)

    def forget(self, uid: str) -> None:
        for what in self._objects.pop(uid, ()):
            self._pods[what].remove(uid)
            if not self._pods[what]:
                del self._pods[what]

    def changed(self, what: Hashable) -> None:
        """Wakes the pods that asked for the object and have no seat. Each asks again when it is tried."""
        if waiting := [uid for uid in self._pods.get(what, ()) if uid not in self._context.pods]:
            for uid in waiting:
                self.forget(uid)
            self._context.events.woken(waiting)
