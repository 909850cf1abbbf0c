"""The times that one gang is told: calibrated, and left alone until they have moved materially."""

from dataclasses import dataclass, field

from kubeflux import metrics
from kubeflux.shim.calibration import Calibration, Kind, Promise
from sidecar.api.wire import Grounds, Start

_JITTER = 2.0
_NEAR_DRIFT, _FAR_DRIFT = 0.05, 0.2  # of the wait
_GRACE = 60.0  # a start within this of what was told is no miss
_LAST_MOMENT = 253402300799.0  # of the year 9999


@dataclass(slots=True)
class _FirstTold:
    promise: Promise
    start: float
    latest: float
    basis: str


@dataclass(slots=True)
class Estimate:
    _calibration: Calibration
    pods: int = 1
    start: float | None = None
    latest: float | None = None
    grounds: Grounds = field(default_factory=Grounds)
    _found: float | None = None
    """The start before calibration."""
    _reserved: bool = False
    _due_since: float | None = None
    _first: _FirstTold | None = None

    def stands(self, found: Start, reserved: bool, far: bool, now: float) -> bool:
        """Whether what the gang was told will do for this start too."""
        if found.at is None or self._found is None or self.start is None:
            return found.at is self._found
        if (found.grounds.basis, reserved) != (self.grounds.basis, self._reserved) or self.start < now:
            return False
        drift = _FAR_DRIFT if far else _NEAR_DRIFT
        return abs(found.at - self._found) <= max(_JITTER, (self._found - now) * drift)

    def revise(self, found: Start, reserved: bool, far: bool, now: float) -> None:
        found = Start(self._put_off(found.at, now), found.grounds)
        if self.stands(found, reserved, far, now):
            return
        self._found, self.grounds, self._reserved = found.at, found.grounds, reserved
        if found.at is None or found.at > _LAST_MOMENT:
            self.start = self.latest = self._found = None
            return
        kind = Kind(found.grounds.basis != "stated", reserved, self.pods)
        start, latest = (min(each, _LAST_MOMENT) for each in self._calibration.times(found.at, kind, now))
        self.start, self.latest = start, latest
        if self._first is None:
            promise = self._calibration.promise(found.at, kind, now)
            self._first = _FirstTold(promise, start, latest, found.grounds.basis)

    def end(self, now: float, started: bool) -> None:
        """The gang waits no more."""
        if (first := self._first) is None:
            return
        first.promise.end(now, started)
        if started:
            waited, told = (max(each - first.promise.made, 0) + _GRACE for each in (now, first.start))
            metrics.FORECASTS.labels(first.basis).inc()
            metrics.FORECASTS_KEPT.labels(first.basis).inc(now <= first.latest + _GRACE)
            metrics.FORECASTS_CLOSE.labels(first.basis).inc(told / 2 <= waited <= told * 2)

    def _put_off(self, start: float | None, now: float) -> float | None:
        """A gang that is due waits for an overdue pod. The longer that lasts, the further off we put the start."""
        if start is None or start > now + _JITTER:
            self._due_since = None
            return start
        self._due_since = self._due_since or now
        start = now + (now - self._due_since) / 5
        return self._found if self._found and now < self._found <= start else start
