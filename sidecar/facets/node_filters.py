"""Verdicts on nodes that are worked out once, shared by recipes, and kept true as nodes change."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from fluxion.pack.model import Cause
from sidecar.state.context import Context
from sidecar.state.records import NodeInfo, Recipe

Judge: TypeAlias = Callable[[NodeInfo], tuple[Cause | None, int]]
"""The cause of refusal, if any, and a score."""


@dataclass(slots=True)
class _Filter:
    id: int
    judge: Judge
    users: int = 0


class NodeFilters:
    def __init__(self, context: Context) -> None:
        self._book, self._nodes = context.book, context.nodes
        self._filters: dict[Hashable, _Filter] = {}

    def acquire(self, key: Hashable, judge: Judge, doubtful: Iterable[NodeInfo] | None = None) -> int:
        """Equal keys must mean equal judges. Nodes outside `doubtful`, if it is given, are known to pass."""
        node_filter = self._filters.get(key)
        if node_filter is None:
            node_filter = self._filters[key] = _Filter(self._book.add_node_filter(), judge)
            self._judge(node_filter, self._nodes.values() if doubtful is None else doubtful)
        node_filter.users += 1
        return node_filter.id

    def release(self, key: Hashable) -> None:
        node_filter = self._filters[key]
        node_filter.users -= 1
        if not node_filter.users:
            self._book.drop_node_filter(self._filters.pop(key).id)

    def add_to(
        self, recipe: Recipe, key: Hashable, judge: Judge, doubtful: Iterable[NodeInfo] | None = None
    ) -> None:
        recipe.filters.append(self.acquire(key, judge, doubtful))
        recipe.undo.append(partial(self.release, key))

    def review(self, nodes: Iterable[NodeInfo]) -> None:
        for node_filter in self._filters.values():
            self._judge(node_filter, nodes)

    def _judge(self, node_filter: _Filter, nodes: Iterable[NodeInfo]) -> None:
        judge, set_node_filter = node_filter.judge, self._book.set_node_filter
        for node in nodes:
            set_node_filter(node_filter.id, node.vertex, *judge(node))
