"""What a gang asks for: groups of alike pods, under topology constraints that nest."""

from collections.abc import Iterator
from typing import TypeAlias

from msgspec import Struct


class Within(Struct, frozen=True, gc=False):
    """How close together the pods under a request must be. A key is a node property (a label).

    A node that lacks a key is in no domain of it.
    """

    required: str | None = None
    """Every pod is in one domain of this key."""
    preferred: tuple[str, ...] = ()
    """Narrowest first. One domain of the first key that has room, else of the next, and so on; at each
    key that was too narrow, as few domains as there is room for."""
    beside: tuple[int, ...] = ()
    """Node vertices where the job already runs. Their domain is the required one, and preferred."""


class Slot(Struct, frozen=True, gc=False):
    """`count` pods of one shape, of which at least `minimum` must be placed."""

    shape: int
    minimum: int
    count: int
    within: Within | None = None


class Group(Struct, frozen=True, gc=False):
    """At least `minimum` pods in all, and each child's own minimum."""

    children: "tuple[Slot | Group, ...]"
    minimum: int = 0
    within: Within | None = None


Request: TypeAlias = Slot | Group


def slots_of(request: Request) -> Iterator[Slot]:
    """Depth first, as in a plan."""
    if isinstance(request, Slot):
        yield request
    else:
        for child in request.children:
            yield from slots_of(child)
