"""The one set of books: holds on a store's vertices (Flux jobs) and on its nodes' pools (pods)."""

from __future__ import annotations

import heapq
import math
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct, field

if TYPE_CHECKING:
    from fluxion.pack import PoolBook
    from fluxion.store import Store


def first_jobid(now: float) -> int:
    """Microseconds pass faster than jobs are matched, so no id is used again after a restart."""
    return int(now * 1e6)


class Releasable(Protocol):
    def release(self) -> None: ...


class Hold(Struct, eq=False):
    """Room set aside under a key."""

    jobid: int
    key: Hashable = None
    """The caller's name for the request, so that repeating it finds this hold."""
    owner: str = ""
    expires: float | None = None
    """When `Ledger.expire` gives the room back; None is never. Change it through `Ledger.renew`."""
    start: float = 0
    end: float = math.inf
    seats: dict[str, int] = field(default_factory=dict)
    """The seats in `Ledger.pools` that the hold still owns. Taking one out hands it over."""
    booking: Releasable | None = None
    """The vertices that the hold has from `start` to `end`."""


class Ledger:
    """Every hold on one store. It has no clock, and never gives out a job id twice."""

    def __init__(self, store: Store, first_jobid: int = 1) -> None:
        self.store = store
        self._next_jobid = first_jobid
        self._by_jobid: dict[int, Hold] = {}
        self._by_key: dict[Hashable, Hold] = {}
        self._expiries: list[tuple[float, int]] = []  # a heap; entries go stale and are skipped

    @cached_property
    def pools(self) -> PoolBook:
        """The divisible pools of the node vertices."""
        from fluxion.pack import PoolBook

        return PoolBook(self.store)

    def __len__(self) -> int:
        return len(self._by_jobid)

    def open(self, key: Hashable = None, owner: str = "", expires: float | None = None) -> Hold:
        """An empty hold with a new job id. Raises ValueError if an open hold has the key."""
        if key in self._by_key:
            raise ValueError(f"job {self._by_key[key].jobid} already holds the key {key!r}")
        hold = Hold(self._next_jobid, key, owner)
        self._next_jobid += 1
        self._by_jobid[hold.jobid] = hold
        if key is not None:
            self._by_key[key] = hold
        if expires is not None:
            self.renew(hold, expires)
        return hold

    def get(self, jobid: int) -> Hold | None:
        return self._by_jobid.get(jobid)

    def find(self, key: Hashable) -> Hold | None:
        return self._by_key.get(key)

    def holds(self) -> list[Hold]:
        """The open holds, oldest first."""
        return list(self._by_jobid.values())

    def renew(self, hold: Hold, expires: float | None) -> None:
        hold.expires = expires
        if expires is None:
            return
        heapq.heappush(self._expiries, (expires, hold.jobid))
        if len(self._expiries) > 2 * len(self._by_jobid) + 64:
            self._expiries = sorted({entry for entry in self._expiries if self._is_current(*entry)})

    def cancel(self, jobid: int) -> Hold | None:
        """Give back all that the hold still owns. Returns the hold, or None if it was not open."""
        hold = self._by_jobid.pop(jobid, None)
        if hold is None:
            return None
        if hold.key is not None:
            del self._by_key[hold.key]
        if hold.booking is not None:
            hold.booking.release()
        for seat in hold.seats.values():
            self.pools.free(seat)
        return hold

    def expire(self, now: float) -> None:
        """Cancel the holds that are due."""
        while (hold := self.overdue(now)) is not None:
            self.cancel(hold.jobid)

    def overdue(self, now: float) -> Hold | None:
        due = self.next_expiry()
        return self._by_jobid[self._expiries[0][1]] if due is not None and due <= now else None

    def next_expiry(self) -> float | None:
        while self._expiries and not self._is_current(*self._expiries[0]):
            heapq.heappop(self._expiries)
        return self._expiries[0][0] if self._expiries else None

    def _is_current(self, expires: float, jobid: int) -> bool:
        hold = self._by_jobid.get(jobid)
        return hold is not None and hold.expires == expires
