"""Our pods, sorted into gangs, and which gangs need another look."""

import time
from asyncio import TimerHandle, get_running_loop
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from msgspec.structs import replace

from kubeflux.shim.lifecycle import Lifecycle
from kubeflux.shim.shelf import Shelf
from kubeflux.workloads import succeeded
from kubeflux.workloads.model import Declaration, Incomplete, Reader, Sources
from kubeflux.workloads.readers import LonePod, Readers
from kubeflux.workloads.registry import KINDS
from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.core import Pod, PodSpec, PodStatus
from sidecar.api.annotations import ESTIMATED_START, LATEST_START, WAITING
from sidecar.api.groups import volcano_task
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.teams import Teams
from sidecar.api.wire import Placed

PREEMPTED = "PreemptionByScheduler"
_TOLD = dict.fromkeys((ESTIMATED_START, LATEST_START, WAITING), "")


@dataclass(frozen=True, slots=True)
class HoldRequest:
    """Makes a gang of pods that do not exist yet. Once it is placed, its room is held and nothing is bound."""

    key: HoldKey
    ttl: float
    declared: Declaration
    on_answer: Callable[[Placed | None], object]
    """Called when the gang is placed, and with None when there is a new report of why it waits."""
    may_preempt: bool
    on_preemptible: Callable[[bool], object]
    """Hears whether preemption would make room, even if the gang may not preempt."""


@dataclass(slots=True, eq=False)
class GangInfo:
    """One gang: its pods, and what this process remembers of it."""

    reader: Reader
    id: GangId
    pods: dict[str, Pod] = field(default_factory=dict)
    unbound: int = 0
    life: Lifecycle = field(default_factory=Lifecycle)
    collected: dict[str, str] = field(default_factory=dict)
    """The role of each member of this run that succeeded and was then deleted, by name. Not those of Jobs."""
    hold: HoldRequest | None = None
    may_be_short: bool = False
    """It has lost a member, and may run below its minimum."""

    @classmethod
    def of_hold(cls, gang: GangId, request: HoldRequest) -> "GangInfo":
        pods = {pod.uid: pod for pod in request.declared.root.all_pods()}
        return cls(LonePod(), gang, pods, len(pods), hold=request)


class GangCache:
    def __init__(
        self,
        cache: Cache,
        scheduler_names: Iterable[str],
        clock: Callable[[], float] = time.time,
        *,
        watched: bool = True,
    ) -> None:
        self.scheduler_names, self._clock = list(scheduler_names), clock
        self.by_id: dict[GangId, GangInfo] = {}
        self.holds: dict[GangId, GangInfo] = {}
        """The gangs of hold requests that wait."""
        self.dirty: dict[GangInfo, None] = {}
        self.on_dirty: Callable[[], object] | None = None
        """None while nobody reviews, as on a standby. Then nothing is kept for a review."""
        self.on_change: Callable[[GangInfo], object] = lambda _: None
        """Hears of each gang that is touched, or has a pod bound."""
        self._info_of: dict[str, GangInfo] = {}
        self._just_bound: dict[str, str] = {}  # the node of each pod that the watch still shows unbound
        self._timers: dict[GangInfo, TimerHandle] = {}
        self._owned: dict[str, set[str]] = {}
        self._listeners: list[Callable[[GangInfo, Pod | None, Pod | None], object]] = []
        self._shelf = Shelf(lambda pod: self.readers.owners.of(pod))  # reading the owners regroups already
        self.readers = Readers(Sources(cache, self._on_declaration, self._regroup, self._reread, watched))
        self.readers.owners.unread_successes = self._shelf.succeeded
        for kind in (group for each in KINDS for group in each.groups):
            cache.digest(kind, lambda _: None).on_forbidden(self._touch_all)
        for name, owner in self.readers.owners.kinds.items():
            self.readers.owners.store(owner.api).on_forbidden(partial(self._regroup_kind, name))
        self.teams = Teams(cache)
        self.teams.subscribe(self._touch_waiting)
        self.stores = [
            cache.digest(kinds.POD, _slim, f"spec.schedulerName={name}") for name in self.scheduler_names
        ]
        for store in self.stores:
            store.subscribe(self._on_pod)

    def __iter__(self) -> Iterator[GangInfo]:
        return chain(self.by_id.values(), self.holds.values())

    def subscribe(self, listener: Callable[[GangInfo, Pod | None, Pod | None], object]) -> None:
        """Hear of every later change of a pod: its gang, and the pod before and after."""
        self._listeners.append(listener)

    def pod(self, uid: str) -> Pod | None:
        info = self._info_of.get(uid)
        return info.pods[uid] if info else None

    def info_of(self, uid: str) -> GangInfo | None:
        return self._info_of.get(uid)

    def node_of(self, pod: Pod) -> str:
        return pod.spec.node_name or self._just_bound.get(pod.metadata.uid, "")

    def note_bound(self, uid: str, node: str) -> None:
        if (pod := self.pod(uid)) and not pod.spec.node_name:
            self._just_bound[uid] = node
            self.on_change(self._info_of[uid])

    def read(self, info: GangInfo) -> Declaration | Incomplete:
        """With only the members that exist."""
        declared = self.read_whole(info)
        return declared if isinstance(declared, Incomplete) else declared.without_late()

    def read_whole(self, info: GangInfo) -> Declaration | Incomplete:
        if not info.pods:
            return Incomplete(f"{info.id} has no pods")
        if info.hold is not None:
            return info.hold.declared
        pods = [*info.pods.values()]
        try:
            declared = self.readers.read(info.reader, info.id.key, pods, info.collected, self._clock())
        except ValueError as error:
            return Incomplete(f"{info.id}: {error}", reason="SchedulerError")
        if isinstance(declared, Declaration) and declared.changes_at and self.on_dirty is not None:
            self.touch_at(info, declared.changes_at)
        return declared

    def _touch_all(self) -> None:
        for info in list(self.by_id.values()):
            self.touch(info)

    def _touch_waiting(self) -> None:
        for info in [each for each in self if each.unbound or each.life.awaiting]:
            self.touch(info)

    def touch(self, info: GangInfo) -> None:
        self.on_change(info)
        if self.on_dirty is not None:
            self.dirty[info] = None
            self.on_dirty()
        elif not info.pods:
            self.forget(info)

    def touch_at(self, info: GangInfo, moment: float) -> None:
        """Only the earliest moment is kept, so each review must ask again for all that it still needs."""
        loop = get_running_loop()
        due, timer = loop.time() + moment - self._clock() + 0.001, self._timers.get(info)
        if timer is None or due < timer.when():
            self._cancel_timer(info)
            self._timers[info] = loop.call_at(due, self._on_timer, info)

    def _cancel_timer(self, info: GangInfo) -> None:
        if timer := self._timers.pop(info, None):
            timer.cancel()

    def forget(self, info: GangInfo) -> None:
        self._cancel_timer(info)
        if self.by_id.get(info.id) is info:
            del self.by_id[info.id]

    def add_hold(self, gang: GangId, request: HoldRequest) -> GangInfo:
        info = self.holds[gang] = GangInfo.of_hold(gang, request)
        self.touch(info)
        return info

    def remove_hold(self, gang: GangId) -> None:
        """The gang's next review gives back whatever it had won by preemption."""
        if info := self.holds.pop(gang, None):
            info.pods, info.unbound = {}, 0
            self.touch(info)

    def _on_timer(self, info: GangInfo) -> None:
        del self._timers[info]
        self.touch(info)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and self._shelf.remove(old):
            if new:
                self._join(new)
            return
        if old and new and _same_ask(old, new):
            info = self._info_of[new.metadata.uid]
            info.pods[new.metadata.uid] = new
        elif old and new and self._bound_by_us(old, new):
            info = self._info_of[new.metadata.uid]
            info.pods[new.metadata.uid] = new
            info.unbound -= 1
            self.on_change(info)
        else:
            if old:
                info = self._leave(old)
            if new:
                info = self._join(new)
            if old and (successor := self._shelf.successor_of(old)):
                self._join(successor)
            self._keep_collected(info, old, new)
            info.may_be_short |= old is not None and _is_lost(old, new)
        if new and new.spec.node_name:
            info.life.bound(new.metadata.uid)
        if old and (new is None or new.spec.node_name):
            self._just_bound.pop(old.metadata.uid, None)
        for listener in self._listeners:
            listener(info, old, new)

    def _bound_by_us(self, old: Pod, new: Pod) -> bool:
        uid = new.metadata.uid
        return (
            bool(new.spec.node_name and not old.spec.node_name)
            and (uid in self._just_bound or self._info_of[uid].life.busy)
            and not (new.finished or new.metadata.deletion_timestamp)
            and old.metadata.labels == new.metadata.labels
            and old.metadata.owner_references == new.metadata.owner_references
        )

    def _join(self, pod: Pod) -> GangInfo:
        meta = pod.metadata
        reader, name = self.readers.gang_of(pod)
        key = GangId(reader.kind, meta.namespace, name)
        info = self.by_id.get(key)
        if info is None:
            info = self.by_id[key] = GangInfo(reader, key)
        if self._shelf.takes(key, pod):
            self.touch(info)
            return info
        info.pods[meta.uid] = pod
        info.unbound += not pod.spec.node_name
        self._info_of[meta.uid] = info
        if owner := meta.controller:
            self._owned.setdefault(owner.uid, set()).add(meta.uid)
        self.touch(info)
        return info

    def _leave(self, pod: Pod) -> GangInfo:
        uid = pod.metadata.uid
        info = self._info_of.pop(uid)
        del info.pods[uid]
        self._shelf.left(info.id, pod)
        info.unbound -= not pod.spec.node_name
        if owner := pod.metadata.controller:
            self._owned[owner.uid].discard(uid)
            if not self._owned[owner.uid]:
                del self._owned[owner.uid]
        self.touch(info)
        return info

    def _on_declaration(self, gang: GangId) -> None:
        if info := self.by_id.get(gang):
            self.touch(info)

    def _reread(self, owner_uid: str) -> None:
        if uids := self._owned.get(owner_uid):
            self.touch(self._info_of[next(iter(uids))])

    def _regroup(self, owner_uid: str) -> None:
        shelved = self._shelf.empty(owner_uid)
        for uid in list(self._owned.get(owner_uid, ())):
            pod = self._info_of[uid].pods[uid]
            self._leave(pod)
            self._join(pod)
        for pod in shelved:
            self._join(pod)

    def _regroup_kind(self, kind: str) -> None:
        pods = (pod for info in self.by_id.values() if info.id.kind == kind for pod in info.pods.values())
        for owner_uid in dict.fromkeys(owner.uid for pod in pods if (owner := pod.metadata.controller)):
            self._regroup(owner_uid)

    def _keep_collected(self, info: GangInfo, old: Pod | None, new: Pod | None) -> None:
        collected, pods = info.collected, info.pods.values()
        if new and not new.metadata.deletion_timestamp:
            if old is None:
                succeeded.remember(collected, succeeded.noted_on(new) if succeeded.carries_on(new) else {})
                collected.pop(new.metadata.name, None)
        elif old and succeeded.has_succeeded(old) and not succeeded.counted_by_owner(old):
            key = f"{info.id.namespace}/{info.id.name}"
            if not self.readers.is_of_earlier_run(info.reader, key, old, pods):
                succeeded.remember(collected, {old.metadata.name: volcano_task(old)})
        if collected and not any(map(succeeded.carries_on, pods)):
            collected.clear()


def _slim(pod: Pod) -> Pod:
    """Of a bound pod, only what its gang needs to know: it saves memory, and most updates then call nobody."""
    spec, status = pod.spec, pod.status
    if not spec.node_name:
        return pod
    preempted = tuple(each for each in status.conditions if each.reason == PREEMPTED)
    return Pod(
        replace(pod.metadata, resource_version="", generation=0, finalizers=()),
        PodSpec(
            scheduler_name=spec.scheduler_name,
            node_name=spec.node_name,
            priority=spec.priority,
            workload_ref=spec.workload_ref,
            scheduling_group=spec.scheduling_group,
        ),
        PodStatus(
            status.phase,
            status.reason,
            conditions=preempted,
            start_time=status.start_time,
            extended_resource_claim_status=status.extended_resource_claim_status,
        ),
    )


def _is_lost(old: Pod, new: Pod | None) -> bool:
    ran = bool(old.spec.node_name) and not (old.finished or old.metadata.deletion_timestamp)
    return ran and (new is None or new.status.phase == "Failed" or bool(new.metadata.deletion_timestamp))


def _same_ask(old: Pod, new: Pod) -> bool:
    """Whether only things changed that placing does not read, such as our own reports."""
    before, after = old.metadata, new.metadata
    return (
        old.spec == new.spec
        and old.finished == new.finished
        and before.deletion_timestamp == after.deletion_timestamp
        and before.labels == after.labels
        and before.owner_references == after.owner_references
        and old.status.resource_claim_statuses == new.status.resource_claim_statuses
        and (before.annotations | _TOLD) == (after.annotations | _TOLD)
    )
