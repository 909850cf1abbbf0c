from collections.abc import Iterable

class Stock:
    """Devices on shelves, the nodes that reach each shelf, and columns of facts. A bad number is a KeyError."""

    def add_device(self) -> int: ...
    def discard_device(self, number: int) -> bool:
        """Forget it, unless it lies on a shelf or a grant lists it."""
    def add_shelf(self) -> int: ...
    def fill_shelf(self, number: int, devices: Iterable[int], partial: bool = False) -> None:
        """Devices are tried in this order. A node that reaches a `partial` shelf cannot serve ALL."""
    def drop_shelf(self, number: int) -> None: ...
    def set_reach(self, node: int, shelves: Iterable[int]) -> None:
        """Shelves are tried in this order."""
    def add_column(self, of_sites: bool = False) -> int:
        """A number for each device, or for each node; 0 at first."""
    def set_value(self, column: int, index: int, value: int) -> None: ...
    def drop_column(self, number: int) -> None:
        """No demand may still use it."""
