"""Verdicts on nodes that are worked out once, shared by recipes, and kept true as nodes change."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from fluxion.pack.model import Cause
from sidecar.state.context import Context
from sidecar.state.node_index import Anchored, Anchors
from sidecar.state.records import NodeInfo, Recipe

Judge: TypeAlias = Callable[[NodeInfo], tuple[Cause | None, int]]
"""The cause of refusal, if any, and a score."""

_FEW_NODES = 256  # for more, an entry for every node is quicker to read than a list of some


@dataclass(slots=True, eq=False)
class _Filter:
    id: int
    judge: Judge
    is_anchored: bool = False
    users: int = 0
    listed: set[str] = field(default_factory=set)
    """The nodes that an anchored filter has judged. It refuses the others unseen."""


class NodeFilters:
    """Equal keys must mean equal judges."""

    def __init__(self, context: Context) -> None:
        self._book, self._nodes, self._labels = context.book, context.nodes, context.labels
        self._filters: dict[Hashable, _Filter] = {}
        self._anchored: Anchored[_Filter] = Anchored()
        self._listing: dict[str, set[_Filter]] = {}  # by node

    def acquire(self, key: Hashable, judge: Judge, doubtful: Iterable[NodeInfo] | None = None) -> int:
        """Nodes outside `doubtful`, if it is given, are known to pass."""
        node_filter = self._filters.get(key)
        if node_filter is None:
            node_filter = self._filters[key] = _Filter(self._book.add_node_filter(), judge)
            self._anchored.add(node_filter, None)
            for node in self._nodes.values() if doubtful is None else doubtful:
                self._book.set_node_filter(node_filter.id, node.vertex, *judge(node))
        node_filter.users += 1
        return node_filter.id

    def release(self, key: Hashable) -> None:
        node_filter = self._filters[key]
        node_filter.users -= 1
        if not node_filter.users:
            self._book.drop_node_filter(self._filters.pop(key).id)
            self._anchored.remove(node_filter)
            for name in node_filter.listed:
                self._listing[name].remove(node_filter)
                if not self._listing[name]:
                    del self._listing[name]

    def add_to(
        self, recipe: Recipe, key: Hashable, judge: Judge, doubtful: Iterable[NodeInfo] | None = None
    ) -> None:
        recipe.filters.append(self.acquire(key, judge, doubtful))
        recipe.undo.append(partial(self.release, key))

    def confine(self, recipe: Recipe, key: Hashable, judge: Judge, anchors: Anchors, cause: Cause) -> None:
        """As `add_to`, for a judge that refuses with `cause` every node that has none of the anchors."""
        if key not in self._filters and anchors is not None:
            nodes = self._labels.nodes(anchors)
            if len(nodes) <= _FEW_NODES:
                node_filter = self._filters[key] = _Filter(self._book.add_node_filter(cause), judge, True)
                self._anchored.add(node_filter, anchors)
                for node in nodes:
                    self._list(node_filter, node)
                    self._book.set_node_filter(node_filter.id, node.vertex, *judge(node))
        self.add_to(recipe, key, judge)
        node_filter = self._filters[key]
        if node_filter.is_anchored and (recipe.only is None or len(node_filter.listed) < len(recipe.only)):
            recipe.only = node_filter.listed

    def review(self, nodes: Iterable[NodeInfo]) -> None:
        for node in nodes if self._filters else ():
            for node_filter in {*self._anchored.near(node), *self._listing.get(node.name, ())}:
                if node_filter.is_anchored:
                    self._list(node_filter, node)
                self._book.set_node_filter(node_filter.id, node.vertex, *node_filter.judge(node))

    def _list(self, node_filter: _Filter, node: NodeInfo) -> None:
        node_filter.listed.add(node.name)
        self._listing.setdefault(node.name, set()).add(node_filter)
