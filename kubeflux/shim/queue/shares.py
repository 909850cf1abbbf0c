"""How much of the cluster each team has, and has had, beyond its quota."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from kuberuntime.objects.core import Pod
from kuberuntime.pod_resources import pod_requests
from sidecar.api.teams import DEVICES, TeamInfo, Teams, is_device
from sidecar.api.usage import own_work_of
from sidecar.api.wire import Standing

Amounts: TypeAlias = Mapping[str, float]
Drawn: TypeAlias = Mapping[str, Amounts]
"""By team, with its descendants: what the gangs that went before would add."""
_NOTHING: Amounts = {}


class Share(NamedTuple):
    """Lowest first."""

    weightless: bool
    borrowed: float
    """The dominant share of what it has and has had beyond its quota, over its weight."""
    held: float
    """That of all that it has now, which orders the teams that borrow nothing."""


class Shares:
    def __init__(self, teams: Teams) -> None:
        self.standing = Standing()
        self._teams = teams

    def team(self, name: str) -> TeamInfo:
        """One that has just been deleted may still have gangs in the queue."""
        return self._teams.get(name) or TeamInfo(name, line=(name,))

    def ask_of(self, pods: Iterable[Pod]) -> Amounts:
        """Only the sidecar reads claims, so until it has placed one, a claim counts as one device of any class."""
        ask, claims = dict[str, float](), 0
        for spec, run in groupby(pods, attrgetter("spec")):
            alike = list(run)
            claims += len(spec.resource_claims) * len(alike)
            for name, amount in {**pod_requests(alike[0]), "pods": 1}.items():
                ask[name] = ask.get(name, 0) + amount * len(alike)
        if claims:
            ask.update((name, claims) for name in self.standing.capacity if name.endswith(DEVICES))
        return ask

    def is_within_quota(self, team: TeamInfo, ask: Amounts, drawn: Drawn) -> bool:
        """The class of a claim is a guess here, so only the team's own quota of a class is held against it."""
        devices = [name for name in self._teams.promised() if is_device(name) and not name.endswith(DEVICES)]
        has = self._has(team.name, drawn)
        return team.covers(ask, lambda name: has.get(name, 0), devices)

    def of(self, team: TeamInfo, drawn: Drawn, step: Amounts) -> Share:
        return self._share(team.name, self._has(team.name, drawn), team.quota, team.weight, step)

    def of_own_work(self, parent: TeamInfo, drawn: Drawn, step: Amounts) -> Share:
        """It stands beside the children as one more, of weight 1."""
        has = Counter[str](self._has(parent.name, drawn))
        for child in parent.children:
            has.subtract(self._has(child, drawn))
        return self._share(own_work_of(parent.name), has, _NOTHING, 1, step)

    def _has(self, name: str, drawn: Drawn) -> Amounts:
        used = self.standing.used.get(name, _NOTHING)
        if not (more := drawn.get(name)):
            return used
        return {**used, **{resource: used.get(resource, 0) + amount for resource, amount in more.items()}}

    def _share(self, name: str, has: Amounts, quota: Amounts, weight: float, step: Amounts) -> Share:
        past, capacity, borrowed, held = (
            self.standing.past.get(name, _NOTHING),
            self.standing.capacity,
            0.0,
            0.0,
        )
        for resource in has.keys() | past.keys():
            if total := capacity.get(resource):
                now = has.get(resource, 0)
                beyond = max(now - quota.get(resource, 0), 0) + past.get(resource, 0)
                beyond += min(
                    step.get(resource, 0), beyond
                )  # or a light team's large gang might never have a turn
                borrowed, held = max(borrowed, beyond / total), max(held, now / total)
        return Share(not weight, borrowed / (weight or 1), held / (weight or 1))
