"""A gang as it was declared: a tree of roles, each with a minimum."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from dataclasses import replace as amend
from typing import Any, TypeVar

from msgspec.structs import replace

from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.kinds import Kind, metadata_of
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import split_key
from kuberuntime.store import Store
from sidecar.api.ids import GangId, HoldKey

T = TypeVar("T")


@dataclass(slots=True)
class Role:
    """Pods, in any state and of any shapes, or else further roles. `minimum` counts all the pods beneath."""

    minimum: int
    pods: Sequence[Pod] = ()
    roles: Sequence["Role"] = ()
    name: str = ""
    required: str | None = None
    preferred: str | None = None

    def all_pods(self) -> Iterator[Pod]:
        yield from self.pods
        for role in self.roles:
            yield from role.all_pods()

    def without(self, uids: Set[str]) -> "Role":
        return amend(
            self,
            minimum=max(self.minimum - sum(pod.uid in uids for pod in self.all_pods()), 0),
            pods=[pod for pod in self.pods if pod.uid not in uids],
            roles=[role.without(uids) for role in self.roles],
        )

    @property
    def total_minimum(self) -> int:
        """Its own, or the sum of its roles' if that is more."""
        return max(self.minimum, sum(role.total_minimum for role in self.roles))


@dataclass(slots=True)
class Declaration:
    root: Role
    annotations: Mapping[str, str] = field(default_factory=dict)
    """The group object's own."""
    created: str | None = None
    """Else the gang is as old as its oldest waiting pod."""
    priority: int | None = None
    """Else its waiting pods' lowest."""
    timeout: float | None = None
    """How long it may stay half bound."""
    min_resources: dict[str, int] = field(default_factory=dict)
    """What the cluster must have free, in all, before the gang starts."""
    holds: list[HoldKey] = field(default_factory=list)
    """Holds that were taken for these pods before they existed."""
    may_preempt: bool = True
    collected: int = 0
    """Members that succeeded and whose pods have gone. The minimums no longer count them."""
    changes_at: float | None = None
    """When the same objects will read differently."""
    late: frozenset[str] = frozenset()
    """The uids of the stand-ins among the roles' pods. Each is made from a template, for a member that its operator
    makes only once others are bound or running. The minimums count them."""
    keep_room_for: float | None = None
    requeue_after: float | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """The group object's own."""
    queue: str = ""
    """Volcano's."""

    def without_late(self) -> "Declaration":
        """The gang as it can be bound now."""
        return amend(self, root=self.root.without(self.late), late=frozenset()) if self.late else self


@dataclass(frozen=True, slots=True)
class Incomplete:
    """Why there is nothing to place yet."""

    message: str
    reason: str = "WaitingForGang"


@dataclass(frozen=True, slots=True)
class Sources:
    """What a reader is given."""

    cache: Cache
    changed: Callable[[GangId], None]
    """Call when `read` may give another answer for this gang."""
    regroup: Callable[[str], None]
    """Call with a controller's uid when `group_of` may give another answer for the pods that it owns."""
    reread: Callable[[str], None]
    """Call with a controller's uid when `read` may give another answer for the gang of its pods."""
    watched: bool
    """False for a snapshot, where an object that is missing will never show."""

    def declarations(self, kind: Kind[T], shown_as: str) -> Store[T]:
        """The objects of a kind whose names are those of gangs. An update of their status calls nobody."""

        def declared(group: Any) -> Any:
            blank = {"status": type(group.status)()} if hasattr(group, "status") else {}
            return replace(group, metadata=replace(group.metadata, resource_version=""), **blank)

        store: Store[T] = self.cache.digest(kind, declared)
        store.subscribe(
            lambda old, new: self.changed(GangId(shown_as, *split_key(metadata_of(new or old).key)))
        )
        return store

    def priority(self, name: str) -> int | None:
        found = self.cache.store(kinds.PRIORITY_CLASS).get(name)
        return found.value if found else None

    def may_preempt(self, name: str) -> bool:
        found = self.cache.store(kinds.PRIORITY_CLASS).get(name)
        return found is None or found.preemption_policy != "Never"


def missing(store: Store[Any], kind: str, key: str) -> Incomplete:
    if store.forbidden:
        return Incomplete(f"kubeflux may not read {kind} {key}: {store.forbidden}")
    why = store.unreadable.get(key)
    return Incomplete(f"{kind} {key} cannot be read: {why}" if why else f"{kind} {key} does not exist")


def positive(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) > 0):
        raise ValueError(f"{what} must be a whole number above 0, not {text[:40]!r}")
    return int(text)


def index_of(pod: Pod, key: str) -> int | None:
    """The number in a label, else in an annotation."""
    text = pod.metadata.labels.get(key) or pod.metadata.annotations.get(key)
    return number_in(text) if text else None


def number_in(text: str) -> int:
    return int(text) if len(text) < 19 and text.isascii() and text.isdigit() else 0


class Reader(ABC):
    kind: str
    """Unique among readers, and shown to users."""
    has_priority: bool = False
    """Whether its groups may have a priority of their own."""

    @abstractmethod
    def group_of(self, pod: Pod) -> str | None:
        """The name, in the pod's namespace, of the gang of this kind that it belongs to."""

    @abstractmethod
    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        """`key` is "namespace/name". The pods are in rank order. A ValueError is reported on them."""
