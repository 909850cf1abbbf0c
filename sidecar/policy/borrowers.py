"""The pods that went ahead of a reserved gang on a stated run time, and when they must give way to it."""

import math

from kuberuntime.store import Store
from sidecar.api.ids import GangId
from sidecar.api.wire import Attempt
from sidecar.policy.runtime import RunTimes
from sidecar.state.context import Context
from sidecar.state.records import BoundPod, PodInfo


class Borrowers:
    def __init__(self, context: Context, pods: Store[BoundPod], run_times: RunTimes) -> None:
        self.lenders: set[GangId] = set()
        """The gangs that have a reservation, or had one until this replan."""
        self._clock, self._seated, self._pods, self._run_times = context.clock, context.pods, pods, run_times
        pods.index("borrowed", lambda pod: (True,) if pod.borrowed else ())

    def is_overdue(self, lender: Attempt, info: PodInfo) -> bool:
        return info.pod is not None and self._due(lender, info.pod) <= self._clock()

    def overdue(self, lender: Attempt) -> list[PodInfo]:
        seated = filter(None, (self._seated.get(pod.uid) for pod in self._all(lender)))
        return [info for info in seated if self.is_overdue(lender, info)]

    def next_due(self, lender: Attempt) -> float | None:
        now, dues = self._clock(), (self._due(lender, pod) for pod in self._all(lender))
        return min((due for due in dues if now < due < math.inf), default=None)

    def _all(self, lender: Attempt) -> list[BoundPod]:
        return self._pods.lookup("borrowed", True) if lender.reclaim and lender.gang in self.lenders else []

    def _due(self, lender: Attempt, pod: BoundPod) -> float:
        """Never, for a pod that states no time: a guess binds nobody."""
        reclaim = lender.reclaim
        if not (reclaim and pod.borrowed and lender.gang in self.lenders):
            return math.inf
        if pod.started < reclaim.since or pod.priority > lender.priority:
            return math.inf
        return pod.started + (self._run_times.limit_of(pod) or math.inf) + reclaim.after
