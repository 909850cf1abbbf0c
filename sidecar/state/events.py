"""What has happened to the books since the shim last heard."""

from collections.abc import Callable

from sidecar.api.wire import Changes, Question


class ClusterEvents:
    """Every change gets a revision and every refusal carries one, so no wake-up is lost between them."""

    def __init__(self) -> None:
        self.revision = 0
        self.on_event: Callable[[], object] = lambda: None
        self.alarm: Callable[[], object] = lambda: None
        """Call when something is due sooner than the last `tick` said."""
        self._unsent = Changes()
        self._fresh = False

    def freed(self) -> None:
        """Room came free."""
        self._unsent.freed = self._advance()

    def reshaped(self) -> None:
        """What could never fit now might."""
        self._unsent.freed = self._unsent.reshaped = self._advance()

    def moved(self) -> None:
        """Room was taken from outside, or an end moved."""
        self._unsent.moved = self._advance()

    def confirmed(self, uid: str) -> None:
        self._unsent.confirmed.append(uid)
        self._advance()

    def lost(self, uid: str) -> None:
        self._unsent.lost.append(uid)
        self._advance()

    def asked(self, question: Question) -> None:
        self._unsent.questions.append(question)
        self._advance()

    def take(self) -> Changes | None:
        """What has not been taken before."""
        if not self._fresh:
            return None
        changes = self._unsent
        self._unsent, self._fresh = Changes(changes.freed, changes.reshaped, changes.moved), False
        return changes

    def _advance(self) -> int:
        self.revision += 1
        if not self._fresh:
            self._fresh = True
            self.on_event()
        return self.revision
