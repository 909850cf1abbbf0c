"""Who is within a quota, and who has borrowed. This is arithmetic on the tree of Teams; `reclaim` acts on it.

Two teams are judged on the *sides* of the tree that lead to them from their common ancestor. Children's quotas never
add up to more than their parent's, so work that is within a quota at any level of its side is guaranteed.
Only guaranteed work reclaims, and none of it is taken. That is why there is no loop.
"""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

from sidecar.api.teams import TeamInfo, Teams
from sidecar.policy.victims import Debt

Amounts: TypeAlias = Mapping[str, int]


class Loans:
    """As of one moment. `use` is what a team will keep, with its descendants. `named` is what any quota names."""

    def __init__(self, teams: Teams, named: Collection[str], use: Callable[[str, str], int]) -> None:
        self._teams, self._named, self._use = teams, named, use
        self._devices = {name for name in named if is_device(name)}
        self._debts: dict[tuple[str, str], Debt] = {}

    def side(self, team: str, other: str) -> list[TeamInfo]:
        """The team and its ancestors, up to just below the first that it shares with the other."""
        shared = self._teams.line(other)
        return [
            info for name in self._teams.line(team) if name not in shared and (info := self._teams.get(name))
        ]

    def covers(self, team: TeamInfo, demand: Amounts, *, if_idle: bool = False) -> bool:
        """Whether the team's quota names some of the demand, and has room for it."""
        return not team.quota.keys().isdisjoint(demand) and all(
            demand[name] + (0 if if_idle else self._use(team.name, name)) <= team.quota.get(name, 0)
            for name in self._judged(team, demand)
        )

    def at_stake(self, side: list[TeamInfo], held: Collection[str]) -> tuple[list[str], bool]:
        """The resources by which work that holds these is judged, and whether its side has a quota of any."""
        for team in side:
            if not team.quota.keys().isdisjoint(held):
                return self._judged(team, held), True
        return [name for name in held if name in self._named], False

    def debts(self, side: list[TeamInfo], resource: str) -> list[Debt]:
        """One for each level, or none unless all are over their quota. With no side, nothing is guaranteed."""
        debts = [self._debt(team, resource) for team in side] or [Debt(sys.maxsize)]
        return debts if all(debt.size > 0 for debt in debts) else []

    def _debt(self, team: TeamInfo, resource: str) -> Debt:
        if (key := (team.name, resource)) not in self._debts:
            self._debts[key] = Debt(self._use(*key) - team.quota.get(resource, 0))
        return self._debts[key]

    def _judged(self, team: TeamInfo, resources: Collection[str]) -> list[str]:
        """A quota of CPUs must not shield GPUs that are promised to others, so it counts as a quota of no GPUs."""
        return [name for name in resources if name in team.quota or name in self._devices]


def is_device(resource: str) -> bool:
    return "/" in resource


def total(amounts: Iterable[Amounts]) -> Counter[str]:
    summed: Counter[str] = Counter()
    for each in amounts:
        summed.update(each)
    return +summed
