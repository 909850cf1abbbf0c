"""The queue's order. To add another, implement `Order` here, and return it from `order_for`."""

import heapq
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

from kubeflux.config import Config
from kubeflux.framework import Gang
from kubeflux.shim.cycle import Rejected
from kubeflux.shim.needs import Candidate
from kubeflux.shim.queue.deferral import Deferrals
from sidecar.api.annotations import parse_duration
from sidecar.api.wire import Queued, Refused


@dataclass(slots=True, eq=False)
class Entry:
    candidate: Candidate
    rank: tuple[Any, ...]
    active: bool = False
    """It is due for a try."""
    refused: Refused | None = None
    queued: Queued | None = None
    """Its part in the play of the queue, while it has one."""
    plannable: bool = False
    preempts_below: int | None = None
    equivalence_class: Hashable = None

    def __lt__(self, other: "Entry") -> bool:
        return self.rank < other.rank


class Order(Protocol):
    def rank(self, candidate: Candidate) -> tuple[Any, ...]:
        """Lowest first. It says who of the blocked gets a reservation. May raise Rejected."""

    def rank_after(self, entry: Entry, refused: Refused) -> tuple[Any, ...]:
        """The entry's rank from this refusal on. `entry.refused` is still the last one."""

    def push(self, entry: Entry) -> None: ...

    def forget(self, entry: Entry) -> None:
        """It has left the queue."""

    def next_gang(self) -> Entry | None:
        """Take out the entry to try next. It is chosen now, so it may depend on what has just been placed.

        An entry that is no longer `active` has left the queue, and must be dropped.
        """


def order_for(config: Config, sort_key: Callable[[Gang], Any]) -> Order:
    return PriorityOrder(sort_key, parse_duration(config.backfill.defer_up_to) * config.backfill.enabled)


class PriorityOrder:
    """Half-bound gangs, then others that waste room until they start, then the QueueSort plugin's order."""

    def __init__(self, sort_key: Callable[[Gang], Any], defer_up_to: float = 0.0) -> None:
        self._sort_key, self._deferrals = sort_key, Deferrals(defer_up_to)
        self._heap: list[tuple[tuple[Any, ...], Entry]] = []

    def rank(self, candidate: Candidate) -> tuple[Any, ...]:
        if deferral := self._deferrals.on_arrival(candidate):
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

    def next_gang(self) -> Entry | None:
        while self._heap:
            if (entry := heapq.heappop(self._heap)[1]).active:
                return entry
        return None
