"""The queue's order. To add another, implement `Order` here, and return it from `order_for`."""

import heapq
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Protocol

from kubeflux.config import Config
from kubeflux.framework import Gang
from kubeflux.shim.needs import Candidate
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
        """Lowest first. It is fixed while the gang waits, and says who of the blocked gets a reservation.

        May raise Rejected.
        """

    def push(self, entry: Entry) -> None: ...

    def next_gang(self) -> Entry | None:
        """Take out the entry to try next. It is chosen now, so it may depend on what has just been placed.

        An entry that is no longer `active` has left the queue, and must be dropped.
        """


def order_for(config: Config, sort_key: Callable[[Gang], Any]) -> Order:
    return PriorityOrder(sort_key)


class PriorityOrder:
    """Half-bound gangs, then others that waste room until they start, then the QueueSort plugin's order."""

    def __init__(self, sort_key: Callable[[Gang], Any]) -> None:
        self._sort_key = sort_key
        self._heap: list[Entry] = []

    def rank(self, candidate: Candidate) -> tuple[Any, ...]:
        info = candidate.info
        return (
            info.life.partial is None,
            not candidate.urgent,
            self._sort_key(candidate.gang),
            info.id,
            not info.hold,
        )

    def push(self, entry: Entry) -> None:
        heapq.heappush(self._heap, entry)

    def next_gang(self) -> Entry | None:
        while self._heap:
            if (entry := heapq.heappop(self._heap)).active:
                return entry
        return None
