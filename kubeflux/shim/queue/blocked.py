"""Blocked gangs, in equivalence classes: if the head of a class does not fit, neither does the rest.

So only heads are tried when room comes free, and thousands of blocked gangs cost about as much as one.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator

from msgspec.msgpack import encode

from kubeflux.shim.queue.order import Entry
from sidecar.api.wire import Attempt, Part, Refused, Verdict

_PROMOTED = 2


class Blocked:
    def __init__(self) -> None:
        self._classes: dict[Hashable, list[Entry]] = {}

    def __bool__(self) -> bool:
        return bool(self._classes)

    def __iter__(self) -> Iterator[list[Entry]]:
        """Each class, in the queue's order."""
        return iter(self._classes.values())

    def has_followers(self, entry: Entry) -> bool:
        return len(self._classes.get(entry.equivalence_class, ())) > 1

    def add(self, entry: Entry, attempt: Attempt, refused: Refused) -> list[Entry]:
        """Returns what `remove` does, if the entry leaves another class."""
        key = equivalence_class(attempt, refused) or entry.candidate.info
        if key == entry.equivalence_class:
            return []
        promoted = self.remove(entry)
        entry.equivalence_class = key
        insort(self._classes.setdefault(key, []), entry)
        return promoted

    def remove(self, entry: Entry) -> list[Entry]:
        """Returns the entries that come to the front of its class, and are due for a try."""
        key, entry.equivalence_class = entry.equivalence_class, None
        if key is None:
            return []
        alike = self._classes[key]
        place = bisect_left(alike, entry)
        del alike[place]
        if not alike:
            del self._classes[key]
        return alike[:_PROMOTED] if place < _PROMOTED else []


def ask_of(attempt: Attempt) -> bytes:
    return encode((attempt.shapes, _outline(attempt.tree), attempt.min_resources, attempt.team))


def equivalence_class(attempt: Attempt, refused: Refused) -> bytes | None:
    """All that the refusal depended on; None if that is more than the attempt shows.

    The run time counts only where a reservation is in the way.
    """
    if refused.awaited and refused.general and attempt.tree.minimum == 1 and not attempt.min_resources:
        return encode((ask_of(attempt), attempt.priority))  # but for its own victims' nodes: see the sweep
    if attempt.urgent or refused.awaited or not refused.general:
        return None
    ask = (ask_of(attempt), refused.verdict)
    if refused.verdict is Verdict.NEVER:
        return encode(ask)
    lasting = (attempt.runtime, refused.careful, attempt.service) if refused.cause == "reserved" else None
    return encode((ask, attempt.priority, attempt.optional, attempt.preempt, lasting))


def _outline(part: Part) -> tuple[object, ...]:
    inside = [_outline(each) for each in part.parts]
    beside = part.beside if part.required or part.preferred else []
    return part.minimum, part.shape, len(part.members), part.required, beside, inside
