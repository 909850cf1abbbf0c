"""How long a gang or a pod will run. A stated time is a promise, and a learned one is a guess."""

from enum import StrEnum

from msgspec import Struct

from fluxion.pack.model import NEVER, UNKNOWN
from kuberuntime.pod_resources import size_of
from kuberuntime.store import Store
from sidecar.api.runtime import run_limit
from sidecar.api.wire import Attempt
from sidecar.policy.history import History
from sidecar.policy.likeness import Likeness, team_of, workload_of
from sidecar.policy.runs import Runs
from sidecar.policy.timings import Timings
from sidecar.state.context import Context
from sidecar.state.records import BoundPod, PodInfo

_SHORTEST_REPRIEVE = 60.0


class Basis(StrEnum):
    STATED = "stated"
    LEARNED = "learned"
    UNKNOWN = "unknown"


class RunTime(Struct, frozen=True, gc=False):
    """Seconds from start to end, or None where nobody knows."""

    limit: float | None = None
    """As stated."""
    likely: float | None = None
    """What forecasts go by. Never above the limit."""
    careful: float | None = None
    """What reserved room is lent on. The limit, if there is one."""
    runs: int = 0
    """How many finished runs `likely` was learned from."""
    service: bool = False

    @property
    def basis(self) -> Basis:
        return Basis.LEARNED if self.runs else Basis.STATED if self.limit else Basis.UNKNOWN

    def booked_end(self, start: float) -> float:
        """What the books hold. Room is promised and lent by them, so history shortens no stated time there."""
        return end_after(start, self.limit or self.likely, self.service)

    def careful_end(self, start: float) -> float:
        return end_after(start, self.careful, self.service)


class RunTimes:
    """The one source of run times."""

    def __init__(self, context: Context, pods: Store[BoundPod], timings: Timings, history: History) -> None:
        self._clock, self._timings, self._history = context.clock, timings, history
        self.runs = Runs(context, pods, history, self.limit_of)

    def of_attempt(self, attempt: Attempt) -> RunTime:
        leaves = [leaf for leaf in attempt.tree.leaves() if leaf.members] if self._history else []
        if attempt.service or not leaves:
            return _stated(attempt.runtime, attempt.service)
        shapes, team = attempt.shapes, team_of(leaves[0].members[0].labels, attempt.team)
        size = size_of(
            (shapes[leaf.shape or 0].requests, 1 if attempt.crowd else len(leaf.members)) for leaf in leaves
        )
        workload = workload_of(attempt.gang.name)
        return self._guessed(Likeness(attempt.gang.namespace, team, workload, size, attempt.runtime), 0.0)

    def of_pod(self, info: PodInfo) -> RunTime:
        """At its present age. Nothing is known of a pod that is only assumed."""
        if (pod := info.pod) is None:
            return RunTime()
        limit, run = self.limit_of(pod), self.runs.by_pod.get(pod.uid)
        if run is None or not self._history:
            return _stated(limit, pod.service)
        return self._guessed(run.likeness(limit), max(self._clock() - pod.started, 0.0))

    def likely_end(self, info: PodInfo) -> float:
        """Sooner than `info.end` only where history shortens a stated time."""
        if info.pod and self.limit_of(info.pod) and (likely := self.of_pod(info).likely):
            return min(info.end, info.pod.started + likely)
        return info.end

    def limit_of(self, pod: BoundPod) -> float | None:
        return run_limit(self._timings.runtime(pod), pod.deadline)

    def _guessed(self, likeness: Likeness, age: float) -> RunTime:
        limit, guess = likeness.limit, self._history.guess(likeness, age)
        if guess is None:
            return _stated(limit, False)
        if not guess.runs:
            return RunTime(likely=guess.likely)  # too rough to lend on
        likely = guess.likely
        if age and (at_first := self._history.guess(likeness)) and age >= at_first.likely:
            # Each miss costs a replan, so a job that is late is not expected again at once.
            likely = max(likely, age + min(age, max(_SHORTEST_REPRIEVE, age / 10)))
        if limit is None:
            return RunTime(None, likely, max(likely, guess.careful), guess.runs)
        # Runs that took about as long as they stated are no reason to doubt it.
        return RunTime(limit, likely, limit, guess.runs) if likely < 0.9 * limit else _stated(limit, False)


def end_of_attempt(attempt: Attempt, start: float) -> float:
    """By what it states alone."""
    return end_after(start, attempt.runtime, attempt.service)


def end_after(start: float, seconds: float | None, service: bool) -> float:
    return start + seconds if seconds and start < UNKNOWN else NEVER if service and not seconds else UNKNOWN


def _stated(limit: float | None, service: bool) -> RunTime:
    return RunTime(limit, limit, limit, service=service)
