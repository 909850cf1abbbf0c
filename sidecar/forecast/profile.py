"""How much of one resource is free over time, as a step function from which gangs take their share in turn."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate

_CROWDED = 256  # steps, beyond which ends are rounded so that they share steps
_GRAINS = 64  # a rounded end is off by less than this part of the run


class Profile:
    def __init__(self, now: float, changes: Mapping[float, int]) -> None:
        """`changes` say how much comes free at each time, or is taken. The first must be at `now`."""
        steps: dict[float, int] = {}
        for moment, amount in changes.items():
            at = _rounded(now, moment) if len(changes) > _CROWDED else moment
            steps[at] = steps.get(at, 0) + amount
        steps.pop(math.inf, None)
        self._times = sorted(steps)
        self._free = list(accumulate(map(steps.__getitem__, self._times)))
        self._resume: dict[tuple[int, int], float] = {}

    def earliest(self, amount: int, lasting: float, after: float) -> float:
        """The first time from `after` at which so much stays free for so long. Infinite if there is none."""
        if len(self._times) <= _CROWDED:
            return self._scan(amount, lasting, after)
        # Room only shrinks, so a search can resume where the last one for about as much ended.
        # That makes a whole queue cost one pass for each class of size.
        size = math.frexp(amount**2)[1], math.frexp(min(lasting, 1e12))[1]
        first = self._scan(amount, lasting, self._resume.get(size, self._times[0]))
        if first < math.inf:
            self._resume[size] = first
        return first if first >= after else self._scan(amount, lasting, after)

    def take(self, amount: int, start: float, end: float) -> None:
        first = self._split(start)
        last = self._split(_rounded(start, end) if len(self._times) > _CROWDED else end)
        self._free[first:last] = [free - amount for free in self._free[first:last]]
        for step in (last, first) if first < last else ():
            if 0 < step < len(self._free) and self._free[step] == self._free[step - 1]:
                del self._times[step], self._free[step]

    def _scan(self, amount: int, lasting: float, after: float) -> float:
        times, free = self._times, self._free
        step = max(bisect_right(times, after) - 1, 0)
        while step < len(times):
            if free[step] >= amount:
                start = max(times[step], after)
                beyond = max(bisect_left(times, start + lasting, step), step + 1)
                if min(free[step:beyond]) >= amount:
                    return start
                step = beyond - 1
                while free[step] >= amount:
                    step -= 1
            step += 1
        return math.inf

    def _split(self, moment: float) -> int:
        """The step that begins at this moment."""
        step = bisect_left(self._times, moment)
        if step and moment < math.inf and self._times[step : step + 1] != [moment]:
            self._times.insert(step, moment)
            self._free.insert(step, self._free[step - 1])
        return step


def earliest_in_all(needs: Sequence[tuple[Profile, int]], lasting: float, after: float) -> float:
    """The first time at which every profile has its amount free."""
    agreed = turn = 0
    while agreed < len(needs) and after < math.inf:
        profile, amount = needs[turn % len(needs)]
        start = profile.earliest(amount, lasting, after)
        agreed, after, turn = 1 if start > after else agreed + 1, start, turn + 1
    return after


def _rounded(start: float, end: float) -> float:
    if not start < end < math.inf:
        return end
    grain = math.ldexp(1, math.frexp((end - start) / _GRAINS)[1] - 1)
    return round(end / grain) * grain
