"""When a pod is expected to end. The books take every bound pod's end from here."""

import heapq
import math

from fluxion.pack.model import UNKNOWN
from kuberuntime.store import Store
from sidecar.api.ids import GangId
from sidecar.policy.history import History
from sidecar.policy.runtime import RunTimes, end_after
from sidecar.policy.timings import Timings
from sidecar.state.allocations import Allocations
from sidecar.state.context import Context
from sidecar.state.records import BoundPod, PodInfo

_STUCK_AFTER = 300.0
_GUESS_KEEPS = 60.0  # or a quarter of the pod's age, if that is longer
_REVISED_AT_ONCE = 2000


class Ends:
    def __init__(
        self, context: Context, allocations: Allocations, pods: Store[BoundPod], history: History
    ) -> None:
        self._pods, self._allocations, self._history = context.pods, allocations, history
        self._clock, self._events = context.clock, context.events
        self._stuck_at: dict[str, float] = {}  # of the terminating pods, by uid
        self._next_stuck = math.inf
        self._guessed: dict[str, float] = {}  # the ends of the pods that state none, by uid
        self._stale_at: list[tuple[float, str]] = []  # a heap of the same
        self._timings = Timings(context.cache, pods, lambda pod: self._review(pod.uid))
        self.run_times = RunTimes(context, pods, self._timings, history)
        history.on_news = self._guess_afresh
        pods.subscribe(lambda old, new: self._forget(old.uid) if old and not new else None)

    def of(self, pod: BoundPod) -> float:
        """After its expected run time, and no later than a deadline or the end of its grace period."""
        limit, deadline = self.run_times.limit_of(pod), self._timings.deadline(pod)
        if limit or deadline or pod.service or not self._history:
            end = end_after(pod.started, limit, pod.service)
        else:
            end = self._guess(pod)
        if pod.deleted_by is not None and self._clock() < (stuck_at := pod.deleted_by + _STUCK_AFTER):
            end, self._stuck_at[pod.uid] = min(end, pod.deleted_by), stuck_at
            if stuck_at < self._next_stuck:
                self._next_stuck = stuck_at
                self._events.alarm()
        return min(end, deadline) if deadline else end

    def revise(self) -> None:
        """Bring guesses up to their pods' ages. Call it before ends are read: no timer does, and it wakes nobody."""
        self.run_times.runs.tell_ages()
        now, stale = self._clock(), self._stale_at
        ends: dict[tuple[GangId, float], float] = {}  # pods that began together share a guess
        for _ in range(_REVISED_AT_ONCE):
            if not stale or stale[0][0] > now:
                return
            uid = heapq.heappop(stale)[1]
            if uid not in self._guessed or not ((info := self._pods.get(uid)) and info.pod):
                self._guessed.pop(uid, None)
                continue
            started = info.pod.started
            if (alike := (info.pod.gang, started)) not in ends:
                ends[alike] = self.run_times.of_pod(info).booked_end(started)
            end = self._guessed[uid] = ends[alike]
            keeps_until = now + max(_GUESS_KEEPS, (now - started) / 4)
            heapq.heappush(stale, (min(end, keeps_until) if end > now else keeps_until, uid))
            self._allocations.set_end(info, self.of(info.pod), quietly=True)
        self._events.moved()  # so that the gangs that wait ask again, and the rest are revised

    def leaving(self) -> list[PodInfo]:
        """The terminating pods that can be counted on to go."""
        now, pods = self._clock(), self._pods
        return [pods[uid] for uid, due in self._stuck_at.items() if now < due and uid in pods]

    def is_leaving(self, pod: PodInfo) -> bool:
        return pod.uid in self._stuck_at and self._clock() < self._stuck_at[pod.uid]

    def tick(self, now: float) -> float | None:
        """A pod that stays long after its grace period may stay for good, so nobody counts on it any more."""
        if now >= self._next_stuck:
            for uid in [uid for uid, due in self._stuck_at.items() if due <= now]:
                del self._stuck_at[uid]
                self._review(uid)
                self._events.freed()  # so that a gang that waited for the pod looks for other room
            self._next_stuck = min(self._stuck_at.values(), default=math.inf)
        return self._next_stuck if self._next_stuck < math.inf else None

    def _review(self, uid: str) -> None:
        if (info := self._pods.get(uid)) and info.pod:
            self._allocations.set_end(info, self.of(info.pod))

    def _guess(self, pod: BoundPod) -> float:
        """A new pod's guess is left to `revise`, by when more of its gang has been seen."""
        if pod.uid not in self._guessed:
            info = self._pods.get(pod.uid)
            self._guessed[pod.uid] = info.end if info and info.pod is None else UNKNOWN
            heapq.heappush(self._stale_at, (0.0, pod.uid))
        return self._guessed[pod.uid]

    def _guess_afresh(self) -> None:
        self._guessed, self._stale_at = {}, []
        for uid in self._pods:
            self._review(uid)
        self._events.moved()

    def _forget(self, uid: str) -> None:
        self._stuck_at.pop(uid, None)
        self._guessed.pop(uid, None)
        if len(self._stale_at) > 2 * len(self._guessed) + _REVISED_AT_ONCE:
            self._stale_at = sorted(each for each in self._stale_at if each[1] in self._guessed)
