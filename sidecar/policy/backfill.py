"""Start estimates, and the reservations that make the first of them come true."""

from msgspec import Struct

from fluxion.pack import Plan
from fluxion.pack.model import NEVER, UNKNOWN, Terms
from sidecar.api.ids import GangId
from sidecar.api.wire import Attempt, Match, Refused
from sidecar.facets.base import Context
from sidecar.facets.compiler import Compiled
from sidecar.state.allocations import Allocations
from sidecar.state.records import Recipe

_BEHIND_SHOWN = 8


class Planned(Struct):
    reservation: int
    firm: bool
    start: float
    end: float
    priority: int
    nodes: int
    recipes: list[Recipe]


class Backfill:
    def __init__(self, context: Context, allocations: Allocations) -> None:
        self.plans: dict[GangId, Planned] = {}
        """By gang, in the order that they were made."""
        self._book, self._events, self._allocations = context.book, context.events, allocations
        self._looks = 0

    def plan(
        self, attempt: Attempt, compiled: Compiled, terms: Terms, match: Match, refused: Refused
    ) -> None:
        """Fill in when the gang will start, or behind whom it waits; and keep the room, if it is its turn."""
        may_be_firm = sum(planned.firm for planned in self.plans.values()) < match.reservations
        if not (may_be_firm or self._looks < match.estimates):
            return
        plan = self._book.earliest(compiled.gate, terms)
        refused.endless = plan is not None and plan.at == NEVER
        self._looks += not refused.endless  # or enough of those would hide the gangs that can be planned
        refused.behind = self._behind(plan)
        if plan is None:
            return
        if plan.at < UNKNOWN:
            refused.start = plan.at
        elif refused.endless or not (attempt.drain and may_be_firm):
            return
        end = plan.at + attempt.runtime if attempt.runtime and plan.at < UNKNOWN else max(terms.end, UNKNOWN)
        recipes = [recipe for recipe, _ in compiled.slots]
        for recipe in recipes:
            recipe.pins += 1
        reservation = self._book.reserve(plan, end, attempt.priority, may_be_firm)
        nodes = len({node for slot in plan.nodes[: len(recipes)] for node in slot})
        self.plans[attempt.gang] = Planned(
            reservation, may_be_firm, plan.at, end, attempt.priority, nodes, recipes
        )
        refused.reserved, refused.nodes = may_be_firm, nodes

    def _behind(self, plan: Plan | None) -> list[GangId]:
        """The jobs that end last come first. If the start is unknown, only those that make it so."""
        start = plan.at if plan else UNKNOWN
        pods = (self._allocations.by_seat[seat] for seat in reversed(plan.after if plan else []))
        gangs = list(dict.fromkeys(each.gang for each in pods if start < UNKNOWN or each.end >= start))
        if start >= UNKNOWN and not gangs:
            gangs = [gang for gang, planned in self.plans.items() if planned.end >= UNKNOWN]
        return gangs[:_BEHIND_SHOWN]

    def in_the_way(self, priority: int) -> list[tuple[GangId, Planned]]:
        return [(gang, each) for gang, each in self.plans.items() if each.firm and each.priority >= priority]

    def drop(self, gang: GangId) -> None:
        if (planned := self.plans.pop(gang, None)) is not None:
            self._book.unreserve(planned.reservation)
            for recipe in planned.recipes:
                recipe.pins -= 1

    def clear(self) -> None:
        self._looks = 0
        for gang in list(self.plans):
            self.drop(gang)
