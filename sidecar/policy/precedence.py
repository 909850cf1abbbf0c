"""Who may take room from whom. For another rule, implement `Precedence`, and return it from `precedence_for`."""

from typing import Protocol

from sidecar.api.wire import Attempt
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


def precedence_for(context: Context, allocations: Allocations) -> Precedence:
    return ByPriority(context, allocations)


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
        return [each for each in below if _stays(each) and self.may_take(preemptor, each)]


def _stays(info: PodInfo) -> bool:
    return not info.pod.terminating if info.pod else bool(info.member and info.member.late)
