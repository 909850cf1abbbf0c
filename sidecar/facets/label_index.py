"""Finds the few pods that a selector might pick, and the few selectors that might pick a pod."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic, TypeAlias, TypeVar

from kuberuntime.objects.meta import LabelSelector
from sidecar.state.records import PodInfo

T = TypeVar("T")

Label: TypeAlias = tuple[str, str | None]
"""With None, any value of the key."""


class LabelIndex(Generic[T]):
    """Selectors are filed under one requirement each, and pods only under the keys that those name."""

    def __init__(self, pods: Mapping[str, PodInfo]) -> None:
        self._all_pods = pods
        self._labels: dict[T, Sequence[Label | None]] = {}
        self._owners: dict[Label | None, dict[T, None]] = {}
        self._key_users: Counter[str] = Counter()
        self._pods: dict[str, dict[str, dict[int, PodInfo]]] = {}  # by key, value and seat

    def __bool__(self) -> bool:
        return bool(self._labels)

    def add(self, owner: T, selector: LabelSelector | None) -> None:
        labels = self._labels[owner] = min(_requirements(selector), key=self._crowding, default=(None,))
        for label in labels:
            self._owners.setdefault(label, {})[owner] = None
            if label:
                self._key_users[label[0]] += 1

    def remove(self, owner: T) -> None:
        for label in self._labels.pop(owner):
            del self._owners[label][owner]
            if not self._owners[label]:
                del self._owners[label]
            if label:
                self._key_users[label[0]] -= 1
                if not self._key_users[label[0]]:
                    del self._key_users[label[0]]
                    self._pods.pop(label[0], None)

    def owners_for(self, labels: Mapping[str, str]) -> Iterator[T]:
        yield from self._owners.get(None, ())
        for key, value in labels.items():
            if key in self._key_users:
                yield from self._owners.get((key, value), ())
                yield from self._owners.get((key, None), ())

    def pods_for(self, owner: T) -> Iterator[PodInfo]:
        for label in self._labels[owner]:
            if label is None:
                yield from self._all_pods.values()
                continue
            by_value = self._by_value(label[0])
            for pods in by_value.values() if label[1] is None else [by_value.get(label[1], {})]:
                yield from pods.values()

    def add_pod(self, info: PodInfo) -> None:
        for key, value in info.labels.items() if self._pods else ():
            if key in self._pods:
                self._pods[key].setdefault(value, {})[info.seat] = info

    def remove_pod(self, info: PodInfo, labels: Mapping[str, str]) -> None:
        for key, value in labels.items() if self._pods else ():
            if pods := self._pods.get(key, {}).get(value):
                pods.pop(info.seat, None)
                if not pods:
                    del self._pods[key][value]

    def _by_value(self, key: str) -> dict[str, dict[int, PodInfo]]:
        if key not in self._pods:
            by_value = self._pods[key] = {}
            for info in self._all_pods.values():
                if key in info.labels:
                    by_value.setdefault(info.labels[key], {})[info.seat] = info
        return self._pods[key]

    def _crowding(self, labels: Iterable[Label | None]) -> int:
        """So that many jobs' selectors are filed under each job's own label, and not one that they share."""
        return sum(len(self._owners.get(label, ())) for label in labels)


def _requirements(selector: LabelSelector | None) -> list[Sequence[Label | None]]:
    """Every match has one label of each. Those that name their values come first."""
    if selector is None:
        return [()]
    expressions = selector.match_expressions
    return [
        *([label] for label in selector.match_labels.items()),
        *(
            [(each.key, value) for value in dict.fromkeys(each.values)]
            for each in expressions
            if each.operator == "In"
        ),
        *([(each.key, None)] for each in expressions if each.operator == "Exists"),
    ]
