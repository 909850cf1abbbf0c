"""The kinds of pod that this scheduler has lately seen ask for devices, which shares are placed to leave room for."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from fluxion.devices.book import DeviceBook
from fluxion.devices.model import Option, Want
from sidecar.facets.devices.claims import CompiledClaim
from sidecar.facets.devices.inventory import Column, Inventory
from sidecar.state.context import Context
from sidecar.state.records import Recipe

_HALF_LIFE = 4096  # pods
_KEPT_KINDS = 256
_LEAST_PERIOD = 512  # pods


@dataclass(slots=True)
class _Kind:
    shape: int
    column: Column
    count: int
    weight: float = 0.0
    waits: bool = False


class Mix:
    """A new mix makes every view stale. So it is handed over as the pods seen double, and then once in a period
    that is no shorter than the cluster has nodes: each pod's part of that cost does not grow with the cluster.
    """

    def __init__(self, context: Context, layer: DeviceBook, inventory: Inventory) -> None:
        self._context, self._layer, self._inventory = context, layer, inventory
        self._kinds: dict[Hashable, _Kind] = {}
        self._known = self._new = 0  # pods

    def placed(self, recipe: Recipe, claims: Iterable[CompiledClaim]) -> None:
        for kind in self._kinds_of(recipe, claims):
            kind.weight += 1
        self._new += 1
        if self._new >= min(self._known, max(_LEAST_PERIOD, len(self._context.nodes))):
            self._hand_over()

    def refused(self, recipe: Recipe, claims: Iterable[CompiledClaim]) -> None:
        """However often it is tried, a kind that waits counts as one pod in a period."""
        for kind in self._kinds_of(recipe, claims) if len(self._kinds) < 2 * _KEPT_KINDS else ():
            kind.weight += not kind.waits
            kind.waits = True

    def _kinds_of(self, recipe: Recipe, claims: Iterable[CompiledClaim]) -> list[_Kind]:
        """One for the first choice of each request."""
        found, requests = [], recipe.shape.requests
        for claim in claims:
            columns = {column.id: column for column in claim.columns}
            for options in claim.claim.requests:
                option = next((each for each in options if isinstance(each, Option)), None)
                if option and not option.admin:
                    key = frozenset(requests.items()), option.column, option.count
                    if key not in self._kinds:
                        column = self._inventory.keep(columns[option.column])
                        self._kinds[key] = _Kind(
                            self._context.book.add_shape(requests), column, max(option.count, 1)
                        )
                    found.append(self._kinds[key])
        return found

    def _hand_over(self) -> None:
        ranked = sorted(self._kinds.items(), key=lambda each: -each[1].weight)
        self._kinds = dict(ranked[:_KEPT_KINDS])
        self._layer.set_mix(
            Want(each.shape, each.column.id, each.count, each.weight) for each in self._kinds.values()
        )
        self._context.book.touch()
        for _, kind in ranked[_KEPT_KINDS:]:
            self._context.book.drop_shape(kind.shape)
            self._inventory.release(kind.column)
        for kind in self._kinds.values():
            kind.weight, kind.waits = kind.weight * 0.5 ** (self._new / _HALF_LIFE), False
        self._known, self._new = self._known + self._new, 0
