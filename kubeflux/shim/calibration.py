"""Learns how far off our starts are, and so by when nine gangs in ten have started.

A miss is the ratio of a gang's wait to the wait that it was first told. A gang that still waits has missed by at least
its ratio so far, and counts as that (Kaplan and Meier's estimator). Without those, a queue that has stalled would look
punctual, since only its lucky gangs would have been heard from.
"""

import math
from collections import deque
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

_COVERED = 0.92  # a little over nine in ten, since misses come in runs and the record lags them
_FLOOR = 60.0  # seconds added to both waits, so that a moment's delay is not a miss by a large factor
_KEPT = 200  # gangs of each kind
_STALE_AFTER = 3600.0
_TELLING = 5  # gangs that have started or are late. With fewer, the median miss is an imagined gang's
_PRIOR = [NormalDist().inv_cdf((rank + 0.5) / 15) for rank in range(15)]
"""Imagined gangs, whose misses are log-normal. Real ones soon outnumber them."""


class Kind(NamedTuple):
    """What an estimate's misses depend on, besides its length."""

    guessed: bool
    reserved: bool
    pods: int = 1


@dataclass(slots=True)
class Promise:
    """A gang's first estimate, and how it has turned out."""

    made: float
    wait: float
    misses: "Misses"
    ended: float | None = None
    kept_waiting: bool = True
    """It has not started, though it may have left the queue."""

    def end(self, now: float, started: bool) -> None:
        self.ended, self.kept_waiting = now, not started
        self.misses.news += 1

    def miss(self, now: float) -> tuple[float, bool]:
        waited = (now if self.ended is None else self.ended) - self.made
        return (max(waited, 0) + _FLOOR) / (self.wait + _FLOOR), self.kept_waiting


class Misses:
    """Of one kind of estimate."""

    def __init__(self, spread: float) -> None:
        self.news = 0
        self._prior = [(math.exp(spread * each), False) for each in _PRIOR]
        self._promises: deque[Promise] = deque(maxlen=_KEPT)
        self._factors, self._at = (1.0, 1.0), -math.inf

    def add(self, promise: Promise) -> None:
        self._promises.append(promise)
        self.news += 1

    def factors(self, now: float) -> tuple[float, float]:
        """The median miss, and the one that nine in ten stay within."""
        if self.news * 16 > len(self._promises) or now > self._at + _STALE_AFTER:
            real = [each.miss(now) for each in self._promises]
            misses = sorted([*self._prior, *real])
            heard = sum(not at_least or miss > 1 for miss, at_least in real)
            self._factors = quantile(misses, 0.5) if heard >= _TELLING else 1.0, quantile(misses, _COVERED)
            self.news, self._at = 0, now
        return self._factors


class Calibration:
    def __init__(self) -> None:
        self._kinds: dict[tuple[bool, bool, int, int], Misses] = {}

    def times(self, start: float, kind: Kind, now: float) -> tuple[float, float]:
        """The estimated and the latest start. An estimate from stated run times is left as it is."""
        wait = max(start - now, 0)
        median, most = self._misses(wait, kind).factors(now)
        if kind.guessed:
            start = now + _stretched(wait, median)
        return start, max(start, now + _stretched(wait, most))

    def promise(self, start: float, kind: Kind, now: float) -> Promise:
        wait = max(start - now, 0)
        promise = Promise(now, wait, self._misses(wait, kind))
        promise.misses.add(promise)
        return promise

    def _misses(self, wait: float, kind: Kind) -> Misses:
        """Short waits miss by more than long ones, and large gangs are overtaken: each power of four has a record."""
        key = kind.guessed, kind.reserved, int(math.log(wait + _FLOOR, 4)), (kind.pods.bit_length() - 1) // 2
        if key not in self._kinds:
            self._kinds[key] = Misses(spread=1.5 if kind.guessed else 0.0 if kind.reserved else 0.3)
        return self._kinds[key]


def quantile(misses: list[tuple[float, bool]], share: float) -> float:
    """`misses` are in order, each with whether it is only a lower bound."""
    beyond = 1.0
    for rank, (miss, at_least) in enumerate(misses):
        if not at_least:
            beyond *= 1 - 1 / (len(misses) - rank)
            if beyond <= 1 - share:
                return miss
    return misses[-1][0]


def _stretched(wait: float, factor: float) -> float:
    return max((wait + _FLOOR) * factor - _FLOOR, wait * factor)
