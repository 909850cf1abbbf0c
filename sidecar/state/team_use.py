"""What each team has: its bound pods of every scheduler, its assumed pods, and other schedulers' nominees."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count

from fluxion.pack.accounts import Account, Accounts, Amounts, Charge
from fluxion.pack.model import UNKNOWN
from kuberuntime.extended_resources import IMPLICIT
from sidecar.api.teams import DEVICES, NO_TEAM, Teams
from sidecar.state.events import ClusterEvents
from sidecar.state.records import BoundPod, PodInfo


class TeamUse:
    """With no Team in the cluster, nothing is counted."""

    def __init__(self, teams: Teams, accounts: Accounts, events: ClusterEvents) -> None:
        self.claims_of: Callable[[PodInfo], Mapping[Hashable, Amounts]] = lambda _: {}
        """The devices of each of a pod's claims, by class."""
        self.claims_adrift: Callable[[BoundPod], Mapping[Hashable, Amounts]] = lambda _: {}
        self.devices_by_driver: Callable[[], Counter[str]] = Counter
        self.classes: Mapping[str, str] = {}
        """The DeviceClass of each extended resource that a driver serves."""
        self.on_charge: Callable[[PodInfo], object] = lambda _: None
        self._teams, self._accounts, self._events = teams, accounts, events
        self._adrift: dict[str, tuple[int, BoundPod]] = {}  # by uid, with the number that stands for a seat
        self._numbers = count(-1, -1)
        self._lines: dict[str, list[Account]] = {}
        self._aliases: dict[str, dict[str, set[str]]] = {}  # by team, then by its line's limit on a class
        teams.subscribe(self._lines.clear)
        accounts.on_change = self._tell

    def of(self, team: str) -> Amounts:
        """With its descendants', whatever a search supposes gone. That of NO_TEAM is the work with no team."""
        return self._accounts.used(team)

    def seats_of(self, team: str) -> Sequence[int]:
        """With its descendants'."""
        account = self._accounts.by_name.get(team)
        return [seat for seat in account.charges if seat >= 0] if account else []

    def amounts_of(self, info: PodInfo) -> Amounts:
        """Its requests, one of `pods`, and the devices of its claims, shared or not."""
        if (charge := self._accounts.charges.get(info.seat)) is None:
            return {}
        amounts = dict(charge.amounts)
        for devices in charge.shared.values():
            amounts |= {name: amounts.get(name, 0) + count for name, count in devices.items()}
        return amounts

    def line(self, team: str) -> list[Account]:
        if team not in self._lines:
            self._lines[team] = [self._accounts.named(name) for name in self._teams.line(team) or (NO_TEAM,)]
        return self._lines[team]

    def by_class(self, team: str, requests: Amounts) -> Amounts:
        """Under a limit on a DeviceClass, what is asked for by the class's extended names counts as its devices."""
        return {
            limited: amount
            for limited, names in self._aliases.get(team, {}).items()
            if (amount := sum(requests.get(name, 0) for name in names))
        }

    def size(self, team: str, requests: Amounts) -> dict[str, int]:
        """What a pod is charged, apart from its claims."""
        return {**requests, **self.by_class(team, requests), "pods": 1}

    def adopt_classes(self) -> bool:
        """Call when Teams or `classes` have changed. True if pods must be charged anew."""
        before, self._aliases = self._aliases, {}
        for team in self._teams:
            line = filter(None, map(self._teams.get, team.line))
            for limited in (name for each in line for name in each.limit if name.endswith(DEVICES)):
                device_class = limited.removesuffix(DEVICES)
                names = {name for name, each in self.classes.items() if each == device_class}
                self._aliases.setdefault(team.name, {})[limited] = {IMPLICIT + device_class, *names}
        return self._aliases != before

    def charge(self, info: PodInfo, requests: Amounts, named: str) -> None:
        """Sets the pod's team too. Freeing its seat is the refund."""
        if self._teams:
            info.team = self._teams.team_of(info.namespace, named)
            size = self.size(info.team, requests)
            charge = Charge(self.line(info.team), size, self.claims_of(info), info.end)
            self._accounts.charge(info.seat, charge)
            self.on_charge(info)
        elif self._accounts.by_name:
            info.team = NO_TEAM
            self._accounts.refund(info.seat)
            self.on_charge(info)

    def recharge(self, info: PodInfo) -> None:
        if info.pod:
            self.charge(info, info.pod.requests, info.pod.named_team)
        elif info.recipe:
            self.charge(info, info.recipe.shape.requests, info.team)
        elif charge := self._accounts.charges.get(info.seat):  # another scheduler's nominee
            self.charge(info, charge.amounts, info.team)

    def charge_adrift(self, pod: BoundPod) -> None:
        """A pod whose Node is missing has no seat. It may still run, and the Node come back."""
        number = self._adrift[pod.uid][0] if pod.uid in self._adrift else next(self._numbers)
        self._adrift[pod.uid] = number, pod
        if self._teams:
            team = self._teams.team_of(pod.namespace, pod.named_team)
            line, amounts = self.line(team), self.size(team, pod.requests)
            self._accounts.charge(number, Charge(line, amounts, self.claims_adrift(pod), UNKNOWN))
        else:
            self._accounts.refund(number)

    def recharge_adrift(self, uid: str) -> None:
        if entry := self._adrift.get(uid):
            self.charge_adrift(entry[1])

    def refund_adrift(self, uid: str) -> None:
        if (entry := self._adrift.pop(uid, None)) and entry[0] in self._accounts.charges:
            self._accounts.refund(entry[0])
            self._events.freed()

    def adopt_limits(self) -> None:
        """Call once every seated pod has been charged under the present tree."""
        for _, pod in list(self._adrift.values()):
            self.charge_adrift(pod)
        for name in [
            name for name in self._accounts.by_name if not (self._teams.get(name) if name else self._teams)
        ]:
            del self._accounts.by_name[name]
            self._lines.clear()
        for team in self._teams:
            self._accounts.named(team.name).limit = team.limit

    def tell_all(self) -> None:
        self._tell(list(self._accounts.by_name.values()))

    def _tell(self, line: Sequence[Account]) -> None:
        for account in line:
            self._events.used(account.name, account.used)
