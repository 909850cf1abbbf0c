from collections.abc import Iterable

class Inventory:
    """Devices in slices, the nodes that reach each slice, and columns of facts. A bad number is a KeyError."""

    def add_device(self) -> int: ...
    def discard_device(self, number: int) -> bool:
        """Forget the device, unless a slice or an allocation lists it."""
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
