"""The local copy of one kind: objects by key, with indexes and subscribers."""

from collections.abc import Callable, Hashable, ItemsView, Iterable, KeysView, ValuesView
from typing import Any, Generic, TypeAlias, TypeVar

from kuberuntime.kinds import metadata_of

T = TypeVar("T")
Handler: TypeAlias = Callable[[T | None, T | None], object]


class _Index(Generic[T]):
    def __init__(self, terms_of: Callable[[T], Iterable[Hashable]]) -> None:
        self.terms_of = terms_of
        self.buckets: dict[Hashable, dict[str, T]] = {}

    def add(self, key: str, value: T) -> None:
        for term in self.terms_of(value):
            self.buckets.setdefault(term, {})[key] = value

    def discard(self, key: str, value: T) -> None:
        for term in self.terms_of(value):
            bucket = self.buckets.get(term)
            if bucket and bucket.pop(key, None) is not None and not bucket:
                del self.buckets[term]


class Store(Generic[T]):
    """Values by "namespace/name", or by name for a kind without namespaces.

    Handlers run synchronously, after the store has changed: `(None, new)`, `(old, new)` or `(old, None)`.
    A value equal to the last one calls nobody. One with another `uid` is a removal and then an addition.
    """

    def __init__(self) -> None:
        self.served = True  # False while the API server does not know the kind
        self.synced = False  # True once it has been filled for the first time
        self.forbidden: str = ""  # the refusal, while we may not read an optional kind
        self.unreadable: dict[str, str] = {}  # key: why its latest version could not be read
        self._values: dict[str, T] = {}
        self._indexes: dict[str, _Index[T]] = {}
        self._handlers: tuple[Handler[T], ...] = ()
        self._on_forbidden: tuple[Callable[[], object], ...] = ()

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def get(self, key: str) -> T | None:
        return self._values.get(key)

    def keys(self) -> KeysView[str]:
        return self._values.keys()

    def values(self) -> ValuesView[T]:
        """A live view: copy it before an `await`."""
        return self._values.values()

    def items(self) -> ItemsView[str, T]:
        return self._values.items()

    def subscribe(self, handler: Handler[T]) -> None:
        """Calls the handler for what is here already, and then for every change."""
        self._handlers += (handler,)
        for value in list(self._values.values()):
            handler(None, value)

    def on_forbidden(self, handler: Callable[[], object]) -> None:
        """Calls the handler at each change of `forbidden`: before the values go, and after they are back."""
        self._on_forbidden += (handler,)

    def set_forbidden(self, refusal: str) -> None:
        if refusal != self.forbidden:
            self.forbidden = refusal
            for handler in self._on_forbidden:
                handler()

    def index(self, name: str, terms_of: Callable[[T], Iterable[Hashable]]) -> None:
        """Files each value under its terms, for `lookup`. The first index of a name stays."""
        if name not in self._indexes:
            index = self._indexes[name] = _Index(terms_of)
            for key, value in self._values.items():
                index.add(key, value)

    def lookup(self, name: str, term: Hashable) -> list[T]:
        bucket = self._indexes[name].buckets.get(term)
        return list(bucket.values()) if bucket else []

    def put(self, value: T, key: str | None = None) -> None:
        key = key or metadata_of(value).key
        old = self._values.get(key)
        if old is not None:
            if old == value:
                return
            if _uid(old) != _uid(value):
                try:
                    self.remove(key)
                finally:
                    self._change(key, None, value)
                return
        self._change(key, old, value)

    def remove(self, key: str) -> None:
        if (old := self._values.get(key)) is not None:
            self._change(key, old, None)

    def _change(self, key: str, old: T | None, new: T | None) -> None:
        if new is None:
            del self._values[key]
        else:
            self._values[key] = new
        for index in self._indexes.values():
            if old is not None:
                index.discard(key, old)
            if new is not None:
                index.add(key, new)
        # One handler's fault must not hide the change from the others.
        fault = None
        for handler in self._handlers:
            try:
                handler(old, new)
            except Exception as error:
                fault = fault or error
        if fault is not None:
            raise fault


def _uid(value: Any) -> object:
    if isinstance(value, dict):
        return value.get("metadata", {}).get("uid")
    return getattr(value, "uid", None)
