"""Room for a gang whose pods do not exist yet. Pods that carry the hold's label use it up."""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from kubeflux.shim.build import Parts
from kubeflux.shim.cache import GangInfo
from kubeflux.shim.cycle import Rejected
from kubeflux.shim.foresight import PodSet, foresee
from kubeflux.shim.needs import candidate_of, live_pods
from kubeflux.shim.prefilter import prefilter
from kubeflux.workloads.readers import HOLD, LonePod
from kubeflux.workloads.templates import Admission
from kuberuntime.controller import Controller
from kuberuntime.errors import Conflict, NotFound
from kuberuntime.objects.meta import ObjectMeta
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.wire import Changes, Placed, Refused, SessionLost, Verdict

K = TypeVar("K", bound=Hashable)
_SETTLING = 0.1


class Holds:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._admission = Admission(parts.cache)
        self._taken: dict[HoldKey, Sequence[PodSet]] = {}  # what each hold was taken for, by key
        for store in parts.gang_cache.stores:
            store.index(HOLD, lambda pod: _held_as(pod.metadata))

    async def take(
        self, namespace: str, label: str, shown_as: GangId, pod_sets: Sequence[PodSet], ttl: float
    ) -> Placed | Refused:
        """Taking it again renews it, or moves it if it no longer suits the pods.

        ValueError means that we could never place these pods. May raise SessionLost.
        """
        parts, key = self._parts, HoldKey.of_label(namespace, label)
        names = {each.template.spec.scheduler_name for each in pod_sets}
        if foreign := sorted(names - parts.recorders.keys()):
            raise ValueError(
                f"its pods are for the scheduler {foreign[0]}, and ours is {', '.join(parts.recorders)}"
            )
        declared = foresee(pod_sets, namespace, label, self._admission, parts.gang_cache.readers)
        candidate = candidate_of(parts.gang_cache, GangInfo(LonePod(), shown_as), declared)
        if self._taken.get(key, pod_sets) != pod_sets:
            self.release(namespace, label)
        try:
            attempt = (await prefilter(candidate, parts.profiles[min(names)], parts.nodes, key)).attempt
        except Rejected as error:
            self.release(namespace, label)
            return Refused(Verdict.NOT_NOW, error.cause, str(error), 0)
        attempt.ttl = ttl
        (outcome,) = await parts.session.match([attempt])
        if isinstance(outcome, Placed) and len(outcome.seats) < declared.root.floor:  # it has lost a node
            self.release(namespace, label)
            (outcome,) = await parts.session.match([attempt])
        if isinstance(outcome, Placed):
            self._taken[key] = pod_sets
        return outcome

    def release(self, namespace: str, label: str) -> None:
        if self._taken.pop(key := HoldKey.of_label(namespace, label), None):
            self._parts.session.release_hold(key)

    def is_used(self, namespace: str, label: str) -> bool:
        """Whether a pod of it runs."""
        gang_cache = self._parts.gang_cache
        return any(
            live_pods(gang_cache, store.lookup(HOLD, HoldKey.of_label(namespace, label)))
            for store in gang_cache.stores
        )


class HoldController(Generic[K]):
    """Reconciles objects that are promised room. Those promises come before all that a new session places.

    `restore` takes the promised holds again, and returns every key. Until then nothing is reconciled.
    """

    def __init__(
        self,
        name: str,
        parts: Parts,
        restore: Callable[[], Awaitable[Iterable[K]]],
        reconcile: Callable[[K], Awaitable[float | None]],
        workers: int = 1,
    ) -> None:
        self.waiting: dict[K, None] = {}
        """The keys to look at again when room is freed."""
        self._session, self._restore, self._reconcile = parts.session, restore, reconcile
        self._controller = Controller(name, self._reconcile_in_session, workers)
        self._restored_in, self._freed = "", 0
        parts.on_session.append(self._on_session)
        parts.on_changes.append(self._on_changes)

    async def run(self) -> None:
        await self._controller.run()

    def enqueue(self, key: K) -> None:
        if self._restored_in:  # a standby's queue would only grow
            self._controller.enqueue(key)

    async def _on_session(self) -> None:
        keys = await self._restore()
        self._restored_in = self._session.id
        for key in keys:
            self.enqueue(key)

    def _on_changes(self, changes: Changes) -> None:
        if changes.freed != self._freed:
            self._freed = changes.freed
            for key in self.waiting:
                self._controller.enqueue(key, _SETTLING)

    async def _reconcile_in_session(self, key: K) -> float | None:
        if self._restored_in != self._session.id:
            return None
        try:
            return await self._reconcile(key)
        except (Conflict, NotFound, SessionLost):
            return None  # a newer version, or a new session, is on its way


def _held_as(meta: ObjectMeta) -> tuple[HoldKey, ...]:
    return (HoldKey.of_label(meta.namespace, meta.labels[HOLD]),) if HOLD in meta.labels else ()
