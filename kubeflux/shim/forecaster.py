"""Has the queue played forward, to give a start to the gangs that stand too far back for a search of their own.

A new gang is added to the end of the last play. The whole queue is played afresh only once enough has changed, so a
gang's coming costs about the same however many wait.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import median

from kubeflux.shim.queue.gang_queue import GangQueue
from kubeflux.shim.queue.order import Entry
from kubeflux.shim.reports import Reports
from kubeflux.shim.session import Session
from sidecar.api.wire import Attempt, Changes, Queued, Refused, Start

_CHUNK = 128  # gangs in one call
_GATHERING = 0.2  # seconds, so that a burst is played at once and a sweep has ended
_TURNOVER = 8  # the queue is played afresh when one gang in so many is new
_DRIFT = 0.1  # or when a search differs from the play by this part of the wait
_SHORTEST_PAUSE = 0.001  # seconds between whole plays, for each gang in them
_LONGEST_PAUSE = 600.0
_BY_AMOUNTS = ("resources", "reserved", "limit")


class Forecaster:
    def __init__(
        self, queue: GangQueue, session: Session, reports: Reports, clock: Callable[[], float]
    ) -> None:
        self._queue, self._session, self._reports, self._clock = queue, session, reports, clock
        self._wake = asyncio.Event()
        queue.on_removal = self._leaves
        self._new: dict[Entry, None] = {}
        self._played: dict[Entry, Start] = {}
        self._last: Entry | None = None
        self._added, self._heard = 0, Changes()
        self._typical_wait = 0.0
        self._played_at, self._due = -math.inf, math.inf

    def hear(self, entry: Entry, attempt: Attempt, refused: Refused) -> bool:
        """Of a gang that was refused. Returns whether its start is left to the play."""
        unknown = refused.start is None and bool(refused.behind)
        if (
            entry.candidate.info not in self._queue
            or not entry.plannable
            or refused.endless
            or refused.preemptible
            or unknown
        ):
            entry.queued = None
            if self._played.pop(entry, Start()).at is not None:
                self._outdated()
            return False
        intricate = refused.cause not in _BY_AMOUNTS or attempt.tree.required is not None
        entry.queued = Queued(attempt, refused.start, refused.only or [], intricate)
        if entry not in self._played:
            if refused.start is None:
                self._new[entry] = None
                self._wake.set()
            elif self._played:
                self._outdated()
        elif refused.start is not None and self._has_drifted(self._played[entry], refused.start):
            self._outdated()
        return refused.start is None

    def hear_changes(self, changes: Changes) -> None:
        """Nodes and windows change the play at once. Pods come and go all the time, and mostly as it had them."""
        heard, self._heard = self._heard, changes
        if not self._played:
            return
        if (changes.reshaped, changes.freed_anywhere) != (heard.reshaped, heard.freed_anywhere):
            self._outdated()
        elif (changes.freed, changes.moved) != (heard.freed, heard.moved):
            share = min(self._typical_wait * _DRIFT, 6 * _LONGEST_PAUSE)
            self._outdated(max(share, self._usual_pause(), 60))

    def _leaves(self, entry: Entry) -> None:
        """A gang that goes long before its time leaves a gap in the play."""
        entry.queued = None
        self._new.pop(entry, None)
        if self._has_drifted(self._played.pop(entry, Start(self._clock())), self._clock()):
            self._outdated()

    async def run(self) -> None:
        """For one session."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(None if self._due == math.inf else self._due - self._clock()):
                    await self._wake.wait()
            await asyncio.sleep(_GATHERING)
            self._wake.clear()
            await self.play()

    async def play(self) -> None:
        new, self._new = self._queue.arrange(self._new), {}
        self._added += len(new)
        teams = {entry.candidate.team for entry in new}
        if new and self._last is not None and (new[0] < self._last or teams != {self._last.candidate.team}):
            # At the end of the play, it would be told too late a start.
            outranks = new[0].candidate.gang.priority > self._last.candidate.gang.priority
            outranks = outranks or any(map(self._has_none_played, filter(None, teams)))
            self._outdated(len(self._played) * _SHORTEST_PAUSE if outranks else None)
        if self._clock() >= self._due or (new and self._added * _TURNOVER >= len(self._played)):
            await self._play_afresh()
        else:
            await self._extend(new, afresh=False)

    async def _play_afresh(self) -> None:
        self._played, self._last, self._added = {}, None, 0
        self._played_at, self._due = self._clock(), math.inf
        entries = [entry for entry in self._queue if entry.queued]
        if any(entry.queued and entry.queued.start is None for entry in entries):
            await self._extend(self._queue.arrange(entries), afresh=True)
            starts = [each.at for each in self._played.values() if each.at is not None]
            self._typical_wait = median(starts or [0]) - self._played_at

    async def _extend(self, entries: Sequence[Entry], afresh: bool) -> None:
        done = 0
        while done < len(entries):
            chunk = entries[done : done + _CHUNK]
            asked = [(entry, entry.queued) for entry in chunk if entry.queued]
            starts = await self._session.forecast([queued for _, queued in asked], afresh and not done)
            for (entry, queued), start in zip(asked, starts, strict=False):
                if entry.queued is None:
                    continue
                self._played[entry] = start
                self._new.pop(entry, None)
                self._last = entry if self._last is None or afresh else max(entry, self._last)
                if queued.start is None and not self._reports.approximate(entry.candidate.info, start):
                    self._outdated(max(self._usual_pause(), 60))
            done += chunk.index(asked[len(starts)][0]) if len(starts) < len(asked) else len(chunk)
            await asyncio.sleep(0)

    def _has_none_played(self, team: str) -> bool:
        return not any(entry.candidate.team == team for entry in self._played)

    def _has_drifted(self, played: Start, start: float) -> bool:
        """Guesses drift all the time, so for them the next regular play will do."""
        if played.at is None:
            return True
        return played.grounds.basis == "stated" and abs(played.at - start) > max(
            (start - self._clock()) * _DRIFT, 30
        )

    def _outdated(self, pause: float | None = None) -> None:
        """`pause` counts from the last whole play."""
        due = self._played_at + (self._usual_pause() if pause is None else pause)
        if due < self._due:
            self._due = due
            self._wake.set()

    def _usual_pause(self) -> float:
        """The longer the queue, the more a play costs and the less one change matters to its far end."""
        return min(2 + (len(self._played) / 20) ** 2, _LONGEST_PAUSE)
