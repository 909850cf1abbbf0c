"""Draws a cluster as an SVG: a box for each rack, and in it a cell for each node.

A cell fills as the node is used, in the colours of its jobs. Few nodes get large cells with their names; many
get small ones, and the names are in the tooltips.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import drawsvg as svg
from msgspec import Struct

from graphs.model import NODE_TYPES, Graph, GraphError
from graphs.stats import unavailable
from graphs.usage import NodeUse

MAX_DRAWN = 100_000

# Okabe and Ito's colours, which survive colour blindness, and three more.
_JOB_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#c9bd22",
    "#6f4fb3",
    "#8c5a3c",
    "#8fbf4d",
)
_OTHER_USE, _FREE, _DOWN, _BORDER, _INK, _FAINT = (
    "#7b8794",
    "#e8ecf0",
    "#c62828",
    "#c3cad3",
    "#1c2530",
    "#566270",
)
_MARGIN, _GAP, _PADDING, _CAPTION, _LINE = 20, 10, 6, 18, 20
_FONT, _CHARACTER = 11, 7  # the size of text, and a generous width for one character of it
_MAX_WIDTH, _MIN_WIDTH = 1560, 640


class _Node(Struct, frozen=True):
    name: str
    contents: str
    down: bool
    fraction: float
    jobs: tuple[str, ...]


class _Cell(Struct, frozen=True):
    width: int
    height: int
    gap: int
    labelled: bool = False


def draw(graph: Graph, usage: Mapping[str, NodeUse] | None = None, group_by: str | None = None) -> str:
    """`usage` is keyed by node name or path. Nodes are grouped by parent, or by the property `group_by`."""
    groups = _groups(graph, usage or {}, group_by)
    nodes = [node for members in groups.values() for node in members]
    colours = _colours(nodes)
    cell = _cell_for(nodes)
    page = svg.Group(font_family="DejaVu Sans, Verdana, sans-serif", fill=_INK)
    columns = _columns(groups, cell)
    boxes = [_box(name, members, columns, cell, colours) for name, members in groups.items()]
    area = sum((width + _GAP) * (height + _GAP) for _, width, height in boxes)
    room = max(
        _MIN_WIDTH, *(width for _, width, _ in boxes), _MAX_WIDTH if cell.labelled else math.isqrt(2 * area)
    )
    top = _MARGIN + 2 * _LINE + _GAP
    width, bottom = _flow(page, boxes, top, room, _GAP)
    width = max(width, _MIN_WIDTH)
    _, bottom = _flow(page, _legend(nodes, colours), bottom + _GAP, width, 4)
    page.append(_text(graph.names[0], _MARGIN, _MARGIN + 14, width, size=16, font_weight="bold"))
    page.append(_text(_summary(nodes, bool(usage)), _MARGIN, _MARGIN + 14 + _LINE, width, fill=_FAINT))
    drawing = svg.Drawing(width + 2 * _MARGIN, bottom + _MARGIN)
    drawing.extend([svg.Rectangle(0, 0, "100%", "100%", fill="white"), page])
    return str(drawing.as_svg())


def _groups(graph: Graph, usage: Mapping[str, NodeUse], group_by: str | None) -> dict[str, list[_Node]]:
    vertices = graph.of_type(*NODE_TYPES) or _stand_ins(graph)
    if len(vertices) > MAX_DRAWN:
        raise GraphError(f"{len(vertices):,} nodes are over the drawing limit of {MAX_DRAWN:,}")
    if group_by and not any(group_by in graph.properties.get(vertex, ()) for vertex in vertices):
        raise GraphError(f"no node has the property {group_by!r}")
    down = unavailable(graph)
    groups: dict[str, list[_Node]] = defaultdict(list)
    for vertex in vertices:
        use = usage.get(graph.path(vertex)) or usage.get(graph.names[vertex]) or NodeUse(0)
        jobs = tuple(sorted(set(map(str, use.jobs))))
        node = _Node(graph.names[vertex], _contents(graph, vertex), bool(down[vertex]), use.fraction, jobs)
        groups[_group_name(graph, vertex, group_by)].append(node)
    if len(groups) == len(vertices) > 8 and not group_by:  # Fluence gives each node a subnet of its own
        return {"nodes": [members[0] for members in groups.values()]}
    return dict(sorted(groups.items())) if group_by else groups


def _stand_ins(graph: Graph) -> list[int]:
    """A disaggregated system has no nodes. Draw what is two levels down, or as far as there is."""
    children = list(graph.children(0)) or [0]
    return [vertex for child in children for vertex in list(graph.children(child)) or [child]]


def _group_name(graph: Graph, vertex: int, group_by: str | None) -> str:
    if group_by:
        return graph.properties.get(vertex, {}).get(group_by, "(none)")
    parent = max(graph.parents[vertex], 0)
    return graph.path(parent).removeprefix(f"{graph.path(0)}/") if parent else "nodes"


def _contents(graph: Graph, node: int) -> str:
    totals: Counter[tuple[str, str]] = Counter()
    for vertex in graph.subtree(node)[1:]:
        if graph.ends[vertex] == vertex + 1:
            totals[graph.type_of(vertex), graph.units[vertex]] += graph.sizes[vertex]
    gpus_first = sorted(totals, key=lambda kind: "gpu" not in kind[0])
    return ", ".join(
        " ".join(filter(None, (str(totals[kind, unit]), unit, kind))) for kind, unit in gpus_first
    )


def _colours(nodes: list[_Node]) -> dict[str, str]:
    """The jobs on the most nodes get a colour each; more colours could not be told apart."""
    largest = Counter(job for node in nodes for job in node.jobs).most_common(len(_JOB_COLOURS))
    return dict(zip(sorted(job for job, _ in largest), _JOB_COLOURS, strict=False))


def _cell_for(nodes: list[_Node]) -> _Cell:
    if len(nodes) <= 160:
        longest = max(len(node.name) for node in nodes)
        return _Cell(min(max(132, longest * _CHARACTER + 48), 260), 48, 4, labelled=True)
    return _Cell(20, 20, 2) if len(nodes) <= 1200 else _Cell(11, 11, 1)


def _columns(groups: dict[str, list[_Node]], cell: _Cell) -> int:
    """The same for every box, so that racks line up: a power of two, as rack sizes mostly are."""
    largest = max(map(len, groups.values()))
    square = math.sqrt(largest * cell.height / cell.width)
    if cell.labelled and len(groups) >= 4 and largest <= 16:
        return 1
    return min(largest, 1 << math.ceil(math.log2(max(square, 1))))


def _box(
    name: str, nodes: list[_Node], columns: int, cell: _Cell, colours: dict[str, str]
) -> tuple[Any, int, int]:
    width = max(columns * (cell.width + cell.gap) - cell.gap, 9 * _CHARACTER) + 2 * _PADDING
    height = _CAPTION + math.ceil(len(nodes) / columns) * (cell.height + cell.gap) - cell.gap + _PADDING
    box = svg.Group()
    box.append(_titled(svg.Rectangle(0, 0, width, height, rx=4, fill="white", stroke=_BORDER), name))
    box.append(_text(name, _PADDING, 13, width - 2 * _PADDING, keep_end=True))
    for position, node in enumerate(nodes):
        row, column = divmod(position, columns)
        x, y = _PADDING + column * (cell.width + cell.gap), _CAPTION + row * (cell.height + cell.gap)
        box.append(_titled(svg.Group(_node_shapes(node, x, y, cell, colours)), _tooltip(node)))
    return box, width, height


def _node_shapes(node: _Node, x: int, y: int, cell: _Cell, colours: dict[str, str]) -> list[Any]:
    shapes = [svg.Rectangle(x, y, cell.width, cell.height, fill=_FREE)]
    fills = list(dict.fromkeys(colours.get(job, _OTHER_USE) for job in node.jobs)) or [_OTHER_USE]
    bar = 14 if cell.labelled else cell.height
    if node.fraction > 0 or node.jobs:
        step = round(max(min(node.fraction, 1) * cell.width, 2) / len(fills), 2)
        shapes += [
            svg.Rectangle(round(x + i * step, 2), y + cell.height - bar, step, bar, fill=fill)
            for i, fill in enumerate(fills)
        ]
    if cell.labelled:
        state = "down" if node.down else f"{node.fraction:.0%}" if node.fraction else ""
        names = [job.rpartition("/")[2] for job in node.jobs]  # the legend has the kind and the namespace
        detail = ", ".join(names or node.contents.split(", ")[:2])
        shapes += [
            _text(node.name, x + 4, y + 14, cell.width - 44, keep_end=True),
            _text(
                state, x + cell.width - 4, y + 14, 44, text_anchor="end", fill=_DOWN if node.down else _FAINT
            ),
            _text(detail, x + 4, y + 28, cell.width - 8, size=10, fill=_FAINT),
        ]
    if node.down:
        corner = x + cell.width - bar, y + cell.height - bar
        shapes += [svg.Rectangle(*corner, bar, bar, fill=_FREE), _cross(*corner, bar)]
    return shapes


def _cross(x: int, y: int, size: int) -> Any:
    left, right, top, bottom = x + 2, x + size - 2, y + 2, y + size - 2
    return svg.Path(stroke=_DOWN, stroke_width=2).M(left, top).L(right, bottom).M(right, top).L(left, bottom)


def _legend(nodes: list[_Node], colours: dict[str, str]) -> list[tuple[Any, int, int]]:
    sizes = Counter(job for node in nodes for job in node.jobs)
    entries = [
        (colour, f"{_fit(job, 48, keep_end=True)} ({_count(sizes[job], 'node')})")
        for job, colour in colours.items()
    ]
    if len(sizes) > len(colours):
        entries.append((_OTHER_USE, _count(len(sizes) - len(colours), "other job")))
    elif any(node.fraction and not node.jobs for node in nodes):
        entries.append((_OTHER_USE, "in use"))
    marks = [
        (svg.Rectangle(0, 2, 12, 12, fill=colour), label) for colour, label in [*entries, (_FREE, "free")]
    ]
    if any(node.down for node in nodes):
        marks.append((_cross(0, 2, 12), "down"))
    return [
        (svg.Group([mark, _text(label, 17, 12, _MIN_WIDTH)]), 26 + len(label) * _CHARACTER, 16)
        for mark, label in marks
    ]


def _flow(page: Any, items: list[tuple[Any, int, int]], top: int, room: int, gap: int) -> tuple[int, int]:
    """Set items out in rows, like words. Return the width used and the bottom edge."""
    x, y, widest, bottom = 0, top, 0, top
    for item, width, height in items:
        if x and x + width > room:
            x, y = 0, bottom + gap
        page.append(svg.Group([item], transform=f"translate({_MARGIN + x},{y})"))
        widest, bottom = max(widest, x + width), max(bottom, y + height)
        x += width + gap
    return widest, bottom


def _summary(nodes: list[_Node], with_use: bool) -> str:
    parts = [_count(len(nodes), "node")]
    if with_use:
        parts.append(f"{sum(min(node.fraction, 1) for node in nodes) / len(nodes):.0%} used")
        parts.append(f"{sum(not (node.fraction or node.jobs or node.down) for node in nodes):,} idle")
        parts.append(_count(len({job for node in nodes for job in node.jobs}), "job"))
    if down := sum(node.down for node in nodes):
        parts.append(f"{down:,} down")
    return ", ".join(parts)


def _tooltip(node: _Node) -> str:
    use = f"{node.fraction:.0%} used" if node.fraction else ""
    return "; ".join(filter(None, (node.name, "down" * node.down, node.contents, use, ", ".join(node.jobs))))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _titled(element: Any, title: str) -> Any:
    element.append_title(_fit(title, 500))
    return element


def _text(
    text: str, x: int, y: int, room: int, size: int = _FONT, keep_end: bool = False, **style: str
) -> Any:
    return svg.Text(_fit(text, room * _FONT // (size * _CHARACTER), keep_end), size, x, y, **style)


def _fit(text: str, length: int, keep_end: bool = False) -> str:
    """At most so many characters, none of which XML forbids. Names of hosts differ at the end."""
    if len(text) > length:
        text = f"…{text[1 - length :]}" if keep_end else f"{text[: length - 1]}…"
    return "".join(
        character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in text
    )
