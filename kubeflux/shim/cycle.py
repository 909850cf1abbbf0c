"""A scheduling cycle as the built-in plugins see it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kubeflux.framework import Cycle
from kubeflux.shim.needs import Candidate
from sidecar.api.wire import Attempt, Member, Refused, Seat, Shape, Victim


@dataclass(slots=True, kw_only=True)
class CycleState(Cycle):
    candidate: Candidate
    shape: Shape = field(init=False)
    """During PreFilter, what is being compiled for the pod."""
    member: Member = field(init=False)
    attempt: Attempt = field(init=False)
    refused: Refused = field(init=False)
    """During PostFilter. A plugin may reword it."""
    seats: dict[str, Seat] = field(default_factory=dict)
    """By uid, from Reserve on."""
    borrows: bool = False
    victims: Sequence[Victim] = ()
    peers: Sequence["CycleState"] = ()
    """During PostFilter: lone pods like this one that are next in the queue, and may preempt with it."""
    served: bool = False
    """An earlier pod's PostFilter has looked for its victims."""
    choosing: bool = False
    """Its victims are still being chosen, so it must have another turn."""
    bound: list[str] = field(default_factory=list)


class Rejected(Exception):
    """A plugin has stopped the gang. The message is for its pods."""

    def __init__(self, message: str, reason: str = "SchedulerError", cause: str = "plugin") -> None:
        super().__init__(message)
        self.reason, self.cause = reason, cause
