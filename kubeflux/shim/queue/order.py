"""The queue's order. `PriorityOrder` is the one inside a team, and `fair.py` has the one between teams."""

import heapq
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from kubeflux.framework import Gang
from kubeflux.shim.cycle import Rejected
from kubeflux.shim.needs import Candidate
from kubeflux.shim.queue.deferral import Deferrals
from sidecar.api.wire import Queued, Refused


@dataclass(slots=True, eq=False)
class Entry:
    candidate: Candidate
    rank: tuple[Any, ...]
    active: bool = False
    """It is due for a try."""
    refused: Refused | None = None
    victims_nodes: Collection[str] = ()
    queued: Queued | None = None
    """Its part in the play of the queue, while it has one."""
    plannable: bool = False
    preempts_below: int | None = None
    equivalence_class: Hashable = None
    ask: Mapping[str, float] | None = None
    """What its pods request in all, once the order between teams has needed that."""

    @property
    def urgent(self) -> bool:
        """As it was ranked."""
        return not (self.rank[0] and self.rank[1])

    @property
    def awaits_victims(self) -> bool:
        return bool(self.refused and self.refused.awaited)

    def __lt__(self, other: "Entry") -> bool:
        return self.rank < other.rank


class PriorityOrder:
    """Half-bound gangs, then others that waste room until they start, then the QueueSort plugin's order."""

    def __init__(self, sort_key: Callable[[Gang], Any], defer_up_to: float = 0.0) -> None:
        self._sort_key, self._deferrals = sort_key, Deferrals(defer_up_to)
        self._heap: list[tuple[tuple[Any, ...], Entry]] = []

    def rank(self, candidate: Candidate) -> tuple[Any, ...]:
        try:
            deferral = self._deferrals.on_arrival(candidate)
        except ValueError as error:  # a request that is no quantity
            raise Rejected(str(error)) from None
        if deferral:
            candidate.gang = replace(candidate.gang, deferral=deferral)
        return self._rank(candidate)

    def _rank(self, candidate: Candidate) -> tuple[Any, ...]:
        info = candidate.info
        return (
            info.life.partial is None,
            not candidate.urgent,
            self._sort_key(candidate.gang),
            info.id,
            not info.hold,
        )

    def rank_after(self, entry: Entry, refused: Refused) -> tuple[Any, ...]:
        gang = entry.candidate.gang
        deferral = 0.0 if refused.reserved else gang.deferral
        if refused.reserved:
            self.forget(entry)
        elif entry.refused is None:
            deferral = self._deferrals.on_refusal(entry.candidate, refused)
        if deferral != gang.deferral:
            entry.candidate.gang = replace(gang, deferral=deferral)
            with suppress(Rejected):  # a plugin that has ranked the gang once fails now: that rank stands
                return self._rank(entry.candidate)
        return entry.rank

    def forget(self, entry: Entry) -> None:
        self._deferrals.forget(entry.candidate)

    def push(self, entry: Entry) -> None:
        heapq.heappush(self._heap, (entry.rank, entry))

    def peek(self) -> Entry | None:
        """An entry that is no longer `active` has left the queue, and is dropped."""
        while self._heap and not self._heap[0][1].active:
            heapq.heappop(self._heap)
        return self._heap[0][1] if self._heap else None

    def next_gang(self) -> Entry | None:
        return heapq.heappop(self._heap)[1] if self.peek() else None
