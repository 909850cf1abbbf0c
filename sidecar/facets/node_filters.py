"""Verdicts on nodes that are worked out once, shared by recipes, and kept true as nodes change."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from sidecar.facets.base import Context
from sidecar.state.records import NodeInfo, Recipe

Judge: TypeAlias = Callable[[NodeInfo], tuple[str | None, int]]
"""The cause of refusal, if any, and a score."""


@dataclass(slots=True)
class _Sieve:
    id: int
    judge: Judge
    users: int = 0


class Sieves:
    def __init__(self, context: Context) -> None:
        self._book, self._hosts = context.book, context.hosts
        self._sieves: dict[Hashable, _Sieve] = {}

    def acquire(self, key: Hashable, judge: Judge, doubtful: Iterable[NodeInfo] | None = None) -> int:
        """Equal keys must mean equal judges. Nodes outside `doubtful`, if it is given, are known to pass."""
        sieve = self._sieves.get(key)
        if sieve is None:
            sieve = self._sieves[key] = _Sieve(self._book.add_node_filter(), judge)
            self._judge(sieve, self._hosts.values() if doubtful is None else doubtful)
        sieve.users += 1
        return sieve.id

    def release(self, key: Hashable) -> None:
        sieve = self._sieves[key]
        sieve.users -= 1
        if not sieve.users:
            self._book.drop_node_filter(self._sieves.pop(key).id)

    def add_to(
        self, recipe: Recipe, key: Hashable, judge: Judge, doubtful: Iterable[NodeInfo] | None = None
    ) -> None:
        recipe.sieves.append(self.acquire(key, judge, doubtful))
        recipe.undo.append(partial(self.release, key))

    def review(self, hosts: Iterable[NodeInfo]) -> None:
        for sieve in self._sieves.values():
            self._judge(sieve, hosts)

    def _judge(self, sieve: _Sieve, hosts: Iterable[NodeInfo]) -> None:
        judge, set_node_filter = sieve.judge, self._book.set_node_filter
        for host in hosts:
            set_node_filter(sieve.id, host.vertex, *judge(host))
