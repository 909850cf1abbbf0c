from collections.abc import Iterable, Sequence

from fluxion.devices.inventory import Inventory
from fluxion.devices.model import Claim, Pick, Want
from fluxion.pack.appraiser import Appraiser
from fluxion.pack.model import Cause

class DeviceBook(Appraiser):
    """Gives out the devices of its inventory. A bad number is a KeyError."""

    def __init__(self, cause: Cause) -> None: ...
    @property
    def inventory(self) -> Inventory: ...
    def add_demand(self, claims: Sequence[Claim], keeps: Sequence[int] = ()) -> int:
        """What one pod asks for. The pod also joins the allocations that it `keeps`, from whichever node."""
    def drop_demand(self, number: int) -> None: ...
    def gave_up(self, number: int) -> bool:
        """Whether, since the last call, the search for this demand's devices on a node ran out of budget."""
    def set_mix(self, wants: Iterable[Want]) -> None:
        """The pods to keep cards usable for. Their shapes and columns must last until the next call. Touch the book."""

    # An allocation is the devices of one claim.
    def add_allocation(self) -> int: ...
    def set_allocation(
        self, number: int, devices: Iterable[int], shares: Iterable[tuple[int, int]] = ()
    ) -> None:
        """From now on the allocation holds these devices, free or not, unless all of its tickets are suspended.

        `shares` pairs more devices with the share that it holds of each.
        """
    def pin(self, number: int) -> None:
        """Make a ticket's allocation the caller's too, as if it had been added and set."""
    def drop_allocation(self, number: int) -> None:
        """From now on the allocation holds its devices only for the tickets that remain."""

    # A ticket is one pod's use of some allocations.
    def join(self, allocations: Iterable[int]) -> int: ...
    def leave(self, ticket: int) -> None: ...
    def allocations_of(self, ticket: int) -> list[int]:
        """Those that it joined; or one for each claim of its demand, and then those that the demand keeps."""
    def picks(self, ticket: int, number: int) -> list[list[Pick]]:
        """What the search chose for each claim of the demand."""
