"""Would this gang start now, when will it, and who would give way? `decide` answers, and changes nothing.

Matches, preemption, Satisfy, explanations and remedies all ask it, so they cannot disagree.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from msgspec.structs import replace

from fluxion.pack import Plan, model
from fluxion.pack.model import Refusal, Terms
from sidecar.api.wire import Attempt, Preempt, Refused, Verdict, Victim
from sidecar.facets.base import CompilesPods, Unmet
from sidecar.facets.calendar import Calendar
from sidecar.facets.compiler import Compiler
from sidecar.policy.backfill import Backfill
from sidecar.policy.preemption import Preemption
from sidecar.policy.reclaim import ByQuota
from sidecar.policy.runtime import RunTime, RunTimes
from sidecar.policy.search import ABOVE_ALL, Search
from sidecar.state.allocations import Allocations, AlreadyBound
from sidecar.state.context import Context
from sidecar.state.records import PodInfo
from sidecar.wording import word_refusal, word_reservation, word_shortage, word_survivors, word_windows


class Ask(Enum):
    """How much the caller wants to know. Each costs more than the one before."""

    WHETHER = auto()
    """Only whether the minimum fits. The plan is not one to commit."""
    WHERE = auto()
    """A plan, or else why there is none, and whether preemption would help."""
    WHEN = auto()
    """Also when a gang that must wait will start."""


@dataclass(slots=True)
class Fits:
    search: Search
    plan: Plan
    replaced: list[PodInfo]
    """The assumed pods whose room the plan may use. A caller that removes one takes it out of this list."""
    victims: Sequence[Victim] = ()
    why: str = ""
    """If they go for the gang's quota."""


@dataclass(slots=True)
class Waits:
    refused: Refused
    search: Search | None = None
    """None if the gang could not be compiled."""
    evidence: Refusal | None = None
    forecast: bool = False
    """Its start was looked for."""
    later: Plan | None = None


Decision: TypeAlias = Fits | Waits


@dataclass(eq=False)
class Decider:
    _context: Context
    _allocations: Allocations
    _compiler: Compiler
    _facets: Sequence[CompilesPods]
    _backfill: Backfill
    _preemption: Preemption
    _precedence: ByQuota
    _calendar: Calendar
    _run_times: RunTimes

    @contextmanager
    def decide(self, attempt: Attempt, ask: Ask | Preempt) -> Iterator[Decision]:
        """Whatever was supposed for the decision stays so inside the `with`, where a plan can be committed.

        Given a Preempt, it asks whose deletion would let the gang fit.
        """
        decision: Decision
        self._allocations.follow_teams()
        with ExitStack() as suppositions:
            try:
                compiled, run_time = self._compiler.compile(attempt), self._run_times.of_attempt(attempt)
                terms, rank = self.terms(attempt, run_time), self._precedence.rank(attempt)
                search = Search(self._context.book, attempt, compiled, terms, run_time, rank)
                if replaced := self._allocations.usable_by(attempt):
                    suppositions.enter_context(self._without(replaced))
                if isinstance(ask, Preempt):
                    decision = self._by_preempting(search, ask, replaced, suppositions)
                else:
                    plan = search.fits() if ask is Ask.WHETHER else search.plan()
                    decision = (
                        Fits(search, plan, replaced)
                        if isinstance(plan, Plan)
                        else self._waits(search, plan, ask)
                    )
            except AlreadyBound as bound:
                decision = Waits(self._refused(Verdict.NOT_NOW, "gang", str(bound)))
            except Unmet as unmet:
                verdict = (
                    Verdict.ERROR if unmet.error else Verdict.NOT_NOW if unmet.for_now else Verdict.NEVER
                )
                decision = Waits(self._refused(verdict, unmet.cause, unmet.message))
            except ValueError as error:
                decision = Waits(self._refused(Verdict.ERROR, "error", str(error)))
            yield decision

    def fits(self, attempt: Attempt) -> bool:
        with self.decide(attempt, Ask.WHETHER) as decision:
            return isinstance(decision, Fits)

    def terms(self, attempt: Attempt, run_time: RunTime) -> Terms:
        """Reserved room is lent only to a gang that will have ended in time by a careful guess."""
        now, priority = self._context.clock(), ABOVE_ALL if attempt.urgent else self._precedence.rank(attempt)
        closures = self._calendar.closures(_namespace(attempt), attempt.runtime)
        budget = self._context.settings.search_budget
        return Terms(now, run_time.careful_end(now), priority, budget, closures)

    @contextmanager
    def _without(self, assumed: list[PodInfo]) -> Iterator[None]:
        self._context.book.suspend([each.seat for each in assumed])
        try:
            yield
        finally:
            self._context.book.resume([each.seat for each in assumed])

    def _by_preempting(
        self, search: Search, asked: Preempt, replaced: list[PodInfo], suppositions: ExitStack
    ) -> Decision:
        search.settle_for_easy_fits()
        if lagging := self._preemption.is_lagging(search):
            plan, victims = None, list[Victim]()
        else:
            plan, victims = suppositions.enter_context(self._preemption.choose(asked, search))
        if plan and search.compiled.limits:
            plan = search.minimum_of_pods()
        if plan:
            pods = (self._context.pods[each.uid] for each in victims if not each.terminating)
            return Fits(search, plan, replaced, victims, self._precedence.word(search.attempt, pods))
        return Waits(replace(self._refused(Verdict.NOT_NOW), preemptible=lagging), search)

    def _waits(self, search: Search, refusal: Refusal | None, ask: Ask) -> Waits:
        if refusal is None:
            return Waits(self._refused(Verdict.NOT_NOW), search)
        attempt, recipes = search.attempt, [recipe for recipe, _ in search.compiled.slots]
        if any(facet.gave_up(recipe) for facet in self._facets for recipe in recipes):
            refusal = replace(refusal, verdict=model.Verdict.GAVE_UP)
        of_pods = search.plan_of_pods() if search.compiled.limits else refusal
        if shortage := search.shortage():
            cause = "limit" if shortage.wanted > shortage.free else "reserved"
            refused = self._refused(Verdict(refusal.verdict.value), cause, word_shortage(shortage))
            refused.limited_by, refused.careful = shortage.account.name, search.run_time.careful
        else:
            refused = self._refused(Verdict(refusal.verdict.value), *self._word(search, of_pods))
        if survivors := [pod for uid in attempt.survivors if (pod := self._context.pods.get(uid))]:
            refused.message += f"; {word_survivors(survivors)}"
        # Otherwise any end may free what its limits add, or any new node bring it.
        if isinstance(of_pods, Refusal) and refusal.verdict is not model.Verdict.NEVER:
            refused.wants = search.wants(of_pods, attempt.preempt and self._precedence.may_take_any(attempt))
        if self._precedence.could_come_within_quota(attempt):
            refused.wants = None
        refused.only = None if refused.wants is None else search.only()
        refused.general = not any(key for recipe in recipes for key in recipe.keys)
        refused.preemptible = attempt.preempt and self._preemption.is_lagging(search)
        refused.likely = (
            search.run_time.likely if search.run_time.runs and not search.run_time.limit else None
        )
        waits = Waits(refused, search, refusal)
        if refused.preemptible or refusal.verdict is model.Verdict.NEVER:
            return waits
        search.settle_for_easy_fits()
        if not shortage:
            self._blame_promises(search, refused)
        if attempt.urgent and attempt.optional and (attempt.preempt or not search.compiled.limits):
            refused.awaited, refused.start = self._preemption.awaited(search)
        refused.preemptible = attempt.preempt and (
            bool(refused.awaited) or self._preemption.could_help(search)
        )
        if refused.preemptible and not refused.awaited:
            refused.start = self._preemption.start(search)
        # A preemptor's hold has only its pods, so it takes a reservation to keep what its limits add.
        keeps_excess = attempt.urgent and bool(search.compiled.limits)
        reclaimed = {} if refused.preemptible else self._await_min_runtimes(search, refused)
        if ask is Ask.WHEN and (keeps_excess or not (refused.preemptible or attempt.optional)):
            waits.forecast, waits.later = True, self._backfill.forecast(search, refused, reclaimed)
        return waits

    def _await_min_runtimes(self, search: Search, refused: Refused) -> dict[PodInfo, float]:
        """If young borrowers are in its way: when each borrower would have ended, were it reclaimed at once."""
        now, ripening = search.terms.now, self._precedence.ripening(search.attempt)
        refused.reclaim_at = min((at for at in ripening.values() if at > now), default=None)
        if not search.attempt.preempt:
            return {}
        return {each: max(at, now) + each.pod.grace for each, at in ripening.items() if each.pod}

    def _blame_promises(self, search: Search, refused: Refused) -> None:
        """Reservations and windows, if they are what is in the way."""
        if (ahead := self._backfill.in_the_way(search.terms.priority)) and search.fits_but_for_reservations():
            refused.cause, refused.message = "reserved", word_reservation(ahead, search.run_time)
            refused.careful = search.run_time.careful
        elif search.terms.closures:
            self._blame_windows(search, refused)

    def _blame_windows(self, search: Search, refused: Refused) -> None:
        attempt = search.attempt
        windows = self._calendar.in_the_way(_namespace(attempt), attempt.runtime, search.terms.now)
        if not (windows := [each for each in windows if search.could_use_any(each.nodes)]):
            return
        said = word_windows(windows, search.terms.now, bool(attempt.runtime))
        if search.fits_but_for_windows():
            refused.cause, refused.message = "reserved", said
            return
        refused.message += f"; {said}"
        if attempt.preempt and self._precedence.may_take_any(attempt):
            refused.general = False  # a shorter gang of the same shapes might preempt on those nodes

    def _word(self, search: Search, of_pods: Plan | Refusal) -> tuple[str, str]:
        if isinstance(of_pods, Refusal):
            return word_refusal(of_pods, search.compiled, len(self._context.nodes))
        return search.compiled.limits[0].shortage(search.attempt)

    def _refused(self, verdict: Verdict, cause: str = "", message: str = "") -> Refused:
        return Refused(verdict, cause, message, self._context.events.revision)


def _namespace(attempt: Attempt) -> str:
    """That of its pods, which the name of a hold need not show."""
    return attempt.shapes[0].namespace if attempt.shapes else ""
