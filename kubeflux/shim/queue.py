"""Which gang goes next, and which blocked gangs are worth another try. It does no I/O and has no clock.

Blocked gangs that ask for the same thing stand in one line, and only its head is tried when room comes free:
if the head does not fit, neither does the rest. So thousands of blocked gangs cost about as much as one.
A sweep wakes the heads and the first gangs in the queue, and has every reservation planned afresh.
"""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.msgpack import encode

from kubeflux.shim.cache import GangInfo
from kubeflux.shim.needs import Candidate
from sidecar.api.wire import Attempt, Changes, Part, Refused, Verdict

_PROMOTED = 2
_LOCKSTEP = 32
_SWEEP_SHARE = 0.1  # of the scheduler's time, at most
_LONGEST_PAUSE = 5.0


@dataclass(slots=True, eq=False)
class Entry:
    candidate: Candidate
    order: tuple[Any, ...]
    active: bool = False
    refused: Refused | None = None
    line: Hashable = None

    def __lt__(self, other: "Entry") -> bool:
        return self.order < other.order


class GangQueue:
    def __init__(self, planned: int) -> None:
        """`planned` is how many of the first blocked gangs get a start estimate."""
        self._most_planned = planned
        self._entries: dict[GangInfo, Entry] = {}
        self._active: list[Entry] = []  # a heap; entries that are no longer active are skipped
        self._lines: dict[Hashable, list[Entry]] = {}
        self._planned: dict[GangInfo, Entry] = {}
        self._news = Changes()
        self._sweep_at = math.inf
        self._paused_until = -math.inf
        self._lockstep = 0
        self.replan = False
        """A sweep has begun, so the next batch must drop every reservation first."""

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def add(self, candidate: Candidate, sort_key: Any) -> None:
        """Half-bound gangs go before everything else."""
        info = candidate.info
        entry = Entry(candidate, (info.forming is None, not candidate.urgent, sort_key, info.id))
        self.remove(info)
        self._entries[info] = entry
        self.activate(entry)

    def remove(self, info: GangInfo) -> None:
        if (entry := self._entries.pop(info, None)) is not None:
            entry.active = False
            self._leave_line(entry)
            if self._planned.pop(info, None) is not None:
                self.sweep_by(-math.inf)

    def pop(self) -> Entry | None:
        """The entry stays in the queue until it is parked or removed."""
        while self._active:
            entry = heapq.heappop(self._active)
            if entry.active:
                entry.active = False
                return entry
        return None

    def ends_batch(self, entry: Entry) -> bool:
        """If it is placed, the next in its line must have a turn before a later gang is given the reservation."""
        if self._lockstep and len(self._lines.get(entry.line, ())) > 1:
            self._lockstep -= 1
            return True
        return False

    def placed(self, entry: Entry) -> None:
        if entry.refused is None and self._outranks_a_plan(entry):
            self.sweep_by(-math.inf)
        self.remove(entry.candidate.info)

    def park(self, entry: Entry, attempt: Attempt, refused: Refused) -> None:
        info = entry.candidate.info
        if self._entries.get(info) is not entry:
            return
        if entry.refused is None and refused.verdict is Verdict.NOT_NOW and self._outranks_a_plan(entry):
            self.sweep_by(-math.inf)
        line = line_of(attempt, refused) or info
        if line != entry.line:
            self._leave_line(entry)
            entry.line = line
            insort(self._lines.setdefault(line, []), entry)
        entry.refused = refused
        if refused.reserved:
            self._lockstep = 0
        if refused.start is not None or refused.reserved:
            self._planned[info] = entry
        else:
            self._planned.pop(info, None)
        if self._is_stale(refused):
            self.sweep_by(-math.inf)

    def hear(self, news: Changes) -> None:
        heard, self._news = self._news, Changes(news.freed, news.reshaped, news.moved)
        if self._lines and (news.freed, news.moved) != (heard.freed, heard.moved):
            self.sweep_by(-math.inf)

    def wake_all(self) -> None:
        """Something that the sidecar knows nothing of has changed."""
        for line in self._lines.values():
            self.activate(line[0])
        self.sweep_by(-math.inf)

    def clear(self) -> None:
        for info in list(self._entries):
            self.remove(info)
        self._news = Changes()

    def sweep_by(self, moment: float) -> None:
        self._sweep_at = min(self._sweep_at, moment)

    def spent(self, seconds: float, now: float) -> None:
        """So long went on gangs that were blocked already. Sweeps pause, to leave time for the others."""
        self._paused_until = min(
            max(self._paused_until, now) + seconds * (1 / _SWEEP_SHARE - 1), now + _LONGEST_PAUSE
        )

    @property
    def next_sweep(self) -> float:
        return max(self._sweep_at, self._paused_until)

    def sweep(self, now: float) -> None:
        if now < self.next_sweep:
            return
        self._sweep_at, self.replan, self._lockstep = math.inf, True, _LOCKSTEP * bool(self._most_planned)
        blocked: list[Entry] = []
        endless: list[Entry] = []  # apart, so that they hide nobody
        for line in self._lines.values():
            refused = line[0].refused
            assert refused is not None
            if self._is_stale(refused) or refused.cause == "reserved":
                self.activate(line[0])
            if refused.verdict is Verdict.NOT_NOW and not line[0].candidate.optional:
                (endless if refused.endless else blocked).extend(line[: self._most_planned])
        first = (entry for each in (blocked, endless) for entry in heapq.nsmallest(self._most_planned, each))
        for entry in (*first, *self._planned.values()):
            self.activate(entry)

    def activate(self, entry: Entry) -> None:
        if not entry.active and self._entries.get(entry.candidate.info) is entry:
            heapq.heappush(self._active, entry)
            entry.active = True

    def _is_stale(self, refused: Refused) -> bool:
        hopeless = refused.verdict in (Verdict.NEVER, Verdict.ERROR)
        return refused.revision < (self._news.reshaped if hopeless else self._news.freed)

    def _outranks_a_plan(self, entry: Entry) -> bool:
        return any(entry < planned for planned in self._planned.values())

    def _leave_line(self, entry: Entry) -> None:
        if entry.line is None:
            return
        line = self._lines[entry.line]
        place = bisect_left(line, entry)
        del line[place]
        if not line:
            del self._lines[entry.line]
        entry.line = None
        for follower in line[:_PROMOTED] if place < _PROMOTED else ():
            self.activate(follower)


def ask_of(attempt: Attempt) -> bytes:
    return encode((attempt.shapes, _outline(attempt.tree), attempt.min_resources))


def line_of(attempt: Attempt, refused: Refused) -> bytes | None:
    """All that the refusal depended on; None if that is more than the attempt shows.

    The run time counts only where a reservation is in the way.
    """
    if attempt.urgent or not refused.general:
        return None
    ask = (ask_of(attempt), refused.verdict)
    if refused.verdict is Verdict.NEVER:
        return encode(ask)
    lasting = (attempt.runtime, attempt.service) if refused.cause == "reserved" else None
    return encode((ask, attempt.priority, attempt.optional, attempt.preempt, lasting))


def _outline(part: Part) -> tuple[object, ...]:
    inside = [_outline(each) for each in part.parts]
    return part.minimum, part.shape, len(part.members), part.required, part.beside, inside
