"""Holds: room set aside under a job id, with a key, an owner and an expiry. What a hold has is its user's affair."""

import heapq
import math
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")


def first_jobid(now: float) -> int:
    """Microseconds pass faster than jobs are matched, so no id is used again after a restart."""
    return int(now * 1e6)


class Hold(Struct, Generic[T], eq=False):
    jobid: int
    room: T
    key: Hashable = None
    """The caller's name for the request, so that repeating it finds this hold."""
    owner: str = ""
    expires: float | None = None
    """When `Ledger.expire` gives the room back; None is never. Change it through `Ledger.renew`."""
    start: float = 0
    end: float = math.inf


class Ledger(Generic[T]):
    """It has no clock, and never gives out a job id twice."""

    def __init__(self, release: Callable[[T], object] = lambda _: None, first_jobid: int = 1) -> None:
        """`release` is given the room of each hold that is cancelled, or expires."""
        self._release, self._next_jobid = release, first_jobid
        self._by_jobid: dict[int, Hold[T]] = {}
        self._by_key: dict[Hashable, Hold[T]] = {}
        self._expiries: list[tuple[float, int]] = []  # a heap; entries go stale and are skipped

    def __len__(self) -> int:
        return len(self._by_jobid)

    def open(self, room: T, key: Hashable = None, owner: str = "", expires: float | None = None) -> Hold[T]:
        """A hold with a new job id. Raises ValueError if an open hold has the key."""
        if key in self._by_key:
            raise ValueError(f"job {self._by_key[key].jobid} already holds the key {key!r}")
        hold = Hold(self._next_jobid, room, key, owner)
        self._next_jobid += 1
        self._by_jobid[hold.jobid] = hold
        if key is not None:
            self._by_key[key] = hold
        if expires is not None:
            self.renew(hold, expires)
        return hold

    def get(self, jobid: int) -> Hold[T] | None:
        return self._by_jobid.get(jobid)

    def find(self, key: Hashable) -> Hold[T] | None:
        return self._by_key.get(key)

    def holds(self) -> list[Hold[T]]:
        """The open holds, oldest first."""
        return list(self._by_jobid.values())

    def renew(self, hold: Hold[T], expires: float | None) -> None:
        hold.expires = expires
        if expires is None:
            return
        heapq.heappush(self._expiries, (expires, hold.jobid))
        if len(self._expiries) > 2 * len(self._by_jobid) + 64:
            self._expiries = sorted({entry for entry in self._expiries if self._is_current(*entry)})

    def cancel(self, jobid: int) -> Hold[T] | None:
        """Give back all that the hold still owns. Returns the hold, or None if it was not open."""
        hold = self._by_jobid.pop(jobid, None)
        if hold is None:
            return None
        if hold.key is not None:
            del self._by_key[hold.key]
        self._release(hold.room)
        return hold

    def expire(self, now: float) -> None:
        """Cancel the holds that are due."""
        while (hold := self.overdue(now)) is not None:
            self.cancel(hold.jobid)

    def overdue(self, now: float) -> Hold[T] | None:
        due = self.next_expiry()
        return self._by_jobid[self._expiries[0][1]] if due is not None and due <= now else None

    def next_expiry(self) -> float | None:
        while self._expiries and not self._is_current(*self._expiries[0]):
            heapq.heappop(self._expiries)
        return self._expiries[0][0] if self._expiries else None

    def _is_current(self, expires: float, jobid: int) -> bool:
        hold = self._by_jobid.get(jobid)
        return hold is not None and hold.expires == expires
