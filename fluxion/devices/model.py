"""What a pod asks of a DeviceBook. Devices, columns and allocations are numbers that the book gave out."""

from msgspec import Struct

ALL = -1
"""As a count: every selected device that the node reaches. There must be one, and all must be free."""
WHOLE = 0
"""As a share: the device, with no other holder."""


class Option(Struct, frozen=True, gc=False):
    """One way to serve a request: `count` devices whose value in `column` is not 0.

    Of a shareable device it takes a share, whose number is that value less 1. Other requests may take more of it.
    """

    column: int
    count: int = 1
    admin: bool = False
    """The request may be given devices in use, and does not occupy them."""
    constraints: tuple[int, ...] = ()
    """Indexes into its claim's constraints."""


class OnSite(Struct, frozen=True, gc=False):
    """Serves a request with no device, on a node whose value in `column` is not 0.

    Pods that share the claim must be on nodes of one value.
    """

    column: int


class Constraint(Struct, frozen=True, gc=False):
    """The devices all have a value in `column`: the same one, or with `distinct`, each its own."""

    column: int
    distinct: bool = False


class Claim(Struct, frozen=True, gc=False):
    requests: tuple[tuple[Option | OnSite, ...], ...]
    """The options of each request, best first."""
    constraints: tuple[Constraint, ...] = ()
    shared: int | None = None
    """An empty allocation. The first pod placed fills it, and the other pods must reach the same devices."""


class Pick(Struct, frozen=True, gc=False):
    request: int
    option: int
    device: int | None
    """None for an OnSite."""
    share: int = WHOLE


class Piece(Struct, frozen=True, gc=False):
    """A device, as a part of its card."""

    device: int
    draws: tuple[tuple[int, int], ...] = ()
    """An index into the card's counters, and how much of that counter the device takes while anyone holds it."""
    capacities: tuple[tuple[int, int], ...] | None = None
    """The name and size of each capacity that shares take from. None unless the device is shareable."""


class Want(Struct, frozen=True, gc=False):
    """A kind of pod that the cluster gets: the amounts of a shape of the PoolBook, and `count` devices of `column`."""

    shape: int
    column: int
    count: int
    weight: float
