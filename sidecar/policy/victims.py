"""What preemption may take, in units, and what each would cost.

A unit is pods that are going anyway, one extra of an elastic gang, or a whole job. A unit with a driver has the
driver's dependants too. A gang can spare only so many members, and a PodDisruptionBudget allows only so many
disruptions, and a team owes only what it has borrowed. But which pods should use those up depends on where the
preemptor can go. So every unit starts as if it were the only one taken, and `ration` corrects that.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from operator import attrgetter
from typing import TypeAlias, TypeVar

from sidecar.api.ids import GangId
from sidecar.state.records import PodInfo

T = TypeVar("T")
_PRICE = attrgetter("protected", "resort", "loss", "priority", "work")


class Loss(IntEnum):
    NONE = 0
    EXTRA = 1
    WHOLE = 2


class Resort(IntEnum):
    """Among teams, whose work goes before whose."""

    FIRST = 0
    BELOW_QUOTA = 1
    """It is more than its team has borrowed."""
    LAST = 2


Grade: TypeAlias = tuple[bool, Resort, Loss, int]


@dataclass(slots=True, eq=False)
class Debt:
    """How far a team is over its quota of one resource."""

    size: int


@dataclass(frozen=True, slots=True)
class Repayment:
    """What a unit gives back of one resource. It may go only while all of these debts last."""

    debts: Sequence[Debt]
    amounts: Mapping[str, int]
    """By uid."""
    may_exceed: bool


@dataclass(slots=True, eq=False)
class Allowance:
    """So many of these pods may go: a gang's members beyond a minimum, or what a budget allows."""

    size: int
    uids: set[str]


@dataclass(slots=True, eq=False)
class Unit:
    loss: Loss
    gang: GangId
    pods: list[PodInfo]
    priority: int = 0
    work: float = 0
    """The seconds that a whole job's pods have run, added up."""
    minimums: Sequence[Allowance] = ()
    """Those that an extra counts in."""
    budgets: list[Allowance] = field(default_factory=list)
    gangs: Sequence["Unit"] = ()
    """Where a driver takes other gangs with it: each of them, and its own."""
    protected: bool = False
    """Taking it would break a budget."""
    repayments: Sequence[Repayment] = ()
    """If there are any, one of them must be owed."""
    resort: Resort = Resort.FIRST
    withdrawn: bool = False
    """Its gang or its team cannot spare it after all."""

    def copy(self) -> "Unit":
        """One that `ration` may change."""
        return Unit(
            self.loss,
            self.gang,
            self.pods,
            self.priority,
            self.work,
            self.minimums,
            self.budgets,
            self.gangs,
            self.protected,
            self.repayments,
            self.resort,
        )

    @property
    def grade(self) -> Grade:
        return self.protected, self.resort, self.loss, self.priority

    @property
    def nodes(self) -> set[int]:
        return {pod.node.vertex for pod in self.pods}


def whole(gang: GangId, pods: list[PodInfo], priority: int, now: float) -> Unit:
    work = sum(max(now - each.pod.started, 1) for each in pods if each.pod)
    return Unit(Loss.WHOLE, gang, pods, priority, work)


def extras(
    gang: GangId,
    pods: list[PodInfo],
    priority: int,
    minimums: Sequence[Allowance],
    dependants: Mapping[str, list[str]],
) -> Iterator[Unit]:
    """Any member can be an extra, if its dependants can too. The highest ranks come first, and drivers last."""
    members = {pod.uid: pod for pod in pods}
    drivers_first = sorted(pods, key=lambda pod: pod.uid not in dependants)
    for pod in reversed(drivers_first):
        uids = _reached(pod.uid, dependants)
        within = [minimum for minimum in minimums if not minimum.uids.isdisjoint(uids)]
        if uids.keys() <= members.keys() and all(
            len(uids.keys() & each.uids) <= each.size for each in within
        ):
            yield Unit(Loss.EXTRA, gang, [members[uid] for uid in uids], priority, minimums=within)


def with_dependants(unit: Unit, wholes: list[Unit], dependants: Mapping[str, list[str]]) -> Unit | None:
    """The gang, joined by those of `wholes` that depend on it. None if one of its dependants must stay."""
    unit_of = {pod.uid: each for each in wholes for pod in each.pods}
    takes: dict[Unit | None, list[Unit | None]] = {}
    for driver in dependants.keys() & unit_of.keys():
        takes.setdefault(unit_of[driver], []).extend(map(unit_of.get, dependants[driver]))
    reached = _reached(unit, takes)
    if len(reached) == 1:
        return unit
    if None in reached:
        return None
    gangs = [each for each in reached if each]
    pods = [pod for each in gangs for pod in each.pods]
    priority, work = max(each.priority for each in gangs), sum(each.work for each in gangs)
    return Unit(Loss.WHOLE, unit.gang, pods, priority, work, gangs=gangs)


def _reached(start: T, edges: Mapping[T, list[T]]) -> dict[T, None]:
    """All that the edges lead to, as an ordered set."""
    reached: dict[T, None] = {start: None}
    frontier = [start]
    while frontier:
        for each in edges.get(frontier.pop(), ()):
            if each not in reached:
                reached[each] = None
                frontier.append(each)
    return reached


def ration(units: Iterable[Unit]) -> bool:
    """Spend the allowances on these, in order. One that finds too little left is withdrawn, or made dearer.

    True if any was.
    """
    spent: dict[Allowance, int] = {}
    taken: set[str] = set()  # as extras
    charged: set[str] = set()  # to budgets
    repaid = _Repaid()
    short = False
    for unit in units:
        resort = repaid.resort_of(unit) if unit.repayments else unit.resort
        if resort is None or (unit.minimums and not _spend(unit, unit.minimums, spent, taken)):
            unit.withdrawn = short = True
            continue
        if unit.repayments:
            repaid.add(unit)
        if resort > unit.resort:
            unit.resort, short = resort, True
        if unit.budgets and not unit.protected and not _spend(unit, unit.budgets, spent, charged):
            unit.protected = short = True
    return short


class _Repaid:
    def __init__(self) -> None:
        self._amounts: dict[Debt, int] = {}
        self._uids: set[str] = set()

    def resort_of(self, unit: Unit) -> Resort | None:
        """None if its team no longer owes it."""
        resorts = []
        for each in unit.repayments:
            owed = min(debt.size - self._amounts.get(debt, 0) for debt in each.debts)
            if self._amount(each) <= owed:
                resorts.append(Resort.FIRST)
            elif owed > 0 and each.may_exceed:
                resorts.append(Resort.BELOW_QUOTA)
        return min(resorts, default=None)

    def add(self, unit: Unit) -> None:
        for each in unit.repayments:
            for debt in each.debts:
                self._amounts[debt] = self._amounts.get(debt, 0) + self._amount(each)
        self._uids.update(pod.uid for pod in unit.pods)

    def _amount(self, repayment: Repayment) -> int:
        return sum(amount for uid, amount in repayment.amounts.items() if uid not in self._uids)


def by_node(units: Iterable[Unit]) -> list[list[Unit]]:
    """Each unit with the first of its nodes, the cheapest first."""
    groups: dict[int, list[Unit]] = {}
    for unit in cheapest_first(units):
        groups.setdefault(unit.pods[0].node.vertex, []).append(unit)
    return list(groups.values())


def _spend(unit: Unit, allowances: Sequence[Allowance], spent: dict[Allowance, int], paid: set[str]) -> bool:
    """For those of the unit's pods that are not `paid` for: from every allowance, or else from none."""
    uids = {pod.uid for pod in unit.pods} - paid
    totals = {}
    for allowance in allowances:
        total = totals[allowance] = spent.get(allowance, 0) + len(uids & allowance.uids)
        if total > allowance.size:
            return False
    spent.update(totals)
    paid |= uids
    return True


def cheapest_first(units: Iterable[Unit]) -> list[Unit]:
    return sorted((unit for unit in units if not unit.withdrawn), key=_PRICE)


def node_by_node(units: Sequence[Unit], rival: Sequence[Unit]) -> list[Unit]:
    """Those that could beat `rival`, cheapest node first: one job may have done less than many small ones."""
    grade, work = max(unit.grade for unit in rival), sum(unit.work for unit in rival)
    hopeful = [unit for unit in units if unit.grade <= grade and unit.work < work]
    to_clear: dict[int, float] = {}
    for unit in hopeful:
        for node in unit.nodes:
            to_clear[node] = to_clear.get(node, 0) + unit.work
    return sorted(
        hopeful,
        key=lambda unit: (
            unit.protected,
            unit.resort,
            unit.work and min(to_clear[node] for node in unit.nodes),
        ),
    )


def cost(units: Sequence[Unit]) -> tuple[int, tuple[Resort, Loss, int], float]:
    """Broken budgets, then the gravest loss, then all the work that is lost."""
    return (
        sum(unit.protected for unit in units),
        max((unit.grade[1:] for unit in units), default=(Resort.FIRST, Loss.NONE, 0)),
        sum(unit.work for unit in units),
    )
