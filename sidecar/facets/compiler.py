"""Compiles an attempt into the request tree, through recipes that are kept for the next attempt."""

from collections import deque
from collections.abc import Hashable
from itertools import islice
from typing import TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from fluxion.pack.allowance import Allowance
from fluxion.pack.request import Group, Request, Slot, Within
from sidecar.api.wire import Attempt, Member, Part, Shape
from sidecar.facets.base import LimitsGangs
from sidecar.facets.registry import Facets
from sidecar.state.context import Context
from sidecar.state.records import Recipe

_encode = msgspec.msgpack.Encoder().encode
_BRIEFLY = 60.0  # seconds that a recipe with rules is kept, since most are of one job and their counters cost

_Name: TypeAlias = tuple[bytes, tuple[Hashable, ...]]


class Compiled(Struct):
    request: Request
    slots: list[tuple[Recipe, list[Member]]]
    """One for each slot of the request, depth first."""
    gate: Request
    """What must fit for the gang to start: the request, and what the limits add to it."""
    limits: list[LimitsGangs]
    """Those that added something."""
    allowance: Allowance | None = None
    """None unless the limit of a Team concerns the gang."""


class Compiler:
    def __init__(self, context: Context, facets: Facets) -> None:
        self._context, self._levels = context, facets.levels
        self._facets, self._limits = facets.compiling, facets.limits
        self._team_limits = facets.team_limits
        self._no_keys: tuple[Hashable, ...] = (None,) * len(facets.all)
        self._recipes: dict[_Name, Recipe] = {}  # least lately used first
        self._expiries: deque[tuple[float, _Name, Recipe]] = deque()

    def compile(self, attempt: Attempt) -> Compiled:
        """The result holds until the next call. May raise Unmet."""
        self._trim()
        self._levels.settle()
        for facet in self._facets:
            facet.begin(attempt)
        slots: list[tuple[Recipe, list[Member]]] = []
        request = self._request(attempt.tree, attempt.shapes, slots)
        if keys := self._levels.unasked(attempt):
            request = replace(request, within=Within(None, keys, self._beside(attempt.tree)))
        for facet in self._facets:
            for recipe, _ in slots:
                facet.vet(recipe)
        compiled = Compiled(request, slots, request, [], self._team_limits.allowance(attempt, request, slots))
        for limit in self._limits:
            if (gate := limit.gate(attempt, compiled.gate)) is not compiled.gate:
                compiled.gate = gate
                compiled.limits.append(limit)
        return compiled

    def bare(self, shape: Shape) -> Recipe:
        """Its amounts alone, for a pod that must be counted though it can no longer be compiled."""
        return self._recipe(Shape(shape.namespace, shape.requests), self._no_keys)

    def _request(self, part: Part, shapes: list[Shape], slots: list[tuple[Recipe, list[Member]]]) -> Request:
        within = self._within(part) if part.required or part.preferred else None
        if part.shape is None:
            children = tuple(self._request(child, shapes, slots) for child in part.parts)
            return Group(children, part.minimum, within)
        shape = shapes[part.shape]
        alike = [(self._recipe(shape, keys), members) for keys, members in self._by_keys(shape, part.members)]
        slots += alike
        if len(alike) == 1:
            return Slot(alike[0][0].id, part.minimum, len(part.members), within)
        children = tuple(Slot(recipe.id, 0, len(members)) for recipe, members in alike)
        return Group(children, part.minimum, within)

    def _within(self, part: Part) -> Within:
        self._levels.check_key(part.required or "")
        preferred = self._levels.from_(part.preferred) if part.preferred else ()
        return Within(part.required, preferred, self._beside(part))

    def _beside(self, part: Part) -> tuple[int, ...]:
        nodes = self._context.nodes
        return tuple(nodes[name].vertex for name in part.beside if name in nodes)

    def _by_keys(
        self, shape: Shape, members: list[Member]
    ) -> list[tuple[tuple[Hashable, ...], list[Member]]]:
        concerned = [facet for facet in self._facets if facet.concerns(shape, members)]
        if not concerned:
            return [(self._no_keys, members)]
        alike: dict[tuple[Hashable, ...], list[Member]] = {}
        keys = list(self._no_keys)
        for member in members:
            for facet in concerned:
                keys[facet.index] = facet.key(shape, member)
            alike.setdefault(tuple(keys), []).append(member)
        return list(alike.items())

    def _recipe(self, shape: Shape, keys: tuple[Hashable, ...]) -> Recipe:
        name = (_encode(shape), (*keys, *(facet.edition for facet in self._facets)))
        if (recipe := self._recipes.pop(name, None)) is None:
            recipe = self._make(shape, keys)
            if recipe.rules or recipe.marks:
                self._expiries.append((self._context.clock() + _BRIEFLY, name, recipe))
        recipe.refused = False  # until this attempt is refused too
        self._recipes[name] = recipe
        return recipe

    def _make(self, shape: Shape, keys: tuple[Hashable, ...]) -> Recipe:
        recipe, book = Recipe(shape, keys), self._context.book
        try:
            for facet in self._facets:
                facet.prepare(recipe, keys[facet.index])
            amounts = {"pods": 1, **shape.requests}
            recipe.id = book.add_shape(
                amounts, recipe.filters, recipe.rules, recipe.marks, recipe.demands, shape.spreading
            )
        except BaseException:
            _undo(recipe)
            raise
        return recipe

    def _trim(self) -> None:
        while self._expiries and self._expiries[0][0] < (now := self._context.clock()):
            _, name, recipe = self._expiries.popleft()
            if self._recipes.get(name) is not recipe:
                continue
            if recipe.pins or recipe.refused:
                self._expiries.append((now + _BRIEFLY, name, recipe))
            else:
                self._drop(name)
        excess = len(self._recipes) - self._context.settings.limits.shapes
        if excess > 0:
            idle = (name for name, recipe in self._recipes.items() if not recipe.pins)
            for name in list(islice(idle, excess)):
                self._drop(name)

    def _drop(self, name: _Name) -> None:
        recipe = self._recipes.pop(name)
        self._context.book.drop_shape(recipe.id)
        _undo(recipe)


def _undo(recipe: Recipe) -> None:
    while recipe.undo:
        recipe.undo.pop()()
