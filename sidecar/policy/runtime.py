"""When a pod is expected to end. The books take every end from here."""

import math
from enum import StrEnum

from msgspec import Struct

from fluxion.pack.model import NEVER, UNKNOWN
from kuberuntime.store import Store
from sidecar.api.runtime import run_limit
from sidecar.api.wire import Attempt
from sidecar.policy.timings import Timings
from sidecar.state.allocations import Allocations
from sidecar.state.context import Context
from sidecar.state.records import BoundPod, PodInfo

_STUCK_AFTER = 300.0


class Basis(StrEnum):
    STATED = "stated"
    LEARNED = "learned"
    UNKNOWN = "unknown"


class RunTime(Struct, frozen=True, gc=False):
    """Seconds from start to end, or None where nobody knows. A stated time is a promise, and a learned one a guess."""

    limit: float | None = None
    """As stated."""
    likely: float | None = None
    """What forecasts go by. Never above the limit."""
    careful: float | None = None
    """What reserved room is lent on. The limit, if there is one."""
    runs: int = 0
    """How many finished runs `likely` was learned from."""

    @property
    def basis(self) -> Basis:
        return Basis.LEARNED if self.runs else Basis.STATED if self.limit else Basis.UNKNOWN


class RunTimes:
    """The one source of run times."""

    def __init__(self, timings: Timings) -> None:
        self._timings = timings

    def of_attempt(self, attempt: Attempt) -> RunTime:
        return RunTime(attempt.runtime, attempt.runtime, attempt.runtime)

    def of_pod(self, info: PodInfo) -> RunTime:
        """What `info.end` rests on."""
        limit = run_limit(self._timings.runtime(info.pod), info.pod.deadline) if info.pod else None
        return RunTime(limit, limit, limit)


def end_of_attempt(attempt: Attempt, start: float) -> float:
    return _end(start, attempt.runtime, attempt.service)


def _end(start: float, limit: float | None, service: bool) -> float:
    return start + limit if limit and start < UNKNOWN else NEVER if service and not limit else UNKNOWN


class Ends:
    def __init__(self, context: Context, allocations: Allocations, pods: Store[BoundPod]) -> None:
        self._pods, self._allocations = context.pods, allocations
        self._clock, self._events = context.clock, context.events
        self._stuck_at: dict[str, float] = {}  # of the terminating pods, by uid
        self._next_stuck = math.inf
        self._timings = Timings(context.cache, pods, lambda pod: self._review(pod.uid))
        self.run_times = RunTimes(self._timings)
        pods.subscribe(lambda old, new: old and not new and self._stuck_at.pop(old.uid, None))

    def of(self, pod: BoundPod) -> float:
        """After its expected run time, and no later than a deadline or the end of its grace period."""
        limit, deadline = run_limit(self._timings.runtime(pod), pod.deadline), self._timings.deadline(pod)
        end = _end(pod.started, limit, pod.service)
        if pod.deleted_by is not None and self._clock() < (stuck_at := pod.deleted_by + _STUCK_AFTER):
            end, self._stuck_at[pod.uid] = min(end, pod.deleted_by), stuck_at
            if stuck_at < self._next_stuck:
                self._next_stuck = stuck_at
                self._events.alarm()
        return min(end, deadline) if deadline else end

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
