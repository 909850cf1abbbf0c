"""One attempt, compiled: the only caller of the matcher's searches. None of them changes the books."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from fluxion.pack import Plan, PoolBook
from fluxion.pack.allowance import Shortage, opening
from fluxion.pack.model import NEVER, RESERVED, Closure, Refusal, Terms, Verdict
from fluxion.pack.request import Request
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

    @property
    def end(self) -> float:
        """For the books, were it to start now."""
        return self.run_time.booked_end(self.terms.now)

    def settle_for_easy_fits(self) -> None:
        """For searches that come by the hundred. A plan that they find is as safe, if not as soon or as cheap."""
        self.terms = replace(self.terms, budget=min(self.terms.budget, _EASY_STEPS))

    def fits(self) -> Plan | None:
        """The minimum, within every limit. It gathers no evidence, and so is the cheap one."""
        return self._minimum(self.compiled.gate, self.terms)

    def fits_without_all_below(self, priority: int) -> bool:
        """A bound on what preemption could do, which reads no pod."""
        self.book.suspend(seats := self.book.seats_below(priority))
        try:
            return self.fits() is not None
        finally:
            self.book.resume(seats)

    def shortage(self) -> Shortage | None:
        """The limit of a Team that keeps the gang from starting now, whatever room the nodes have."""
        return allowance.shortage(self.terms) if (allowance := self.compiled.allowance) else None

    def shares_a_limit_with(self, seat: int) -> bool:
        return bool(self.compiled.allowance and self.compiled.allowance.counts(seat))

    def under_limit_at(self) -> float:
        """When the limits of its Teams will first allow it."""
        allowance = self.compiled.allowance
        return opening(allowance.closures(self.terms) if allowance else (), self.terms.now)

    def _allowed(self, request: Request, terms: Terms | None) -> Request | None:
        return allowance.capped(request, terms) if (allowance := self.compiled.allowance) else request

    def _minimum(self, request: Request, terms: Terms) -> Plan | None:
        allowed = self._allowed(request, terms)
        return None if allowed is None else self.book.plan_minimum(allowed, terms)

    def _plan(self, request: Request) -> Plan | Refusal:
        if (allowed := self._allowed(request, self.terms)) is None:
            return Refusal(Verdict.NOT_NOW if self._allowed(request, None) else Verdict.NEVER, ())
        plan = self.book.plan(allowed, self.terms)
        if isinstance(plan, Refusal) and plan.verdict is Verdict.NEVER and allowed is not request:
            # The pods that the limit leaves out for now may be the ones that fit.
            widest = self._allowed(request, None)
            if widest and self.book.could_ever_fit(widest, self.terms):
                return replace(plan, verdict=Verdict.NOT_NOW)
        return plan

    def fits_but_for_reservations(self) -> bool:
        return self._minimum(self.compiled.gate, replace(self.terms, priority=ABOVE_ALL)) is not None

    def fits_but_for_windows(self) -> bool:
        """And for reservations, since either makes a refusal depend on the gang's run time."""
        terms = replace(self.terms, priority=ABOVE_ALL, closures=())
        return self._minimum(self.compiled.gate, terms) is not None

    def could_use_any(self, nodes: Collection[int]) -> bool:
        """Whether some pod of the gang is not ruled out from all of these nodes by its filters."""
        return any(self.book.admits_any(recipe.id, nodes) for recipe, _ in self.compiled.slots)

    def plan(self) -> Plan | Refusal:
        """The minimum, and as many more pods as there is room for."""
        plan = self._plan(self.compiled.gate)
        if not self.compiled.limits:
            return plan
        if isinstance(plan, Plan):
            return self.plan_of_pods()
        # The pieces of a large excess are too many to search exhaustively, but a later time can still be planned.
        return replace(plan, verdict=Verdict.NOT_NOW) if plan.verdict is Verdict.GAVE_UP else plan

    def plan_of_pods(self) -> Plan | Refusal:
        """Without what the limits add, which is never held."""
        return self._plan(self.compiled.request)

    def minimum_of_pods(self) -> Plan | None:
        return self._minimum(self.compiled.request, self.terms)

    def wants(self, refusal: Refusal, preempts: bool) -> list[dict[str, int]] | None:
        """See `Refused.wants`, from the refusal of its pods alone.

        A rule, a device or a volume may be freed by a pod on another node.
        """
        if (
            (self.compiled.limits and preempts)
            or self.compiled.allowance
            or refusal.verdict is not Verdict.NOT_NOW
        ):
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
        return None if reaches_out or self.compiled.limits or self.compiled.allowance else self._admitting()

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
        if (allowance := self.compiled.allowance) is None:
            return self.book.earliest(self.compiled.gate, terms)
        request, shut = allowance.capped(self.compiled.gate, None), allowance.closures(terms)
        if request is None or (opens := opening(shut, terms.now)) == NEVER:
            return None
        plan = self.book.earliest(request, replace(terms, closures=(*terms.closures, *shut)))
        if plan and terms.now < plan.at <= opens:
            plan.after[:] = allowance.awaited(plan.at)
        return plan
