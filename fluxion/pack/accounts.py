"""Cluster-wide accounts, which seats are charged to wherever they are. An account may have a limit.

A seat is charged to a *line*: an account and its ancestors. Suspending the seat frees its charge for searches, as
it frees its node, so forecasts and victims need no rule of their own. `allowance.py` is what a search sees of it.
"""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from fluxion.pack.book import PoolBook
from fluxion.store import Store

Amounts: TypeAlias = Mapping[str, int]


@dataclass(slots=True)
class Charge:
    line: Sequence["Account"]
    amounts: Amounts
    shared: Mapping[Hashable, Amounts]
    """What an account pays for once, however many of its seats name it."""
    end: float


@dataclass(slots=True, eq=False)
class Earmark:
    """Part of a limit, kept for a gang that will start later."""

    line: Sequence["Account"]
    amounts: Amounts
    at: float
    end: float
    priority: float
    """Against gangs of its own account."""
    rank: int
    """Against those of others, under a common ancestor."""
    firm: bool
    """Otherwise it only shapes estimates."""
    aside: bool = False

    def cancel(self) -> None:
        for account in self.line:
            account.earmarks.remove(self)


@dataclass(slots=True, eq=False)
class Account:
    name: str
    limit: Amounts = field(default_factory=dict)
    used: dict[str, int] = field(default_factory=dict)
    """Suspended seats count too."""
    charges: dict[int, Charge] = field(default_factory=dict)
    """By seat."""
    shared: dict[Hashable, tuple[Amounts, set[int]]] = field(default_factory=dict)
    """Each with the seats that name it."""
    earmarks: list[Earmark] = field(default_factory=list)


class Accounts:
    def __init__(self) -> None:
        self.by_name: dict[str, Account] = {}
        self.charges: dict[int, Charge] = {}
        self.suspended: dict[int, int] = {}
        """How many times, by seat."""
        self.on_change: Callable[[Sequence[Account]], object] = lambda _: None

    def named(self, name: str) -> Account:
        return self.by_name.get(name) or self.by_name.setdefault(name, Account(name))

    def used(self, name: str) -> Amounts:
        return account.used if (account := self.by_name.get(name)) else {}

    def charge(self, seat: int, charge: Charge) -> None:
        """In place of what the seat was charged before."""
        if before := self.charges.get(seat):
            if before == charge:  # as when an assumed pod is bound
                return
            self.refund(seat)
        self.charges[seat] = charge
        for account in charge.line:
            account.charges[seat] = charge
            add(account.used, charge.amounts)
            for key, amounts in charge.shared.items():
                if key not in account.shared:
                    account.shared[key] = amounts, set()
                    add(account.used, amounts)
                account.shared[key][1].add(seat)
        self.on_change(charge.line)

    def refund(self, seat: int) -> None:
        if (charge := self.charges.pop(seat, None)) is None:
            return
        for account in charge.line:
            del account.charges[seat]
            add(account.used, charge.amounts, -1)
            for key in charge.shared:
                amounts, seats = account.shared[key]
                seats.remove(seat)
                if not seats:
                    del account.shared[key]
                    add(account.used, amounts, -1)
        self.on_change(charge.line)

    def free(self, account: Account, name: str, own: Container[Hashable] = ()) -> int:
        """What the limit leaves of a resource, were the suspended seats gone, and the asker's `own` shared things."""
        gone = [account.charges[seat] for seat in self.suspended.keys() & account.charges.keys()]
        free = (
            account.limit[name] - account.used.get(name, 0) + sum(each.amounts.get(name, 0) for each in gone)
        )
        for key, (amounts, seats) in account.shared.items() if gone or own else ():
            if key in own or self.suspended.keys() >= seats:
                free += amounts.get(name, 0)
        return free

    def endings(
        self, account: Account, name: str, own: Container[Hashable] = ()
    ) -> Iterator[tuple[float, int]]:
        """When the rest of it comes free, and how much. A shared thing does with its last seat."""
        for seat, charge in account.charges.items():
            if name in charge.amounts and seat not in self.suspended:
                yield charge.end, charge.amounts[name]
        for key, (amounts, seats) in account.shared.items():
            if name in amounts and key not in own and (present := seats.difference(self.suspended)):
                yield max(account.charges[seat].end for seat in present), amounts[name]

    def suspend(self, seats: Iterable[int], step: int) -> None:
        for seat in seats:
            if (count := self.suspended.get(seat, 0) + step) > 0:
                self.suspended[seat] = count
            else:
                self.suspended.pop(seat, None)


class AccountedBook(PoolBook):
    """Keeps the accounts in step with the seats."""

    def __init__(self, store: Store) -> None:
        self.accounts = Accounts()

    def set_end(self, seat: int, end: float) -> None:
        super().set_end(seat, end)
        if charge := self.accounts.charges.get(seat):
            charge.end = end

    def free(self, seat: int) -> None:
        super().free(seat)
        self.accounts.refund(seat)
        self.accounts.suspended.pop(seat, None)

    def suspend(self, seats: Iterable[int]) -> None:
        if self.accounts.by_name:
            self.accounts.suspend(seats := list(seats), 1)
        super().suspend(seats)

    def resume(self, seats: Iterable[int]) -> None:
        if self.accounts.by_name:
            self.accounts.suspend(seats := list(seats), -1)
        super().resume(seats)


def add(total: dict[str, int], amounts: Amounts, times: int = 1) -> None:
    """Leaves no zero behind."""
    for name, amount in amounts.items():
        if result := total.get(name, 0) + amount * times:
            total[name] = result
        else:
            total.pop(name, None)
