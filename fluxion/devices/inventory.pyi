from collections.abc import Iterable, Sequence

from fluxion.devices.model import Piece

class Inventory:
    """Devices in slices, the nodes that reach each slice, and columns of facts. A bad number is a KeyError."""

    def add_device(self) -> int: ...
    def discard_device(self, number: int) -> bool:
        """Forget the device, unless a slice, a card or an allocation lists it."""
    def add_card(self, counters: Sequence[int], pieces: Sequence[Piece], wide: bool = False) -> int:
        """Add it before its devices are in a slice. It is `wide` unless a single node reaches them all."""
    def drop_card(self, number: int) -> None:
        """Its devices must have left their slices. They keep their holders, which count in their next card."""
    def add_share(self, amounts: Sequence[tuple[int, int]]) -> int:
        """An amount of each named capacity, on whichever device."""
    def discard_share(self, number: int) -> bool:
        """Forget the share, unless an allocation lists it. No column may still name it."""
    def is_overdrawn(self, device: int) -> bool:
        """Whether more is held than there is, of its capacities or of a counter that it draws on."""
    def add_slice(self) -> int: ...
    def fill_slice(self, number: int, devices: Iterable[int], partial: bool = False) -> None:
        """Devices are tried in this order. A node that reaches a `partial` slice cannot serve ALL."""
    def drop_slice(self, number: int) -> None: ...
    def set_reach(self, node: int, slices: Iterable[int]) -> None:
        """Slices are tried in this order."""
    def add_column(self, of_sites: bool = False) -> int:
        """A number for each device, or for each node; 0 at first."""
    def set_value(self, column: int, index: int, value: int) -> None: ...
    def drop_column(self, number: int) -> None:
        """No demand may still use the column."""
