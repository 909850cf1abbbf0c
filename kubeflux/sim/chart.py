"""A replay as an SVG: how long jobs waited under each policy, and what ours told them against what came."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import drawsvg

from kubeflux.answers.printing import shortened, span
from kubeflux.sim.jobs import Outcome
from kubeflux.sim.summary import SLACK
from kubeflux.text import printable

_WIDTH, _HEIGHT, _TOP, _PANEL_WIDTH, _PANEL_HEIGHT = 960, 430, 70, 390, 300
_COLOURS = {"kubeflux": "#f58518", "fifo": "#4c78a8", "first-fit": "#79706e"}
_TICKS = (60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400)
_MOST_POINTS = 1000


def draw_replay(title: str, runs: Mapping[str, Sequence[Outcome]]) -> str:
    """`runs` are by policy."""
    started = {policy: [each for each in run if each.start is not None] for policy, run in runs.items()}
    waits = [each.wait for run in started.values() for each in run]
    told = [
        (each.wait, each.estimate - each.job.submit)
        for each in started["kubeflux"]
        if each.estimate is not None
    ]
    longest = 1.5 * max([3600.0, *waits, *(said for _, said in told)])
    drawing = drawsvg.Drawing(_WIDTH, _HEIGHT, font_family="sans-serif")
    drawing.append(drawsvg.Rectangle(0, 0, _WIDTH, _HEIGHT, fill="white"))
    drawing.append(drawsvg.Text(shortened(printable(title), 110), 14, 60, 24, fill="#222"))
    _draw_waits(_Panel(drawing, 60, longest), started)
    _draw_forecasts(_Panel(drawing, 540, longest), told)
    return str(drawing.as_svg())


@dataclass(frozen=True, slots=True)
class _Panel:
    """Waits go across, on a logarithmic scale. Places are shares of its width and height."""

    drawing: drawsvg.Drawing
    left: float
    longest: float

    def scaled(self, seconds: float) -> float:
        return math.log(min(max(seconds, SLACK), self.longest) / SLACK) / math.log(self.longest / SLACK)

    def ticks(self) -> dict[float, str]:
        return {self.scaled(tick): span(tick) for tick in _TICKS if tick <= self.longest}

    def at(self, across: float, up: float) -> tuple[float, float]:
        return round(self.left + across * _PANEL_WIDTH, 1), round(_TOP + (1 - up) * _PANEL_HEIGHT, 1)

    def text(self, words: str, across: float, up: float, anchor: str = "start", fill: str = "#222") -> None:
        self.drawing.append(drawsvg.Text(words, 12, *self.at(across, up), fill=fill, text_anchor=anchor))

    def line(self, points: Sequence[tuple[float, float]], colour: str, width: float = 1) -> None:
        flat = (each for point in points for each in self.at(*point))
        self.drawing.append(drawsvg.Lines(*flat, fill="none", stroke=colour, stroke_width=width))

    def frame(self, heading: str, levels: Mapping[float, str]) -> None:
        self.text(heading, 0, 1.05)
        self.text("Actual wait", 0.5, -0.13, "middle")
        for across, label in self.ticks().items():
            self.line([(across, 0), (across, 1)], "#ddd")
            self.text(label, across, -0.06, "middle")
        for up, label in levels.items():
            self.line([(0, up), (1, up)], "#ddd")
            self.text(label, -0.02, up - 0.013, "end")


def _draw_waits(panel: _Panel, started: Mapping[str, Sequence[Outcome]]) -> None:
    panel.frame("Jobs that had started", {quarter / 4: f"{quarter / 4:.0%}" for quarter in range(5)})
    for number, (policy, run) in enumerate(started.items()):
        waits = sorted(each.wait for each in run)
        ranks = [*range(0, len(waits), len(waits) // _MOST_POINTS + 1), len(waits) - 1] if waits else []
        points = [(panel.scaled(waits[rank]), (rank + 1) / len(waits)) for rank in ranks]
        panel.line([(0, 0), *points], _COLOURS[policy], 2)
        panel.text(policy, 0.97, 0.16 - 0.06 * number, "end", _COLOURS[policy])


def _draw_forecasts(panel: _Panel, told: Sequence[tuple[float, float]]) -> None:
    """`told` has each job's actual wait, and the one that it was told."""
    panel.frame("Wait that was told on submission; on the line, it was right", panel.ticks())
    panel.line([(0, 0), (1, 1)], "#222")
    for wait, said in told[:: len(told) // _MOST_POINTS + 1]:
        centre = panel.at(panel.scaled(wait), panel.scaled(said))
        panel.drawing.append(drawsvg.Circle(*centre, 2.5, fill=_COLOURS["kubeflux"], fill_opacity=0.5))
