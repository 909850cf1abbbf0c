"""The vertices of each live jobspec, and the reservations that become holds when their time comes."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

from msgspec.structs import replace

from fluxion.pack.model import UNKNOWN, Terms
from sidecar.api.wire import Attempt
from sidecar.engine import Engine
from sidecar.policy.search import ABOVE_ALL
from sidecar.public.selection import Pick
from sidecar.public.vacancy import ANYTHING, Vacancy
from sidecar.state.allocations import PodHold
from sidecar.state.records import Recipe

_LOOK_AGAIN = 1.0  # for a reservation whose room a pod has not left on time


@dataclass(slots=True)
class _Reserved:
    number: int
    attempt: Attempt
    recipes: list[Recipe] = field(default_factory=list)


class Bookings:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._context = engine, engine.context
        self._picks: dict[PodHold, list[Pick]] = {}
        self._reserved: dict[PodHold, _Reserved] = {}
        engine.facets.timed.append(self)

    def add(self, hold: PodHold, picks: list[Pick]) -> None:
        self._picks[hold] = picks

    def picks(self, hold: PodHold) -> list[Pick]:
        return self._picks.get(hold, [])

    def is_reserved(self, hold: PodHold) -> bool:
        return hold in self._reserved

    def reserved_nodes(self, hold: PodHold) -> list[str]:
        shapes = self._reserved[hold].attempt.shapes if hold in self._reserved else []
        return [name for shape in shapes for name in shape.only]

    def vacancy(self, start: float, seconds: float) -> Vacancy:
        named: Counter[tuple[str, str]] = Counter()
        for hold, picks in self._picks.items():
            if hold.start < start + seconds and start < hold.end:
                for pick in picks:
                    if pick.amount or (pick.exclusive and not pick.vertex.is_leaf):
                        named[pick.node.name if pick.node else "", pick.vertex.inner] += pick.amount or 1
                    if pick.node:
                        named[pick.node.name, ANYTHING] += 1
        closures = self._engine.facets.calendar.closures("", seconds)
        terms = Terms(start, start + seconds, 0, self._context.settings.search_budget, closures)
        return Vacancy(self._engine, terms, named)

    def earliest(self, seconds: float, fits: Callable[[float], bool]) -> float | None:
        """Room only grows with time, but for the moments at which the job would begin to overlap a reservation."""
        periods = [(each.start, each.end) for each in self._engine.backfill.plans.values() if each.firm]
        periods += [(hold.start, hold.end) for hold in self._reserved]
        closures = self._engine.facets.calendar.closures("", seconds)
        periods += [(each.since + seconds, each.until) for each in closures]
        ends = {pod.end for pod in self._context.by_seat.values()} | {end for _, end in periods}
        soonest = self._context.clock() + 1
        moments = sorted({math.ceil(max(end, soonest)) for end in ends if end < UNKNOWN})
        breaks = sorted(start - seconds for start, _ in periods)
        for _, group in groupby(moments, lambda moment: bisect_left(breaks, moment)):
            if fits((run := list(group))[-1]):
                return run[bisect_left(run, True, hi=len(run) - 1, key=fits)]
        return None

    def reserve(self, attempt: Attempt, terms: Terms, owner: str) -> PodHold | None:
        """Call it while the vacancy of these terms is supposed."""
        compiled, book = self._engine.compiler.compile(attempt), self._context.book
        if (plan := book.plan_minimum(compiled.request, terms)) is None:
            return None
        hold = self._engine.ledger.open({}, attempt.key, owner, terms.end)
        hold.start, hold.end = terms.now, terms.end
        recipes = [recipe for recipe, _ in compiled.slots]
        for recipe in recipes:
            recipe.pins += 1
        # No pod preempts a hold, so no priority passes its reservation either.
        self._reserved[hold] = _Reserved(book.reserve(plan, terms.end, ABOVE_ALL - 1), attempt, recipes)
        self._context.events.moved()
        self._context.events.alarm()
        return hold

    def tick(self, now: float) -> float | None:
        for hold in self._reserved:
            # Without one of its nodes the job cannot start, and would keep the others idle to its end.
            lacks = hold.start <= now and any(
                name not in self._context.nodes for name in self.reserved_nodes(hold)
            )
            if lacks and self._engine.ledger.get(hold.jobid):
                self._engine.allocations.cancel(hold)
        for hold in [hold for hold in self._picks if self._engine.ledger.get(hold.jobid) is None]:
            del self._picks[hold]
            if hold in self._reserved:
                self._unreserve(hold)
                self._context.events.freed()
        for hold in sorted(self._reserved, key=lambda hold: hold.start):
            if hold.start <= now < hold.end:
                attempt = replace(self._reserved[hold].attempt, urgent=True, runtime=hold.end - now)
                if self._engine.allocator.fill(hold, attempt):
                    self._unreserve(hold)
        return min(
            (hold.start if hold.start > now else now + _LOOK_AGAIN for hold in self._reserved), default=None
        )

    def _unreserve(self, hold: PodHold) -> None:
        reserved = self._reserved.pop(hold)
        self._context.book.unreserve(reserved.number)
        for recipe in reserved.recipes:
            recipe.pins -= 1
