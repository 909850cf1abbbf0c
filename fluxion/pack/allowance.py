"""What the limits of its accounts allow one gang: now, later, and beyond its minimum.

An account is the same on every node, so it is judged in totals, and costs no backtracking. It reaches the search as
a request with fewer pods to choose from, and as times in which every node is closed.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, count
from typing import NamedTuple

from msgspec.structs import replace

from fluxion.pack.accounts import Account, Accounts, Amounts, Charge, Earmark, add
from fluxion.pack.model import NEVER, UNKNOWN, Closure, Terms
from fluxion.pack.request import Request, Slot, slots_of

_MOMENT = 1e-3  # a seat past its end is taken to end this soon


class Shortage(NamedTuple):
    account: Account
    resource: str
    wanted: int
    free: int
    """Now. Below 0 under a limit that has been lowered."""
    room: int
    """For as long as the gang runs. Less than `free` where an earmark is in the way."""

    @property
    def is_hopeless(self) -> bool:
        return self.wanted > self.account.limit[self.resource]


class Allowance:
    def __init__(
        self,
        accounts: Accounts,
        line: Sequence[Account],
        request: Request,
        sizes: Sequence[Amounts],
        shared: Mapping[Hashable, Amounts],
        nodes: Collection[int],
        priority: float,
    ) -> None:
        """`sizes` are what a pod of each slot is charged, and `shared` what the gang is, once. `nodes` are all.

        No earmark stands in the way of an infinite `priority`.
        """
        self.line, self._accounts, self._nodes = line, accounts, nodes
        self._sizes, self._shared, self._priority = sizes, shared, priority
        asked = {name for each in (*sizes, *shared.values()) for name, amount in each.items() if amount}
        self._limits = [(account, name) for account in line for name in account.limit if name in asked]
        self._counts = [slot.count for slot in slots_of(request)]
        self._cheapest = sorted(range(len(sizes)), key=self._price)
        self._least = [0] * len(sizes)
        self._choose_least(request, count())
        self.needed: dict[str, int] = {}
        """By the cheapest pods that meet every minimum."""
        for size, pods in [*zip(sizes, self._least, strict=True), *((each, 1) for each in shared.values())]:
            add(self.needed, size, pods)

    def __bool__(self) -> bool:
        """Whether any limit names something that the gang asks for."""
        return bool(self._limits)

    def shortage(self, terms: Terms) -> Shortage | None:
        """What keeps the minimum from starting now: first a limit that it could never meet, then one that is full."""
        found = [
            Shortage(account, name, wanted, self._free(account, name), room)
            for account, name in self._limits
            if (wanted := self.needed.get(name, 0)) and wanted > (room := self._room(account, name, terms))
        ]
        return min(found, key=lambda each: (not each.is_hopeless, each.wanted <= each.free), default=None)

    def capped(self, request: Request, terms: Terms | None) -> Request | None:
        """With no more pods than may all start now; without terms, than the whole limits hold. None if too few.

        Slots after the gang's own are left as they are.
        """
        spare: dict[str, int] = {}
        for account, name in self._limits:
            room = account.limit[name] if terms is None else self._room(account, name, terms)
            left = max(room, 0) - self.needed.get(name, 0)
            if left < 0:
                return None
            spare[name] = min(left, spare.get(name, left))
        counts = list(self._least)
        for slot in self._cheapest:
            size = self._sizes[slot]
            fitting = [left // size[name] for name, left in spare.items() if size.get(name)]
            more = min([self._counts[slot] - counts[slot], *fitting])
            counts[slot] += more
            spare = {name: left - more * size.get(name, 0) for name, left in spare.items()}
        return request if counts == self._counts else _with_counts(request, iter(counts))

    def closures(self, terms: Terms) -> list[Closure]:
        """When the minimum may not start, around the earmarks made so far. The earliest come first."""
        lasting, closures = terms.end - terms.now if terms.end < UNKNOWN else math.inf, []
        for account, name in self._limits:
            if not (wanted := self.needed.get(name, 0)):
                continue
            since = None
            for moment, free in self._steps(
                account, name, terms, self._standing(account, terms, firm_only=False)
            ):
                if free < wanted and since is None:
                    since = math.nextafter(moment - lasting, math.inf)
                elif free >= wanted and since is not None:
                    closures.append(Closure(since, moment, self._nodes))
                    since = None
            if since is not None:
                closures.append(Closure(since, NEVER, self._nodes))
        return sorted(closures, key=lambda each: each.since)

    def awaited(self, by: float) -> list[int]:
        """The seats that end by then, in the accounts that are short now. The soonest come first."""
        ends = {
            seat: charge.end
            for account, name in self._limits
            if self.needed.get(name, 0) > self._free(account, name)
            for seat, charge in account.charges.items()
            if charge.end <= by and seat not in self._accounts.suspended
            if name in charge.amounts or any(name in each for each in charge.shared.values())
        }
        return sorted(ends, key=ends.__getitem__)

    def counts(self, seat: int) -> bool:
        """Whether the seat is under one of the same limits."""
        return any(seat in account.charges for account, _ in self._limits)

    def suppose(self, seats: Sequence[Sequence[int]], end: float) -> None:
        """Charges a plan's seats, which belong to no pod."""
        for size, taken in zip(self._sizes, seats, strict=False):
            for seat in taken:
                self._accounts.charge(seat, Charge(self.line, size, self._shared, end))

    def earmark(self, at: float, end: float, rank: int, firm: bool) -> Earmark:
        earmark = Earmark(self.line, self.needed, at, end, self._priority, rank, firm)
        for account in self.line:
            account.earmarks.append(earmark)
        return earmark

    def _standing(self, account: Account, terms: Terms, firm_only: bool) -> list[Earmark]:
        def binds(earmark: Earmark) -> bool:
            if self._priority == math.inf or not earmark.firm:
                return not (firm_only or earmark.firm)
            own = earmark.line[0] is self.line[0]
            return earmark.priority >= self._priority if own else earmark.rank >= terms.priority

        return [each for each in account.earmarks if not each.aside and binds(each)]

    def _free(self, account: Account, name: str) -> int:
        return self._accounts.free(account, name, self._shared)

    def _room(self, account: Account, name: str, terms: Terms) -> int:
        """The least that is free while the gang runs."""
        earmarks = [each for each in self._standing(account, terms, firm_only=True) if name in each.amounts]
        if not any(each.at < terms.end or each.at >= UNKNOWN for each in earmarks):
            return self._free(account, name)
        steps = self._steps(account, name, terms, earmarks)
        return min(free for moment, free in steps if moment < terms.end or moment == terms.now)

    def _steps(
        self, account: Account, name: str, terms: Terms, earmarks: list[Earmark]
    ) -> list[tuple[float, int]]:
        """What is free from each moment on. An earmark behind unknown ends drains the account, so it counts now."""
        soon = terms.now + _MOMENT
        changes: defaultdict[float, int] = defaultdict(int, {terms.now: self._free(account, name)})
        for end, amount in self._accounts.endings(account, name, self._shared):
            changes[max(end, soon)] += amount
        for each in earmarks:
            changes[max(each.at, soon) if each.at < UNKNOWN else terms.now] -= each.amounts.get(name, 0)
            changes[max(each.end, soon)] += each.amounts.get(name, 0)
        moments = sorted(changes)
        return list(zip(moments, accumulate(map(changes.__getitem__, moments)), strict=True))

    def _price(self, slot: int) -> float:
        size = self._sizes[slot]
        return max(
            (size.get(name, 0) / (account.limit[name] or 1e-9) for account, name in self._limits), default=0
        )

    def _choose_least(self, request: Request, numbers: Iterator[int]) -> set[int]:
        """Returns the slots under the request."""
        if isinstance(request, Slot):
            slots = {next(numbers)}
        else:
            slots = {slot for child in request.children for slot in self._choose_least(child, numbers)}
        owed = request.minimum - sum(self._least[slot] for slot in slots)
        for slot in (slots if len(slots) == 1 else self._cheapest) if owed > 0 else ():
            if slot in slots:
                more = min(owed, self._counts[slot] - self._least[slot])
                self._least[slot] += more
                owed -= more
        return slots


def opening(closures: Sequence[Closure], now: float) -> float:
    """The first moment outside them all. They are sorted by `since`."""
    for each in closures:
        if each.since <= now < each.until:
            now = each.until
    return now


def _with_counts(request: Request, counts: Iterator[int]) -> Request:
    if isinstance(request, Slot):
        return replace(request, count=next(counts, request.count))
    return replace(request, children=tuple(_with_counts(child, counts) for child in request.children))
