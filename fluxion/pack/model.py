"""What goes into a gang's search, and what comes out."""

from collections.abc import Collection
from enum import Enum, IntEnum
from math import inf

from msgspec import Struct

UNKNOWN = 1e300
"""The end of a pod that runs to completion, but has not said when."""
NEVER = inf
"""The end of a service."""
MAX_AMOUNT = 2**53
"""Of one resource on one node. It leaves room in int64 for a thousand such pods."""


class Bound(IntEnum):
    """What a rule asks of a counter, in the domain of the node that a pod would take."""

    AT_MOST = 0
    """The count, before this pod, is at most `limit`. A node in no domain passes."""
    NEEDS = 1
    """The count is above 0; or it is 0 everywhere and `may_go_first`. A node in no domain fails."""
    SKEW = 2
    """The count, with this pod's own mark, exceeds the lowest domain's by at most `limit`."""
    PREFER = 3
    """Refuses nothing: each counted pod adds `limit`, which may be negative, to the node's score."""


class Cause(Struct, frozen=True, cache_hash=True, gc=False):
    """Why a node refuses a pod. Where a resource is short, the resource's name stands in for a Cause."""

    word: str
    """One of a small set, for metrics."""
    phrase: str
    """What follows "3 nodes have"."""


RESERVED = Cause("reserved", "room reserved for a gang ahead")
CLOSED = Cause("window", "a NodeReservation in the way")


class Rule(Struct, frozen=True, gc=False):
    """A rule between pods. `cause` is what a refusal blames."""

    counter: int
    bound: Bound
    cause: Cause
    limit: int = 0
    may_go_first: bool = False
    min_domains: int = 0


class Closure(Struct, frozen=True):
    """A time in which a gang may not start on some nodes, whatever its priority."""

    since: float
    until: float
    nodes: Collection[int]


class Terms(Struct, frozen=True, gc=False):
    """Who asks, when, and for how long: what decides which reservations stand in the way."""

    now: float = 0.0
    end: float = UNKNOWN
    """When the pods would end, if they started now."""
    priority: int = 0
    """Reservations of a lower priority are ignored."""
    budget: int = 200_000
    """Steps of backtracking."""
    closures: tuple[Closure, ...] = ()


class Verdict(Enum):
    NEVER = "never"
    """The gang would not fit if every seat were free."""
    NOT_NOW = "not now"
    GAVE_UP = "gave up"
    """The budget ran out, so there may be a fit."""


class Shortfall(Struct, frozen=True):
    """How the pods of one shape fared, taken alone."""

    slot: int
    """The index of one of the shape's slots in the request, depth first."""
    wanted: int
    room_for: int
    rejected: dict[Cause | str, int]
    """Nodes with room for no pod, by cause."""
    exhausted: dict[Cause | str, int]
    """Nodes with room for some, by the cause that allows no more."""
    most_free: dict[str, int]
    """For each resource in `rejected`, the most that one of those nodes has free."""
    nearest: int | None
    """The admitted node that lacks the least for one more."""


class Refusal(Struct, frozen=True):
    verdict: Verdict
    shortfalls: tuple[Shortfall, ...]
    """The slots that lack room by themselves; if none does, and only together they do not fit, all of them."""
    topology: str | None = None
    """The required key, when there is room in the cluster but in none of its domains."""
    best_domain: tuple[str, int] | None = None
    """Then the roomiest domain's value, and its room in pods."""
