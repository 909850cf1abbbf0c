"""What a match answers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from fluxion.walk.planner import Booking


class Resource(Struct, frozen=True, gc=False):
    amount: int
    exclusive: bool


class _Job:
    __slots__ = ("_booking", "_resources", "at", "jobid")

    def __init__(self, jobid: int, booking: Booking) -> None:
        self.jobid = jobid
        self.at = booking.start
        self._booking = booking
        self._resources: dict[str, Resource] | None = None

    @property
    def resources(self) -> dict[str, Resource]:
        """By containment path, with the shared ancestors."""
        if self._resources is None:
            self._resources = self._booking.resources()
        return self._resources

    def vertices(self) -> dict[int, tuple[int, bool]]:
        """The same by the graph's vertex numbers: the amount, and whether it is exclusive."""
        return self._booking.vertices()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(jobid={self.jobid}, at={self.at})"


class Allocation(_Job):
    """The job has its resources now."""

    __slots__ = ()


class Reservation(_Job):
    """The job has its resources from `at` on."""

    __slots__ = ()


class NoFit(Struct, frozen=True):
    reason: str
    """Which resource ran out, and where."""
    satisfiable: bool
    """Whether the jobspec would fit on the graph with nothing taken and nothing down."""

    def __bool__(self) -> bool:
        return False
