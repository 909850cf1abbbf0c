from collections.abc import Sequence

from fluxion.numa.model import NumaDemand, NumaTopology, Table
from fluxion.pack.layer import Layer

class NumaBook(Layer):
    """A node that was never set has room for anything."""

    reorders: bool
    """Whether the search may have pods admitted in another order than its own. Only unlike pods gain by it."""

    def __init__(self, everywhere: bool = False) -> None:
        """With `everywhere`, a pod is charged to every zone of its node."""
    def add_demand(self, demand: NumaDemand) -> int: ...
    def drop_demand(self, demand: int) -> None:
        """No shape may use the demand any more. Its tickets stay valid."""
    def set_node(
        self,
        node: int,
        topology: NumaTopology,
        free: Sequence[Table],
        shares: dict[int, list[Table]] | None = None,
        closed: bool = False,
    ) -> None:
        """What is free in each world, and what each ticket would give back there.

        The node's other tickets hold nothing from now on. A closed node takes no pod that it could refuse.
        """
    def clear_node(self, node: int) -> None: ...
    def new_ticket(self, node: int) -> int:
        """For a pod that the search did not place. The ticket holds nothing until `set_node` says so."""
    def share(self, ticket: int) -> Table | None:
        """What the ticket holds in the likeliest world."""
    def serial(self, ticket: int) -> int:
        """Grows with each ticket, so it tells the order in which pods were found to fit."""
    def is_reordered(self, node: int) -> bool:
        """Whether the pods that the search has just put there must be bound in the order of `rank`."""
    def rank(self, ticket: int) -> tuple[int, int]: ...
    def send_to_back(self, ticket: int) -> None:
        """Give the ticket the highest serial."""
