"""A gang that is guessed to run long queues as if it had come later, until it has a reservation.

Lending on careful guesses leaves more room idle than lending on stated times, and this wins it back. Guesses change,
so gangs that share a *lane* keep the order in which they came: those of one namespace and size, and those that state
a run time.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from kubeflux.shim.cache import GangInfo
from kubeflux.shim.needs import Candidate
from kuberuntime.pod_resources import pod_requests, size_of
from sidecar.api.ids import GangId
from sidecar.api.wire import Refused

_RUNS = 3  # a gang is deferred by so many of its run times
_STEP = 0.001  # seconds between neighbours in a lane, since names would break a tie


class _Place(NamedTuple):
    created: float
    gang: GangId
    due: float
    """When it counts as having come."""


class Deferrals:
    def __init__(self, most: float) -> None:
        self._most = most
        self._lanes: dict[Hashable, list[_Place]] = {}
        self._places: dict[GangInfo, tuple[_Place, list[Hashable], bool]] = {}
        self._guessed: dict[int, list[float]] = {}  # when the gangs with a guess are due, by priority

    def on_arrival(self, candidate: Candidate) -> float:
        """Before its own run time is guessed. A stated time lets it pass only those that are guessed to be longer."""
        gang = candidate.gang
        if not self._most:
            return 0.0
        due = gang.created
        if candidate.runtime and (guessed := self._guessed.get(gang.priority)):
            due = max(due, min(due + min(_RUNS * candidate.runtime, self._most), guessed[-1] + _STEP))
        return self._in_turn(candidate, list(_lanes_of(candidate)), due) - gang.created

    def on_refusal(self, candidate: Candidate, refused: Refused) -> float:
        """From its first refusal on, others keep their turn by it, until `forget`."""
        gang = candidate.gang
        if not self._most or refused.verdict.is_hopeless:
            return gang.deferral
        lanes = list(_lanes_of(candidate))
        own = min(_RUNS * refused.likely, self._most) if refused.likely else gang.deferral
        place = _Place(gang.created, candidate.info.id, self._in_turn(candidate, lanes, gang.created + own))
        for lane in lanes:
            insort(self._lanes.setdefault(lane, []), place)
        if refused.likely:
            insort(self._guessed.setdefault(gang.priority, []), place.due)
        self._places[candidate.info] = place, lanes, bool(refused.likely)
        return place.due - gang.created

    def forget(self, candidate: Candidate) -> None:
        if (found := self._places.pop(candidate.info, None)) is None:
            return
        place, lanes, guessed = found
        for lane in lanes:
            del self._lanes[lane][bisect_left(self._lanes[lane], place)]
            if not self._lanes[lane]:
                del self._lanes[lane]
        if guessed:
            dues = self._guessed[candidate.gang.priority]
            del dues[bisect_left(dues, place.due)]

    def _in_turn(self, candidate: Candidate, lanes: list[Hashable], due: float) -> float:
        """The nearest time to `due` that keeps it between its neighbours."""
        created, gang = candidate.gang.created, candidate.info.id
        earliest, latest = created, math.inf
        for places in filter(None, map(self._lanes.get, lanes)):
            if older := bisect_left(places, (created, gang, -math.inf)):
                ahead = places[older - 1]
                earliest = max(earliest, ahead.due + _STEP * (ahead.due > ahead.created))
            if (younger := bisect_left(places, (created, gang, math.inf))) < len(places):
                latest = min(latest, places[younger].due - _STEP)
        return max(earliest, min(due, latest))


def _lanes_of(candidate: Candidate) -> Iterator[Hashable]:
    gang = candidate.gang
    yield gang.priority, gang.namespace, size_of((pod_requests(pod), 1) for pod in gang.pods)
    if candidate.runtime:
        yield gang.priority
