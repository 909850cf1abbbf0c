"""Plays jobs through the real queue and matcher, as their users, the API server and the kubelets."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec.structs import replace

from kubeflux.config import Config
from kubeflux.shim.cache import GangInfo
from kubeflux.shim.reports import Report
from kubeflux.sim import manifests
from kubeflux.sim.clock import EPOCH, now, simulate
from kubeflux.sim.cluster import DirectCluster
from kubeflux.sim.jobs import Cluster, Job, Outcome
from kubeflux.sim.teams import admitting, team_of
from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from kuberuntime.objects.kubeflux import Team
from sidecar.api.annotations import POD_GROUP

Runtimes = Literal["none", "requested", "exact"]
Policy = Literal["kubeflux", "fifo", "first-fit"]

POLICIES: tuple[Policy, ...] = ("kubeflux", "fifo", "first-fit")
_TOLD_WITHIN = 5.0
_WARM_UP = 10.0  # the scheduler has opened its session by the first submission
_ORIGIN = EPOCH + _WARM_UP
_KEPT = 30.0  # how long finished pods stay
_GRACE = 1.0  # how long deleted ones do
_PATIENCE = 86400.0  # a job that an idle cluster has not started by then never starts


def replay(
    jobs: Sequence[Job],
    cluster: Cluster,
    runtimes: Runtimes = "requested",
    config: Config | None = None,
    policy: Policy = "kubeflux",
    on_start: Callable[[], object] = lambda: None,
    teams: Sequence[Team] = (),
) -> list[Outcome]:
    """An outcome for each job, in their order. A job that is larger than the cluster is not submitted."""
    config, outcomes = config or Config(), [Outcome(job) for job in jobs]
    names = {team.metadata.name for team in teams}
    for outcome in outcomes:
        outcome.team = team_of(outcome.job, names)
    if policy != "kubeflux":
        teams = ()
        config = replace(config, backfill=replace(config.backfill, enabled=False))

    async def main() -> None:
        await _Replay(cluster, runtimes, config, on_start, teams).play(outcomes, in_turn=policy == "fifo")

    simulate(main())
    return outcomes


@dataclass(slots=True)
class _Submitted:
    outcome: Outcome
    group: str
    pods: list[str]
    unbound: int
    ending: asyncio.TimerHandle | None = None


class _Replay:
    """It is also the shim's `Publisher`, since writing reports to the pods would take most of the run."""

    def __init__(
        self,
        cluster: Cluster,
        runtimes: Runtimes,
        config: Config,
        on_start: Callable[[], object],
        teams: Sequence[Team],
    ) -> None:
        self._cluster, self._runtimes, self._on_start = cluster, runtimes, on_start
        self._teams = teams
        self._scheduler = config.profiles[0].scheduler_name
        self._sim = DirectCluster(msgspec.to_builtins(config), self)
        self._server = self._sim.server
        self._server.audits = False
        self._server.on_bind, self._server.on_delete = self._on_bind, self._on_delete
        self._waiting: dict[str, _Submitted] = {}
        self._running: dict[str, _Submitted] = {}
        self._none_waits = asyncio.Event()
        self._busy_until = 0.0

    async def play(self, outcomes: Sequence[Outcome], in_turn: bool) -> None:
        """`in_turn` shows a job to the scheduler only once the last has started, which is strict FIFO."""
        for node in manifests.nodes(self._cluster):
            self._server.add(kinds.NODE, node)
        for team in admitting(self._teams, outcomes):
            self._server.add(kinds.TEAM, team)
        self._sim.start()
        for number, outcome in enumerate(sorted(outcomes, key=lambda each: each.job.submit)):
            if self._cluster.fits(outcome.job):
                await self._sim.settle(max(_ORIGIN + outcome.job.submit - now(), 0))
                self._submit(number, outcome)
                if in_turn:
                    await self._drain()
        await self._drain()

    async def _drain(self) -> None:
        self._busy_until = max(self._busy_until, now())
        while self._waiting and (left := self._busy_until + _PATIENCE - now()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._none_waits.wait(), left + 1)
            await self._sim.settle(0)

    def _submit(self, number: int, outcome: Outcome) -> None:
        job = outcome.job
        stated = {"none": None, "requested": job.requested, "exact": job.duration}[self._runtimes]
        team = outcome.team if self._teams else None
        group, pods = manifests.gang(number, job, self._cluster, stated, self._scheduler, team)
        keys = [pod.metadata.key for pod in pods]
        self._waiting[group.metadata.name] = _Submitted(outcome, group.metadata.key, keys, job.pods)
        self._none_waits.clear()
        self._server.add(kinds.POD_GROUP, group)
        for pod in pods:
            self._server.add(kinds.POD, pod)

    def publish(self, info: GangInfo, report: Report | None, news: bool) -> None:
        submitted = self._waiting.get(info.id.name)
        if submitted is None or report is None or report.start is None:
            return
        outcome = submitted.outcome
        if now() - _ORIGIN <= outcome.job.submit + _TOLD_WITHIN:
            outcome.estimate = report.start - _ORIGIN
            outcome.latest = None if report.latest is None else report.latest - _ORIGIN

    def _on_bind(self, pod: Pod) -> None:
        name = pod.metadata.labels[POD_GROUP]
        submitted = self._waiting[name]
        submitted.unbound -= 1
        if submitted.unbound:
            return
        self._running[name] = self._waiting.pop(name)
        if not self._waiting:
            self._none_waits.set()
        start, duration = now(), submitted.outcome.job.duration
        submitted.outcome.start, submitted.outcome.end = start - _ORIGIN, start - _ORIGIN + duration
        submitted.ending = asyncio.get_running_loop().call_later(duration, self._finish, name, start)
        self._busy_until = max(self._busy_until, start + duration)
        self._on_start()

    def _on_delete(self, pod: Pod) -> None:
        """Its job ends there, as at a batch system's time limit."""
        submitted = self._running.pop(pod.metadata.labels[POD_GROUP], None)
        if submitted and submitted.ending:
            submitted.ending.cancel()
            submitted.outcome.end, submitted.outcome.reclaimed = now() + _GRACE - _ORIGIN, True
            asyncio.get_running_loop().call_later(_GRACE, self._delete, submitted)

    def _finish(self, name: str, start: float) -> None:
        submitted, status = self._running.pop(name), manifests.succeeded(start, now())
        for key in submitted.pods:
            self._server.put(kinds.POD, replace(self._server.get(kinds.POD, key), status=status))
        asyncio.get_running_loop().call_later(_KEPT, self._delete, submitted)

    def _delete(self, submitted: _Submitted) -> None:
        for key in submitted.pods:
            self._server.remove(kinds.POD, key)
        self._server.remove(kinds.POD_GROUP, submitted.group)
