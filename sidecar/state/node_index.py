"""Finds the nodes that a selector may match, and the selectors that may match a node, without trying them all.

An *anchor* is a label with its value. A selector's anchors are such that each node it matches has one of them.
Where a selector has none (`NotIn`, `Exists`, no selector at all), its anchors are None, which stands for every node.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeAlias, TypeVar

from kuberuntime.objects.core import NodeSelector, NodeSelectorTerm
from kuberuntime.objects.meta import LabelSelector, Requirement
from sidecar.state.records import NodeInfo

T = TypeVar("T", bound=Hashable)
Anchor: TypeAlias = tuple[str, str]
Anchors: TypeAlias = Collection[Anchor] | None

NAME = "(name)"
"""The key of the anchor that is a node's name. No label can have it."""


class NodeIndex:
    def __init__(self) -> None:
        self._labels: dict[NodeInfo, Mapping[str, str]] = {}  # as they were indexed
        self._by_key: dict[str, dict[str, list[NodeInfo]]] = {}  # only keys that some selector has used

    def put(self, node: NodeInfo) -> None:
        if self._labels.get(node) != node.labels:
            self.remove(node)
            self._labels[node] = node.labels
            for key, by_value in self._by_key.items():
                if (value := _value(key, node.name, node.labels)) is not None:
                    by_value.setdefault(value, []).append(node)

    def remove(self, node: NodeInfo) -> None:
        if (labels := self._labels.pop(node, None)) is not None:
            for key, by_value in self._by_key.items():
                if (value := _value(key, node.name, labels)) is not None:
                    by_value[value].remove(node)
                    if not by_value[value]:
                        del by_value[value]

    def nodes(self, anchors: Anchors) -> Collection[NodeInfo]:
        if anchors is None:
            return self._labels.keys()
        return {node: None for anchor in anchors for node in self._having(*anchor)}

    def anchors_of(self, selector: NodeSelector | None) -> Anchors:
        if selector is None:
            return None
        anchors: list[Anchor] = []
        for term in selector.node_selector_terms:
            if (of_term := self._rarest(_choices(term))) is None:
                return None
            anchors += of_term
        return anchors

    def anchors_of_labels(self, selector: LabelSelector) -> Anchors:
        exact = [[label] for label in selector.match_labels.items()]
        return self._rarest([*exact, *_listed(selector.match_expressions)])

    def _rarest(self, choices: list[list[Anchor]]) -> Anchors:
        if len(choices) == 1:
            return choices[0]
        return min(choices, key=lambda each: sum(len(self._having(*one)) for one in each), default=None)

    def _having(self, key: str, value: str) -> Collection[NodeInfo]:
        if key not in self._by_key:
            by_value: dict[str, list[NodeInfo]] = {}
            for node, labels in self._labels.items():
                if (own := _value(key, node.name, labels)) is not None:
                    by_value.setdefault(own, []).append(node)
            if not by_value:  # keys come from users, so only those of real labels are kept
                return ()
            self._by_key[key] = by_value
        return self._by_key[key].get(value, ())


class Anchored(Generic[T]):
    """Things that each concern the nodes of a selector."""

    def __init__(self) -> None:
        self._anchors: dict[T, Anchors] = {}
        self._by_anchor: dict[Anchor | None, dict[T, None]] = {}

    def __len__(self) -> int:
        return len(self._anchors)

    def add(self, item: T, anchors: Anchors) -> None:
        self._anchors[item] = anchors
        for anchor in (None,) if anchors is None else anchors:
            self._by_anchor.setdefault(anchor, {})[item] = None

    def remove(self, item: T) -> Anchors:
        anchors = self._anchors.pop(item)
        for anchor in (None,) if anchors is None else set(anchors):
            del self._by_anchor[anchor][item]
            if not self._by_anchor[anchor]:
                del self._by_anchor[anchor]
        return anchors

    def near(self, node: NodeInfo) -> Iterator[T]:
        """Those whose selector may match the node. One may come twice."""
        for anchor in (None, (NAME, node.name), *node.labels.items()):
            if anchor in self._by_anchor:
                yield from self._by_anchor[anchor]


def _value(key: str, name: str, labels: Mapping[str, str]) -> str | None:
    return name if key == NAME else labels.get(key)


def _choices(term: NodeSelectorTerm) -> list[list[Anchor]]:
    names = [[(NAME, name) for _, name in each] for each in _listed(term.match_fields)]
    return names + _listed(term.match_expressions)


def _listed(requirements: Iterable[Requirement]) -> list[list[Anchor]]:
    return [[(each.key, value) for value in each.values] for each in requirements if each.operator == "In"]
