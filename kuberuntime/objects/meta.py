"""What every object has: metadata, label selectors, conditions and times."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeAlias

from msgspec import Struct

Quantity: TypeAlias = str | int | float  # custom resources and manifests may hold bare numbers
ResourceList: TypeAlias = dict[str, Quantity]

_LAST_SECOND = 253_402_300_799  # of the year 9999, which users write for "for ever", and RFC 3339 cannot pass


class Model(Struct, frozen=True, rename="camel", omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Frozen, because cached objects and absent parts are shared; a tree, so the collector can skip it."""


class OwnerReference(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ObjectMeta(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(Model, frozen=True):
    """A top-level object. Its apiVersion and kind live in its `Kind`."""

    metadata: ObjectMeta = ObjectMeta()

    @property
    def uid(self) -> str:
        return self.metadata.uid


class Requirement(Model, frozen=True):
    """One expression of a label selector or a node selector."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Model, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class Condition(Model, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


def find_condition(conditions: tuple[Condition, ...], type: str) -> Condition | None:
    for condition in conditions:
        if condition.type == type:
            return condition
    return None


def split_key(key: str) -> tuple[str, str]:
    """The namespace (empty if there is none) and the name."""
    namespace, _, name = key.rpartition("/")
    return namespace, name


def parse_time(text: str) -> float:
    """RFC 3339 to seconds since the epoch."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def format_time(seconds: float, *, micro: bool = False) -> str:
    """Seconds since the epoch to RFC 3339. Leases and Events insist on microseconds."""
    seconds = min(seconds, _LAST_SECOND)
    if micro:
        return (
            datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").removesuffix("+00:00")
            + "Z"
        )
    return _format_second(seconds // 1)


@lru_cache(1024)
def _format_second(second: float) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat().removesuffix("+00:00") + "Z"
