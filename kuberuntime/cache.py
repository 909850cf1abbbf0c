"""Where readers get their stores, and a cache that is filled by hand."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from kuberuntime import kinds
from kuberuntime.kinds import Json, Kind, metadata_of
from kuberuntime.selectors import matches_labels, parse_selector
from kuberuntime.store import Store

T = TypeVar("T")
U = TypeVar("U")


class Cache(Protocol):
    def store(self, kind: Kind[T], fields: str | None = None, labels: str | None = None) -> Store[T]:
        """The one shared store for this kind and these selectors, which are written as in a query."""

    def digest(
        self,
        kind: Kind[T],
        transform: Callable[[T], U | None],
        fields: str | None = None,
        may_lag: bool = False,
    ) -> Store[U]:
        """A store that keeps only `transform(object)`, or nothing where that is None.

        Changes that leave the digest equal call no handler. Give the digest a `uid` attribute to have a
        recreated object delivered as a removal and an addition. A ValueError marks the object unreadable.
        If it `may_lag`, `catch_up` only waits until it is filled, since a list reads every object of its kind.
        """

    async def synced(self) -> None:
        """Waits until every store asked for so far has been filled."""

    async def catch_up(self, kind: Kind[Any] | None = None) -> None:
        """Waits until each store (of `kind`) is filled, and at least as new as a consistent read made now."""


@dataclass(frozen=True, slots=True)
class Feed:
    """The way into one store."""

    store: Store[Any]
    transform: Callable[[Any], Any] | None = None

    def put(self, key: str, obj: Any) -> None:
        """An object that cannot be digested keeps its last good value: a pod must not lose its room."""
        store = self.store
        if self.transform is not None:
            try:
                obj = self.transform(obj)
            except ValueError as error:
                store.unreadable[key] = str(error)
                return
        if store.unreadable:
            store.unreadable.pop(key, None)
        if obj is None:
            store.remove(key)
        else:
            store.put(obj, key)

    def remove(self, key: str) -> None:
        self.store.unreadable.pop(key, None)
        self.store.remove(key)


@dataclass(frozen=True, slots=True)
class _View:
    kind: Kind[Any]
    admits: Callable[[Any], bool]
    feed: Feed

    def offer(self, kind: Kind[Any], key: str, obj: Any) -> None:
        if kind.type is not self.kind.type:
            obj = self.kind.from_dict(kind.to_dict(obj))
        if self.admits(obj):
            self.feed.put(key, obj)
        else:
            self.feed.remove(key)


class StaticCache:
    """A `Cache` for tests, snapshots and simulations. Changes reach its stores at once."""

    def __init__(self, objects: Iterable[Any] = ()) -> None:
        self._objects: dict[Kind[Json], dict[str, tuple[Kind[Any], Any]]] = {}
        self._views: dict[Kind[Json], list[_View]] = {}
        self._shared: dict[tuple[Kind[Any], str, str], Store[Any]] = {}
        self._forbidden: dict[Kind[Json], str] = {}
        for obj in objects:
            self.put(obj)

    def store(self, kind: Kind[T], fields: str | None = None, labels: str | None = None) -> Store[T]:
        scope = (kind, fields or "", labels or "")
        if scope not in self._shared:
            self._shared[scope] = self._open(*scope, None)
        return self._shared[scope]

    def digest(
        self,
        kind: Kind[T],
        transform: Callable[[T], U | None],
        fields: str | None = None,
        may_lag: bool = False,
    ) -> Store[U]:
        return self._open(kind, fields or "", "", transform)

    async def synced(self) -> None:
        pass

    async def catch_up(self, kind: Kind[Any] | None = None) -> None:
        pass

    def put(self, obj: Any, kind: Kind[Any] | None = None) -> None:
        """Adds or replaces a typed object or a manifest. The scheme usually knows its kind."""
        kind = kind or _kind_of(obj)
        if isinstance(obj, dict):
            kind = kind.raw
        key = metadata_of(obj).key
        self._objects.setdefault(kind.raw, {})[key] = (kind, obj)
        for view in self._views.get(kind.raw, ()):
            view.offer(kind, key, obj)

    def remove(self, kind: Kind[Any], key: str) -> None:
        self._objects.get(kind.raw, {}).pop(key, None)
        for view in self._views.get(kind.raw, ()):
            view.feed.remove(key)

    def forbid(self, kind: Kind[Any], refusal: str) -> None:
        """Marks the stores of a kind that could not be read; with "", one that can be again."""
        self._forbidden[kind.raw] = refusal
        for view in self._views.get(kind.raw, ()):
            view.feed.store.set_forbidden(refusal)

    def objects(self) -> Iterator[tuple[Kind[Any], Any]]:
        """Everything held, as it was put, each with its kind."""
        for of_one_kind in self._objects.values():
            yield from of_one_kind.values()

    def _open(
        self, kind: Kind[Any], fields: str, labels: str, transform: Callable[[Any], Any] | None
    ) -> Store[Any]:
        view = _View(kind, _filter(kind, fields, labels), Feed(Store(), transform))
        self._views.setdefault(kind.raw, []).append(view)
        for key, (held_as, obj) in self._objects.get(kind.raw, {}).items():
            view.offer(held_as, key, obj)
        view.feed.store.synced, view.feed.store.forbidden = True, self._forbidden.get(kind.raw, "")
        return view.feed.store


def _kind_of(obj: Any) -> Kind[Any]:
    if isinstance(obj, dict):
        name = f"{obj.get('kind')} in {obj.get('apiVersion')}"
        kind = kinds.lookup(obj.get("apiVersion", ""), obj.get("kind", ""))
    else:
        name = type(obj).__name__
        kind = next((each for each in kinds.registered() if each.type is type(obj)), None)
    if kind is None:
        raise ValueError(f"{name} is not a known kind")
    return kind


def _filter(kind: Kind[Any], fields: str, labels: str) -> Callable[[Any], bool]:
    by_labels = parse_selector(labels)
    by_fields = [
        (_getter(kind, each.key), each.values, each.operator == "In")
        for each in parse_selector(fields).match_expressions
    ]

    def admits(obj: Any) -> bool:
        for get, values, wanted in by_fields:
            if (get(obj) in values) != wanted:
                return False
        return not labels or matches_labels(by_labels, metadata_of(obj).labels)

    return admits


def _getter(kind: Kind[Any], path: str) -> Callable[[Any], str]:
    """Of a field that holds text."""
    if kind.type is dict:
        return lambda obj: reduce(lambda part, name: part.get(name) or {}, path.split("."), obj) or ""
    return attrgetter(re.sub("([A-Z])", r"_\1", path).lower())
