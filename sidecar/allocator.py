"""Acts on decisions: holds the room of a gang that fits, and keeps room for one that waits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from msgspec.structs import replace

from sidecar.api.peers import are_peers
from sidecar.api.wire import Attempt, Match, Member, Placed, Refused, Seat
from sidecar.decision import Ask, Decider, Fits
from sidecar.facets.registry import Facets
from sidecar.forecast.grounds import SearchedGrounds
from sidecar.policy.backfill import Backfill
from sidecar.state.allocations import Allocations, PodHold
from sidecar.state.context import Context
from sidecar.state.records import NodeInfo, PodInfo, Recipe

_Chosen: TypeAlias = tuple[Member, Recipe, NodeInfo, int]
"""With its seat."""


@dataclass(eq=False)
class Allocator:
    _context: Context
    _allocations: Allocations
    _facets: Facets
    _decider: Decider
    _backfill: Backfill
    _grounds: SearchedGrounds

    def allocate(self, attempt: Attempt, owner: str, match: Match | None = None) -> Placed | Refused:
        """Place the gang and hold its room, or say why not. With `match`, a refusal may get a start."""
        if attempt.ttl and (hold := self._allocations.ledger.find(attempt.key)):
            self._allocations.ledger.renew(hold, self._context.clock() + attempt.ttl)
            assumed = self._allocations.assumed_in(hold)
            return Placed(hold.jobid, [Seat(each.uid, each.node.name) for each in assumed])
        self._backfill.drop(attempt.gang)
        limited = bool(self._facets.team_limits.over(attempt))
        ask = Ask.WHEN if match and self._backfill.has_turn(match, attempt.team, limited) else Ask.WHERE
        with self._decider.decide(attempt, ask) as decision:
            if isinstance(decision, Fits):
                return self.commit(decision, owner)
            if search := decision.search:
                if attempt.preempt and not decision.refused.preemptible:
                    self._allocations.tell_of_binds_below(search.rank)
                for recipe, _ in search.compiled.slots:
                    recipe.refused = True
                    for facet in self._facets.compiling:
                        facet.refused(recipe)
                if decision.later and decision.refused.start is not None:
                    decision.refused.grounds = self._grounds.of(attempt, decision.later)
                if match and decision.forecast:
                    self._backfill.keep(search, decision.later, match, decision.refused)
            return decision.refused

    def refuse_peer(self, attempt: Attempt, preemptor: Attempt, refused: Refused) -> Refused | None:
        """The preemptor's refusal, with no search, if nothing that it rests on tells the two apart."""
        members = [*attempt.tree.members, *preemptor.tree.members]
        if not are_peers(preemptor, attempt) or any(each.claims or each.claim_templates for each in members):
            return None
        if refused.cause == "reserved" or not (refused.general or members[0].labels == members[1].labels):
            return None
        self._backfill.drop(attempt.gang)
        return replace(refused)

    def fill(self, hold: PodHold, attempt: Attempt) -> bool:
        """Place the gang, if it fits, under a hold that was opened ahead of its time."""
        with self._decider.decide(attempt, Ask.WHERE) as decision:
            if isinstance(decision, Fits):
                self.commit(decision, hold.owner, hold)
            return isinstance(decision, Fits)

    def commit(self, fits: Fits, owner: str, hold: PodHold | None = None) -> Placed:
        """Inside the decision's `with`."""
        attempt, chosen = fits.search.attempt, self._seat(fits)
        if fits.replaced:
            sizes = {member.uid: recipe.shape.requests for member, recipe, _, _ in chosen}
            self._use_up(attempt, fits.replaced, sizes)
        return self._hold(fits, attempt, chosen, owner, hold)

    def commit_each(self, fits: Fits, crowd: Sequence[Attempt], owner: str) -> list[Placed]:
        """A crowd's plan, with a hold for each member."""
        chosen = {each[0].uid: each for each in self._seat(fits)}
        return [self._hold(fits, each, [chosen[each.tree.members[0].uid]], owner) for each in crowd]

    def _seat(self, fits: Fits) -> list[_Chosen]:
        search, plan = fits.search, fits.plan
        seats = self._context.book.commit(plan, search.end, search.attempt.priority)
        return [
            (member, recipe, self._context.vertices[node], seat)
            for (recipe, members), nodes, taken in zip(search.compiled.slots, plan.nodes, seats, strict=True)
            for member, node, seat in zip(members, nodes, taken, strict=False)
        ]

    def _hold(
        self, fits: Fits, attempt: Attempt, chosen: list[_Chosen], owner: str, hold: PodHold | None = None
    ) -> Placed:
        terms, end = fits.search.terms, fits.search.end
        if hold is None:
            expires = terms.now + attempt.ttl if attempt.ttl else None
            hold = self._allocations.ledger.open({}, attempt.key, owner, expires)
        hold.start, hold.end = terms.now, end
        assume, priority, gang = self._allocations.assume, attempt.priority, attempt.gang
        assumed = [assume(hold, *each, priority, end, gang, attempt.team) for each in chosen]
        placed = [(each, Seat(each.uid, each.node.name)) for each in assumed]
        for facet in self._facets.assigning:
            facet.fill(placed)
        if attempt.ttl:
            self._context.events.alarm()
        closeness = fits.plan.closeness if attempt.tree.asks_for_topology() else 1.0
        borrows = bool(attempt.runtime and self._backfill.in_the_way(terms.priority))
        return Placed(hold.jobid, [seat for _, seat in placed], closeness, borrows)

    def _use_up(self, attempt: Attempt, replaced: list[PodInfo], sizes: Mapping[str, dict[str, int]]) -> None:
        """Each placed pod takes the place of its own assumed pod, or else of one of its size."""
        earlier, own = self._allocations.ledger.find(attempt.key), {each.uid for each in replaced}
        unmatched = [size for uid, size in sizes.items() if uid not in own]
        left = []
        for assumed in replaced:
            assert assumed.recipe is not None
            if assumed.uid not in sizes and not (earlier and assumed.jobid == earlier.jobid):
                if assumed.recipe.shape.requests not in unmatched:
                    left.append(assumed)
                    continue
                unmatched.remove(assumed.recipe.shape.requests)
            self._allocations.remove(assumed)
        for assumed in left[: len(unmatched)]:  # admission may have changed the size that the template showed
            self._allocations.remove(assumed)
        replaced[:] = left[len(unmatched) :]
