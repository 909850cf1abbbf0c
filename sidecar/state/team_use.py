"""What each team has: its bound pods of every scheduler, its assumed pods, and other schedulers' nominees."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from fluxion.pack.accounts import Account, Accounts, Amounts, Charge
from sidecar.api.teams import NO_TEAM, Teams
from sidecar.state.events import ClusterEvents
from sidecar.state.records import PodInfo


class TeamUse:
    """With no Team in the cluster, nothing is counted."""

    def __init__(self, teams: Teams, accounts: Accounts, events: ClusterEvents) -> None:
        self.claims_of: Callable[[PodInfo], Mapping[Hashable, Amounts]] = lambda _: {}
        """The devices of each of a pod's claims, by class."""
        self._teams, self._accounts, self._events = teams, accounts, events
        accounts.on_change = self._tell

    def of(self, team: str) -> Amounts:
        """With its descendants', whatever a search supposes gone. That of NO_TEAM is the work with no team."""
        return self._accounts.used(team)

    def seats_of(self, team: str) -> Sequence[int]:
        """With its descendants'."""
        return list(account.charges) if (account := self._accounts.by_name.get(team)) else []

    def amounts_of(self, info: PodInfo) -> Amounts:
        """Its requests, one of `pods`, and the devices of its claims, shared or not."""
        if (charge := self._accounts.charges.get(info.seat)) is None:
            return {}
        amounts = dict(charge.amounts)
        for devices in charge.shared.values():
            amounts |= {name: amounts.get(name, 0) + count for name, count in devices.items()}
        return amounts

    def line(self, team: str) -> list[Account]:
        return [self._accounts.named(name) for name in self._teams.line(team) or (NO_TEAM,)]

    def charge(self, info: PodInfo, requests: Amounts, named: str) -> None:
        """Sets the pod's team too. Freeing its seat is the refund."""
        if self._teams:
            info.team = self._teams.team_of(info.namespace, named)
            amounts = {**requests, "pods": 1}
            self._accounts.charge(
                info.seat, Charge(self.line(info.team), amounts, self.claims_of(info), info.end)
            )
        elif self._accounts.by_name:
            info.team = NO_TEAM
            self._accounts.refund(info.seat)

    def recharge(self, info: PodInfo) -> None:
        if info.pod:
            self.charge(info, info.pod.requests, info.pod.named_team)
        elif info.recipe:
            self.charge(info, info.recipe.shape.requests, info.team)
        elif charge := self._accounts.charges.get(info.seat):  # another scheduler's nominee
            self.charge(info, charge.amounts, info.team)

    def adopt_limits(self) -> None:
        """Call once every pod has been charged under the present tree."""
        for name in [
            name for name in self._accounts.by_name if not (self._teams.get(name) if name else self._teams)
        ]:
            del self._accounts.by_name[name]
        for team in self._teams:
            self._accounts.named(team.name).limit = team.limit

    def tell_all(self) -> None:
        self._tell(list(self._accounts.by_name.values()))

    def _tell(self, line: Sequence[Account]) -> None:
        for account in line:
            self._events.used(account.name, account.used)
