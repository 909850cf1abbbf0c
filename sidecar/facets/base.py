"""A facet is one concern of placement: node filters, rules between pods, NUMA, devices, volumes, or a limit.

A facet inherits the protocols that it needs, from here and from `state.followers`, and overrides some of their
hooks. All hooks but `Writes.run` are synchronous and free of I/O. Facets are built before the first node comes.
"""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol, runtime_checkable

from fluxion.pack.request import Request
from kuberuntime.api import Api
from sidecar.api.wire import Attempt, Member, Seat, Shape
from sidecar.state.context import Context
from sidecar.state.records import PodInfo, Recipe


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


class Facet:
    index = 0
    """The facet's place in `Recipe.keys` and `BoundPod.extras`. Set once all are built."""

    def __init__(self, context: Context) -> None:
        self.context = context


@runtime_checkable
class CompilesPods(Protocol):
    """Turns what a pod asks for into node filters, rules and layer demands.

    Members of one shape whose keys are equal share a recipe, which is kept for later attempts.
    """

    index: int
    edition: Hashable = None
    """When the edition changes, no earlier recipe is used again."""

    def begin(self, attempt: Attempt) -> None:
        """The members of this attempt are about to be compiled."""
        return

    def concerns(self, shape: Shape, members: Sequence[Member]) -> bool:
        """Whether to ask for the key of each of these members. If not, their keys are None."""
        return False

    def key(self, shape: Shape, member: Member) -> Hashable:
        """All that `prepare` depends on, apart from the shape; None for nothing. May raise Unmet."""
        return None

    def prepare(self, recipe: Recipe, key: Any) -> None:
        """Add to a new recipe, and to its `undo`. May raise Unmet."""
        return

    def vet(self, recipe: Recipe) -> None:
        """A recipe, new or old, is about to be searched for. May raise Unmet."""
        return

    def gave_up(self, recipe: Recipe) -> bool:
        """Whether, since `vet`, the facet's layer has passed over a node for lack of budget."""
        return False

    def refused(self, recipe: Recipe) -> None:
        """Pods of this recipe wait."""
        return


@runtime_checkable
class LimitsGangs(Protocol):
    """A limit on a gang as a whole. As a part of the request, it counts in estimates and preemption too."""

    def gate(self, attempt: Attempt, request: Request) -> Request:
        """What must fit for the gang to start: the request itself, or the request and more."""

    def shortage(self, attempt: Attempt) -> tuple[str, str]:
        """One word and a message, for a gang whose pods fit and whose gate does not."""


@runtime_checkable
class Assigns(Protocol):
    """Chooses something beneath the node, which the shim must write down before the bind."""

    def fill(self, gang: Sequence[tuple[PodInfo, Seat]]) -> None:
        """Write into each seat what its assumed pod was given."""

    def restore(self, assumed: PodInfo, seat: Seat) -> None:
        """A restated pod has a seat but no tickets: attach them. Its recipe may have no keys."""


@runtime_checkable
class KeepsTime(Protocol):
    def tick(self, now: float) -> float | None:
        """Do what is due, and say when to be called again. `events.alarm` asks for an earlier call."""


@runtime_checkable
class Writes(Protocol):
    async def run(self, api: Api) -> None:
        """Write to the cluster. Runs only while a shim has a session, and is cancelled when that ends."""
