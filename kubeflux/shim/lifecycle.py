"""A gang's states, and the one table of its transitions. Only `Lifecycle` writes them. It has no I/O and no clock.

A method that ends the gang's claim to room returns the uids of those assumed pods, for the caller to release.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

LONGEST_BACKOFF = 10.0
_LONGEST_BACKOFF_HALF_BOUND = 2.0
_PREEMPT_AGAIN = 5.0
_AFTER_ROLL_BACK = 30.0
_ROLL_BACK_AGAIN = 15.0
_REQUEUED_FOR = 600.0
_NOTHING: frozenset[str] = frozenset()


class State(Enum):
    GATHERING = auto()
    """Members, a claim or the group object are missing."""
    QUEUED = auto()
    BACKOFF = auto()
    """A plugin or a bind failed, or the gang was rolled back."""
    NOMINATED = auto()
    """It has preempted, and its room is held while the victims end."""
    BINDING = auto()
    PARTIALLY_BOUND = auto()
    """Some of its minimum is bound. The rest keep their room, and go before everything else."""
    ROLLING_BACK = auto()
    """Its members are being deleted: it stayed half bound, or below its minimum, for too long."""
    RUNNING = auto()
    """No pod of it waits."""


class Event(Enum):
    INCOMPLETE = auto()
    READY = auto()
    FAILED = auto()
    SATISFIED = auto()
    PREEMPTED = auto()
    NOMINATION_LOST = auto()
    PLACED = auto()
    FOUND_PARTIAL = auto()
    COMPLETED = auto()
    STOPPED_SHORT = auto()
    OVERDUE = auto()
    ROLLED_BACK = auto()


_WITHOUT_ROOM = (State.GATHERING, State.QUEUED, State.BACKOFF, State.RUNNING)
_UNBOUND = (*_WITHOUT_ROOM, State.NOMINATED)
_STAYS_PARTIAL = {State.PARTIALLY_BOUND: State.PARTIALLY_BOUND}

TRANSITIONS: dict[Event, dict[State, State]] = {
    Event.INCOMPLETE: dict.fromkeys(_UNBOUND, State.GATHERING) | _STAYS_PARTIAL,
    Event.READY: dict.fromkeys(_WITHOUT_ROOM, State.QUEUED)
    | {State.NOMINATED: State.NOMINATED}
    | _STAYS_PARTIAL,
    Event.FAILED: dict.fromkeys(_UNBOUND, State.BACKOFF) | _STAYS_PARTIAL,
    Event.SATISFIED: dict.fromkeys(_UNBOUND, State.RUNNING) | _STAYS_PARTIAL,
    Event.PREEMPTED: dict.fromkeys(_UNBOUND, State.NOMINATED) | _STAYS_PARTIAL,
    Event.NOMINATION_LOST: {State.NOMINATED: State.QUEUED} | _STAYS_PARTIAL,
    Event.PLACED: dict.fromkeys((*_UNBOUND, State.PARTIALLY_BOUND), State.BINDING),
    Event.FOUND_PARTIAL: dict.fromkeys(_UNBOUND, State.PARTIALLY_BOUND) | _STAYS_PARTIAL,
    Event.COMPLETED: dict.fromkeys((State.BINDING, State.PARTIALLY_BOUND, State.ROLLING_BACK), State.RUNNING),
    Event.STOPPED_SHORT: dict.fromkeys((State.BINDING, State.ROLLING_BACK), State.PARTIALLY_BOUND),
    Event.OVERDUE: dict.fromkeys((*_WITHOUT_ROOM, State.PARTIALLY_BOUND), State.ROLLING_BACK),
    Event.ROLLED_BACK: {State.ROLLING_BACK: State.BACKOFF},
}


@dataclass(slots=True)
class PartialBind:
    """From a gang's first bind until its minimum is bound. It lasts through every binding cycle that it takes."""

    attempt: str
    since: float
    deadline: float
    error: str = ""
    awaited: set[str] = field(default_factory=set)
    """Uids of the pods whose binds would complete the minimum, as the latest binding cycle saw it."""
    nominated: bool = False


@dataclass(slots=True)
class Lifecycle:
    state: State = State.GATHERING
    partial: PartialBind | None = None
    assumed: frozenset[str] = _NOTHING
    """Uids of the pods that have room held. While the gang is BINDING, only its binding cycle may release them."""
    retry_at: float = 0.0
    failures: int = 0
    preempt_at: float = 0.0
    remember_until: float = 0.0
    """Even with no pods, so that its owner's new pods back off after a roll-back."""
    awaiting: bool = False
    """Some of it is bound, and its operator has yet to make other members."""
    kept: frozenset[str] = _NOTHING
    """Uids of the stand-ins that have room held for those members. It stays held in every state."""
    short_since: float | None = None
    """Since when it has run below its minimum."""
    queued_since: float = math.inf
    """The age that a requeued gang keeps, though all its pods are new."""

    @property
    def busy(self) -> bool:
        """Writes are in flight for the gang, and nothing else may be decided about it."""
        return self.state is State.BINDING or self.state is State.ROLLING_BACK

    @property
    def nominated(self) -> bool:
        return self.partial.nominated if self.partial else self.state is State.NOMINATED

    # Reviews

    def incomplete(self) -> frozenset[str]:
        return self._give_up_room(Event.INCOMPLETE)

    def satisfied(self) -> frozenset[str]:
        return self._give_up_room(Event.SATISFIED)

    def ready(self, now: float) -> bool:
        """Whether the gang may join the queue. If not, it may at `retry_at`."""
        self._go(Event.READY if now >= self.retry_at else Event.FAILED)
        return now >= self.retry_at

    def failed(self, error: str, now: float) -> frozenset[str]:
        self.failures += 1
        longest = _LONGEST_BACKOFF_HALF_BOUND if self.partial else LONGEST_BACKOFF
        self.retry_at = now + min(0.25 * 2 ** min(self.failures, 8), longest)
        if self.partial:
            self.partial.error = error
        return self._give_up_room(Event.FAILED)

    # Preemption

    def looked_for_victims(self, now: float) -> None:
        self.preempt_at = now + _PREEMPT_AGAIN

    def preempted(self, uids: Iterable[str]) -> frozenset[str]:
        """With no uids, a predecessor did the preempting."""
        self._go(Event.PREEMPTED)
        if self.partial:
            self.partial.nominated = True
        return self._take_over(uids)

    def nomination_lost(self, *, preempt_at_once: bool = False) -> frozenset[str]:
        if preempt_at_once:
            self.preempt_at = 0.0
        return self._give_up_room(Event.NOMINATION_LOST)

    # Binding

    def placed(self, uids: Iterable[str]) -> frozenset[str]:
        self._go(Event.PLACED)
        if self.partial:
            self.partial.nominated = False
        self.queued_since = math.inf
        return self._take_over(uids)

    def binding_minimum(self, uids: Collection[str], new: PartialBind | None) -> None:
        """`new` is for a gang that would be half bound if these binds stopped short."""
        self.partial = self.partial or new
        if self.partial:
            self.partial.awaited = set(uids)

    def bound(self, uid: str) -> None:
        """From a reply or from the watch: either may be the only one to tell, if the pod is soon gone."""
        if self.partial and uid in self.partial.awaited:
            self.partial.awaited.remove(uid)
            if not self.partial.awaited:
                self.no_longer_partial()

    def no_longer_partial(self) -> None:
        """Its minimum is bound, or nothing of it is."""
        self.partial = None
        if self.state is State.PARTIALLY_BOUND:
            self._go(Event.COMPLETED)

    def cycle_ended(self, unbound: Collection[str]) -> frozenset[str]:
        self.assumed = frozenset(unbound)
        self.failures = self.failures if unbound else 0
        return self._give_up_room(Event.STOPPED_SHORT if self.partial else Event.COMPLETED)

    # Members that are made later

    def awaits(self, stand_ins: Iterable[str]) -> frozenset[str]:
        """These have room. With none, a predecessor may have been keeping it."""
        earlier, self.kept, self.awaiting = self.kept, frozenset(stand_ins), True
        self.assumed -= self.kept
        return earlier - self.kept

    def awaits_nobody(self) -> frozenset[str]:
        earlier, self.kept, self.awaiting = self.kept, _NOTHING, False
        return earlier

    # A gang that has lost members

    def found_short(self, now: float) -> float:
        """Returns since when it has been so."""
        self.short_since = now if self.short_since is None else self.short_since
        return self.short_since

    def found_whole(self) -> None:
        self.short_since = None

    def requeued(self, created: float, now: float) -> frozenset[str]:
        self.short_since, self.queued_since, self.remember_until = None, created, now + _REQUEUED_FOR
        return self._give_up_room(Event.ROLLED_BACK)

    # A gang that stays half bound

    def found_partial(self, partial: PartialBind) -> None:
        partial.nominated, self.partial = self.nominated, partial
        self._go(Event.FOUND_PARTIAL)

    def completed_by_others(self) -> frozenset[str]:
        """Other pods have made up its minimum, or its bound pods have gone."""
        self.partial = None
        return self._give_up_room(Event.COMPLETED)

    def overdue(self) -> None:
        self._go(Event.OVERDUE)

    def rolled_back(self, waited: float, now: float) -> frozenset[str]:
        self.partial = None
        self.retry_at = self.remember_until = now + min(waited, _AFTER_ROLL_BACK)
        return self._give_up_room(Event.ROLLED_BACK)

    def roll_back_refused(self, now: float) -> frozenset[str]:
        if self.partial:
            self.partial.deadline = now + _ROLL_BACK_AGAIN
        self.short_since = None
        return self._give_up_room(Event.STOPPED_SHORT if self.partial else Event.COMPLETED)

    def _go(self, event: Event) -> None:
        if (state := TRANSITIONS[event].get(self.state)) is None:
            raise RuntimeError(f"{event.name} cannot happen to a gang that is {self.state.name}")
        self.state = state

    def _assume(self, uids: Iterable[str]) -> frozenset[str]:
        earlier, self.assumed = self.assumed, frozenset(uids)
        return earlier - self.assumed

    def _take_over(self, uids: Iterable[str]) -> frozenset[str]:
        """A new placement has used whatever was kept for the gang."""
        self.assumed, self.kept = self.assumed | self.kept, _NOTHING
        return self._assume(uids)

    def _give_up_room(self, event: Event) -> frozenset[str]:
        """A half-bound gang keeps its room, and gives up only its nomination."""
        self._go(event)
        if self.partial:
            self.partial.nominated = False
            return _NOTHING
        return self._assume(())
