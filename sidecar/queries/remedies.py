"""What would let a gang start now. Nothing is suggested unless the matcher has placed the gang that way."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from msgspec.structs import replace

from fluxion.pack import Plan
from fluxion.pack.accounts import Account
from fluxion.pack.model import UNKNOWN, Refusal
from kuberuntime.cache import StaticCache
from kuberuntime.objects.core import Affinity, Toleration
from kuberuntime.quantity import format_amount
from sidecar.api.ids import GangId
from sidecar.api.phrases import counted, listed
from sidecar.api.wire import Attempt, Part, Shape
from sidecar.decision import Ask, Decider, Fits, Waits
from sidecar.facets.calendar import Calendar
from sidecar.facets.min_resources import excess
from sidecar.policy.backfill import Backfill, is_worth_keeping, waits_only_for_limit
from sidecar.queries.clones import Clones, PlainClones
from sidecar.state.context import Context
from sidecar.state.mirror import Mirror
from sidecar.state.records import NodeInfo

_REPRIEVES = 16
_RAISES = 32
_TEMPLATES = 4
_MOST_NEW_NODES = 2048

_RELAXATIONS: dict[str, Callable[[Shape], Shape]] = {
    "if it tolerates the nodes' taints": lambda s: replace(s, tolerations=[Toleration(operator="Exists")]),
    "without its node selector": lambda s: replace(s, node_selector={}),
    "without its node affinity": lambda s: replace(
        s, affinity=s.affinity and replace(s.affinity, node_affinity=None)
    ),
    "without its pod affinity and anti-affinity": lambda s: replace(
        s, affinity=s.affinity and Affinity(s.affinity.node_affinity)
    ),
    "without its topology spread": lambda s: replace(s, spread=[]),
    "without its host ports": lambda s: replace(s, ports=[]),
}


class Remedies:
    def __init__(
        self, context: Context, decider: Decider, backfill: Backfill, mirror: Mirror, calendar: Calendar
    ) -> None:
        self._context, self._decider, self._backfill, self._mirror = context, decider, backfill, mirror
        self._book, self._fits, self._calendar = context.book, decider.fits, calendar

    def find(self, attempt: Attempt, waits: Waits, ahead: list[Attempt] | None) -> list[str]:
        """New room goes first to the gangs `ahead`, so without them nothing is said of new room."""
        own_changes = [*self._shorter(attempt), *self._looser(attempt), *self._smaller(attempt)]
        if ahead is None:
            return own_changes
        ahead = [replace(each, preempt=False, replaces=[]) for each in ahead]
        return [
            *self._endings(attempt, waits.later, ahead),
            *own_changes,
            *(
                self._higher_limits(attempt, ahead)
                if waits.refused.limited_by
                else self._more_nodes(attempt, waits, ahead)
            ),
        ]

    def _fits_in_turn(self, attempt: Attempt, ahead: list[Attempt]) -> bool:
        with self._after(ahead):
            return self._fits(attempt)

    @contextmanager
    def _after(self, ahead: list[Attempt]) -> Iterator[None]:
        """Each gang ahead that fits is supposed placed, and the first that does not has its reservation."""
        with ExitStack() as undo:
            undo.enter_context(self._backfill.set_aside())
            reserved = False
            for each in ahead:
                if not reserved or self._fits(each):
                    reserved |= self._suppose_turn(each, undo)
            yield

    def _suppose_turn(self, attempt: Attempt, undo: ExitStack) -> bool:
        """True if the gang takes a reservation."""
        with self._decider.decide(attempt, Ask.WHEN) as decision:
            if isinstance(decision, Fits):
                end = decision.search.run_time.booked_end(decision.search.terms.now)
                taken = self._book.commit(decision.plan, end, attempt.priority)
                if allowance := decision.search.compiled.allowance:
                    allowance.suppose(taken, end)
                for seats in taken:
                    for seat in seats:
                        undo.callback(self._book.free, seat)
            elif decision.search and (plan := decision.later) and is_worth_keeping(attempt, plan, firm=True):
                end = decision.search.run_time.booked_end(plan.at)
                if allowance := decision.search.compiled.allowance:
                    undo.callback(allowance.earmark(plan.at, end, decision.search.rank, firm=True).cancel)
                if waits_only_for_limit(decision.search, plan, decision.refused):
                    return False
                undo.callback(self._book.unreserve, self._book.reserve(plan, end, attempt.priority))
                return True
        return False

    def _endings(self, attempt: Attempt, plan: Plan | None, ahead: list[Attempt]) -> Iterator[str]:
        seats: dict[GangId, list[int]] = {}
        for info in self._context.pods.values() if plan else ():
            seats.setdefault(info.gang, []).append(info.seat)

        def enough(gangs: list[GangId]) -> bool:
            gone = [seat for gang in gangs for seat in seats[gang]]
            self._book.suspend(gone)
            try:
                return self._fits_in_turn(attempt, ahead)
            finally:
                self._book.resume(gone)

        in_the_way = (self._context.by_seat[seat].gang for seat in reversed(plan.after if plan else []))
        # Another scheduler's nominee is in the way too, but is no job that could end.
        gangs = [gang for gang in dict.fromkeys(in_the_way) if gang in seats and gang != attempt.gang]
        if gangs and enough(gangs):
            for spared in gangs[:_REPRIEVES]:
                rest = [gang for gang in gangs if gang != spared]
                gangs = rest if enough(rest) else gangs
            yield f"fits once {listed(gangs)} {'ends' if len(gangs) == 1 else 'end'}"

    def _shorter(self, attempt: Attempt) -> Iterator[str]:
        teams = self._context.teams.line(attempt.team)
        starts = [planned.start for _, planned in self._backfill.in_the_way(attempt.priority)]
        earmarks = (each.earmark for each in self._backfill.plans.values() if each.earmark)
        starts += [
            each.at for each in earmarks if each.firm and not each.aside and each.line[-1].name in teams
        ]
        starts += [start for start in self._calendar.starts() if start > self._context.clock()]
        minutes = int((min(starts, default=UNKNOWN) - self._context.clock()) // 60)
        if 0 < minutes < 10**7 and self._fits(replace(attempt, runtime=minutes * 60.0)):
            yield f"fits with a kubeflux.io/expected-runtime of {minutes}m or less"

    def _looser(self, attempt: Attempt) -> Iterator[str]:
        for key in dict.fromkeys(_required_keys(attempt.tree)):
            if self._fits(replace(attempt, tree=_preferring(attempt.tree, key))):
                yield f"fits if {key} is only preferred"
        for wording, relax in _RELAXATIONS.items():
            shapes = [relax(shape) for shape in attempt.shapes]
            if shapes != attempt.shapes and self._fits(replace(attempt, shapes=shapes)):
                yield f"fits {wording}"

    def _smaller(self, attempt: Attempt) -> Iterator[str]:
        def too_many(pods: int) -> bool:
            return not self._fits(replace(attempt, tree=replace(attempt.tree, minimum=pods)))

        if most := bisect_left(range(1, attempt.tree.minimum), True, key=too_many):
            yield f"fits with a minimum of {counted(most, 'pod')}"

    def _higher_limits(self, attempt: Attempt, ahead: list[Attempt]) -> Iterator[str]:
        """Each raise may let in a gang ahead instead, so limits are raised until none is short."""
        raised: dict[tuple[Account, str], int] = {}
        with ExitStack() as undo:
            for _ in range(_RAISES):
                with self._after(ahead), self._decider.decide(attempt, Ask.WHETHER) as decision:
                    shortage = decision.search.shortage() if decision.search else None
                if shortage is None:
                    break
                account, name, more = shortage.account, shortage.resource, shortage.wanted - shortage.room
                undo.callback(setattr, account, "limit", account.limit)
                account.limit = {**account.limit, name: account.limit[name] + more}
                raised[account, name] = raised.get((account, name), 0) + more
        if raised and isinstance(decision, Fits):
            yield "starts now with " + " and ".join(
                f"{format_amount(name, more)} more {name} of Team {account.name}'s limit"
                for (account, name), more in raised.items()
            )

    def _more_nodes(self, attempt: Attempt, waits: Waits, ahead: list[Attempt]) -> Iterator[str]:
        assert waits.search and waits.evidence
        pods_ahead = sum(len(leaf.members) for each in ahead for leaf in each.tree.leaves())
        most = min(pods_ahead + attempt.tree.minimum + sum(excess(attempt).values()), _MOST_NEW_NODES)
        cache, layered = self._context.cache, any(recipe.demands for recipe, _ in waits.search.compiled.slots)

        def enough(clones: Clones | PlainClones, count: int) -> bool:
            clones.resize(count)
            return self._fits_in_turn(attempt, ahead)

        if layered and not isinstance(cache, StaticCache):  # a live cache takes no supposed zones or devices
            return
        for node in self._templates(attempt, waits.evidence):
            clones = (
                Clones(cache, node.name, node.domains)
                if isinstance(cache, StaticCache)
                else PlainClones(self._mirror, node)
            )
            try:
                count = (
                    bisect_left(range(most), True, key=partial(enough, clones)) if enough(clones, most) else 0
                )
            finally:
                clones.resize(0)
            if count:
                yield f"needs {counted(count, 'more node')} like {node.name}"
                return

    def _templates(self, attempt: Attempt, refusal: Refusal) -> list[NodeInfo]:
        """One node of each of the few kinds that are likeliest to help."""
        context, shape = self._context, max(attempt.shapes, key=lambda each: sum(each.requests.values()))
        nearest = {each.nearest for each in refusal.shortfalls}
        best = refusal.best_domain and refusal.best_domain[0]
        kinds: dict[object, NodeInfo] = {}
        ranked = sorted(
            context.nodes.values(),
            key=lambda node: (
                node.domains.get(refusal.topology or "") != best,
                node.vertex not in nearest,
                node.name,
            ),
        )
        for node in ranked:
            large = all(node.allocatable.get(name, 0) >= amount for name, amount in shape.requests.items())
            if large and shape.node_selector.items() <= node.labels.items():
                kinds.setdefault((id(node.allocatable), node.taints), node)
        return list(kinds.values())[:_TEMPLATES]


def _required_keys(part: Part) -> Iterator[str]:
    if part.required:
        yield part.required
    for each in part.parts:
        yield from _required_keys(each)


def _preferring(part: Part, key: str) -> Part:
    part = replace(part, parts=[_preferring(each, key) for each in part.parts])
    return replace(part, required=None, preferred=part.preferred or key) if part.required == key else part
