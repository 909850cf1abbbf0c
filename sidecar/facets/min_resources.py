"""A PodGroup's minResources, as a part of the request, so that estimates, reservations and preemption see it too.

Operators mostly write just the sum of the pods' requests, and then there is nothing to add. An excess is cut into
small pieces, which the search places as it does pods, on any node. They must fit, but are never held.
"""

from fluxion.pack.request import Group, Request, Slot
from kuberuntime.quantity import format_amount
from sidecar.api.wire import Attempt, Part
from sidecar.facets.base import Facet, LimitsGangs
from sidecar.state.context import Context

# Pieces are as small as these counts allow, since a node's remainder below one piece is lost.
_USUAL_PIECES = 256
_MOST_PIECES = 8192
_KEPT_SHAPES = 32
_COARSEST = {"cpu": 1000, "memory": 2**30, "ephemeral-storage": 2**30}


def excess(attempt: Attempt) -> dict[str, int]:
    """What minResources asks for beyond the least that the gang's minimum takes."""
    beyond = {}
    for name, total in attempt.min_resources.items():
        taken, _ = _split_at_minimum(attempt.tree, [shape.requests.get(name, 0) for shape in attempt.shapes])
        if total > sum(taken):
            beyond[name] = total - sum(taken)
    return beyond


def _split_at_minimum(part: Part, by_shape: list[int]) -> tuple[list[int], list[int]]:
    """The amounts of the smallest pods that meet every minimum under the part, and those of the other pods."""
    taken: list[int] = []
    rest = [] if part.shape is None else [by_shape[part.shape]] * len(part.members)
    for each in part.parts:
        inner_taken, inner_rest = _split_at_minimum(each, by_shape)
        taken += inner_taken
        rest += inner_rest
    rest.sort()
    more = max(part.minimum - len(taken), 0)
    return taken + rest[:more], rest[more:]


class MinResources(Facet, LimitsGangs):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._book = context.book
        self._shapes: dict[tuple[str, int], int] = {}  # of the pieces, by resource and size

    def gate(self, attempt: Attempt, request: Request) -> Request:
        """The result holds until the next call."""
        if not (attempt.min_resources and (amounts := excess(attempt))):
            return request
        while len(self._shapes) > _KEPT_SHAPES:
            self._book.drop_shape(self._shapes.pop(next(iter(self._shapes))))
        slots = []
        for name, total in amounts.items():
            size = max(min(total // _USUAL_PIECES, _COARSEST.get(name, 1)), -(-total // _MOST_PIECES))
            if (name, size) not in self._shapes:
                self._shapes[name, size] = self._book.add_shape({name: size})
            slots.append(Slot(self._shapes[name, size], total // size, total // size))
        return Group((request, *slots))

    def shortage(self, attempt: Attempt) -> tuple[str, str]:
        asked, total_free = attempt.min_resources, self._book.total_free
        wanted_at_all = (name for name, amount in asked.items() if amount > 0)
        name = min(wanted_at_all, key=lambda name: total_free(name) / asked[name])
        wanted, free = asked[name], total_free(name)
        said = f"minResources asks for {format_amount(name, wanted)} {name}, and the cluster has "
        said += f"{format_amount(name, max(free, 0))} free"
        return (
            "resources",
            said if free < wanted else f"{said}, but too little of it beside the pods is usable",
        )
