"""Events on the object that a user wrote, such as a Job: why it waits, that it started, and who preempted it.

They are rationed by owner, since one may have thousands of pods that each stand alone.
"""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.reports import Report
from kuberuntime import kinds
from kuberuntime.events import EventRecorder
from kuberuntime.kinds import Kind
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import ObjectMeta
from kuberuntime.store import Store
from sidecar.api.annotations import POD_GROUP
from sidecar.api.phrases import counted

WAITING, STARTED, PREEMPTED = "GangWaiting", "GangStarted", "GangPreempted"
_ACTIONS = {WAITING: "Scheduling", STARTED: "Binding", PREEMPTED: "Preempting"}
_FIRST_PAUSE = 1.0  # between Events about a wait; it doubles with each
_REMINDER = 3000.0  # the API server keeps an Event for an hour
_ONE_START = 600.0  # an owner's gangs that start within this time share an Event
_ONE_PREEMPTION = 10.0  # and so do those that are preempted within this time
_MOVED = 0.2  # of the wait: a smaller move of the start is no news
_REMEMBERED = 20_000  # owners


@dataclass(slots=True, eq=False)
class _Owner:
    kind: Kind[Any]
    meta: ObjectMeta
    recorder: EventRecorder
    last_reason: str = ""
    last_at: float = -math.inf
    pause: float = 0.0
    speaker: GangInfo | None = None
    """The one of its gangs whose wait it shows."""
    report: Report | None = None
    told: Report | None = None
    preemption: object = None
    preempted_at: float = -math.inf
    timer: asyncio.TimerHandle | None = None

    @property
    def is_group(self) -> bool:
        """Its user made the pods too, and can read those, so it is told only of each new cause."""
        return self.kind is kinds.POD_GROUP


class OwnerEvents:
    def __init__(
        self,
        gangs: GangCache,
        groups: Store[Any],
        recorders: Mapping[str, EventRecorder],
        clock: Callable[[], float],
    ) -> None:
        self._groups = groups
        self._owners, self._recorders, self._clock = gangs.readers.owners, recorders, clock
        self._by_uid: OrderedDict[str, _Owner] = OrderedDict()
        self._spoken_for: dict[GangInfo, _Owner] = {}

    def waits(self, info: GangInfo, pod: Pod, report: Report) -> None:
        owner = self._owner_of(pod)
        if owner is not self._spoken_for.get(info):
            self.waits_no_more(info)
        if owner is None or owner.speaker not in (None, info):
            return
        self._spoken_for[info], owner.speaker, owner.report = owner, info, report
        if owner.is_group and not _has_new_cause(owner.told, report):
            return
        is_news = _is_news(owner.told, report, self._clock())
        self._tell_wait_at(owner, owner.last_at + (owner.pause if is_news else _REMINDER))

    def waits_no_more(self, info: GangInfo) -> None:
        if owner := self._spoken_for.pop(info, None):
            owner.speaker = owner.report = owner.told = None
            if owner.timer:
                owner.timer.cancel()

    def started(self, info: GangInfo, pods: int, nodes: int) -> None:
        pod = next(iter(info.pods.values()), None)
        if pod is None or (owner := self._owner_of(pod)) is None:
            return
        if owner.is_group and not owner.last_reason:
            return  # there is no wait to close, so a burst of gangs costs no more writes
        if owner.last_reason != STARTED or self._clock() > owner.last_at + _ONE_START:
            self._record(
                owner, STARTED, f"Started {counted(pods, 'pod')} of {info.id} on {counted(nodes, 'node')}"
            )

    def preempted(self, pod: Pod, preemption: object, note: str) -> None:
        """The victims of one `preemption` share an Event."""
        owner, now = self._owner_of(pod), self._clock()
        if owner and owner.preemption is not preemption and now > owner.preempted_at + _ONE_PREEMPTION:
            owner.preemption, owner.preempted_at, owner.pause = preemption, now, _FIRST_PAUSE
            self._record(owner, PREEMPTED, note)

    def _tell_wait_at(self, owner: _Owner, moment: float) -> None:
        if owner.timer:
            owner.timer.cancel()
        delay = max(moment - self._clock(), 0)
        owner.timer = asyncio.get_running_loop().call_later(delay, self._tell_wait, owner)

    def _tell_wait(self, owner: _Owner) -> None:
        assert owner.report is not None
        owner.told, owner.pause = owner.report, min(max(2 * owner.pause, _FIRST_PAUSE), _REMINDER)
        self._record(owner, WAITING, owner.report.text)
        if not owner.is_group:
            self._tell_wait_at(owner, owner.last_at + _REMINDER)

    def _record(self, owner: _Owner, reason: str, note: str) -> None:
        owner.last_reason, owner.last_at = reason, self._clock()
        owner.recorder.record(
            owner.kind, owner.meta, reason, note, action=_ACTIONS[reason], warning=reason != STARTED
        )

    def _owner_of(self, pod: Pod) -> _Owner | None:
        """The topmost of a kind that we know, so a CronJob's Job and not the CronJob. Else its PodGroup."""
        chain, namespace = reversed(dict.fromkeys(self._owners.chain(pod))), pod.metadata.namespace
        if top := next(filter(None, map(self._owners.get, chain)), None):
            kind, name, uid = self._owners.kinds[top.kind].api, top.key.partition("/")[2], top.uid
        elif group := self._groups.get(f"{namespace}/{pod.metadata.labels.get(POD_GROUP, '')}"):
            kind, name, uid = kinds.POD_GROUP, group.metadata.name, group.metadata.uid
        else:
            return None
        if (owner := self._by_uid.pop(uid, None)) is None:
            recorder = self._recorders.get(pod.spec.scheduler_name) or next(iter(self._recorders.values()))
            owner = _Owner(kind, ObjectMeta(name, namespace, uid), recorder)
        self._by_uid[uid] = owner
        if len(self._by_uid) > _REMEMBERED:
            self._by_uid.popitem(last=False)
        return owner


def _has_new_cause(told: Report | None, report: Report) -> bool:
    return told is None or (told.reason, told.cause) != (report.reason, report.cause)


def _is_news(told: Report | None, report: Report, now: float) -> bool:
    if told is None or _has_new_cause(told, report):
        return True
    if told.start is None or report.start is None:
        return told.start != report.start
    return abs(told.start - report.start) > max((told.start - now) * _MOVED, 60)
