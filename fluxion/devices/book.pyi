from collections.abc import Iterable, Sequence

from fluxion.devices.model import Claim, Pick
from fluxion.devices.stock import Stock
from fluxion.pack.layer import Layer

class DeviceBook(Layer):
    """Gives out the devices of its stock. A bad number is a KeyError."""

    def __init__(self, cause: str) -> None: ...
    @property
    def stock(self) -> Stock: ...
    def add_demand(self, claims: Sequence[Claim], keeps: Sequence[int] = ()) -> int:
        """What one pod asks for. It also joins the grants that it `keeps`, from whichever node."""
    def drop_demand(self, number: int) -> None: ...
    def gave_up(self, number: int) -> bool:
        """Whether, since the last call, the search for this demand's devices on a node ran out of budget."""

    # A grant is the devices of one claim.
    def add_grant(self) -> int: ...
    def set_grant(self, number: int, devices: Iterable[int]) -> None:
        """From now on it holds these, free or not, unless all of its tickets are suspended."""
    def drop_grant(self, number: int) -> None:
        """From now on it holds its devices only for the tickets that it still has."""

    # A ticket is one pod's use of some grants.
    def join(self, grants: Iterable[int]) -> int: ...
    def leave(self, ticket: int) -> None: ...
    def picks(self, ticket: int, number: int) -> list[list[Pick]]:
        """What the search chose for each claim of the demand."""
