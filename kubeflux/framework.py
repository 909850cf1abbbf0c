"""What plugin authors import. docs/plugins.md is the guide.

A plugin is a class with the methods of one or more of the protocols below. It is made once for each profile
that enables it, with that profile's `args` as keyword arguments. A method that has nothing to object to
returns None. Where the result is `Outcome`, the method may be `async`, and then has a deadline.
"""

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Protocol, TypeAlias

from kuberuntime.objects.core import Node, Pod

__all__ = [
    "Bind",
    "Code",
    "Cycle",
    "Filter",
    "Gang",
    "Node",
    "Outcome",
    "Permit",
    "Pod",
    "PostBind",
    "PostFilter",
    "PreBind",
    "PreEnqueue",
    "PreFilter",
    "QueueSort",
    "Reserve",
    "Score",
    "Status",
]


class Code(Enum):
    SUCCESS = "Success"
    ERROR = "Error"
    UNSCHEDULABLE = "Unschedulable"
    SKIP = "Skip"


@dataclass(frozen=True, slots=True)
class Status:
    code: Code = Code.SUCCESS
    message: str = ""

    @classmethod
    def unschedulable(cls, message: str) -> "Status":
        """No, for a reason that users should read."""
        return cls(Code.UNSCHEDULABLE, message)

    @classmethod
    def error(cls, message: str) -> "Status":
        """Something went wrong. Raising an exception means the same."""
        return cls(Code.ERROR, message)

    @classmethod
    def skip(cls) -> "Status":
        """From PreFilter: leave out this plugin's Filter and Score. From Bind: let the next plugin bind."""
        return cls(Code.SKIP)


Outcome: TypeAlias = Status | Awaitable[Status | None] | None


@dataclass(frozen=True, slots=True)
class Gang:
    """Pods that are placed together. A lone pod is a gang of one."""

    kind: str
    namespace: str
    name: str
    priority: int
    created: float
    """In seconds since 1970."""
    minimum: int
    pods: Sequence[Pod]
    """The members that are waiting, and ready to be placed."""
    annotations: Mapping[str, str]
    """From the group, else the owning Job, else the pod."""
    deferral: float = 0.0
    """Seconds by which the default order counts it younger, since it is guessed to run long."""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


@dataclass(slots=True)
class Cycle:
    """One attempt to place one gang."""

    gang: Gang
    state: dict[str, Any] = field(default_factory=dict)
    """For plugins' own notes. It lasts as long as the attempt."""
    placement: Sequence[tuple[Pod, str]] = ()
    """Each pod with its node, from Reserve on. Unreserve sees only the pods that were not bound."""


class PreEnqueue(Protocol):
    def pre_enqueue(self, pod: Pod) -> Status | None:
        """Whether the pod counts as a ready member."""


class QueueSort(Protocol):
    def sort_key(self, gang: Gang) -> Any:
        """The lowest goes first."""


class PreFilter(Protocol):
    def pre_filter(self, cycle: Cycle, pod: Pod) -> Outcome:
        """Called for each pod. A refusal stops the gang."""


class Filter(Protocol):
    def filter(self, cycle: Cycle, pod: Pod, node: Node) -> Status | None:
        """Called for one pod of each shape, before the match."""


class Score(Protocol):
    def score(self, cycle: Cycle, pod: Pod, node: Node) -> int:
        """From 0 to 100, for one pod of each shape. The best nodes are filled first."""


class PostFilter(Protocol):
    def post_filter(self, cycle: Cycle, why: Status) -> Outcome:
        """The gang does not fit. `Status()` says that this plugin has seen to it, and stops the others."""


class Reserve(Protocol):
    def reserve(self, cycle: Cycle) -> Outcome:
        """Room is now held for `cycle.placement`."""

    def unreserve(self, cycle: Cycle) -> Outcome:
        """Called in reverse order after any later failure, even if `reserve` never ran."""


class Permit(Protocol):
    def permit(self, cycle: Cycle) -> Outcome:
        """To make the gang wait with its room held, be `async` and wait."""


class PreBind(Protocol):
    def pre_bind(self, cycle: Cycle) -> Outcome:
        """The last step that can fail with no pod bound."""


class Bind(Protocol):
    def bind(self, cycle: Cycle, pod: Pod, node: str, annotations: Mapping[str, str]) -> Outcome:
        """Post the Binding with these annotations and the pod's uid and resourceVersion, or skip."""


class PostBind(Protocol):
    def post_bind(self, cycle: Cycle, pod: Pod, node: str) -> Outcome:
        """For information. A failure here is only logged."""
