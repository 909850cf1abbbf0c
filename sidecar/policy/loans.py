"""Who is within a quota, and who has borrowed. This is arithmetic on the tree of Teams; `reclaim` acts on it.

Two teams are judged on the *sides* of the tree that lead to them from their common ancestor. Children's quotas never
add up to more than their parent's, so work that is within a quota at any level of its side is guaranteed.
Only guaranteed work reclaims, and none of it is taken. That is why there is no loop.
"""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

from sidecar.api.teams import TeamInfo, Teams, is_device
from sidecar.policy.victims import Debt

Amounts: TypeAlias = Mapping[str, int]


class Loans:
    """As of one moment. `use` is what a team will keep, with its descendants."""

    def __init__(self, teams: Teams, use: Callable[[str, str], int]) -> None:
        self._teams, self._named, self._use = teams, teams.promised(), use
        self._devices = {name for name in self._named if is_device(name)}
        self._debts: dict[tuple[str, str], Debt] = {}

    def side(self, team: str, other: str) -> list[TeamInfo]:
        """The team and its ancestors, up to just below the first that it shares with the other."""
        shared = self._teams.line(other)
        return [
            info for name in self._teams.line(team) if name not in shared and (info := self._teams.get(name))
        ]

    def covers(self, team: TeamInfo, demand: Amounts, *, if_idle: bool = False) -> bool:
        return team.covers(demand, lambda name: 0 if if_idle else self._use(team.name, name), self._devices)

    def at_stake(self, side: list[TeamInfo], held: Collection[str]) -> tuple[list[str], bool]:
        """The resources by which work that holds these is judged, and whether its side has a quota of any."""
        for team in side:
            if not team.quota.keys().isdisjoint(held):
                return team.judged(held, self._devices), True
        return [name for name in held if name in self._named], False

    def debts(self, side: list[TeamInfo], resource: str) -> list[Debt]:
        """One for each level, or none unless all are over their quota. With no side, nothing is guaranteed."""
        debts = [self._debt(team, resource) for team in side] or [Debt(sys.maxsize)]
        return debts if all(debt.size > 0 for debt in debts) else []

    def _debt(self, team: TeamInfo, resource: str) -> Debt:
        if (key := (team.name, resource)) not in self._debts:
            self._debts[key] = Debt(self._use(*key) - team.quota.get(resource, 0))
        return self._debts[key]


def total(amounts: Iterable[Amounts]) -> Counter[str]:
    summed: Counter[str] = Counter()
    for each in amounts:
        summed.update(each)
    return +summed
