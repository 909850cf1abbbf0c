"""A facet is one concern of placement: node filters, rules between pods, NUMA, devices or volumes.

It turns what a pod asks for into sieves, rules and layer demands, and keeps them true as the cluster changes.
All but `run` is synchronous and free of I/O. Facets are built before the first node is announced.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fluxion.pack import PoolBook
    from kuberuntime.api import Api
    from kuberuntime.cache import Cache
    from kuberuntime.objects.core import Pod
    from sidecar.api.settings import Settings
    from sidecar.api.wire import Attempt, Member, Seat, Shape
    from sidecar.state.events import ClusterEvents
    from sidecar.state.records import BoundPod, NodeInfo, PodInfo, Recipe


class Unmet(Exception):
    """No node can serve the pod. `cause` is one word, for metrics; `message` is for the pod's condition.

    The gang is tried again once `reshaped` is signalled; with `for_now`, after `freed` as well. `error` says
    that the requirement could not be evaluated.
    """

    def __init__(self, cause: str, message: str, error: bool = False, for_now: bool = False) -> None:
        super().__init__(message)
        self.cause = cause
        self.message = message
        self.error = error
        self.for_now = for_now


@dataclass(frozen=True, slots=True)
class Context:
    """All that a facet may touch. It only reads the dictionaries, but for entering seats of its own."""

    cache: Cache
    book: PoolBook
    settings: Settings
    clock: Callable[[], float]
    """Seconds since 1970."""
    events: ClusterEvents
    nodes: dict[str, NodeInfo] = field(default_factory=dict)
    """By name."""
    vertices: dict[int, NodeInfo] = field(default_factory=dict)
    pods: dict[str, PodInfo] = field(default_factory=dict)
    """By uid."""
    by_seat: dict[int, PodInfo] = field(default_factory=dict)
    """The tenants, and other schedulers' nominees."""


class Facet:
    """Override what you need."""

    index = 0
    """Its place in `Recipe.keys` and `BoundPod.extras`. Set once it is built."""
    edition: Hashable = None
    """When it changes, no earlier recipe is used again."""

    def __init__(self, context: Context) -> None:
        self.context = context

    # Compiling. Members of one shape whose keys are equal share a recipe, which is kept for later attempts.

    def begin(self, attempt: Attempt) -> None:
        """The members of this attempt are about to be compiled."""

    def concerns(self, shape: Shape, members: Sequence[Member]) -> bool:
        """Whether to ask for the key of each of these members. If not, their keys are None."""
        return False

    def key(self, shape: Shape, member: Member) -> Hashable:
        """All that `prepare` depends on, apart from the shape; None for nothing. May raise Unmet."""
        return None

    def prepare(self, recipe: Recipe, key: Any) -> None:
        """Add to a new recipe, and to its `undo`. May raise Unmet."""

    def vet(self, recipe: Recipe) -> None:
        """A recipe, new or old, is about to be searched for. May raise Unmet."""

    def gave_up(self, recipe: Recipe) -> bool:
        """Whether, since `vet`, its layer has passed over a node for lack of budget."""
        return False

    def refused(self, recipe: Recipe) -> None:
        """Pods of this recipe wait."""

    # Slots.

    def fill(self, gang: Sequence[tuple[PodInfo, Seat]]) -> None:
        """Write into each seat what its slot was given."""

    def restore(self, slot: PodInfo, seat: Seat) -> None:
        """A restated slot has a seat but no tickets: attach them. Its recipe may have no keys."""

    # The cluster. A node comes before its tenants, and goes after them.

    def node_added(self, node: NodeInfo) -> None: ...

    def node_changed(self, node: NodeInfo) -> None:
        """Its labels, taints or allocatable did."""

    def node_removed(self, node: NodeInfo) -> None:
        """Its vertex is still there, and will be reused."""

    def digest(self, pod: Pod) -> Hashable:
        """What to keep of a bound pod, in `extras[self.index]`. Runs at every update: be quick, and small."""
        return None

    def seated(self, info: PodInfo) -> None:
        """A new slot, before `fill` or `restore`; or a bound pod that had no slot, and so has no tickets."""

    def bound(self, info: PodInfo) -> None:
        """A slot's pod was seen on its node. It keeps the seat and tickets; `member` and `recipe` go next.

        The uid may be new, where room was held for a pod yet to be made; `member.uid` is the old one. A pod
        that was bound elsewhere than planned is `leaving`, and then `seated`.
        """

    def changed(self, info: PodInfo, old: BoundPod) -> None:
        """A bound pod's digest changed."""

    def leaving(self, info: PodInfo) -> None:
        """A slot's or a bound pod's seat is about to be freed, and its tickets given back."""

    # Time, and writes.

    def tick(self, now: float) -> float | None:
        """Do what is due, and say when to be called again. `news.alarm` asks for an earlier call."""
        return None

    async def run(self, api: Api) -> None:
        """Write to the cluster. Runs only while a shim has a session, and is cancelled when that ends."""


def hooked(facets: Sequence[Facet], hook: str) -> list[Any]:
    """The facets' methods of this name, without those that do nothing."""
    return [
        getattr(facet, hook) for facet in facets if getattr(type(facet), hook) is not getattr(Facet, hook)
    ]
