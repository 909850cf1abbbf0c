"""What has happened to the books since the shim last heard."""

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter

from sidecar.api.room import NOBODY, Room, widen
from sidecar.api.wire import Changes, Question, Standing
from sidecar.state.records import NodeInfo

_DESCRIBED = 256  # nodes in one message. After so many ends, most gangs are worth a try


class ClusterEvents:
    """Every change gets a revision and every refusal carries one, so no wake-up is lost between them."""

    def __init__(self) -> None:
        self.revision = 0
        self.on_event: Callable[[], object] = lambda: None
        self.alarm: Callable[[], object] = lambda: None
        """Call when something is due sooner than the last `tick` said."""
        self.standing: Callable[[], Standing | None] = lambda: None
        """Asked with each message."""
        self._unsent = Changes()
        self._fresh = False
        self._vacated: dict[str, NodeInfo] = {}

    def freed(self) -> None:
        """Room came free, of any kind and anywhere."""
        self._unsent.freed = self._unsent.freed_anywhere = self._advance()

    def vacated(self, node: NodeInfo) -> None:
        """A pod has left this node, or could now be made to."""
        if len(self._vacated) < _DESCRIBED:
            self._vacated[node.name] = node
            self._unsent.freed = self._advance()
        else:
            self.freed()

    def reshaped(self) -> None:
        """What could never fit now might."""
        self.freed()
        self._unsent.reshaped = self.revision

    def offered(self, node: NodeInfo) -> None:
        """A node has come, or changed in anything but its labels. It is `reshaped`, but the only new room is there."""
        self.vacated(node)
        self._unsent.reshaped = self.revision

    def woken(self, uids: list[str]) -> None:
        """Something has changed that only these waiting pods depend on."""
        self._unsent.woken += uids
        self._advance()

    def moved(self) -> None:
        """Room was taken from outside, or an end moved."""
        self._unsent.moved = self._advance()

    def confirmed(self, uid: str) -> None:
        self._unsent.confirmed.append(uid)
        self._advance()

    def lost(self, uid: str) -> None:
        self._unsent.lost.append(uid)
        self._advance()

    def used(self, team: str, amounts: dict[str, int]) -> None:
        """The amounts are read when the news is taken."""
        if team not in self._unsent.used:
            self._advance()
        self._unsent.used[team] = amounts

    def asked(self, question: Question) -> None:
        self._unsent.questions.append(question)
        self._advance()

    def take(self) -> Changes | None:
        """What has not been taken before."""
        if not self._fresh:
            return None
        changes, self._fresh = self._unsent, False
        self._unsent = Changes(
            changes.freed, changes.reshaped, changes.moved, freed_anywhere=changes.freed_anywhere
        )
        changes.used = {team: dict(amounts) for team, amounts in changes.used.items()}
        changes.standing = self.standing()
        changes.vacated = list(self._vacated)
        while self._vacated:
            _describe(self._vacated.popitem()[1], changes.room)
        return changes

    def _advance(self) -> int:
        self.revision += 1
        if not self._fresh:
            self._fresh = True
            self.on_event()
        return self.revision


def _describe(node: NodeInfo, room: Room) -> None:
    """Assumed pods count as gone: their room may be held for the very gang that waits."""
    free = dict(node.allocatable)
    staying = [
        (each.priority, each.pod) for each in node.pods.values() if each.pod and not each.pod.terminating
    ]
    staying.sort(key=itemgetter(0), reverse=True)
    for priority, pods in groupby(staying, itemgetter(0)):
        widen(room, priority, free)
        for _, pod in pods:
            for name, amount in pod.requests.items():
                free[name] = free.get(name, 0) - amount
    widen(room, NOBODY, free)
