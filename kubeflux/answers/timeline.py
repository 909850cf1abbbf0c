"""Running work and reservations as an SVG: time across, and a row for each gang."""

from collections.abc import Sequence

import drawsvg

from kubeflux.answers.printing import shortened, span
from kubeflux.shim.views import Running, Waiting
from kubeflux.text import printable
from kuberuntime.objects.meta import parse_time
from sidecar.api.phrases import counted

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 960, 290, 30, 56, 22
_NAME_SIZE, _NAME_LENGTH = 11, 40  # in a font of fixed width, so that any name fits left of the bars
_MOST_ROWS = 60  # of each kind
_COLOURS = {"running": "#4c78a8", "reserved": "#f58518", "estimated": "#bab0ac"}
_STEPS = (10, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400)


def draw_timeline(waiting: Sequence[Waiting], running: Sequence[Running], now: float) -> str:
    def offset(moment: str | None) -> float | None:
        return None if moment is None else parse_time(moment) - now

    rows = [
        (each.gang, each.nodes, "running", offset(each.start), offset(each.end))
        for each in running[:_MOST_ROWS]
    ]
    for each in waiting[:_MOST_ROWS]:
        rows.append(
            (
                each.gang,
                each.nodes,
                "reserved" if each.reserved else "estimated",
                offset(each.start),
                offset(each.end),
            )
        )
    last = 1.1 * max([60.0, *(moment for row in rows for moment in row[3:] if moment is not None)])
    first = max(min([0.0, *(row[3] for row in rows if row[3] is not None)]), -last / 3)
    hidden, bottom = len(running) + len(waiting) - len(rows), _TOP + _ROW * len(rows)
    drawing = drawsvg.Drawing(_WIDTH, bottom + 34, font_family="sans-serif")
    drawing.append(drawsvg.Rectangle(0, 0, _WIDTH, bottom + 34, fill="white"))

    def x(seconds: float) -> float:
        return _LEFT + (min(max(seconds, first), last) - first) / (last - first) * (_WIDTH - _LEFT - _RIGHT)

    def text(words: str, left: float, top: float, fill: str = "#222", anchor: str = "start") -> None:
        drawing.append(drawsvg.Text(words, 12, left, top, fill=fill, text_anchor=anchor))

    for number, (kind, colour) in enumerate(_COLOURS.items()):
        drawing.append(drawsvg.Rectangle(_LEFT + 110 * number, 10, 12, 12, fill=colour))
        text(kind, _LEFT + 110 * number + 17, 20)
    step = next((step for step in _STEPS if (last - first) / step <= 10), int(last - first) // 10)
    for tick in range(-int(-first // step) * step, int(last) + 1, step):
        drawing.append(drawsvg.Line(x(tick), _TOP - 8, x(tick), bottom, stroke="#ddd" if tick else "#222"))
        text(
            "now" if not tick else ("+" if tick > 0 else "-") + span(tick),
            x(tick),
            _TOP - 13,
            anchor="middle",
        )
    for number, (gang, nodes, kind, start, end) in enumerate(rows):
        top = _TOP + _ROW * number
        name = shortened(printable(gang), _NAME_LENGTH)
        drawing.append(
            drawsvg.Text(
                name,
                _NAME_SIZE,
                _LEFT - 10,
                top + 13,
                fill="#222",
                text_anchor="end",
                font_family="monospace",
            )
        )
        if start is None:
            text("start unknown", x(0) + 6, top + 13, "#777")
            continue
        width = max(x(last if end is None else max(end, 0)) - x(start), 2)
        drawing.append(drawsvg.Rectangle(x(start), top + 1, width, _ROW - 6, rx=3, fill=_COLOURS[kind]))
        note = counted(nodes, "node") + (", end unknown" if end is None else ", overdue" if end < 0 else "")
        if width > 7 * len(note) + 8:
            text(note, x(start) + 5, top + 13, "white" if kind == "running" else "#222")
        elif x(start) > _WIDTH / 2:
            text(note, x(start) - 5, top + 13, "#555", "end")
        else:
            text(note, x(start) + width + 5, top + 13, "#555")
    text(f"and {counted(hidden, 'more gang')}" if hidden else "", _LEFT, bottom + 20, "#777")
    return str(drawing.as_svg())
