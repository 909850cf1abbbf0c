from fluxion.policy import Policy
from fluxion.results import Resource
from fluxion.store import Store
from jobspec import Jobspec

HORIZON: int
"""A job that would end this long after now, or later, never ends."""
FOREVER: int

class Booking:
    start: int
    end: int
    def release(self) -> None: ...
    def resources(self) -> dict[str, Resource]: ...
    def vertices(self) -> dict[int, tuple[int, bool]]: ...

class Planner:
    """Who has which vertex when. No vertex may be added to the store, or removed, while the planner lives."""

    def __init__(self, store: Store, policy: Policy) -> None: ...
    def book(self, spec: Jobspec, now: int, or_later: bool) -> Booking | None: ...
    def satisfiable(self, spec: Jobspec) -> bool: ...
    def shortages(self, spec: Jobspec, now: int) -> list[tuple[str, int, int, int]]:
        """For a jobspec that does not fit: the type, the vertex that lacks it, wanted and found. Widest first."""
    def barred(self, spec: Jobspec) -> int:
        """How many nodes the jobspec's constraint rules out."""
    def changed(self, vertex: int) -> None:
        """The vertex's status or properties changed."""
    def rescore(self) -> None: ...
