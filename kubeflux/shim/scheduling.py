"""One step of scheduling: review the gangs that changed, match a batch, and act on each outcome.

It writes nothing itself, so a dry run takes the same steps with other collaborators.
"""

import asyncio
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile, zip_longest
from typing import Protocol

from msgspec.structs import replace

from kubeflux import metrics
from kubeflux.config import Backfill
from kubeflux.framework import Status
from kubeflux.shim.cache import GangCache
from kubeflux.shim.cycle import CycleState, Rejected
from kubeflux.shim.forecaster import Forecaster
from kubeflux.shim.prefilter import Attempts
from kubeflux.shim.profiles import Profiles
from kubeflux.shim.queue.gang_queue import GangQueue
from kubeflux.shim.queue.order import Entry
from kubeflux.shim.reports import Report, Reports
from kubeflux.shim.review import Reviewer
from kubeflux.shim.session import Session
from sidecar.api.peers import LARGEST_CROWD, are_peers
from sidecar.api.wire import Attempt, Placed, Refused

_BATCH_PODS = 256
_OVERTAKERS = 32
_CHOOSING = 0.05  # seconds of one batch, after which its other preemptors wait for the next
_GATHERING = 0.1  # little beside a victim's grace period
_REVIEWS = 256  # between pauses, so that a flood of changes holds up no bind
_RECHECK = 15.0  # how often an estimate that has passed moves on


class Binds(Protocol):
    @property
    def saturated(self) -> bool:
        """So many binds are in flight that nothing more should be placed."""

    def entries(self) -> Iterable[Entry]:
        """Of the gangs that are being bound."""

    def start(self, entry: Entry, cycle: CycleState, placed: Placed) -> None: ...


@dataclass(eq=False)
class Scheduling:
    _backfill: Backfill
    _gangs: GangCache
    _queue: GangQueue
    _profiles: Profiles
    _reviewer: Reviewer
    _attempts: Attempts
    _session: Session
    _reports: Reports
    _forecaster: Forecaster
    _binds: Binds
    _clock: Callable[[], float]
    _split: set[Entry] = field(
        default_factory=set
    )  # being bound in part; the rest rejoins the queue afterwards
    _preemptor: Attempt | None = None
    """The last to choose victims, if it did so in the last batch. More like it may be next."""
    _batch_gangs: int = _BATCH_PODS
    """Fewer while preemptors cut the batches short."""

    _caught_up: bool = False
    """The last batch had every gang that was due, and each had its turn."""
    _chose_at: float = -math.inf
    rest_until: float = -math.inf
    """While lone preemptors keep coming, they are left to gather, since a crowd costs little more than one."""

    def begin(self) -> None:
        """A new session knows nothing of the last one's refusals, so every waiting gang is tried afresh."""
        self._queue.clear(self._session.standing)
        for info in self._gangs:
            if info.unbound or info.may_be_short or info.life.awaiting:
                self._gangs.touch(info)

    def forget_empty_gangs(self) -> None:
        """For the time between sessions, when nothing else is reviewed and they would pile up."""
        for info in [each for each in self._gangs.dirty if not each.pods]:
            del self._gangs.dirty[info]
            self._reviewer.review(info)

    async def step(self) -> bool:
        """False if there was nothing to do."""
        dirty = self._gangs.dirty
        while dirty:  # all of them before any match, or the queue's order would be that of arrival
            for info in list(islice(dirty, _REVIEWS)):
                del dirty[info]
                self._reviewer.review(info)
            if len(dirty) >= _REVIEWS:
                await asyncio.sleep(0)
        if self._binds.saturated:
            return False
        if overtakers := self._queue.pop_overtakers(_BATCH_PODS if self._preemptor else _OVERTAKERS):
            await self._overtake(overtakers)
        began = self._clock()
        self._queue.sweep(began)
        batch = await self._next_batch()
        if not (batch or self._queue.replan):
            self._queue.rest()
            self._preemptor, self._batch_gangs = None, _BATCH_PODS
            return False
        retried = sum(entry.refused is not None for entry, _ in batch)
        placed = await self._match(batch)
        if retried > placed:
            now = self._clock()
            self._queue.spent((now - began) * (retried - placed) / len(batch), now)
        if self._preemptor:
            self._let_gather(self._preemptor, began)
        if self._preemptor or len(batch) - retried > placed:
            self._queue.held_up(max(self._clock(), self.rest_until) - began)
        await asyncio.sleep(0)
        return True

    def _let_gather(self, preemptor: Attempt, began: float) -> None:
        in_a_flood = are_peers(preemptor, preemptor) and began < self._chose_at + 2 * _GATHERING
        if in_a_flood and self._caught_up:
            self.rest_until = began + _GATHERING
        self._chose_at = self._clock()

    async def _next_batch(self) -> list[tuple[Entry, CycleState]]:
        batch, pods, entry, ended = [], 0, None, False
        self._queue.begin_batch()
        while pods < _BATCH_PODS and (entry := self._queue.pop()) is not None:
            if ended and not entry.awaits_victims:
                self._queue.put_back(entry)
                break
            if cycle := await self._prefilter(entry):
                batch.append((entry, cycle))
                pods += len(entry.candidate.gang.pods)
            ended = ended or self._queue.ends_batch(entry)
            # Preemptors that await their victims have room of their own, so they may go together.
            if (ended and not entry.awaits_victims) or len(batch) == self._batch_gangs:
                break
        self._caught_up = entry is None
        return batch

    async def _prefilter(self, entry: Entry) -> CycleState | None:
        try:
            return await self._attempts.prefilter(entry.candidate)
        except Rejected as error:
            self._reviewer.fail(entry.candidate.info, error)
            return None

    async def _overtake(self, entries: list[Entry]) -> None:
        """Start those that fit. The others are planned for, and preempt, in their turn."""
        batch = []
        for entry in entries:
            if cycle := await self._prefilter(entry):
                if self._preemptor and _competes(cycle.attempt, self._preemptor):
                    self._queue.activate(entry)
                else:
                    batch.append((entry, cycle))
        outcomes = await self._session.match([replace(cycle.attempt, preempt=False) for _, cycle in batch])
        for (entry, cycle), outcome in zip_longest(batch, outcomes):
            if isinstance(outcome, Placed):
                self._placed(entry, cycle, outcome)
            elif outcome is None:
                self._queue.put_back(entry)
            else:
                self._queue.activate(entry)

    async def _match(self, batch: list[tuple[Entry, CycleState]]) -> int:
        """Returns how many gangs were placed."""
        backfill, began = self._backfill, self._clock()
        replan, self._queue.replan = self._queue.replan, False
        attempts = [cycle.attempt for _, cycle in batch]
        outcomes = await self._session.match(
            attempts, replan, backfill.depth * backfill.enabled, min(backfill.estimates, self._queue.searched)
        )
        metrics.MATCH_TIME.observe((self._clock() - began) / max(len(outcomes), 1))
        answered = [(*each, outcome) for each, outcome in zip(batch, outcomes, strict=False)]
        # First, and with no pause: nothing else would release their room.
        for entry, cycle, outcome in answered:
            if isinstance(outcome, Placed):
                self._placed(entry, cycle, outcome)
        for entry, _ in batch[len(outcomes) :]:
            self._queue.put_back(entry)
        refusals = [
            (entry, cycle, outcome) for entry, cycle, outcome in answered if isinstance(outcome, Refused)
        ]
        handled = len(answered) - await self._act_on(refusals)
        self._caught_up &= handled == len(batch) and not any(cycle.choosing for _, cycle in batch)
        cut_short = self._preemptor and handled < len(batch)
        self._batch_gangs = handled + 1 if cut_short else min(self._batch_gangs * 2, _BATCH_PODS)
        return len(answered) - len(refusals)

    async def _act_on(self, refusals: list[tuple[Entry, CycleState, Refused]]) -> int:
        """Returns how many preemptors there was no time for."""
        self._preemptor, until, postponed = None, self._clock() + _CHOOSING, 0
        for _, cycle, refused in refusals:
            cycle.refused = refused
        choosing: Sequence[CycleState] = ()
        for place, (entry, cycle, refused) in enumerate(refusals):
            if _chooses(cycle) and not cycle.served:
                if self._preemptor and self._clock() > until:
                    self._queue.activate(entry)
                    postponed += not any(cycle is each for each in choosing)
                    continue
                self._preemptor = cycle.attempt
                cycle.peers = self._peers(
                    cycle, (each[1] for each in refusals[place + 1 : place + LARGEST_CROWD])
                )
            await self._refused(entry, cycle, refused)
            if cycle.choosing:  # nobody behind it may choose first
                until, choosing = -math.inf, cycle.peers
        return postponed

    def _peers(self, preemptor: CycleState, following: Iterable[CycleState]) -> list[CycleState]:
        """A user's PostFilter must see each pod before we preempt for it."""
        profile = self._profiles.of(preemptor.candidate.info)

        def is_peer(other: CycleState) -> bool:
            alike = _chooses(other) and not other.served and are_peers(preemptor.attempt, other.attempt)
            return alike and self._profiles.of(other.candidate.info) is profile

        return [] if profile.has_own_post_filter else list(takewhile(is_peer, following))

    def _placed(self, entry: Entry, cycle: CycleState, placed: Placed) -> None:
        info = entry.candidate.info
        late = entry.candidate.declared.late.intersection(seat.uid for seat in placed.seats)
        cycle.seats = {seat.uid: seat for seat in placed.seats if seat.uid not in late}
        cycle.borrows = placed.borrows
        self._queue.placed(entry)
        self._reports.clear(info, started=True)
        if info.hold is not None:
            self._session.release(info.life.satisfied())
            info.hold.on_answer(placed)
        elif entry.candidate.only_late:
            self._session.release(info.life.awaits(late) | info.life.satisfied())
        else:
            self._session.release(info.life.placed(cycle.seats) - late)
            if late:
                info.life.awaits(late)
            self._binds.start(entry, cycle, placed)
            if len(cycle.seats) < len(entry.candidate.gang.pods):
                self._split = {entry, *self._split.intersection(self._binds.entries())}

    def _is_behind_a_split_gang(self, entry: Entry) -> bool:
        if self._split:
            self._split.intersection_update(self._binds.entries())
        return bool(self._split) and self._queue.arrange([entry, *self._split])[0] is not entry

    async def _refused(self, entry: Entry, cycle: CycleState, refused: Refused) -> None:
        info, chooses = entry.candidate.info, cycle.served or _chooses(cycle)
        life, profile = info.life, self._profiles.of(info)
        metrics.ATTEMPTS.labels(profile.name, "unschedulable").inc()
        metrics.REFUSALS.labels(refused.cause).inc()
        if info.hold is not None and cycle.attempt.preempt:
            info.hold.on_preemptible(refused.preemptible)
            withdrawn = not info.pods
            if refused.preemptible and (withdrawn or not info.hold.may_preempt):
                life.looked_for_victims(self._clock())
                self._queue.activate(entry)  # its next try is for an estimate
                return
        try:
            if not (cycle.served and cycle.seats):
                await profile.post_filter(cycle, Status.unschedulable(refused.message))
        except Rejected as error:
            self._reviewer.fail(info, error)
            return
        if cycle.choosing:
            self._queue.activate(entry)
        else:
            self._park(entry, cycle, chooses)

    def _park(self, entry: Entry, cycle: CycleState, looked_for_victims: bool) -> None:
        info, life, refused = entry.candidate.info, entry.candidate.info.life, cycle.refused
        now, was_told = self._clock(), entry.refused is not None
        if not life.nominated:
            self._wake_to_preempt(entry, refused)
        self._queue.park(entry, cycle.attempt, refused)
        far = self._backfill.enabled and self._forecaster.hear(entry, cycle.attempt, refused)
        if looked_for_victims:
            life.looked_for_victims(now)
        if life.nominated and cycle.attempt.preempt and not cycle.seats:
            # No victims would make room any more.
            self._session.release(life.nomination_lost())
            self._gangs.touch(info)
        elif life.nominated and cycle.served and cycle.seats and not cycle.victims:
            self._queue.activate(entry)  # the rest of its crowd has opened free room to it
            return
        elif life.nominated:
            if not refused.awaited:
                self._gangs.touch_at(info, life.preempt_at)
            elif refused.start is not None:  # only freed room matters, unless the victims are overdue
                self._gangs.touch_at(info, refused.start + _RECHECK)
            if not cycle.seats:  # it did not look for victims this time, so its last report stands
                return
        elif refused.preemptible:  # no victims would do after all, so it is tried again, for an estimate
            self._queue.activate(entry)
        if refused.reclaim_at is not None:
            self._queue.sweep_by(refused.reclaim_at)
        if refused.start is not None:
            self._queue.sweep_by(max(refused.start + 1, now + _RECHECK))
        elif refused.behind and not cycle.attempt.drain:
            self._queue.sweep_by(entry.candidate.since + self._attempts.drain_after)
        if was_told and refused.reserved and not life.nominated and self._is_behind_a_split_gang(entry):
            self._queue.sweep_by(
                now + 1
            )  # the rest of that gang may take the reservation, so none is promised yet
        else:
            self._reports.report(info, Report.of(cycle, far))
        self._reviewer.refused(info)

    def _wake_to_preempt(self, entry: Entry, refused: Refused) -> None:
        """When a borrower is old enough; or when it may look for victims again, if anything has changed."""
        info, before = entry.candidate.info, entry.refused
        if self._clock() < info.life.preempt_at and before and before.revision != refused.revision:
            self._gangs.touch_at(info, info.life.preempt_at)
        elif refused.reclaim_at is not None and entry.candidate.team:
            self._gangs.touch_at(info, max(refused.reclaim_at, info.life.preempt_at))


def _chooses(cycle: CycleState) -> bool:
    return cycle.refused.preemptible and not cycle.refused.awaited


def _competes(attempt: Attempt, preemptor: Attempt) -> bool:
    """Whether it might take free room that such a preemptor would add to its victims'.

    A pod might, unless it is smaller than the preemptor's and asks for none of the same devices.
    """
    return any(
        ours.requests == theirs.requests
        or any(
            "/" in name or ours.requests[name] > amount
            for name, amount in theirs.requests.items()
            if name in ours.requests
        )
        for ours in attempt.shapes
        for theirs in preemptor.shapes
    )
