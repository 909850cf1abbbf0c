"""The shim's session with its sidecar, and the assumed pods that it must restate when it opens the next."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeAlias

from sidecar.api import wire
from sidecar.api.ids import HoldKey
from sidecar.api.wire import Allocator, Attempt, Seat

Release: TypeAlias = Callable[[Iterable[str]], object]
"""Gives back the room of these assumed pods."""


class Session:
    def __init__(self, allocator: Allocator, wake: Callable[[], object], history: str = "") -> None:
        """`wake` is called when there is something to `flush`. For `history`, see `wire.Open`."""
        self.held: dict[str, tuple[Attempt, Seat]] = {}
        """By pod uid: the assumed pods that no sidecar has seen bound."""
        self.id = ""
        self.standing: wire.Standing | None = None
        """As the session opened."""
        self.identity = uuid.uuid4().hex[:12]
        self._allocator, self._wake, self._history = allocator, wake, history
        self._opens = 0
        self._lost: set[str] = set()
        self._released: set[str] = set()
        self._holds: set[HoldKey] = set()
        self._flushing = asyncio.Lock()

    async def open(self, fence: Callable[[Sequence[wire.Orphan]], Awaitable[object]]) -> None:
        """An earlier shim's room is released only once its binds can no longer land."""
        self.id = ""
        opened = await self._open([], "")
        while opened.orphans:
            await fence(opened.orphans)
            opened = await self._open([orphan.uid for orphan in opened.orphans], opened.session)
        self.id, self.standing = opened.session, opened.standing

    def close(self) -> None:
        self.id = ""

    async def follow(self, listener: Callable[[wire.Changes], object]) -> None:
        async for changes in self._allocator.changes(self.id):
            self._lost.update(uid for uid in changes.lost if uid in self.held)
            for uid in changes.confirmed:
                self.held.pop(uid, None)
                self._lost.discard(uid)
            listener(changes)

    async def match(
        self, attempts: list[Attempt], replan: bool = False, reservations: int = 0, estimates: int = 0
    ) -> list[wire.Placed | wire.Refused]:
        await self.flush()
        matched = await self._allocator.match(wire.Match(self.id, attempts, replan, reservations, estimates))
        for attempt, outcome in zip(attempts, matched.outcomes, strict=False):
            if isinstance(outcome, wire.Placed) and not attempt.ttl:
                self._remember(attempt, outcome.seats)
            elif isinstance(outcome, wire.Placed):  # a hold that expires has taken over from any nomination
                for seat in outcome.seats:
                    self.held.pop(seat.uid, None)
        return matched.outcomes

    async def preempt(self, request: wire.Preempt) -> wire.Preempted:
        await self.flush()
        preempted = await self._allocator.preempt(request)
        for attempt, each in zip(
            [request.attempt, *request.peers], [preempted, *preempted.peers], strict=False
        ):
            self._remember(attempt, each.seats)
        return preempted

    async def explain(self, attempt: Attempt, ahead: list[Attempt] | None) -> wire.Explained:
        return await self._allocator.explain(wire.Explain(self.id, attempt, ahead))

    async def forecast(self, gangs: list[wire.Queued], afresh: bool) -> list[wire.Start]:
        return (await self._allocator.forecast(wire.Forecast(self.id, gangs, afresh))).starts

    async def census(self, schedulers: list[str] | None) -> wire.Counted:
        return await self._allocator.census(wire.Census(self.id, schedulers))

    async def answer(self, question: wire.Question, body: bytes = b"", error: str = "") -> None:
        await self._allocator.answer(wire.Answer(self.id, question.number, body, error))

    def has_room_for(self, uid: str) -> bool:
        return uid in self.held and uid not in self._lost

    def release(self, uids: Iterable[str]) -> None:
        """Only for pods that no bind of ours can still reach."""
        for uid in uids:
            if self.held.pop(uid, None) is not None:
                self._lost.discard(uid)
                self._released.add(uid)
                self._wake()

    def release_hold(self, key: HoldKey) -> None:
        self._holds.add(key)
        self._wake()

    async def flush(self) -> None:
        """A release must not overtake a later match of the same pod, so every call waits for it."""
        async with self._flushing:
            if self._released or self._holds:
                uids, holds = set(self._released), set(self._holds)
                await self._allocator.release(wire.Release(self.id, sorted(holds, key=str), sorted(uids)))
                self._released -= uids
                self._holds -= holds

    async def _open(self, fenced: list[str], fenced_in: str) -> wire.Opened:
        self._opens += 1
        opened = await self._allocator.open(
            wire.Open(
                self.identity, self._opens, self._restated(), fenced, fenced_in, wire.VERSION, self._history
            )
        )
        wire.check_versions(wire.VERSION, opened.version)
        return opened

    def _remember(self, attempt: Attempt, seats: list[Seat]) -> None:
        for seat in seats:
            self.held[seat.uid] = attempt, seat
            self._lost.discard(seat.uid)

    def _restated(self) -> list[wire.Restated]:
        restated: dict[int, wire.Restated] = {}
        for attempt, seat in self.held.values():
            restated.setdefault(id(attempt), wire.Restated(attempt, [])).seats.append(seat)
        return list(restated.values())
