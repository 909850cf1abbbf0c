"""A summary of freed room, by which an event wakes only the gangs that it could help. It never understates."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

Room: TypeAlias = dict[int, dict[str, int]]
"""By priority: the most of each resource that one node has free, once its pods up to that priority have gone."""

NOBODY = -(2**31) - 1
"""Below every priority, so its amounts are free without preemption."""


def widen(room: Room, priority: int, free: Mapping[str, int]) -> None:
    most = room.setdefault(priority, {})
    for name, amount in free.items():
        most[name] = max(most.get(name, 0), amount)


def holds_any(room: Room, wants: Iterable[Mapping[str, int]], preempts_below: int | None) -> bool:
    return any(
        all(amount <= free.get(name, 0) for name, amount in requests.items())
        for requests in wants
        for priority, free in room.items()
        if priority == NOBODY or (preempts_below is not None and priority < preempts_below)
    )
