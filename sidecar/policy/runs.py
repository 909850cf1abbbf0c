"""Follows each job from its first pod's bind to its last pod's end, and learns from those that succeed.

To the watch of running pods a finished pod looks deleted, so a second watch tells success, sooner or later.
Only a run that this process saw running is learned, so a restart counts nothing twice.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from kuberuntime.pod_resources import size_of
from kuberuntime.store import Store
from sidecar.api.ids import GangId
from sidecar.policy.history import History
from sidecar.policy.likeness import Likeness, team_of, workload_of
from sidecar.state.bound_pods import FINISHED
from sidecar.state.context import Context
from sidecar.state.records import BoundPod

K = TypeVar("K")
V = TypeVar("V")

_REMEMBERED = 10_000  # pods that have left, and jobs that have been learned
_AGES_KEEP = 60.0
_NEARLY = 0.9  # a launcher's workers are deleted a little after it has succeeded


@dataclass(slots=True, eq=False)
class Run:
    """It counts once, however many pods it has."""

    first: BoundPod
    team: str = ""
    pods: dict[str, BoundPod] = field(default_factory=dict)
    size: str = ""
    """When it had the most pods; "" until that is asked for."""
    most: int = 0
    limit: float | None = None
    longest: float = 0.0
    """Of the pods that have left."""
    longest_success: float = 0.0
    learned: bool = False

    def likeness(self, limit: float | None) -> Likeness:
        pod = self.first
        return Likeness(
            pod.namespace, team_of(pod.labels, self.team), workload_of(pod.gang.name), self.sized(), limit
        )

    def sized(self) -> str:
        self.size = self.size or size_of((pod.requests, 1) for pod in self.pods.values())
        return self.size


class Runs:
    def __init__(
        self,
        context: Context,
        pods: Store[BoundPod],
        history: History,
        limit_of: Callable[[BoundPod], float | None],
    ) -> None:
        self.by_pod: dict[str, Run] = {}
        """By uid. Services have none."""
        self._clock, self._history, self._limit_of = context.clock, history, limit_of
        self._teams = context.teams
        self._by_gang: dict[GangId, Run] = {}
        self._succeeded: set[str] = set()  # and not yet seen to leave
        self._left: dict[str, tuple[Run, float]] = {}  # and not yet seen to succeed
        self._learned: dict[GangId, None] = {}
        self._tell_at = 0.0
        if context.settings.learn_runtimes:
            pods.subscribe(self._on_pod)
            context.cache.digest(kinds.POD, self._followed, FINISHED, may_lag=True).subscribe(
                self._on_success
            )

    def tell_ages(self) -> None:
        now = self._clock()
        if now >= self._tell_at and self._history.is_young():
            self._tell_at = now + _AGES_KEEP
            self._history.hear_ages(
                [now - run.first.started for run in self._by_gang.values() if not run.limit]
            )

    def _followed(self, pod: Pod) -> str | None:
        followed = pod.uid in self.by_pod or pod.uid in self._left
        return pod.uid if followed and pod.status.phase == "Succeeded" else None

    def _on_pod(self, old: BoundPod | None, new: BoundPod | None) -> None:
        if new is None:
            if old and old.uid in self.by_pod:
                self._leave(old)
        elif not new.service:
            run = self.by_pod.get(new.uid) or self._by_gang.get(new.gang)
            if run is None:
                run = self._by_gang[new.gang] = Run(
                    new, self._teams.team_of(new.namespace, new.named_team), limit=self._limit_of(new)
                )
            self.by_pod[new.uid], run.pods[new.uid] = run, new
            if len(run.pods) > run.most:
                run.most, run.size = len(run.pods), ""

    def _leave(self, pod: BoundPod) -> None:
        run = self.by_pod.pop(pod.uid)
        run.sized()
        del run.pods[pod.uid]
        if not run.pods:
            del self._by_gang[run.first.gang]
        ended = self._clock() if pod.deleted_by is None else min(pod.deleted_by - pod.grace, self._clock())
        run.longest = max(run.longest, took := ended - pod.started)
        if not pod.terminating:  # one that is told to stop may well exit with 0
            if pod.uid in self._succeeded:
                run.longest_success = max(run.longest_success, took)
            else:
                _remember(self._left, pod.uid, (run, took))
        self._succeeded.discard(pod.uid)
        self._settle(run)

    def _on_success(self, _: str | None, uid: str | None) -> None:
        if uid is None:
            return
        if uid in self.by_pod:
            self._succeeded.add(uid)
        else:
            run, took = self._left.pop(uid)
            run.longest_success = max(run.longest_success, took)
            self._settle(run)

    def _settle(self, run: Run) -> None:
        """A run that was cut short, by preemption or anything else, says nothing of how long the job takes."""
        if run.pods or run.learned or not run.longest_success or run.longest_success < _NEARLY * run.longest:
            return
        gang, run.learned = run.first.gang, True
        again = gang.kind == "Job" and gang in self._learned
        self._history.learn(run.likeness(run.limit), run.longest_success, self._clock(), again=again)
        _remember(self._learned, gang, None)


def _remember(memory: dict[K, V], key: K, value: V) -> None:
    memory[key] = value
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]
