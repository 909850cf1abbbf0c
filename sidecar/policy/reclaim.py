"""Precedence among teams. A gang within its quota takes back what others have borrowed, whatever the priorities.

Inside a team the usual rule holds. Between teams it reaches only borrowed room, and never a unit more.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from sidecar.api.phrases import listed
from sidecar.api.teams import NO_TEAM, is_device
from sidecar.api.wire import Attempt
from sidecar.policy.demand import ClaimsOf, least_demand
from sidecar.policy.loans import Amounts, Loans, total
from sidecar.policy.precedence import Precedence, stays
from sidecar.policy.victims import Repayment, Resort, Unit, ration
from sidecar.state.allocations import Allocations
from sidecar.state.context import Context
from sidecar.state.followers import FollowsPods
from sidecar.state.records import BoundPod, PodInfo

_ABOVE_PRIORITIES = 2_001_000_000  # Kubernetes' own classes end just above two billion
_BAND = 70_000_000  # two such bands fit between that and the largest int32


class _Tier(NamedTuple):
    usual: Hashable
    team: str
    plain: bool
    """It is known to hold no device."""


class Claim:
    """One gang's standing towards each other team."""

    def __init__(self, attempt: Attempt, demand: Amounts, loans: Loans) -> None:
        self.attempt, self.demand, self.loans = attempt, demand, loans
        self.line = loans.side(attempt.team, NO_TEAM)
        self.within = {team.name for team in self.line if loans.covers(team, demand)}
        self._owed: dict[str, list[str]] = {}

    def needs(self, team: str) -> list[str]:
        """The resources that are guaranteed to it against that team."""
        side = [each for each in self.loans.side(self.attempt.team, team) if each.name in self.within]
        return [name for name in self.demand if any(name in each.quota for each in side)]

    def owed_by(self, team: str) -> list[str]:
        """Those of them that the team has borrowed."""
        if team not in self._owed:
            side = self.loans.side(team, self.attempt.team)
            self._owed[team] = [name for name in self.needs(team) if self.loans.debts(side, name)]
        return self._owed[team]


class ByQuota(FollowsPods):
    index = -1  # it keeps nothing in a pod's extras

    def __init__(
        self, context: Context, allocations: Allocations, usual: Precedence, claims_of: ClaimsOf
    ) -> None:
        self._claims_of = claims_of
        self._context, self._allocations, self._usual = context, allocations, usual
        self._teams, self._use = context.teams, context.use
        self._terminating: set[PodInfo] = set()
        self._edition = -1
        self._ending: dict[str, Counter[str]] | None = None  # what the terminating pods have, by team
        self._latest: Claim | None = None
        allocations.follow(self)

    def seated(self, info: PodInfo) -> None:
        self._latest = None
        if info.pod and info.pod.terminating:
            self._terminating.add(info)
            self._ending = None

    def bound(self, info: PodInfo) -> None:
        self.seated(info)

    def changed(self, info: PodInfo, old: BoundPod) -> None:
        self.seated(info)

    def leaving(self, info: PodInfo) -> None:
        self._latest = None
        if info in self._terminating:
            self._terminating.remove(info)
            self._ending = None

    # Precedence

    def may_take(self, preemptor: Attempt, victim: PodInfo, group_priority: int | None = None) -> bool:
        """Judged by the victim's team as a whole. `Tariff` judges each unit."""
        usual = self._usual.may_take(preemptor, victim, group_priority)
        if victim.team == preemptor.team or not self._teams:
            return usual
        claim = self._claim(preemptor)
        if (
            victim in self._terminating
        ):  # so that a claimant holds the room, or a borrower might come back to it
            return usual or bool(claim.needs(victim.team))
        if claim.owed_by(victim.team) and self.is_ripe(preemptor, victim):
            return True
        if not usual:
            return False
        side = claim.loans.side(victim.team, preemptor.team)
        _, guarded = claim.loans.at_stake(side, self._use.amounts_of(victim))
        return not guarded or any(claim.loans.debts(side, name) for name in self._teams.promised())

    def may_take_any(self, preemptor: Attempt) -> bool:
        return self._usual.may_take_any(preemptor) or self.is_within_quota(preemptor)

    def takeable(self, preemptor: Attempt) -> list[PodInfo]:
        usual = self._usual.takeable(preemptor)
        if not self._teams:
            return usual
        pods = dict.fromkeys([*usual, *self._borrowers(preemptor)])
        return [pod for pod in pods if self.may_take(preemptor, pod)]

    def ceiling(self, preemptor: Attempt) -> int | None:
        return None if self.is_within_quota(preemptor) else self._usual.ceiling(preemptor)

    def tier(self, pods: Sequence[PodInfo], group_priority: int | None) -> Hashable:
        held = (name for pod in pods for name in self._use.amounts_of(pod))
        plain = bool(self._teams) and not any(map(is_device, held))
        return _Tier(self._usual.tier(pods, group_priority), pods[0].team, plain)

    def within_reach(self, preemptor: Attempt, tiers: Iterable[Hashable]) -> list[Hashable]:
        known = sorted(cast("Iterable[_Tier]", tiers))
        usual = set(self._usual.within_reach(preemptor, {tier.usual for tier in known}))
        outranked = [tier for tier in known if tier.usual in usual]
        outranked.sort(key=lambda tier: tier.team != preemptor.team)
        if not self.is_within_quota(preemptor):
            return [*outranked]
        owed_by = self._claim(preemptor).owed_by
        owing = [
            tier for tier in known if any(not (tier.plain and is_device(name)) for name in owed_by(tier.team))
        ]
        return [*dict.fromkeys(owing + outranked)]

    # What else a quota means for a gang

    def is_within_quota(self, attempt: Attempt) -> bool:
        return bool(attempt.team and self._claim(attempt).within)

    def could_come_within_quota(self, attempt: Attempt) -> bool:
        """If so, the end of a pod on any node may be what lets it reclaim."""
        if not attempt.team:
            return False
        claim = self._claim(attempt)
        return any(claim.loans.covers(team, claim.demand, if_idle=True) for team in claim.line)

    def rank(self, attempt: Attempt) -> int:
        """Its priority as reservations see it: within its own quota, then within an ancestor's, then the rest.

        Teams that borrow rank alike, or a stream of high priorities would starve another team's large gang.
        """
        if not self.is_within_quota(attempt):
            return _ABOVE_PRIORITIES - 1 if attempt.team else attempt.priority
        band = attempt.team in self._claim(attempt).within
        return _ABOVE_PRIORITIES + band * _BAND + min(max(attempt.priority + _BAND // 2, 0), _BAND - 1)

    def is_ripe(self, claimant: Attempt, victim: PodInfo) -> bool:
        return (at := self._ripe_at(claimant, victim)) is not None and at <= self._context.clock()

    def ripening(self, claimant: Attempt) -> dict[PodInfo, float]:
        """From when it may reclaim each borrower. Empty unless `minRuntime` still protects one of them."""
        if not (self.is_within_quota(claimant) and any(team.min_runtime for team in self._teams)):
            return {}
        times = {
            pod: at for pod in self._borrowers(claimant) if (at := self._ripe_at(claimant, pod)) is not None
        }
        return times if max(times.values(), default=0) > self._context.clock() else {}

    def tariff(self, preemptor: Attempt, doomed: Iterable[str]) -> "Tariff | None":
        """For one choice of victims. The `doomed` are earlier choices' victims, by uid."""
        if not self._teams:
            return None
        pods = filter(None, map(self._context.pods.get, doomed))
        return Tariff(self, self._usual, self._context, self._new_claim(preemptor, pods))

    def word(self, claimant: Attempt, victims: Iterable[PodInfo]) -> str:
        """Why these go, if some go for the claimant's quota."""
        if not self.is_within_quota(claimant):
            return ""
        claim = self._claim(claimant)
        owed = dict.fromkeys(name for pod in victims for name in claim.owed_by(pod.team))
        lender = next(team.name for team in claim.line if team.name in claim.within)
        return f"to reclaim {listed(list(owed))} that team {lender} had lent from its quota" if owed else ""

    def _ripe_at(self, claimant: Attempt, victim: PodInfo) -> float | None:
        """Never, where another scheduler would put the pod's successor in the room that is held for the claimant."""
        if (pod := victim.pod) is None:
            return 0.0
        if not pod.ours and pod.priority > claimant.priority:
            return None
        team = self._teams.get(victim.team)
        return pod.started + team.min_runtime if team and team.min_runtime else 0.0

    def _borrowers(self, claimant: Attempt) -> Iterator[PodInfo]:
        if not self.is_within_quota(claimant):
            return
        owed_by, by_seat = self._claim(claimant).owed_by, self._context.by_seat
        for team in filter(owed_by, (NO_TEAM, *(each.name for each in self._teams))):
            pods = map(by_seat.__getitem__, self._use.seats_of(team))
            yield from (pod for pod in pods if pod.team == team and stays(pod))

    def _claim(self, attempt: Attempt) -> Claim:
        latest = self._latest
        if latest is None or latest.attempt is not attempt or self._edition != self._teams.edition:
            latest = self._latest = self._new_claim(attempt, ())
        return latest

    def _new_claim(self, attempt: Attempt, doomed: Iterable[PodInfo]) -> Claim:
        """Pods that are going count for nobody, and nor does the room that the gang itself holds."""
        if self._edition != self._teams.edition:
            self._edition, self._ending = self._teams.edition, None
        if self._ending is None:
            self._ending = self._by_team(self._terminating)
        ending, nothing = self._ending, Counter[str]()
        going = self._by_team({*doomed, *self._allocations.usable_by(attempt)} - self._terminating)

        def use(team: str, resource: str) -> int:
            gone = ending.get(team, nothing)[resource] + going.get(team, nothing)[resource]
            return self._use.of(team).get(resource, 0) - gone

        demand = (
            least_demand(attempt, self._claims_of, self._shared(attempt)) if self._teams.promised() else {}
        )
        demand = total([demand, self._use.by_class(attempt.team, demand)])
        return Claim(attempt, demand, Loans(self._teams, use))

    def _shared(self, attempt: Attempt) -> Callable[[Hashable], bool]:
        """Whether its team pays for a claim already, through a pod that is not the gang's own stand-in."""
        account = self._context.book.accounts.by_name.get(attempt.team)
        shared, own = (
            account.shared if account else {},
            {pod.seat for pod in self._allocations.usable_by(attempt)},
        )
        return lambda key: key in shared and not shared[key][1] <= own

    def _by_team(self, pods: Collection[PodInfo]) -> dict[str, Counter[str]]:
        """What each team gets back when these have gone. A shared claim is freed by the last of its pods."""
        freed: dict[str, Counter[str]] = {}
        seats, charges = {pod.seat for pod in pods}, self._context.book.accounts.charges
        for seat in seats & charges.keys():
            for account in charges[seat].line:
                amounts = freed.setdefault(account.name, Counter())
                amounts.update(charges[seat].amounts)
                for devices, users in map(account.shared.__getitem__, charges[seat].shared):
                    if users <= seats and seat == min(users):
                        amounts.update(devices)
        return freed


class Tariff:
    """Says what each unit would repay, and how late a resort it is."""

    def __init__(self, by_quota: ByQuota, usual: Precedence, context: Context, claim: Claim) -> None:
        self._outranks = usual.may_take
        self._is_ripe, self._charges, self._claim = by_quota.is_ripe, context.book.accounts.charges, claim

    def admits(self, unit: Unit) -> bool:
        """Prices the unit. False if it must stay."""
        claim, team = self._claim, unit.pods[0].team
        if team == claim.attempt.team:
            # The team's own job would come back within the quota, and reclaim after all.
            unit.resort = Resort.LAST if claim.within else Resort.FIRST
            return True
        amounts = self._amounts(unit)
        held, side = total(amounts.values()), claim.loans.side(team, claim.attempt.team)
        at_stake, guarded = claim.loans.at_stake(side, held)

        def repayments(resources: list[str], may_exceed: bool) -> list[Repayment]:
            return [
                Repayment(debts, {uid: each.get(name, 0) for uid, each in amounts.items()}, may_exceed)
                for name in resources
                if (debts := claim.loans.debts(side, name))
            ]

        needed = {name for name in claim.needs(team) if name in held}
        unit.repayments, unit.resort = (), Resort.FIRST
        if needed and all(self._is_ripe(claim.attempt, pod) for pod in unit.pods):
            # Of a resource that its own quota does not judge, a job owes what it holds if it borrows at all.
            owed = [name for name in at_stake if name in needed or not needed.issubset(at_stake)]
            unit.repayments = repayments(owed, may_exceed=True)
        if not unit.repayments:
            unit.resort = Resort.LAST
            unit.repayments = repayments(at_stake, may_exceed=False) if guarded else ()
            outranked = all(self._outranks(claim.attempt, pod, unit.priority) for pod in unit.pods)
            if not outranked or (guarded and not unit.repayments):
                return False
        ration([unit])
        return not unit.withdrawn

    def _amounts(self, unit: Unit) -> dict[str, Amounts]:
        """By uid. A shared claim goes with the first of its pods."""
        amounts: dict[str, Amounts] = {}
        seen: set[Hashable] = set()
        for pod in unit.pods:
            if charge := self._charges.get(pod.seat):
                claims = [devices for key, devices in charge.shared.items() if key not in seen]
                amounts[pod.uid] = total([charge.amounts, *claims])
                seen.update(charge.shared)
        return amounts
