"""Room for a gang whose pods do not exist yet. Pods that carry the hold's label use it up.

A request stands in the queue like any gang, so it gets a reservation and an estimate, and may preempt. Only a hold
that has been granted is renewed or moved out of turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from kubeflux.shim.cache import GangCache, GangInfo, HoldRequest
from kubeflux.shim.cycle import Rejected
from kubeflux.shim.foresight import foresee
from kubeflux.shim.needs import Candidate, assess, live_pods
from kubeflux.shim.prefilter import Attempts
from kubeflux.shim.privacy import without_strangers
from kubeflux.shim.profiles import Profiles
from kubeflux.shim.reports import Reports
from kubeflux.shim.session import Session
from kubeflux.workloads.owner_kind import PodSet
from kubeflux.workloads.templates import Admission
from kuberuntime.cache import Cache
from kuberuntime.objects.meta import ObjectMeta
from sidecar.api.annotations import HOLD
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.wire import Placed


@dataclass(frozen=True, slots=True)
class Wanted:
    gang: GangId
    label: str
    pod_sets: Sequence[PodSet]
    ttl: float
    created: str | None
    on_answer: Callable[[], object] = field(compare=False)
    """Called when `Holds.take` would give another answer."""
    may_preempt: bool = field(default=True, compare=False)

    @property
    def key(self) -> HoldKey:
        return HoldKey.of_label(self.gang.namespace, self.label)


class Holds:
    def __init__(
        self,
        cache: Cache,
        gangs: GangCache,
        profiles: Profiles,
        attempts: Attempts,
        session: Session,
        reports: Reports,
        private: bool = False,
    ) -> None:
        self._gangs, self._profiles, self._attempts = gangs, profiles, attempts
        self._session, self._reports, self._admission = session, reports, Admission(cache)
        self._private = private
        self._queued: dict[GangId, Wanted] = {}
        self._granted: dict[GangId, Wanted] = {}
        self._preemptible: set[GangId] = set()
        for store in gangs.stores:
            store.index(HOLD, lambda pod: _held_as(pod.metadata))

    def gangs(self) -> set[GangId]:
        """Those that have a hold, or wait for one."""
        return self._queued.keys() | self._granted.keys()

    async def take(self, wanted: Wanted, promised: bool = False) -> Placed | str | None:
        """The hold, or why it waits, or None before its first turn. Taking it again renews it.

        `promised` says that an earlier session granted it. ValueError means that we could never place these pods.
        May raise SessionLost.
        """
        gang, request = wanted.gang, self._request(wanted)
        why: Placed | str | None = None
        if promised or self.is_granted(gang, wanted.label):
            if self._granted.get(gang) != wanted:  # it no longer suits its pods
                self.release(gang)
            if isinstance(why := await self._out_of_turn(gang, request), Placed):
                self._granted[gang] = wanted
                return why
        queued = self._gangs.holds.get(gang)
        if queued is None or not self._asks_the_same(queued, wanted, request):
            self.release(gang)
            self._queued[gang], queued = wanted, self._gangs.add_hold(gang, request)
        # Without the gang's name, as in `why`: a rewording would cost a write.
        return replace(report, subject="").text if (report := self._reports.to_write(queued)) else why

    def release(self, gang: GangId) -> None:
        """Give back the hold, or leave the queue."""
        if granted := self._granted.pop(gang, None):
            self._session.release_hold(granted.key)
        if self._queued.pop(gang, None):
            self._gangs.remove_hold(gang)
            self._preemptible.discard(gang)

    def could_preempt(self, gang: GangId) -> bool:
        """Whether it waits for room that preemption would make, or is making."""
        return gang in self._preemptible

    def is_granted(self, gang: GangId, label: str) -> bool:
        return gang in self._granted and self._granted[gang].label == label

    def is_used(self, namespace: str, label: str) -> bool:
        """Whether a pod with this label runs."""
        key = HoldKey.of_label(namespace, label)
        return any(live_pods(self._gangs, store.lookup(HOLD, key)) for store in self._gangs.stores)

    def runs(self, gang: GangId) -> bool:
        """Whether a pod of it runs. One that takes its hold from its owner has no label."""
        info = self._gangs.by_id.get(gang)
        return bool(info and live_pods(self._gangs, info.pods.values()))

    def has_pods(self, namespace: str, label: str) -> bool:
        """Whether a pod with this label waits or runs."""
        key = HoldKey.of_label(namespace, label)
        pods = (pod for store in self._gangs.stores for pod in store.lookup(HOLD, key))
        return any(not (pod.finished or pod.metadata.deletion_timestamp) for pod in pods)

    def _asks_the_same(self, queued: GangInfo, wanted: Wanted, request: HoldRequest) -> bool:
        old = self._queued[wanted.gang]
        same = old == wanted and old.may_preempt == wanted.may_preempt
        return same and self._gangs.read(queued) == request.declared

    def _request(self, wanted: Wanted) -> HoldRequest:
        names, ours = {each.template.spec.scheduler_name for each in wanted.pod_sets}, self._profiles.own
        if foreign := sorted(names - ours.keys()):
            raise ValueError(f"its pods are for the scheduler {foreign[0]}, and ours is {', '.join(ours)}")
        like = ObjectMeta(wanted.label, wanted.gang.namespace, creation_timestamp=wanted.created)
        declared = foresee(wanted.pod_sets, like, self._admission, self._gangs.readers)
        request = HoldRequest(
            wanted.key,
            wanted.ttl,
            declared,
            partial(self._on_answer, wanted),
            wanted.may_preempt,
            partial(self._on_preemptible, wanted),
        )
        found = assess(self._gangs, GangInfo.of_hold(wanted.gang, request), lambda _: None)
        if found is not None and not isinstance(found, Candidate):
            raise ValueError(found.message)
        return request

    async def _out_of_turn(self, gang: GangId, request: HoldRequest) -> Placed | str:
        candidate = assess(self._gangs, GangInfo.of_hold(gang, request), lambda _: None)
        assert isinstance(candidate, Candidate)
        try:
            attempt = (await self._attempts.prefilter(candidate)).attempt
        except Rejected as error:
            return str(error)
        attempt.preempt = False
        (outcome,) = await self._session.match([attempt])
        if isinstance(outcome, Placed) and len(outcome.seats) < request.declared.root.total_minimum:
            # It has lost a node.
            self._session.release_hold(request.key)
            (outcome,) = await self._session.match([attempt])
        if isinstance(outcome, Placed):
            return outcome
        return without_strangers(outcome.message, gang.namespace) if self._private else outcome.message

    def _on_answer(self, wanted: Wanted, placed: Placed | None) -> None:
        if placed and self._queued.get(wanted.gang) is wanted:
            self.release(wanted.gang)
            self._granted[wanted.gang] = wanted
        elif placed:  # the request was withdrawn while it was being matched
            self._session.release_hold(wanted.key)
        wanted.on_answer()

    def _on_preemptible(self, wanted: Wanted, preemptible: bool) -> None:
        if self._queued.get(wanted.gang) is wanted and preemptible != self.could_preempt(wanted.gang):
            self._preemptible ^= {wanted.gang}
            wanted.on_answer()


def _held_as(meta: ObjectMeta) -> tuple[HoldKey, ...]:
    return (HoldKey.of_label(meta.namespace, meta.labels[HOLD]),) if HOLD in meta.labels else ()
