from collections.abc import Iterable, Mapping, Sequence

from fluxion.pack.layer import Layer
from fluxion.pack.model import Cause, Refusal, Rule, Terms
from fluxion.pack.request import Request
from fluxion.pack.search import Plan
from fluxion.store import Store

class PoolBook:
    """The divisible pools of a store's node vertices, and the seats that pods take in them."""

    def __init__(self, store: Store) -> None: ...

    # Nodes. A node's labels are its properties in the store.
    def set_node(self, node: int, capacity: Mapping[str, int]) -> None: ...
    def relabel(self, node: int) -> None: ...
    def remove_node(self, node: int) -> None:
        """The node's seats must have been freed; reservations lose their part on it."""
    def used(self, node: int) -> dict[str, int]: ...
    def total_free(self, resource: str) -> int: ...
    def touch(self, node: int | None = None) -> None:
        """A layer's books changed on this node (None: anywhere) outside a search."""
    def set_levels(self, keys: Sequence[str]) -> None:
        """The network's label keys, widest first. They order a plan's nodes, so that ranks are neighbours."""

    # A node filter is a verdict and a score for each node. Shapes share filters. Higher scores are taken first.
    def add_node_filter(self, default: Cause | None = None) -> int:
        """Every node, new ones too, starts with this cause of refusal (None: admitted).

        With a cause, the filter and its shapes cost only as much as the nodes that are then set.
        """
    def set_node_filter(self, node_filter: int, node: int, cause: Cause | None, score: int = 0) -> None: ...
    def drop_node_filter(self, node_filter: int) -> None: ...

    # A counter counts marked seats in each domain of a key.
    def add_counter(self, key: str | None, among: int | None = None) -> int:
        """With no key, each node is a domain. With a filter `among`, only admitted nodes take part."""
    def drop_counter(self, counter: int) -> None: ...
    def mark(self, seat: int, counter: int) -> None: ...
    def unmark(self, seat: int, counter: int) -> None: ...

    # A shape is all that the search knows of a pod, and is cheap until first searched for.
    def add_shape(
        self,
        amounts: Mapping[str, int],
        filters: Sequence[int] = (),
        rules: Sequence[Rule] = (),
        marks: Sequence[int] = (),
        demands: Sequence[tuple[Layer, int]] = (),
        spread: bool = False,
    ) -> int:
        """`marks` are the counters that such a pod counts in. `spread` takes the emptiest node, not the fullest."""
    def drop_shape(self, shape: int) -> None:
        """Seats outlive their shape."""

    # A seat is one pod's room.
    def seat(self, node: int, shape: int, end: float, priority: int = 0) -> int:
        """Book a fact: the shape's amounts and marks, whether or not they fit. Layers are left to `attach`."""
    def attach(self, seat: int, layer: Layer, ticket: int) -> None:
        """From now on the ticket is suspended, resumed and given back with the seat."""
    def detach(self, seat: int, layer: Layer) -> int | None: ...
    def ticket(self, seat: int, layer: Layer) -> int | None: ...
    def set_end(self, seat: int, end: float) -> None: ...
    def resize(self, seat: int, shape: int) -> None:
        """The seat takes this shape's amounts, and keeps its marks and tickets."""
    def free(self, seat: int) -> None: ...
    def suspend(self, seats: Iterable[int]) -> None:
        """Suppose that these pods were gone, until `resume`. Plans may be made, and committed, meanwhile."""
    def resume(self, seats: Iterable[int]) -> None: ...
    def seats_below(self, priority: int) -> list[int]: ...

    # Searching changes nothing.
    def plan(self, request: Request, terms: Terms) -> Plan | Refusal:
        """Every minimum or nothing; then as many more as there is room for. Delays no reservation."""
    def plan_minimum(self, request: Request, terms: Terms) -> Plan | None:
        """The minimums alone, and no evidence."""
    def could_ever_fit(self, request: Request, terms: Terms) -> bool: ...
    def commit(self, plan: Plan, end: float, priority: int = 0) -> list[list[int]]:
        """The seats, laid out as `plan.nodes`. Raises ValueError if the books have changed since the plan."""
    def room(self, shape: int, node: int, terms: Terms) -> tuple[int, Cause | str | None]:
        """For how many such pods the node has room, and the cause that allows no more."""
    def admits_any(self, shape: int, nodes: Iterable[int]) -> bool:
        """Whether one of the nodes passes all the shape's filters."""

    # Time. A seat past its end is taken to end a moment from now; it is never free for `plan`.
    def earliest(self, request: Request, terms: Terms) -> Plan | None:
        """The request's minimums at the first time that they fit, around the reservations made so far."""
    def reserve(self, plan: Plan, end: float, priority: int, firm: bool = True) -> int:
        """Keep a plan's room from `plan.at` to `end`, against all that would still be running by then.

        At UNKNOWN, that is everything (the nodes drain). A reservation that is not `firm` counts in
        `earliest` only: it shapes estimates, and holds nobody up.
        """
    def unreserve(self, reservation: int) -> None: ...
    def set_aside(self, reservation: int, aside: bool) -> None:
        """Suppose that the reservation had not been made, or stop supposing so."""
