"""Start estimates, and the reservations that make the first of them come true."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import dropwhile, product, starmap

from msgspec import Struct

from fluxion.pack import Plan
from fluxion.pack.accounts import Earmark
from fluxion.pack.model import NEVER, UNKNOWN, Closure
from kuberuntime.pod_resources import ANY_ADDRESS
from sidecar.api.ids import GangId
from sidecar.api.wire import Attempt, Match, Refused
from sidecar.policy.borrowers import Borrowers
from sidecar.policy.runtime import RunTimes, end_after
from sidecar.policy.search import Search
from sidecar.state.context import Context
from sidecar.state.records import PodInfo, Recipe

_BEHIND_SHOWN = 8
_PROBES = 6


class Planned(Struct):
    reservation: int | None
    firm: bool
    """Others must keep off its room. Otherwise it only shapes later estimates."""
    start: float
    end: float
    priority: int
    recipes: list[Recipe]
    nodes: set[int]
    likely_end: float
    """Sooner than `end`, where history says that stated times will not be used up."""
    past_window: bool
    """It starts on nodes that a window closes to it until then."""
    aside: bool = False
    earmark: Earmark | None = None
    """Its part of its Teams' limits."""


class Backfill:
    def __init__(self, context: Context, run_times: RunTimes, borrowers: Borrowers) -> None:
        self.plans: dict[GangId, Planned] = {}
        """By gang, in the order that they were made."""
        self._book, self._by_seat, self._pods = context.book, context.by_seat, context.pods
        self._run_times, self._borrowers = run_times, borrowers
        self._looks = 0
        self._at_limit: Counter[str] = Counter()  # by team, the looks at gangs that wait only for a limit
        self._teams_seen: set[str] = set()

    def has_turn(self, match: Match, team: str = "", limited: bool = False) -> bool:
        """Whether one more gang may be planned for before the next replan.

        The first of each `limited` team may, or smaller gangs of its own team could starve it.
        """
        firm = self._may_be_firm(match) and self._at_limit[team] < match.reservations
        first = limited and team not in self._teams_seen
        return bool(match.reservations) and (firm or first or self._looks < match.estimates)

    def forecast(self, search: Search, refused: Refused, reclaimed: Mapping[PodInfo, float]) -> Plan | None:
        """Fill in when the gang will start, or behind whom it waits. It will have `reclaimed` some pods by then."""
        search.promised = tuple(self._ports_promised(search))
        survivors = [self._pods[uid] for uid in search.attempt.survivors if uid in self._pods]
        ends = {pod: min(pod.end, end) for pod, end in reclaimed.items()} | dict.fromkeys(survivors, NEVER)
        for pod, end in ends.items():
            self._book.set_end(pod.seat, end)
        try:
            plan = search.earliest()
        finally:
            for pod in ends:
                self._book.set_end(pod.seat, pod.end)
        refused.endless = plan is not None and plan.at == NEVER
        own = {pod.gang for pod in survivors}
        refused.behind = [gang for gang in self._behind(plan) if gang not in own]
        if plan is None and (allowance := search.compiled.allowance) and search.under_limit_at() == NEVER:
            refused.endless, refused.behind = (
                True,
                self._gangs_of(allowance.awaited(NEVER), NEVER)[:_BEHIND_SHOWN],
            )
        if plan is not None and plan.at < UNKNOWN:
            refused.start, refused.nodes = self._likely_start(search, plan), len(_nodes_of(search, plan))
        return plan

    def keep(self, search: Search, plan: Plan | None, match: Match, refused: Refused) -> None:
        """Take a turn, and keep the room of a forecast."""
        past_window = plan is not None and _is_past_window(search, plan)
        attempt, firm = search.attempt, self._may_be_firm(match, past_window)
        self._looks += not refused.endless  # or enough of those would hide the gangs that can be planned
        if plan is None:
            return
        self._teams_seen.add(attempt.team)
        earmarks_firmly = firm
        if at_limit := waits_only_for_limit(search, plan, refused):
            firm, earmarks_firmly = False, self._at_limit[attempt.team] < match.reservations
            self._at_limit[attempt.team] += 1
        if not is_worth_keeping(attempt, plan, earmarks_firmly):
            return
        recipes, end = [recipe for recipe, _ in search.compiled.slots], search.run_time.booked_end(plan.at)
        for recipe in recipes:
            recipe.pins += 1
        if firm:
            self._borrowers.lenders.add(attempt.gang)
            dues = filter(None, (refused.reclaim_at, self._borrowers.next_due(attempt)))
            refused.reclaim_at = min(dues, default=None)
            plan = self._sparing_idle_nodes(search, plan)
        drains_only_its_team, nodes = at_limit and plan.at >= UNKNOWN, _nodes_of(search, plan)
        reservation = None if drains_only_its_team else self._book.reserve(plan, end, search.rank, firm)
        likely_end = end_after(refused.start or plan.at, search.run_time.likely, attempt.service)
        self.plans[attempt.gang] = Planned(
            reservation, firm, plan.at, end, search.rank, recipes, nodes, likely_end, past_window
        )
        if allowance := search.compiled.allowance:
            self.plans[attempt.gang].earmark = allowance.earmark(plan.at, end, search.rank, earmarks_firmly)
        refused.reserved, refused.nodes = firm, len(nodes)

    def in_the_way(self, priority: int) -> list[tuple[GangId, Planned]]:
        return [(gang, each) for gang, each in self._standing() if each.firm and each.priority >= priority]

    @contextmanager
    def set_aside(self, first: GangId | None = None) -> Iterator[None]:
        """Suppose that no plan had been made; or with `first`, that it were that gang's turn."""
        plans = [each for _, each in dropwhile(lambda item: first not in (None, item[0]), self._standing())]
        self._mark(plans, True)
        try:
            yield
        finally:
            self._mark(plans, False)

    def drop(self, gang: GangId) -> None:
        if (planned := self.plans.pop(gang, None)) is not None:
            if planned.reservation is not None:
                self._book.unreserve(planned.reservation)
            if planned.earmark:
                planned.earmark.cancel()
            for recipe in planned.recipes:
                recipe.pins -= 1

    def clear(self) -> None:
        self._looks, self._at_limit, self._teams_seen = 0, Counter(), set()
        self._borrowers.lenders = {gang for gang, planned in self.plans.items() if planned.firm}
        for gang in list(self.plans):
            self.drop(gang)

    def _sparing_idle_nodes(self, search: Search, plan: Plan) -> Plan:
        """A job that ends often frees more than the gang needs. Reserving that leaves idle nodes to others."""
        awaited = {pod.node.vertex for pod in map(self._by_seat.get, plan.after) if pod}
        idle = sorted(_nodes_of(search, plan) - awaited)
        if plan.at >= UNKNOWN or not awaited or search.attempt.survivors:
            return plan
        spared, too_many = 0, len(idle) + 1
        for probe in range(_PROBES):
            if (count := (spared + too_many) // 2 if probe else min(1, len(idle))) == spared:
                break
            other = search.earliest_off(idle[:count])
            if other is not None and other.at <= plan.at:
                plan, spared = other, count
            else:
                too_many = count
        return plan

    def _likely_start(self, search: Search, plan: Plan) -> float:
        """The same plan, if those before it take as long as they usually do, and not as long as they state."""
        nodes, pods = (
            _nodes_of(search, plan),
            list(filter(None, map(self._by_seat.get, reversed(plan.after)))),
        )
        ahead = [
            each for _, each in self._standing() if each.end <= plan.at and not nodes.isdisjoint(each.nodes)
        ]
        if plan.at not in [each.end for each in pods[:1]] + [each.end for each in ahead]:
            return plan.at  # it waits for a window, or for a pod that is overdue
        start = max([search.terms.now, *(each.likely_end for each in ahead)])
        for pod in pods:
            if pod.end <= start:
                break
            start = max(start, self._run_times.likely_end(pod))
        return min(start, plan.at)

    def _may_be_firm(self, match: Match, past_window: bool = False) -> bool:
        """Those that wait out a window count apart, or nobody would have room kept until it ends."""
        firm = sum(each.firm and each.past_window == past_window for each in self.plans.values())
        return firm < match.reservations

    def _ports_promised(self, search: Search) -> Iterator[Closure]:
        """The books reserve amounts, so they would plan two gangs with one host port for the same node."""
        ports = [port for recipe, _ in search.compiled.slots for port in recipe.shape.ports]
        for _, each in self._standing() if ports else ():
            theirs = (port for recipe in each.recipes for port in recipe.shape.ports)
            if each.priority >= search.terms.priority and any(starmap(_clash, product(ports, theirs))):
                too_late = math.nextafter(each.start - (search.run_time.careful or math.inf), math.inf)
                yield Closure(max(too_late, 0.0), each.end, each.nodes)

    def _standing(self) -> Iterator[tuple[GangId, Planned]]:
        return ((gang, each) for gang, each in self.plans.items() if not each.aside)

    def _mark(self, plans: list[Planned], aside: bool) -> None:
        for planned in plans:
            planned.aside = aside
            if planned.reservation is not None:
                self._book.set_aside(planned.reservation, aside)
            if planned.earmark:
                planned.earmark.aside = aside

    def _behind(self, plan: Plan | None) -> list[GangId]:
        """The jobs that end last come first. If the start is unknown, only those that make it so."""
        start = plan.at if plan else UNKNOWN
        gangs = self._gangs_of(plan.after if plan else [], start)
        if start >= UNKNOWN and not gangs:
            gangs = [gang for gang, planned in self._standing() if planned.end >= UNKNOWN]
        return gangs[:_BEHIND_SHOWN]

    def _gangs_of(self, seats: list[int], start: float) -> list[GangId]:
        pods = filter(None, map(self._by_seat.get, reversed(seats)))
        return list(dict.fromkeys(each.gang for each in pods if start < UNKNOWN or each.end >= start))


def waits_only_for_limit(search: Search, plan: Plan, refused: Refused) -> bool:
    """Then it keeps its part of the limit, and no node: other teams can use those meanwhile."""
    return bool(refused.limited_by) and plan.at <= search.under_limit_at()


def is_worth_keeping(attempt: Attempt, plan: Plan, firm: bool) -> bool:
    """Behind pods of unknown end, keeping room drains the nodes, so only a gang that has waited long does it."""
    return plan.at < UNKNOWN or (plan.at != NEVER and attempt.drain and firm)


def _is_past_window(search: Search, plan: Plan) -> bool:
    return any(
        each.until <= plan.at < UNKNOWN and not _nodes_of(search, plan).isdisjoint(each.nodes)
        for each in search.terms.closures
    )


def _clash(one: tuple[str, str, int], other: tuple[str, str, int]) -> bool:
    return one[1:] == other[1:] and (one[0] == other[0] or ANY_ADDRESS in (one[0], other[0]))


def _nodes_of(search: Search, plan: Plan) -> set[int]:
    return {node for slot in plan.nodes[: len(search.compiled.slots)] for node in slot}
