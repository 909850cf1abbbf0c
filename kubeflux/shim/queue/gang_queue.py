"""The queue. A *sweep* activates the head of each stale class and the first blocked gangs, and replans them all."""

import math
from collections.abc import Callable, Iterable, Iterator

from kubeflux.shim.cache import GangInfo
from kubeflux.shim.needs import Candidate
from kubeflux.shim.queue.blocked import Blocked
from kubeflux.shim.queue.fair import FairOrder
from kubeflux.shim.queue.order import Entry
from sidecar.api.room import Room, holds_any, widen
from sidecar.api.wire import Attempt, Changes, Refused, Standing

_LOCKSTEP = 32
_FAIR_LOCKSTEP = 2  # refusals in a row, after which teams no longer take turns gang by gang
_SEARCHED_ON_GUESSES = 3  # gangs, beyond those that have room reserved
_SWEEP_SHARE = 0.1  # of the scheduler's time, at most
_LONGEST_PAUSE = 5.0
_MOST_VACATED = 10_000  # names of nodes, which only a sweep forgets
_PATIENCE = 0.05  # seconds of retries, after which new gangs may go between them


class GangQueue:
    def __init__(self, order: FairOrder, planned: int) -> None:
        """`planned` is how many of the first blocked gangs get a start estimate."""
        self._order, self._most_planned = order, planned
        self._entries: dict[GangInfo, Entry] = {}
        self._blocked = Blocked()
        self._planned: dict[GangInfo, Entry] = {}
        self._heard = Changes()
        self._room: Room = {}  # freed since the last sweep
        self._vacated: set[str] = set()  # the nodes that have it
        self._woken: set[str] = set()  # the uids of pods whose claims or volumes changed since the last sweep
        self._untried: dict[Entry, None] = {}
        self._unreserved: list[Entry] = []  # they had room kept, or were first in line, when the sweep began
        self._retried_for = 0.0
        self._sweep_at = math.inf
        self._paused_until = -math.inf
        self._lockstep = 0
        self.on_removal: Callable[[Entry], object] = lambda _: None
        self.searched = planned
        """How many of the first blocked gangs get a search for their start, until the next sweep."""
        self.replan = False
        """A sweep has begun, so the next batch must drop every reservation first."""

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def __contains__(self, info: GangInfo) -> bool:
        return info in self._entries

    def add(self, candidate: Candidate) -> None:
        """May raise Rejected."""
        entry = Entry(candidate, self._order.rank(candidate))
        self.remove(candidate.info)
        self._entries[candidate.info] = entry
        self._untried[entry] = None
        self.activate(entry)

    def remove(self, info: GangInfo) -> None:
        if (entry := self._entries.pop(info, None)) is not None:
            entry.active = False
            self._untried.pop(entry, None)
            self._order.forget(entry)
            self.on_removal(entry)
            self._activate_all(self._blocked.remove(entry))
            if self._planned.pop(info, None) is not None:
                self.sweep_by(-math.inf)

    def arrange(self, entries: Iterable[Entry]) -> list[Entry]:
        """In the queue's order."""
        return self._order.arrange(entries)

    def begin_batch(self) -> None:
        self._order.begin_batch()

    def pop(self) -> Entry | None:
        """The entry stays in the queue until it is removed."""
        if (entry := self._order.next_gang()) is not None:
            entry.active = False
            self._untried.pop(entry, None)
        return entry

    def put_back(self, entry: Entry) -> None:
        """Its batch ended before its turn, so a new gang is still new."""
        self.activate(entry)
        if entry.active and entry.refused is None:
            self._untried[entry] = None

    def pop_overtakers(self, most: int) -> list[Entry]:
        """New gangs that may start ahead of their turn, since retries are taking long and room is kept again.

        None takes devices before a gang of higher priority that has been woken for them. Those that want
        none come first, so that a flood of gangs that wait for devices holds up no other work.
        """
        if self._retried_for < _PATIENCE or self.replan or not self._untried:
            return []
        if any(each.active for each in self._unreserved):
            return []
        due = (each.candidate for each in self._entries.values() if each.active and each.refused)
        bar = max((each.gang.priority for each in due if each.wants_devices), default=-math.inf)
        harmless = [
            each
            for each in self._untried
            if each.candidate.gang.priority >= bar or not each.candidate.wants_devices
        ]
        entries = self._order.arrange((each for each in harmless if not each.candidate.wants_devices), most)
        if len(entries) < most:
            others = (each for each in harmless if each.candidate.wants_devices)
            entries += self._order.arrange(others, most - len(entries))
        for entry in entries:
            entry.active = False
            del self._untried[entry]
            self._retried_for = 0.0
        return entries

    def rest(self) -> None:
        """Every gang that was due has had its try."""
        self._retried_for = 0.0

    def ends_batch(self, entry: Entry) -> bool:
        """If the gang is placed, the next of its class must have a turn before a later gang gets the reservation."""
        if self._lockstep and self._blocked.has_followers(entry):
            self._lockstep -= 1
            return True
        return False

    def placed(self, entry: Entry) -> None:
        if entry.refused is None and self._outranks_a_plan(entry):
            self.sweep_by(-math.inf)
        if entry.candidate.team and self._blocked.has_followers(entry):
            # A batch of all the classes' heads would give each team the same, whatever its share.
            self._lockstep = max(self._lockstep, _FAIR_LOCKSTEP)
        self._order.placed(entry)
        self.remove(entry.candidate.info)

    def park(self, entry: Entry, attempt: Attempt, refused: Refused) -> None:
        info = entry.candidate.info
        if self._entries.get(info) is not entry:
            return
        if (rank := self._order.rank_after(entry, refused)) != entry.rank:
            self._activate_all(self._blocked.remove(entry))
            entry.rank = rank
        if entry.refused is None and not refused.verdict.is_hopeless and self._outranks_a_plan(entry):
            self.sweep_by(-math.inf)
        self._activate_all(self._blocked.add(entry, attempt, refused))
        entry.refused, entry.victims_nodes = refused, {victim.node for victim in refused.awaited} or ()
        entry.plannable = not (refused.verdict.is_hopeless or entry.candidate.optional or refused.awaited)
        entry.preempts_below = attempt.priority if entry.candidate.may_preempt else None
        if refused.reserved:
            self._lockstep = 0
        if (refused.start is not None and not refused.awaited) or refused.reserved:
            self._planned[info] = entry
        else:
            self._planned.pop(info, None)
        if self._is_stale(refused):
            self.sweep_by(-math.inf)

    def hear(self, changes: Changes) -> None:
        heard, self._heard = self._heard, changes
        self._order.hear(changes.used, changes.standing)
        for priority, free in changes.room.items():
            widen(self._room, priority, free)
        self._vacated.update(changes.vacated)
        self._woken.update(changes.woken)
        if changes.woken or len(self._vacated) > _MOST_VACATED:
            self.sweep_by(-math.inf)
        if self._blocked and (changes.freed, changes.moved) != (heard.freed, heard.moved):
            self.sweep_by(-math.inf)

    def wake_all(self) -> None:
        """Something that the sidecar knows nothing of has changed."""
        self._activate_all(alike[0] for alike in self._blocked)
        self.sweep_by(-math.inf)

    def clear(self, standing: Standing | None = None) -> None:
        self._order.hear({}, standing)
        for info in list(self._entries):
            self.remove(info)
        self._heard = Changes()

    def sweep_by(self, moment: float) -> None:
        self._sweep_at = min(self._sweep_at, moment)

    def spent(self, seconds: float, now: float) -> None:
        """So long went on gangs that were blocked already. Sweeps pause, to leave time for new gangs."""
        self._retried_for += seconds
        self._paused_until = min(
            max(self._paused_until, now) + seconds * (1 / _SWEEP_SHARE - 1), now + _LONGEST_PAUSE
        )

    def held_up(self, seconds: float) -> None:
        """So long went on choosing victims, or on refusing new gangs. Others may go between them too."""
        self._retried_for += seconds

    @property
    def next_sweep(self) -> float:
        return max(self._sweep_at, self._paused_until)

    def sweep(self, now: float) -> None:
        if now < self.next_sweep:
            return
        self._sweep_at, self.replan, self._lockstep = math.inf, True, _LOCKSTEP * bool(self._most_planned)
        self.searched = self._worth_searching()
        plannable: list[Entry] = []
        endless: list[Entry] = []  # apart, so that gangs behind services hide no gang that can be planned
        limited: list[Entry] = []  # nor may a team's flood, which waits for its limit
        for alike in self._blocked:
            head = alike[0]
            assert head.refused is not None
            gains = self._is_stale(head.refused) and self._may_gain(head)
            if gains or head.refused.cause == "reserved" or self._is_woken(head):
                self.activate(head)
            if head.refused.awaited:
                self._activate_all(filter(self._may_have_won, alike[1:]))
            if head.plannable:
                apart = endless if head.refused.endless else limited if head.refused.limited_by else plannable
                apart.extend(alike[: self.searched])
        self._room, self._vacated, self._woken, self._retried_for = {}, set(), set(), 0.0
        self._unreserved = [each for each in self._planned.values() if each.refused and each.refused.reserved]
        for entries in plannable, endless, limited:
            first = self._order.arrange(entries, self.searched)
            self._activate_all(first)
            self._unreserved += first[:1]
        self._activate_all(self._planned.values())

    def activate(self, entry: Entry) -> None:
        if not entry.active and self._entries.get(entry.candidate.info) is entry:
            entry.active = True
            self._order.push(entry)

    def _worth_searching(self) -> int:
        """Searches are most of a sweep's cost. On guessed run times, playing the queue tells as much."""
        plans = [each.refused for each in self._planned.values() if each.refused]
        if not plans or any(each.grounds.basis == "stated" for each in plans):
            return self._most_planned
        return min(self._most_planned, sum(each.reserved for each in plans) + _SEARCHED_ON_GUESSES)

    def _activate_all(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.activate(entry)

    def _is_stale(self, refused: Refused) -> bool:
        return refused.revision < (self._heard.reshaped if refused.verdict.is_hopeless else self._heard.freed)

    def _is_woken(self, entry: Entry) -> bool:
        """A gang with claims or volumes is alone in its class, so it is a head."""
        return bool(self._woken) and any(pod.uid in self._woken for pod in entry.candidate.need.all_waiting())

    def _may_gain(self, entry: Entry) -> bool:
        """Whether what came free since the last sweep could be of use to it."""
        refused = entry.refused
        assert refused is not None
        if refused.wants is None or refused.preemptible or refused.revision < self._heard.freed_anywhere:
            return True
        only = refused.only if refused.revision >= self._heard.reshaped else None  # a new node may admit it
        if only is not None and self._vacated.isdisjoint(only):
            return entry.candidate.urgent
        return holds_any(self._room, refused.wants, entry.preempts_below) or entry.candidate.urgent

    def _may_have_won(self, preemptor: Entry) -> bool:
        """Whether one of its victims may have ended since the last sweep."""
        refused = preemptor.refused
        assert refused is not None
        return refused.revision < self._heard.freed_anywhere or not self._vacated.isdisjoint(
            preemptor.victims_nodes
        )

    def _outranks_a_plan(self, entry: Entry) -> bool:
        return self._order.goes_before_any(entry, self._planned.values())
