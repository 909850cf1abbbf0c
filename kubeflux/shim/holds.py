"""Room for a gang whose pods do not exist yet. Pods that carry the hold's label use it up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kubeflux.shim.assessment import candidate_of, live_pods
from kubeflux.shim.draft import Rejected
from kubeflux.shim.drafting import draft
from kubeflux.shim.gangs.model import Declaration, Role
from kubeflux.shim.gangs.readers import HOLD, LonePod, hold_key
from kubeflux.shim.gangs.topology import constrain
from kubeflux.shim.parts import Parts
from kubeflux.shim.roster import Record
from kubeflux.shim.templates import MAX_PODS, imagine
from kuberuntime import kinds
from kuberuntime.objects.core import PodTemplate
from kuberuntime.objects.meta import ObjectMeta
from sidecar.wire import Placed, Refused, Verdict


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
        if not 0 < sum(each.count for each in pod_sets) <= MAX_PODS:
            raise ValueError(f"a gang has from 1 to {MAX_PODS} pods")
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

    def on_room(self, listener: Callable[[], object]) -> None:
        """Hear when a refusal may no longer stand."""
        heard = [0]

        def relay(freed: int) -> None:
            if freed != heard[0]:
                heard[0] = freed
                listener()

        self._parts.on_changes.append(lambda changes: relay(changes.freed))


def _held_as(meta: ObjectMeta) -> tuple[str, ...]:
    return (hold_key(meta.namespace, meta.labels[HOLD]),) if HOLD in meta.labels else ()
