"""Who may take room from whom. For another rule, implement `Precedence`, and return it from `precedence_for`.

`reclaim.py` puts teams' quotas above that rule.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol, cast

from msgspec.structs import replace

from sidecar.api.wire import Attempt
from sidecar.policy.borrowers import Borrowers
from sidecar.state.allocations import Allocations
from sidecar.state.context import Context
from sidecar.state.records import PodInfo


class Precedence(Protocol):
    def may_take(self, preemptor: Attempt, victim: PodInfo, group_priority: int | None = None) -> bool:
        """`group_priority` is that of the victim's group, if the group has one of its own."""

    def may_take_any(self, preemptor: Attempt) -> bool:
        """Asked of every refused gang, so it must be quick. It may say yes wrongly, but never no."""

    def takeable(self, preemptor: Attempt) -> list[PodInfo]:
        """The bound pods and late members' stand-ins that `may_take` allows, but for terminating pods."""

    def ceiling(self, preemptor: Attempt) -> int | None:
        """A priority that every pod it may take is below. None if there is no such."""

    def tier(self, pods: Sequence[PodInfo], group_priority: int | None) -> Hashable:
        """What a job is filed under, whoever preempts. Asked again when one of its pods changes. Never None."""

    def within_reach(self, preemptor: Attempt, tiers: Iterable[Hashable]) -> list[Hashable]:
        """Those that may hold victims, in the order in which to take from them."""


def precedence_for(context: Context, allocations: Allocations, borrowers: Borrowers) -> Precedence:
    return Reclaiming(ByPriority(context, allocations), borrowers)


class ByPriority:
    def __init__(self, context: Context, allocations: Allocations) -> None:
        self._book, self._by_seat, self._priorities = context.book, context.by_seat, allocations.priorities

    def may_take(self, preemptor: Attempt, victim: PodInfo, group_priority: int | None = None) -> bool:
        group_outranks = group_priority is not None and group_priority >= preemptor.priority
        return victim.priority < preemptor.priority and not group_outranks

    def may_take_any(self, preemptor: Attempt) -> bool:
        return min(self._priorities, default=preemptor.priority) < preemptor.priority

    def takeable(self, preemptor: Attempt) -> list[PodInfo]:
        below = map(self._by_seat.__getitem__, self._book.seats_below(preemptor.priority))
        return [each for each in below if stays(each) and self.may_take(preemptor, each)]

    def ceiling(self, preemptor: Attempt) -> int | None:
        return preemptor.priority

    def tier(self, pods: Sequence[PodInfo], group_priority: int | None) -> Hashable:
        highest = max([pod.priority for pod in pods])
        return highest if group_priority is None else max(highest, group_priority)

    def within_reach(self, preemptor: Attempt, tiers: Iterable[Hashable]) -> list[Hashable]:
        return [tier for tier in sorted(cast("Iterable[int]", tiers)) if tier < preemptor.priority]


class Reclaiming:
    """Besides those that the usual rule allows, a gang with a reservation may take overdue borrowers."""

    def __init__(self, usual: Precedence, borrowers: Borrowers) -> None:
        self._usual, self._borrowers = usual, borrowers

    def may_take(self, preemptor: Attempt, victim: PodInfo, group_priority: int | None = None) -> bool:
        if self._usual.may_take(preemptor, victim, group_priority):
            return True
        group_outranks = group_priority is not None and group_priority > preemptor.priority
        return not group_outranks and self._borrowers.is_overdue(preemptor, victim)

    def may_take_any(self, preemptor: Attempt) -> bool:
        return self._usual.may_take_any(preemptor) or bool(self._borrowers.overdue(preemptor))

    def takeable(self, preemptor: Attempt) -> list[PodInfo]:
        overdue = filter(stays, self._borrowers.overdue(preemptor))
        return self._usual.takeable(preemptor) + [
            each for each in overdue if not self._usual.may_take(preemptor, each)
        ]

    def ceiling(self, preemptor: Attempt) -> int | None:
        return None if self._borrowers.overdue(preemptor) else self._usual.ceiling(preemptor)

    def tier(self, pods: Sequence[PodInfo], group_priority: int | None) -> Hashable:
        return self._usual.tier(pods, group_priority)

    def within_reach(self, preemptor: Attempt, tiers: Iterable[Hashable]) -> list[Hashable]:
        if not self._borrowers.overdue(preemptor):
            return self._usual.within_reach(preemptor, tiers)
        return self._usual.within_reach(replace(preemptor, priority=preemptor.priority + 1), tiers)


def stays(info: PodInfo) -> bool:
    """Whether it is a bound pod that is not terminating, or a late member's stand-in."""
    return not info.pod.terminating if info.pod else bool(info.member and info.member.late)
