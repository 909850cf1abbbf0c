"""The request tree: what a Flux jobspec and a Kubernetes gang both compile to."""

from typing import Literal

from msgspec import Struct

SLOT = "slot"
GANG = "gang"


class Count(Struct, frozen=True, gc=False):
    """The series min, min <operator> operand, ... up to max (None: no bound). The largest that fits wins."""

    min: int = 1
    max: int | None = 1
    operator: Literal["+", "*", "^"] = "+"
    operand: int = 1


class Within(Struct, frozen=True, gc=False):
    """How close together the slots under a request must be. A key is a node property (a label).

    A node that lacks a key is in no domain of it.
    """

    required: str | None = None
    """Every slot is in one domain of this key."""
    preferred: tuple[str, ...] = ()
    """Narrowest first. One domain of the first key that has room, else of the next, and so on; at each
    key that was too narrow, as few domains as there is room for."""
    beside: tuple[int, ...] = ()
    """Node vertices where the job already runs. Their domain is the required one, and preferred."""


class Request(Struct, frozen=True):
    """So many of one type of resource, each with its children.

    A jobspec names vertex types, and slots that gather them. A gang is a `GANG` over further `GANG`s and
    `SLOT`s. There a slot is a pod with a `shape`, and `count.min` is the fewest slots, in all, that may be
    placed under the request; a slot's `count.max` is how many such pods there are.
    """

    type: str
    count: Count = Count()
    children: tuple["Request", ...] = ()
    exclusive: bool | None = None
    label: str | None = None
    unit: str | None = None
    within: Within | None = None
    shape: int | None = None
    """What one slot takes from a node's pools, as interned by the ledger that it will be matched on."""
