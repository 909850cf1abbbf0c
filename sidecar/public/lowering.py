"""Lowers a jobspec's vertices to a gang, with one pod on each node, and back to paths."""

import uuid
from collections import Counter
from collections.abc import Sequence

from sidecar.api.ids import GangId, HoldKey
from sidecar.api.wire import Attempt, Member, Part, Shape
from sidecar.public.hierarchy import Vertex
from sidecar.public.selection import Pick
from sidecar.public.vacancy import ANY_TAINT, Vacancy
from sidecar.state.records import NodeInfo


def lower(picks: Sequence[Pick], vacancy: Vacancy, key: str, seconds: float) -> Attempt:
    by_node: dict[NodeInfo, list[Pick]] = {}
    for pick in picks:
        if pick.node:
            by_node.setdefault(pick.node, []).append(pick)
    alike: dict[tuple[tuple[tuple[str, int], ...], tuple[tuple[str, str], ...]], list[str]] = {}
    for node, here in by_node.items():
        amounts, leaves = Counter[str](), [pick.vertex for pick in here]
        if whole := next((pick.vertex for pick in here if pick.vertex.node and pick.exclusive), None):
            amounts.update(vacancy.whole(node))
            leaves = whole.children
        else:
            for pick in here:
                if pick.vertex.resource:
                    amounts[pick.vertex.resource] += pick.amount
        devices = sorted({leaf.device for leaf in leaves if leaf.device})
        alike.setdefault((tuple(sorted(amounts.items())), tuple(devices)), []).append(node.name)
    shapes = [
        Shape("", dict(requests), ANY_TAINT, one_per_node=key, only=nodes, devices=list(named))
        for (requests, named), nodes in alike.items()
    ]
    parts = [Part(len(shape.only), number, members(len(shape.only))) for number, shape in enumerate(shapes)]
    gang = GangId("match", "", key)
    return Attempt(HoldKey.parse(key), gang, shapes, Part(0, parts=parts), runtime=seconds, ttl=seconds)


def members(count: int) -> list[Member]:
    stem = uuid.uuid4().hex
    return [Member(f"{stem}-{number}", f"slot {number}") for number in range(count)]


def share_of(root: Vertex, picks: Sequence[Pick], nodes: Sequence[str]) -> dict[str, tuple[int, bool]]:
    """By path in today's hierarchy, parents first: the amount, and whether the job has all of the vertex."""
    amounts, whole = Counter[tuple[str, str]](), set[tuple[str, str]]()
    inner: dict[str, set[str]] = {name: set() for name in nodes}
    for node, vertex, amount, exclusive, listed in picks:
        place = (node.name if node else "", vertex.inner)
        if listed:
            amounts[place] += amount
            whole.update([place] if exclusive else [])
        if node:
            paths = inner.setdefault(node.name, set())
            paths.update([vertex.inner, vertex.inner.rpartition("/")[0]] if listed else [])

    def visit(vertex: Vertex, above: str) -> dict[str, tuple[int, bool]]:
        path, found = f"{above}/{vertex.name}", dict[str, tuple[int, bool]]()
        if vertex.node is None:
            for child in vertex.children:
                found |= visit(child, path)
            return found and {path: (1, ("", vertex.inner) in whole), **found}
        if vertex.name in inner:
            found[path] = 1, (vertex.name, "") in whole
            for each in vertex.beneath():
                if each.inner in inner[vertex.name]:
                    amount = amounts[vertex.name, each.inner]
                    found[path + each.inner] = (
                        (-(-amount // each.scale), amount == each.size * each.scale)
                        if each.is_leaf
                        else (1, (vertex.name, each.inner) in whole)
                    )
        return found

    return visit(root, "")
