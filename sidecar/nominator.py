"""Holds a preemptor's room on top of its victims, whom the shim must delete.

Lone pods that are alike choose as one gang, a *crowd*, so that a flood of them costs a choice for each batch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from sidecar.allocator import Allocator
from sidecar.api.peers import as_crowd
from sidecar.api.wire import Attempt, Placed, Preempt, Preempted, Victim
from sidecar.decision import Ask, Decider, Fits, Waits
from sidecar.policy.backfill import Backfill
from sidecar.policy.crowds import share_out
from sidecar.policy.preemption import Preemption
from sidecar.policy.runtime import RunTimes
from sidecar.state.context import Context

_OVERDUE = "to reclaim reserved room that was borrowed beyond a stated run time"


@dataclass(eq=False)
class Nominator:
    _context: Context
    _decider: Decider
    _backfill: Backfill
    _preemption: Preemption
    _run_times: RunTimes
    _allocator: Allocator

    def preempt(self, request: Preempt, owner: str) -> Preempted:
        self._preemption.hear(request)
        crowd = self._crowd(request) if request.peers else [request.attempt]
        if len(crowd) > 1:
            together = self._nominate(replace(request, attempt=as_crowd(crowd)), crowd, owner)
            if together.seats or together.unfinished:
                return together
        alone = self._nominate(request, crowd[:1], owner) if crowd else Preempted()
        if not (alone.seats or alone.lagging or alone.unfinished):
            alone.peers = [Preempted() for _ in self._as_helpless(request)]
        return alone

    def _peers(self, request: Preempt) -> Iterator[Attempt]:
        """The first so many that reserved room is as open to."""
        run_time = self._run_times.of_attempt(request.attempt)
        return takewhile(
            lambda each: self._is_new(each) and self._run_times.of_attempt(each) == run_time, request.peers
        )

    def _as_helpless(self, request: Preempt) -> Iterator[Attempt]:
        """The first so many peers that may take no victim which the attempt may not."""
        spares_the_same = partial(self._preemption.spare_the_same, request.attempt)
        return takewhile(spares_the_same, self._peers(request))

    def _crowd(self, request: Preempt) -> list[Attempt]:
        """The attempt, and as many of its peers as preemption could help too. Empty if it would help none."""
        first = request.attempt
        crowd = list(_with_own_claims([first, *self._peers(request)]))
        if size := self._preemption.size_set_aside(first.gang):
            return crowd[:size]
        rank = self._decider.terms(first, self._run_times.of_attempt(first)).priority
        while len(crowd) > 1 and not self._could_help(as_crowd(crowd), rank):
            del crowd[len(crowd) // 2 :]
        return crowd if len(crowd) > 1 or self._could_help(first, rank) else []

    def _is_new(self, peer: Attempt) -> bool:
        return peer.tree.members[0].uid not in self._context.pods

    def _could_help(self, attempt: Attempt, rank: int) -> bool:
        """A crowd must be of one recipe, and as far within its team's quota as its first member."""
        with self._decider.decide(attempt, Ask.WHERE) as decision:
            search = decision.search
            if search is None or len(search.compiled.slots) > 1 or search.rank != rank:
                return False
            return not isinstance(decision, Waits) or decision.refused.preemptible

    def _nominate(self, request: Preempt, crowd: Sequence[Attempt], owner: str) -> Preempted:
        with self._decider.decide(request.attempt, request) as decision:
            if not isinstance(decision, Fits):
                unfinished = bool(decision.search and self._preemption.is_choosing(decision.search))
                return Preempted(lagging=decision.refused.preemptible, unfinished=unfinished)
            if not request.attempt.crowd:
                placed, shares = [self._allocator.commit(decision, owner)], [list(decision.victims)]
            elif decision.replaced or len(decision.search.compiled.slots) > 1:
                return Preempted()
            else:
                placed = self._allocator.commit_each(decision, crowd, owner)
                nodes = [each.seats[0].node for each in placed]
                shares = share_out(decision.victims, nodes, self._preemption.ties(decision.victims))
        self._preemption.nominate(zip(crowd, shares, strict=True))
        first, *rest = (self._answer(*each, decision) for each in zip(crowd, placed, shares, strict=True))
        return replace(first, peers=rest)

    def _answer(self, attempt: Attempt, placed: Placed, victims: list[Victim], fits: Fits) -> Preempted:
        if not fits.search.compiled.limits:
            self._backfill.drop(attempt.gang)
        pods = self._context.pods
        reclaims = attempt.reclaim and any(
            pods[each.uid].priority >= attempt.priority and not each.terminating
            for each in victims
            if each.uid in pods
        )
        why = fits.why or (_OVERDUE if reclaims else "")
        return Preempted(placed.seats, victims, start=self._preemption.ended_by(victims), why=why)


def _with_own_claims(peers: Sequence[Attempt]) -> Iterator[Attempt]:
    """Up to the first that shares a claim. It would join that claim's devices while victims still have them."""
    seen: set[str] = set()
    for peer in peers:
        if not seen.isdisjoint(claims := peer.tree.members[0].claims):
            return
        seen.update(claims)
        yield peer
