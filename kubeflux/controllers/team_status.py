"""Keeps each Team's status and metrics. Writes are rationed, and yield to binds."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from kubeflux import metrics
from kubeflux.shim.views import Standing, Standings
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.backlog import Backlog
from kuberuntime.cache import Cache
from kuberuntime.objects.kubeflux import Team, TeamStatus
from kuberuntime.objects.meta import Condition, find_condition, format_time
from kuberuntime.quantity import milli, whole
from sidecar.api.wire import SessionLost

VALID = "Valid"
_PERIOD = 2.0
_WRITES_IN_A_PERIOD = 40


def team_status(team: Team, standing: Standing, now: float) -> TeamStatus:
    mistakes, old = standing.mistakes, find_condition(team.status.conditions, VALID)
    verdict, reason = ("False", mistakes[0].reason) if mistakes else ("True", "NoMistake")
    since = old.last_transition_time if old and old.status == verdict else format_time(now)
    valid = Condition(VALID, verdict, reason, "; ".join(each.message for each in mistakes), since)
    return TeamStatus(
        observed_generation=team.metadata.generation,
        used=dict(standing.used),
        borrowed=dict(standing.borrowed),
        waiting_gangs=standing.waiting_gangs,
        waiting_pods=standing.waiting_pods,
        conditions=(valid,),
    )


def _merge_patch(old: TeamStatus, new: TeamStatus) -> dict[str, Any]:
    """A merge patch leaves what it omits, so zeros and the resources that have gone are spelled out."""
    return {
        "waitingGangs": 0,
        "waitingPods": 0,
        **msgspec.to_builtins(new),
        "used": {**dict.fromkeys(old.used), **new.used} if new.used else None,
        "borrowed": {**dict.fromkeys(old.borrowed), **new.borrowed} if new.borrowed else None,
    }


def _series(by_team: dict[str, dict[str, str]]) -> dict[tuple[str, ...], float]:
    return {
        (team, resource): milli(quantity) / 1000 if resource == "cpu" else whole(quantity)
        for team, quantities in by_team.items()
        for resource, quantity in quantities.items()
    }


class TeamStatusWriter:
    def __init__(
        self,
        api: Api,
        cache: Cache,
        backlog: Backlog,
        read: Callable[[], Awaitable[Standings]],
        clock: Callable[[], float],
    ) -> None:
        self._api, self._backlog, self._read, self._clock = api, backlog, read, clock
        self._teams = cache.store(kinds.TEAM)
        self._standings: list[Standing] = []
        self._wanted: dict[str, TeamStatus] = {}
        self._written_at: dict[str, float] = {}

    async def run(self) -> None:
        changed = asyncio.Event()
        self._teams.subscribe(lambda _old, _new: changed.set())
        while True:
            if not (self._teams or self._standings):
                changed.clear()
                await changed.wait()
            await asyncio.sleep(_PERIOD)
            with suppress(SessionLost):  # what was last known stands until the sidecar is back
                self._standings = (await self._read()).teams
                self._submit_changes()

    def measure(self) -> None:
        teams = self._standings
        metrics.TEAM_QUOTA.series = _series({team.name: team.quota for team in teams})
        metrics.TEAM_LIMIT.series = _series({team.name: team.limit for team in teams})
        metrics.TEAM_USED.series = _series({team.name: team.used for team in teams})
        metrics.TEAM_BORROWED.series = _series(
            {team.name: dict.fromkeys(team.quota, "0") | team.borrowed for team in teams}
        )
        metrics.TEAM_WAITING.series = {(team.name,): team.waiting_gangs for team in teams}
        metrics.TEAM_MISTAKES.series = {(team.name,): len(team.mistakes) for team in teams}

    def _submit_changes(self) -> None:
        """Changed conditions go first, and then the statuses that were written longest ago."""
        now, stale = self._clock(), []
        self._wanted = {}
        for standing in self._standings:
            if team := self._teams.get(name := standing.name):
                self._wanted[name] = wanted = team_status(team, standing, now)
                if wanted != team.status:
                    only_figures = wanted.conditions == team.status.conditions
                    stale.append((only_figures, self._written_at.get(name, 0), name))
        self._written_at = {name: at for name, at in self._written_at.items() if name in self._wanted}
        for *_, name in sorted(stale)[:_WRITES_IN_A_PERIOD]:
            self._written_at[name] = now
            self._backlog.submit((kinds.TEAM.kind, name), partial(self._write, name))

    async def _write(self, name: str) -> None:
        team, wanted = self._teams.get(name), self._wanted.get(name)
        if team and wanted and wanted != team.status:
            change = {"status": _merge_patch(team.status, wanted)}
            await self._api.patch(kinds.TEAM, name, change, subresource="status")
