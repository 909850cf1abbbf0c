"""Bytes from lists and watches in, objects out.

A whole page or chunk is decoded in one call. Only if that fails is it taken apart, so that one bad
object costs time and never hides the others.
"""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from kuberuntime.errors import ApiError, api_error
from kuberuntime.kinds import Kind, metadata_of, trim
from kuberuntime.objects.meta import Model, ObjectMeta

T = TypeVar("T")


class Unreadable(NamedTuple):
    problem: str


class Change(NamedTuple):
    """A watch event, or a listed object as ADDED."""

    type: str
    key: str
    version: str
    obj: Any  # of the kind's type, or Unreadable


@dataclass(frozen=True)
class Page:
    changes: list[Change]
    version: str
    next: str


class _ListMeta(Model, frozen=True):
    resource_version: str
    next: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct, Generic[T]):
    metadata: _ListMeta
    items: list[T] | None


class _Event(msgspec.Struct, Generic[T], gc=False):
    type: str
    object: T


class _Names(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Named(Model, frozen=True):
    metadata: _Names = _Names()


class _Status(Model, frozen=True):
    code: int = 0
    reason: str = ""
    message: str = ""


def decode_error(body: bytes | msgspec.Raw, code: int = 0) -> ApiError:
    """From a Status object, or from whatever a proxy sent in its place."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except ValueError:
        status = _Status(message=" ".join(bytes(body)[:200].decode(errors="replace").split()))
    return api_error(code or status.code or 500, status.reason, status.message)


class Decoder:
    """Raises ValueError for bytes that are not a list or a watch event at all."""

    def __init__(self, kind: Kind[Any]) -> None:
        self._kind = kind
        self._list = msgspec.json.Decoder(_List[kind.type])  # type: ignore[name-defined]
        self._events = msgspec.json.Decoder(_Event[kind.type])  # type: ignore[name-defined]

    def page(self, body: bytes) -> Page:
        try:
            listed = self._list.decode(body)
            changes = [_change("ADDED", obj) for obj in listed.items or ()]
        except ValueError:
            listed = msgspec.json.decode(body, type=_List[msgspec.Raw])
            changes = [self._one("ADDED", raw) for raw in listed.items or ()]
        return Page(changes, listed.metadata.resource_version, listed.metadata.next)

    def events(self, lines: bytes) -> list[Change]:
        """Of whole lines. The `obj` of an ERROR event is an ApiError."""
        try:
            events = self._events.decode_lines(lines)
            if all(event.type != "ERROR" for event in events):
                return [_change(event.type, event.object) for event in events]
        except ValueError:
            pass
        raw_events = msgspec.json.Decoder(_Event[msgspec.Raw]).decode_lines(lines)
        return [self._one(event.type, event.object) for event in raw_events]

    def _one(self, type: str, raw: msgspec.Raw) -> Change:
        if type == "ERROR":
            return Change(type, "", "", decode_error(raw))
        try:
            return _change(type, self._kind.decode(raw))
        except ValueError as error:
            names = msgspec.json.decode(raw, type=_Named).metadata
            key = ObjectMeta(names.name, names.namespace).key
            return Change(type, key, names.resource_version, Unreadable(str(error)))


def _change(type: str, obj: Any) -> Change:
    metadata = metadata_of(trim(obj))
    return Change(type, metadata.key, metadata.resource_version, obj)
