"""One attempt, compiled: the only caller of the matcher's searches. None of them changes the books."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from fluxion.pack import Plan, PoolBook
from fluxion.pack.model import NEVER, RESERVED, Closure, Refusal, Terms, Verdict
from sidecar.api.wire import Attempt
from sidecar.facets.compiler import Compiled
from sidecar.policy.runtime import RunTime

_MOST_NAMED = 64  # nodes in a refusal

ABOVE_ALL = 2**31 - 1
"""A priority that no reservation stands in the way of."""
_EASY_STEPS = 5000


@dataclass(slots=True)
class Search:
    book: PoolBook
    attempt: Attempt
    compiled: Compiled
    terms: Terms
    run_time: RunTime
    rank: int
    """The priority of its reservation."""
    promised: tuple[Closure, ...] = ()
    """Where plans for other gangs rule out a later start, by more than their amounts."""

    def settle_for_easy_fits(self) -> None:
        """For searches that come by the hundred. A plan that they find is as safe, if not as soon or as cheap."""
        self.terms = replace(self.terms, budget=min(self.terms.budget, _EASY_STEPS))

    def fits(self) -> Plan | None:
        """The minimum, within every limit. It gathers no evidence, and so is the cheap one."""
        return self.book.plan_minimum(self.compiled.gate, self.terms)

    def fits_but_for_reservations(self) -> bool:
        return self.book.plan_minimum(self.compiled.gate, replace(self.terms, priority=ABOVE_ALL)) is not None

    def fits_but_for_windows(self) -> bool:
        """And for reservations, since either makes a refusal depend on the gang's run time."""
        terms = replace(self.terms, priority=ABOVE_ALL, closures=())
        return self.book.plan_minimum(self.compiled.gate, terms) is not None

    def could_use_any(self, nodes: Collection[int]) -> bool:
        """Whether some pod of the gang is not ruled out from all of these nodes by its filters."""
        return any(self.book.admits_any(recipe.id, nodes) for recipe, _ in self.compiled.slots)

    def plan(self) -> Plan | Refusal:
        """The minimum, and as many more pods as there is room for."""
        plan = self.book.plan(self.compiled.gate, self.terms)
        if not self.compiled.limits:
            return plan
        if isinstance(plan, Plan):
            return self.plan_of_pods()
        # The pieces of a large excess are too many to search exhaustively, but a later time can still be planned.
        return replace(plan, verdict=Verdict.NOT_NOW) if plan.verdict is Verdict.GAVE_UP else plan

    def plan_of_pods(self) -> Plan | Refusal:
        """Without what the limits add, which is never held."""
        return self.book.plan(self.compiled.request, self.terms)

    def minimum_of_pods(self) -> Plan | None:
        return self.book.plan_minimum(self.compiled.request, self.terms)

    def wants(self, refusal: Refusal, preempts: bool) -> list[dict[str, int]] | None:
        """See `Refused.wants`. A rule, a device or a volume may be freed by a pod on another node."""
        if self.compiled.limits or refusal.verdict is not Verdict.NOT_NOW:
            return None
        recipes = [recipe for recipe, _ in self.compiled.slots]
        if not any(recipe.rules or (recipe.demands and any(recipe.keys)) for recipe in recipes):
            return [recipe.shape.requests for recipe in recipes]
        for each in () if preempts else refusal.shortfalls:  # past its victims, a rule may be in the way
            recipe, members = self.compiled.slots[each.slot]
            if recipe.demands or any(member.volumes or member.claims for member in members):
                continue
            elsewhere = {RESERVED, *(rule.cause for rule in recipe.rules)}
            by_amounts = elsewhere.isdisjoint([*each.rejected, *each.exhausted])
            if by_amounts and each.room_for < each.wanted:
                return [recipe.shape.requests]
        return None

    def only(self) -> list[str] | None:
        """See `Refused.only`."""
        nodes = self._admitting()
        return nodes if nodes is not None and len(nodes) <= _MOST_NAMED else None

    def freeable(self) -> list[str] | None:
        """The only nodes where a pod's going could be of use, if they are few."""
        reaches_out = any(recipe.rules or recipe.demands for recipe, _ in self.compiled.slots)
        return None if reaches_out or self.compiled.limits else self._admitting()

    def _admitting(self) -> list[str] | None:
        nodes: set[str] = set()
        for recipe, _ in self.compiled.slots:
            if recipe.only is None:
                return None
            nodes.update(recipe.only)
        return sorted(nodes)

    def earliest(self) -> Plan | None:
        return self._earliest(*self.promised)

    def earliest_off(self, nodes: Collection[int]) -> Plan | None:
        return self._earliest(*self.promised, Closure(self.terms.now, NEVER, nodes))

    def _earliest(self, *closures: Closure) -> Plan | None:
        terms = replace(self.terms, closures=(*self.terms.closures, *closures))
        return self.book.earliest(self.compiled.gate, terms)
