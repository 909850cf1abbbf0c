"""Why a jobspec cannot be met on a graph of any size. A count of what is lacking would only mislead."""

from collections.abc import Iterator
from functools import cached_property

from graphs import Graph
from jobspec import Jobspec
from jobspec.tree import SLOT, Request


class Validator:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def first_error(self, spec: Jobspec) -> str | None:
        return next(self._among(spec.resources, None, False, spec.skips_levels), None)

    def _among(
        self, requests: tuple[Request, ...], parent: str | None, exclusive: bool, skips_levels: bool
    ) -> Iterator[str]:
        kinds = [request.type for request in requests]
        if SLOT in kinds and len(kinds) > 1:
            yield "a slot cannot have another request beside it; move that into the slot"
        if SLOT in kinds and parent == SLOT:
            yield "a slot cannot lie directly in a slot; multiply their counts"
        for request in requests:
            kind = request.type
            if kinds.count(kind) > 1:
                yield f"{kind!r} is asked for twice in one list; join the two"
            if kind != SLOT:
                if kind not in self._graph.type_names:
                    yield f"the graph has no vertex of the type {kind!r}"
                if exclusive and request.exclusive is False:
                    yield f"{kind!r} says `exclusive: false`, but lies in a slot or an exclusive request"
                if parent not in (None, SLOT) and not skips_levels and parent not in self._parents[kind]:
                    above = " or ".join(sorted(self._parents[kind])) or "nothing"
                    yield f"in the graph, {kind} lies directly under {above}, not {parent}; name each level"
            inherited = exclusive or kind == SLOT or bool(request.exclusive)
            yield from self._among(request.children, kind, inherited, skips_levels)

    @cached_property
    def _parents(self) -> dict[str, set[str]]:
        """For each type, the types that it lies directly under."""
        names, types = self._graph.type_names, self._graph.types
        parents: dict[str, set[str]] = {name: set() for name in names}
        for above, below in {(types[parent], types[child]) for parent, child in self._graph.edges()}:
            parents[names[below]].add(names[above])
        return parents
