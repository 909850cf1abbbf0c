"""The position that each waiting gang is told. Every start moves everybody, so only a move that matters is told."""

import asyncio
import heapq
import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from kubeflux.shim.cache import GangInfo
from kubeflux.shim.notices import Turn
from kubeflux.shim.queue.order import Entry

_TOLERANCE = 0.1  # of the position, so the first ten are exact
_REWRITES = 10  # a second
_SHORTEST_PAUSE = 0.5  # seconds between counts
_PAUSE_PER_GANG = 0.002


class Positions:
    def __init__(self, in_order: Callable[[], Sequence[Entry]], clock: Callable[[], float]) -> None:
        self._in_order, self._clock = in_order, clock
        self.told: dict[GangInfo, Turn] = {}
        self.on_move: Callable[[GangInfo], object] = lambda _: None
        self._due = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    def outdated(self) -> None:
        """The queue's order may have changed."""
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(
                max(self._due - self._clock(), 0), self._count
            )

    def _count(self) -> None:
        turns = {
            each.info: Turn(position, each.gang.priority, each.team, each.runtime)
            for position, each in enumerate((entry.candidate for entry in self._in_order()), 1)
        }
        pause = max(_SHORTEST_PAUSE, len(turns) * _PAUSE_PER_GANG)
        self._timer, self._due = None, self._clock() + pause
        before = self.told
        errors = {info: _error(before[info], turn) for info, turn in turns.items() if info in before}
        wrong = [info for info, error in errors.items() if error >= _TOLERANCE]
        worst = heapq.nlargest(round(pause * _REWRITES), wrong, key=errors.__getitem__)
        self.told = {info: before.get(info, turn) for info, turn in turns.items()}
        self.told |= {info: turns[info] for info in worst}
        for info in (
            *worst,
            *(each for each in turns if each not in before),
            *(before.keys() - turns.keys()),
        ):
            self.on_move(info)
        if len(wrong) > len(worst):
            self.outdated()


def _error(told: Turn, true: Turn) -> float:
    if not (told.position and true.position) or replace(told, position=true.position) != true:
        return math.inf
    return abs(told.position - true.position) / true.position
