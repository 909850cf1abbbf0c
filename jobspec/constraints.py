"""RFC 31 constraints: which nodes a job accepts. Each sees the node alone, not its ancestors."""

from bisect import bisect_right
from collections.abc import Container, Iterable
from operator import itemgetter
from typing import Self

from msgspec import Struct


class Properties(Struct, frozen=True):
    """The node has every key in `present` and none in `absent`. Values play no part."""

    present: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()

    def admits(self, name: str, rank: int, keys: Container[str]) -> bool:
        return all(key in keys for key in self.present) and not any(key in keys for key in self.absent)


class Hostlist(Struct, frozen=True):
    names: frozenset[str]

    def admits(self, name: str, rank: int, keys: Container[str]) -> bool:
        return name in self.names


class Ranks(Struct, frozen=True):
    runs: tuple[tuple[int, int], ...]
    """The first and last rank of each run: rising, and not overlapping."""

    @classmethod
    def covering(cls, runs: Iterable[tuple[int, int]]) -> Self:
        merged: list[tuple[int, int]] = []
        for first, last in sorted(runs):
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = merged[-1][0], max(merged[-1][1], last)
            else:
                merged.append((first, last))
        return cls(tuple(merged))

    def admits(self, name: str, rank: int, keys: Container[str]) -> bool:
        after = bisect_right(self.runs, rank, key=itemgetter(0))
        return after > 0 and rank <= self.runs[after - 1][1]


class And(Struct, frozen=True):
    terms: tuple["Constraint", ...] = ()

    def admits(self, name: str, rank: int, keys: Container[str]) -> bool:
        return all(term.admits(name, rank, keys) for term in self.terms)


class Or(Struct, frozen=True):
    terms: tuple["Constraint", ...] = ()

    def admits(self, name: str, rank: int, keys: Container[str]) -> bool:
        return any(term.admits(name, rank, keys) for term in self.terms)


class Not(Struct, frozen=True):
    """At least one of the terms fails."""

    terms: tuple["Constraint", ...] = ()

    def admits(self, name: str, rank: int, keys: Container[str]) -> bool:
        return not all(term.admits(name, rank, keys) for term in self.terms)


Constraint = Properties | Hostlist | Ranks | And | Or | Not
