"""Room for a gang whose pods do not exist yet. Pods that carry the hold's label use it up."""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from kubeflux.shim.assessment import candidate_of, live_pods
from kubeflux.shim.draft import Rejected
from kubeflux.shim.drafting import draft
from kubeflux.shim.gangs.model import Declaration, Role
from kubeflux.shim.gangs.readers import HOLD, LonePod, hold_key
from kubeflux.shim.gangs.topology import constrain
from kubeflux.shim.parts import Parts
from kubeflux.shim.roster import Record
from kubeflux.shim.templates import imagine
from kuberuntime import kinds
from kuberuntime.controller import Controller
from kuberuntime.errors import Conflict, NotFound
from kuberuntime.objects.core import PodTemplate
from kuberuntime.objects.meta import ObjectMeta
from sidecar.wire import MAX_IMAGINED, Changes, Placed, Refused, SessionLost, Verdict

K = TypeVar("K", bound=Hashable)
_SETTLING = 0.1


@dataclass(frozen=True, slots=True)
class PodSet:
    template: PodTemplate
    count: int


class Holds:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._classes = parts.cache.store(kinds.PRIORITY_CLASS)
        for store in parts.roster.stores:
            store.index(HOLD, lambda pod: _held_as(pod.metadata))

    async def take(
        self,
        namespace: str,
        label: str,
        shown_as: str,
        pod_sets: Sequence[PodSet],
        asks: Mapping[str, str],
        ttl: float,
    ) -> Placed | Refused:
        """Taking it again renews it. ValueError means that we could never place these pods. May raise SessionLost."""
        parts, key = self._parts, hold_key(namespace, label)
        names = {each.template.spec.scheduler_name for each in pod_sets}
        if foreign := sorted(names - parts.recorders.keys()):
            raise ValueError(
                f"its pods are for the scheduler {foreign[0]}, and ours is {', '.join(parts.recorders)}"
            )
        if not 0 < sum(each.count for each in pod_sets) <= MAX_IMAGINED:
            raise ValueError(f"a gang has from 1 to {MAX_IMAGINED} pods")
        roles = []
        for number, each in enumerate(pod_sets):
            metas = (ObjectMeta(f"{label}-{number}-{index}", namespace) for index in range(each.count))
            roles.append(
                Role(each.count, [imagine(each.template, meta, self._classes.values()) for meta in metas])
            )
        declared = Declaration(Role(0, roles=roles), {**pod_sets[-1].template.metadata.annotations, **asks})
        constrain(declared.root, declared.annotations)
        candidate = candidate_of(parts.roster, Record(LonePod(), namespace, label, shown_as), declared)
        try:
            attempt = (await draft(candidate, parts.profiles[min(names)], parts.nodes, key)).attempt
        except Rejected as error:
            return Refused(Verdict.NOT_NOW, error.cause, str(error), 0)
        attempt.ttl = ttl
        return (await parts.link.match([attempt]))[0]

    def release(self, namespace: str, label: str) -> None:
        self._parts.link.release_hold(hold_key(namespace, label))

    def is_used(self, namespace: str, label: str) -> bool:
        """Whether a pod of it runs."""
        roster = self._parts.roster
        return any(
            live_pods(roster, store.lookup(HOLD, hold_key(namespace, label))) for store in roster.stores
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
        self._link, self._restore, self._reconcile = parts.link, restore, reconcile
        self._controller = Controller(name, self._reconcile_in_session, workers)
        self._session, self._freed = "", 0
        parts.on_session.append(self._on_session)
        parts.on_changes.append(self._on_changes)

    async def run(self) -> None:
        await self._controller.run()

    def enqueue(self, key: K) -> None:
        if self._session:  # a standby's queue would only grow
            self._controller.enqueue(key)

    async def _on_session(self) -> None:
        keys = await self._restore()
        self._session = self._link.session
        for key in keys:
            self.enqueue(key)

    def _on_changes(self, changes: Changes) -> None:
        if changes.freed != self._freed:
            self._freed = changes.freed
            for key in self.waiting:
                self._controller.enqueue(key, _SETTLING)

    async def _reconcile_in_session(self, key: K) -> float | None:
        if self._session != self._link.session:
            return None
        try:
            return await self._reconcile(key)
        except (Conflict, NotFound, SessionLost):
            return None  # a newer version, or a new session, is on its way


def _held_as(meta: ObjectMeta) -> tuple[str, ...]:
    return (hold_key(meta.namespace, meta.labels[HOLD]),) if HOLD in meta.labels else ()
